"""Translates a unit to OpenCL C 1.2."""

import re
from itertools import accumulate, batched

from irtools.backends.emit import make_names_unique
from irtools.backends.opencl import EXTERNAL_PREFIX
from irtools.backends.opencl.functions import FunctionWriter
from irtools.backends.opencl.link import ALWAYS_INLINE, OpenCLDetails
from irtools.backends.opencl.names import is_reserved
from irtools.backends.opencl.prelude import Prelude
from irtools.backends.opencl.syntax import (
    ADDRESS_SPACE_TAGS,
    format_array_declaration,
    format_literal,
    is_finite,
    is_generic_pointer,
)
from irtools.backends.options import TargetOptions
from irtools.backends.unit import Unit, UnitHeader
from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.demangling import format_symbol
from irtools.ir.model import GlobalVariable, Module, get_referenced_globals
from irtools.ir.types import DOUBLE, I32, ArrayType, get_array_type, get_scalar_type
from irtools.ir.values import (
    ConstantExpr,
    ConstantFP,
    Value,
    get_constant_elements,
    get_int_constant,
    is_null_or_undef,
)
from irtools.passes.device import CONSTANT, GLOBAL, NVIDIA_MAX_PRINTF_ARGUMENTS, SPIR_SPACES, Device
from irtools.passes.freeze import RemovePoison
from irtools.passes.legalise.type_lowering import collect_types
from irtools.passes.workarounds import apply_driver_workarounds
from irtools.support.identifiers import make_identifier


def get_device(options: TargetOptions) -> Device:
    return Device(
        SPIR_SPACES,
        "opencl",
        options.fp64,
        options.local_memory,
        is_generic_access_slow=True,
        has_images=True,
        has_mutable_globals=False,
        max_printf_arguments=NVIDIA_MAX_PRINTF_ARGUMENTS,
    )


def _check_symbols(module: Module) -> None:
    for variable in module.variables:
        if variable.address_space == SPIR_SPACES[GLOBAL]:
            raise Error(
                "unsupported",
                t"`{format_symbol(variable.name)}` is a mutable global variable, which is not "
                t"supported on {TARGET} (OpenCL C 1.2)",
                help="make it const, or pass a buffer",
                search_pattern=variable.ref,
            )
    for kernel in module.kernels:
        if is_reserved(kernel):
            message = t"kernel {FUNCTION} has a name that OpenCL C reserves on {TARGET}"
            raise Error("kernel", message, function=kernel.name, help="rename the kernel")


def emit_unit(module: Module, options: TargetOptions, header: UnitHeader) -> Unit:
    _check_symbols(module)
    RemovePoison().apply(module)
    inlining = apply_driver_workarounds(module, is_optimised=options.opt > 0)
    header.id_readers = [f.name for f in inlining.id_readers if not f.is_internal]
    unprefixed_exports = [
        function.name
        for function in module.definitions
        if function.is_exported
        and function.name == make_identifier(function.name)
        and not is_reserved(function)
    ]
    make_names_unique(module, header.name, lambda name: EXTERNAL_PREFIX + make_identifier(name))
    prelude, prototypes, function_definitions = Prelude(), [], {}
    for function in module.definitions:
        try:
            writer = FunctionWriter(function, prelude)
            function_definitions[function] = writer.format_definition()
        except Error as error:
            raise error.add_context(function=function.name) from None
        if not function.is_kernel:
            prototypes.append(writer.signature + ";")
    for function in inlining.id_readers:
        function_definitions[function] = ALWAYS_INLINE + function_definitions[function]
    function_code = "\n".join(function_definitions.values())
    referenced_names = set(re.findall(r"\w+", function_code))
    for variable in module.variables:
        referenced_names.update(symbol.name for symbol in get_referenced_globals(variable))
    variable_definitions = []
    for variable in module.variables:
        is_used = variable.is_exported or variable.name in referenced_names
        if is_used and variable.address_space == SPIR_SPACES[CONSTANT] and variable.initializer:
            declaration, initializer_list = _format_constant_array(variable, variable.initializer)
            prototypes.append(f"extern {declaration};")
            variable_definitions.append(f"{declaration} = {{\n{initializer_list}\n}};\n\n")
    variable_code = "".join(variable_definitions)
    code = variable_code + function_code
    sizes = [len(text.encode()) + 1 for text in function_definitions.values()]
    offsets = dict(
        zip(
            function_definitions,
            accumulate(sizes, initial=len(variable_code.encode())),
            strict=False,
        )
    )
    header.caller_offsets = [offsets[function] for function in inlining.import_callers]
    if any(
        get_scalar_type(type) is DOUBLE
        for function in module.definitions
        for type in collect_types(function)
    ):
        prelude.enable_extension("cl_khr_fp64")
    header.requirements = list(prelude.extensions)
    prototype_text = "".join(line + "\n" for line in prototypes)
    details = OpenCLDetails(
        prelude.snippets, prototype_text, unprefixed_exports, prelude.has_tagged_private_pointers
    )
    return Unit(header, code.encode(), details)


def _format_array_element(value: Value) -> str:
    if not isinstance(value, ConstantExpr):
        return format_literal(value)
    address = get_base_and_offset(value)
    assert address
    offset = address.offset
    if is_generic_pointer(value.operands[0].type):
        offset += ADDRESS_SPACE_TAGS[SPIR_SPACES[CONSTANT]]
    return f"(ulong)((__constant uchar *){address.symbol.name} + {offset:#x}L)"


def _format_constant_array(variable: GlobalVariable, initializer: Value) -> tuple[str, str]:
    """Return the declaration of `variable` and the contents of its initializer list."""
    array_type = variable.value_type
    assert isinstance(array_type, ArrayType)
    elements = [] if is_null_or_undef(initializer) else list(get_constant_elements(initializer))
    if not all(map(is_finite, elements)):  # NaN has no constant expression, so emit bit patterns
        array_type = get_array_type(I32, array_type.count)
        elements = [
            get_int_constant(I32, value.bits) for value in elements if isinstance(value, ConstantFP)
        ]
    element_texts = [_format_array_element(value) for value in elements] or ["0"]
    rows = [", ".join(row) for row in batched(element_texts, 8, strict=False)]
    declaration = format_array_declaration("__constant ", variable.name, array_type, variable.align)
    return declaration, "    " + ",\n    ".join(rows)
