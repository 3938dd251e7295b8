"""The keys of a library file."""

import itertools
import math
import re
from typing import Annotated, NamedTuple, cast

from msgspec import Meta, Struct, field

from irtools.config.defines import Defines, check_defines, format_macro_value, read_defines
from irtools.config.paths import NAME_PATTERN, check_cache_location
from irtools.config.yaml_loader import BooleanText, Document, is_null
from irtools.diagnostics import Error
from irtools.support.files import DEFAULT_CACHE_MEGABYTES
from irtools.support.identifiers import DEFAULT_SLOT_PATTERN

MAX_VARIANTS = 256


class ReductionConfig(Struct, forbid_unknown_fields=True):
    size: Annotated[int, Meta(ge=0)] = 0
    template: str = ""


class PreviewConfig(Struct, forbid_unknown_fields=True):
    coordinates: list[str] = []
    colour: list[str] = []


class LibraryConfig(Struct, forbid_unknown_fields=True):
    name: str
    host: str
    targets: Annotated[list[str], Meta(min_length=1)]
    slots: str = DEFAULT_SLOT_PATTERN
    fragments: str | list[str] | dict[str, str] = []
    entry: str = ""
    libraries: list[str] = []
    kernels: list[str] = []
    include: list[str] = []
    defines: Defines = {}
    reductions: dict[str, ReductionConfig | None] = {}
    clang: str = ""
    out: str = "build"
    fuse: bool = False
    variants: dict[str, Annotated[list[str | int | float | bool], Meta(min_length=1)]] = {}
    validate: bool = False
    cache: str = ""
    cache_size: Annotated[float, Meta(gt=0)] = DEFAULT_CACHE_MEGABYTES
    passes: dict[str, str] = {}
    preview: PreviewConfig = field(default_factory=PreviewConfig)


class Variant(NamedTuple):
    """One combination of `variants`: its labels for file names, and its macro values."""

    labels: dict[str, str]
    defines: dict[str, str]


def check_library(document: Document) -> LibraryConfig:
    data = read_defines(document.data)
    if isinstance(reductions := data.get("reductions"), dict):
        data["reductions"] = {
            name: None
            if is_null(value)
            else document.convert(ReductionConfig, value, "reductions", name)
            for name, value in reductions.items()
        }
    if not is_null(data.get("preview")):
        data["preview"] = document.convert(PreviewConfig, data["preview"], "preview")
    data["cache"] = _read_cache(document)
    variants = _read_variants(document)
    if variants:
        data["variants"] = variants
    library = document.convert(LibraryConfig, data)
    # Restore the BooleanText values, which `convert` has validated and converted to `str`.
    library.variants = cast("dict[str, list[str | int | float | bool]]", variants)
    _check_name(document, library.name, "name")
    for index, name in enumerate(library.targets):
        _check_name(document, name, "targets", str(index))
        if name == "steps":
            message = "the target name `steps` is reserved for the directory of intermediate files"
            raise document.make_error("setting", message, "targets", str(index))
        if name in library.targets[:index]:
            message = f"duplicate target `{name}`"
            raise document.make_error("setting", message, "targets", str(index))
    if library.slots.count("{id}") != 1:
        raise document.make_error("setting", "`slots` must contain `{id}` exactly once", "slots")
    check_defines(document, library.defines)
    for name, values in library.variants.items():
        for value in values:
            check_defines(document, {name: value}, "variants")
        if len(set(map(_get_variant_label, values))) < len(values):
            raise document.make_error(
                "setting", f"the variant macro `{name}` has a duplicate value", "variants", name
            )
    if math.prod(map(len, library.variants.values())) > MAX_VARIANTS:
        raise document.make_error(
            "limit", f"the library has more than {MAX_VARIANTS} variants", "variants"
        )
    return library


def _read_variants(document: Document) -> dict[str, list[object]]:
    raw_variants = document.data.get("variants")
    if not isinstance(raw_variants, dict):
        return {}
    variants: dict[str, list[object]] = {}
    for name, value in raw_variants.items():
        values = value if isinstance(value, list) else [value]
        variants[name] = values
        if is_null(value) or not values:
            message = f"the variant macro `{name}` has no values"
            raise document.make_error(
                "setting", message, "variants", name, help=f"write {name}: [0, 1]"
            )
    return variants


def _read_cache(document: Document) -> object:
    value = document.data.get("cache")
    if isinstance(value, BooleanText):
        value = value.value
    if value is True:
        help_text = "write a path, such as `cache: ~/.cache/shaders`, or `cache: false`"
        raise document.make_error(
            "setting", "`cache` must name a directory", "cache", help=help_text
        )
    if isinstance(value, str):
        try:
            check_cache_location(value)
        except Error as error:
            raise document.locate_error(error, "cache") from None
    return None if value is False else value


def _check_name(document: Document, name: str, *keys: str) -> None:
    if not NAME_PATTERN.fullmatch(name):
        help_text = (
            "the name is used in file names: use up to 100 letters, digits, `_`, `.`, `+` and `-`"
        )
        if keys[0] == "targets" and re.search(r"[, ]", name):
            help_text = "write several targets as a list: targets: [spirv, cuda]"
        raise document.make_error("setting", f"`{name}` cannot be a name", *keys, help=help_text)


def _get_variant_label(value: object) -> str:
    return str(value) if isinstance(value, str) else format_macro_value(value)


def expand_variants(library: LibraryConfig) -> list[Variant]:
    """Return every combination of `library.variants`; one empty combination if there are none."""
    matrix = library.variants
    return [
        Variant(
            dict(zip(matrix, map(_get_variant_label, combination), strict=True)),
            dict(zip(matrix, map(format_macro_value, combination), strict=True)),
        )
        for combination in itertools.product(*matrix.values())
    ]
