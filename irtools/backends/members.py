"""Splits each overridable definition off a unit, into a member that the link may select.

The unit then imports the symbol, so back ends see only external and internal linkage.
"""

import hashlib
from typing import NamedTuple

from irtools.backends.unit import Binding, MemberDescription, get_inline_name
from irtools.ir.cfg import traverse_postorder
from irtools.ir.data_layout import get_alloc_size, get_base_and_offset, serialise_constant
from irtools.ir.model import Function, GlobalValue, GlobalVariable, Module, get_referenced_globals
from irtools.ir.text.parser import parse_module
from irtools.ir.text.printer import print_module
from irtools.ir.types import I8, get_array_type
from irtools.ir.values import is_null_or_undef
from irtools.passes.linkage import (
    DEFINED_FLAG_SUFFIX,
    IMPORT_SUFFIX,
    OVERRIDABLE_LINKAGES,
    PRESENT_SUFFIX,
    clone_declaration,
)
from irtools.passes.pointers import PRIVATE_CLONE_SUFFIX

type _ReferenceGraph = dict[GlobalValue, list[GlobalValue]]

_BINDINGS_BY_LINKAGE: dict[str, Binding] = {
    "common": "common",
    "weak": "weak",
    "weak_odr": "weak",
    "linkonce_odr": "inline",
    "linkonce": "absent",
}
_GUARD_VARIABLE_PREFIX = "_ZGV"
# x86-64 aligns an array to 16 bytes and other ABIs to less, and any definition may be selected.
_MIN_ALIGNMENT = 16


class Member(NamedTuple):
    module: Module
    description: MemberDescription


def split_members(module: Module) -> tuple[Module, list[Member]]:
    """Return `module` without its overridable definitions, and a member for each.

    `module` itself is modified, and must not be used afterwards.
    """
    descriptions = {
        symbol: _describe_member(symbol, module)
        for symbol in module.symbols.values()
        if _is_overridable(symbol)
    }
    if not descriptions:
        return module, []
    groups: list[list[GlobalValue]] = []
    for symbol, description in descriptions.items():
        clone = module.get_function(symbol.name + PRIVATE_CLONE_SUFFIX)
        groups.append([symbol, clone] if clone and not clone.is_internal else [symbol])
        symbol.linkage = "external"
        if isinstance(symbol, GlobalVariable):
            symbol.align = description.alignment
        if description.binding == "inline":
            symbol.name = get_inline_name(symbol.name, description.digest or "")
    symbols = list(module.symbols.values())
    for symbol in symbols:
        symbol.name = symbol.name.replace(IMPORT_SUFFIX, "").removesuffix(PRESENT_SUFFIX)
    member_symbols = {symbol for group in groups for symbol in group}
    roots = [s for s in symbols if s.is_defined and not s.is_internal and s not in member_symbols]
    references = {symbol: get_referenced_globals(symbol) for symbol in symbols}
    unit_name = module.name.partition("unit:")[2]
    roots += _promote_shared_variables([roots, *groups], references, unit_name)
    members = [
        Member(
            _extract_module(module, group, references, f"{module.name}/{group[0].name}"),
            description,
        )
        for group, description in zip(groups, descriptions.values(), strict=True)
    ]
    return _extract_module(module, roots, references, module.name), members


def _is_overridable(symbol: GlobalValue) -> bool:
    return symbol.linkage in OVERRIDABLE_LINKAGES and symbol.is_defined


def _get_binding(symbol: GlobalValue) -> Binding:
    if (
        isinstance(symbol, GlobalVariable)
        and symbol.linkage.endswith("_odr")
        and "externally_initialized" in symbol.qualifiers
    ):
        return "modified"  # by a global constructor
    if symbol.name.endswith(PRESENT_SUFFIX):
        return "present"
    return _BINDINGS_BY_LINKAGE[symbol.linkage]


def _describe_member(symbol: GlobalValue, module: Module) -> MemberDescription:
    name = symbol.name.removesuffix(PRESENT_SUFFIX)
    description = MemberDescription(name, _get_binding(symbol))
    if symbol.name.endswith(PRESENT_SUFFIX):
        description.condition = name.removesuffix(DEFINED_FLAG_SUFFIX)
    if isinstance(symbol, GlobalVariable):
        description.size = get_alloc_size(symbol.value_type)
        description.alignment = max(symbol.align, _MIN_ALIGNMENT)
        description.is_constant = symbol.is_constant
        description.digest = compute_definition_digest(symbol, module)
    return description


