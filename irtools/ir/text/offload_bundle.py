"""Textual clang offload bundles: several modules in one file, between marker comments."""

import re
from typing import NamedTuple

from irtools.diagnostics import Error

_MARKER = re.compile(r"^; __CLANG_OFFLOAD_BUNDLE____(START|END)__ ([^\r\n]*)\r?$\n?", re.MULTILINE)


class BundleSection(NamedTuple):
    name: str
    start: int
    end: int


def find_sections(text: str) -> list[BundleSection]:
    """Return the span of each module in `text`. A text without markers is one unnamed section."""
    markers = list(_MARKER.finditer(text)) if "__CLANG_OFFLOAD_BUNDLE__" in text else []
    sections = []
    for index in range(0, len(markers), 2):
        opening, *closing = markers[index : index + 2]
        if opening[1] != "START" or not closing or closing[0].groups() != ("END", opening[2]):
            line = text.count("\n", 0, opening.start()) + 1
            raise Error(
                "bundle",
                f"the START and END markers of bundle section `{opening[2]}` do not match",
                line=line,
            )
        sections.append(BundleSection(opening[2], opening.end(), closing[0].start()))
    return sections or [BundleSection("", 0, len(text))]


def extract_section(text: str, section: BundleSection) -> str:
    """Return the module in `section`, padded with newlines to preserve its line numbers."""
    return "\n" * text.count("\n", 0, section.start) + text[section.start : section.end]


def extract_device_module(text: str) -> str:
    for section in find_sections(text):
        if not section.name.startswith("host-"):
            return extract_section(text, section)
    raise Error("bundle", "the bundle has no device section")
