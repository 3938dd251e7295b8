"""The YAML forms that library files, target files and their JSON Schemas accept."""

import json
import os

import jsonschema
import pytest
import yaml

from irtools.cli.schema import format_schema
from irtools.config.defines import merge_defines
from irtools.config.library import (
    LibraryConfig,
    PreviewConfig,
    ReductionConfig,
    check_library,
    expand_variants,
)
from irtools.config.paths import expand_glob, find_library_file, resolve_cache, resolve_path
from irtools.config.target import TargetFile, load_target
from irtools.config.yaml_loader import Document
from irtools.diagnostics import Error
from tests.support.small_library import write_small_library

REQUIRED_KEYS = "name: lib\nhost: host.ll\ntargets: spirv\n"


def is_valid_under_schema(kind, text):
    content = json.loads(json.dumps(next(yaml.safe_load_all(text))))
    return jsonschema.Draft202012Validator(json.loads(format_schema(kind))).is_valid(content)


def load_library(project, text):
    project.write({"library.yaml": REQUIRED_KEYS + text})
    library = check_library(Document.read(project / "library.yaml"))
    assert is_valid_under_schema("library", REQUIRED_KEYS + text)
    return library


def load_custom_target(project, text):
    target = load_target("custom", project.write({"configs/custom.yaml": text}).directory)
    assert is_valid_under_schema("target", text)
    return target


@pytest.mark.parametrize("null", ["", "~", "null", "NULL"])
def test_a_null_key_has_its_default_value(project, null):
    optional_keys = LibraryConfig.__struct_fields__[3:]
    text = "".join(f"{key}: {null}\n" for key in optional_keys)
    assert load_library(project, text) == LibraryConfig("lib", "host.ll", ["spirv"])
    nested_library = load_library(
        project, f"preview:\n  colour: {null}\nreductions:\n  a: {null}\n  b:\n    size: {null}"
    )
    assert nested_library.preview == PreviewConfig()
    assert nested_library.reductions == {"a": None, "b": ReductionConfig()}
    text = "".join(f"{key}: {null}\n" for key in TargetFile.__struct_fields__ if key != "extends")
    target = load_custom_target(project, "extends: cuda-ada\n" + text)
    assert target.get_settings() == load_target("cuda-ada", project.directory).get_settings()


def test_a_string_is_accepted_as_a_one_element_list(project):
    text = "libraries: [a]\nkernels: [b]\ninclude: [c]\nvariants: {A: [1]}\n"
    text += "preview: {coordinates: [u], colour: [rgb]}\n"
    bracket_removal_table = str.maketrans("", "", "[]")
    assert load_library(project, text.translate(bracket_removal_table)) == load_library(
        project, text
    )
    target = load_custom_target(project, "extends: cuda\nemit: h\npasses: exact")
    assert (target.emit, target.passes) == (["h"], ["exact"])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(value, "A=1") for value in ("true", "True", "TRUE")],
        *[(value, "A=0") for value in ("false", "False", "FALSE")],
        *[(value, "A=true") for value in ('"true"', "'true'", "!!str true")],
        *[(value, "A") for value in ("", "~", "null")],
        *[(value, f"A={value}") for value in ("no", "on", "010", "1.10", "0x1F", "NULL", "tRUE")],
        ('"null"', "A=null"),
    ],
)
def test_a_define_has_the_same_value_in_library_and_target_files(project, value, expected):
    text = f"defines:\n  A: {value}\n"
    assert merge_defines(load_library(project, text).defines) == [expected]
    assert merge_defines(load_custom_target(project, "extends: cpu\n" + text).defines) == [expected]


def test_a_variant_label_is_the_literal_yaml_text(project):
    library = load_library(project, "variants: {A: [false, True, 'true', no, 010]}")
    assert [
        (variant.labels["A"], variant.defines["A"]) for variant in expand_variants(library)
    ] == [
        ("false", "0"),
        ("True", "1"),
        ("true", "true"),
        ("no", "no"),
        ("010", "010"),
    ]


