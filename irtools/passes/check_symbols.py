"""Rejects the symbols whose meaning the IR model cannot represent."""

from irtools.diagnostics import TARGET, Error
from irtools.ir.cfg import traverse_postorder
from irtools.ir.demangling import format_symbol
from irtools.ir.model import GlobalValue, Module, get_referenced_globals
from irtools.ir.types import METADATA, PointerType
from irtools.ir.values import Value, is_null_or_undef
from irtools.passes.float_environment import CONSTRAINED_INTRINSIC_PREFIX

_DISCARDABLE_LINKAGES = ("internal", "private", "linkonce", "linkonce_odr", "available_externally")


def check_symbols(module: Module) -> None:
    """Reject unsupported constructs, except on unused symbols that a linker would discard."""
    constructs = module.unsupported | {
        function: "a `metadata` operand"
        for function in module.declarations
        if METADATA in function.signature.parameters
        and not function.name.startswith(CONSTRAINED_INTRINSIC_PREFIX)
    }
    if constructs:
        roots = [
            symbol
            for symbol in module.symbols.values()
            if symbol.is_defined and symbol.linkage not in _DISCARDABLE_LINKAGES
        ]
        for symbol in traverse_postorder(roots, get_referenced_globals):
            if symbol in constructs:
                name = format_symbol(symbol.name)
                message = t"`{name}` has {constructs[symbol]}, which is not supported on {TARGET}"
                raise Error("unsupported", message, search_pattern=symbol.ref)
    if module.aliases:
        _check_alias_addresses(module)


def _check_alias_addresses(module: Module) -> None:
    """Reject comparing a function alias with its aliasee: the alias is a clone, so they differ."""
    address_taken: set[Value] = {
        symbol for variable in module.variables for symbol in get_referenced_globals(variable)
    }
    has_pointer_comparison = False
    for function in module.definitions:
        for instruction in function.instructions():
            operands = instruction.arguments if instruction.callee else instruction.operands
            address_taken.update(
                [operand for operand in operands if isinstance(operand, GlobalValue)]
            )
            if instruction.opcode == "icmp" and isinstance(operands[0].type, PointerType):
                has_pointer_comparison |= not any(map(is_null_or_undef, operands))
    for name, (_, target) in module.aliases.items():
        alias = module.get_function(name)
        has_significant_address = alias and "unnamed_addr" not in alias.attributes
        if has_significant_address and has_pointer_comparison and {alias, target} <= address_taken:
            raise Error(
                "unsupported",
                f"the address of the alias `{format_symbol(name)}` may be compared with "
                "its aliasee's, which is not supported",
                search_pattern=" alias ",
                help="take the address of only one of them",
            )
