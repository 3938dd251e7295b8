"""Loads a target from its file and from the files that it extends."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import FieldInfo

from irtools.backends import BACKENDS, create_backend
from irtools.backends.options import TargetOptions
from irtools.config.defines import Defines, check_defines, read_defines
from irtools.config.paths import NAME_PATTERN, find_yaml_file, list_yaml_files
from irtools.config.yaml_loader import Document, is_null
from irtools.diagnostics import Error, suggest_close_match

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The built-in targets are inside the package in a wheel, and beside it in a checkout.
BUILT_IN_TARGET_DIRECTORY = next(
    directory
    for directory in (_PACKAGE_DIRECTORY / "configs", _PACKAGE_DIRECTORY.parent / "configs")
    if directory.is_dir()
)
_COMMON_EXTRA_OUTPUTS = ("ll", "h")


class TargetBuildKeys(Struct, kw_only=True):
    """The keys of a target file that select steps and their inputs."""

    defines: Defines = {}
    link: Literal["separate", "whole-program"] = "separate"
    emit: list[str] = []
    validate: bool = False
    passes: list[str] = []


class KeyLocation(NamedTuple):
    file: str
    line: int


class TargetConfig(TargetBuildKeys, kw_only=True):
    name: str
    options: TargetOptions
    key_locations: dict[str, KeyLocation]

    def get_settings(self) -> dict[str, object]:
        """Return every key's resolved value. The keys of other back ends are empty."""
        settings: dict[str, object] = {"backend": self.options.backend}
        settings |= {field.name: getattr(self.options, field.name, "") for field in _OPTION_FIELDS}
        return settings | {name: getattr(self, name) for name in TargetBuildKeys.__struct_fields__}


def _get_key_fields(options_type: type[Struct]) -> list[FieldInfo]:
    return [field for field in msgspec.structs.fields(options_type) if field.name[0] != "_"]


_OPTION_FIELDS = {
    field.name: field for backend in BACKENDS.values() for field in _get_key_fields(backend.Options)
}.values()
# The schema of one file, which may set the keys of any back end.
TargetFile = msgspec.defstruct(
    "Target",
    [
        ("extends", str, ""),
        *[(f.name, f.type, "" if f.required else f.default) for f in _OPTION_FIELDS],
    ],
    bases=(TargetBuildKeys,),
    kw_only=True,
    forbid_unknown_fields=True,
)


def load_target(
    name: str, directory: Path, record_dependency: Callable[[Path], None] | None = None
) -> TargetConfig:
    """`record_dependency` is called before each of the user's files is looked up."""
    documents = _read_extension_chain(name, directory, record_dependency)
    values: dict[str, object] = {}
    defines: Defines = {}
    key_documents: dict[str, Document] = {}
    for document, layer in reversed(documents):
        defines |= layer.defines
        for key, value in document.data.items():
            if key != "extends" and not is_null(value):
                values[key], key_documents[key] = getattr(layer, key), document
    values["defines"] = defines
    options = _make_options(values, key_documents, documents[-1][0])
    build_keys = {key: values[key] for key in TargetBuildKeys.__struct_fields__ if key in values}
    locations = {
        key: KeyLocation(document.file, document.key_lines[key,])
        for key, document in key_documents.items()
    }
    target = TargetConfig(name=name, options=options, key_locations=locations)
    target = msgspec.structs.replace(target, **build_keys)
    extra_outputs = [*_COMMON_EXTRA_OUTPUTS, *create_backend(options).get_extra_outputs()]
    for extra_output in target.emit:
        if extra_output not in extra_outputs:
            message = f"the {options.backend} back end cannot emit `{extra_output}`"
            help_text = f"use one of {', '.join(extra_outputs)}"
            raise key_documents["emit"].make_error("setting", message, "emit", help=help_text)
    return target


def _read_extension_chain(
    name: str, directory: Path, record_dependency: Callable[[Path], None] | None
) -> list[tuple[Document, TargetBuildKeys]]:
    """Return the target's file, then the one that it extends, and so on."""
    chain: list[tuple[Document, TargetBuildKeys]] = []
    visited_files: set[Path] = set()
    consecutive_user_files: list[Path] = []
    while name:
        is_valid_name = NAME_PATTERN.fullmatch(name)
        path = (
            find_yaml_file(directory / "configs", name, record_dependency)
            if is_valid_name
            else None
        )
        if path and path not in visited_files:
            visited_files.add(path)
            consecutive_user_files.append(path)
        else:
            # A user's file that is reached from itself, or through a built-in target, yields to
            # the built-in target of its name. Built-in targets alone form no cycle.
            built_in = BUILT_IN_TARGET_DIRECTORY / f"{name}.yaml"
            if path in consecutive_user_files[:-1] or not is_valid_name or not built_in.is_file():
                referrer = chain[-1][0] if chain else None
                raise _make_lookup_error(name, directory, referrer, is_cycle=path is not None)
            path, consecutive_user_files = built_in, []
        document = Document.read(path)
        layer = document.convert(TargetFile, read_defines(document.data))
        assert isinstance(layer, TargetBuildKeys)
        check_defines(document, layer.defines)
        chain.append((document, layer))
        name = msgspec.structs.asdict(layer)["extends"]
    return chain


def _make_lookup_error(
    name: str, directory: Path, referrer: Document | None, *, is_cycle: bool
) -> Error:
    message, help_text = f"target `{name}` extends itself", ""
    if not is_cycle:
        paths = list_yaml_files(directory / "configs") + list_yaml_files(BUILT_IN_TARGET_DIRECTORY)
        names = sorted({path.stem for path in paths})
        message = f"there is no target `{name}`"
        help_text = suggest_close_match(name, names) or f"the targets are {', '.join(names)}"
    if referrer:
        return referrer.make_error("target", message, "extends", help=help_text)
    return Error("target", message, help=help_text)


def _make_options(
    values: dict[str, object], key_documents: dict[str, Document], base_document: Document
) -> TargetOptions:
    backend_name = str(values.get("backend", ""))
    if backend_name not in BACKENDS:
        message = (
            f"there is no back end `{backend_name}`"
            if backend_name
            else "the target has no back end"
        )
        help_text = f"extend one of the built-in targets: {', '.join(sorted(BACKENDS))}"
        document = key_documents.get("backend", base_document)
        raise document.make_error("target", message, "backend", help=help_text)
    options_type = BACKENDS[backend_name].Options
    own_fields = {field.name: field for field in _get_key_fields(options_type)}
    for key in [field.name for field in _OPTION_FIELDS]:
        is_set = values.get(key, "") != ""
        if is_set and key not in own_fields:
            message = f"the {backend_name} back end has no key `{key}`"
            raise key_documents[key].make_error("setting", message, key, help=f"remove `{key}`")
        if not is_set and key in own_fields and own_fields[key].required:
            message = f"the {backend_name} back end requires the key `{key}`"
            help_text = f"set `{key}`, or write `extends: {backend_name}`"
            raise key_documents["backend"].make_error("setting", message, "backend", help=help_text)
    return msgspec.convert({key: values[key] for key in own_fields if key in values}, options_type)
