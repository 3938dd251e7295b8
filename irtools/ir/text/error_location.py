"""Finds the line of a user's file that an error refers to.

Steps discard line numbers, so that a comment rebuilds nothing. An error instead names a function
and a search pattern, which are looked up in the user's IR, or in a source compiled with -g.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from irtools.diagnostics import Diagnostic, Error, ErrorReport, InputLocation
from irtools.ir.demangling import format_symbol
from irtools.ir.mangling import get_base_name
from irtools.ir.values import escape_name, unescape_name

_DEFINITION = re.compile(r'\s*define .*?@("[^"]*"|[-\w.$]+)\(')
_MAX_EXCERPT_LENGTH = 160


class _Location(NamedTuple):
    file: str
    line: int
    function: str


def _get_enclosing_functions(lines: list[str]) -> list[str]:
    """Return the name of the function that contains each line, or "" outside functions."""
    functions, function = [], ""
    for line in lines:
        if match := _DEFINITION.match(line):
            function = unescape_name(match[1])
        functions.append(function)
        if line.startswith("}"):
            function = ""
    return functions


def _find_ir_line(lines: list[str], functions: list[str], report: ErrorReport) -> int | None:
    alternatives = [
        re.escape(text) + (r"(?![\w.])" if text.startswith("@") else "")
        for text in report.search_pattern.split("|")
    ]
    pattern, function = re.compile("|".join(alternatives)), report.function
    matches = []
    if report.search_pattern:
        matches = [
            index for index, line in enumerate(lines) if pattern.search(line.partition(";")[0])
        ]
        matches.sort(key=lambda index: "!dbg" not in lines[index])  # an alloca has no location
    # The construct may have been inlined from another function than the one that the error names.
    for candidates in (
        [index for index in matches if function and functions[index] == function],
        [index for index in matches if functions[index]],
        matches,
        [index for index, name in enumerate(functions) if name and name == function],
        [
            index
            for index, line in enumerate(lines)
            if function and f"@{escape_name(function)}(" in line
        ],
    ):
        if candidates:
            return candidates[0]
    return None


def _get_debug_location(ir_text: str, ir_line: str) -> tuple[str, int] | None:
    reference = re.search(r"!dbg (!\d+)", ir_line)
    line_number = 0
    while reference and (node := re.search(rf"^{reference[1]} = (.*)", ir_text, re.MULTILINE)):
        if match := re.search(r"\bline: (\d+)", node[1]):
            line_number = line_number or int(match[1])
        if match := re.search(r'filename: ("[^"]*"), directory: ("[^"]*")', node[1]):
            return str(Path(unescape_name(match[2]), unescape_name(match[1]))), line_number
        reference = re.search(r"\bfile: (!\d+)", node[1]) or re.search(
            r"\b(?:scope|var): (!\d+)", node[1]
        )
    return None


def _search_location(
    report: ErrorReport, file: str, compile_with_debug_info: Callable[[], bytes] | None
) -> _Location:
    data = compile_with_debug_info() if compile_with_debug_info else Path(file).read_bytes()
    text = data.decode(errors="replace")
    lines = [] if "\0" in text else text.split("\n")
    functions = _get_enclosing_functions(lines)
    index = _find_ir_line(lines, functions, report)
    if index is None:
        return _Location(file, 0, report.function)
    function = functions[index] or report.function
    if not compile_with_debug_info:
        return _Location(file, index + 1, function)
    return _Location(*(_get_debug_location(text, lines[index]) or (file, 0)), function)


def _read_excerpt(file: str, line_number: int) -> tuple[str, ...]:
    with suppress(OSError, IndexError):
        lines = Path(file).read_bytes().decode("utf-8-sig", "replace").split("\n")
        return (f"{line_number} | {lines[line_number - 1].strip()[:_MAX_EXCERPT_LENGTH]}",)
    return ()


def locate_error(
    report: ErrorReport,
    compile_with_debug_info: Callable[[], bytes] | None = None,
    format_location: Callable[[InputLocation], str] | None = None,
) -> Diagnostic:
    """Return `report` as a diagnostic, with its line, an excerpt and the function's name."""
    file = report.file if isinstance(report.file, str) else ""
    location = _Location(file, report.line, report.function)
    if not report.line and (report.function or report.search_pattern):
        with suppress(OSError, Error):
            location = _search_location(report, file, compile_with_debug_info)
    function_name = format_symbol(location.function)
    diagnostic = report.render(function_name, format_location)
    excerpt: tuple[str, ...] = ()
    if location.line and report.code != "compile":  # clang prints its own excerpt
        excerpt = _read_excerpt(location.file, location.line)
    return diagnostic._replace(
        file=location.file,
        line=location.line,
        notes=(*excerpt, *diagnostic.notes),
        function=get_base_name(location.function.removeprefix("__clang_ocl_kern_imp_")),
    )
