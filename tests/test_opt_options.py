"""`irtools opt --set` reads each value exactly, or rejects it."""

import pytest

from irtools.config.target import BUILT_IN_TARGET_DIRECTORY, load_target
from irtools.diagnostics import Error
from irtools.steps import opt

MODULE = b"""
declare float @sinf(float)
define float @asl_shade0_(float %x) {
  %result = call float @sinf(float %x)
  ret float %result
}
"""


def run_pass(name, **options):
    target_options = load_target("spirv", BUILT_IN_TARGET_DIRECTORY).options
    return opt.run_passes(MODULE, [name], options, target_options, {})


def test_every_boolean_literal_is_accepted():
    outputs = [
        {run_pass("builtins", intrinsics_only=text) for text in literals.split()}
        for literals in ("true True 1 yes ON", "false FALSE 0 no off")
    ]
    assert list(map(len, outputs)) == [1, 1] and outputs[0] != outputs[1]


def test_a_list_may_have_spaces_after_its_commas():
    assert "builtin.sin" not in run_pass("builtins", overridden="cosf, sinf")


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("builtins", {"intrinsics_only": "ture"}, "must be true or false, not `ture`"),
        ("builtins", {"slots": "a{id}"}, "none of these passes has the option `slots`"),
        ("pointers", {"device": "cuda"}, "none of these passes has the option `device`"),
        ("protect-slots", {"slots": "shade"}, "must contain `{id}` once"),
        ("import-slots", {"filled": "0,1"}, "the id `1`, which no slot has"),
    ],
)
def test_an_invalid_option_is_rejected(name, options, expected):
    with pytest.raises(Error) as exception_info:
        run_pass(name, **options)
    assert expected in str(exception_info.value)


def test_an_assignment_needs_exactly_one_value(project):
    project.write({"m.ll": MODULE})
    command = "opt", "m.ll", "-p", "builtins", "--set", "overridden"
    assert "has no value" in project.run_irtools(*command, status=1).stderr
    repeated_command = *command[:-1], "overridden=a", "--set", "overridden=b"
    assert "both `a` and `b`" in project.run_irtools(*repeated_command, status=1).stderr
