"""Translates a function to Python source, which runs far faster than a loop over instructions.

The source holds only numbers and generated names. It runs in the namespace of an `Interpreter`.
"""

import struct
from collections.abc import Callable, Sequence

from irtools.ir.data_layout import decompose_gep, get_alloc_size, get_store_size
from irtools.ir.model import (
    BINARY_OPCODES,
    CAST_OPCODES,
    Block,
    Function,
    GlobalValue,
    Instruction,
    Parameter,
)
from irtools.ir.types import (
    COMPOSITE_TYPES,
    DOUBLE,
    FLOAT,
    HALF,
    VOID,
    FloatType,
    Type,
    VectorType,
    get_bit_width,
    get_element_types,
    get_scalar_type,
)
from irtools.ir.values import (
    ConstantExpr,
    ConstantFP,
    ConstantInt,
    InlineAsm,
    Value,
    get_constant_elements,
    is_null_or_undef,
)
from irtools.passes.constructors.long_double import (
    LONG_DOUBLE_TYPES,
    parse_constant,
    round_fraction,
)
from irtools.passes.constructors.memory import OFFSET_BITS, OFFSET_MASK, EvaluationError
from irtools.passes.constructors.operations import get_struct_format

# `a` and `b` are the operands, and `sa` and `sb` are their signed values.
_BINARY_TEMPLATES = {
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "mul": "{a} * {b}",
    "udiv": "{a} // {b}",
    "urem": "{a} % {b}",
    "sdiv": "divide_signed({sa}, {sb})",
    "srem": "{sa} - divide_signed({sa}, {sb}) * {sb}",
    "shl": "{a} << {b} % {bits}",
    "lshr": "{a} >> {b}",
    "ashr": "{sa} >> {b}",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "fadd": "{a} + {b}",
    "fsub": "{a} - {b}",
    "fmul": "{a} * {b}",
    "fdiv": "divide_floats({a}, {b})",
}
_RELATIONS = {"eq": "==", "ne": "!=", "gt": ">", "ge": ">=", "lt": "<", "le": "<="}
_LANEWISE_OPCODES = BINARY_OPCODES | CAST_OPCODES | {"icmp", "fcmp", "fneg", "getelementptr"}
_IGNORED_INTRINSICS = ("llvm.lifetime.", "llvm.experimental.noalias")


def is_ignored_call(instruction: Instruction) -> bool:
    return bool(instruction.callee and instruction.callee.name.startswith(_IGNORED_INTRINSICS))


def _sign_extend(expression: str, type: Type) -> str:
    sign_bit = 1 << get_bit_width(type) - 1
    return f"(({expression} ^ {sign_bit:#x}) - {sign_bit:#x})"


def _make_tuple(items: Sequence[str]) -> str:
    return "(" + "".join(item + ", " for item in items) + ")"


def _translate_fcmp(predicate: str, left: str, right: str) -> str:
    if predicate in ("true", "false"):
        return str(predicate == "true")
    unordered = f"({left} != {left} or {right} != {right})"
    if predicate == "ord":
        return "not " + unordered
    if predicate == "uno":
        return unordered
    relation = f"{left} {_RELATIONS[predicate[1:]]} {right}"
    return f"{relation} {'or' if predicate[0] == 'u' else 'and not'} {unordered}"


