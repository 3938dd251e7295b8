"""Replaces dynamic initialisation by static initializers."""

from dataclasses import dataclass

from irtools.ir.model import Module
from irtools.passes import Pass
lazy from irtools.passes.constructors import global_constructors
lazy from irtools.passes.constructors.interpreter import Program
lazy from irtools.passes.constructors.static_locals import StaticLocals

# `_ZGVZ` is the prefix of a static local's guard variable.
_DYNAMIC_INITIALISATION_PREFIXES = ("llvm.global_ctors", "llvm.global_dtors", "_ZGVZ")


@dataclass(frozen=True)
class EvaluateConstructors(Pass):
    """Run global constructors at build time, and make static locals free of data races.

    Requires: target-neutral IR whose symbols still have their original names and linkage.
    Guarantees: `llvm.global_ctors` and `llvm.global_dtors` are removed, and each static local has a
    static initializer or is initialised by exactly one work-item.
    """

    name = "constructors"
    overridden: tuple[str, ...] = ()
    slots: str = ""

    def applies(self, module: Module) -> bool:
        return any(name.startswith(_DYNAMIC_INITIALISATION_PREFIXES) for name in module.symbols)

    def apply(self, module: Module) -> None:
        global_constructors.check_destructors(module)
        global_constructors.remove_destructor_registrations(module)
        program = Program(module, self.overridden, self.slots)
        static_locals = StaticLocals(program)
        # Static locals that read only constants precede the global constructors, so that their
        # values are the same in every unit that shares them.
        static_locals.evaluate_from_constants()
        global_constructors.evaluate_constructors(program)
        static_locals.evaluate_from_unwritten_variables()
        static_locals.synchronise_remaining()
