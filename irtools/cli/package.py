"""irtools package"""

import argparse
import io
import json
import zipfile
from pathlib import Path

from irtools.cli import build
from irtools.diagnostics import Error
from irtools.support.files import read_file, write_files_atomically
from irtools.support.hashing import hash_bytes

_UNIX_SYSTEM = 3  # the ZIP format's code for Unix file attributes
_REGULAR_FILE_MODE = 0o100644


def add_arguments(parser: argparse.ArgumentParser) -> None:
    build.add_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="ZIP", help="the path of the archive"
    )


def create_archive(files: dict[str, bytes]) -> bytes:
    """Return an uncompressed ZIP of `files`, since compression depends on zlib's version."""
    checksums = "".join(f"{hash_bytes(data)}  {name}\n" for name, data in sorted(files.items()))
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, data in sorted((files | {"SHA256SUMS": checksums.encode()}).items()):
            entry = zipfile.ZipInfo(name)  # the default timestamp is 1980-01-01
            entry.create_system, entry.external_attr = _UNIX_SYSTEM, _REGULAR_FILE_MODE << 16
            archive.writestr(entry, data)
    return output.getvalue()


def run_command(options: argparse.Namespace) -> int:
    result = build.run_build(options)
    if not result.ok:
        return 1
    contents = {path: read_file(path) for paths in result.artifacts.values() for path in paths}
    for path in [path for path in contents if path.suffix == ".json"]:
        for name, expected_hash in json.loads(contents[path])["artifacts"].items():
            if hash_bytes(contents[path.with_name(name)]) != expected_hash:
                raise Error(
                    "changed",
                    "the file's SHA-256 hash differs from the hash in its manifest",
                    file=str(path.with_name(name)),
                )
    members = {f"{path.parent.name}/{path.name}": data for path, data in contents.items()}
    write_files_atomically({str(options.output): create_archive(members)})
    return 0
