"""Reports an error at the user's file from which the failing input derives."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import SCons.Errors
from SCons.Node.FS import File

from irtools.diagnostics import Diagnostic, Error, ErrorReport, InputLocation
from irtools.scons.engine.nodes import StepFile, get_step_info
from irtools.scons.engine.scons_types import Environment, Node
from irtools.scons.engine.session import Session
lazy from irtools.ir.text.error_location import locate_error

_CODES_WITHOUT_FILE = ("target", "missing-tool", "interrupted")


def _shorten_path(path: str) -> str:
    """Make `path` relative if it is under the working directory."""
    directory = os.getcwd()
    return path if directory == os.sep else path.removeprefix(os.path.join(directory, ""))


def _report_diagnostic(session: Session, diagnostic: Diagnostic) -> None:
    session.report_diagnostic(diagnostic._replace(file=_shorten_path(diagnostic.file)))


def report_error(session: Session, error: Error) -> None:
    """Report an error that no step raised."""
    _report_diagnostic(session, locate_error(error.report))


@contextmanager
def report_errors(env: Environment) -> Iterator[None]:
    """Stop SCons, without a traceback, at an error in graph construction."""
    try:
        yield
    except Error as error:
        report_error(Session.from_file_system(env.fs), error)
        raise SCons.Errors.StopError("irtools cannot build this library.") from None


def _get_origin_path(node: Node) -> str:
    info = get_step_info(node)
    origin = info.origin if info else node
    return str(origin.get_abspath()) if isinstance(origin, File) else ""


def report_step_error(session: Session, report: ErrorReport, step_node: StepFile) -> None:
    info = step_node.step_info
    input_nodes = [*info.get_input_nodes(), *(step_node.implicit or ())]

    def locate_in(node: Node, error_report: ErrorReport) -> Diagnostic:
        node_info = get_step_info(node)
        source = node_info and node_info.source
        compile_with_debug_info = source.compile_with_debug_info if source else None
        return locate_error(error_report, compile_with_debug_info, format_location)

    def format_location(location: InputLocation) -> str:
        node = input_nodes[location.input_index]
        lookup = ErrorReport("file", (), _get_origin_path(node), function=location.symbol)
        return _shorten_path(locate_in(node, lookup).location)

    node: Node = step_node
    if not report.target and len(info.targets) == 1:
        report = report._replace(target=next(iter(info.targets)))
    target = info.targets.get(report.target)
    if target and report.target_key in target.key_locations:
        file, line = target.key_locations[report.target_key]
        report = report._replace(file=file, line=line)
    elif isinstance(report.file, InputLocation):
        node = input_nodes[report.file.input_index]
        report = report._replace(file=_get_origin_path(node))
    elif not report.file and report.code not in _CODES_WITHOUT_FILE:
        report = report._replace(file=_get_origin_path(node))
    # An error that several targets share is reported for the first.
    if session.is_first_occurrence(report._replace(target="")):
        diagnostic = locate_in(node, report)
        session.record_dependency(diagnostic.file)  # a header that stopped the scan is not a node
        _report_diagnostic(session, diagnostic)
