"""irtools watch"""

import argparse
import os
from collections.abc import Iterator
from contextlib import closing, suppress

lazy from watchfiles import watch

from irtools.cli import build, preview
from irtools.diagnostics import Error
from irtools.workers.pool import POOL, get_core_count
lazy from irtools.scons.workspace.workspace import PREVIEW_TARGET, Workspace

_DEBOUNCE_MILLISECONDS = 2  # an editor's write and rename arrive within this interval
_POLL_MILLISECONDS = 500  # detects changes without events, such as a new input directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    build.add_arguments(parser)
    parser.add_argument(
        "--preview",
        nargs="?",
        type=preview.parse_png_path,
        const="preview.png",
        metavar="PNG",
        help="also render a preview to this file on every save (default: %(const)s)",
    )


def _watch_inputs(workspace: Workspace) -> Iterator[None]:
    """Yield whenever an input file of `workspace` may have changed."""
    while True:
        directories = workspace.get_input_directories()
        events = watch(
            *directories,
            watch_filter=None,
            step=_DEBOUNCE_MILLISECONDS,
            rust_timeout=_POLL_MILLISECONDS,
            yield_on_timeout=True,
            recursive=False,
            ignore_permission_denied=True,
        )
        with suppress(FileNotFoundError), closing(events):
            for changes in events:
                # Ignore events for dotfiles, which the build itself writes.
                if changes and all(os.path.basename(path)[0] == "." for _, path in changes):
                    continue
                yield
                if workspace.get_input_directories() != directories:
                    break


def run_command(options: argparse.Namespace) -> int:
    if options.preview and preview.is_special_file(options.preview):
        message = "`watch --preview` needs a regular file, which it replaces on every save"
        raise Error("file", message, file=options.preview, help="pass the path of a new .png file")
    POOL.start_workers(get_core_count())
    workspace, reporter = build.open_workspace(options, options.preview or "")
    targets = list(options.target)
    if targets and options.preview:  # an empty list selects every target, and the preview
        targets.append(PREVIEW_TARGET)
    reporter.report_result(workspace.build(targets))
    for _ in _watch_inputs(workspace):
        reporter.reset_timer()
        if result := workspace.build_if_stale(targets):
            reporter.report_result(result)
    return 0
