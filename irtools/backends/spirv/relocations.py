"""Moves addresses out of the initializers that SPIR-V or its drivers cannot represent.

SPIR-V has no forward reference to a variable, so an initializer cannot be part of a cycle. PoCL
moves mutable variables into a buffer, and crashes if an initializer refers to one. Such a unit gets
a relocator: a function that writes these addresses, which the linker calls from every entry point.

Any number of work-items may run a relocator at once, and none waits for another. An address in a
constant is stored, since every work-item stores the same value. One in a mutable variable replaces
a placeholder atomically, so that it never overwrites what the program has stored since.
"""

from irtools.ir.builder import Builder
from irtools.ir.cfg import traverse_postorder
from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.model import (
    Block,
    Function,
    GlobalValue,
    GlobalVariable,
    Instruction,
    Module,
    get_referenced_globals,
)
from irtools.ir.types import I32, I64, VOID, Type, get_array_type, get_pointer_type
from irtools.ir.values import (
    ConstantAggregate,
    ConstantExpr,
    Value,
    get_constant_elements,
    get_int_constant,
    get_null_value,
)
from irtools.passes.builtins.primitives import call_primitive
from irtools.passes.device import CONSTANT, GLOBAL, SPIR_SPACES

_GLOBAL_POINTER_TYPE = get_pointer_type(SPIR_SPACES[GLOBAL])
_PLACEHOLDER = get_int_constant(I64, 0x5EC7_A91D_63B8_F405)  # not a canonical address
_CACHE_LINE_SIZE = 128
_GLOBAL_FENCE = 2


def add_relocator(module: Module) -> Function | None:
    """Rewrite the initializers that need relocation. Return the relocator, if there are any."""
    variables = _find_relocated_variables(module)
    if not variables:
        return None
    # The flag fills a cache line, so that reading it caches no word that is not yet relocated.
    flag_type = get_array_type(I32, _CACHE_LINE_SIZE // 4)
    flag = module.add(GlobalVariable("is_relocated", flag_type, get_null_value(flag_type)))
    flag.type, flag.align = _GLOBAL_POINTER_TYPE, _CACHE_LINE_SIZE
    builder, exit_block = Builder(module), Block()

    for variable in variables:
        _relocate_variable(builder, variable)
    call_primitive(builder, "mem_fence", VOID, [get_int_constant(I32, _GLOBAL_FENCE)])
    builder.store(get_int_constant(I32, 1), flag, flags=("volatile",))
    builder.emit("br", VOID, [exit_block])
    body_block = builder.take_block()

    is_pending = builder.compare(
        "eq", builder.load(I32, flag, flags=("volatile",)), get_null_value(I32)
    )
    builder.emit("br", VOID, [is_pending, body_block, exit_block])
    entry_block = builder.take_block()

    call_primitive(builder, "mem_fence", VOID, [get_int_constant(I32, _GLOBAL_FENCE)])
    builder.ret()
    exit_block.instructions = builder.take_block().instructions
    relocator = module.add(Function("relocate", VOID, [], "internal"))
    relocator.blocks, relocator.attributes = [entry_block, body_block, exit_block], ("noinline",)
    return relocator


def _find_relocated_variables(module: Module) -> list[GlobalVariable]:
    """Return the global-memory variables that hold addresses and cannot be statically initialised.

    A constant can be, if it is not part of a cycle and all of its pointees can be.
    """
    pointees: dict[GlobalValue, list[GlobalValue]] = {
        v: get_referenced_globals(v) for v in module.variables
    }
    static_variables: set[GlobalValue] = set()
    relocated_variables = []
    for variable in traverse_postorder(pointees, pointees.__getitem__):
        assert isinstance(variable, GlobalVariable)
        if variable.address_space != SPIR_SPACES[GLOBAL] or (
            variable.is_constant
            and variable.is_defined
            and static_variables.issuperset(pointees[variable])
        ):
            static_variables.add(variable)
        elif pointees[variable]:
            relocated_variables.append(variable)
    return relocated_variables


def _relocate_variable(builder: Builder, variable: GlobalVariable) -> None:
    """Emit one loop for each pointee, so that the code does not grow with the table."""
    assert variable.initializer
    words = list(get_constant_elements(variable.initializer))
    pairs_by_pointee: dict[tuple[GlobalValue, Type], list[Value]] = {}
    for index, word in enumerate(words):
        if isinstance(word, ConstantExpr):
            address = get_base_and_offset(word)
            assert address
            pair = get_int_constant(I64, index), get_int_constant(I64, address.offset)
            pairs_by_pointee.setdefault((address.symbol, word.operands[0].type), []).extend(pair)
            words[index] = _PLACEHOLDER
    loop_function = _get_relocation_loop(builder.module, is_atomic=not variable.is_constant)
    variable.initializer = ConstantAggregate(variable.value_type, words)
    variable.is_constant = False
    for (pointee, pointer_type), pairs in pairs_by_pointee.items():
        table_type = get_array_type(I64, len(pairs))
        table = builder.module.add(
            GlobalVariable("relocations", table_type, ConstantAggregate(table_type, pairs))
        )
        table.address_space, table.is_constant, table.align = SPIR_SPACES[CONSTANT], True, 8
        base = builder.cast("ptrtoint", builder.addrspacecast(pointee, pointer_type), I64)
        builder.call(loop_function, [variable, base, table, get_int_constant(I64, len(pairs))])


def _get_relocation_loop(module: Module, *, is_atomic: bool) -> Function:
    """Return a function of `(words, base, table, length)`, defining it if necessary.

    It sets `words[index] = base + offset` for each pair `(index, offset)` in `table`.
    """
    parameter_types = [_GLOBAL_POINTER_TYPE, I64, get_pointer_type(SPIR_SPACES[CONSTANT]), I64]
    name = "irtools.relocate." + ("atomic" if is_atomic else "store")
    function = module.declare_function(name, VOID, parameter_types, ("noinline",))
    if function.is_defined:
        return function
    words, base, table, length = function.parameters
    builder, entry_block, loop_block, exit_block = Builder(module), Block(), Block(), Block()
    table_index = builder.emit("phi", I64, [get_null_value(I64), entry_block])
    pair = builder.gep(table, I64, table_index)
    word = builder.gep(words, I64, builder.load(I64, pair))
    address = builder.binary("add", base, builder.load(I64, builder.gep(pair, I64, 1)))
    if is_atomic:
        call_primitive(builder, "atomic_cmpxchg", I64, [word, _PLACEHOLDER, address])
    else:
        builder.store(address, word, flags=("volatile",))
    next_index = builder.binary("add", table_index, get_int_constant(I64, 2))
    table_index.operands += [next_index, loop_block]
    builder.emit("br", VOID, [builder.compare("ult", next_index, length), loop_block, exit_block])
    entry_block.instructions = [Instruction("br", VOID, [loop_block])]
    loop_block.instructions = builder.instructions
    exit_block.instructions = [Instruction("ret", VOID, [])]
    function.blocks, function.linkage = [entry_block, loop_block, exit_block], "internal"
    return function
