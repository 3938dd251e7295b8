"""Runs functions of a target-neutral module at build time, without changing the module."""

import ctypes
import itertools
import struct
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from irtools.diagnostics import Error, Text
from irtools.ir.builder import Builder, RewriteRule, rewrite_calls
from irtools.ir.data_layout import get_alloc_size
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Function, GlobalVariable, Instruction, Module, get_referenced_globals
from irtools.ir.term import Term
from irtools.ir.types import I32, Type, get_bit_width
from irtools.ir.values import Value
from irtools.passes.builtins.expand import ExpandBuiltins
from irtools.passes.builtins.fallbacks import FALLBACKS
from irtools.passes.builtins.primitives import COMMON_MATH_FUNCTIONS, get_primitive_name
from irtools.passes.constructors import long_double, operations
from irtools.passes.constructors.memory import (
    INTERPOSABLE_LINKAGES,
    OFFSET_BITS,
    OFFSET_MASK,
    EvaluationError,
    Memory,
)
from irtools.passes.constructors.translator import Translator
from irtools.passes.slots import get_slot_id
from irtools.passes.unfold_constants import UnfoldConstants
from irtools.passes.variadics import LowerVariadics

type _PythonFunction = Callable[..., object]

MAX_STEPS = 200_000_000
MAX_CALL_DEPTH = 10_000
_BYTES_PER_STEP = 64
_INVARIANT_START = "llvm.invariant.start"
# A device program never exits, and has no iostreams to initialise.
_IGNORED_FUNCTIONS = (
    "atexit",
    "_ZNSt8ios_base4InitC1Ev",
    "llvm.stacksave",
    "llvm.stackrestore",
    "builtin.mem_fence",
)
_ALLOCATORS = ("malloc", "_Znwm", "_Znam", "_ZnwmRKSt9nothrow_t", "_ZnamRKSt9nothrow_t")


class Program:
    """The functions of a module, each lowered for the interpreter when it is first called."""

    def __init__(self, module: Module, overridden: tuple[str, ...], slot_pattern: str) -> None:
        self.module, self.overridden, self.slot_pattern = module, overridden, slot_pattern

    def lower_function(self, function: Function) -> Function:
        """Return a copy of `function` whose only builtins are primitives."""
        scratch_module = Module()
        scratch_module.triple = self.module.triple
        clone = scratch_module.add(function.clone("irtools.interpreted"))
        for instruction in clone.instructions():
            # Evaluation is single-threaded.
            instruction.detail = instruction.detail._replace(ordering="")
        declarations = [
            s for s in get_referenced_globals(clone) if isinstance(s, Function) and not s.is_defined
        ]
        scratch_module.symbols |= {f.name: f for f in declarations if not f.is_variadic}
        preserved_names = [f.name for f in declarations if f.name.startswith(_INVARIANT_START)]
        try:
            UnfoldConstants().apply(scratch_module)
            ExpandBuiltins((*self.overridden, *preserved_names)).apply(scratch_module)
            rewrite_calls(scratch_module, _select_fallback)
            LowerVariadics().apply(scratch_module)
        except Error as error:
            cause = t"contains an unsupported construct: {error.report.render().message}"
            raise EvaluationError(cause) from None
        return clone


def _select_fallback(function: Function) -> RewriteRule | None:
    def expand_call(call: Instruction, builder: Builder) -> Value:
        terms = [Term(builder, value, signed=value.type is I32) for value in call.arguments]
        return FALLBACKS[get_primitive_name(function)](*terms).value

    return expand_call if get_primitive_name(function) in FALLBACKS else None


