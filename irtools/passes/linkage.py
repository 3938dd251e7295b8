"""Maps the linkage of a user's symbols to the linkage of the neutral form.

| linkage       | in a unit, it is                                                             |
|---------------|------------------------------------------------------------------------------|
| weak, common  | a definition that another one may override                                   |
| weak_odr      | an inline variable of the host or a library, which units share by name       |
| linkonce_odr  | an inline variable of a fragment, shared only with identical definitions     |
| linkonce      | the stub for an extern_weak symbol, which any other definition overrides     |
"""

from collections.abc import Iterable, Sequence

from irtools.ir.builder import Builder
from irtools.ir.model import (
    Function,
    GlobalValue,
    GlobalVariable,
    Instruction,
    Module,
    get_referenced_globals,
)
from irtools.ir.types import I1, I8, VOID, get_array_type
from irtools.ir.values import Value, get_int_constant, get_null_value, is_null_or_undef
from irtools.passes.builtins.primitives import get_primitive_name
from irtools.passes.device import LOCAL

OVERRIDABLE_LINKAGES = frozenset(("weak", "common", "weak_odr", "linkonce_odr", "linkonce"))
# These suffixes keep symbol names unique until the module is split into members.
IMPORT_SUFFIX, PRESENT_SUFFIX = ".irtools.import", ".irtools.present"
DEFINED_FLAG_SUFFIX = (
    ".irtools.defined"  # a function that returns whether an extern_weak symbol is defined
)
_INLINE_LINKAGES = ("linkonce_odr", "available_externally")
_DERIVING_OPCODES = ("getelementptr", "addrspacecast", "phi", "select", "freeze")


def normalise_variable_linkage(variable: GlobalVariable) -> None:
    if variable.linkage == "linkonce":
        variable.linkage = "weak"
    elif variable.linkage in _INLINE_LINKAGES:
        has_no_identity = variable.is_constant and "unnamed_addr" in variable.qualifiers
        variable.linkage = "internal" if has_no_identity else "linkonce_odr"
    if variable.address_space == LOCAL and variable.linkage in OVERRIDABLE_LINKAGES:
        variable.linkage = "external"  # a unit cannot import local memory


def normalise_function_linkage(function: Function) -> None:
    """Set the neutral linkage. Inline functions become internal: functions have no address."""
    is_inline = function.linkage in _INLINE_LINKAGES or "__clang_ocl_kern_imp_" in function.name
    if function.is_kernel and function.is_defined:
        function.linkage = "weak" if function.linkage in OVERRIDABLE_LINKAGES else "external"
    elif function.is_defined and (is_inline or function.is_internal):
        function.linkage = "internal"
    elif function.linkage == "linkonce":
        function.linkage = "weak"


def find_interposable_symbols(modules: Sequence[Module]) -> list[str]:
    """Return the weak or inline definitions that another of `modules` declares or may override."""
    module_indices: dict[str, set[int]] = {}
    for index, module in enumerate(modules):
        for symbol in module.symbols.values():
            if not symbol.is_internal and symbol.linkage not in _INLINE_LINKAGES:
                module_indices.setdefault(symbol.name, set()).add(index)
    interposable_names = {
        symbol.name
        for index, module in enumerate(modules)
        for symbol in module.symbols.values()
        if symbol.linkage in OVERRIDABLE_LINKAGES
        and module_indices.get(symbol.name, set()) - {index}
    }
    return sorted(interposable_names)


def export_interposable_symbols(module: Module, names: Iterable[str]) -> None:
    """Prevent `Normalise` from internalising the inline definitions in `names`."""
    for symbol in filter(None, map(module.symbols.get, names)):
        if symbol.linkage == "linkonce_odr":
            symbol.linkage = "weak" if isinstance(symbol, Function) else "weak_odr"


def export_inline_variables(module: Module) -> None:
    """Preserve mutable inline variables, even unused ones, since another unit may declare them."""
    for variable in module.variables:
        if variable.linkage == "linkonce_odr" and not variable.is_constant:
            variable.linkage = "weak_odr"


def internalise_fragment(module: Module) -> None:
    """Internalise every definition, except weak ones and inline variables."""
    for symbol in module.symbols.values():
        if isinstance(symbol, GlobalVariable) and symbol.linkage in ("weak_odr", "linkonce_odr"):
            # The optimiser must keep what a constructor has modified, even if nothing here reads it.
            is_modified = "externally_initialized" in symbol.qualifiers
            symbol.linkage = "weak_odr" if is_modified else "linkonce_odr"
        elif symbol.is_defined and symbol.linkage != "weak":
            symbol.linkage = "internal"


