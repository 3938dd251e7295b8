"""Compares the linkers with the Khronos grammar, spirv-link, ptxas and a native build."""

import ctypes
import json
import re

import numpy as np
import pytest

from irtools.backends.spirv import grammar
from irtools.backends.spirv.assembler import get_spirv_module
from irtools.backends.unit import Unit
from irtools.native import Library
from tests.support import devices, materials, tools
from tests.support.kernels import PRELUDE, make_launches
from tests.support.project import assert_same_outcome
from tests.support.small_library import (
    HOST,
    build_clean_artifacts,
    make_fragment,
    write_small_library,
)


def load_khronos_grammar(name):
    path = tools.require_file(
        tools.TOOLS_DIRECTORY / "spirv/include/spirv/unified1" / name, "conda-forge's spirv-headers"
    )
    return json.loads(path.read_text())


def test_opcodes_operands_and_enumerants_match_the_khronos_grammar():
    core_grammar = load_khronos_grammar("spirv.core.grammar.json")
    instructions = {entry["opname"][2:]: entry for entry in core_grammar["instructions"]}
    shape_codes = {
        "IdResult": "r",
        "LiteralString": "s",
        "PairIdRefIdRef": "ii",
        "PairLiteralIntegerIdRef": "li",
    }
    # For these two kinds, the literal determines the following operands. irtools emits only ids there.
    shape_codes |= {"ImageOperands": "li", "LiteralSpecConstantOpInteger": "li"}
    for name, opcode in grammar.OPCODES.items():
        assert instructions[name]["opcode"] == opcode
        expected_shape = ""
        for operand in instructions[name].get("operands", ()):
            default_code = "i" if operand["kind"].startswith("Id") else "l"
            shape_code = shape_codes.get(operand["kind"], default_code)
            expected_shape += shape_code
            if operand.get("quantifier") == "*":
                expected_shape += shape_code
        if name == "Source":
            expected_shape = expected_shape[:2]  # irtools emits no file operand
        if name != "EntryPoint":  # the linker regenerates OpEntryPoint
            assert list(grammar.get_id_mask(len(expected_shape) + 1 << 16 | opcode)[1:]) == [
                c in "ri" for c in expected_shape
            ], name
            assert grammar.OPERAND_FORMATS[opcode].find("r") == expected_shape.find("r"), name
    operand_kinds = {kind["kind"]: kind for kind in core_grammar["operand_kinds"]}
    for name, enumeration in vars(grammar).items():
        if name in operand_kinds:
            assert {e.name: e.value for e in enumeration}.items() <= {
                e["enumerant"]: e["value"] for e in operand_kinds[name]["enumerants"]
            }.items()
    extended_instructions = load_khronos_grammar("extinst.opencl.std.100.grammar.json")[
        "instructions"
    ]
    assert (
        grammar.OPENCL_STD.items()
        <= {entry["opname"]: entry["opcode"] for entry in extended_instructions}.items()
    )


def merge_built_in_variables(path):
    """Merge the per-unit copies of built-in variables, which spirv-link keeps and no driver resolves."""
    text = tools.run_tool("spirv-dis", "--raw-id", path)
    first_ids, replacements = {}, {}
    for result_id, built_in in re.findall(r"OpDecorate (%\d+) BuiltIn (\w+)", text):
        if first_ids.setdefault(built_in, result_id) != result_id:
            replacements[result_id] = first_ids[built_in]
    lines = [
        line
        for line in text.splitlines()
        if line.replace("OpDecorate", "").split()[0] not in replacements
    ]
    text = re.sub(r"%\d+", lambda match: replacements.get(match[0], match[0]), "\n".join(lines))
    tools.run_tool("spirv-as", "--target-env", "spv1.2", "-", "-o", path, input=text)


