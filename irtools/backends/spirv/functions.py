"""Translates a function, one instruction of legal IR at a time."""

from collections import Counter

from irtools.backends.kernels import get_work_group_size
from irtools.backends.spirv import binary, limits
from irtools.backends.spirv.binary import Words, encode_instruction
from irtools.backends.spirv.builtins import emit_primitive
from irtools.backends.spirv.details import EntryPointKind
from irtools.backends.spirv.grammar import (
    Decoration,
    ExecutionMode,
    FunctionParameterAttribute,
    StorageClass,
)
from irtools.backends.spirv.instruction_builder import InstructionBuilder
from irtools.ir.cfg import replace_phi_predecessor, sort_blocks_in_rpo
from irtools.ir.model import (
    Block,
    Function,
    GlobalVariable,
    Instruction,
    Parameter,
    get_referenced_globals,
)
from irtools.ir.types import (
    I1,
    I8,
    I64,
    VOID,
    PointerType,
    Type,
    get_address_space,
    get_struct_type,
)
from irtools.ir.values import ConstantInt, Value, get_int_constant
from irtools.passes.builtins.primitives import get_primitive_name
from irtools.passes.device import FLAT, LOCAL, SPIR_SPACES

_OPCODES = {
    "add": "IAdd",
    "sub": "ISub",
    "mul": "IMul",
    "udiv": "UDiv",
    "sdiv": "SDiv",
    "urem": "UMod",
    "srem": "SRem",
    "and": "BitwiseAnd",
    "or": "BitwiseOr",
    "xor": "BitwiseXor",
    "shl": "ShiftLeftLogical",
    "lshr": "ShiftRightLogical",
    "ashr": "ShiftRightArithmetic",
    "fadd": "FAdd",
    "fsub": "FSub",
    "fmul": "FMul",
    "fdiv": "FDiv",
    "fneg": "FNegate",
    "trunc": "UConvert",
    "zext": "UConvert",
    "sext": "SConvert",
    "bitcast": "Bitcast",
    "fptrunc": "FConvert",
    "fpext": "FConvert",
    "fptoui": "ConvertFToU",
    "fptosi": "ConvertFToS",
    "uitofp": "ConvertUToF",
    "sitofp": "ConvertSToF",
    "select": "Select",
    "ptrtoint": "ConvertPtrToU",
    "inttoptr": "ConvertUToPtr",
}
_LOGICAL_OPCODES = {"and": "LogicalAnd", "or": "LogicalOr", "xor": "LogicalNotEqual"}
_ORDER_RELATIONS = {
    "lt": "LessThan",
    "le": "LessThanEqual",
    "gt": "GreaterThan",
    "ge": "GreaterThanEqual",
}
_EQUALITY_RELATIONS = {"eq": "Equal", "ne": "NotEqual"}
_COMPARISON_OPCODES = {
    "icmp": {predicate: "I" + relation for predicate, relation in _EQUALITY_RELATIONS.items()}
    | {
        signedness + predicate: signedness.upper() + relation
        for signedness in "us"
        for predicate, relation in _ORDER_RELATIONS.items()
    },
    "fcmp": {"ord": "Ordered", "uno": "Unordered"}
    | {
        predicate_prefix + predicate: opcode_prefix + relation
        for predicate_prefix, opcode_prefix in (("o", "FOrd"), ("u", "FUnord"))
        for predicate, relation in (_EQUALITY_RELATIONS | _ORDER_RELATIONS).items()
    },
}
_MEMORY_ACCESS_VOLATILE, _MEMORY_ACCESS_ALIGNED = 1, 2


def _legalise_edges(function: Function) -> None:
    """Split parallel edges to blocks with phis, and switches that have too many cases.

    OpPhi lists each predecessor once, regardless of the number of edges from it.
    """
    for block in list(function.blocks):
        terminator = block.instructions[-1]
        if len(terminator.operands) <= 2:
            continue
        for successor, edge_count in Counter(block.successors).items():
            if edge_count > 1 and successor.instructions[0].opcode == "phi":
                edge_block = Block()
                edge_block.instructions = [Instruction("br", VOID, [successor])]
                terminator.operands = [
                    edge_block if operand is successor else operand
                    for operand in terminator.operands
                ]
                replace_phi_predecessor(successor, block, edge_block)
                function.blocks.append(edge_block)
        if len(terminator.operands) > 2 + 2 * limits.MAX_SWITCH_CASE_COUNT:
            limits.split_switch(function, block)
    sort_blocks_in_rpo(function)


