"""The init, preview, inspect and doctor commands, build reporting, and user passes."""

import json
import os
import pty
import subprocess

import jsonschema
import numpy as np
import pytest
import yaml
from PIL import Image

from tests.support import devices, tools
from tests.support.kernels import make_launches
from tests.support.project import ENVIRONMENT, IRTOOLS
from tests.support.small_library import make_fragment, write_small_library


@pytest.mark.parametrize("language", ["c", "ll"])
def test_init_builds_and_previews_and_overwrites_nothing(project, language):
    if language == "c":
        tools.require_tool("clang-22")
        environment = ENVIRONMENT
    else:
        environment = ENVIRONMENT | {"PATH": ""}
    for command in ("init", "build", "preview"):
        project.run_irtools(command, environment=environment)
    assert (project / f"host.{language}").exists() and "up to date" in project.run_scons().stdout
    assert len(np.unique(np.asarray(Image.open(project / "preview.png")))) > 100
    for name, kind in (("library.yaml", "library"), ("configs/cuda.yaml", "target")):
        jsonschema.validate(
            yaml.safe_load((project / name).read_text()),
            json.loads((project / f".schemas/{kind}.json").read_text()),
        )
    (project / "library.yaml").unlink()
    assert "does not overwrite files" in project.run_irtools("init", status=1).stderr
    assert not (project / "library.yaml").exists()


def run_preview(project, *arguments, **options):
    """Return the errors that `irtools preview` prints, or else the pixels of its first tile."""
    result = project.run_irtools("preview", "--size", "8", *arguments, **options)
    return result.stderr or np.asarray(Image.open(project / "preview.png"))[4:12, 4:12].astype(int)


@pytest.mark.parametrize("fuse", [False, True])
def test_a_preview_shows_the_values_that_a_fragment_computes(project, fuse):
    host = "float gain(void) { return 0.5f; } void asl_shade0_(int n, float b, float a, float *Cr, float *Cg, float *Cb) {} void asl_shade1_(void); kernel void k(void) { asl_shade1_(); }"
    source = "float gain(void), half_of(float); void f(float a, float b, float *Cr, float *Cg, float *Cb) { *Cr = a; *Cg = half_of(b); *Cb = a < 0.2f ? 0 / *Cb : gain(); }"
    project.write(
        {
            "host.cl": host,
            "0.c": source,
            "1.c": "void f(void) {}",
            "lib.c": "float half_of(float x) { return x / 2; }",
        }
    )
    project.write_library(
        host="host.cl",
        fragments=["0.c", "1.c"],
        libraries=["lib.c"],
        preview={"coordinates": ["a", "b"]},
        fuse=fuse,
        target={"link": "whole-program"},
    )
    pixels = run_preview(project, "--fragment", "0")
    pixel_centres = (np.arange(8) + 0.5) / 8
    assert abs(pixels[3, 2:, 0] - pixel_centres[2:] ** (1 / 2.2) * 255).max() < 1
    assert abs(pixels[:, 5, 1] - (pixel_centres / 2) ** (1 / 2.2) * 255).max() < 1
    assert set(pixels[:, 2:, 2].ravel()) == {186}
    assert {tuple(pixel) for pixel in pixels[:, 0]} == {(255, 0, 255), (0, 0, 0)}
    assert "1.c: error[preview]: slot `asl_shade1_` has no parameter `a`" in run_preview(
        project, status=1
    )


def test_a_preview_reports_a_fragment_that_crashes_or_hangs(project):
    write_small_library(project).write(
        {
            "shaders/0.ll": make_fragment(1).replace(
                "store float %sum, ptr %rgb",
                "store volatile float %sum, ptr inttoptr (i64 8 to ptr)",
            )
        }
    )
    project.write(
        {
            "shaders/1.ll": make_fragment(1).replace(
                "ret void",
                "br label %loop\nloop:\nstore volatile float %u, ptr %rgb\nbr label %loop",
            )
        }
    )
    output = run_preview(project, "-k", status=1)
    assert "shaders/0.ll: error[preview]: the fragment `0` crashes (segmentation fault)" in output
    assert "shaders/1.ll: error[preview]: the fragment `1` does not finish" in output


def test_explain_trace_and_inspect_describe_the_build(project):
    write_small_library(project).build()
    output = (
        project.write({"shaders/0.ll": make_fragment(2)})
        .run_irtools("build", "--explain", "--trace", "trace.json")
        .stdout
    )
    assert output.startswith("splice    0\n  because `shaders/0.ll' changed\n")
    events = json.loads((project / "trace.json").read_text())["traceEvents"]
    assert len(events) == output.count("because") and all(
        event["dur"] > 0 and event["ph"] == "X" for event in events
    )
    inspect_output = project.run_irtools("inspect").stdout
    assert (
        "  2                (its default body)" in inspect_output
        and "run(global ptr out)" in inspect_output
    )
    assert (
        f"{project.get_artifact_path('cuda').stat().st_size:,} bytes  cuda/lib.ptx"
        in inspect_output
    )


def test_a_progress_bar_is_shown_on_a_terminal(project):
    master_fd, slave_fd = pty.openpty()
    subprocess.run(
        [*IRTOOLS, "build"],
        cwd=write_small_library(project).directory,
        env=ENVIRONMENT,
        stdout=slave_fd,
        check=True,
    )
    output = os.read(master_fd, 1 << 16).decode()
    assert "\r[" in output and "%  " in output and output.count("\n") == 1


def test_doctor_prints_how_to_install_missing_tools(project):
    output = project.run_irtools("doctor", environment=ENVIRONMENT | {"PATH": ""}).stdout
    assert (
        "LLVM 22" in output
        and "clang      not found" in output
        and "install: apt install clang-22" in output
    )


SCALING_PASS = """
from dataclasses import dataclass

from irtools.ir.builder import rewrite_all
from irtools.ir.term import Term
from irtools.passes import Pass


@dataclass(frozen=True)
class Scale(Pass):
    name = "scale"

    def apply(self, module):
        def scale_sum(instruction, builder):
            if instruction.opcode == "fadd":
                lhs, rhs = (Term(builder, operand) for operand in instruction.operands)
                return ((lhs + rhs) * 2).value

        rewrite_all(module, scale_sum)
"""


def test_a_user_pass_runs_as_a_tracked_step(project):
    script = 'env = Environment(tools=["irtools"])\nenv.IRPass("scale", "scale.py")\nenv.ShaderLibrary("library.yaml")'
    write_small_library(project, targets=["spirv", "cpu"], fuse=True)
    project.write(
        {
            "SConstruct": script,
            "scale.py": SCALING_PASS,
            "configs/cpu.yaml": "extends: cpu\npasses: [scale]",
        }
    ).run_scons()
    launches = make_launches(np.zeros(3, np.float32))
    project.assert_results(devices.Outcome([[np.float32([10, 22, 3])]], ""), launches, ["cpu-jit"])
    project.replace_text("scale.py", "* 2", "* 3")
    output = project.run_scons().stdout
    assert "emit      0  cpu" in output and "emit      host" not in output and "spirv" not in output
    project.assert_results(devices.Outcome([[np.float32([15, 33, 3])]], ""), launches, ["cpu-jit"])
    project.replace_text("scale.py", "(lhs + rhs)", "(lhs + undefined_name)")
    assert (
        "scale.py:17: error[pass]: the pass `scale` raised NameError"
        in project.run_scons(status=2).stderr
    )
    assert "unknown pass `scale`" in project.get_single_error().message
