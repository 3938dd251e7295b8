"""The stages of unit emission that all back ends share."""

from collections.abc import Callable

from msgspec.structs import replace

from irtools.backends.base import Backend
from irtools.backends.kernels import describe_kernel
from irtools.backends.members import compute_definition_digest, split_members
from irtools.backends.unit import DATA_SIGNATURE_PREFIX, Unit, UnitHeader
from irtools.ir.cfg import traverse_postorder
from irtools.ir.data_layout import get_alloc_size
from irtools.ir.model import Function, GlobalValue, GlobalVariable, Module, get_referenced_globals
from irtools.passes.analysis.signatures import SIGNATURE_ATTRIBUTE
from irtools.passes.device import LOCAL
from irtools.passes.legalise.check import CheckLegal
from irtools.support.identifiers import make_identifier
from irtools.toolchain import llvm


def emit_unit(module: Module, backend: Backend, ir_digest: str) -> Unit:
    device = backend.get_device()
    CheckLegal(device).apply(module)

    def compile_part(part: Module, header: UnitHeader) -> Unit:
        header.backend, header.llvm_version = backend.options.backend, llvm.LLVM_VERSION
        header.kernels = [describe_kernel(kernel, device) for kernel in part.kernels]
        header.local_variables = _describe_local_variables(part, device.address_spaces[LOCAL])
        return backend.emit_unit(part, header)

    unit = build_unit(module, compile_part)
    unit.header.ir_digest = ir_digest
    # The support unit is built before members are selected.
    required_symbols = [
        name for part in (unit, *unit.members) for name in part.header.required_symbols
    ]
    unit.header.required_symbols = list(dict.fromkeys(required_symbols))
    return unit


def build_unit(module: Module, compile_part: Callable[[Module, UnitHeader], Unit]) -> Unit:
    """Split `module`, and call `compile_part` with the remainder and with each member."""
    digests = {
        variable.name: compute_definition_digest(variable, module)
        for variable in module.variables
        if variable.is_defined and variable.linkage == "external"
    }
    remainder, members = split_members(module)
    unit = compile_part(
        remainder, replace(describe_interface(remainder), definition_digests=digests)
    )
    unit.members = tuple(
        compile_part(part, replace(describe_interface(part), member=description))
        for part, description in members
    )
    return unit


def _describe_local_variables(
    module: Module, local_space: int
) -> dict[str, dict[str, tuple[int, int]]]:
    """Return the size and alignment of each local variable that each exported function reaches."""
    if not any(variable.address_space == local_space for variable in module.variables):
        return {}
    return {
        function.name: {
            symbol.name: (get_alloc_size(symbol.value_type), symbol.align or 1)
            for symbol in traverse_postorder(
                get_referenced_globals(function), get_referenced_globals
            )
            if isinstance(symbol, GlobalVariable) and symbol.address_space == local_space
        }
        for function in module.definitions
        if not function.is_internal
    }


def _get_signature(symbol: GlobalValue) -> str:
    """Return the link signature of `symbol`, or "" if units do not share it."""
    if symbol.is_internal:
        return ""
    if isinstance(symbol, GlobalVariable):
        return f"{DATA_SIGNATURE_PREFIX}{symbol.address_space}"
    assert isinstance(symbol, Function)
    return symbol.get_attribute(SIGNATURE_ATTRIBUTE)


def describe_interface(module: Module) -> UnitHeader:
    """Return a header with the imports and exports of `module`, and the calls between them."""
    header = UnitHeader(module.name.partition("unit:")[2])
    for symbol in module.symbols.values():
        if signature := _get_signature(symbol):
            signatures = header.exports if symbol.is_defined else header.imports
            signatures[symbol.name] = signature
    if not header.imports:
        return header
    reachable_imports: dict[GlobalValue, dict[str, None]] = {}
    references = {symbol: get_referenced_globals(symbol) for symbol in module.symbols.values()}
    for symbol in traverse_postorder(references, references.__getitem__):
        reachable_imports[symbol] = {symbol.name: None} if symbol.name in header.imports else {}
        for referent in references[symbol]:
            reachable_imports[symbol] |= reachable_imports.get(referent, {})
        if reachable_imports[symbol] and symbol.name in header.exports:
            header.calls[symbol.name] = list(reachable_imports[symbol])
    # Some formats must declare an import before an initializer holds its address.
    pointee_names = {
        pointee.name: None
        for variable in module.variables
        for pointee in references[variable]
        if not pointee.is_defined
    }
    header.pointees = list(pointee_names)
    return header


def make_names_unique(
    module: Module, unit_name: str, mangle_external: Callable[[str], str] = make_identifier
) -> None:
    """Rename symbols for formats that link by name, so that internal names differ between units.

    `mangle_external` converts the name of each import and export, except those of kernels.
    """
    for symbol in list(module.symbols.values()):
        if symbol.is_internal:
            symbol.name = make_identifier(symbol.name, unit_name + "/")
        elif _get_signature(symbol) and not (isinstance(symbol, Function) and symbol.is_kernel):
            symbol.name = mangle_external(symbol.name)
    module.symbols = {symbol.name: symbol for symbol in module.symbols.values()}