class FunctionWriter(InstructionBuilder):
    def write_function(self, function: Function, *, can_contract: bool) -> None:
        assembler, symbols = self.assembler, self.symbols
        function_id = symbols.ids[function]
        parameter_type_ids = list(map(self._get_parameter_type_id, function.parameters))
        return_type_id = symbols.get_type_id(function.return_type)
        function_type_id = assembler.intern("TypeFunction", return_type_id, *parameter_type_ids)
        control_mask = sum(
            binary.FUNCTION_CONTROL_MASKS.get(name, 0) for name in function.attributes
        )
        self.emit_void("Function", return_type_id, function_id, control_mask, function_type_id)
        for parameter, type_id in zip(function.parameters, parameter_type_ids, strict=True):
            self.ids[parameter] = self.emit_value("FunctionParameter", type_id)
        if not function.is_internal:
            subject, length = "characters in its name", len(function.name)
            limits.check_limit(subject, length, limits.MAX_STRING_LENGTH, "shorten the name")
        if function.is_kernel:
            self._declare_entry_point(function, function_id, can_contract=can_contract)
        elif not function.is_internal:
            assembler.set_linkage(function_id, function.name, is_defined=function.is_defined)
        if function.is_defined:
            # Without the prefix, drivers treat an export that has a builtin's name as that builtin.
            prefix = "" if function.is_internal or function.is_kernel else "shared_"
            assembler.add_debug_name(function_id, prefix + function.name)
            self._emit_body(function)
        self.emit_void("FunctionEnd")
        if function.is_defined:
            assembler.function_definitions += self.instructions
        else:
            assembler.function_declarations += self.instructions

    def _get_parameter_type_id(self, parameter: Parameter) -> int:
        if not parameter.pointee_attribute:
            return self.symbols.get_type_id(parameter.type)
        struct_type = get_struct_type((parameter.pointee,), False, "")
        return self.symbols.get_pointer_type_id(0, self.symbols.get_type_id(struct_type))

    def _declare_entry_point(self, kernel: Function, kernel_id: int, *, can_contract: bool) -> None:
        assembler = self.assembler
        assembler.entry_points.append((kernel_id, kernel.name))
        if work_group_size := get_work_group_size(kernel):
            self._add_execution_mode(kernel_id, ExecutionMode.LocalSize, *work_group_size)
        if not can_contract:
            self._add_execution_mode(kernel_id, ExecutionMode.ContractionOff)
        for parameter in kernel.parameters:
            parameter_id = self.ids[parameter]
            if parameter.name:
                assembler.add_debug_name(parameter_id, parameter.name)
            # The driver allocates by-value and local arguments, whose types imply no alignment.
            if parameter.pointee_attribute or (
                parameter.align and get_address_space(parameter.type) == SPIR_SPACES[LOCAL]
            ):
                assembler.add_decoration(parameter_id, Decoration.Alignment, parameter.align)
            if parameter.pointee_attribute:
                assembler.add_decoration(
                    parameter_id, Decoration.FuncParamAttr, FunctionParameterAttribute.ByVal
                )
            elif "noalias" in parameter.attributes:
                assembler.add_decoration(
                    parameter_id, Decoration.FuncParamAttr, FunctionParameterAttribute.NoAlias
                )

    def _add_execution_mode(self, kernel_id: int, mode: ExecutionMode, *operands: int) -> None:
        words = encode_instruction("ExecutionMode", kernel_id, mode, *operands)
        self.assembler.add_instruction(binary.EXECUTION_MODES, words)

    def _emit_body(self, function: Function) -> None:
        _legalise_edges(function)
        ids, phis = self.ids, []
        for block in function.blocks:
            ids[block] = self.assembler.allocate_id()
        for block in function.blocks:
            self.emit_void("Label", ids[block])
            if block is function.blocks[0]:
                self._emit_variables(function)
                if not function.is_internal:
                    index = len(self.assembler.function_definitions) + len(self.instructions)
                    kind: EntryPointKind = "kernels" if function.is_kernel else "exports"
                    self.assembler.prologue_indices[kind].append(index)
            for instruction in block.instructions:
                if instruction.opcode == "phi":
                    ids[instruction] = self.emit_value("Phi", instruction.type)
                    phis.append((instruction, self.instructions[-1]))
                elif instruction.opcode != "alloca":
                    ids[instruction] = self._emit_instruction(instruction)
        # Add the operands of the phis, now that every value has an id.
        for phi, words in phis:
            words[:] = encode_instruction("Phi", *words[1:], *map(self.get_id, phi.operands))

    def _emit_variables(self, function: Function) -> None:
        """Emit the OpVariables, which must come first, then cast each typed pointer to `i8*`."""
        symbols = self.symbols
        typed_pointer_ids: dict[Value, int] = {
            p: self.ids[p] for p in function.parameters if p.pointee_attribute
        }
        for instruction in function.blocks[0].instructions:
            if instruction.opcode == "alloca":
                detail = instruction.detail
                type_id = symbols.get_pointer_type_id(0, symbols.get_type_id(detail.pointee))
                variable_id = self.emit_value("Variable", type_id, StorageClass.Function)
                self.assembler.add_decoration(variable_id, Decoration.Alignment, detail.align)
                typed_pointer_ids[instruction] = variable_id
        variable_count, help_text = len(typed_pointer_ids), "combine the variables into arrays"
        limits.check_limit("variables", variable_count, limits.MAX_LOCAL_VARIABLE_COUNT, help_text)
        typed_pointer_ids |= {
            symbol: symbols.ids[symbol]
            for symbol in get_referenced_globals(function)
            if isinstance(symbol, GlobalVariable)
        }
        for pointer, pointer_id in typed_pointer_ids.items():
            self.ids[pointer] = self.emit_value("Bitcast", pointer.type, pointer_id)

    def _cast_pointer(self, pointer: Value, pointee: Type) -> tuple[int, int]:
        """Cast `pointer` to a pointer to `pointee`, and return the type id and the result id."""
        space = get_address_space(pointer.type)
        type_id = self.symbols.get_pointer_type_id(space, self.symbols.get_type_id(pointee))
        if pointee is I8:
            return type_id, self.get_id(pointer)
        return type_id, self.emit_value("Bitcast", type_id, self.get_id(pointer))

    def _emit_instruction(self, instruction: Instruction) -> int:
        opcode, type, operands = instruction.opcode, instruction.type, instruction.operands
        if opcode in _OPCODES and (operands[0].type is not I1 or opcode == "select"):
            return self.emit_value(_OPCODES[opcode], type, *map(self.get_id, operands))
        if opcode in _LOGICAL_OPCODES:
            return self.emit_value(_LOGICAL_OPCODES[opcode], type, *map(self.get_id, operands))
        if opcode in ("zext", "sext"):
            true_value = get_int_constant(type, 1 if opcode == "zext" else -1)
            select_operands = operands[0], true_value, get_int_constant(type, 0)
            return self.emit_value("Select", type, *map(self.get_id, select_operands))
        if opcode in _COMPARISON_OPCODES:
            return self._emit_comparison(instruction)
        if opcode in ("load", "store"):
            return self._emit_memory_access(instruction)
        if opcode == "getelementptr":
            return self._emit_access_chain(instruction)
        if opcode == "call":
            callee = instruction.callee
            name = "printf" if callee and callee.is_variadic else get_primitive_name(callee)
            if name:
                return emit_primitive(self, name, instruction)
            return self.emit_value("FunctionCall", type, *map(self.get_id, operands))
        if opcode == "addrspacecast":
            is_to_generic = get_address_space(type) == SPIR_SPACES[FLAT]
            name = "PtrCastToGeneric" if is_to_generic else "GenericCastToPtr"
            return self.emit_value(name, type, self.get_id(operands[0]))
        if opcode == "freeze":
            return self.get_id(operands[0])
        if opcode in ("extractelement", "insertelement"):
            *values, index = operands
            assert isinstance(index, ConstantInt)
            name = "CompositeInsert" if opcode == "insertelement" else "CompositeExtract"
            return self.emit_value(name, type, *map(self.get_id, reversed(values)), index.value)
        return self._emit_terminator(opcode, operands)

    def _emit_comparison(self, comparison: Instruction) -> int:
        predicate = comparison.detail.predicate
        if predicate in ("true", "false"):
            return self.get_id(get_int_constant(I1, predicate == "true"))
        operand_ids: Words = list(map(self.get_id, comparison.operands))
        if isinstance(comparison.operands[0].type, PointerType):
            operand_ids = [self.emit_value("ConvertPtrToU", I64, id) for id in operand_ids]
        return self.emit_value(_COMPARISON_OPCODES[comparison.opcode][predicate], I1, *operand_ids)

    def _emit_access_chain(self, gep: Instruction) -> int:
        name = "InBoundsPtrAccessChain" if "inbounds" in gep.detail.flags else "PtrAccessChain"
        type_id, base_id = self._cast_pointer(gep.operands[0], gep.detail.pointee)
        result_id = self.emit_value(name, type_id, base_id, self.get_id(gep.operands[1]))
        if gep.detail.pointee is I8:
            return result_id
        return self.emit_value("Bitcast", gep.type, result_id)

    def _emit_memory_access(self, access: Instruction) -> int:
        access_mask, alignment = _MEMORY_ACCESS_ALIGNED, access.detail.align
        if "volatile" in access.detail.flags:
            access_mask |= _MEMORY_ACCESS_VOLATILE
        if access.opcode == "load":
            _, pointer_id = self._cast_pointer(access.operands[0], access.type)
            return self.emit_value("Load", access.type, pointer_id, access_mask, alignment)
        value, pointer = access.operands
        _, pointer_id = self._cast_pointer(pointer, value.type)
        return self.emit_void("Store", pointer_id, self.get_id(value), access_mask, alignment)

    def _emit_terminator(self, opcode: str, operands: list[Value]) -> int:
        words = []
        for index, operand in enumerate(operands):
            if opcode == "switch" and index > 0 and isinstance(operand, ConstantInt):
                words.append(operand.value)  # case values are literals
            else:
                words.append(self.get_id(operand))
        name = {
            "br": "BranchConditional" if len(operands) > 1 else "Branch",
            "ret": "ReturnValue" if operands else "Return",
            "switch": "Switch",
            "unreachable": "Unreachable",
        }[opcode]
        return self.emit_void(name, *words)
