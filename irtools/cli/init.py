"""irtools init"""

import argparse
from pathlib import Path

from irtools.cli.schema import format_schema
from irtools.diagnostics import Error
from irtools.support.files import write_files_atomically
from irtools.toolchain import clang

_STARTER_DIRECTORY = Path(__file__).parents[1] / "starter"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ir", action="store_true", help="write .ll files, even if clang is installed"
    )


def _has_clang() -> bool:
    try:
        return bool(clang.find_command("", clang.query_version))
    except Error:
        return False


def run_command(options: argparse.Namespace) -> int:
    language = "c" if not options.ir and _has_clang() else "ll"
    files = {
        f".schemas/{kind}.json": format_schema(kind).encode() for kind in ("library", "target")
    }
    for directory in (_STARTER_DIRECTORY / "common", _STARTER_DIRECTORY / language):
        files |= {
            str(path.relative_to(directory)): path.read_bytes()
            for path in sorted(directory.rglob("*"))
            if path.is_file()
        }
    files["library.yaml"] = files["library.yaml"].replace(b".SUFFIX", b"." + language.encode())
    if existing_files := [name for name in files if Path(name).exists() or Path(name).is_symlink()]:
        raise Error(
            "file",
            "the file already exists, and `irtools init` does not overwrite files",
            file=existing_files[0],
            help="run `irtools init` in an empty directory",
        )
    try:
        for name in files:
            Path(name).parent.mkdir(exist_ok=True)
    except OSError as error:
        raise Error(
            "file", f"cannot create the directory: {error.strerror}", file=error.filename
        ) from None
    write_files_atomically(files)
    for name in files:
        if not name.startswith("."):
            print(f"wrote {name}")
    print("next: irtools build && irtools preview")
    return 0
