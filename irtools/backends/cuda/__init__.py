"""The CUDA back end, which emits PTX."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from irtools.backends.base import Backend, ExtraOutput, ToolCheck, ToolFinder
from irtools.backends.options import TargetOptions
from irtools.backends.unit import Unit, UnitHeader
lazy from irtools.backends.cuda import emit, link, tools
lazy from irtools.backends.cuda.cubin import CubinOutput
lazy from irtools.ir.model import Module
lazy from irtools.passes.device import Device
lazy from irtools.toolchain.llvm import TargetMachineConfig


class CudaOptions(TargetOptions, frozen=True, kw_only=True):
    arch: Annotated[str, Meta(pattern=r"^(sm_\d+[af]?)?$")]


class CudaBackend(Backend):
    Options = CudaOptions
    options: CudaOptions
    artifact_suffix = ".ptx"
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
        return emit.emit_libdevice_unit(required_symbols, self.options, runtime_inputs)

    def link_units(self, units: Sequence[Unit]) -> bytes:
        return link.link_units(units, self.options.arch)

    def get_runtime_inputs(self, required_symbols: Sequence[str]) -> list[Path]:
        libdevice = tools.find_libdevice() if required_symbols else None
        return [libdevice] if libdevice else []

    def get_validator(self, finder: ToolFinder) -> list[str]:
        ptxas = tools.find_tool("ptxas", finder.record_dependency)
        return [ptxas, f"-arch={self.options.arch}", "-O0", "-o", os.devnull]

    def get_extra_outputs(self) -> dict[str, ExtraOutput]:
        return {"cubin": CubinOutput(self.options.arch)}

    @classmethod
    def get_required_tools(cls) -> list[ToolCheck]:
        install_help = 'in the checkout of irtools: pip install ".[cuda]"'
        return [
            ToolCheck("libdevice", tools.find_libdevice, "math functions on `cuda`", install_help),
            ToolCheck(
                "ptxas",
                partial(tools.find_tool, "ptxas"),
                "`emit: [cubin]`, and `validate` on `cuda`",
                install_help,
            ),
            ToolCheck(
                "nvlink", partial(tools.find_tool, "nvlink"), "`emit: [cubin]`", install_help
            ),
        ]
