"""Stores steps' outputs in an SCons CacheDir. SCons itself would copy them in place, unverified."""

import hashlib
import os
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import SCons.Action
import SCons.CacheDir
import SCons.Defaults

from irtools.diagnostics import Error
from irtools.scons.engine.scons_types import Node
from irtools.scons.engine.session import Session
from irtools.support.files import DEFAULT_CACHE_MEGABYTES, write_files_atomically

_SUBDIRECTORY = "irtools"
_CHECKSUM_BYTES = 32
_PRUNE_INTERVAL_SECONDS = 60  # in a resident build, because pruning calls stat on every entry


class CacheConfig(NamedTuple):
    directory: str
    max_megabytes: float = DEFAULT_CACHE_MEGABYTES
    is_read_only: bool = False


_last_prune_times: dict[CacheConfig, float] = {}


def _get_cache_config(node: Node) -> CacheConfig | None:
    if node.nocache or not SCons.CacheDir.cache_enabled or not SCons.Action.execute_actions:
        return None
    env = node.get_env()
    config: CacheConfig | None = env.get("IRTOOLS_CACHE")
    if not config:
        # `get_CacheDir` would create the default environment, which is slow and not thread-safe.
        default_directory = getattr(SCons.Defaults._default_env, "_CacheDir_path", None)
        if not (directory := getattr(env, "_CacheDir_path", default_directory)):
            return None
        config = CacheConfig(directory)
    return config._replace(is_read_only=True) if SCons.CacheDir.cache_readonly else config


def get_step_key(node: Node) -> str:
    """Hash contents only, so that the key holds across checkouts and Python versions."""
    signatures = [node.get_binfo().bactsig, *[child.get_csig() for child in node.children()]]
    return hashlib.sha256("\0".join(signatures).encode()).hexdigest()


def _get_entry_path(config: CacheConfig, node: Node) -> Path:
    key = f"{get_step_key(node)}-{node.get_executor().get_all_targets().index(node)}"
    return Path(config.directory, _SUBDIRECTORY, key[:2], key)


def _compute_checksum(entry: Path, data: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + data).digest()


def retrieve_outputs(node: Node) -> bool:
    """SCons requests a step's outputs one by one. All are written for the first, or none is."""
    if not (config := _get_cache_config(node)):
        return False
    outputs = node.get_executor().get_all_targets()
    if node is not outputs[0]:
        return True
    entries, contents = [_get_entry_path(config, output) for output in outputs], {}
    try:
        for output, entry in zip(outputs, entries, strict=True):
            stored = entry.read_bytes()
            data = contents[output.get_abspath()] = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] != _compute_checksum(entry, data):
                return False
        write_files_atomically(contents)
    except OSError, Error:
        return False  # the step runs instead, and reports any write error
    if not config.is_read_only:
        for entry in entries:
            with suppress(OSError):
                os.utime(entry)
    result = node.step_info.make_result()._replace(cached=True)
    if SCons.Action.print_actions:
        sys.stdout.write(f"{result}\n")
    session = Session.from_file_system(node.fs)
    session.preload_linkers()
    session.record_step(result)
    return True


def store_output(node: Node) -> None:
    if not (config := _get_cache_config(node)) or config.is_read_only:
        return
    with suppress(OSError, Error):  # an unwritable cache does not fail the build
        entry, data = _get_entry_path(config, node), Path(node.get_abspath()).read_bytes()
        entry.parent.mkdir(parents=True, exist_ok=True)
        write_files_atomically({str(entry): _compute_checksum(entry, data) + data})
        Session.from_file_system(node.fs).finalisers[config] = partial(_prune_cache, config)


def _prune_cache(config: CacheConfig) -> None:
    """Remove the least recently used entries until the rest fit in `max_megabytes`."""
    now = time.monotonic()
    if config in _last_prune_times and now < _last_prune_times[config] + _PRUNE_INTERVAL_SECONDS:
        return
    _last_prune_times[config] = now
    entries = []
    for path in Path(config.directory, _SUBDIRECTORY).glob("*/*"):
        with suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    excess_bytes = sum(size for _, size, _ in entries) - config.max_megabytes * 2**20
    for _, size, path in sorted(entries):
        if excess_bytes <= 0:
            break
        with suppress(OSError):
            path.unlink()
        excess_bytes -= size
