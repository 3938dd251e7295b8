"""irtools preview"""

import argparse
import os
import tempfile

from irtools.cli import build
from irtools.support.files import read_file, write_files_atomically
lazy from irtools.scons.workspace.workspace import PREVIEW_TARGET

MAX_TILE_SIZE = 4096


def parse_tile_size(text: str) -> int:
    if build.parse_positive_integer(text) > MAX_TILE_SIZE:
        raise argparse.ArgumentTypeError(f"must be at most {MAX_TILE_SIZE}")
    return int(text)


def parse_png_path(text: str) -> str:
    if not text.lower().endswith(".png"):
        raise argparse.ArgumentTypeError("must name a .png file")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    build.add_arguments(parser, has_target_option=False)
    parser.add_argument(
        "-o",
        "--output",
        type=parse_png_path,
        default="preview.png",
        help="the path of the image (default: %(default)s)",
    )
    parser.add_argument(
        "--fragment", default="", metavar="ID", help="render only this fragment, at a larger size"
    )
    parser.add_argument(
        "--size",
        type=parse_tile_size,
        default=0,
        metavar="PIXELS",
        help="the width and height of each tile",
    )


def is_special_file(path: str) -> bool:
    """Return whether `path` is a FIFO or a device, for example. SCons would read it to hash it."""
    return os.path.exists(path) and not os.path.isfile(path)


def _render_preview(options: argparse.Namespace, path: str) -> bool:
    workspace, reporter = build.open_workspace(options, path, options.size, options.fragment)
    result = workspace.build([PREVIEW_TARGET])
    reporter.report_result(result)
    return result.ok


def run_command(options: argparse.Namespace) -> int:
    if not is_special_file(options.output):
        return 0 if _render_preview(options, options.output) else 1
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "preview.png")
        if not _render_preview(options, path):
            return 1
        write_files_atomically({options.output: read_file(path)})
    return 0
