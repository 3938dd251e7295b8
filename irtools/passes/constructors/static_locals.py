"""Initialises function-local statics at build time, or else exactly once at run time."""

from collections.abc import Callable
from functools import cache

from irtools.diagnostics import FUNCTION, Error, Text
from irtools.ir.builder import REMOVED, Builder, rewrite
from irtools.ir.cfg import get_callees, sort_blocks_in_rpo, traverse_postorder
from irtools.ir.data_layout import serialise_constant
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Block, Function, GlobalVariable, Instruction, Module
from irtools.ir.types import I32, VOID
from irtools.ir.values import Value, get_int_constant, get_null_value
from irtools.passes.analysis.points_to import find_written_variables
from irtools.passes.constructors.guards import (
    STATIC_LOCAL_GUARD_PREFIX,
    GuardTest,
    find_guard_tests,
    get_accessed_guard,
    get_guarded_name,
    is_guarded_by,
)
from irtools.passes.constructors.initializers import (
    Evaluation,
    evaluate_functions,
    store_initializers,
)
from irtools.passes.constructors.interpreter import Program
from irtools.passes.constructors.memory import EvaluationError

_MERGED_CAUSE = "has been merged with other code"

# A guard is 0, then 256 while one work-item initialises, then 1: its first byte is the ABI's flag.
_ACQUIRE_SOURCE = """define internal i32 @helper(ptr %guard) convergent nounwind {
entry:
  %state = load atomic i32, ptr %guard monotonic, align 4
  %clear = icmp eq i32 %state, 0
  br i1 %clear, label %claim, label %done
claim:
  %pair = cmpxchg ptr %guard, i32 0, i32 256 monotonic monotonic, align 4
  %won = extractvalue { i32, i1 } %pair, 1
  %flag = zext i1 %won to i32
  br label %done
done:
  %result = phi i32 [ 0, %entry ], [ %flag, %claim ]
  ret i32 %result
}"""
_RELEASE_SOURCE = """define internal void @helper(ptr %guard) convergent nounwind {
entry:
  %old = atomicrmw xchg ptr %guard, i32 1 release, align 4
  ret void
}"""
_WAIT_SOURCE = """define internal void @helper(ptr %guard) convergent nounwind {
entry:
  br label %poll
poll:
  %state = load atomic i32, ptr %guard acquire, align 4
  %running = icmp eq i32 %state, 256
  br i1 %running, label %poll, label %done
done:
  ret void
}"""


