"""OpenCL C 1.2, for drivers that do not accept SPIR-V."""

from collections.abc import Sequence

from irtools.backends.base import Backend, ToolFinder
from irtools.backends.unit import Unit, UnitHeader
lazy from irtools.backends.opencl import emit, link
lazy from irtools.ir.model import Module
lazy from irtools.passes.device import Device
lazy from irtools.toolchain.llvm import TargetMachineConfig

# Prevents collisions between symbols with external linkage and OpenCL C builtins.
EXTERNAL_PREFIX = "shared_"


class OpenCLBackend(Backend):
    artifact_suffix = ".cl"
    has_images = True

    def get_device(self) -> Device:
        return emit.get_device(self.options)

    def get_target_machine(self) -> TargetMachineConfig:
        return TargetMachineConfig("spir64-unknown-unknown")

    def emit_unit(self, module: Module, header: UnitHeader) -> Unit:
        return emit.emit_unit(module, self.options, header)

    def link_units(self, units: Sequence[Unit]) -> bytes:
        return link.link_units(units, can_contract=self.options.fast_math)

    def get_validator(self, finder: ToolFinder) -> list[str]:
        flags = ["-cl-std=CL1.2", "--target=spir64", "-fsyntax-only", "-w"]
        return [*finder.find_clang(), *flags, "-Xclang", "-finclude-default-header"]
