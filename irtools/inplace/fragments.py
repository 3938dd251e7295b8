"""Translates a fragment into text for one module of a host."""

from functools import partial
from typing import NamedTuple

from irtools import passes
from irtools.backends.options import FrontendOptions, TargetOptions
from irtools.backends.primitives import apply_fallbacks, lower_llvm_primitive, lower_primitives
from irtools.diagnostics import Error
from irtools.inplace.regions import SYMBOL_PREFIX
from irtools.inplace.sections import HostFormat, HostSymbol, Section
from irtools.ir import typed_pointers
from irtools.ir.builder import REMOVED, Builder, replace_parameter, rewrite
from irtools.ir.demangling import format_symbol
from irtools.ir.mangling import mangle_name
from irtools.ir.model import Function, GlobalValue, GlobalVariable, Instruction, Module, Parameter
from irtools.ir.text.parser import parse_module
from irtools.ir.text.printer import print_function, print_variable
from irtools.ir.types import (
    DOUBLE,
    FLOAT,
    I1,
    I8,
    I16,
    I32,
    I64,
    VOID,
    PointerType,
    Type,
    get_opaque_type,
    get_pointer_type,
)
from irtools.ir.values import ConstantExpr, Value
from irtools.passes.analysis.signatures import format_signature, format_type, get_abi_attributes
from irtools.passes.builtins.primitives import (
    COMMON_MATH_FUNCTIONS,
    WORK_ITEM_FUNCTIONS,
    get_primitive_name,
)
from irtools.passes.constructors.evaluate import EvaluateConstructors
from irtools.passes.device import FLAT, PRIVATE, SPACE_NAMES, Device
from irtools.passes.host_definitions import import_host_definitions
from irtools.passes.pointers import LowerPointers
from irtools.passes.printf.fix import FixPrintf
from irtools.passes.slots import cast_arguments
from irtools.passes.splice import Splice
from irtools.steps.records import Overrides
lazy from irtools.backends.cuda import emit as cuda
lazy from irtools.backends.spirv import emit as spirv
lazy from irtools.steps import neutral_form, optimiser

_SCALAR_TYPES = (VOID, I1, I8, I16, I32, I64, FLOAT, DOUBLE)


class Translation(NamedTuple):
    """A fragment as IR text. The slot calls `entry`, and passes non-scalar types indirectly."""

    entry: str
    calling_convention: str
    return_type: str
    parameter_types: list[str]
    is_indirect: list[bool]  # for each of the slot's parameters, then for its result
    definitions: list[str]
    declarations: dict[str, str]


def _get_device(architecture: str) -> Device:
    if architecture == "cpu":
        return Device(dict.fromkeys(SPACE_NAMES, 0), "libc", True, 0)
    get_device = cuda.get_device if architecture == "nvptx" else spirv.get_device
    return get_device(TargetOptions())


def _is_scalar(type: Type) -> bool:
    return type in _SCALAR_TYPES or isinstance(type, PointerType)


def translate_fragment(
    data: bytes, slot_id: str, slot_pattern: str, entry: str, sections: list[Section]
) -> list[Translation]:
    """Return a translation for each of `sections`, which contain only the slot `slot_id`.

    Equal sections share one translation.
    """
    translations: dict[str, Translation] = {}
    for section in sections:
        if repr(section) not in translations:
            translations[repr(section)] = _translate_module(
                neutral_form.load_module(data), slot_id, slot_pattern, entry, section
            )
    return [translations[repr(section)] for section in sections]


