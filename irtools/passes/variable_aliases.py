"""Lets one file use a variable alias that another file defines.

The reader replaces an alias by its target's address. Another file's declaration of the alias is
replaced in the same way, so only the target is a symbol of the artifact.
"""

from collections.abc import Iterator, Mapping, Sequence

from irtools.diagnostics import Error
from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.demangling import format_symbol
from irtools.ir.model import GlobalVariable, Module
from irtools.ir.types import I8, I64
from irtools.ir.values import ConstantExpr, Value, get_int_constant
from irtools.passes.convert_layout import convert_layout
from irtools.passes.unfold_constants import UnfoldConstants

AliasTable = Mapping[str, tuple[str, int]]  # each alias's target symbol and byte offset


def _find_exported_aliases(module: Module) -> Iterator[tuple[str, GlobalVariable, int]]:
    for name, (linkage, target) in module.aliases.items():
        address = get_base_and_offset(target) if linkage not in ("internal", "private") else None
        if address and isinstance(address.symbol, GlobalVariable):
            yield name, address.symbol, address.offset


def export_alias_targets(module: Module) -> None:
    """Export each internal variable that an exported alias points into."""
    for name, target, _ in _find_exported_aliases(module):
        if target.is_internal:
            module.rename(target, f"{name}.aliasee")
            target.linkage = "external"


def collect_variable_aliases(modules: Sequence[Module]) -> AliasTable:
    """Return the exported variable aliases of `modules`: the host and libraries, not normalised."""
    table: dict[str, tuple[str, int]] = {}
    for module in [module for module in modules if module.aliases]:
        convert_layout(module)
        export_alias_targets(module)
        for name, target, offset in _find_exported_aliases(module):
            symbols = [other_module.symbols.get(name) for other_module in modules]
            if name in table or any(symbol and symbol.is_exported for symbol in symbols):
                message = (
                    f"`{format_symbol(name)}` is a variable alias, and another file defines it too"
                )
                raise Error("duplicate", message, help="define it once, or replace the alias")
            table[name] = target.name, offset
    return table


def import_variable_aliases(module: Module, table: AliasTable) -> None:
    addresses: dict[Value, Value] = {}
    for name, (target_name, offset) in table.items():
        if isinstance(alias := module.symbols.get(name), GlobalVariable) and not alias.is_defined:
            target = module.symbols.get(target_name)
            if target is None:
                target = module.add(GlobalVariable(target_name, I8, None, "external"))
                target.type, target.is_constant = alias.type, alias.is_constant
            operands = [target, get_int_constant(I64, offset)]
            addresses[alias] = ConstantExpr("getelementptr", alias.type, operands, I8)
            module.remove(alias)
    if addresses:
        module.map_operands(lambda value: addresses.get(value, value))
        UnfoldConstants().apply(module)
