"""The steps that take a neutral unit to a target, in order."""

from typing import cast

from irtools.backends.options import TargetOptions
from irtools.backends.unit import pack_units
from irtools.diagnostics import Error
from irtools.steps.base import Input, Runnable, Step, run_step
from irtools.steps.codegen import EmitUnit, LowerPointers, LowerPrintf, UnitStep
from irtools.steps.frontend import NeutralUnitStep

# The graph, fusing and the chained builders all read this. The last step compiles the unit, and
# its input is the IR that `emit: [ll]` combines.
UNIT_PIPELINE: tuple[type[UnitStep], ...] = (LowerPrintf, LowerPointers, EmitUnit)


class FusedStep(Step, frozen=True):
    """Run `first`, and then the pipeline for each target, through the same intermediate texts."""

    kind = "fused"
    builder_name = "IREmit"
    first: NeutralUnitStep
    targets: dict[str, TargetOptions]

    def run(self, **inputs: Input) -> bytes:
        (neutral_unit,) = run_step(cast(Runnable[...], self.first), inputs)
        units = {}
        for name, options in self.targets.items():
            data = neutral_unit
            try:
                for step_type in UNIT_PIPELINE:
                    data = step_type(options).run(unit=Input(0, data))
            except Error as error:
                raise error.add_context(target=name) from None
            units[name] = data
        return pack_units(units)
