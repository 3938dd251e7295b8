"""Determines which functions an earlier optimiser may have inlined or inferred attributes from.

Replacing such a function's body would not affect all of its callers. A function is replaceable if
it is interposable, or if its body is unoptimised front-end output. If the evidence of optimisation
is inconclusive, it is replaceable if the calls to it and the uses of their results remain.
"""

import re
from functools import cached_property

from irtools.ir.model import Function, Instruction, Module, Parameter, get_referenced_globals
from irtools.ir.types import VOID
from irtools.ir.values import Value

_INFERRED_ATTRIBUTE_PATTERN = re.compile(r"local_unnamed_addr|memory\(|readnone|readonly|writeonly")


def find_optimised_functions(module: Module) -> set[Function]:
    """Return the definitions that may have been optimised.

    `module` must still have the attributes and the linkage that it was parsed with.
    """
    return set(filter(_OptimisationAnalysis(module).is_possibly_optimised, module.definitions))


class _OptimisationAnalysis:
    def __init__(self, module: Module) -> None:
        self.module, self.origin = module, module.origin

    def is_possibly_optimised(self, function: Function) -> bool:
        origin, attributes = self.origin, function.attributes
        if function.linkage in ("weak", "linkonce"):
            return False
        # Even -O0 inlines an `alwaysinline` function, and the callees of a `flatten` function.
        if "alwaysinline" in attributes:
            is_possibly_inlined = (
                origin.has_inlined_names or self.has_optnone or origin.producer != "clang"
            )
        else:
            is_possibly_inlined = origin.has_inlined_names and origin.producer != "rustc -O0"
        if is_possibly_inlined and origin.producer and function not in self.referenced_globals:
            return True
        if "optnone" in attributes:  # `optnone` does not prevent propagating a constant result
            return origin.has_optimiser_marks and function in self.callees_with_unused_results
        if _has_spilled_parameter(function, check_escapes=origin.has_optimiser_marks):
            return False
        if any(map(_INFERRED_ATTRIBUTE_PATTERN.match, attributes)):
            # clang's front end emits some of these attributes, for `const` and `pure` functions.
            is_from_clang = origin.producer == "clang" and not origin.has_optimiser_marks
            return not (is_from_clang and self.is_clang_output)
        if origin.has_optimiser_marks and origin.producer:
            return True
        is_inconclusive = (
            origin.has_optimiser_marks
            or origin.producer == "rustc"
            or (origin.producer == "clang" and not self.is_clang_output)
        )
        return is_inconclusive and (
            origin.has_inlined_names
            or function not in self.referenced_globals
            or function in self.callees_with_unused_results
        )

    @cached_property
    def has_optnone(self) -> bool:
        return any("optnone" in function.attributes for function in self.module.definitions)

    @cached_property
    def is_clang_output(self) -> bool:
        """Whether a parameter is spilled to a promotable alloca, which any optimiser removes.

        clang's front end spills every scalar parameter.
        """
        functions = [
            f for f in self.module.definitions if any(not p.pointee_attribute for p in f.parameters)
        ]
        return not functions or any(
            _has_spilled_parameter(f, check_escapes=True) for f in functions
        )

    @cached_property
    def referenced_globals(self) -> set[Value]:
        return {
            referenced
            for symbol in self.module.symbols.values()
            for referenced in get_referenced_globals(symbol)
        }

    @cached_property
    def callees_with_unused_results(self) -> set[Function | None]:
        """The functions with a call whose result is unused, as it is after constant propagation."""
        callees = set()
        for function in self.module.definitions:
            users = function.build_use_map()
            callees |= {
                i.callee for i in function.instructions() if i.type is not VOID and i not in users
            }
        return callees


def _has_spilled_parameter(function: Function, *, check_escapes: bool) -> bool:
    """Return whether a parameter is stored to an alloca (a promotable one if `check_escapes`)."""
    allocas = (
        store.operands[1]
        for store in function.blocks[0].instructions
        if store.opcode == "store" and isinstance(store.operands[0], Parameter)
        if _is_alloca(store.operands[1])
    )
    if not check_escapes:
        return any(allocas)
    users = function.build_use_map()
    return any(all(_is_direct_access(user, alloca) for user in users[alloca]) for alloca in allocas)


def _is_alloca(value: Value) -> bool:
    if isinstance(value, Instruction) and value.opcode == "addrspacecast":  # as in SYCL
        value = value.operands[0]
    return isinstance(value, Instruction) and value.opcode == "alloca"


def _is_direct_access(user: Instruction, alloca: Value) -> bool:
    if user.opcode not in ("load", "store") or "volatile" in user.detail.flags:
        return False
    return user.opcode == "load" or user.operands[0] is not alloca