class Interpreter:
    def __init__(self, program: Program, memory: Memory) -> None:
        self.program, self.memory = program, memory
        self.invariant_variables: list[GlobalVariable] = []  # `const` objects, now constructed
        self.has_exposed_address = False
        self._callee_names: dict[Function, str] = {}
        self._functions: dict[str, Function] = {}
        self._name_counter = itertools.count()
        self._namespace: dict[str, object] = vars(operations) | {
            "steps": MAX_STEPS,
            "c_float": ctypes.c_float,
            "readable": memory.readable,
            "writable": memory.writable,
            "read": memory.read,
            "write": memory.write,
            "allocate": memory.allocate,
            "release": memory.release,
            "raise_step_limit": _raise_step_limit,
            "expose_address": self._expose_address,
            "pack_variadic": self._pack_variadic,
            "resolve_callee": self._resolve_callee,
        }

    def run(self, function: Function) -> None:
        """Call `function` with all arguments zero, and add the call stack to any error."""
        recursion_limit = sys.getrecursionlimit()
        sys.setrecursionlimit(MAX_CALL_DEPTH)
        try:
            self._get_callable(self._get_callee_name(function))(*[0] * len(function.parameters))
        except EvaluationError as error:
            raise self._add_call_stack(error, error.cause) from None
        except struct.error as error:
            raise self._add_call_stack(error, "accesses memory out of bounds") from None
        except ZeroDivisionError as error:
            raise self._add_call_stack(error, "divides an integer by zero") from None
        except RecursionError as error:
            raise self._add_call_stack(
                error, f"nests about {MAX_CALL_DEPTH:,} calls, which is the call depth limit"
            ) from None
        finally:
            sys.setrecursionlimit(recursion_limit)

    def _add_call_stack(self, error: Exception, cause: Text) -> EvaluationError:
        call_stack, traceback = [], error.__traceback__
        while traceback:
            if function := self._functions.get(traceback.tb_frame.f_code.co_name):
                call_stack.append(function)
            traceback = traceback.tb_next
        return EvaluationError(cause, call_stack)

    def _get_callable(self, name: str) -> _PythonFunction:
        return cast("_PythonFunction", self._namespace[name])

    def _consume_steps(self, step_count: int) -> None:
        self._namespace["steps"] = cast("int", self._namespace["steps"]) - step_count

    def _bind_object(self, value: object) -> str:
        name = f"g{next(self._name_counter)}"
        self._namespace[name] = value
        return name

    def _get_callee_name(self, function: Function) -> str:
        """Return the name of a stub that the first call replaces with the translated `function`."""

        def load_and_call(*arguments: object) -> object:
            self._namespace[name] = code = self._load_function(function, name)
            return code(*arguments)

        if function not in self._callee_names:
            self._callee_names[function] = name = self._bind_object(load_and_call)
            self._functions[name] = function
        return self._callee_names[function]

    def _load_function(self, function: Function, name: str) -> _PythonFunction:
        cause_prefix = f"calls `{format_symbol(function.name)}`"
        is_builtin = get_primitive_name(function) or function.name.startswith("llvm.")
        if not is_builtin and get_slot_id(function.name, self.program.slot_pattern) is not None:
            raise EvaluationError(f"{cause_prefix}, which is a slot")
        if not function.is_defined:
            return self._get_external_function(function)
        if function.linkage in INTERPOSABLE_LINKAGES:
            raise EvaluationError(f"{cause_prefix}, which is weak, so another file may override it")
        lowered = self.program.lower_function(function)
        translator = Translator(
            lowered, self._bind_object, self.memory.get_address, self._get_callee_name
        )
        exec(translator.translate(name), self._namespace)
        return self._get_callable(name)

    def _get_external_function(self, function: Function) -> _PythonFunction:
        name, primitive, memory = function.name, get_primitive_name(function), self.memory
        if function.return_type in long_double.LONG_DOUBLE_TYPES:
            return long_double.get_math_function(
                primitive or name.removesuffix("l"), function.return_type
            )
        if primitive in COMMON_MATH_FUNCTIONS:
            return operations.get_math_function(
                primitive, function.return_type, function.signature.parameters
            )
        if primitive == "popcount":
            return int.bit_count
        if primitive == "clz":
            return partial(_count_leading_zeros, get_bit_width(function.return_type))
        if name in _ALLOCATORS:
            return lambda size, *_: memory.allocate_heap(size)
        if name == "free" or name.startswith(("_ZdlPv", "_ZdaPv")):
            return lambda address, *_: memory.release_heap(address)
        handlers: dict[str, _PythonFunction] = {
            **dict.fromkeys(_IGNORED_FUNCTIONS, lambda *_: 0),
            "llvm.memcpy": self._copy_memory,
            "llvm.memmove": self._copy_memory,
            "llvm.memset": self._fill_memory,
            _INVARIANT_START: self._mark_invariant,
            "strcpy": lambda destination, source: self._copy_string(destination, source, None),
            "strncpy": self._copy_string,
            "calloc": lambda count, size: memory.allocate_heap(count * size),
            "__cxa_guard_acquire": lambda guard: not memory.read(guard, 1)[0],
            "__cxa_guard_release": lambda guard: memory.write(guard, b"\1"),
        }
        for prefix, handler in handlers.items():
            if name == prefix or name.startswith(prefix + "."):
                return handler
        if primitive or name.startswith("llvm.") or name in ("printf", "puts", "putchar"):
            raise EvaluationError(
                f"calls `{primitive or name}`, which is only available in a kernel"
            )
        raise EvaluationError(f"calls `{format_symbol(name)}`, which is not defined in this file")

    def _resolve_callee(self, address: int, signature: Type) -> _PythonFunction:
        function = self.memory.symbols.get(address >> OFFSET_BITS)
        if not isinstance(function, Function) or address & OFFSET_MASK:
            raise EvaluationError("calls through an invalid function pointer")
        if function.signature is not signature or function.is_variadic:
            raise EvaluationError(
                f"calls `{format_symbol(function.name)}` through the incompatible function type `{signature}`"
            )
        if not function.is_defined:  # a builtin is expanded at a direct call
            function = self._get_thunk(function)
        return self._get_callable(self._get_callee_name(function))

    def _get_thunk(self, callee: Function) -> Function:
        name = "irtools.thunk." + callee.name
        if name not in self._functions:
            thunk, builder = callee.clone("irtools.thunk"), Builder(self.program.module)
            builder.ret(builder.call(callee, thunk.parameters))
            thunk.blocks, self._functions[name] = [builder.take_block()], thunk
        return self._functions[name]

    def _copy_memory(self, destination: int, source: int, size: int, *_: object) -> None:
        self._consume_steps(size // _BYTES_PER_STEP)
        self.memory.write(destination, self.memory.read(source, size))

    def _fill_memory(self, destination: int, byte: int, size: int, *_: object) -> None:
        self._consume_steps(size // _BYTES_PER_STEP)
        self.memory.write(destination, bytes([byte]) * min(size, OFFSET_MASK + 1))

    def _copy_string(self, destination: int, source: int, size: int | None) -> int:
        text = bytearray()
        while len(text) != size and not text.endswith(b"\0"):
            text += self.memory.read(source + len(text), 1)
        self._fill_memory(destination, 0, size or 0)
        self.memory.write(destination, text)
        self._consume_steps(len(text))
        return destination

    def _mark_invariant(self, size: int, address: int) -> int:
        variable = self.memory.symbols.get(address >> OFFSET_BITS)
        if (
            isinstance(variable, GlobalVariable)
            and variable.is_defined
            and size == get_alloc_size(variable.value_type)
        ):
            self.invariant_variables.append(variable)
        return 0

    def _expose_address(self, address: int) -> int:
        self.has_exposed_address = True
        return address

    def _pack_variadic(
        self, types: Sequence[Type], values: Sequence[operations.RuntimeValue]
    ) -> int:
        """Return the address of `values` in 8-byte slots, the layout of `LowerVariadics`."""
        encoded_values = map(operations.encode_value, types, values, strict=True)
        slots = [data.ljust(8, b"\0") for data in encoded_values]
        if any(len(slot) > 8 for slot in slots):
            raise EvaluationError("passes a variadic argument of more than 8 bytes")
        address = self.memory.allocate(8 * len(slots))
        self.memory.write(address, b"".join(slots))
        return address


def _count_leading_zeros(bit_width: int, value: int) -> int:
    return bit_width - value.bit_length()


def _raise_step_limit() -> None:
    raise EvaluationError(f"does not finish within {MAX_STEPS:,} instructions")
