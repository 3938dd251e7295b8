"""The source languages, and the file suffixes that select them."""

import os
from typing import Literal

from irtools.diagnostics import Error

Language = Literal["c", "c++", "cl"]  # as clang's `-x` names them

_LANGUAGES_BY_SUFFIX: dict[str, Language] = {
    ".c": "c",
    ".cl": "cl",
    ".cpp": "c++",
    ".cc": "c++",
    ".cp": "c++",
    ".cxx": "c++",
    ".c++": "c++",
}
_UNSUPPORTED_SUFFIXES = {
    **dict.fromkeys((".h", ".hh", ".hp", ".hpp", ".hxx", ".h++", ".tcc", ".cuh"), "a header"),
    **dict.fromkeys((".i", ".ii"), "a preprocessed source"),
    **dict.fromkeys((".cppm", ".ccm", ".cxxm", ".c++m", ".ixx"), "a C++ module interface"),
    **dict.fromkeys((".m", ".mm"), "Objective-C"),
    ".clcpp": "C++ for OpenCL",
    ".cu": "CUDA C++",
    ".hip": "HIP",
}
SUFFIX_HELP = "a source is C (.c), C++ (.cpp, .cc, .cp, .cxx, .c++, .C) or OpenCL C (.cl)"


def get_language(path: str) -> Language | None:
    """Return the source language of `path`, or None for IR.

    Suffixes are case-insensitive except for `.C`, which gcc and clang compile as C++.
    """
    suffix = os.path.splitext(path)[1]
    if description := _UNSUPPORTED_SUFFIXES.get(suffix.lower()):
        message = f"the suffix `{suffix}` denotes {description}, which irtools does not compile"
        raise Error("unsupported", message, file=path, help=SUFFIX_HELP)
    return "c++" if suffix == ".C" else _LANGUAGES_BY_SUFFIX.get(suffix.lower())