def test_256_materials_match_a_native_build(project):
    material_count, tile_size = 256, 4
    project.write(
        {"host.cl": materials.generate_host(material_count).replace("render(", "run(")}
        | {
            f"shaders/{index}.c": materials.generate_material(index)
            for index in range(material_count)
        }
    )
    tools.run_tool(
        "clang-22",
        "-S",
        "-emit-llvm",
        *[f"{index}.c" for index in range(material_count)],
        cwd=project / "shaders",
    )
    project.write_library(
        host="host.cl",
        fragments="shaders/*.ll",
        targets=["spirv", "cuda", "opencl"],
        target={"emit": []},
    ).build()
    for index in range(material_count):
        project.replace_text(f"shaders/{index}.c", "void shade(", f"void asl_shade{index}_(")
    launches = make_launches(
        np.zeros((material_count * tile_size * tile_size, 3), np.float32), np.uint32(tile_size)
    )
    expected = project.run_native(
        ["-DNATIVE", "-xc", "host.cl", *[f"shaders/{index}.c" for index in range(material_count)]],
        launches,
    )
    assert len(np.unique(expected.arguments[0][0])) > 10_000
    # Intel's vectoriser would take many minutes over a kernel with all 256 inlined.
    project.assert_results(expected, launches, ["spirv-intel_scalar", "spirv-pocl"])
    devices.validate_artifact(project.get_artifact_path("cuda"))
    devices.validate_artifact(project.get_artifact_path("opencl"))

    unit_paths = sorted(project.directory.glob("build/steps/lib/spirv/emit/*.unit"))
    for path in unit_paths:
        path.with_suffix(".spv").write_bytes(get_spirv_module(Unit.from_bytes(path.read_bytes())))
    tools.run_tool(
        "spirv-link",
        "--target-env",
        "spv1.2",
        *[path.with_suffix(".spv") for path in unit_paths],
        "-o",
        project / "reference.spv",
    )
    merge_built_in_variables(project / "reference.spv")
    assert_same_outcome(
        devices.run_artifact("spirv-intel_scalar", project / "reference.spv", launches),
        expected,
        "spirv-link",
    )


SMALL_LAUNCHES = make_launches(np.zeros(3, np.float32))


@pytest.mark.parametrize("version", ["1.0", "1.3", "1.4", "1.6"])
def test_each_spirv_version_is_valid(project, version):
    project.write(
        {
            "host.cl": "constant int t[2] = {3, 4}; kernel void run(global float *p) { p[get_global_id(0)] = t[(int)*p & 1]; }"
        }
    )
    project.write_library(host="host.cl", targets=["spirv"], target={"version": version}).build()
    tools.run_tool("spirv-val", "--target-env", f"spv{version}", project.get_artifact_path("spirv"))
    assert f"Version: {version}" in tools.run_tool("spirv-dis", project.get_artifact_path("spirv"))


def test_whole_program_linking_inlines_across_units_and_preserves_results(project):
    write_small_library(
        project, targets=["spirv", "cuda", "opencl", "cpu"], target={"link": "whole-program"}
    ).build()
    assert "asl_shade" not in project.get_artifact_path("cuda").read_text()
    project.assert_results(devices.Outcome([[np.float32([5, 11, 3])]], ""), SMALL_LAUNCHES)
    project.write(
        {
            "shaders/0.ll": make_fragment(1).replace(
                "%sum = fadd float %u, %scaled", "%sum = call float @gone()"
            )
            + "declare float @gone()"
        }
    )
    diagnostic = project.get_single_error()
    assert (diagnostic.code, diagnostic.file) == ("undefined", str(project / "shaders/0.ll"))


def test_a_cubin_rebuild_assembles_only_the_changed_units(project):
    tools.require_tool("ptxas")
    write_small_library(project, targets=["cuda"], target={"emit": ["cubin", "ll"]}).build()
    project.write(
        {
            "shaders/0.ll": make_fragment(1).replace(
                "%sum = fadd float %u, %scaled", "%sum = call float @sinf(float %u)"
            )
            + "declare float @sinf(float)"
        }
    )
    assert {step.unit for step in project.build().steps if step.kind == "ptxas"} == {"0", "lib"}
    cubin = (project / "build/cuda/lib.cubin").read_bytes()
    assert cubin.startswith(b"\x7fELF") and b".text.run" in cubin and b".text.__nv_sinf" in cubin
    assert project.read_artifacts() == build_clean_artifacts(project)
    tools.run_tool("opt-22", "-passes=verify", "-disable-output", project / "build/cuda/lib.ll")


