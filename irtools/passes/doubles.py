"""Demotes double arithmetic to float for devices without fp64 support."""

from dataclasses import dataclass

from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.model import Function, Instruction, Module
from irtools.ir.types import DOUBLE, VOID
from irtools.ir.values import Value
from irtools.passes import Pass
from irtools.passes.builtins.primitives import get_primitive_name
from irtools.passes.device import Device
from irtools.passes.legalise.soft_floats import DemoteDoubles, DoubleOrigins
from irtools.passes.legalise.type_lowering import collect_types

# The text that precedes `double` in an IR line that computes one or converts one, and does not copy it.
_ARITHMETIC_PATTERN = "|".join(
    f" {word} double"
    for word in "to fadd fsub fmul fdiv frem call contract fast fptrunc fptosi fptoui".split()
)
_PRECISION_SENSITIVE_OPCODES = frozenset(("fcmp", "fptrunc", "fptosi", "fptoui"))


@dataclass(frozen=True)
class RemoveDoubles(Pass):
    """Compute doubles as floats. Memory keeps the 8-byte format, so no layout changes.

    Requires: unless `device.fp64` is "demote", doubles are only copied or computed for printf.
    Guarantees: no double arithmetic remains, unless `device.fp64` is true.
    """

    name = "doubles"
    device: Device

    def applies(self, module: Module) -> bool:
        return self.device.fp64 is not True

    def apply(self, module: Module) -> None:
        if not self.device.fp64:
            _check_doubles(module)
        DemoteDoubles(module).run(
            {function: collect_types(function) for function in module.functions}
        )
        module.remove_dead_globals()


def _find_computed_doubles(module: Module) -> set[Value]:
    """Return the doubles that may be arithmetic results. A function represents its return value."""
    origins = DoubleOrigins(module)
    for function in module.definitions:
        for instruction in function.instructions():
            if instruction.opcode == "ret" and function.return_type is DOUBLE:
                origins.add_copy(instruction.operands[0], function)
            elif (callee := instruction.callee) and callee.is_defined:
                origins.add_copy(callee, instruction)
                bindings = zip(instruction.arguments, callee.parameters, strict=False)
                for argument, parameter in bindings:
                    origins.add_copy(argument, parameter)
    return origins.find_copies(origins.arithmetic_results)


def _is_precision_sensitive(
    function: Function, instruction: Instruction, computed_doubles: set[Value]
) -> bool:
    """Return whether demoting `instruction` may change more than a double or printf output."""
    double_operands = [operand for operand in instruction.operands if operand.type is DOUBLE]
    opcode, callee = instruction.opcode, instruction.callee
    if get_primitive_name(callee):
        return bool(double_operands) and instruction.type not in (DOUBLE, VOID)
    if callee:
        is_cross_unit = not callee.is_internal
    else:
        is_cross_unit = opcode == "ret" and not function.is_internal
    if is_cross_unit or opcode in ("bitcast", "store"):
        return not computed_doubles.isdisjoint(double_operands)
    return bool(double_operands) and opcode in _PRECISION_SENSITIVE_OPCODES


def _check_doubles(module: Module) -> None:
    computed_doubles = _find_computed_doubles(module)
    for function in module.definitions:
        for instruction in function.instructions():
            if _is_precision_sensitive(function, instruction, computed_doubles):
                message = t"double arithmetic in {FUNCTION} is not supported on {TARGET}"
                raise Error(
                    "fp64", message, function=function.name, search_pattern=_ARITHMETIC_PATTERN
                )