def compute_definition_digest(variable: GlobalVariable, module: Module) -> str:
    """Return a digest that is equal for identical definitions, regardless of their IR types."""

    def find_dependencies(symbol: GlobalValue) -> list[GlobalValue]:
        # An exported pointee is identified by its name alone.
        dependencies = [
            s for s in get_referenced_globals(symbol) if s.is_defined and s.linkage != "external"
        ]
        # The guard of a static local must be shared exactly when that variable is.
        if symbol.name.startswith(_GUARD_VARIABLE_PREFIX):
            guarded_name = "_Z" + symbol.name.removeprefix(_GUARD_VARIABLE_PREFIX)
            if guarded_name in module.symbols:
                dependencies.append(module.symbols[guarded_name])
        return dependencies

    digest = hashlib.sha256()
    roots: list[GlobalValue] = [variable]
    dependencies = traverse_postorder(roots, find_dependencies)
    for symbol in dependencies:
        assert isinstance(symbol, GlobalVariable)
        digest.update(b"%d:" % get_alloc_size(symbol.value_type))
        if symbol.is_internal and not symbol.is_constant:
            digest.update(module.name.encode(errors="surrogateescape"))
        if symbol.initializer and not is_null_or_undef(symbol.initializer):
            data, addresses = serialise_constant(symbol.initializer)
            digest.update(data.rstrip(b"\0"))
            for offset, value in addresses.items():
                address = get_base_and_offset(value)
                assert address
                pointee = address.symbol
                identity = dependencies.index(pointee) if pointee.is_internal else pointee.name
                digest.update(ascii((offset, identity, address.offset)).encode())
    return digest.hexdigest()[:16]


def _find_internal_closure(
    roots: list[GlobalValue], references: _ReferenceGraph
) -> list[GlobalValue]:
    return traverse_postorder(
        roots, lambda symbol: [s for s in references[symbol] if s.is_internal]
    )


def _promote_shared_variables(
    groups: list[list[GlobalValue]], references: _ReferenceGraph, unit_name: str
) -> list[GlobalValue]:
    """Export each internal variable that several `groups` use and that cannot be duplicated."""
    promoted_variables: list[GlobalValue] = []
    # The first group defines the promoted variables, so it also uses their pointees: iterate.
    while True:
        group_indices: dict[GlobalValue, int] = {}
        shared_variables: dict[GlobalValue, None] = {}
        for index, group in enumerate([groups[0] + promoted_variables, *groups[1:]]):
            for symbol in _find_internal_closure(group, references):
                if group_indices.setdefault(symbol, index) != index and _has_significant_address(
                    symbol
                ):
                    shared_variables[symbol] = None
        if not shared_variables:
            return promoted_variables
        for symbol in shared_variables:
            symbol.name, symbol.linkage = f"{symbol.name}.irtools.{unit_name}", "external"
        promoted_variables += shared_variables


def _has_significant_address(symbol: GlobalValue) -> bool:
    return isinstance(symbol, GlobalVariable) and not (
        symbol.is_constant and "unnamed_addr" in symbol.qualifiers
    )


def _extract_module(
    module: Module, roots: list[GlobalValue], references: _ReferenceGraph, name: str
) -> Module:
    """Copy `roots` and the internal symbols they use to a new module, and declare other symbols."""
    part = Module()
    part.name, part.triple, part.data_layout = name, module.triple, module.data_layout
    definitions = _find_internal_closure(roots, references)
    part.symbols = {symbol.name: symbol for symbol in definitions}
    for symbol in definitions:
        for referent in references[symbol]:
            if referent.name not in part.symbols:
                part.symbols[referent.name] = (
                    _make_declaration(referent) if referent.is_defined else referent
                )
    return parse_module(print_module(part))


def _make_declaration(symbol: GlobalValue) -> GlobalValue:
    if isinstance(symbol, Function):
        return clone_declaration(symbol, symbol.name)
    assert isinstance(symbol, GlobalVariable)
    declaration = GlobalVariable(symbol.name, get_array_type(I8, 0), None, "external")
    declaration.type, declaration.is_constant = symbol.type, symbol.is_constant
    return declaration
