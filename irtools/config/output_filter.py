"""Recognises the files that builds wrote, so that a glob never selects them as inputs."""

import json
import os
from functools import cache
from typing import NamedTuple

_STEPS_DIRECTORY = "steps"
_OUTPUT_RECORD_NAME = "outputs.json"


class OutputFilter(NamedTuple):
    """Excludes every library's outputs in `output_directory`, and this library's anywhere.

    The path alone is not sufficient: with `out: .`, `cuda/` and `steps/` may also contain sources.
    """

    output_directory: str
    library_name: str

    def exclude_outputs(self, paths: list[str]) -> list[str]:
        prefix = os.path.join(self.output_directory, "")
        library_steps_infix = os.sep + os.path.join(_STEPS_DIRECTORY, self.library_name, "")
        is_step_directory = cache(_is_step_directory)
        read_recorded_outputs = cache(_read_recorded_outputs)

        def is_output(path: str) -> bool:
            parts = path.removeprefix(prefix).split(os.sep) if path.startswith(prefix) else []
            if len(parts) > 2 and parts[0] == _STEPS_DIRECTORY:
                return is_step_directory(os.path.join(prefix, *parts[:2]))
            if len(parts) == 2:
                return "/".join(parts) in read_recorded_outputs(prefix) or bool(
                    _get_library_name(path)
                )
            # The path may be under an earlier value of `out`, or under an alias of the directory.
            if library_steps_infix in path:
                return is_step_directory(
                    path.rpartition(library_steps_infix)[0] + library_steps_infix
                )
            has_library_name = os.path.basename(path).startswith(self.library_name)
            return has_library_name and _get_library_name(path) == self.library_name

        return [path for path in paths if not is_output(path)]


def _list_directory(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def _read_json_object(path: str) -> dict[str, object]:
    try:
        with open(path, "rb") as file:
            content = json.load(file)
    except OSError, ValueError, RecursionError:
        return {}
    return content if isinstance(content, dict) else {}


def _is_step_directory(path: str) -> bool:
    """Every build creates a subdirectory whose name starts with `@`, such as `@O2`."""
    return any(
        name.startswith("@") or name == _OUTPUT_RECORD_NAME for name in _list_directory(path)
    )


def _read_recorded_outputs(output_directory: str) -> set[str]:
    """Return the outputs that libraries recorded, as paths relative to `output_directory`."""
    steps_directory = os.path.join(output_directory, _STEPS_DIRECTORY)
    paths: set[str] = set()
    for name in _list_directory(steps_directory):
        record = _read_json_object(os.path.join(steps_directory, name, _OUTPUT_RECORD_NAME))
        if isinstance(files := record.get("files"), dict):
            paths.update(files)
    return paths


def _get_library_name(path: str) -> str | None:
    """Return the library name in the sibling manifest of `path`, if that lists `path`."""
    stem, suffix = os.path.splitext(path)
    match _read_json_object(stem + ".json"):
        case {
            "name": str(library_name),
            "tools": {"irtools": _},
            "artifacts": dict(artifacts),
            "settings": dict(settings),
        } if (
            suffix[1:] in ("json", *settings.get("emit", ())) or os.path.basename(path) in artifacts
        ):
            return library_name
    return None