@pytest.mark.parametrize("fuse", [False, True])
def test_a_fragment_id_may_equal_the_name_of_an_intermediate_file(project, fuse):
    tools.require_tool("ptxas")
    names = {"0": "support", "1": "host", "2": "needs"}
    host = HOST
    for fragment_id, name in names.items():
        host = host.replace(f"asl_shade{fragment_id}_", f"asl_shade{name}_")
    project.write(
        {"host.ll": host} | {f"shaders/{name}.ll": make_fragment(1) for name in names.values()}
    )
    target = {"emit": ["cubin"]}
    project.write_library(
        target, host="host.ll", fragments="shaders/*.ll", targets=["cuda"], fuse=fuse
    ).build()
    cubin = (project / "build/cuda/lib.cubin").read_bytes()
    assert all(f".text.asl_shade{name}_".encode() in cubin for name in names.values())


def test_an_unknown_architecture_is_rejected(project):
    write_small_library(project, targets=["cuda"], target={"arch": "sm_999"})
    assert "does not support the architecture `sm_999`" in project.get_single_error().message


def test_the_cpu_object_links_into_a_c_program(project):
    main_source = """#include <stdio.h>
    int lib_launch(void (*kernel)(void **), void **arguments, unsigned dimensions, const size_t *global, const size_t *local);
    void run_packed(void **);
    int main(void) {
        float out[3], *pointer = out; void *arguments[] = {&pointer}; size_t global = 3, local = 1;
        int failed = lib_launch(run_packed, arguments, 1, &global, &local);
        printf("%d %g %g %g", failed, out[0], out[1], out[2]);
    }"""
    write_small_library(project, targets=["cpu"]).build()
    (project / "main.c").write_text(main_source)
    tools.run_tool(
        "gcc",
        "main.c",
        project.get_artifact_path("cpu"),
        "-Wl,--fatal-warnings",
        "-o",
        "main",
        cwd=project.directory,
    )
    assert tools.run_tool(str(project / "main")) == "0 5 11 3"
    with pytest.raises(ValueError, match=r"local_size=\(2,\) does not divide global_size=\(3,\)"):
        Library(project.get_artifact_path("cpu")).launch(
            "run", (3,), np.zeros(3, np.float32), local_size=(2,)
        )


def test_a_host_without_kernels_exports_its_functions(project):
    source = (
        "static const float k[2] = {2, 3}; float scale(float x, int i) { return x * k[i & 1]; }"
    )
    project.write({"host.c": source}).write_library(host="host.c").build()
    assert (
        Library(project.get_artifact_path("cpu")).function(
            "scale", ctypes.c_float, ctypes.c_float, ctypes.c_int
        )(1.5, 1)
        == 4.5
    )
    assert 'LinkageAttributes "scale" Export' in tools.run_tool(
        "spirv-dis", project.get_artifact_path("spirv")
    )
    user_source = (
        project.get_artifact_path("opencl").read_text()
        + "kernel void run(global float *p) { p[get_global_id(0)] = scale(1.5f, 1); }"
    )
    project.write({"user.cl": user_source})
    assert (
        list(
            devices.run_artifact("opencl-intel", project / "user.cl", SMALL_LAUNCHES).arguments[0][
                0
            ]
        )
        == [4.5] * 3
    )


def test_ptx_is_exact_unless_fast_math_is_set(project):
    project.write(
        {"host.c": PRELUDE + "void run(float *p) { p[0] = p[1] * p[2] + p[3] / sqrtf(p[4]); }"}
    )
    project.write_library(host="host.c", kernels=["run"], targets=["cuda"]).build()
    ptx = project.get_artifact_path("cuda").read_text()
    assert set(re.findall(r"\t(\w+\.[\w.]*f32)", ptx)) == {
        "mul.rn.f32",
        "add.rn.f32",
        "div.rn.f32",
        "sqrt.rn.f32",
    }
