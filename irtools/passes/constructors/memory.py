"""The interpreter's memory: one byte array for each global, stack slot and heap allocation.

An address is an allocation key followed by `OFFSET_BITS` of offset. Keys are chosen so that each
address is a NaN with a large payload, which distinguishes it from numeric data in a byte array.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from irtools.diagnostics import Text
from irtools.ir.data_layout import (
    SymbolAddress,
    get_alloc_size,
    get_base_and_offset,
    serialise_constant,
)
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Function, GlobalValue, GlobalVariable
from irtools.ir.types import I8, get_array_type
from irtools.ir.values import get_null_value
from irtools.passes.device import LOCAL

OFFSET_BITS = 28
OFFSET_MASK = (1 << OFFSET_BITS) - 1
FIRST_KEY = 0x7FF5A0000
INTERPOSABLE_LINKAGES = ("weak", "linkonce", "common")
_ADDRESS_PATTERN = re.compile(rb"(?=.{6}[\xf5-\xfd]\x7f)", re.DOTALL)
_MAX_OUT_OF_BOUNDS_OFFSET = 1 << 16  # for a pointer outside its variable, as in `table - 1`
_MAX_HEAP_BYTES = 1 << 30


class EvaluationError(Exception):
    """The code cannot run at build time.

    `cause` is a verb phrase, such as "calls `printf`". The diagnostic supplies its subject.
    """

    def __init__(self, cause: Text, call_stack: Sequence[Function] = ()) -> None:
        super().__init__()
        self.cause, self.call_stack = cause, call_stack


class Image(NamedTuple):
    """The bytes of a variable, with zeros where `addresses` has an entry."""

    data: bytes
    addresses: dict[int, SymbolAddress]


class _LazyAllocationMap(dict[int, bytearray]):
    def __init__(self, load_allocation: Callable[[int], bytearray]) -> None:
        self.load_allocation = load_allocation

    def __missing__(self, key: int) -> bytearray:
        self[key] = data = self.load_allocation(key)
        return data


class Memory:
    """`check_access(variable, is_write)` raises `EvaluationError` to deny access to a global."""

    def __init__(
        self, first_key: int, check_access: Callable[[GlobalVariable, bool], None]
    ) -> None:
        self.readable = _LazyAllocationMap(lambda key: self._load_global(key, is_write=False))
        self.writable = _LazyAllocationMap(lambda key: self._load_global(key, is_write=True))
        self.symbols: dict[int, GlobalValue] = {}
        self.heap: dict[int, bytearray] = {}
        self.has_ambiguous_address = False
        self._keys: dict[GlobalValue, int] = {}
        self._globals: dict[int, bytearray] = {}
        self._written_keys: dict[int, None] = {}
        self._key_counter = itertools.count(first_key)
        self._check_access = check_access
        self._heap_bytes = 0

    def get_address(self, symbol: GlobalValue) -> int:
        if symbol not in self._keys:
            self._keys[symbol] = key = next(self._key_counter)
            self.symbols[key] = symbol
        return self._keys[symbol] << OFFSET_BITS

    def allocate(self, size: int) -> int:
        _check_size(size)
        key = next(self._key_counter)
        self.readable[key] = self.writable[key] = bytearray(size)
        return key << OFFSET_BITS

    def release(self, address: int) -> None:
        del self.readable[address >> OFFSET_BITS], self.writable[address >> OFFSET_BITS]

    def allocate_heap(self, size: int) -> int:
        address = self.allocate(size)
        self.heap[address >> OFFSET_BITS] = self.readable[address >> OFFSET_BITS]
        self._heap_bytes += size
        if self._heap_bytes > _MAX_HEAP_BYTES:
            raise EvaluationError(f"allocates more than {_MAX_HEAP_BYTES >> 20} MiB")
        return address

    def release_heap(self, address: int) -> None:
        if not address:
            return
        if address & OFFSET_MASK or address >> OFFSET_BITS not in self.heap:
            raise EvaluationError("frees memory that it did not allocate")
        self._heap_bytes -= len(self.heap.pop(address >> OFFSET_BITS))
        self.release(address)

    def read(self, address: int, size: int) -> bytearray:
        if not size:
            return bytearray()
        data, offset = self.readable[address >> OFFSET_BITS], address & OFFSET_MASK
        if offset + size > len(data):
            raise EvaluationError("reads memory out of bounds")
        return data[offset : offset + size]

    def write(self, address: int, content: bytes | bytearray) -> None:
        if content:
            data, offset = self.writable[address >> OFFSET_BITS], address & OFFSET_MASK
            if offset + len(content) > len(data):
                raise EvaluationError("writes memory out of bounds")
            data[offset : offset + len(content)] = content

    def recheck_writes(self) -> None:
        """Make the next write to each global call `check_access` again."""
        for key in [key for key in self.writable if key in self.symbols]:
            del self.writable[key]

    def _load_global(self, key: int, *, is_write: bool) -> bytearray:
        variable, verb = self.symbols.get(key), "writes" if is_write else "reads"
        if not isinstance(variable, GlobalVariable):
            raise EvaluationError(f"{verb} through a null, dangling or out-of-bounds pointer")
        access = f"{verb} `{format_symbol(variable.name)}`"
        if variable.address_space == LOCAL:
            raise EvaluationError(f"{access}, which is in local memory")
        if not variable.initializer:
            raise EvaluationError(f"{access}, which is not defined in this file")
        if variable.linkage in INTERPOSABLE_LINKAGES:
            raise EvaluationError(f"{access}, which is weak, so another file may override it")
        if is_write and variable.is_constant:
            raise EvaluationError(f"{access}, which is constant")
        self._check_access(variable, is_write)
        if is_write:
            self._written_keys[key] = None
        if key not in self._globals:
            _check_size(get_alloc_size(variable.value_type))
            data, pointers = serialise_constant(variable.initializer)
            for offset, pointer in pointers.items():
                target = get_base_and_offset(pointer)
                assert target
                address = self.get_address(target.symbol) + target.offset
                data[offset : offset + 8] = address.to_bytes(8, "little")
            self._globals[key] = data
        return self._globals[key]

    def get_written_images(self) -> dict[GlobalVariable, Image]:
        """Return the images of the written globals and of the heap allocations that they reach."""
        images: dict[GlobalVariable, Image] = {}
        keys = list(self._written_keys)
        for key in keys:  # `keys` grows as heap allocations are discovered
            variable, data, addresses = self.symbols[key], self._globals[key].copy(), {}
            assert isinstance(variable, GlobalVariable)
            for match in _ADDRESS_PATTERN.finditer(self._globals[key]):
                pointer_slice = slice(match.start(), match.start() + 8)
                address = int.from_bytes(data[pointer_slice], "little")
                target_key = address + _MAX_OUT_OF_BOUNDS_OFFSET >> OFFSET_BITS
                if target_key in self.heap and target_key not in self.symbols:
                    self._globals[target_key] = self.heap[target_key]
                    self.symbols[target_key] = _make_heap_variable(
                        f"{variable.name}.heap.{pointer_slice.start}", len(self.heap[target_key])
                    )
                    keys.append(target_key)
                if target := self.symbols.get(target_key):
                    offset = address - (target_key << OFFSET_BITS)
                    if offset > _get_defined_size(target) + _MAX_OUT_OF_BOUNDS_OFFSET:
                        self.has_ambiguous_address = True
                    else:
                        addresses[pointer_slice.start] = SymbolAddress(target, offset)
                        data[pointer_slice] = bytes(8)
            images[variable] = Image(bytes(data), addresses)
        return images


def _check_size(size: int) -> None:
    if size > OFFSET_MASK:
        raise EvaluationError(f"uses an object of {OFFSET_MASK + 1 >> 20} MiB or more")


def _get_defined_size(symbol: GlobalValue) -> int:
    if isinstance(symbol, GlobalVariable):
        return get_alloc_size(symbol.value_type) if symbol.is_defined else OFFSET_MASK
    return 0


def _make_heap_variable(name: str, size: int) -> GlobalVariable:
    array_type = get_array_type(I8, size)
    variable = GlobalVariable(name, array_type, get_null_value(array_type))
    variable.align = 16
    return variable