class StaticLocals:
    """The static locals of a module that are still initialised dynamically."""

    def __init__(self, program: Program) -> None:
        self.program, self.module = program, program.module
        self.accesses: dict[GlobalVariable, dict[Instruction, Function]] = {}  # callees first
        self.failure_causes: dict[GlobalVariable, Text] = {}
        self._permanent_failures: set[GlobalVariable] = set()
        for function in traverse_postorder(self.module.definitions, get_callees):
            for instruction in function.instructions():
                guard = get_accessed_guard(instruction)
                if guard and guard.name.startswith(STATIC_LOCAL_GUARD_PREFIX):
                    self.accesses.setdefault(guard, {})[instruction] = function

    def evaluate_from_constants(self) -> None:
        """Evaluate the initialisers that read only constants."""
        self._evaluate_pending(lambda variable: False)

    def evaluate_from_unwritten_variables(self) -> None:
        """Evaluate the initialisers that read only variables which no remaining code writes."""
        while self._evaluate_pending(_make_unwritten_predicate(self.module)):
            pass

    def _evaluate_pending(self, is_unwritten: Callable[[GlobalVariable], bool]) -> bool:
        pending_count = len(self.accesses)
        for guard in list(self.accesses):
            if not _is_guard_set(guard) and guard not in self._permanent_failures:
                self._evaluate_variable(guard, is_unwritten)
            if _is_guard_set(guard):
                self._remove_initialiser(guard)
        return len(self.accesses) < pending_count

    def _find_tests(self, guard: GlobalVariable) -> list[GuardTest] | None:
        """Return the branches that lead to the initialiser, or None if `guard` has other uses."""
        accesses = self.accesses[guard]
        functions = dict.fromkeys(accesses.values())
        tests = [t for f in functions for t in find_guard_tests(f) if t.guard is guard]
        # With thread-safe statics, the test of the load is only a fast path.
        acquire_tests = [test for test in tests if test.source.callee]
        reads = {
            access
            for access, function in accesses.items()
            if access.type is not VOID and (access.callee or not acquire_tests)
        }
        tests = acquire_tests or tests
        return tests if reads == {test.source for test in tests} else None

    def _evaluate_variable(
        self, guard: GlobalVariable, is_unwritten: Callable[[GlobalVariable], bool]
    ) -> None:
        def check_access(function: Function, variable: GlobalVariable, is_write: bool) -> None:
            name = format_symbol(variable.name)
            if is_guarded_by(variable, guard) or variable.is_constant:
                return
            if is_write:
                raise EvaluationError(f"writes `{name}`")
            if not is_unwritten(variable):
                self._permanent_failures.discard(guard)
                raise EvaluationError(f"reads the mutable variable `{name}`")

        self._permanent_failures.add(guard)
        tests = self._find_tests(guard)
        if not tests:
            return
        evaluations: list[Evaluation] = []
        try:
            for test in tests:
                initialiser = _extract_initialiser(self.module, test)
                evaluations.append(evaluate_functions(self.program, [initialiser], check_access))
        except EvaluationError as error:
            self.failure_causes[guard] = error.cause
            return
        except NameError:  # an operand is defined outside the extracted region
            self.failure_causes[guard] = "uses an argument or a local variable"
            return
        if all(other.get_contents() == evaluations[0].get_contents() for other in evaluations):
            store_initializers(self.module, evaluations[0])
            guard.linkage = "internal"  # every unit evaluates its own copy of the initialiser

    def _remove_initialiser(self, guard: GlobalVariable) -> None:
        accesses = self.accesses.pop(guard)

        def fold_access(access: Instruction, builder: Builder) -> Value | None:
            if access not in accesses:
                return None
            if access.type is VOID:
                return REMOVED
            return get_int_constant(access.type, 0 if access.callee else 1)

        for function in dict.fromkeys(accesses.values()):
            for test in list(find_guard_tests(function)):
                if test.guard is guard:
                    _fold_branch(test)
            sort_blocks_in_rpo(function)
            rewrite(self.module, function, fold_access)

    def synchronise_remaining(self) -> None:
        """Let one work-item run each remaining initialiser, while the others wait for it."""
        for guard, accesses in self.accesses.items():
            live_instructions = {
                i for f in dict.fromkeys(accesses.values()) for i in f.instructions()
            }
            self.accesses[guard] = accesses = {
                i: f for i, f in accesses.items() if i in live_instructions
            }
            tests = self._find_tests(guard)
            if tests is None or not all(map(_is_structured, tests)):
                cause = self.failure_causes.get(guard, _MERGED_CAUSE)
                variable_name = format_symbol(get_guarded_name(guard))
                raise Error(
                    "unsupported",
                    t"the initialiser of the static local `{variable_name}` {cause}, and the "
                    t"optimised control flow of {FUNCTION} cannot be made to run it exactly once",
                    function=next(iter(accesses.values())).name,
                    search_pattern=guard.ref,
                    help="compile the file with -O0, or with -O2 -Xclang -disable-llvm-passes",
                )
            _synchronise_initialiser(self.module, guard, tests, accesses)


def _make_unwritten_predicate(module: Module) -> Callable[[GlobalVariable], bool]:
    get_written_variables = cache(lambda: find_written_variables(module))
    return lambda variable: (
        variable.is_internal
        and "externally_initialized" not in variable.qualifiers
        and variable not in get_written_variables()
    )


