"""Makes two drivers inline the functions that query the work-item, as they must."""

from collections.abc import Callable
from typing import NamedTuple

from irtools.ir.cfg import get_callees, traverse_postorder
from irtools.ir.model import Function, Instruction, Module
from irtools.ir.types import VOID
from irtools.ir.values import get_null_value
from irtools.passes import Pass
from irtools.passes.analysis.signatures import SIGNATURE_ATTRIBUTE
from irtools.passes.builtins.primitives import WORK_ITEM_FUNCTIONS, get_primitive_name
from irtools.passes.kernels import mark_always_inline


class InliningPlan(NamedTuple):
    id_readers: list[Function]  # must be inlined
    import_callers: list[Function]  # must be inlined if the unit imports an id reader


class ReplaceUnreachable(Pass):
    """Replace `unreachable` with a return, in the functions that may query the work-item.

    PoCL has to inline those functions and all of their callers. It omits the callers of a function
    that contains `unreachable`, and the kernel then has undefined symbols.

    Requires: legal IR, to which no later pass adds a query.
    Guarantees: no function that reaches a work-item function or an import has `unreachable`,
    unless it is a kernel.
    """

    name = "replace-unreachable"

    def apply(self, module: Module) -> None:
        names = (*WORK_ITEM_FUNCTIONS, "get_work_dim")
        for function in _find_callers(
            module, lambda callee: get_primitive_name(callee) in names or _is_import(callee)
        ):
            operands = (
                [] if function.return_type is VOID else [get_null_value(function.return_type)]
            )
            for block in function.blocks:
                if block.instructions[-1].opcode == "unreachable":
                    block.instructions[-1] = Instruction("ret", VOID, list(operands))


def _is_import(declaration: Function) -> bool:
    return bool(declaration.get_attribute(SIGNATURE_ATTRIBUTE))


def inline_id_readers(module: Module) -> InliningPlan:
    """Mark the functions that read a work-item id, directly or through calls, `alwaysinline`.

    Intel's CPU runtime compiles a function that it does not inline as a loop over the vector's
    lanes. If it cannot vectorise that loop, the calls in it receive the first lane's id.
    `backends.inlining` extends the marks across units.
    """
    names = ("get_global_id", "get_local_id")
    id_readers = _find_callers(module, lambda function: get_primitive_name(function) in names)
    for function in id_readers:
        mark_always_inline(function)
    marked_functions = set(id_readers)
    import_callers = [f for f in _find_callers(module, _is_import) if f not in marked_functions]
    return InliningPlan(id_readers, import_callers)


def _find_callers(module: Module, is_match: Callable[[Function], bool]) -> list[Function]:
    """Return the definitions, except kernels, from which a matching declaration is reachable."""
    reached = {f for f in module.functions if not f.is_defined and is_match(f)}
    if not reached:
        return []
    for function in traverse_postorder(module.definitions, get_callees):
        if not reached.isdisjoint(get_callees(function)):
            reached.add(function)
    return [f for f in module.definitions if f in reached and not f.is_kernel]
