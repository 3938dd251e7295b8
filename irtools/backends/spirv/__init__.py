"""The back end that emits SPIR-V for the OpenCL execution environment."""

import importlib
from collections.abc import Sequence
from functools import partial
from typing import Literal
lazy import shutil

from irtools.backends.base import Backend, ToolCheck, ToolFinder
from irtools.backends.options import TargetOptions
from irtools.backends.unit import Unit, UnitHeader
from irtools.diagnostics import Error
lazy from irtools.backends.spirv import emit, link
lazy from irtools.ir.model import Module
lazy from irtools.passes.device import Device
lazy from irtools.toolchain.identity import find_program
lazy from irtools.toolchain.llvm import TargetMachineConfig


class SpirvOptions(TargetOptions, frozen=True, kw_only=True):
    version: Literal["", "1.0", "1.1", "1.2", "1.3", "1.4", "1.5", "1.6"]


class SpirvBackend(Backend):
    Options = SpirvOptions
    options: SpirvOptions
    artifact_suffix = ".spv"
    has_images = True

    def get_device(self) -> Device:
        return emit.get_device(self.options)

    def get_target_machine(self) -> TargetMachineConfig:
        return TargetMachineConfig(f"spirv64v{self.options.version}-unknown-unknown")

    def emit_unit(self, module: Module, header: UnitHeader) -> Unit:
        return emit.emit_unit(module, self.options, header)

    def link_units(self, units: Sequence[Unit]) -> bytes:
        return link.link_units(units, self.options.version)

    def preload_linker(self) -> None:
        importlib.import_module(f"{__name__}.link")

    def get_validator(self, finder: ToolFinder) -> list[str]:
        if not (path := find_program("spirv-val", finder.record_dependency)):
            message = "`validate` requires spirv-val, which was not found"
            raise Error("missing-tool", message, help="install Khronos' SPIRV-Tools")
        return [path, "--target-env", f"spv{self.options.version}"]

    @classmethod
    def get_required_tools(cls) -> list[ToolCheck]:
        find_validator = partial(shutil.which, "spirv-val")
        return [
            ToolCheck(
                "spirv-val", find_validator, "`validate` on `spirv`", "apt install spirv-tools"
            )
        ]
