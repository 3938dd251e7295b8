"""Integer formulas that LLVM and OpenCL share, for any bit width and either signedness."""

from functools import reduce
from operator import add, or_

from irtools.ir.term import Term
from irtools.ir.values import ConstantInt
from irtools.passes.builtins.primitives import call_primitive


def _split_words(x: Term) -> list[Term]:
    """Split `x` into i32 or i64 words, which the primitives accept, least significant first."""
    word_bits = 32 if x.bits <= 32 else 64
    return [(x.unsigned >> offset).to(word_bits) for offset in range(0, x.bits, word_bits)]


def _count_bits(primitive_name: str, word: Term) -> Term:
    return word.coerce(call_primitive(word.builder, primitive_name, word.type, [word.value]))


def popcount(x: Term) -> Term:
    return reduce(add, [_count_bits("popcount", word) for word in _split_words(x)]).to(x.type)


def count_leading_zeros(x: Term) -> Term:
    words = _split_words(x)
    zero_count = _count_bits("clz", words[0])
    for word in words[1:]:
        zero_count = word.equals(0).select(zero_count + word.bits, _count_bits("clz", word))
    padding_bits = -x.bits % zero_count.bits
    return (zero_count - padding_bits).to(x.type)


def count_trailing_zeros(x: Term) -> Term:
    return popcount(~x & (x - 1))


def reverse_bit_groups(x: Term, group_bits: int) -> Term:
    """Reverse the order of the `group_bits`-wide fields of `x`."""
    x, mask = x.unsigned, (1 << group_bits) - 1
    if x.bits.bit_count() != 1:
        groups = [
            ((x >> offset) & mask) << (x.bits - group_bits - offset)
            for offset in range(0, x.bits, group_bits)
        ]
        return reduce(or_, groups)
    while group_bits < x.bits:
        mask = sum(((1 << group_bits) - 1) << offset for offset in range(0, x.bits, 2 * group_bits))
        x = ((x & mask) << group_bits) | ((x >> group_bits) & mask)
        group_bits *= 2
    return x


def funnel_shift(high: Term, low: Term, amount: Term, *, is_left: bool) -> Term:
    high, low, width = high.unsigned, low.unsigned, high.bits
    if isinstance(amount.value, ConstantInt):
        left_shift = (amount.value.value if is_left else -amount.value.value) % width
        if left_shift == 0:
            return high if is_left else low
        return (high << left_shift) | (low >> (width - left_shift))
    amount = amount.unsigned % width
    # Shift by 1 and then by `inverse_amount`, because a single shift by `width` is poison.
    inverse_amount = (width - 1) - amount
    if is_left:
        return (high << amount) | (low >> 1 >> inverse_amount)
    return (high << 1 << inverse_amount) | (low >> amount)


def emit_abs(x: Term) -> Term:
    return (x < 0).select(-x, x) if x.is_signed else x


def add_with_overflow(a: Term, b: Term) -> tuple[Term, Term]:
    total = a + b
    if a.is_signed:
        return total, ((total ^ a) & (total ^ b)) < 0
    return total, total < a


def sub_with_overflow(a: Term, b: Term) -> tuple[Term, Term]:
    difference = a - b
    if a.is_signed:
        return difference, ((a ^ b) & (a ^ difference)) < 0
    return difference, a < b


def mul_extended(a: Term, b: Term) -> Term:
    return a.to(2 * a.bits) * b.to(2 * a.bits)


def mul_high(a: Term, b: Term) -> Term:
    return (mul_extended(a, b) >> a.bits).to(a.type)


def mul_with_overflow(a: Term, b: Term) -> tuple[Term, Term]:
    product = mul_extended(a, b)
    truncated = product.to(a.type)
    return truncated, truncated.to(product.type).not_equals(product)


def _get_saturation_bound(x: Term, unsigned_bound: int) -> Term:
    """Return the value that an overflowing operation with first operand `x` saturates to."""
    if x.is_signed:
        return (x < 0).select(x.coerce(x.min_value), x.max_value)
    return x.coerce(unsigned_bound)


def add_saturating(a: Term, b: Term) -> Term:
    total, has_overflow = add_with_overflow(a, b)
    return has_overflow.select(_get_saturation_bound(a, -1), total)


def sub_saturating(a: Term, b: Term) -> Term:
    difference, has_overflow = sub_with_overflow(a, b)
    return has_overflow.select(_get_saturation_bound(a, 0), difference)


def shl_saturating(a: Term, b: Term) -> Term:
    return (a << b >> b).equals(a).select(a << b, _get_saturation_bound(a, -1))


def convert_saturating(x: Term, bit_width: int, *, signed: bool) -> Term:
    """Convert `x` to an integer of `bit_width` bits, clamping it to that type's range."""
    if signed:
        min_value, max_value = -(1 << (bit_width - 1)), (1 << (bit_width - 1)) - 1
    else:
        min_value, max_value = 0, (1 << bit_width) - 1
    if min_value > x.min_value:
        x = x.max(min_value)
    if max_value < x.max_value:
        x = x.min(max_value)
    return x.to(bit_width, signed)


def compare_three_way(a: Term, b: Term, bit_width: int) -> Term:
    return (a > b).to(bit_width) - (a < b).to(bit_width)
