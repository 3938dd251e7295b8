"""Resolves the paths, globs and file names in configuration files."""

import glob
import os
import re
from collections.abc import Callable
from pathlib import Path

from irtools.config.output_filter import OutputFilter
from irtools.diagnostics import Error

NAME_PATTERN = re.compile(r"\w[\w.+-]{0,99}")

_YAML_SUFFIXES = (".yaml", ".yml")

URL_PATTERN = r"^[A-Za-z][A-Za-z0-9+.-]+://"


def resolve_path(base_directory: Path, path: str) -> Path:
    """Resolve `path` against `base_directory`. Expand `~`, and treat backslashes as separators."""
    return Path(os.path.normpath(base_directory / os.path.expanduser(path.replace("\\", "/"))))


def expand_glob(
    base_directory: Path, pattern: str, output_filter: OutputFilter | None = None
) -> list[str]:
    """Return the file that `pattern` names literally, or the matches `output_filter` keeps."""
    if (literal_path := resolve_path(base_directory, pattern)).is_file():
        return [str(literal_path)]
    first_component, separator, remainder = pattern.replace("\\", "/").partition("/")
    if (home_directory := os.path.expanduser(first_component)) != first_component:
        first_component = glob.escape(home_directory)
    matches = glob.glob(
        first_component + separator + remainder, root_dir=base_directory, recursive=True
    )
    paths = [os.path.normpath(os.path.join(base_directory, name)) for name in sorted(matches)]
    paths = [path for path in paths if not os.path.isdir(path)]
    return output_filter.exclude_outputs(paths) if output_filter else paths


def list_yaml_files(directory: Path) -> list[Path]:
    try:
        names = os.listdir(directory)
    except FileNotFoundError, NotADirectoryError:
        return []
    except OSError as error:
        message = f"cannot list the directory: {error.strerror}"
        raise Error("file", message, file=str(directory)) from None
    return [directory / name for name in sorted(names) if name.lower().endswith(_YAML_SUFFIXES)]


def find_yaml_file(
    directory: Path, stem: str, record_dependency: Callable[[Path], None] | None = None
) -> Path | None:
    """Return the unique file named `stem` plus a case-insensitive YAML suffix, if any."""
    if record_dependency:
        for suffix in _YAML_SUFFIXES:
            record_dependency(directory / (stem + suffix))
            record_dependency(directory / (stem + suffix.upper()))
    paths = [path for path in list_yaml_files(directory) if path.stem == stem]
    if record_dependency:
        for path in paths:
            record_dependency(path)
    if len(paths) > 1:
        message = f"both `{paths[0].name}` and `{paths[1].name}` exist, and only one can be used"
        raise Error("file", message, file=str(paths[1]), help="remove or rename one of them")
    return paths[0] if paths else None


def find_library_file(directory: Path) -> Path:
    """Return the default library file in `directory`, or the path of a missing `library.yaml`."""
    return find_yaml_file(directory, "library") or directory / "library.yaml"


def check_cache_location(location: str) -> None:
    if re.match(URL_PATTERN, location):
        raise Error(
            "setting",
            f"the cache must be a directory, and `{location.partition('://')[0]}://` starts a URL",
            help="specify the path of a local or mounted directory",
        )


def resolve_cache(location: str | os.PathLike[str], base_directory: Path) -> str:
    """Return the absolute path of the cache directory `location`. Reject a URL."""
    check_cache_location(os.fspath(location))
    return str(resolve_path(base_directory, os.fspath(location)))
