"""Prevents a driver from putting the addresses of local variables in a constant lookup table."""

from irtools.ir.builder import Builder
from irtools.ir.model import GlobalVariable, Module, get_referenced_globals
from irtools.ir.types import I64
from irtools.ir.values import Value
from irtools.passes import Pass
from irtools.passes.device import LOCAL, SPIR_SPACES
from irtools.passes.workarounds.opaque import build_opaque_zero


class HideLocalAddresses(Pass):
    """Add an opaque zero to the address of each local variable, so that it is not a constant.

    Intel's CPU runtime converts a switch that selects constant addresses to a lookup table. It
    later moves local variables to a buffer for each work-group, and does not update the table.
    The driver also forms such switches itself: from chains of branches or selects, by merging
    loads and stores, and by inlining. One merged array would still have constant addresses.

    Requires: legal IR with SPIR address spaces, and no later optimisation.
    Guarantees: functions use local variables only through addresses that are computed at run time.
    """

    name = "hide-local-addresses"

    def applies(self, module: Module) -> bool:
        return any(variable.address_space == SPIR_SPACES[LOCAL] for variable in module.variables)

    def apply(self, module: Module) -> None:
        for function in module.definitions:
            variables = [
                symbol
                for symbol in get_referenced_globals(function)
                if isinstance(symbol, GlobalVariable) and symbol.address_space == SPIR_SPACES[LOCAL]
            ]
            if variables:
                builder = Builder(module)
                offset = build_opaque_zero(builder).to(I64).value
                addresses: dict[Value, Value] = {v: builder.byte_gep(v, offset) for v in variables}
                function.replace_all_uses(addresses)
                builder.prepend_to(function)
