"""Lowers integers of non-standard widths, including those wider than 64 bits, exactly."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import pairwise
from operator import and_, or_, xor

from irtools.diagnostics import FUNCTION, Error
from irtools.ir.data_layout import get_common_alignment, get_store_size
from irtools.ir.model import Instruction
from irtools.ir.term import Term
from irtools.ir.types import I1, I32, I64, IntType, Type, get_bit_width
from irtools.ir.values import ConstantInt, Value, get_int_constant
from irtools.passes.legalise.memory import load_in_chunks, store_in_chunks
from irtools.passes.legalise.type_lowering import Parts, TypeLowering

MAX_INTEGER_BITS = 4096
_SIGNED_OPCODES = ("sdiv", "srem", "ashr", "sext", "sitofp")
Limbs = list[Term]


@cache
def _get_limb_types(type: Type) -> tuple[Type, ...] | None:
    if not isinstance(type, IntType) or type.bits in (1, 8, 16, 32, 64):
        return None
    if type.bits > MAX_INTEGER_BITS:
        raise Error(
            "limit",
            t"the integer type `{type}` in {FUNCTION} exceeds the limit of {MAX_INTEGER_BITS} bits",
            search_pattern=type.text,
            help="store the number in an array of narrower integers",
        )
    if type.bits < 32:
        return (I32,)
    return (I64,) * ((type.bits + 63) // 64)


def _add_limbs(left: Limbs, right: Limbs, carry: Term | None = None) -> Limbs:
    result = []
    for left_limb, right_limb in zip(left, right, strict=True):
        partial_sum = left_limb + right_limb
        result.append(partial_sum if carry is None else partial_sum + carry)
        carry = ((partial_sum < left_limb) | (result[-1] < partial_sum)).to(left_limb.type)
    return result


def _subtract_limbs(left: Limbs, right: Limbs) -> Limbs:
    if len(left) == 1:
        return [left[0] - right[0]]
    return _add_limbs(left, [~limb for limb in right], left[0].coerce(1))


def _split_into_digits(limbs: Limbs) -> list[Term]:
    return [digit for limb in limbs for digit in (limb & 0xFFFFFFFF, limb >> 32)]


def _multiply_limbs(left: Limbs, right: Limbs) -> Limbs:
    """Use long multiplication on 32-bit digits, whose products and carries fit in a limb."""
    if len(left) == 1:
        return [left[0] * right[0]]
    left_digits, right_digits = _split_into_digits(left), _split_into_digits(right)
    digits = [left[0].coerce(0)] * len(left_digits)
    for i, left_digit in enumerate(left_digits):
        carry = left[0].coerce(0)
        for j, right_digit in enumerate(right_digits[: len(digits) - i]):
            total = left_digit * right_digit + digits[i + j] + carry
            digits[i + j], carry = total & 0xFFFFFFFF, total >> 32
    return [low | high << 32 for low, high in zip(digits[::2], digits[1::2], strict=True)]


def _shift_limbs(limbs: Limbs, amount: Term, *, is_left: bool, is_signed: bool) -> Limbs:
    if len(limbs) == 1:
        if is_left:
            return [limbs[0] << amount]
        return [(limbs[0].signed if is_signed else limbs[0]) >> amount]
    padding = (limbs[-1].signed >> 63).unsigned if is_signed else limbs[0].coerce(0)
    # Bits move towards index 0 of `source`, whichever the direction of the shift.
    source = limbs[::-1] if is_left else limbs
    source = source + [padding] * (len(limbs) + 1)
    if isinstance(amount.value, ConstantInt):
        result = _shift_by_constant(source, len(limbs), amount.value.value, is_left=is_left)
    else:
        result = _shift_by_variable(source, len(limbs), amount, is_left=is_left)
    return result[::-1] if is_left else result


def _shift_by_constant(source: Limbs, limb_count: int, amount: int, *, is_left: bool) -> Limbs:
    start, bit_shift = min(amount // 64, limb_count), amount % 64
    result = []
    for limb, next_limb in pairwise(source[start : start + limb_count + 1]):
        if bit_shift == 0:
            result.append(limb)
        elif is_left:
            carried_bits = next_limb >> (64 - bit_shift)
            result.append(limb << bit_shift | carried_bits)
        else:
            carried_bits = next_limb << (64 - bit_shift)
            result.append(limb >> bit_shift | carried_bits)
    return result


def _shift_by_variable(source: Limbs, limb_count: int, amount: Term, *, is_left: bool) -> Limbs:
    limb_shift, bit_shift = amount >> 6, amount & 63
    window = source[: limb_count + 1]
    for offset in range(1, limb_count):
        is_selected = limb_shift.equals(offset)
        window = [is_selected.select(source[i + offset], limb) for i, limb in enumerate(window)]
    # `next_limb` is shifted twice, because a single shift by 64 bits is poison.
    if is_left:
        return [
            limb << bit_shift | next_limb >> 1 >> (63 - bit_shift)
            for limb, next_limb in pairwise(window)
        ]
    return [
        limb >> bit_shift | next_limb << 1 << (63 - bit_shift)
        for limb, next_limb in pairwise(window)
    ]


def _compare_limbs(predicate: str, left: Limbs, right: Limbs) -> Term:
    pairs = list(zip(left, right, strict=True))
    if predicate in ("eq", "ne"):
        return reduce(or_, [x ^ y for x, y in pairs]).compare(predicate, 0)
    result = None
    for index, (left_limb, right_limb) in enumerate(pairs):
        limb_predicate = predicate if index == len(pairs) - 1 else "u" + predicate[1:]
        limb_result = left_limb.compare(limb_predicate, right_limb)
        if result is None:
            result = limb_result
        else:
            result = left_limb.equals(right_limb).select(result, limb_result)
    assert result is not None
    return result


def _make_limbwise(operation: Callable[[Term, Term], Term]) -> Callable[[Limbs, Limbs], Limbs]:
    return lambda left, right: [operation(x, y) for x, y in zip(left, right, strict=True)]


_BINARY_OPERATIONS: dict[str, Callable[[Limbs, Limbs], Limbs]] = {
    "add": _add_limbs,
    "sub": _subtract_limbs,
    "mul": _multiply_limbs,
    "and": _make_limbwise(and_),
    "or": _make_limbwise(or_),
    "xor": _make_limbwise(xor),
}


class SplitIntegers(TypeLowering):
    """Splits an integer into limbs, least significant first. Bits above its width are zero.

    `lower_wide` must already have lowered division and float conversion of multi-limb integers.
    """

    def get_part_types(self, type: Type) -> Sequence[Type] | None:
        return _get_limb_types(type)

    def lower_constant(self, value: Value) -> Parts:
        integer = value.value if isinstance(value, ConstantInt) else 0
        return [
            get_int_constant(type, integer >> 64 * index)
            for index, type in enumerate(self.get_lowered_types(value.type))
        ]

    def _get_limbs(self, value: Value, *, is_signed: bool = False) -> Limbs:
        """Return the limbs of `value`. If `is_signed`, sign-extend the most significant one."""
        limbs = [Term(self.builder, part) for part in self.get_parts(value)]
        if is_signed:
            padding_bits = -get_bit_width(value.type) % limbs[-1].bits
            limbs[-1] = ((limbs[-1] << padding_bits).signed >> padding_bits).unsigned
        return limbs

    def _resize_limbs(self, limbs: Limbs, type: Type, *, is_signed: bool = False) -> Parts:
        """Extend or truncate `limbs` to the width of `type`."""
        types = self.get_lowered_types(type)
        limbs = [(limb.signed if is_signed else limb).to(types[0]) for limb in limbs[: len(types)]]
        extension = limbs[-1] >> 63 if is_signed else limbs[0].coerce(0)
        limbs += [extension] * (len(types) - len(limbs))
        if top_limb_bits := get_bit_width(type) % limbs[-1].bits:
            limbs[-1] &= (1 << top_limb_bits) - 1
        return [limb.value for limb in limbs]

    def lower_operation(self, instruction: Instruction) -> Parts:
        opcode, type, operands = instruction.opcode, instruction.type, instruction.operands
        if opcode in ("load", "store"):
            return self._lower_memory_access(instruction)
        predicate = instruction.detail.predicate
        is_signed = opcode in _SIGNED_OPCODES or predicate.startswith("s")
        limbs = self._get_limbs(operands[0], is_signed=is_signed)
        if opcode in _BINARY_OPERATIONS:
            right_limbs = self._get_limbs(operands[1])
            return self._resize_limbs(_BINARY_OPERATIONS[opcode](limbs, right_limbs), type)
        if opcode in ("shl", "lshr", "ashr"):
            amount = self._get_limbs(operands[1])[0]
            shifted = _shift_limbs(limbs, amount, is_left=opcode == "shl", is_signed=is_signed)
            return self._resize_limbs(shifted, type)
        if opcode == "icmp":
            right_limbs = self._get_limbs(operands[1], is_signed=is_signed)
            return [_compare_limbs(predicate, limbs, right_limbs).value]
        if opcode == "trunc" and type is I1:
            return [(limbs[0] & 1).not_equals(0).value]
        if opcode in ("trunc", "zext", "sext"):
            return self._resize_limbs(limbs, type, is_signed=is_signed)
        if opcode == "ptrtoint":
            return self._resize_limbs([limbs[0].bitcast(I64)], type)
        if opcode == "inttoptr":
            return [limbs[0].to(I64).bitcast(type).value]
        # The remaining opcodes have single-limb operands, and apply to the limb unchanged.
        lowered_operands = [limbs[0].value]
        for operand in operands[1:]:
            lowered_operands.append(self._get_limbs(operand, is_signed=is_signed)[0].value)
        result = self.builder.emit(opcode, self.get_lowered_types(type)[0], lowered_operands)
        if isinstance(type, IntType):
            return self._resize_limbs([Term(self.builder, result)], type)
        return [result]

    def _lower_memory_access(self, instruction: Instruction) -> Parts:
        builder, detail, is_load = self.builder, instruction.detail, instruction.opcode == "load"
        type = instruction.type if is_load else instruction.operands[0].type
        loaded_limbs = []
        for index, limb_type in enumerate(self.get_lowered_types(type)):
            offset = 8 * index
            address = builder.byte_gep(instruction.operands[-1], offset)
            size = min(get_store_size(type) - offset, 8)
            access = detail._replace(align=get_common_alignment(detail.align or 1, offset))
            if is_load:
                loaded_limbs.append(load_in_chunks(builder, address, size, access, limb_type))
            else:
                limb = self._get_limbs(instruction.operands[0])[index]
                store_in_chunks(limb, address, size, access)
        return self._resize_limbs(loaded_limbs, type) if is_load else []