def test_names_that_resemble_booleans_or_nulls_remain_strings(project):
    library = load_library(project, "entry: on\nkernels: [true, no]\nfragments: {null: off}\n---\n")
    project.write({"library.yaml": REQUIRED_KEYS.replace("lib", "null")})
    assert check_library(Document.read(project / "library.yaml")).name == "null"
    assert (library.entry, library.kernels) == ("on", ["true", "no"])
    assert library.fragments == {"null": "off"}


def test_explicit_keys_override_merged_keys_and_earlier_merges_override_later(project):
    text = """
defines:
  A: explicit
  <<: [{A: first, B: first, <<: {C: true}}, {B: second, C: second, D: second}]
reductions:
  add: &base {size: 4, template: add.ll}
  multiply: {<<: *base, size: 8}
<<: {fuse: yes, name: ignored}
"""
    library = load_library(project, text)
    assert merge_defines(library.defines) == ["A=explicit", "B=first", "C=1", "D=second"]
    assert library.reductions["multiply"] == ReductionConfig(8, "add.ll")
    assert (library.fuse, library.name) == (True, "lib")


@pytest.mark.parametrize(
    "text",
    [
        "cache: true",
        "cache: s3://a/b",
        "fuse: maybe",
        "kernels: [[a]]",
        "variants: {A: []}",
        "x: 1",
    ],
)
def test_the_schema_rejects_what_the_loader_rejects(project, text):
    assert not is_valid_under_schema("library", REQUIRED_KEYS + text)
    with pytest.raises(Error):
        load_library(project, text)


def test_cache_locations_resolve_and_a_leading_tilde_expands(project, monkeypatch):
    home = project.write({"h[o]me/shaders/a.c": ""}) / "h[o]me"
    monkeypatch.setenv("HOME", str(home))
    caches = [load_library(project, f"cache: {text}").cache for text in ("false", "off", "'off'")]
    assert caches == ["", "", "off"]
    assert resolve_cache("~/cache", project.directory) == str(home / "cache")
    assert resolve_path(project.directory, "./~/a") == project / "~/a"
    assert expand_glob(project.directory, "~\\shaders\\*.c") == [str(home / "shaders/a.c")]


@pytest.mark.parametrize("suffix", [".yml", ".YAML", ".Yml"])
def test_either_suffix_is_found_and_both_are_an_error(project, suffix):
    project.write({f"library{suffix}": "", f"configs/cuda{suffix}": "extends: cuda\narch: sm_90"})
    assert find_library_file(project.directory) == project / f"library{suffix}"
    target = load_target("cuda", project.directory)
    assert target.options.arch == "sm_90"
    assert target.key_locations["arch"] == (str(project / f"configs/cuda{suffix}"), 2)
    project.write({"library.yaml": "", "configs/cuda.yaml": ""})
    with pytest.raises(Error, match="only one can be used"):
        find_library_file(project.directory)
    with pytest.raises(Error, match="only one can be used"):
        load_target("cuda", project.directory)


def test_a_target_extends_a_built_in_target_that_derives_from_its_name(project):
    project.write({"configs/cuda.yaml": "extends: cuda-hopper\nopt: 1"})
    for name, arch in (("cuda", "sm_90"), ("cuda-hopper", "sm_90"), ("cuda-ampere", "sm_80")):
        options = load_target(name, project.directory).options
        assert (options.backend, options.arch, options.opt) == ("cuda", arch, 1)
    project.write({"configs/cuda.yaml": "extends: cpu", "configs/cpu.yaml": "extends: cuda"})
    with pytest.raises(Error, match="`cuda` extends itself"):
        load_target("cuda", project.directory)


def test_keyword_arguments_accept_the_same_forms(project):
    keywords = (
        'name="lib", host="host.ll", targets="spirv", fragments="shaders/*.ll", cache=False,'
        ' defines=None, out=None, include="lib", variants={"A": [True]}, preview={"colour": ["c"]}'
    )
    script = f'Environment(tools=["irtools"]).ShaderLibrary({keywords})'
    write_small_library(project).write({"SConstruct": script}).run_scons()
    assert sorted(os.listdir(project / "build/spirv")) == ["lib-A=1.json", "lib-A=1.spv"]
