"""Formats and parses spliced regions: the original text in comments, then the generated text.

Only text that a splice generated is ever removed. Checksums identify it; they ignore whitespace,
so they survive reformatting.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from irtools.diagnostics import Error
from irtools.ir.text import function_scanner, offload_bundle
from irtools.ir.text.function_scanner import FunctionSpan, GlobalSpan
lazy from irtools.ir.demangling import format_symbol

SYMBOL_PREFIX = "irtools."  # of generated helpers and tables
_BEGIN_MARKER, _END_MARKER = "; irtools splice replaced this:", "; irtools splice: end"
_CHECKSUMS_MARKER = "; irtools splice: checksums"
_CHECKSUMS_PER_LINE = 8
_ORIGINAL_PREFIX = ";| "
_BEGIN_LINE = re.compile(rf"([ \t]*){_BEGIN_MARKER}\s*")
_END_LINE = re.compile(rf"[ \t]*{_END_MARKER}(.*)", re.DOTALL)
_CHECKSUMS_LINE = re.compile(rf"[ \t]*{_CHECKSUMS_MARKER}((?:\s+[0-9a-f]{{8}})+)\s*")
_ORIGINAL_LINE = re.compile(r"[ \t]*;\| ?(.*)", re.DOTALL)
_WRAPPER_LINE = re.compile(
    r'\s*(?:%\.\w+ = |%[\w.]+\.copy = alloca |store .*\.copy\s*$|call .*@"?irtools\.'
    r"|ret (?:void|.* %\.\w+)\s*$|}\s*$|$)"
)
_REMOVED_SENTINEL = "\0"  # a host that contains NUL is rejected


class Line(NamedTuple):
    number: int  # in the spliced host
    text: str


class _Region(NamedTuple):
    original: list[Line]
    user_lines: list[Line]
    declarations: dict[str, Line]  # the generated declarations, by symbol


def is_spliced(text: str) -> bool:
    return "; irtools splice" in text


def format_region(original: str, generated: list[str], newline: str) -> str:
    """Return the text that replaces `original`. `generated` has one item for each symbol."""
    checksums = list(map(_compute_checksum, generated))
    checksum_lines = [
        " ".join([_CHECKSUMS_MARKER, *checksums[start : start + _CHECKSUMS_PER_LINE]])
        for start in range(0, len(checksums), _CHECKSUMS_PER_LINE)
    ]
    commented_original = _ORIGINAL_PREFIX + original.replace("\n", "\n" + _ORIGINAL_PREFIX)
    generated_text = "\n".join([*generated, *checksum_lines, _END_MARKER]).replace("\n", newline)
    return newline.join([_BEGIN_MARKER, commented_original, generated_text])


def _compute_checksum(text: str) -> str:
    tokens = "".join(re.findall(r'"[^"]*"|[^\s"]+', text))
    return hashlib.sha256(tokens.encode(errors="surrogateescape")).hexdigest()[:8]


def restore_lines(text: str) -> list[Line]:
    """Return the lines of `text`, with each region reduced to its original and user-added lines."""
    lines: list[Line] = []
    start = line_count = 0
    for end in [section.end for section in offload_bundle.find_sections(text)] + [len(text)]:
        line_texts = re.findall(r".*\n|.+", text[start:end])
        lines += _restore_module([Line(*pair) for pair in enumerate(line_texts, line_count + 1)])
        start, line_count = end, line_count + len(line_texts)
    return lines


def _restore_module(lines: list[Line]) -> list[Line]:
    restored: list[Line] = []
    declarations: dict[str, Line] = {}
    remaining_lines = iter(lines)
    for line in remaining_lines:
        if _BEGIN_LINE.fullmatch(line.text):
            region = _read_region(line, remaining_lines)
            restored += region.original + region.user_lines
            declarations |= region.declarations
        elif _END_LINE.match(line.text):
            raise _make_marker_error(
                f"the comment `{_BEGIN_MARKER}` is missing above this line", line
            )
        else:
            restored.append(line)
    # The user's additions may rely on a generated declaration, which then becomes part of the host.
    text = "".join(line.text for line in restored) if declarations else ""
    if used_names := function_scanner.find_references(text) & declarations.keys():
        used_names -= {span.name for span in _find_symbols(text)}
        if used_names and not text.endswith("\n"):
            restored[-1] = Line(restored[-1].number, restored[-1].text + "\n")
        restored += sorted(declarations[name] for name in used_names)
    return restored


def _make_marker_error(message: str, line: Line) -> Error:
    help_text = "undo the edit, or compile the host again from its source"
    return Error("invalid-ir", message, line=line.number, help=help_text)


def _read_region(begin: Line, remaining_lines: Iterator[Line]) -> _Region:
    original: list[Line] = []
    body: list[Line] = []
    checksums: set[str] = set()
    has_code, end = False, None
    for line in remaining_lines:
        if (end := _END_LINE.match(line.text)) or _BEGIN_LINE.fullmatch(line.text):
            break
        if not has_code and (match := _ORIGINAL_LINE.match(line.text)):
            original.append(Line(line.number, match[1]))
        elif match := _CHECKSUMS_LINE.fullmatch(line.text):
            checksums.update(match[1].split())
        else:
            body.append(line)
            has_code = has_code or line.text.strip()[:1] not in ("", ";")
    if not end:
        raise _make_marker_error(f"the comment `{_END_MARKER}` is missing below this line", begin)
    if not (slots := _scan_lines(original)):
        raise _make_marker_error(
            "the `;|` comments with the slot's original text are missing", begin
        )
    user_lines, declarations = _remove_generated_text(body, slots[0].name, checksums)
    # The text before and after the original on its first and last lines is on the markers' lines.
    suffix = end[1] if end[1].endswith("\n") or not user_lines else end[1] + "\n"
    original[-1] = Line(original[-1].number, original[-1].text.rstrip("\r\n") + suffix)
    original[0] = Line(original[0].number, begin.text.partition(";")[0] + original[0].text)
    return _Region(original, user_lines, declarations)


def _find_symbols(text: str) -> list[FunctionSpan | GlobalSpan]:
    spans: list[FunctionSpan | GlobalSpan] = [
        *function_scanner.scan_functions(text),
        *function_scanner.find_globals(text),
    ]
    return sorted(spans, key=lambda span: span.start)


def _scan_lines(lines: list[Line]) -> list[FunctionSpan | GlobalSpan]:
    try:
        return _find_symbols("".join(line.text for line in lines))
    except Error as error:
        line = lines[min(error.report.line, len(lines)) - 1]
        raise Error.from_report(error.report._replace(line=line.number)) from None


def _remove_generated_text(
    body: list[Line], slot_name: str, checksums: set[str]
) -> tuple[list[Line], dict[str, Line]]:
    """Return the user's lines in `body`, and the generated declarations."""
    text, spans = "".join(line.text for line in body), _scan_lines(body)
    definitions = [s for s in spans if s.name == slot_name or s.name.startswith(SYMBOL_PREFIX)]
    defined_names = {span.name for span in definitions}
    # A region without checksums is recognised by its symbol names and its structure.
    used_names: set[str] = set()
    if not checksums:
        for span in definitions:
            used_names |= function_scanner.find_references(text[span.start : span.end])
    pieces, declarations, offset, line_index = [], {}, 0, 0
    for span in spans:
        source = text[span.start : span.end]
        if checksums:
            is_generated = _compute_checksum(source) in checksums
        elif span.name in defined_names:
            is_generated = _has_generated_form(source, is_wrapper=span.name == slot_name)
        else:
            is_generated = not span.is_defined and span.name in used_names
        if not is_generated and span.name not in defined_names:
            continue
        line_index += text.count("\n", offset, span.start)
        if not is_generated:
            raise Error(
                "invalid-ir",
                f"`{format_symbol(span.name)}` was generated by `irtools splice` and then edited, "
                "and splicing again would discard the edit",
                line=body[line_index].number,
                help="move the edit to the fragment, and delete this definition from the host",
            )
        if not span.is_defined:
            newline = "\r\n" if body[line_index].text.endswith("\r\n") else "\n"
            declarations[span.name] = Line(body[line_index].number, source + newline)
        line_count = source.count("\n")
        pieces += [
            text[offset : span.start],
            (_REMOVED_SENTINEL + "\n") * line_count,
            _REMOVED_SENTINEL,
        ]
        offset, line_index = span.end, line_index + line_count
    line_texts = re.findall(r".*\n", "".join(pieces) + text[offset:])
    user_lines = [
        Line(line.number, remainder.replace(_REMOVED_SENTINEL, ""))
        for line, remainder in zip(body, line_texts, strict=True)
        if remainder.strip() != _REMOVED_SENTINEL
    ]
    if not any(line.text.strip() for line in user_lines):
        user_lines = []
    return user_lines, declarations


def _has_generated_form(source: str, *, is_wrapper: bool) -> bool:
    """Return whether `source` has no comments and, if `is_wrapper`, only forwards its arguments."""
    if ";" in re.sub(r'"[^"]*"', "", source):
        return False
    return not is_wrapper or all(map(_WRAPPER_LINE.match, source.split("\n")[1:]))
