"""The `irtools` command. Each subcommand is a module here, imported only when it runs."""

import argparse
import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence

from irtools import __version__
lazy from irtools.cli.reporting import format_diagnostic
lazy from irtools.diagnostics import Error
lazy from irtools.ir.text.error_location import locate_error

COMMANDS = {
    "build": "build a library",
    "watch": "build a library on every save",
    "preview": "render an image of every fragment",
    "package": "build, and write one reproducible archive",
    "inspect": "build, and list the slots, kernels and sizes",
    "init": "write a starter project in the current directory",
    "doctor": "list the installed tools, and the features that need them",
    "schema": "print the JSON Schema of a library file, a target file or a manifest",
    "splice": "fill the slots of a host's IR in place",
    "opt": "run named passes on a module, and print the IR",
}
EXIT_FAILURE, EXIT_INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(
        prog="irtools", description="Builds GPU shader libraries from LLVM IR."
    )
    parser.add_argument("--version", action="version", version=f"irtools {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        if name in arguments[:1]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run_command)
    options = parser.parse_args(arguments)
    # A build allocates many objects and few cycles, so collect rarely, and not at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # With the default interval, a worker's reply waits 5 ms while a link thread holds the GIL.
    sys.setswitchinterval(0.0005)
    try:
        return int(options.run_command(options))
    except Error as error:
        output_format = getattr(options, "diagnostics", "text")
        print(format_diagnostic(locate_error(error.report), output_format), file=sys.stderr)
        return EXIT_FAILURE
    except BrokenPipeError:  # the reader of stdout has exited, as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_FAILURE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
