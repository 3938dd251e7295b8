"""Applies the named metadata that describes kernels and variables."""

import re
from collections.abc import Iterator, Mapping

from irtools.ir.model import KERNEL_CONVENTION, Function, GlobalValue, Module
from irtools.ir.text import allowlist
from irtools.ir.values import Value

_OPERAND = re.compile(r'(?:"[^"]*"|[^,])+')


def apply_named_metadata(
    module: Module, nodes: Mapping[str, str], symbols: Mapping[str, Value]
) -> None:
    """Record the named metadata in `module`.

    `nodes` maps references such as `!0` to node text, and `symbols` maps `@name` to its value.
    """

    def get_operands(reference: str) -> list[str]:
        text = nodes.get(reference, "").removeprefix("distinct ")
        return [operand.strip() for operand in _OPERAND.findall(text[2:-1])]

    def get_entries(name: str) -> Iterator[tuple[GlobalValue, list[str]]]:
        for operands in map(get_operands, get_operands(name)):
            symbol = symbols.get("@" + operands[0].partition("@")[2]) if operands else None
            if isinstance(symbol, GlobalValue):
                yield symbol, operands[1:]

    module.is_opencl |= "!opencl.ocl.version" in nodes
    for kernel, references in get_entries("!opencl.kernels"):  # the form of SPIR 1.2
        if isinstance(kernel, Function):
            kernel.calling_convention = KERNEL_CONVENTION
            for kind, *values in filter(None, map(get_operands, references)):
                if kind[2:].startswith(allowlist.KERNEL_METADATA):
                    kernel.metadata[kind[2:-1]] = f"!{{{', '.join(values)}}}"
    for symbol, pairs in get_entries("!nvvm.annotations"):
        for key in pairs[::2]:
            if key[2:-1] not in allowlist.NVVM_ANNOTATIONS:
                module.unsupported[symbol] = f"the NVVM annotation `{key[2:-1]}`"
    for kernel, operands in get_entries("!spirv.ExecutionMode"):
        mode = operands[0].rpartition(" ")[2] if operands else ""
        name = allowlist.SPIRV_EXECUTION_MODES.get(int(mode)) if mode.isdecimal() else None
        if name is None:
            module.unsupported[kernel] = f"the SPIR-V execution mode `{mode}`"
        elif name == "LocalSize" and isinstance(kernel, Function):
            kernel.metadata["reqd_work_group_size"] = f"!{{{', '.join(operands[1:])}}}"
