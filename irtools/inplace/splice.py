"""Splices a directory of fragments into a host file. Only worker processes call LLVM."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from irtools.diagnostics import Error, suggest_close_match
from irtools.inplace import regions
from irtools.inplace.text import fill_slots, restore_text
from irtools.ir.text import offload_bundle
from irtools.support.files import read_file, write_files_atomically
from irtools.support.identifiers import get_slot_key
from irtools.workers.pool import POOL, get_core_count
lazy from irtools.inplace.fragments import Translation, translate_fragment
lazy from irtools.inplace.sections import Section, read_section, verify_section

_DIRECTORY_HELP = "pass the directory that contains 0.ll, 1.ll and so on"
_BYTE_ORDER_MARK = "\ufeff"


def splice_host(
    fragment_directory: Path, host: Path, output: Path, slot_pattern: str, entry: str
) -> None:
    """Undo any earlier splice of `host`, fill its slots, and write the result to `output`."""
    POOL.preloaded_modules = ["irtools.inplace.fragments", "irtools.steps.neutral_form"]
    POOL.start_workers(get_core_count())
    host_paths = {os.path.realpath(host), os.path.realpath(output)}
    fragments = {
        slot_id: path
        for slot_id, path in _find_fragments(fragment_directory).items()
        if os.path.realpath(path) not in host_paths
    }
    data = read_file(host)
    is_in_place = len(host_paths) == 1
    if is_in_place and not host.is_file():
        message = "the host is not a regular file, so it cannot be spliced in place"
        raise Error("file", message, file=str(host), help="name an output file with -o")
    text = data.decode(errors="surrogateescape")
    if "\0" in text:
        message = "the host must be UTF-8 text to be spliced in place, but it contains NUL bytes"
        raise Error("invalid-ir", message, file=str(host), help="compile it with -S -emit-llvm")
    # A run without fragments is valid only if it undoes an earlier splice.
    if not fragments and not regions.is_spliced(text) and not _is_spliced_file(output):
        message = "there is no .ll or .bc fragment in this directory"
        raise Error("file", message, file=str(fragment_directory), help=_DIRECTORY_HELP)
    byte_order_mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    text = text.removeprefix(byte_order_mark)
    try:
        restored_text = restore_text(text)
    except Error as error:
        raise error.add_context(file=str(host)) from None
    try:
        spliced_text = _splice_text(restored_text, host, fragments, slot_pattern, entry)
    except Error as error:
        report = error.add_context(file=str(host)).report
        if report.file == str(host) and report.line and restored_text != text:
            # Map the line of `restored_text` to the line of the file.
            lines = regions.restore_lines(text)
            report = report._replace(line=lines[min(report.line, len(lines)) - 1].number)
        raise Error.from_report(report) from None
    if is_in_place and read_file(host) != data:
        message = "the host changed during the splice, so it was not overwritten"
        raise Error("changed", message, file=str(host), help="run the command again")
    output_data = (byte_order_mark + spliced_text).encode(errors="surrogateescape")
    write_files_atomically({str(output): output_data}, sync=True)


def _find_fragments(directory: Path) -> dict[str, Path]:
    """Return the .ll and .bc files in `directory`, by slot id."""
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        message = f"cannot list the directory: {error.strerror}"
        raise Error("file", message, file=str(directory), help=_DIRECTORY_HELP) from None
    fragments: dict[str, Path] = {}
    for path in paths:
        if path.suffix.lower() not in (".ll", ".bc") or path.name.startswith("."):
            continue
        slot_id = get_slot_key(path.stem)
        if slot_id in fragments:
            message = f"`{fragments[slot_id].name}` and `{path.name}` both fill slot `{slot_id}`"
            raise Error("setting", message, file=str(directory), help="rename one of them")
        fragments[slot_id] = path
    return fragments


def _is_spliced_file(path: Path) -> bool:
    return path.is_file() and regions.is_spliced(read_file(path).decode(errors="surrogateescape"))


def _run_in_worker[**P, R](
    input_path: Path, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs
) -> R:
    try:
        return POOL.run(function, *args, **kwargs)
    except Error as error:
        raise error.add_context(file=str(input_path)) from None


def _splice_text(
    text: str, host: Path, fragments: dict[str, Path], slot_pattern: str, entry: str
) -> str:
    spans = offload_bundle.find_sections(text)

    def read_span(span: offload_bundle.BundleSection) -> Section:
        section_text = offload_bundle.extract_section(text, span)
        return _run_in_worker(host, read_section, section_text, span.name, slot_pattern)

    def translate_slot(slot_id: str) -> list[Translation]:
        """Return a translation of the fragment for each section that has the slot."""
        path = fragments[slot_id]
        slot_sections = [s.select_slot(slot_id) for s in sections if slot_id in s.slots]
        if not slot_sections:
            slot_ids = [other_id for section in sections for other_id in section.slots]
            message = f"the host has no slot `{slot_pattern.replace('{id}', slot_id)}`"
            help_text = (
                suggest_close_match(slot_id, slot_ids)
                or "name the fragment after a slot's id, or set the pattern with --slots"
            )
            raise Error("no-slot", message, file=str(path), help=help_text)
        for section in slot_sections:
            section.slots[slot_id].record.check_not_optimised(str(host))
        data = read_file(path)
        return _run_in_worker(
            path, translate_fragment, data, slot_id, slot_pattern, entry, slot_sections
        )

    with ThreadPoolExecutor(get_core_count() + 1) as executor:
        sections = list(executor.map(read_span, spans))
        translations = dict(zip(fragments, executor.map(translate_slot, fragments), strict=True))
        module_texts = []
        for span, section in zip(spans, sections, strict=True):
            section_translations = {
                section.slots[slot_id].symbol: remaining_translations.pop(0)
                for slot_id, remaining_translations in translations.items()
                if slot_id in section.slots
            }
            slot_symbols = {slot.symbol for slot in section.slots.values()}
            module_texts.append(
                fill_slots(text[span.start : span.end], section_translations, slot_symbols)
            )
        list(
            executor.map(
                lambda module_text: _run_in_worker(host, verify_section, module_text), module_texts
            )
        )
    for span, module_text in reversed(list(zip(spans, module_texts, strict=True))):
        text = text[: span.start] + module_text + text[span.end :]
    return text
