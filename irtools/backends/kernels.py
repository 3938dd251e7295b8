"""Describes and checks a unit's kernels."""

import re
from typing import cast

from irtools.backends.unit import AddressSpaceName, Argument, Kernel
from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.cfg import traverse_postorder
from irtools.ir.data_layout import get_alloc_size, round_up
from irtools.ir.model import Function, GlobalVariable, Parameter, get_referenced_globals
from irtools.ir.types import PointerType
from irtools.passes.device import LOCAL, Device
from irtools.support.identifiers import is_identifier


def get_work_group_size(kernel: Function) -> list[int] | None:
    node = kernel.metadata.get("reqd_work_group_size")
    return [int(size) for size in re.findall(r"i32 (\d+)", node)] if node else None


def _describe_argument(parameter: Parameter, source_type_name: str) -> Argument:
    type = parameter.pointee if parameter.pointee_attribute else parameter.type
    size = get_alloc_size(type)
    if isinstance(type, PointerType):
        space = get_parameter_space(parameter)
        return Argument(parameter.name, source_type_name or "ptr", size, space)
    return Argument(parameter.name, source_type_name or type.text, size, "private")


def get_parameter_space(parameter: Parameter) -> AddressSpaceName:
    """Return the source address space of `parameter`; a target may give several one number."""
    for attribute in parameter.attributes:
        if attribute.startswith('"irtools-space"'):
            return cast(AddressSpaceName, attribute.split('"')[3])
    return "global"


def _compute_local_memory_size(kernel: Function, device: Device) -> int:
    local_space, size = device.address_spaces[LOCAL], 0
    for symbol in traverse_postorder(get_referenced_globals(kernel), get_referenced_globals):
        if isinstance(symbol, GlobalVariable) and symbol.address_space == local_space:
            size = round_up(size, symbol.align or 1) + get_alloc_size(symbol.value_type)
    return size


def describe_kernel(kernel: Function, device: Device) -> Kernel:
    if not is_identifier(kernel.name):
        raise Error(
            "kernel",
            t"the name of kernel {FUNCTION} is not a C identifier, which drivers require",
            function=kernel.name,
            help="use letters, digits and `_`",
        )
    work_group_size = get_work_group_size(kernel)
    if work_group_size and not all(work_group_size):
        raise Error(
            "kernel",
            t"kernel {FUNCTION} requires the work-group size {tuple(work_group_size)}, "
            t"which has no work-items",
            function=kernel.name,
            help="make each dimension at least 1",
        )
    local_memory_size = _compute_local_memory_size(kernel, device)
    if local_memory_size > device.local_memory_size:
        raise Error(
            "limit",
            t"kernel {FUNCTION} needs {local_memory_size} bytes of local memory, "
            t"and {TARGET} has {device.local_memory_size}",
            function=kernel.name,
            help="make the local variables or reduction items smaller, "
            "or raise `local_memory` in the target if its devices have more",
        )
    type_names = re.findall(r'!"([^"]*)"', kernel.metadata.get("kernel_arg_type", ""))
    if len(type_names) != len(kernel.parameters):
        type_names = [""] * len(kernel.parameters)
    arguments = list(map(_describe_argument, kernel.parameters, type_names, strict=True))
    return Kernel(kernel.name, arguments, work_group_size, local_memory_size)
