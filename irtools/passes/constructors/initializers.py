"""Evaluates initialisation code, and stores the results as the initializers of variables."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from irtools.ir.data_layout import SymbolAddress, get_alignment, get_alloc_size, get_element_offset
from irtools.ir.model import Function, GlobalVariable, Module
from irtools.ir.types import (
    FLOAT,
    I8,
    I64,
    PTR,
    ArrayType,
    PointerType,
    StructType,
    Type,
    VectorType,
    get_struct_type,
)
from irtools.ir.values import (
    ConstantAggregate,
    ConstantDataArray,
    ConstantExpr,
    ConstantFP,
    Value,
    get_int_constant,
    get_null_value,
    get_string_constant,
)
from irtools.passes.constructors.interpreter import Interpreter, Program
from irtools.passes.constructors.memory import FIRST_KEY, EvaluationError, Image, Memory
from irtools.passes.legalise.storage import get_flat_type

_RELOCATION_DISTANCE = 0x12345  # in allocation keys

# The parameters are the function being evaluated, the accessed variable, and `is_write`.
AccessCheck = Callable[[Function, GlobalVariable, bool], None]


class Evaluation(NamedTuple):
    images: dict[GlobalVariable, Image]
    invariant_variables: list[GlobalVariable]

    def get_contents(self) -> dict[str, object]:
        """Return the images in a form that can be compared between evaluations."""
        return {
            variable.name: (
                data,
                [
                    (offset, target.symbol.name, target.offset)
                    for offset, target in addresses.items()
                ],
            )
            for variable, (data, addresses) in self.images.items()
        }


class AddressDependenceError(EvaluationError):
    """The value of the variable `variable_name` is computed from an address."""

    def __init__(self, variable_name: str) -> None:
        super().__init__("depends on the numeric value of an address")
        self.variable_name = variable_name


def evaluate_functions(
    program: Program, functions: Sequence[Function], check_access: AccessCheck
) -> Evaluation:
    """Run `functions` in order. If they use addresses as integers, compare two base addresses."""

    def run_functions(first_key: int) -> tuple[Evaluation, bool]:
        function: Function
        memory = Memory(first_key, lambda *access: check_access(function, *access))
        interpreter = Interpreter(program, memory)
        for function in functions:
            memory.recheck_writes()
            interpreter.run(function)
        evaluation = Evaluation(memory.get_written_images(), interpreter.invariant_variables)
        return evaluation, interpreter.has_exposed_address or memory.has_ambiguous_address

    evaluation, may_depend_on_addresses = run_functions(FIRST_KEY)
    if may_depend_on_addresses:
        contents = evaluation.get_contents()
        relocated_evaluation, _ = run_functions(FIRST_KEY + _RELOCATION_DISTANCE)
        relocated_contents = relocated_evaluation.get_contents()
        for name in contents | relocated_contents:
            if contents.get(name) != relocated_contents.get(name):
                raise AddressDependenceError(name)
    return evaluation


def store_initializers(module: Module, evaluation: Evaluation) -> None:
    for variable, image in evaluation.images.items():
        if module.symbols.get(variable.name) is not variable:
            module.add(variable)  # a heap allocation
        variable.align = variable.align or get_alignment(variable.value_type)
        variable.initializer = _make_initializer(variable, image)
        variable.value_type = variable.initializer.type
    for variable in evaluation.invariant_variables:
        variable.is_constant = True


def _make_initializer(variable: GlobalVariable, image: Image) -> Value:
    data = image.data
    if image.addresses:
        fields: list[Value] = []
        start = 0
        for offset, address in image.addresses.items():
            pointer = _make_pointer(address, _get_pointer_type(variable.value_type, offset))
            fields += [get_string_constant(data[start:offset]), pointer]
            start = offset + 8
        fields = [
            field
            for field in (*fields, get_string_constant(data[start:]))
            if get_alloc_size(field.type)
        ]
        return ConstantAggregate(
            get_struct_type(tuple(field.type for field in fields), True, ""), fields
        )
    if not any(data):
        return get_null_value(variable.value_type)
    type = get_flat_type(variable.value_type, variable.align)
    element_type, element_size = type.element, get_alloc_size(type.element)
    if element_type is I8:
        return get_string_constant(data)
    words = [
        int.from_bytes(data[offset : offset + element_size], "little")
        for offset in range(0, len(data), element_size)
    ]
    literals = [ConstantFP(FLOAT, word).ref if element_type is FLOAT else word for word in words]
    return ConstantDataArray(
        type, "[" + ", ".join([f"{element_type.text} {literal}" for literal in literals]) + "]"
    )


def _get_pointer_type(type: Type, offset: int) -> Type:
    """Return the pointer type that `type` declares at `offset`, or `PTR` in raw storage."""
    if isinstance(type, ArrayType | VectorType):
        return _get_pointer_type(type.element, offset % get_alloc_size(type.element))
    if isinstance(type, StructType):
        for index, field in enumerate(type.fields):
            offset_in_field = offset - get_element_offset(type, index)
            if 0 <= offset_in_field < get_alloc_size(field):
                return _get_pointer_type(field, offset_in_field)
    return type if isinstance(type, PointerType) else PTR


def _make_pointer(address: SymbolAddress, type: Type) -> Value:
    pointer: Value = address.symbol
    if pointer.type is not type:
        pointer = ConstantExpr("addrspacecast", type, [pointer])
    if address.offset:
        pointer = ConstantExpr(
            "getelementptr", type, [pointer, get_int_constant(I64, address.offset)], I8
        )
    return pointer
