"""Decodes the integer with which clang initialises a `sampler_t`."""

from typing import NamedTuple

from irtools.diagnostics import FUNCTION, Error
from irtools.ir.values import ConstantInt, Value
from irtools.passes.builtins.opencl import SAMPLER_INITIALIZER

ADDRESSING_MODES = ("NONE", "CLAMP_TO_EDGE", "CLAMP", "REPEAT", "MIRRORED_REPEAT")


class Sampler(NamedTuple):
    """The operands of SPIR-V's OpConstantSampler."""

    addressing_mode: int
    is_normalized: int
    filter_mode: int  # 0 for nearest, 1 for linear


def decode_sampler(value: Value) -> Sampler:
    if not isinstance(value, ConstantInt):
        raise Error(
            "unsupported",
            t"{FUNCTION} initialises a sampler from a value that is not a constant",
            search_pattern=SAMPLER_INITIALIZER,
        )
    sampler = Sampler(value.value >> 1 & 7, value.value & 1, value.value >> 5 & 1)
    if sampler.addressing_mode >= len(ADDRESSING_MODES):
        raise Error(
            "unsupported",
            t"{FUNCTION} initialises a sampler with the invalid addressing mode "
            t"{sampler.addressing_mode}",
            search_pattern=SAMPLER_INITIALIZER,
        )
    return sampler
