"""Builds instructions, and rewrites a function one instruction at a time."""

from collections.abc import Callable, Sequence

from irtools.diagnostics import Error
from irtools.ir import types
from irtools.ir.data_layout import get_alignment
from irtools.ir.model import (
    NO_PROPERTIES,
    Block,
    Function,
    Instruction,
    InstructionProperties,
    Module,
    Parameter,
)
from irtools.ir.text.parser import parse_into
from irtools.ir.types import I1, I8, I32, I64, PTR, VOID, FloatType, Type, get_bit_width
from irtools.ir.values import (
    ConstantInt,
    Value,
    get_int_constant,
    get_null_value,
    get_poison_value,
    is_null_or_undef,
)

# A rewrite rule returns this value to remove an instruction that has no result.
REMOVED = get_poison_value(VOID)


class Builder:
    """Appends to `instructions`, except for `allocas`, which belong in the entry block."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.instructions: list[Instruction] = []
        self.allocas: list[Instruction] = []

    def emit(
        self,
        opcode: str,
        type: Type,
        operands: Sequence[Value],
        detail: InstructionProperties = NO_PROPERTIES,
    ) -> Instruction:
        instruction = Instruction(opcode, type, list(operands), detail)
        self.instructions.append(instruction)
        return instruction

    def binary(self, opcode: str, left: Value, right: Value) -> Value:
        """Emit `opcode`, folding zero operands, which are common in multi-limb arithmetic."""
        for operand, other_operand in ((right, left), (left, right)):
            if isinstance(operand, ConstantInt) and not operand.value:
                if opcode in ("add", "or", "xor"):
                    return other_operand
                if opcode in ("mul", "and") or (operand is left and opcode in ("shl", "lshr")):
                    return operand
        return self.emit(opcode, left.type, (left, right))

    def compare(self, predicate: str, left: Value, right: Value) -> Value:
        opcode = "fcmp" if isinstance(left.type, FloatType) else "icmp"
        return self.emit(opcode, I1, (left, right), InstructionProperties(predicate=predicate))

    def select(self, condition: Value, true_value: Value, false_value: Value) -> Value:
        return self.emit("select", true_value.type, (condition, true_value, false_value))

    def cast(self, opcode: str, value: Value, type: Type) -> Value:
        return value if value.type is type else self.emit(opcode, type, (value,))

    def int_cast(self, value: Value, type: Type, *, signed: bool = False) -> Value:
        if isinstance(value, ConstantInt):
            return get_int_constant(type, value.signed_value if signed else value.value)
        if get_bit_width(type) < get_bit_width(value.type):
            return self.cast("trunc", value, type)
        return self.cast("sext" if signed else "zext", value, type)

    def bitcast(self, value: Value, type: Type) -> Value:
        """Reinterpret the bits of `value` as the scalar `type`. Either type may be a pointer."""
        if isinstance(value.type, types.PointerType) and value.type is not type:
            value = self.cast("ptrtoint", value, I64)
        if isinstance(type, types.PointerType) and value.type is not type:
            return self.cast("inttoptr", self.cast("bitcast", value, I64), type)
        return self.cast("bitcast", value, type)

    def addrspacecast(self, pointer: Value, type: Type) -> Value:
        if is_null_or_undef(pointer):
            return get_null_value(type)
        return self.cast("addrspacecast", pointer, type)

    def alloca(self, type: Type, align: int = 0) -> Value:
        detail = InstructionProperties(pointee=type, align=max(align, get_alignment(type)))
        self.allocas.append(Instruction("alloca", PTR, [], detail))
        return self.allocas[-1]

    def gep(
        self,
        pointer: Value,
        element_type: Type,
        index: Value | int,
        flags: tuple[str, ...] = ("inbounds",),
    ) -> Value:
        if index == 0:
            return pointer
        index = get_int_constant(I64, index) if isinstance(index, int) else index
        detail = InstructionProperties(flags, pointee=element_type)
        return self.emit("getelementptr", pointer.type, (pointer, index), detail)

    def byte_gep(self, pointer: Value, offset: Value | int) -> Value:
        return self.gep(pointer, I8, offset)

    def load(
        self, type: Type, pointer: Value, align: int = 0, flags: tuple[str, ...] = ()
    ) -> Value:
        detail = InstructionProperties(flags, align=align or get_alignment(type))
        return self.emit("load", type, (pointer,), detail)

    def store(
        self, value: Value, pointer: Value, align: int = 0, flags: tuple[str, ...] = ()
    ) -> Value:
        detail = InstructionProperties(flags, align=align or get_alignment(value.type))
        return self.emit("store", VOID, (value, pointer), detail)

    def call(self, callee: Function, arguments: Sequence[Value], align: int = 0) -> Instruction:
        detail = InstructionProperties(pointee=callee.signature, align=align)
        return self.emit("call", callee.return_type, (callee, *arguments), detail)

    def call_named(
        self,
        name: str,
        return_type: Type,
        arguments: Sequence[Value],
        attributes: tuple[str, ...] = (),
    ) -> Instruction:
        parameter_types = [argument.type for argument in arguments]
        callee = self.module.declare_function(name, return_type, parameter_types, attributes)
        return self.call(callee, arguments)

    def call_helper(self, name: str, source: str, arguments: Sequence[Value]) -> Instruction:
        """Call `name`, defining it on first use from the IR `source`, which names it `@helper`."""
        if name not in self.module.symbols:
            parse_into(self.module, source.replace("@helper", "@" + name))
        helper = self.module.get_function(name)
        assert helper
        return self.call(helper, arguments)

    def memcpy(self, destination: Value, source: Value, size: int, align: int) -> None:
        destination_space = types.get_address_space(destination.type)
        source_space = types.get_address_space(source.type)
        name = f"llvm.memcpy.p{destination_space}.p{source_space}.i64"
        call = self.call_named(
            name, VOID, (destination, source, get_int_constant(I64, size), get_int_constant(I1, 0))
        )
        call.detail = call.detail._replace(align=align)

    def extract_elements(self, value: Value) -> list[Value]:
        """Return the elements of the vector `value`, or `[value]` if it is not a vector."""
        if not isinstance(type := value.type, types.VectorType):
            return [value]
        return [
            self.emit("extractelement", type.element, (value, get_int_constant(I32, lane)))
            for lane in range(type.count)
        ]

    def build_aggregate(self, type: Type, elements: Sequence[Value]) -> Value:
        """Build a vector, array or struct from `elements`. A scalar `type` gives the first one."""
        if not isinstance(type, types.COMPOSITE_TYPES):
            return elements[0]
        aggregate = get_null_value(type)
        for index, element in enumerate(elements):
            if isinstance(type, types.VectorType):
                aggregate = self.emit(
                    "insertelement", type, (aggregate, element, get_int_constant(I32, index))
                )
            else:
                aggregate = self.emit(
                    "insertvalue",
                    type,
                    (aggregate, element),
                    InstructionProperties(indices=(index,)),
                )
        return aggregate

    def ret(self, value: Value | None = None) -> None:
        self.emit("ret", VOID, () if value is None or value.type is VOID else (value,))

    def take_block(self) -> Block:
        block = Block()
        block.instructions = self.allocas + self.instructions
        self.allocas, self.instructions = [], []
        return block

    def prepend_to(self, function: Function) -> None:
        function.blocks[0].instructions[:0] = self.take_block().instructions


RewriteRule = Callable[[Instruction, Builder], Value | None]


def rewrite(module: Module, function: Function, rule: RewriteRule) -> bool:
    """Apply `rule` to each instruction of `function`, and return whether any was replaced.

    `rule` builds and returns a replacement, or returns None to keep the instruction. Uses are
    replaced after the traversal, so `rule` sees the original operands.
    """
    builder = Builder(module)
    replacements: dict[Value, Value] = {}
    try:
        for block in function.blocks:
            builder.instructions = instructions = []
            for instruction in block.instructions:
                replacement = rule(instruction, builder)
                if replacement is None:
                    instructions.append(instruction)
                else:
                    replacements[instruction] = replacement
            block.instructions = instructions
    except Error as error:
        raise error.add_context(function=function.name) from None
    function.blocks[0].instructions[:0] = builder.allocas
    function.replace_all_uses(replacements)
    return bool(replacements)


def rewrite_all(module: Module, rule: RewriteRule) -> None:
    for function in module.definitions:
        rewrite(module, function, rule)


def rewrite_calls(module: Module, get_rule: Callable[[Function], RewriteRule | None]) -> bool:
    """Rewrite the calls of each function that `get_rule` has a rule for; return whether any has."""
    rules = {function: rule for function in module.functions if (rule := get_rule(function))}

    def apply_callee_rule(instruction: Instruction, builder: Builder) -> Value | None:
        if instruction.opcode == "call" and (callee := instruction.callee) in rules:
            return rules[callee](instruction, builder)
        return None

    if rules:
        rewrite_all(module, apply_callee_rule)
    return bool(rules)


def replace_parameter(
    module: Module,
    function: Function,
    index: int,
    replacement: Parameter,
    convert: Callable[[Builder, Parameter], Value],
) -> None:
    """Replace parameter `index` of `function` by `replacement`.

    `convert` emits code at the start of the entry block, and its result replaces the uses of the
    original parameter.
    """
    if function.is_defined:
        builder = Builder(module)
        function.replace_all_uses({function.parameters[index]: convert(builder, replacement)})
        builder.prepend_to(function)
    function.parameters[index] = replacement