class Translator:
    """Translates `function`.

    `bind_object` adds a Python object to the namespace and returns its name. `get_callee_name`
    returns the name of a direct callee in that namespace.
    """

    def __init__(
        self,
        function: Function,
        bind_object: Callable[[object], str],
        get_address: Callable[[GlobalValue], int],
        get_callee_name: Callable[[Function], str],
    ) -> None:
        self.function, self.bind_object = function, bind_object
        self.get_address, self.get_callee_name = get_address, get_callee_name
        self.variable_names: dict[Value, str] = {}
        self.block_indices = {block: index for index, block in enumerate(function.blocks)}
        users = function.build_use_map()
        allocas = [i for i in function.instructions() if i.opcode == "alloca"]
        self.promoted_allocas = {a: None for a in allocas if _is_promotable(a, users.get(a, []))}
        self.has_stack = len(self.promoted_allocas) < len(allocas)

    def translate(self, name: str) -> str:
        parameters = ", ".join(map(self.get_operand, self.function.parameters))
        lines = ["global steps", "block = 0", "stack = []"]
        lines += [
            f"{self.get_operand(a)} = {_translate_zero(a.detail.pointee)}"
            for a in self.promoted_allocas
        ]
        lines += [
            "while True:",
            *_indent_lines(self.translate_blocks(0, len(self.function.blocks))),
        ]
        return "\n".join([f"def {name}({parameters}):", *_indent_lines(lines)])

    def translate_blocks(self, start: int, end: int) -> list[str]:
        """Emit a binary search on the variable `block` over the blocks from `start` to `end`."""
        if end - start > 1:
            middle = (start + end) // 2
            lower_half, upper_half = (
                self.translate_blocks(start, middle),
                self.translate_blocks(middle, end),
            )
            return [
                f"if block < {middle}:",
                *_indent_lines(lower_half),
                "else:",
                *_indent_lines(upper_half),
            ]
        block = self.function.blocks[start]
        lines = [f"if (steps := steps - {len(block.instructions)}) < 0: raise_step_limit()"]
        for instruction in block.instructions:
            try:
                lines += self.translate_instruction(instruction, block)
            except EvaluationError as error:  # deferred until `instruction` is executed
                return [*lines, f"raise {self.bind_object(error)}"]
        return lines

    def get_operand(self, value: Value) -> str:
        if isinstance(value, Instruction | Parameter):
            return self.variable_names.setdefault(value, f"v{len(self.variable_names)}")
        if isinstance(value, ConstantInt):
            return hex(value.value)
        if isinstance(value, ConstantFP):
            return self.bind_object(value.value)
        if isinstance(value, GlobalValue):
            return hex(self.get_address(value))
        if is_null_or_undef(value):
            return _translate_zero(value.type)
        if value.type in LONG_DOUBLE_TYPES and not isinstance(value, ConstantExpr):
            return self.bind_object(parse_constant(value.ref))
        if isinstance(value.type, COMPOSITE_TYPES) and not isinstance(value, ConstantExpr):
            return _make_tuple(list(map(self.get_operand, get_constant_elements(value))))
        get_struct_format(value.type)
        raise EvaluationError(f"uses the unsupported constant `{value!r}`")

    def round_to_type(self, expression: str, type: Type) -> str:
        """Return `expression` rounded or truncated to `type`."""
        if type in LONG_DOUBLE_TYPES:
            return f"{self.bind_object(round_fraction)}({expression}, {self.bind_object(type)})"
        if isinstance(type, FloatType):
            get_struct_format(type)
            templates: dict[Type, str] = {FLOAT: "c_float({}).value", HALF: "round_to_half({})"}
            return templates.get(type, "{}").format(expression)
        return f"({expression}) & {(1 << get_bit_width(type)) - 1:#x}"

    def translate_instruction(self, instruction: Instruction, block: Block) -> list[str]:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode in ("phi", "fence") or instruction in self.promoted_allocas:
            return []
        if is_ignored_call(instruction):
            return []
        if opcode in ("br", "switch"):
            return self.translate_branch(instruction, block)
        if opcode == "ret":
            result = self.get_operand(operands[0]) if operands else "None"
            if self.has_stack:
                return ["for slot in stack: release(slot)", f"return {result}"]
            return [f"return {result}"]
        if opcode == "store":
            return [
                self.translate_store(operands[0].type, self.get_operand(operands[0]), operands[1])
            ]
        if opcode in ("atomicrmw", "cmpxchg"):
            return self.translate_atomic(instruction)
        if opcode == "alloca":
            count = self.get_operand(operands[0]) if operands else 1
            size = f"{get_alloc_size(instruction.detail.pointee)} * {count}"
            return [f"stack.append({self.get_operand(instruction)} := allocate({size}))"]
        return [f"{self.get_operand(instruction)} = {self.translate_expression(instruction)}"]

    def translate_branch(self, branch: Instruction, source: Block) -> list[str]:
        indices = [self.block_indices[target] for target in source.successors]
        if len(indices) == 1:
            target_index = str(indices[0])
        elif branch.opcode == "br":
            target_index = (
                f"{indices[0]} if {self.get_operand(branch.operands[0])} else {indices[1]}"
            )
        else:
            values = [case.value for case in branch.operands[2::2] if isinstance(case, ConstantInt)]
            table = self.bind_object(dict(zip(values, indices[1:], strict=True)))
            target_index = f"{table}.get({self.get_operand(branch.operands[0])}, {indices[0]})"
        lines = [f"block = {target_index}"]
        for target in dict.fromkeys(source.successors):
            if phis := list(target.phis):
                inputs = [next(v for v, block in phi.incoming if block is source) for phi in phis]
                left, right = (", ".join(map(self.get_operand, side)) for side in (phis, inputs))
                lines.append(f"if block == {self.block_indices[target]}: {left} = {right}")
        return lines

    def translate_load(self, type: Type, pointer: Value) -> str:
        address = self.get_operand(pointer)
        if pointer in self.promoted_allocas:
            return address
        if format := get_struct_format(type):
            location = f"readable[{address} >> {OFFSET_BITS}], {address} & {OFFSET_MASK}"
            return f"{self.bind_object(struct.Struct(format).unpack_from)}({location})[0]"
        return f"decode_value({self.bind_object(type)}, read({address}, {get_store_size(type)}))"

    def translate_store(self, type: Type, value: str, pointer: Value) -> str:
        address = self.get_operand(pointer)
        if pointer in self.promoted_allocas:
            return f"{address} = {value}"
        if format := get_struct_format(type):
            location = f"writable[{address} >> {OFFSET_BITS}], {address} & {OFFSET_MASK}"
            return f"{self.bind_object(struct.Struct(format).pack_into)}({location}, {value})"
        return f"write({address}, encode_value({self.bind_object(type)}, {value}))"

    def translate_atomic(self, instruction: Instruction) -> list[str]:
        pointer, type = instruction.operands[0], instruction.operands[1].type
        operand, *replacement = map(self.get_operand, instruction.operands[1:])
        if replacement:
            new_value = f"{replacement[0]} if old == {operand} else old"
            result = f"old, old == {operand}"
        else:
            operation = self.bind_object(instruction.detail.predicate)
            new_value = self.round_to_type(
                f"apply_atomic_operation({operation}, old, {operand}, {get_bit_width(type)})", type
            )
            result = "old"
        return [
            f"old = {self.translate_load(type, pointer)}",
            self.translate_store(type, new_value, pointer),
            f"{self.get_operand(instruction)} = {result}",
        ]

    def translate_expression(self, instruction: Instruction) -> str:
        opcode, type, operands = instruction.opcode, instruction.type, instruction.operands
        if opcode == "load":
            return self.translate_load(type, operands[0])
        if opcode == "call":
            return self.translate_call(instruction)
        expressions = list(map(self.get_operand, operands))
        if opcode == "bitcast":
            data = f"encode_value({self.bind_object(operands[0].type)}, {expressions[0]})"
            return f"decode_value({self.bind_object(type)}, {data})"
        if opcode in _LANEWISE_OPCODES or opcode == "select":
            if not isinstance(type, VectorType):
                return self.translate_scalar(instruction, expressions)
            lane_expressions = [
                expression + "[lane]" if isinstance(operand.type, VectorType) else expression
                for expression, operand in zip(expressions, operands, strict=True)
            ]
            lane = self.translate_scalar(instruction, lane_expressions)
            return f"tuple([{lane} for lane in range({type.count})])"
        match opcode:
            case "freeze":
                return expressions[0]
            case "extractvalue":
                return expressions[0] + "".join(
                    f"[{index}]" for index in instruction.detail.indices
                )
            case "insertvalue":
                return f"replace_member({expressions[0]}, {instruction.detail.indices}, {expressions[1]})"
            case "extractelement":
                return f"{expressions[0]}[{expressions[1]} % {len(get_element_types(operands[0].type))}]"
            case "insertelement":
                return f"replace_member({expressions[0]}, ({expressions[2]},), {expressions[1]})"
            case "shufflevector":
                return f"tuple([({expressions[0]} + {expressions[1]})[lane] for lane in {expressions[2]}])"
        raise EvaluationError(f"executes the unsupported instruction `{opcode}`")

    def translate_scalar(self, instruction: Instruction, expressions: list[str]) -> str:
        opcode, predicate = instruction.opcode, instruction.detail.predicate
        type = get_scalar_type(instruction.type)
        source_type = get_scalar_type(instruction.operands[0].type)
        if opcode == "select":
            return f"{expressions[1]} if {expressions[0]} else {expressions[2]}"
        if opcode == "fcmp":
            return _translate_fcmp(predicate, *expressions)
        if opcode == "fneg":
            return f"-{expressions[0]}"
        if opcode == "getelementptr":
            return self.round_to_type(
                " + ".join([expressions[0], *_translate_gep_offsets(instruction, expressions)]),
                type,
            )
        signed_expressions = [_sign_extend(expression, source_type) for expression in expressions]
        if opcode == "icmp":
            return f" {_RELATIONS[predicate[-2:]]} ".join(
                signed_expressions if predicate[0] == "s" else expressions
            )
        if opcode in BINARY_OPCODES:
            fields = dict(
                zip(("a", "b", "sa", "sb"), expressions + signed_expressions, strict=True)
            )
            return self.round_to_type(
                _BINARY_TEMPLATES[opcode].format(bits=get_bit_width(type), **fields), type
            )
        value = signed_expressions[0] if opcode in ("sext", "sitofp") else expressions[0]
        if opcode in ("sitofp", "uitofp", "fptrunc") and type not in LONG_DOUBLE_TYPES:
            # Converting through a double would round a wider significand twice.
            if source_type is not DOUBLE and get_bit_width(source_type) > 53:
                value = f"{self.bind_object(round_fraction)}({value}, {self.bind_object(type)})"
            value = f"float({value})"
        elif opcode in ("fptosi", "fptoui"):
            value = f"truncate_float({value})"
        elif opcode in ("ptrtoint", "ptrtoaddr"):
            value = f"expose_address({value})"
        return self.round_to_type(value, type)

    def translate_call(self, call: Instruction) -> str:
        target, callee = call.operands[0], call.callee
        if isinstance(target, InlineAsm):
            raise EvaluationError("executes inline assembly")
        arguments = list(map(self.get_operand, call.arguments))
        if callee and callee.is_variadic and callee.is_defined:
            fixed_count = len(callee.parameters)
            types = self.bind_object([argument.type for argument in call.arguments[fixed_count:]])
            arguments[fixed_count:] = [
                f"pack_variadic({types}, {_make_tuple(arguments[fixed_count:])})"
            ]
        if callee:
            return f"{self.get_callee_name(callee)}({', '.join(arguments)})"
        function = (
            f"resolve_callee({self.get_operand(target)}, {self.bind_object(call.detail.pointee)})"
        )
        return f"{function}({', '.join(arguments)})"