def _translate_module(
    module: Module, slot_id: str, slot_pattern: str, entry: str, section: Section
) -> Translation:
    slot, host_format = section.slots[slot_id], section.host_format
    architecture = host_format.architecture
    device = _get_device(architecture)
    passes.run_passes(module, EvaluateConstructors(section.overridden_builtins))
    passes.run_passes(module, Splice(slot.record, slot_pattern, entry))
    is_indirect = _pass_non_scalars_indirectly(module, slot.symbol)
    variadic_names = {function.name for function in module.declarations if function.is_variadic}
    import_host_definitions(module, section.host_definitions)
    neutral_form.expand_builtins(module, Overrides(section.overridden_builtins), FrontendOptions())
    for function in module.declarations:
        _check_callee_abi(function, is_variadic=function.name in variadic_names)
    _adapt_imports_to_host(module, section.symbols)
    module = optimiser.optimise_module(module, 0)
    optimiser.legalise_module(module)
    passes.run_passes(module, FixPrintf(device), LowerPointers(device))
    if printf := module.get_function("printf"):
        module.rename(printf, section.printf_symbol)
    if architecture == "nvptx":
        _use_generic_host_variables(module, section.symbols)
        cuda.lower_module(module)
    else:
        apply_fallbacks(module, lambda function: architecture == "spir")
        lower_primitives(module, partial(_lower_primitive, host_format=host_format))
    entry_function = module.get_function(slot.symbol)
    assert entry_function
    prefix = _choose_prefix(slot_id, section.reserved_names)
    for symbol in module.symbols.values():
        if symbol.is_defined:
            helper_name = "slot.helper" if symbol.name == "slot" else symbol.name
            symbol.name = prefix + ("slot" if symbol is entry_function else helper_name)
            symbol.linkage = "internal"
        if (
            isinstance(symbol, Function)
            and architecture == "spir"
            and not symbol.name.startswith("llvm.")
        ):
            symbol.calling_convention = "spir_func"
    typed_pointers.drop_newer_syntax(module)
    if host_format.has_typed_pointers:
        _convert_to_typed_pointers(module, section.symbols)
    symbol_texts: dict[GlobalValue, str] = {
        variable: print_variable(variable) for variable in module.variables
    }
    symbol_texts |= {function: print_function(function) for function in module.functions}
    return Translation(
        entry_function.ref,
        entry_function.calling_convention,
        entry_function.return_type.text,
        [parameter.type.text for parameter in entry_function.parameters],
        is_indirect,
        [text for symbol, text in symbol_texts.items() if symbol.is_defined],
        {
            symbol.name: text
            for symbol, text in symbol_texts.items()
            if not symbol.is_defined and symbol.name not in section.symbols
        },
    )


def _choose_prefix(slot_id: str, reserved_names: tuple[str, ...]) -> str:
    prefix, collision_count = f"{SYMBOL_PREFIX}{slot_id}.", 0
    while any(name.startswith(prefix) for name in reserved_names):
        collision_count += 1
        prefix = f"{SYMBOL_PREFIX}{slot_id}.{collision_count}."
    return prefix


def _convert_to_typed_pointers(module: Module, host_symbols: dict[str, HostSymbol]) -> None:
    for variable in module.variables:
        if not variable.is_defined and variable.name in host_symbols:
            variable.value_type = get_opaque_type(host_symbols[variable.name].type_text)
    host_signatures = {
        function: (host_symbol.type_text, list(host_symbol.parameter_types))
        for function in module.declarations
        if (host_symbol := host_symbols.get(function.name))
    }
    typed_pointers.convert_to_typed_pointers(module, host_signatures)


def _pass_non_scalars_indirectly(module: Module, slot_symbol: str) -> list[bool]:
    """Pass the slot's non-scalar parameters and result by pointer, and return which those are.

    Legalisation would change their types, and the host's text may use named structs for them.
    """
    slot, private_pointer = module.get_function(slot_symbol), get_pointer_type(PRIVATE)
    assert slot
    is_indirect = [not _is_scalar(type) for type in (*slot.signature.parameters, slot.return_type)]
    for index, parameter in enumerate(slot.parameters):
        if is_indirect[index]:
            replace_parameter(
                module,
                slot,
                index,
                Parameter(private_pointer),
                partial(_load_parameter, parameter.type),
            )

    def store_result(instruction: Instruction, builder: Builder) -> Value | None:
        if instruction.opcode != "ret":
            return None
        builder.store(instruction.operands[0], slot.parameters[-1])
        builder.ret()
        return REMOVED

    if is_indirect[-1]:
        slot.parameters.append(Parameter(private_pointer))
        slot.return_type = VOID
        rewrite(module, slot, store_result)
    return is_indirect


def _load_parameter(type: Type, builder: Builder, pointer: Parameter) -> Value:
    return builder.load(type, pointer)


