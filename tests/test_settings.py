"""Valid library and target files load, and invalid input gets a located diagnostic."""

import json
import re

import jsonschema
import pytest

from irtools.cli.schema import format_schema
from irtools.config.target import load_target
from irtools.diagnostics.codes import DEFAULT_HELP
from tests.support import fuzz, tools
from tests.support.project import IRTOOLS
from tests.support.small_library import HOST, make_fragment, write_small_library

VALID_LIBRARY = "name: lib\nhost: host.ll\nfragments: shaders/*.ll\ntargets: [spirv]\n"
ALIAS_BOMB = "defines:\n  a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "line", "expected_text"),
    [
        (VALID_LIBRARY + "fragmnets: x", 5, "did you mean `fragments`?"),
        (VALID_LIBRARY + "name: other", 5, "duplicate key `name` (first defined on line 1)"),
        (VALID_LIBRARY.replace("host: host.ll\n", ""), 0, "missing key `host`"),
        (VALID_LIBRARY + "fuse: maybe", 5, "`fuse`: expected `bool`"),
        (VALID_LIBRARY + "kernels: {run: 1}", 5, "`kernels`: expected `list`, got `mapping`"),
        (VALID_LIBRARY + "reductions:\n  add:\n    sise: 4", 7, "did you mean `size`?"),
        (VALID_LIBRARY + "slots: shade", 5, "must contain `{id}` exactly once"),
        (VALID_LIBRARY + "entry: [", 6, "error[yaml]"),
        (
            VALID_LIBRARY + "entry: !!python/name:os.system",
            5,
            "python/name:os.system` is not supported",
        ),
        (VALID_LIBRARY.replace("spirv", "spriv"), 4, "did you mean `spirv`?"),
        (VALID_LIBRARY.replace("spirv", "../spirv"), 4, "cannot be a name"),
        (VALID_LIBRARY.replace("name: lib", "name: ../../lib"), 1, "cannot be a name"),
        (VALID_LIBRARY.replace("*.ll", "*.c"), 3, "matches no file"),
        (VALID_LIBRARY.replace("host.ll", "missing.ll"), 2, "there is no file `missing.ll`"),
        (VALID_LIBRARY + 'defines: {"A B": 1}', 5, "is not a macro"),
        (VALID_LIBRARY + "variants: {A: [1, 1]}", 5, "`A` has a duplicate value"),
        (VALID_LIBRARY + "variants:\n  A:", 6, "`A` has no values"),
        (VALID_LIBRARY + "defines:\n\tA: 1", 6, "line 6 is indented with a tab"),
        (VALID_LIBRARY.replace("name: ", "name:\xa0"), 2, "line 1 has a no-break space"),
        (VALID_LIBRARY + "cache: true", 5, "`cache` must name a directory"),
        (VALID_LIBRARY + "cache: s3://bucket/prefix", 5, "`s3://` starts a URL"),
        (VALID_LIBRARY + "---\nname: other", 6, "second YAML document"),
        (VALID_LIBRARY + "defines:\n  <<: [A]", 6, "takes a mapping or a list of mappings"),
        (VALID_LIBRARY + "defines: &self {<<: *self}", 0, "error[limit]"),
        (VALID_LIBRARY.replace("[spirv]", "spirv, cuda"), 4, "targets: [spirv, cuda]"),
        (VALID_LIBRARY.replace("[spirv]", ""), 0, "missing key `targets`"),
        (
            VALID_LIBRARY + "variants: {" + ", ".join(f"A{n}: [0, 1]" for n in range(40)) + "}",
            5,
            "more than 256 variants",
        ),
        (VALID_LIBRARY + "entry: " + "[" * 30, 0, "nests more than 16 levels"),
        (VALID_LIBRARY + ALIAS_BOMB, 0, "error[limit]"),
        (VALID_LIBRARY + "#" * (5 << 20), 0, "larger than 4 MiB"),
        ("- a list", 0, "`key: value`"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_an_invalid_library_file_is_rejected_at_its_line(project, text, line, expected_text):
    diagnostic = write_small_library(project).write({"library.yaml": text}).get_single_error()
    assert (diagnostic.file, diagnostic.line) == (str(project / "library.yaml"), line)
    assert expected_text in str(diagnostic)


@pytest.mark.parametrize(
    ("text", "line", "expected_text"),
    [
        ("extends: spirv\nopt: 7", 2, "`opt`: expected `int` <= 3"),
        ("extends: spirv\narch: sm_80", 2, "the spirv back end has no key `arch`"),
        ("extends: spirv\nemit: [cubin]", 2, "cannot emit `cubin`"),
        ("extends: spirv\nversion: 1.10", 2, "1.10"),
        ("extends: cudda", 1, "did you mean `cuda`?"),
        ("extends: custom", 1, "extends itself"),
        ("opt: 1", 0, "has no back end"),
    ],
)
def test_an_invalid_target_file_is_rejected_at_its_line(project, text, line, expected_text):
    diagnostic = (
        write_small_library(project, targets=["custom"])
        .write({"configs/custom.yaml": text})
        .get_single_error()
    )
    assert (diagnostic.file, diagnostic.line) == (str(project / "configs/custom.yaml"), line)
    assert expected_text in str(diagnostic)


def test_targets_extend_one_another(project):
    project.write(
        {
            "configs/cuda.yaml": "extends: cuda\nopt: 1\ndefines: {A: 1, B: 1}",
            "configs/big.yaml": "extends: cuda-hopper\ndefines: {B: 2}\nfp64: no",
        }
    )
    target = load_target("big", project.directory)
    options = target.options
    assert (options.backend, options.arch, options.opt, options.fp64) == ("cuda", "sm_90", 1, False)
    assert target.defines == {"A": "1", "B": "2"}


def test_every_built_in_target_builds(project):
    names = [path.stem for path in (tools.REPOSITORY_ROOT / "configs").glob("*.yaml")]
    assert list(write_small_library(project, targets=names).build().artifacts) == names


def test_slot_ids_are_not_converted_to_numbers_or_booleans(project):
    host = (
        HOST.replace("shade0_", "shade010_")
        .replace("shade1_", "shadeno_")
        .replace("shade2_", "shade1.10_")
    )
    mapping = "{010: shaders/0.ll, no: shaders/1.ll, 1.10: shaders/0.ll}"
    write_small_library(project).write(
        {
            "host.ll": host,
            "library.yaml": VALID_LIBRARY.replace("shaders/*.ll", mapping).replace(
                "spirv", "spirv, cuda, opencl"
            ),
        }
    ).build()
    manifest = json.loads((project / "build/spirv/lib.json").read_text())
    assert list(manifest["units"]) == ["@host", "010", "1.10", "no"]
    jsonschema.validate(manifest, json.loads(format_schema("manifest")))


@pytest.mark.parametrize("directory", ["sh\xe4ders \xe9", "#a $b 'c' [d]"])
def test_windows_encodings_and_paths_produce_the_same_artifacts(project, directory):
    write_small_library(project).build()
    expected = project.read_artifacts()

    def encode_with_bom_and_crlf(text):
        return ("\ufeff" + text.replace("\n", "\r\n")).encode()

    mapping = f'{{0: "{directory}\\\\0.LL", 1: "{directory}/1.ll"}}'
    text = VALID_LIBRARY.replace("shaders/*.ll", mapping).replace("spirv", "spirv, cuda")
    project.write(
        {
            "library.yaml": encode_with_bom_and_crlf(text),
            "host.ll": encode_with_bom_and_crlf(HOST),
            "configs/cuda.yaml": encode_with_bom_and_crlf("extends: cuda\n"),
        }
    )
    project.write(
        {
            f"{directory}/0.LL": encode_with_bom_and_crlf(make_fragment(10)),
            f"{directory}/1.ll": encode_with_bom_and_crlf(make_fragment(20)),
        }
    ).run_scons()
    for name in ("build/spirv/lib.spv", "build/cuda/lib.ptx"):
        assert project.read_artifacts()[name] == expected[name]


@pytest.mark.parametrize(
    ("content", "line", "expected_text"),
    [
        (make_fragment(1).replace("fadd", "fad"), 5, "expected instruction opcode"),
        (
            make_fragment(1).replace("%u, %scaled", "%u, %sum"),
            5,
            "Only PHI nodes may reference their own value",
        ),
        (make_fragment(1).encode("utf-16"), 1, "neither UTF-8 text nor bitcode"),
        (b"BC\xc0\xde\x00\x01\x02\x03", 0, "error[invalid-ir]"),
        (make_fragment(1).replace("x86_64", "i386"), 1, "was compiled for i386"),
        (b"", 0, "has no function to fill"),
    ],
    ids=range(6),
)
def test_invalid_ir_preserves_the_previous_artifacts(project, content, line, expected_text):
    write_small_library(project).build()
    previous_artifacts = project.read_artifacts()
    diagnostic = project.write({"shaders/0.ll": content}).get_single_error()
    assert (diagnostic.file, diagnostic.line) == (str(project / "shaders/0.ll"), line)
    assert expected_text in str(diagnostic) and expected_text in project.run_scons(status=2).stderr
    assert project.read_artifacts() == previous_artifacts


def test_oversized_input_is_rejected_within_time_and_memory_limits(project):
    write_small_library(project)
    with (project / "shaders/0.ll").open("wb") as file:
        file.truncate(300 << 20)
    project.write(
        {
            "shaders/1.ll": "@x = global "
            + "[1 x " * 200_000
            + "i8"
            + "]" * 200_000
            + " zeroinitializer"
        }
    )
    limited_command = ["sh", "-c", 'ulimit -v 3000000; ulimit -t 20; exec "$0" "$@"', *IRTOOLS]
    stderr = project.run_command(limited_command, "build", "-k", status=1).stderr
    assert "shaders/0.ll: error[limit]" in stderr and "shaders/1.ll: error[crash]" in stderr


@pytest.mark.parametrize("parser", fuzz.PARSERS)
def test_mutated_input_is_parsed_or_rejected(parser):
    assert not any(fuzz.fuzz_parser(parser, range(300)))


def test_the_diagnostic_catalogue_lists_exactly_the_codes_in_use():
    source = "".join(path.read_text() for path in (tools.REPOSITORY_ROOT / "irtools").rglob("*.py"))
    used_codes = set(
        re.findall(r'(?:Error|\.error|Diagnostic|make_symbol_error|cls)\(\s*"([\w-]+)",', source)
    )
    assert used_codes == set(DEFAULT_HELP)
