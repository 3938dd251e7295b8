"""Prints a module as LLVM 22 text."""

from collections.abc import Callable

from irtools.ir.model import (
    BINARY_OPCODES,
    CAST_OPCODES,
    Function,
    GlobalVariable,
    Instruction,
    Module,
    Parameter,
)
from irtools.ir.types import VOID, FunctionType, PointerType, Type, get_address_space
from irtools.ir.values import Value, escape_name, quote_bytes


def print_module(module: Module) -> str:
    header = {
        "source_filename": module.name,
        "target datalayout": module.data_layout,
        "target triple": module.triple,
    }
    slot_tracker = _SlotTracker()
    sections = [
        "\n".join(f"{key} = {quote_bytes(text.encode())}" for key, text in header.items() if text),
        "\n".join(module.print_struct_definitions()),
        "\n".join(map(print_variable, module.variables)),
        *[print_function(function, slot_tracker) for function in module.definitions],
        "\n".join([print_function(function, slot_tracker) for function in module.declarations]),
        "\n".join(
            f"attributes #{number} = {{ {text} }}"
            for text, number in slot_tracker.attribute_groups.items()
        ),
        "!opencl.ocl.version = !{}" if module.is_opencl else "",
        "\n".join(f"!{number} = {text}" for text, number in slot_tracker.metadata_nodes.items()),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


class _SlotTracker:
    """Numbers attribute groups and metadata nodes in order of first use."""

    def __init__(self) -> None:
        self.attribute_groups: dict[str, int] = {}
        self.metadata_nodes: dict[str, int] = {}


def _join_words(*words: str) -> str:
    return " ".join(filter(None, words))


def print_variable(variable: GlobalVariable) -> str:
    initializer = variable.initializer
    leading_qualifiers = [word for word in variable.qualifiers if word != "externally_initialized"]
    return _join_words(
        variable.ref,
        "=",
        "" if variable.linkage == "external" and initializer else variable.linkage,
        *leading_qualifiers,
        f"addrspace({variable.address_space})" if variable.address_space else "",
        "externally_initialized" if "externally_initialized" in variable.qualifiers else "",
        "constant" if variable.is_constant else "global",
        variable.value_type.text,
        initializer.ref if initializer else "",
    ) + _format_alignment(variable.align)


def _format_abi_attributes(parameter: Parameter) -> str:
    """Format the attributes of `parameter` that a call site must repeat."""
    if not parameter.pointee_attribute:
        return ""
    align = f" align {parameter.align}" if parameter.align else ""
    return f" {parameter.pointee_attribute}({parameter.pointee}){align}"


def name_values(function: Function) -> None:
    """Set the `ref` of every parameter, block and non-void instruction of `function`."""
    next_number = 0
    for parameter in function.parameters:
        if parameter.name:
            parameter.ref = "%" + escape_name(parameter.name)
        else:
            parameter.ref = f"%{next_number}"
            next_number += 1
    for block in function.blocks:
        block.ref = f"%{next_number}"
        next_number += 1
        for instruction in block.instructions:
            if instruction.type is not VOID:
                instruction.ref = f"%{next_number}"
                next_number += 1


def _format_parameter(parameter: Parameter, *, include_name: bool) -> str:
    return _join_words(
        parameter.type.text + _format_abi_attributes(parameter),
        f"align {parameter.align}" if parameter.align and not parameter.pointee_attribute else "",
        *parameter.attributes,
        parameter.ref if include_name else "",
    )


def print_function(function: Function, slot_tracker: _SlotTracker | None = None) -> str:
    """Print `function`. Without `slot_tracker`, attributes are inline and metadata is omitted."""
    is_defined = function.is_defined
    name_values(function)
    parameters = [_format_parameter(p, include_name=is_defined) for p in function.parameters]
    if function.is_variadic:
        parameters.append("...")
    unnamed_addr = [word for word in function.attributes if word.endswith("unnamed_addr")]
    attributes = " ".join([word for word in function.attributes if word not in unnamed_addr])
    if attributes and slot_tracker:
        groups = slot_tracker.attribute_groups
        attributes = f"#{groups.setdefault(attributes, len(groups))}"
    header = _join_words(
        "define" if is_defined else "declare",
        "" if function.linkage == "external" else function.linkage,
        function.calling_convention,
        function.return_type.text,
        f"{function.ref}({', '.join(parameters)})",
        *unnamed_addr,
        attributes,
    )
    if not is_defined:
        return header
    if slot_tracker:
        nodes = slot_tracker.metadata_nodes
        for kind, node in function.metadata.items():
            header += f" !{kind} !{nodes.setdefault(node, len(nodes))}"
    lines = [header + " {"]
    for block in function.blocks:
        if len(lines) > 1:
            lines.append(f"\n{block.ref[1:]}:")
        for instruction in block.instructions:
            text = _FORMATTERS[instruction.opcode](instruction)
            lines.append(
                f"  {text}" if instruction.type is VOID else f"  {instruction.ref} = {text}"
            )
    return "\n".join(lines) + "\n}"


def _format_operands(values: list[Value]) -> str:
    return ", ".join([f"{value.type.text} {value.ref}" for value in values])


def _format_alignment(align: int) -> str:
    return f", align {align}" if align else ""


def _format_address_space(pointer_type: Type, separator: str) -> str:
    space = get_address_space(pointer_type)
    return f"{separator}addrspace({space})" if space else ""


def _format_opcode(instruction: Instruction) -> str:
    flags = instruction.detail.flags
    return f"{instruction.opcode} {' '.join(flags)}" if flags else instruction.opcode


def _format_generic(instruction: Instruction) -> str:
    text = f"{_format_opcode(instruction)} {_format_operands(instruction.operands)}"
    for index in instruction.detail.indices:
        text += f", {index}"
    return text


def _format_binary(instruction: Instruction) -> str:
    left, right = instruction.operands
    return f"{_format_opcode(instruction)} {left.type.text} {left.ref}, {right.ref}"


def _format_comparison(instruction: Instruction) -> str:
    left, right = instruction.operands
    predicate = instruction.detail.predicate
    return f"{_format_opcode(instruction)} {predicate} {left.type.text} {left.ref}, {right.ref}"


def _format_cast(instruction: Instruction) -> str:
    source, result_type = instruction.operands[0], instruction.type
    return f"{_format_opcode(instruction)} {source.type.text} {source.ref} to {result_type.text}"


def _format_memory_access(instruction: Instruction) -> str:
    detail = instruction.detail
    scope = ""
    if detail.scope:
        scope = f"syncscope({quote_bytes(detail.scope.encode(errors='surrogateescape'))})"
    text = _join_words(
        _format_opcode(instruction),
        f"{instruction.type.text}," if instruction.opcode == "load" else detail.predicate,
        _format_operands(instruction.operands),
        scope,
        detail.ordering,
    )
    return text + _format_alignment(detail.align)


def _format_alloca(instruction: Instruction) -> str:
    count = f", {_format_operands(instruction.operands)}" if instruction.operands else ""
    alignment = _format_alignment(instruction.detail.align)
    space = _format_address_space(instruction.type, ", ")
    return f"alloca {instruction.detail.pointee.text}{count}{alignment}{space}"


def _format_gep(instruction: Instruction) -> str:
    operands = _format_operands(instruction.operands)
    return f"{_format_opcode(instruction)} {instruction.detail.pointee.text}, {operands}"


def _format_phi(instruction: Instruction) -> str:
    incoming = ", ".join([f"[ {value.ref}, {block.ref} ]" for value, block in instruction.incoming])
    return f"{_format_opcode(instruction)} {instruction.type.text} {incoming}"


def _format_switch(instruction: Instruction) -> str:
    operands = instruction.operands
    cases = [f"    {_format_operands(operands[i : i + 2])}\n" for i in range(2, len(operands), 2)]
    return f"switch {_format_operands(operands[:2])} [\n{''.join(cases)}  ]"


def _format_call(instruction: Instruction) -> str:
    callee, arguments = instruction.callee, instruction.arguments
    attributes = [""] * len(arguments)
    signature = instruction.detail.pointee
    if callee:
        for index, parameter in enumerate(callee.parameters[: len(arguments)]):
            attributes[index] = _format_abi_attributes(parameter)
        if instruction.detail.align and callee.name.startswith("llvm.mem"):
            alignment = f" align {instruction.detail.align}"
            attributes = [alignment if isinstance(a.type, PointerType) else "" for a in arguments]
        if callee.is_variadic:
            fixed_types = callee.signature.parameters
            if fixed_types == tuple(a.type for a in arguments[: len(fixed_types)]):
                signature = callee.signature
    argument_list = ", ".join(
        [
            f"{argument.type.text}{attribute} {argument.ref}"
            for argument, attribute in zip(arguments, attributes, strict=True)
        ]
    )
    is_variadic = isinstance(signature, FunctionType) and signature.is_variadic
    type = signature if is_variadic else instruction.type
    opcode = _format_opcode(instruction)
    if callee:
        convention = f" {callee.calling_convention}" if callee.calling_convention else ""
        return f"{opcode}{convention} {type.text} {callee.ref}({argument_list})"
    # Inline assembly or an indirect callee may execute a barrier, so the call is convergent.
    called_operand = instruction.operands[0]
    space = _format_address_space(called_operand.type, " ")
    return f"{opcode}{space} {type.text} {called_operand.ref}({argument_list}) convergent"


_FORMATTERS: dict[str, Callable[[Instruction], str]] = {
    **dict.fromkeys(BINARY_OPCODES, _format_binary),
    **dict.fromkeys(CAST_OPCODES, _format_cast),
    **dict.fromkeys(("icmp", "fcmp"), _format_comparison),
    **dict.fromkeys(("load", "store", "cmpxchg", "atomicrmw", "fence"), _format_memory_access),
    **dict.fromkeys(
        ("br", "select", "fneg", "freeze", "extractvalue", "insertvalue"), _format_generic
    ),
    **dict.fromkeys(("extractelement", "insertelement", "shufflevector"), _format_generic),
    "getelementptr": _format_gep,
    "ret": lambda instruction: _format_generic(instruction) if instruction.operands else "ret void",
    "va_arg": lambda instruction: f"{_format_generic(instruction)}, {instruction.type.text}",
    "unreachable": lambda instruction: "unreachable",
    "alloca": _format_alloca,
    "phi": _format_phi,
    "switch": _format_switch,
    "call": _format_call,
}
