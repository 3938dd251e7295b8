"""Workarounds for initializers that are valid in PTX but that LLVM's NVPTX back end cannot emit."""

import re

from irtools.ir.cfg import traverse_postorder
from irtools.ir.model import GlobalValue, GlobalVariable, Module, get_referenced_globals
from irtools.ir.values import Value, map_constant

_FORWARD_SUFFIX = "$forward"  # no other symbol name contains `$`
_FORWARD_DECLARATION = re.compile(rb"^\.extern [^;]*\$forward\b[^;]*;\n", re.MULTILINE)
_ADDRESS_TABLE = re.compile(rb"^(?:\.visible )?\.global [^=;]*\.u64 [^=;]*= .*", re.MULTILINE)
_NEGATIVE_OFFSET = re.compile(rb"(?<=[\w)])-")


def break_cycles(module: Module) -> list[str]:
    """Replace each back edge between initializers with a reference to a placeholder.

    Return the names of the variables that need a forward declaration.
    """
    pointees: dict[GlobalValue, list[GlobalValue]] = {
        variable: get_referenced_globals(variable) for variable in module.variables
    }
    placeholders: dict[GlobalValue, GlobalVariable] = {}
    forward_names: dict[str, None] = {}
    emitted: set[GlobalValue] = set()
    for variable in traverse_postorder(pointees, pointees.__getitem__):
        assert isinstance(variable, GlobalVariable)
        replacements: dict[Value, Value] = {}
        for pointee in pointees[variable]:
            if pointee in emitted:
                continue
            if pointee not in placeholders:
                name = pointee.name + _FORWARD_SUFFIX
                placeholders[pointee] = module.add(
                    GlobalVariable(name, variable.value_type, None, "external")
                )
                placeholders[pointee].type = pointee.type
            replacements[pointee] = placeholders[pointee]
            if pointee is not variable:  # only a .visible variable can be forward-declared
                pointee.linkage = "external"
                forward_names[pointee.name] = None
        if replacements:
            _replace_pointees(variable, replacements)
        emitted.add(variable)
    return list(forward_names)


def _replace_pointees(variable: GlobalVariable, replacements: dict[Value, Value]) -> None:
    assert variable.initializer
    variable.initializer = map_constant(
        variable.initializer, lambda value: replacements.get(value, value)
    )


def repair_initializers(ptx: bytes, forward_names: list[str]) -> bytes:
    """Undo `break_cycles` in `ptx`, and write negative offsets as `+-4`, which ptxas can parse."""
    ptx = _FORWARD_DECLARATION.sub(b"", ptx).replace(_FORWARD_SUFFIX.encode(), b"")
    ptx = _ADDRESS_TABLE.sub(lambda table: _NEGATIVE_OFFSET.sub(b"+-", table[0]), ptx)
    declarators = {
        name: declarator
        for declarator, name in re.findall(rb"\.visible (\.global .* (\w+)\[\d+\]) =", ptx)
    }
    # Indent these, because the linker removes unindented .extern declarations of defined symbols.
    declarations = [b"\t.extern %s;\n" % declarators[name.encode()] for name in forward_names]
    directive = b".address_size 64\n"
    return ptx.replace(directive, b"".join([directive, *declarations]), 1)
