"""Normalises the metadata and attributes of kernels."""

import re

from irtools.diagnostics import FUNCTION, Error
from irtools.ir.builder import replace_parameter
from irtools.ir.model import Function, Module
from irtools.ir.types import PTR, get_pointer_type
from irtools.ir.values import ConstantExpr, is_undefined
from irtools.passes.device import FLAT, LOCAL

WORK_GROUP_SIZE_METADATA = "reqd_work_group_size"
_DIMENSION = re.compile(r"(?:i\d+ )?([1-9]\d{0,8})")


def normalise_work_group_size(function: Function) -> None:
    """Expand a required work-group size to three `i32` dimensions. An omitted dimension is 1."""
    node = function.metadata.get(WORK_GROUP_SIZE_METADATA)
    thread_counts = function.get_attribute("nvvm.reqntid")
    sizes = {_parse_size(function, "nvvm.reqntid", thread_counts)} if thread_counts else set()
    if node:
        sizes.add(
            _parse_size(
                function, WORK_GROUP_SIZE_METADATA, node.removeprefix("!{").removesuffix("}")
            )
        )
    if len(sizes) > 1:
        message = (
            t"{FUNCTION} has different sizes in `{WORK_GROUP_SIZE_METADATA}` and `nvvm.reqntid`"
        )
        raise Error("kernel", message, function=function.name, help="remove one of them")
    for size in sizes:
        function.metadata[WORK_GROUP_SIZE_METADATA] = "!{{i32 {}, i32 {}, i32 {}}}".format(*size)


def _parse_size(function: Function, kind: str, text: str) -> tuple[str, ...]:
    matches = [_DIMENSION.fullmatch(operand.strip()) for operand in text.split(",")]
    if len(matches) > 3 or None in matches:
        raise Error(
            "kernel",
            t"{FUNCTION} has the invalid `{kind}` ({text})",
            function=function.name,
            help="specify one to three positive integers",
        )
    return (*[match[1] for match in matches if match], "1", "1")[:3]


def restore_local_address_space(module: Module) -> None:
    """Restore the `local` address space, which OpenCL C compiled for a CPU maps to 0.

    Only local variables have an undefined initializer, and `kernel_arg_addr_space` lists the
    address spaces of a kernel's parameters.
    """
    variables = {
        variable
        for variable in module.variables
        if variable.address_space == FLAT
        and variable.initializer
        and is_undefined(variable.initializer)
        and not variable.is_constant
    }
    for variable in variables:
        variable.address_space = LOCAL
    if variables:
        module.map_operands(
            lambda value: (
                ConstantExpr("addrspacecast", PTR, [value]) if value in variables else value
            )
        )
    for kernel in module.kernels:
        spaces = re.findall(r"i32 (\d+)", kernel.metadata.get("kernel_arg_addr_space", ""))
        for index, (parameter, space) in enumerate(zip(kernel.parameters, spaces, strict=False)):
            if int(space) == LOCAL and parameter.type is PTR:
                local_parameter = parameter.copy(get_pointer_type(LOCAL))
                replace_parameter(
                    module,
                    kernel,
                    index,
                    local_parameter,
                    lambda builder, pointer: builder.addrspacecast(pointer, PTR),
                )
