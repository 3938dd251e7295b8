"""Reads a user's textual IR or bitcode into the IR model."""

import re

from irtools.diagnostics import Error
from irtools.ir.model import Module, Origin
from irtools.ir.text import offload_bundle
from irtools.ir.text.parser import parse_module
from irtools.toolchain import llvm
lazy from irtools.ir import bitcode

_NON_UTF8_BYTE = re.compile("[\udc80-\udcff]")
# Older syntax that LLVM 22 rejects: `inrange` GEP indices, and a DWARF calling convention.
_LEGACY_SYNTAX = {"inrange i": "i", "DW_CC_LLVM_OpenCLKernel": "DW_CC_LLVM_DeviceKernel"}
_LEGACY_SYNTAX_OR_STRING = re.compile(rf'"[^"]*"|;.*|(?<= )(?:{"|".join(_LEGACY_SYNTAX)})')
_PRODUCER = re.compile(r'= !\{!"[^"]*?(clang|rustc) version ')
_THUNK = re.compile("@_ZT[hvc]")
_INLINED_NAME = re.compile(r'\.(?:i\d*"? = |i\d*"?:  |exit\d*"?:  )')


def decode_ir_text(data: bytes) -> str:
    """Decode `data` to textual IR that LLVM 22 parses, preserving the line numbers."""
    if b"\0" in data:
        raise Error(
            "invalid-ir",
            "the file is neither UTF-8 text nor bitcode: it has NUL bytes, as UTF-16 and UTF-32 do",
            line=data.count(b"\n", 0, data.index(b"\0")) + 1,
            help="save textual IR as UTF-8",
        )
    text = data.decode("utf-8-sig", "surrogateescape")
    if not text.isascii():
        # IR is a byte stream. An escape denotes the same byte in a string or a name.
        text = _NON_UTF8_BYTE.sub(lambda match: f"\\{ord(match[0]) & 0xFF:02X}", text)
    if any(syntax in text for syntax in _LEGACY_SYNTAX):
        text = _LEGACY_SYNTAX_OR_STRING.sub(
            lambda match: _LEGACY_SYNTAX.get(match[0], match[0]), text
        )
    return text


def read_module(data: bytes) -> Module:
    source: str | bytes = data
    if not llvm.is_bitcode(data):
        source = offload_bundle.extract_device_module(decode_ir_text(data))
    try:
        text = llvm.canonicalise_ir(source)
    except UnicodeDecodeError as error:  # LLVM does not escape the triple, or names in its errors
        output_lines = error.object.decode(errors="backslashreplace").split("\n")
        line = output_lines[error.object.count(b"\n", 0, error.start)]
        raise Error("invalid-ir", f"a name in this line is not UTF-8: {line}") from None
    module = parse_module(text)
    module.origin = _detect_origin(text)
    if isinstance(source, bytes) and module.triple.startswith("x86_64"):
        # LLVM adds `i128:128` to the layout of older x86 bitcode, which moves struct fields.
        module.data_layout = bitcode.find_data_layout(source) or module.data_layout
    return module


def _detect_origin(text: str) -> Origin:
    match = _PRODUCER.search(text, max(text.find("\n!llvm.ident = "), 0))
    producer = match[1] if match else ""
    if producer == "rustc" and " noundef " not in text:  # rustc emits it only above -O0
        producer = "rustc -O0"
    # In unoptimised IR, only C++ thunks have tail calls.
    has_tail_calls = " tail call " in text and not _THUNK.search(text)
    return Origin(
        producer,
        has_optimiser_marks=has_tail_calls or " local_unnamed_addr" in text,
        has_inlined_names=bool(_INLINED_NAME.search(text)),
        has_address_spaces="addrspace(" in text,
    )
