"""Runs `irtools opt` on each file in passes/ with the arguments of its RUN line, then FileCheck."""

import re
import sys

import pytest

from irtools import cli
from irtools.backends import BACKENDS
from irtools.steps.base import Input
from irtools.steps.pipeline import UNIT_PIPELINE
from tests.support import tools

PASSES_DIRECTORY = tools.REPOSITORY_ROOT / "tests" / "passes"


@pytest.mark.parametrize("path", sorted(PASSES_DIRECTORY.glob("*.ll")), ids=lambda path: path.stem)
def test_pass_output_matches_the_check_lines(path, capsys, monkeypatch):
    monkeypatch.chdir(PASSES_DIRECTORY)
    assert cli.main(["opt", path.name, *re.search(r"RUN: (.*)", path.read_text())[1].split()]) == 0
    tools.run_tool("filecheck", path, input=capsys.readouterr().out)


def test_unknown_pass_name_gets_a_suggestion(capsys):
    assert cli.main(["opt", str(PASSES_DIRECTORY / "join.ll"), "--passes", "pointer"]) == 1
    assert "did you mean `pointers`?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "is_call_kept"),
    [
        ("intrinsics_only=true", True),
        ("intrinsics_only=false", False),
        ("overridden=labs,abs", True),
        ("overridden=labs", False),
    ],
)
def test_option_value_is_converted_to_the_field_type(project, option, is_call_kept):
    module = (
        "declare i32 @abs(i32)\ndefine i32 @f(i32 %n) {\n%r = call i32 @abs(i32 %n)\nret i32 %r\n}"
    )
    result = project.write({"m.ll": module}).run_irtools(
        "opt", "m.ll", "-p", "builtins", "--set", option
    )
    assert ("call i32 @abs" in result.stdout) == is_call_kept


def _generate_module(size):
    """Return a call chain of `size` functions, and one long function with a chain of pointers."""
    lines = ['@f = private constant [6 x i8] c"%d %f\\00"', "declare i32 @printf(ptr, ...)"]
    for n in range(size):
        lines += [
            f"@t{n} = internal constant [2 x i32] [i32 {n}, i32 1]",
            f"define internal void @g{n}(ptr %p) noinline {{",
            f"%v = load volatile i24, ptr @t{n}\n%w = zext i24 %v to i32\nstore i32 %w, ptr %p",
            "call i32 (ptr, ...) @printf(ptr @f, i32 %w, double 1.0)",
        ]
        if n > 0:
            lines.append(f"call void @g{n - 1}(ptr %p)")
        lines.append("ret void\n}")
    lines.append(
        "define spir_kernel void @k(ptr %p0, i32 %n) {\n%own = alloca i32\nbr label %b0\nb0:"
    )
    for n in range(size):
        lines += [
            f"%x{n} = load volatile <2 x i32>, ptr %p{n}\n%e{n} = extractelement <2 x i32> %x{n}, i32 1",
            f"%c{n} = icmp eq i32 %e{n}, %n\nbr i1 %c{n}, label %s{n}, label %b{n + 1}\ns{n}:",
            f"%q{n} = getelementptr i32, ptr %p{n}, i32 %e{n}\ncall void @g{n}(ptr %own)\nbr label %b{n + 1}",
            f"b{n + 1}:\n%p{n + 1} = phi ptr [%p{n}, %b{n}], [%q{n}, %s{n}]",
        ]
    return "\n".join([*lines, "ret void\n}"]).encode()


def _count_trace_events(size, options):
    """Count the Python trace events of each step, as a deterministic measure of its run time."""
    event_counts, data = {}, _generate_module(size)
    for step_type in UNIT_PIPELINE:
        event_counts[step_type] = 0

        def count_event(frame, event, argument, step_type=step_type):
            event_counts[step_type] += 1
            return count_event

        sys.settrace(count_event)
        try:
            data = step_type(options).run(unit=Input(0, data))
        finally:
            sys.settrace(None)
    return event_counts


@pytest.mark.parametrize(
    ("backend", "backend_keys"),
    [("spirv", {"version": "1.2"}), ("cuda", {"arch": "sm_75"}), ("opencl", {})],
    ids=["spirv", "cuda", "opencl"],
)
def test_steps_scale_linearly_with_module_size(backend, backend_keys):
    options = BACKENDS[backend].Options(backend=backend, fp64="demote", **backend_keys)
    _count_trace_events(15, options)  # warms up the lazy imports and the parser's caches
    small_counts = _count_trace_events(15, options)
    large_counts = _count_trace_events(150, options)
    for step_type in UNIT_PIPELINE:
        assert large_counts[step_type] <= 12 * small_counts[step_type], (small_counts, large_counts)
