"""`irtools build`, and the options and functions that all commands that run a build share."""

import argparse
import os
from pathlib import Path

from irtools.cli.reporting import DIAGNOSTIC_FORMATS, Reporter
from irtools.support.files import DEFAULT_CACHE_MEGABYTES
from irtools.workers.pool import POOL
lazy from irtools.scons.graph.preview import PreviewRequest
lazy from irtools.scons.workspace.workspace import BuildResult, Workspace


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a positive integer, not `{text}`")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser, *, has_target_option: bool = True) -> None:
    parser.add_argument(
        "file", nargs="?", help="the library file (default: library.yaml or library.yml)"
    )
    if has_target_option:
        parser.add_argument(
            "-t",
            "--target",
            action="append",
            default=[],
            help="build only this target; may be repeated",
        )
    parser.add_argument(
        "-j",
        "--jobs",
        type=parse_positive_integer,
        metavar="N",
        help="run up to N steps in parallel (default: the number of cores)",
    )
    parser.add_argument(
        "-k", "--keep-going", action="store_true", help="continue after a step fails"
    )
    parser.add_argument("-s", "--silent", action="store_true", help="print only errors")
    parser.add_argument("--cache", metavar="DIR", help="cache the steps' outputs in this directory")
    parser.add_argument(
        "--cache-size",
        type=parse_positive_integer,
        default=DEFAULT_CACHE_MEGABYTES,
        metavar="MB",
        help="the size limit of the cache (default: %(default)s)",
    )
    parser.add_argument("--cache-read-only", action="store_true", help="do not write to the cache")
    parser.add_argument(
        "--explain", action="store_true", help="print the reason why each step runs"
    )
    parser.add_argument(
        "--trace", type=Path, metavar="FILE", help="write a trace of the steps, for Perfetto"
    )
    parser.add_argument(
        "--diagnostics",
        choices=DIAGNOSTIC_FORMATS,
        default="text",
        help="the output format of diagnostics (default: %(default)s)",
    )


def open_workspace(
    options: argparse.Namespace, preview_path: str = "", tile_size: int = 0, fragment_id: str = ""
) -> tuple[Workspace, Reporter]:
    reporter = Reporter(options)
    POOL.start_workers()  # the worker starts up while this process imports SCons
    preview = None
    if preview_path:
        preview = PreviewRequest(os.path.abspath(preview_path), tile_size, fragment_id)
    workspace = Workspace(
        options.file,
        jobs=options.jobs,
        cache=options.cache,
        cache_size=options.cache_size,
        cache_read_only=options.cache_read_only,
        preview=preview,
        keep_going=options.keep_going,
        explain=options.explain,
        on_step=reporter.report_step,
        on_diagnostic=reporter.report_diagnostic,
    )
    reporter.get_progress = workspace.get_progress
    return workspace, reporter


def run_build(options: argparse.Namespace) -> BuildResult:
    workspace, reporter = open_workspace(options)
    result = workspace.build(options.target)
    reporter.report_result(result)
    return result


def run_command(options: argparse.Namespace) -> int:
    return 0 if run_build(options).ok else 1
