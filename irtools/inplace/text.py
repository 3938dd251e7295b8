"""Replaces slots in a module's text, and restores their original text."""

import re
from collections.abc import Collection

from irtools.diagnostics import Error
from irtools.inplace import aliases, regions
from irtools.ir.text import function_scanner
from irtools.ir.text.function_scanner import FunctionSpan
from irtools.ir.values import escape_name
lazy from irtools.inplace.fragments import Translation
lazy from irtools.ir.demangling import format_symbol

_ENTRY_CALL = re.compile(r'\bcall\b[^;\n]*@"?irtools\.\w+(?:\.\d+)?\.slot"?\(')
_TRAILING_CODE = re.compile(r"[ \t]*[^;\s]")
# Only these attributes affect a slot's ABI. Others may have been inferred from its default body.
_ABI_ATTRIBUTE = re.compile(
    r"\b(?:byval|sret)\((?:[^()]|\([^()]*\))*\)|\b(?:signext|zeroext|inreg|align \d+)\b"
)
_INFERRED_ATTRIBUTE = re.compile(
    r"\b(?:noundef|nonnull|noalias|extern_weak|align \d+|(?:range|nofpclass|dereferenceable\w*)\([^)]*\)) "
)
_PRESERVED_SUFFIX = re.compile(r'\bcomdat(?:\([^)]*\))?|\bsection "[^"]*"|!(?!dbg )[\w.]+ !\d+')
_STRING_ATTRIBUTE = re.compile(r'"[^"]*"(?:="[^"]*")?')


def restore_text(text: str) -> str:
    """Return `text` as it was before any splice, plus the user's later additions."""
    if not regions.is_spliced(text):
        return text
    return "".join(line.text for line in regions.restore_lines(text))


def fill_slots(
    text: str, translations: dict[str, Translation], slot_symbols: Collection[str]
) -> str:
    """Fill the slots in `translations`, keyed by symbol. `slot_symbols` includes unfilled slots."""
    newline = "\r\n" if "\r\n" in text else "\n"
    attribute_groups = dict(re.findall(r"^[ \t]*attributes (#\d+) = (.*)", text, re.MULTILINE))
    spans = function_scanner.scan_functions(text)
    function_aliases = aliases.find_function_aliases(text)
    replacements = aliases.retarget_aliases(text, function_aliases, translations, slot_symbols)
    pieces, offset = [], 0
    declared_names: set[str] = set()
    for span in sorted(spans + [alias.span for alias in function_aliases], key=lambda s: s.start):
        if translation := translations.get(span.name):
            new_declarations = [
                line
                for name, line in translation.declarations.items()
                if name not in declared_names
            ]
            declared_names.update(translation.declarations)
            generated = [
                _format_wrapper(span, translation, attribute_groups),
                *translation.definitions,
                *new_declarations,
            ]
        elif span.name in replacements:
            generated = replacements[span.name]
        else:
            if span.name in slot_symbols:
                _check_default_body(text, span)
            continue
        pieces += [
            text[offset : span.start],
            regions.format_region(text[span.start : span.end], generated, newline),
            newline if _TRAILING_CODE.match(text, span.end) else "",  # a region ends in a comment
        ]
        offset = span.end
    return "".join([*pieces, text[offset:]])


def _check_default_body(text: str, slot: FunctionSpan) -> None:
    """Reject a `slot` whose default body was lost to a tool that drops comments, like `opt -S`."""
    if _ENTRY_CALL.search(text, slot.start, slot.end):
        raise Error(
            "empty-slot",
            f"slot `{format_symbol(slot.name)}` has no fragment, and still runs an earlier one, "
            "because the comments with its default body were removed",
            help="restore the fragment's file, or compile the host again from its source",
        )


def _find_abi_attributes(parameter: str) -> list[str]:
    attributes: list[str] = _ABI_ATTRIBUTE.findall(re.sub(r"%[\w.]+$", "", parameter))
    if any("(" in attribute for attribute in attributes):  # `align` is ABI only with byval or sret
        return attributes
    return [attribute for attribute in attributes if not attribute.startswith("align")]


def _format_wrapper(
    span: FunctionSpan, translation: Translation, attribute_groups: dict[str, str]
) -> str:
    """Return a definition of the slot that calls `translation.entry`, using the host's types."""
    body: list[str] = []

    def emit_cast(value: str, source_type: str, target_type: str) -> str:
        if source_type == target_type:
            return value
        body.append(f"%.cast{len(body)} = bitcast {source_type} {value} to {target_type}")
        return f"%.cast{len(body) - 1}"

    def emit_alloca(name: str, value_type: str, pointer_type: str) -> tuple[str, str]:
        """Return the type of the alloca, and its address cast to `pointer_type`."""
        alloca_type = "ptr" if pointer_type == "ptr" else value_type + "*"
        body.append(f"{name} = alloca {value_type}, align 128")
        return alloca_type, emit_cast(name, alloca_type, pointer_type)

    parameters, arguments = [], []
    type_pairs = zip(span.parameter_types, translation.parameter_types, strict=False)
    for index, (host_type, entry_type) in enumerate(type_pairs):
        name_match = re.search(r"\s(%[A-Za-z_][\w.]*)$", span.parameters[index])
        name = name_match[1] if name_match else f"%.argument{index}"
        parameters.append(
            " ".join([host_type, *_find_abi_attributes(span.parameters[index]), name])
        )
        if translation.is_indirect[index]:
            alloca_type, argument = emit_alloca(f"{name}.copy", host_type, entry_type)
            body.append(f"store {host_type} {name}, {alloca_type} {name}.copy")
        else:
            argument = emit_cast(name, host_type, entry_type)
        arguments.append(f"{entry_type} {argument}")
    has_indirect_result = translation.is_indirect[-1]
    if has_indirect_result:
        entry_type = translation.parameter_types[-1]
        alloca_type, argument = emit_alloca("%.place", span.return_type, entry_type)
        arguments.append(f"{entry_type} {argument}")
    convention = f"{translation.calling_convention} " if translation.calling_convention else ""
    call = f"call {convention}{translation.return_type} {translation.entry}({', '.join(arguments)})"
    body.append(call if translation.return_type == "void" else f"%.result = {call}")
    if has_indirect_result:
        body.append(f"%.result = load {span.return_type}, {alloca_type} %.place")
        body.append(f"ret {span.return_type} %.result")
    elif span.return_type == "void":
        body.append("ret void")
    else:
        result = emit_cast("%.result", translation.return_type, span.return_type)
        body.append(f"ret {span.return_type} {result}")
    string_attributes = [
        attribute
        for group in re.findall(r"#\d+", span.suffix)
        for attribute in _STRING_ATTRIBUTE.findall(attribute_groups.get(group, ""))
    ]
    suffix = " ".join(
        ["convergent", "nounwind", *string_attributes, *_PRESERVED_SUFFIX.findall(span.suffix)]
    )
    prefix = _INFERRED_ATTRIBUTE.sub("", re.sub(r"![\w.]+ !\d+ ", "", span.prefix))
    signature = f"{span.return_type} @{escape_name(span.name)}({', '.join(parameters)})"
    header = f"define{prefix}{signature} {suffix} {{"
    return "\n".join([header, *["  " + line for line in body], "}"])
