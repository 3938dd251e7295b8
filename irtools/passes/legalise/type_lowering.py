"""The base class for lowerings that replace each value of some types by parts of other types."""

from collections.abc import Sequence

from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.builder import Builder
from irtools.ir.cfg import remove_dead_code, sort_blocks_in_rpo
from irtools.ir.model import Function, Instruction, Module, Parameter
from irtools.ir.types import I64, VOID, Type, get_array_type, get_pointer_type
from irtools.ir.values import Value
from irtools.passes.builtins.primitives import call_primitive, get_primitive_name
from irtools.passes.device import PRIVATE
from irtools.passes.legalise.unsupported import make_call_error

Parts = list[Value]
_RETURN_PART_BYTES = 8  # the stride of parts in a return buffer


def collect_types(function: Function) -> set[Type]:
    instructions = function.instructions()
    types = {operand.type for instruction in instructions for operand in instruction.operands}
    types.update([instruction.type for instruction in instructions])
    types.update([parameter.type for parameter in function.parameters])
    types.add(function.return_type)
    return types


class TypeLowering:
    """Lowers signatures, calls, returns, phis and selects. Subclasses lower the other opcodes.

    A lowered signature depends only on its types, so separately lowered units stay compatible.
    A result of several parts is returned through a pointer, appended as the last parameter.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        self.builder = Builder(module)
        self.lowered_values: dict[Value, Parts] = {}
        self.original_return_types: dict[Function, Type] = {}
        self.prologues: dict[Function, list[Instruction]] = {}  # code that unpacks parameters

    def get_part_types(self, type: Type) -> Sequence[Type] | None:
        """Return the types that replace `type`, or None if `type` is not lowered."""
        raise NotImplementedError

    def lower_constant(self, value: Value) -> Parts:
        raise NotImplementedError

    def lower_operation(self, instruction: Instruction) -> Parts:
        """Lower any `instruction` other than a call, freeze, phi, ret or select."""
        raise NotImplementedError

    def get_abi_type(self, function: Function, type: Type) -> Type | None:
        """Return the single type that the ABI of `function` requires for `type`, or None."""
        if function.is_kernel:
            raise Error(
                "kernel",
                t"a `{type}` parameter of kernel {FUNCTION} is not supported on {TARGET}",
                function=function.name,
                help="pass the value by pointer, or as scalars of 8, 16, 32 or 64 bits",
            )
        return None

    def unpack_abi_value(self, abi_value: Value, type: Type) -> Parts:
        return [abi_value]

    def pack_abi_value(self, parts: Parts, abi_type: Type) -> Value:
        return parts[0]

    def get_parts(self, value: Value) -> Parts:
        if value in self.lowered_values:
            return self.lowered_values[value]
        return [value] if self.get_part_types(value.type) is None else self.lower_constant(value)

    def get_first_part(self, value: Value) -> Value:
        return self.get_parts(value)[0]

    def get_lowered_types(self, type: Type) -> Sequence[Type]:
        part_types = self.get_part_types(type)
        return [type] if part_types is None else part_types

    def run(self, function_types: dict[Function, set[Type]]) -> None:
        """Lower each function that uses an illegal type, and update its `function_types` entry."""
        all_types: set[Type] = set().union(*function_types.values())
        illegal_types = {type for type in all_types if self.get_part_types(type) is not None}
        functions = [
            f for f, types in function_types.items() if not illegal_types.isdisjoint(types)
        ]
        self.original_return_types = {function: function.return_type for function in functions}
        for function in functions:
            if not get_primitive_name(function) and not function.name.startswith("llvm."):
                self._lower_signature(function)
        for function in functions:
            if function.is_defined:
                try:
                    self._lower_body(function)
                except Error as error:
                    raise error.add_context(function=function.name) from None
            function_types[function] = collect_types(function)

    def _get_signature_type(self, function: Function, type: Type) -> Type | None:
        """Return the type that `function` passes for `type`, or None if it passes the parts."""
        return type if self.get_part_types(type) is None else self.get_abi_type(function, type)

    def _lower_signature(self, function: Function) -> None:
        parameters = []
        for parameter in function.parameters:
            if self.get_part_types(parameter.type) is None:
                parameters.append(parameter)
            elif abi_type := self.get_abi_type(function, parameter.type):
                abi_parameter = Parameter(abi_type, parameter.name)
                parameters.append(abi_parameter)
                self.lowered_values[parameter] = self.unpack_abi_value(
                    abi_parameter, parameter.type
                )
            else:
                parts = [Parameter(type) for type in self.get_lowered_types(parameter.type)]
                self.lowered_values[parameter] = [*parts]
                parameters += parts
        prologue = self.builder.take_block()
        if function.is_defined:
            self.prologues[function] = prologue.instructions
        if abi_type := self._get_signature_type(function, function.return_type):
            function.return_type = abi_type
        elif len(result_types := self.get_lowered_types(function.return_type)) == 1:
            function.return_type = result_types[0]
        else:
            function.return_type = VOID
            parameters.append(Parameter(get_pointer_type(PRIVATE)))
        function.parameters = parameters

    def _lower_body(self, function: Function) -> None:
        sort_blocks_in_rpo(function)
        builder, pending_phis = self.builder, []
        replacements: dict[Value, Value] = {}
        for block in function.blocks:
            builder.instructions = self.prologues[function] if block is function.blocks[0] else []
            for instruction in block.instructions:
                has_legal_result = self.get_part_types(instruction.type) is None
                if has_legal_result and all(
                    self.get_part_types(operand.type) is None for operand in instruction.operands
                ):
                    builder.instructions.append(instruction)
                elif instruction.opcode == "phi":
                    part_types = self.get_lowered_types(instruction.type)
                    part_phis = [builder.emit("phi", type, ()) for type in part_types]
                    self.lowered_values[instruction] = [*part_phis]
                    pending_phis.append((instruction, part_phis))
                elif not has_legal_result:
                    self.lowered_values[instruction] = self._lower_instruction(
                        function, instruction
                    )
                elif result := self._lower_instruction(function, instruction):
                    replacements[instruction] = result[0]
            block.instructions = builder.instructions
        for phi, part_phis in pending_phis:
            for value, predecessor in phi.incoming:
                for part_phi, part in zip(part_phis, self.get_parts(value), strict=True):
                    part_phi.operands += [part, predecessor]
        builder.instructions = []
        builder.prepend_to(function)
        function.replace_all_uses(replacements)
        remove_dead_code(function)

    def _lower_instruction(self, function: Function, instruction: Instruction) -> Parts:
        builder, opcode, operands = self.builder, instruction.opcode, instruction.operands
        if opcode == "call":
            return self.lower_call(function, instruction)
        if opcode == "freeze":
            return [
                builder.emit("freeze", part.type, [part]) for part in self.get_parts(operands[0])
            ]
        if opcode == "select":
            conditions, true_parts, false_parts = map(self.get_parts, operands)
            if len(conditions) == 1:
                conditions = conditions * len(true_parts)
            return [
                builder.select(*part_operands)
                for part_operands in zip(conditions, true_parts, false_parts, strict=True)
            ]
        if opcode == "ret":
            self._lower_return(function, self.get_parts(operands[0]))
            return []
        return self.lower_operation(instruction)

    def _lower_return(self, function: Function, parts: Parts) -> None:
        builder = self.builder
        if function.return_type is not VOID:
            abi_type = self._get_signature_type(function, self.original_return_types[function])
            builder.ret(self.pack_abi_value(parts, abi_type) if abi_type else parts[0])
            return
        return_buffer = function.parameters[-1]
        for index, part in enumerate(parts):
            builder.store(part, builder.byte_gep(return_buffer, _RETURN_PART_BYTES * index))
        builder.ret()

    def lower_call(self, function: Function, call: Instruction) -> Parts:
        builder, callee = self.builder, call.callee
        if callee is None or callee.name.startswith("llvm."):
            raise make_call_error(function, call)
        arguments: Parts = []
        for argument in call.arguments:
            parts = self.get_parts(argument)
            abi_type = self._get_signature_type(callee, argument.type)
            if abi_type and self.get_part_types(argument.type) is not None:
                arguments.append(self.pack_abi_value(parts, abi_type))
            else:
                arguments += parts
        abi_type = self._get_signature_type(callee, call.type)
        result_types = self.get_lowered_types(call.type)
        if not abi_type and len(result_types) != 1:
            return_buffer = builder.alloca(get_array_type(I64, len(result_types)))
            arguments.append(builder.addrspacecast(return_buffer, get_pointer_type(PRIVATE)))
            builder.call(callee, arguments)
            return [
                builder.load(type, builder.byte_gep(return_buffer, _RETURN_PART_BYTES * index))
                for index, type in enumerate(result_types)
            ]
        if name := get_primitive_name(callee):
            result = call_primitive(builder, name, abi_type or result_types[0], arguments)
        else:
            result = builder.call(callee, arguments)
        if abi_type and self.get_part_types(call.type):
            return self.unpack_abi_value(result, call.type)
        return [result]
