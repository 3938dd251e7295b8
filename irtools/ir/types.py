"""LLVM types. The factory functions intern them, so they are compared with `is`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    """The base class, and the class of unstructured types such as void, label and `target(...)`."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False, repr=False)
class IntType(Type):
    bits: int


@dataclass(frozen=True, eq=False, repr=False)
class FloatType(Type):
    bits: int
    fraction_bits: int


@dataclass(frozen=True, eq=False, repr=False)
class PointerType(Type):
    address_space: int


@dataclass(frozen=True, eq=False, repr=False)
class ArrayType(Type):
    element: Type
    count: int


@dataclass(frozen=True, eq=False, repr=False)
class VectorType(Type):
    element: Type
    count: int


@dataclass(frozen=True, eq=False, repr=False)
class StructType(Type):
    fields: tuple[Type, ...]
    is_packed: bool
    body: str  # differs from `text` for an identified struct


@dataclass(frozen=True, eq=False, repr=False)
class FunctionType(Type):
    return_type: Type
    parameters: tuple[Type, ...]
    is_variadic: bool


@cache
def get_opaque_type(text: str, /) -> Type:
    return Type(text)


@cache
def get_int_type(bits: int, /) -> IntType:
    return IntType(f"i{bits}", bits)


@cache
def get_pointer_type(space: int, /) -> PointerType:
    return PointerType(f"ptr addrspace({space})" if space else "ptr", space)


@cache
def get_array_type(element: Type, count: int, /) -> ArrayType:
    return ArrayType(f"[{count} x {element}]", element, count)


@cache
def get_vector_type(element: Type, count: int, /) -> VectorType:
    return VectorType(f"<{count} x {element}>", element, count)


@cache
def get_struct_type(fields: tuple[Type, ...], is_packed: bool, name: str, /) -> StructType:
    body = f"{{ {', '.join(field.text for field in fields)} }}" if fields else "{}"
    body = f"<{body}>" if is_packed else body
    return StructType(name or body, fields, is_packed, body)


@cache
def get_function_type(
    return_type: Type, parameters: tuple[Type, ...], is_variadic: bool, /
) -> FunctionType:
    parameter_texts = [parameter.text for parameter in parameters]
    if is_variadic:
        parameter_texts.append("...")
    text = f"{return_type} ({', '.join(parameter_texts)})"
    return FunctionType(text, return_type, parameters, is_variadic)


VOID = get_opaque_type("void")
LABEL = get_opaque_type("label")
METADATA = get_opaque_type("metadata")
I1, I8, I16, I32, I64 = (get_int_type(bits) for bits in (1, 8, 16, 32, 64))
HALF = FloatType("half", 16, 10)
FLOAT = FloatType("float", 32, 23)
DOUBLE = FloatType("double", 64, 52)
FLOAT_TYPES = {
    type.text: type
    for type in (
        HALF,
        FLOAT,
        DOUBLE,
        FloatType("bfloat", 16, 7),
        FloatType("x86_fp80", 80, 63),
        FloatType("fp128", 128, 112),
        FloatType("ppc_fp128", 128, 105),
    )
}
PTR = get_pointer_type(0)

COMPOSITE_TYPES = (ArrayType, VectorType, StructType)


def get_element_types(type: Type) -> tuple[Type, ...]:
    if isinstance(type, StructType):
        return type.fields
    if isinstance(type, ArrayType | VectorType):
        return (type.element,) * type.count
    return ()


def get_element_type(type: Type, index: int) -> Type:
    if isinstance(type, StructType):
        return type.fields[index]
    assert isinstance(type, ArrayType | VectorType)
    return type.element


def get_scalar_type(type: Type) -> Type:
    return type.element if isinstance(type, VectorType) else type


def with_scalar_type(type: Type, scalar_type: Type) -> Type:
    return get_vector_type(scalar_type, type.count) if isinstance(type, VectorType) else scalar_type


def get_bit_width(type: Type) -> int:
    if isinstance(type, VectorType):
        return type.count * get_bit_width(type.element)
    return type.bits if isinstance(type, IntType | FloatType) else 64


def get_address_space(type: Type) -> int:
    assert isinstance(type, PointerType)
    return type.address_space


def map_type(type: Type, transform: Callable[[Type], Type]) -> Type:
    """Rebuild `type` with `transform` applied to each scalar type in it."""
    if isinstance(type, ArrayType):
        return get_array_type(map_type(type.element, transform), type.count)
    if isinstance(type, VectorType):
        return get_vector_type(transform(type.element), type.count)
    if isinstance(type, StructType):
        fields = tuple(map_type(field, transform) for field in type.fields)
        return type if fields == type.fields else get_struct_type(fields, type.is_packed, "")
    if isinstance(type, FunctionType):
        parameters = tuple(map_type(parameter, transform) for parameter in type.parameters)
        return get_function_type(
            map_type(type.return_type, transform), parameters, type.is_variadic
        )
    return transform(type)