def _is_guard_set(guard: GlobalVariable) -> bool:
    return bool(guard.initializer and serialise_constant(guard.initializer)[0][0])


def _is_release(instruction: Instruction, guard: GlobalVariable) -> bool:
    return instruction.type is VOID and get_accessed_guard(instruction) is guard


def _is_structured(test: GuardTest) -> bool:
    """Return whether the initialiser is a single-exit region whose join block has no phis."""
    region, join = test.find_region(), test.initialised_successor
    exits = {successor for block in region for successor in block.successors} - set(region)
    has_return = any(block.instructions[-1].opcode == "ret" for block in region)
    return bool(region) and exits <= {join} and not has_return and not any(join.phis)


def _extract_initialiser(module: Module, test: GuardTest) -> Function:
    """Return a function that runs from `test` to the release of the guard.

    It may reference values of `test.function`, so it is only valid as input to the interpreter.
    """
    region = test.find_region()
    # An optimiser moves later code across an ordinary store to the guard, but not across a call.
    if not region or not (test.source.callee or _is_structured(test)):
        raise EvaluationError(_MERGED_CAUSE)
    region_instructions = {instruction for block in region for instruction in block.instructions}
    users, builder = test.function.build_use_map(), Builder(module)
    builder.allocas = [
        instruction
        for instruction in test.function.blocks[0].instructions
        if instruction.opcode == "alloca"
        and region_instructions.issuperset(users.get(instruction, ()))
    ]
    builder.emit("br", VOID, [region[0]])
    region_function = Function(test.function.name + ".initialiser", VOID, [], "internal")
    region_function.blocks = [builder.take_block(), *region]
    initialiser = region_function.clone(region_function.name)
    builder.ret()
    exit_block = builder.take_block()
    cloned_blocks = set(initialiser.blocks)
    for block in initialiser.blocks:
        terminator = block.instructions[-1]
        terminator.operands = [
            exit_block if isinstance(operand, Block) and operand not in cloned_blocks else operand
            for operand in terminator.operands
        ]
        for index, instruction in enumerate(block.instructions):
            if instruction.callee and _is_release(instruction, test.guard):
                block.instructions[index + 1 :] = exit_block.instructions
    initialiser.blocks.append(exit_block)
    for phi in initialiser.blocks[1].phis:
        phi.operands = [
            initialiser.blocks[0] if operand is test.block else operand for operand in phi.operands
        ]
    return initialiser


def _fold_branch(test: GuardTest) -> None:
    test.block.instructions[-1].operands = [test.initialised_successor]
    for phi in test.uninitialised_successor.phis:
        phi.operands = [part for pair in phi.incoming if pair[1] is not test.block for part in pair]


def _synchronise_initialiser(
    module: Module,
    guard: GlobalVariable,
    tests: list[GuardTest],
    accesses: dict[Instruction, Function],
) -> None:
    guard.value_type, guard.initializer, guard.align = I32, get_null_value(I32), max(guard.align, 4)
    sources = {test.source for test in tests}

    def replace_access(access: Instruction, builder: Builder) -> Value | None:
        if access not in accesses:
            return None
        if access.type is VOID:
            return builder.call_helper("guard.release", _RELEASE_SOURCE, [guard])
        if access not in sources:
            return get_null_value(access.type)  # the acquire helper has its own fast path
        acquire_result: Value = builder.call_helper("guard.acquire", _ACQUIRE_SOURCE, [guard])
        if not access.callee:
            acquire_result = builder.binary("xor", acquire_result, get_int_constant(I32, 1))
        return builder.int_cast(acquire_result, access.type)

    # Wait after the join, so that the initialiser has finished if work-items run in lockstep.
    for test in tests:
        builder = Builder(module)
        builder.call_helper("guard.wait", _WAIT_SOURCE, [guard])
        test.initialised_successor.instructions[:0] = builder.instructions
    for function in dict.fromkeys(accesses.values()):
        rewrite(module, function, replace_access)
