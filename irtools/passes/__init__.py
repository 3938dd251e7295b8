"""Transformation passes over the IR model."""

from dataclasses import dataclass
from typing import ClassVar
lazy import importlib
lazy import pkgutil

from irtools.ir.model import Module


@dataclass(frozen=True)
class Pass:
    """A module transformation. Its fields are its options; the target supplies `device`."""

    name: ClassVar[str]

    def applies(self, module: Module) -> bool:
        """Return whether the pass must run on `module`.

        This is a cheap test that lets a step forward its input without parsing function bodies.
        """
        return True

    def apply(self, module: Module) -> None:
        raise NotImplementedError


def run_passes(module: Module, *passes: Pass) -> bool:
    """Run the applicable `passes` in order, and return whether any ran."""
    has_run = False
    for module_pass in passes:
        if module_pass.applies(module):
            module_pass.apply(module)
            has_run = True
    return has_run


def discover_passes() -> dict[str, type[Pass]]:
    """Import every module of this package, and return the pass classes by pass name."""
    for module_info in pkgutil.walk_packages(__path__, __name__ + "."):
        importlib.import_module(module_info.name)
    return {
        pass_class.name: pass_class
        for pass_class in Pass.__subclasses__()
        if pass_class.__module__.startswith(__name__)
    }
