"""irtools opt"""

import argparse
import os
from pathlib import Path

from irtools.config.target import load_target
from irtools.diagnostics import Error
from irtools.support.files import read_file
from irtools.workers.pool import POOL
lazy from irtools.steps.opt import describe_passes, run_passes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a .ll or .bc module; it is normalised first"
    )
    parser.add_argument(
        "-t",
        "--target",
        default="spirv",
        help="the target whose device the passes use (default: spirv)",
    )
    parser.add_argument(
        "-p", "--passes", default="", metavar="A,B", help="the passes to run, in order"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="OPTION=VALUE",
        help="set an option of the passes; may be repeated",
    )
    parser.add_argument("--list", action="store_true", help="list the passes and their options")


def _parse_assignments(assignments: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise Error("setting", f"--set {name} has no value", help=f"write --set {name}=VALUE")
        if values.setdefault(name, value) != value:
            message = f"`{name}` is set to both `{values[name]}` and `{value}`"
            raise Error("setting", message, help="set it once, with commas between a list's items")
    return values


def run_command(options: argparse.Namespace) -> int:
    if (options.passes or options.set) and not (options.file or options.list):
        raise Error(
            "setting", "the passes have no input file", help="pass a .ll or .bc file as FILE"
        )
    POOL.start_workers()
    if options.list or not options.file:
        print(POOL.run(describe_passes))
        return 0
    target_options = load_target(options.target, Path.cwd()).options
    option_values = _parse_assignments(options.set)
    option_paths = [
        option_values.get("template", ""),
        option_values.get("slot", "").rpartition(":")[0],
    ]
    file_contents = {path: read_file(path) for path in option_paths if path}
    data, pass_names = read_file(options.file), options.passes.replace(",", " ").split()
    try:
        print(
            POOL.run(run_passes, data, pass_names, option_values, target_options, file_contents),
            end="",
        )
    except Error as error:
        raise error.add_context(file=os.fspath(options.file)) from None
    return 0