def lower_weak_references(module: Module) -> None:
    """Make the address of an extern_weak symbol depend on a flag that the link defines."""
    symbols = {symbol for symbol in module.symbols.values() if symbol.linkage == "extern_weak"}
    if not symbols:
        return
    for function in module.definitions:
        instructions = [i for i in function.instructions() if not symbols.isdisjoint(i.operands)]
        builder = Builder(module)
        for instruction in instructions:
            _lower_weak_operands(builder, instruction, symbols)
        builder.prepend_to(function)


def _lower_weak_operands(
    builder: Builder, instruction: Instruction, symbols: set[GlobalValue]
) -> None:
    operands = instruction.operands
    for index, symbol in enumerate(operands):
        if not isinstance(symbol, GlobalValue) or symbol not in symbols:
            continue
        is_null_test = instruction.opcode == "icmp" and is_null_or_undef(operands[1 - index])
        if not is_null_test and isinstance(symbol, Function):
            continue
        flag = builder.call_named(symbol.name + DEFINED_FLAG_SUFFIX, I1, (), ("nounwind",))
        if is_null_test:
            operands[index], operands[1 - index] = flag, get_int_constant(I1, 0)
        elif instruction.opcode != "load":
            operands[index] = builder.select(flag, symbol, get_null_value(symbol.type))


def separate_overridable_symbols(module: Module, *, is_fragment: bool) -> None:
    """Prepare the legal `module` for the split into members, which follows pointer lowering."""
    for variable in module.variables:
        if variable.linkage == "extern_weak":
            variable.value_type = get_array_type(I8, 1)
            variable.initializer, variable.linkage = get_null_value(variable.value_type), "linkonce"
    inline_variables = [v for v in module.variables if v.linkage == "linkonce_odr"]
    _internalise_read_only_tables(module, [v for v in inline_variables if v.is_constant])
    if not is_fragment:
        for variable in inline_variables:
            if not variable.is_internal:
                variable.linkage = "weak_odr"
    imports: dict[Value, Value] = {}
    for function in module.functions:
        if function.name.endswith(IMPORT_SUFFIX) or function.name + IMPORT_SUFFIX in module.symbols:
            continue  # already processed: this function runs again after a user's pass
        if function.name.endswith(DEFINED_FLAG_SUFFIX):
            present_flag = module.add(clone_declaration(function, function.name + PRESENT_SUFFIX))
            _define_stub(module, present_flag, get_int_constant(I1, 1))
            _define_stub(module, function, get_int_constant(I1, 0))
        elif function.linkage == "extern_weak":
            _define_stub(module, function, get_null_value(function.return_type))
        elif function.linkage in ("weak", "weak_odr"):
            function.linkage = "weak"
        else:
            continue
        if not function.is_kernel:
            imports[function] = module.add(
                clone_declaration(function, function.name + IMPORT_SUFFIX)
            )
    if imports:
        for function in module.definitions:
            function.replace_all_uses(imports)


def clone_declaration(function: Function, name: str) -> Function:
    declaration = Function(name, function.return_type, [p.copy() for p in function.parameters])
    declaration.is_variadic = function.is_variadic
    declaration.attributes = tuple(a for a in function.attributes if not a.endswith("inline"))
    for parameter in declaration.parameters:
        parameter.attributes, parameter.align = (), 0
    return declaration


def _define_stub(module: Module, function: Function, result: Value) -> None:
    builder = Builder(module)
    builder.ret(None if function.return_type is VOID else result)
    function.blocks, function.linkage = [builder.take_block()], "linkonce"


def _internalise_read_only_tables(module: Module, tables: list[GlobalVariable]) -> None:
    """Internalise each of `tables` whose address is not observed, so that a copy is equivalent."""
    if not tables:
        return
    users: dict[Value, list[Instruction]] = {}
    for function in module.definitions:
        for value, instructions in function.build_use_map().items():
            users.setdefault(value, []).extend(instructions)
    pointees = {
        symbol for variable in module.variables for symbol in get_referenced_globals(variable)
    }
    for table in tables:
        if table not in pointees and _is_only_loaded(table, users):
            table.linkage = "internal"


def _is_only_loaded(variable: GlobalVariable, users: dict[Value, list[Instruction]]) -> bool:
    worklist: list[Value] = [variable]
    visited = set(worklist)
    while worklist:
        pointer = worklist.pop()
        for user in users.get(pointer, ()):
            callee = user.callee
            derived: list[Value] = []
            if user.opcode in _DERIVING_OPCODES:
                derived = [user]
            elif callee and callee.is_internal:
                pairs = zip(callee.parameters, user.arguments, strict=True)
                derived = [parameter for parameter, argument in pairs if argument is pointer]
            elif user.opcode != "load" and get_primitive_name(callee) != "print":
                return False
            worklist += [value for value in derived if value not in visited]
            visited.update(derived)
    return True
