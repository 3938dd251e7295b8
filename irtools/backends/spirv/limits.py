"""Keeps a unit within the universal limits of SPIR-V (section 2.17 of the specification)."""

from irtools.diagnostics import FUNCTION, Error
from irtools.ir.builder import Builder, rewrite_calls
from irtools.ir.cfg import replace_phi_predecessor
from irtools.ir.model import Block, Function, Instruction, Module, Parameter
from irtools.ir.types import I1, I8, I64, PTR, VOID, get_array_type
from irtools.ir.values import Value, get_null_value
from irtools.passes.builtins.primitives import get_primitive_name

MAX_PARAMETER_COUNT = 255  # also of the arguments of OpFunctionCall and OpExtInst
MAX_SWITCH_CASE_COUNT = 16383
MAX_STRUCT_MEMBER_COUNT = 16383
MAX_LOCAL_VARIABLE_COUNT = 524287
MAX_STRING_LENGTH = 65535


def check_limit(
    subject: str, count: int, limit: int, help_text: str, function_name: str = ""
) -> None:
    if count > limit:
        message = t"{FUNCTION} has {count} {subject}, and SPIR-V allows {limit}"
        raise Error("limit", message, function=function_name, help=help_text)


def split_switch(function: Function, block: Block) -> None:
    """Split the switch that ends `block` into a chain of switches, linked by their default edges.

    A target with phis must have only one edge from `block`.
    """
    switch, chunk_length = block.instructions[-1], 2 * MAX_SWITCH_CASE_COUNT
    selector, default, *cases = switch.operands
    for start in reversed(range(chunk_length, len(cases), chunk_length)):
        successor = Block()
        operands = [selector, default, *cases[start : start + chunk_length]]
        successor.instructions = [Instruction("switch", VOID, operands)]
        for target in dict.fromkeys(successor.successors):
            replace_phi_predecessor(target, block, successor)
        function.blocks.append(successor)
        default = successor
    switch.operands = [selector, default, *cases[:chunk_length]]


def pack_excess_parameters(module: Module) -> None:
    """Pass the parameters beyond the limit in a private array, one per 8-byte word.

    The choice depends only on the signature, so a caller and a callee in two units agree.
    """
    packed_indices = {
        function: _select_packed_indices(function)
        for function in module.functions
        if len(function.parameters) > MAX_PARAMETER_COUNT and not get_primitive_name(function)
    }
    for function, indices in packed_indices.items():
        _unpack_parameters(module, function, indices)

    def pack_arguments(call: Instruction, builder: Builder) -> Value:
        assert call.callee
        indices, arguments = packed_indices[call.callee], call.arguments
        words = builder.alloca(get_array_type(I64, len(indices)))
        for index, word_index in indices.items():
            value = arguments[index]
            value = builder.int_cast(value, I8) if value.type is I1 else value
            builder.store(value, builder.gep(words, I64, word_index))
        direct_arguments = [value for index, value in enumerate(arguments) if index not in indices]
        return builder.call(call.callee, [*direct_arguments, words])

    if packed_indices:
        rewrite_calls(module, lambda f: pack_arguments if f in packed_indices else None)


def _select_packed_indices(function: Function) -> dict[int, int]:
    """Map the index of each parameter to pack to the index of its word."""
    parameters = function.parameters
    if function.is_kernel:
        help_text = "pass the values in a struct or a buffer"
        check_limit("parameters", len(parameters), MAX_PARAMETER_COUNT, help_text, function.name)
    storable_indices = [
        index
        for index, parameter in enumerate(parameters)
        if not (parameter.pointee_attribute or parameter.type.text.startswith(("target(", "<")))
    ]
    opaque_count, direct_count = len(parameters) - len(storable_indices), MAX_PARAMETER_COUNT - 1
    subject = "parameters that cannot be stored in memory"
    check_limit(subject, opaque_count, direct_count, "pass fewer images", function.name)
    packed_indices = storable_indices[direct_count - opaque_count :]
    return {index: word_index for word_index, index in enumerate(packed_indices)}


def _unpack_parameters(module: Module, function: Function, indices: dict[int, int]) -> None:
    builder, words = Builder(module), Parameter(PTR)
    if function.is_defined:
        replacements: dict[Value, Value] = {}
        for index, word_index in indices.items():
            parameter, word = function.parameters[index], builder.gep(words, I64, word_index)
            if parameter.type is I1:
                replacements[parameter] = builder.compare(
                    "ne", builder.load(I8, word), get_null_value(I8)
                )
            else:
                replacements[parameter] = builder.load(parameter.type, word)
        function.replace_all_uses(replacements)
        builder.prepend_to(function)
    direct_parameters = [p for index, p in enumerate(function.parameters) if index not in indices]
    function.parameters = [*direct_parameters, words]
