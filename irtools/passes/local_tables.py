"""Moves constant tables of local-memory addresses into local memory.

Such an address may differ between work-groups, so no initializer can hold it. Each function that
uses a table fills it on entry. Every work-item stores the same values, so none needs a barrier.
"""

from irtools.diagnostics import Error
from irtools.ir.builder import Builder
from irtools.ir.cfg import traverse_postorder
from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.demangling import format_symbol
from irtools.ir.model import (
    Function,
    GlobalValue,
    GlobalVariable,
    Instruction,
    Module,
    get_referenced_globals,
)
from irtools.ir.types import I8, I64, PTR
from irtools.ir.values import ConstantExpr, Value, get_constant_elements, parse_scalar_constant
from irtools.passes.device import LOCAL

_DERIVING_OPCODES = ("getelementptr", "phi", "select", "freeze")


def move_local_address_tables(module: Module) -> None:
    """Replace each table with a local copy. `module` must be legal, with unlowered pointers."""
    local_variables: list[GlobalValue] = [v for v in module.variables if v.address_space == LOCAL]
    if not local_variables:
        return
    referrers: dict[GlobalValue, list[GlobalValue]] = {}
    for variable in module.variables:
        for pointee in get_referenced_globals(variable):
            referrers.setdefault(pointee, []).append(variable)
    local_copies: dict[GlobalValue, GlobalVariable] = {}
    for table in traverse_postorder(local_variables, lambda pointee: referrers.get(pointee, ())):
        assert isinstance(table, GlobalVariable)
        if table.address_space == LOCAL:
            continue
        if not table.is_constant or table.linkage == "external":
            raise _make_table_error(table, "it is not both const and static")
        local_copy = GlobalVariable(
            table.name + ".local",
            table.value_type,
            parse_scalar_constant(table.value_type, "undef"),
        )
        local_copy.address_space, local_copy.align = LOCAL, table.align
        local_copies[table] = module.add(local_copy)
    if not local_copies:
        return
    for function in module.definitions:
        _fill_tables(module, function, local_copies)
    for table in local_copies:
        module.remove(table)


def _make_table_error(table: GlobalValue, cause: str) -> Error:
    message = (
        f"the initializer of `{format_symbol(table.name)}` holds an address in local memory, "
        f"which differs between work-groups, and {cause}"
    )
    return Error(
        "unsupported", message, search_pattern=table.ref, help="assign the addresses in the kernel"
    )


def _fill_tables(
    module: Module, function: Function, local_copies: dict[GlobalValue, GlobalVariable]
) -> None:
    def find_tables(symbol: GlobalValue) -> list[GlobalValue]:
        return [table for table in get_referenced_globals(symbol) if table in local_copies]

    builder, tables = Builder(module), traverse_postorder(find_tables(function), find_tables)
    if not tables:
        return
    pointers: dict[Value, Value] = {
        table: builder.addrspacecast(local_copies[table], PTR) for table in tables
    }
    _make_uses_flat(function, [table for table in tables if table.type is not PTR])
    for table in tables:
        assert isinstance(table, GlobalVariable) and table.initializer
        for index, word in enumerate(get_constant_elements(table.initializer)):
            if isinstance(word, ConstantExpr):
                address, type = get_base_and_offset(word), word.operands[0].type
                assert address
                if address.symbol in local_copies and type is not PTR:
                    raise _make_table_error(address.symbol, "another initializer points to it")
                base = builder.addrspacecast(pointers.get(address.symbol, address.symbol), type)
                word = builder.gep(base, I8, address.offset, flags=())
            builder.store(word, builder.gep(local_copies[table], I64, index))
    function.replace_all_uses(pointers)
    builder.prepend_to(function)


def _make_uses_flat(function: Function, tables: list[GlobalValue]) -> None:
    """Retype the pointers derived from `tables`, which were declared in another address space."""
    users = function.build_use_map()
    base_tables: dict[Value, GlobalValue] = {table: table for table in tables}
    derived: list[Value] = [*tables]
    for pointer in derived:  # the loop appends to the list
        for user in users.get(pointer, ()):
            if user.opcode in _DERIVING_OPCODES and user not in base_tables:
                base_tables[user] = base_tables[pointer]
                derived.append(user)
    for pointer in derived:
        for user in users.get(pointer, ()):
            operands = [
                operand for operand in user.operands if operand.type is base_tables[pointer].type
            ]
            is_non_escaping = user.opcode in (*_DERIVING_OPCODES, "load", "icmp", "addrspacecast")
            if not is_non_escaping or not all(operand in base_tables for operand in operands):
                raise _make_table_error(
                    base_tables[pointer], f"its address escapes to `{user.opcode}`"
                )
    for pointer in derived:
        if isinstance(pointer, Instruction):
            pointer.type = PTR
