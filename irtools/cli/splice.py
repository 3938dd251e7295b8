"""irtools splice"""

import argparse
from pathlib import Path

from irtools.inplace.splice import splice_host
from irtools.support.identifiers import DEFAULT_SLOT_PATTERN


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "fragment_directory",
        metavar="SHADER_DIR",
        type=Path,
        help="the directory with <id>.ll for each slot to fill",
    )
    parser.add_argument(
        "host", metavar="HOST.ll", type=Path, help="a module, or a textual offload bundle"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="OUT",
        help="the output file (default: overwrite the host)",
    )
    parser.add_argument(
        "--slots",
        default=DEFAULT_SLOT_PATTERN,
        help="the pattern of the slots' names (default: %(default)s)",
    )
    parser.add_argument(
        "--entry", default="", help="the entry point of a fragment that defines several functions"
    )


def run_command(options: argparse.Namespace) -> int:
    output = options.output or options.host
    splice_host(options.fragment_directory, options.host, output, options.slots, options.entry)
    return 0