def _adapt_imports_to_host(module: Module, host_symbols: dict[str, HostSymbol]) -> None:
    """Convert the fragment's imports to the address spaces that they have in the host's text."""
    imports = [
        symbol
        for symbol in module.symbols.values()
        if not symbol.is_defined and symbol.name in host_symbols
    ]
    address_spaces: dict[GlobalVariable, int] = {}
    for symbol in imports:
        host_symbol = host_symbols[symbol.name]
        if isinstance(symbol, GlobalVariable) and not host_symbol.stub:
            if host_symbol.address_space != FLAT:
                address_spaces[symbol] = host_symbol.address_space
        elif symbol.name.startswith("llvm."):
            continue
        elif isinstance(symbol, Function) and host_symbol.stub:
            _adapt_declaration(module, symbol, parse_module(host_symbol.stub).functions[0])
        else:
            fragment_kind = "function" if isinstance(symbol, Function) else "variable"
            host_kind = "function" if host_symbol.stub else "variable"
            message = (
                f"`{format_symbol(symbol.name)}` is a {fragment_kind} in the fragment, "
                f"but a {host_kind} in the host"
            )
            raise Error("link-signature", message, search_pattern=symbol.ref)
    _move_variables(module, address_spaces)


def _use_generic_host_variables(module: Module, host_symbols: dict[str, HostSymbol]) -> None:
    """NVPTX accepts a variable in the generic address space, which LowerPointers does not keep."""
    imports = [v for v in module.variables if not v.is_defined and v.name in host_symbols]
    _move_variables(
        module, {v: FLAT for v in imports if host_symbols[v.name].address_space == FLAT}
    )


def _move_variables(module: Module, address_spaces: dict[GlobalVariable, int]) -> None:
    """Give each variable its address space, and cast its uses back to the previous one."""
    casts: dict[Value, Value] = {}
    for variable, address_space in address_spaces.items():
        if variable.address_space != address_space:
            casts[variable] = ConstantExpr("addrspacecast", variable.type, [variable])
            variable.address_space = address_space
    if casts:
        module.map_operands(lambda value: casts.get(value, value))


def _check_callee_abi(callee: Function, *, is_variadic: bool) -> None:
    """Reject structs, small integers and variadic arguments: their ABI differs from the host's."""
    if get_primitive_name(callee) or callee.name.startswith("llvm."):
        return
    parameter_types = callee.signature.parameters
    if (
        is_variadic
        or not all(map(_is_scalar, (callee.return_type, *parameter_types)))
        or not {I1, I8, I16}.isdisjoint(parameter_types)
        or any(map(get_abi_attributes, callee.parameters))
    ):
        message = (
            f"the call to `{format_symbol(callee.name)}` is not supported by `irtools splice`, "
            "which passes only 32-bit and 64-bit scalars and pointers as fixed arguments"
        )
        help_text = "build the fragment from a library file, with `irtools build`"
        raise Error("unsupported", message, search_pattern=callee.ref, help=help_text)


def _adapt_declaration(module: Module, declaration: Function, host_function: Function) -> None:
    declared_attributes = list(map(get_abi_attributes, declaration.parameters))
    host_attributes = list(map(get_abi_attributes, host_function.parameters))
    if (
        format_type(declaration.signature) != format_type(host_function.signature)
        or declaration.return_type is not host_function.return_type
        or declared_attributes != host_attributes
    ):
        notes = (
            f"used as     {format_signature(declaration)}",
            f"in the host {format_signature(host_function)}",
        )
        message = (
            f"the signature of `{format_symbol(declaration.name)}` differs between the fragment "
            "and the host"
        )
        raise Error("link-signature", message, notes=notes, search_pattern=declaration.ref)
    declaration.parameters = host_function.parameters
    cast_arguments(module, {declaration})


def _lower_primitive(
    builder: Builder, name: str, call: Instruction, host_format: HostFormat
) -> Value:
    if result := lower_llvm_primitive(builder, name, call):
        return result
    argument_types = [argument.type for argument in call.arguments]
    if name.startswith("image."):
        symbol = name.removeprefix("image.")
    elif name in (*WORK_ITEM_FUNCTIONS, "get_work_dim", "barrier", "mem_fence"):
        symbol = mangle_name(name, argument_types, signed=False)
    elif host_format.architecture == "cpu" and name in COMMON_MATH_FUNCTIONS:
        symbol = f"{name}f" if argument_types[0] is FLOAT else name
    else:
        symbol = mangle_name(f"__spirv_ocl_{name}" if host_format.is_sycl else name, argument_types)
    return builder.call_named(symbol, call.type, call.arguments, ("convergent", "nounwind"))
