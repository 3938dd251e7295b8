"""Passes that work around bugs in OpenCL drivers. docs/backends.md lists the bugs."""

from irtools import passes
from irtools.ir.model import Module
from irtools.passes.guard import GuardKernels
from irtools.passes.workarounds.divergent_joins import MarkDivergentJoins
from irtools.passes.workarounds.id_readers import (
    InliningPlan,
    ReplaceUnreachable,
    inline_id_readers,
)
from irtools.passes.workarounds.infinite_loops import PinAllocas
from irtools.passes.workarounds.local_addresses import HideLocalAddresses


def apply_driver_workarounds(module: Module, *, is_optimised: bool) -> InliningPlan:
    """Run the workarounds on legal IR with SPIR address spaces, directly before emission."""
    # The later passes add reads of the id, whose value does not affect any result.
    inlining = inline_id_readers(module)
    passes.run_passes(
        module,
        HideLocalAddresses(),
        MarkDivergentJoins(),
        GuardKernels(),
        ReplaceUnreachable(),
        PinAllocas(is_optimised),
    )
    return inlining