def _translate_gep_offsets(gep: Instruction, expressions: list[str]) -> list[str]:
    operand_expressions = dict(zip(gep.operands, expressions, strict=True))
    offsets = []
    for step in decompose_gep(gep.detail.pointee, gep.operands[1:]):
        if isinstance(step, int):
            offsets.append(str(step))
        else:
            index, element_type = step
            signed_index = _sign_extend(operand_expressions[index], get_scalar_type(index.type))
            offsets.append(f"{signed_index} * {get_alloc_size(element_type)}")
    return offsets


def _translate_zero(type: Type) -> str:
    if isinstance(type, COMPOSITE_TYPES):
        return _make_tuple(list(map(_translate_zero, get_element_types(type))))
    return "0.0" if isinstance(type, FloatType) else "0"


def _is_promotable(alloca: Instruction, users: list[Instruction]) -> bool:
    """Return whether a Python variable can hold the scalar in `alloca`."""
    type = alloca.detail.pointee

    def is_direct_access(user: Instruction) -> bool:
        if user.opcode == "store":
            return user.operands[0].type is type and user.operands[0] is not alloca
        return (user.opcode == "load" and user.type is type) or is_ignored_call(user)

    is_scalar = type is not VOID and not isinstance(type, COMPOSITE_TYPES) and not alloca.operands
    return is_scalar and all(map(is_direct_access, users))


def _indent_lines(lines: list[str]) -> list[str]:
    return [" " + line for line in lines]
