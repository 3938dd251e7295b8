"""Makes unwritten variables constant, for devices that have no mutable globals."""

from irtools.ir.model import GlobalVariable, Module
from irtools.passes import Pass
from irtools.passes.device import FLAT
lazy from irtools.passes.analysis.points_to import find_written_variables


class MarkReadOnlyVariables(Pass):
    """Mark as constant each variable that the unit cannot write.

    Requires: for soundness, the back end rejects every unit that writes a shared variable.
    Guarantees: a variable in the flat address space is mutable only if the unit may write it.
    """

    name = "read-only"

    def applies(self, module: Module) -> bool:
        return bool(_find_mutable_variables(module))

    def apply(self, module: Module) -> None:
        written_variables = find_written_variables(module)
        for variable in _find_mutable_variables(module):
            variable.is_constant = variable not in written_variables


def _find_mutable_variables(module: Module) -> list[GlobalVariable]:
    return [v for v in module.variables if v.address_space == FLAT and not v.is_constant]
