"""Extracts the file lookups of a translation unit from the output of `clang -E -dI -v`.

clang reports each `#include` and each file that it enters. It reports neither `__has_include`,
`__has_embed` nor `#embed`, so their operands are taken from the text of those files.
"""

import codecs
import hashlib
import os
import re
from typing import NamedTuple

from irtools.toolchain.opencl_macros import BUILTIN_HEADERS, TARGET_MACROS

_INCLUDE_PATTERN = rb'#\w+ ([<"])(.*)[>"] /\* clang -E -dI \*/'
_INCLUDE_LINE = re.compile(rb"\n" + _INCLUDE_PATTERN)
_INCLUDE_OR_MARKER = re.compile(rb"\n(?:" + _INCLUDE_PATTERN + rb'|# \d+ "(.*)" ([12])( 3)?)')
_ABSOLUTE_MARKER = re.compile(rb'(\n# \d+ ")/.*/')
_SEARCH_LIST = re.compile(r"(?s)search starts here:\n(.*)End of search list")
_IGNORED_DIRECTORY = re.compile(r'(?m)^ignoring \w+ directory "(.*)"$')

_LINE_SPLICE = re.compile(rb"(?:\\|\?\?/)[ \t]*\r?\n")
_LITERAL_OR_COMMENT = re.compile(
    rb"""(R"([^\s()\\]*)\((?s:.*?)\)\2"|\b\d[\w']*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
    rb"|(?:include|include_next|embed)[ \t(]*<[^>\n]*>)|//.*|/\*(?s:.*?)\*/"
)
_FEATURE_TEST = re.compile(
    rb"(?:\bdefined[ \t(]*|#[ \t]*(?:(?:el)?ifn?def|define|undef)[ \t]+)__has_\w+"
    rb"|#[ \t]*(?:error|warning|pragma[ \t]+OPENCL)\b.*"
)
_PROBE = re.compile(
    rb"(?:\b__has_(include|embed)(?:_next)?\b[ \t]*\(?|(?:#|%:)[ \t]*(embed)\b)[ \t]*"
    rb'(?:"([^"\n]*)"|<([^>\n]*)>|(\w+)(?=[ \t]*(?:\)|\r?$)))?',
    re.MULTILINE,
)
_DEFINE = re.compile(rb"[ \t]*(?:#|%:)[ \t]*define[ \t]+\w+(\()?")
_DIRECTIVE = re.compile(rb"(?m)^[ \t]*#.*")
_FILE_NAME = re.compile(rb'"([^"\n]+)"|<([^<>\n]+)>|([\w./+-]+\.\w+)')
_PASTED_EXTENSION = re.compile(rb"\bcl_(?:khr_?\w*)?[ \t]*##")
_PREFILTER_SUBSTRINGS = (b"__has_include", b"embed", b"cl_", b"__IMAGE_", b"__FAST_RELAXED")


class Inclusion(NamedTuple):
    """An `#include` that clang executed. Paths are as clang printed them."""

    name: str
    includer: str | None  # the file whose directory is searched first, for a quoted name
    entered_path: str = ""  # empty if the header is missing, or was skipped by its include guard
    is_system: bool = False


class Probe(NamedTuple):
    """An operand of `__has_include`, `__has_embed` or `#embed`."""

    name: str  # a file name, unless `is_macro`
    is_embed: bool
    is_macro: bool = False
    is_in_define: bool = False  # if so, it is evaluated in the file that expands the macro


class FileScan(NamedTuple):
    probes: tuple[Probe, ...] = ()
    has_unknown_probe: bool = False  # whether function-like macros compute an operand
    target_macros: frozenset[str] = frozenset()


def parse_inclusions(output: bytes, source: str) -> list[Inclusion]:
    """Return the inclusions in the preprocessor's `output` for the file `source`.

    The include stack follows the flags of line markers, since `#line` can change their file names.
    """
    inclusions: list[Inclusion] = []
    include_stack = [source]
    for delimiter, name, marker_path, flag, system_flag in _INCLUDE_OR_MARKER.findall(output):
        if delimiter:
            inclusions.append(
                Inclusion(os.fsdecode(name), include_stack[-1] if delimiter == b'"' else None)
            )
        elif flag == b"2":  # returning to the includer
            if len(include_stack) > 1:
                include_stack.pop()
        else:
            path = os.fsdecode(codecs.escape_decode(marker_path)[0])
            include_stack.append(path)
            if path not in ("<built-in>", "<command line>"):
                has_directive = inclusions and not inclusions[-1].entered_path
                inclusion = inclusions.pop() if has_directive else Inclusion("", None)
                is_system = bool(system_flag) or os.path.basename(path) in BUILTIN_HEADERS
                inclusions.append(inclusion._replace(entered_path=path, is_system=is_system))
    return inclusions


def parse_search_directories(log: str) -> list[str] | None:
    """Return the include search path in `log`, or None if `log` has no search list.

    The result includes the directories that clang ignored as nonexistent or duplicate.
    """
    if not (search_list := _SEARCH_LIST.search(log)):
        return None
    directories = [line[1:] for line in search_list[1].split("\n") if line.startswith(" ")]
    return [*directories, *_IGNORED_DIRECTORY.findall(log)]


def strip_inclusions(output: bytes) -> bytes:
    return _INCLUDE_LINE.sub(b"\n", output)


def hash_preprocessed_text(text: bytes) -> str:
    """Hash `text` without the directories of absolute paths, which only system headers have."""
    return hashlib.sha256(_ABSOLUTE_MARKER.sub(rb"\1", text)).hexdigest()[:32]


def scan_file(text: bytes, *, is_system: bool) -> FileScan:
    """Find the probes and target macros in `text`, including those in skipped conditionals."""
    text = _LINE_SPLICE.sub(b"", text)
    if not any(substring in text for substring in _PREFILTER_SUBSTRINGS):
        return FileScan()
    text = _FEATURE_TEST.sub(b"", _LITERAL_OR_COMMENT.sub(lambda match: match[1] or b" ", text))
    probes = []
    has_unknown_probe = False
    for match in _PROBE.finditer(text):
        operator, directive, quoted_name, angled_name, macro = match.groups()
        define_match = _DEFINE.match(text, text.rfind(b"\n", 0, match.start()) + 1)
        # In a definition, parameters and macros are substituted between angle brackets too.
        is_substituted = (
            define_match
            and not quoted_name
            and (define_match[1] or (angled_name and not is_system))
        )
        name = quoted_name or angled_name or macro
        if is_substituted or not name:
            has_unknown_probe = True
        else:
            is_embed = (operator or directive) == b"embed"
            probes.append(Probe(os.fsdecode(name), is_embed, bool(macro), bool(define_match)))
    has_token_pasting = _PASTED_EXTENSION.search(text)
    macros = [
        macro
        for macro in TARGET_MACROS
        if macro.encode() in text or (has_token_pasting and macro.startswith("cl_"))
    ]
    return FileScan(tuple(probes), has_unknown_probe, frozenset(macros))


def resolve_macro_operand(definitions: bytes, macro: str) -> list[str] | None:
    """Return the file names that `macro` has in `-E -dD` output, or None if one is computed."""

    def find_bodies(name: bytes) -> list[bytes]:
        return re.findall(rb"\n#define " + re.escape(name) + rb"\b ?(.*)", definitions)

    names = []
    macros = [os.fsencode(macro)]
    for macro_name in macros:  # a worklist: the loop appends to it
        for body in find_bodies(macro_name):
            if re.fullmatch(rb"\w*", body):
                if body and body not in macros:
                    macros.append(body)
            elif re.fullmatch(rb'"[^"]*"', body) or (
                re.fullmatch(rb"<[^<>\s]*>", body)
                and not any(map(find_bodies, re.findall(rb"\w+", body)))
            ):
                names.append(os.fsdecode(body[1:-1]))
            else:
                return None
    return names


def find_file_names(text: bytes) -> list[str]:
    """Return every token that could be a file name in the directives of `text`."""
    directives = b"\n".join(_DIRECTIVE.findall(_LINE_SPLICE.sub(b"", text)))
    return [os.fsdecode(b"".join(groups)) for groups in _FILE_NAME.findall(directives)]
