"""The manifest: what an application needs to load an artifact. These types are also its schema."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from irtools import __version__
from irtools.backends.local_memory import get_linked_kernels
from irtools.backends.selection import get_public_exports, select_units
from irtools.backends.unit import Kernel, Unit

SettingValue = str | int | bool | list[str]


class Slot(Struct):
    symbol: str
    fragment: str | None


class Manifest(Struct, kw_only=True):
    format: Literal[1]
    name: str
    target: str
    backend: str
    variant: dict[str, str] = {}
    kernels: list[Kernel]
    exports: dict[str, str]
    slots: dict[str, Slot] = {}
    requires: list[str]
    artifacts: dict[str, str]
    units: dict[str, str]
    settings: dict[str, SettingValue] = {}
    settings_hash: str = ""
    tools: dict[str, str]


class LibraryDescription(Struct, kw_only=True):
    """The part of a manifest that comes from the configuration, and not from the units."""

    name: str
    target: str
    variant: dict[str, str] = {}
    fragments: dict[str, str] = {}  # paths, by id
    settings: dict[str, SettingValue] = {}
    settings_hash: str = ""
    tools: dict[str, str] = {}


def create_manifest(description: LibraryDescription, units: Sequence[Unit]) -> Manifest:
    """The caller fills in `slots` and `artifacts`."""
    units = select_units(units)
    headers = [unit.header for unit in units]
    kernels = [kernel for _, kernel in get_linked_kernels(units)]
    return Manifest(
        format=1,
        name=description.name,
        target=description.target,
        backend=headers[0].backend,
        variant=description.variant,
        kernels=kernels,
        exports={} if kernels else get_public_exports(units),
        requires=sorted({name for header in headers for name in header.requirements}),
        artifacts={},
        units={header.name: header.ir_digest for header in headers if header.ir_digest},
        settings=description.settings,
        settings_hash=description.settings_hash,
        tools={"irtools": __version__, "llvm": headers[0].llvm_version, **description.tools},
    )


def encode_manifest(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"


def decode_manifest(data: bytes) -> Manifest:
    return msgspec.json.decode(data, type=Manifest)
