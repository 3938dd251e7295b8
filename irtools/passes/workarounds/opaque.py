"""A value that is always zero, and that a driver's optimiser cannot fold."""

from irtools.ir.builder import Builder
from irtools.ir.term import Term
from irtools.ir.types import I32
from irtools.passes.builtins.primitives import call_primitive


def build_opaque_zero(builder: Builder) -> Term:
    """Return an i32 zero that is uniform across work-items, and a known multiple of 256.

    The number of dimensions is at most 3, and is not known until the kernel is launched.
    """
    return Term(builder, call_primitive(builder, "get_work_dim", I32, [])) & -256
