"""A native object file, for debugging and for tests without a device."""

import platform
from collections.abc import Sequence

from msgspec import field

from irtools.backends.base import Backend
from irtools.backends.options import TargetOptions
from irtools.backends.unit import Unit, UnitHeader
lazy from irtools.backends.cpu import emit, link
lazy from irtools.ir.model import Module
lazy from irtools.passes.device import Device
lazy from irtools.toolchain.llvm import TargetMachineConfig


class CpuOptions(TargetOptions, frozen=True, kw_only=True):
    # Part of the build signature, so that a shared cache keeps host architectures separate.
    _host_architecture: str = field(default_factory=lambda: platform.machine())


class CpuBackend(Backend):
    Options = CpuOptions
    artifact_suffix = ".o"
    has_support_unit = True

    def get_device(self) -> Device:
        return emit.get_device(self.options)

    def get_target_machine(self) -> TargetMachineConfig:
        return emit.get_target_machine(self.options)

    def emit_unit(self, module: Module, header: UnitHeader) -> Unit:
        return emit.emit_unit(module, self.options, header)

    def emit_support_unit(
        self, required_symbols: Sequence[str], library_name: str, runtime_inputs: Sequence[bytes]
    ) -> Unit:
        return emit.emit_runtime_unit(
            self.options, library_name, has_barriers=bool(required_symbols)
        )

    def link_units(self, units: Sequence[Unit]) -> bytes:
        return link.link_units(units)
