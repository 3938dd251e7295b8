"""Loads and runs a `cpu` artifact in the current process."""

import ctypes
import json
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from irtools.backends.cpu.runtime import get_launcher_name
from irtools.backends.manifest import decode_manifest
from irtools.backends.unit import Argument
from irtools.support.hashing import hash_bytes
from irtools.toolchain import llvm

_LAUNCHER_PROTOTYPE = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p
)


class Library:
    """The JIT-loaded object file of a `cpu` target. Its manifest must be in the same directory."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        manifest_path = path.with_suffix(".json")
        code, manifest_data = path.read_bytes(), manifest_path.read_bytes()
        manifest = decode_manifest(manifest_data)
        if manifest.backend != "cpu":
            raise ValueError(
                f"{path} is not a cpu artifact: {manifest_path} has backend={manifest.backend!r}"
            )
        if manifest.artifacts.get(path.name) != hash_bytes(code):
            raise ValueError(f"the hash of {path} does not match `artifacts` in {manifest_path}")
        self.manifest: dict[str, object] = json.loads(manifest_data)
        self._exports = manifest.exports
        self._kernels = {kernel.name: kernel for kernel in manifest.kernels}
        self._launcher_name = get_launcher_name(manifest.name)
        entry_names = [name + "_packed" for name in self._kernels]
        self._get_address = llvm.load_object(
            code, [self._launcher_name, *self._exports, *entry_names]
        )
        self._launch_lock = threading.Lock()  # the work-item state is a global variable

    def function(self, name: str, result: type | None, *parameters: type) -> Callable[..., object]:
        """Return the function `name` that a library without kernels exports.

        `result` and `parameters` are its ctypes return type and parameter types.
        """
        if name not in self._exports:
            raise KeyError(f"the library does not export `{name}`")
        function = ctypes.CFUNCTYPE(result, *parameters)(self._get_address(name))
        function.library = self  # type: ignore[attr-defined]  # keeps the code loaded
        return function

    def launch(
        self,
        kernel: str,
        global_size: Sequence[int],
        *arguments: object,
        local_size: Sequence[int] | None = None,
    ) -> None:
        """Run `kernel` over `global_size` work-items.

        Pass a NumPy array for each pointer parameter, including `local` ones, and a NumPy scalar or
        bytes for each value parameter.
        """
        description = self._kernels[kernel]
        if len(arguments) != len(description.arguments):
            raise TypeError(
                f"`{kernel}` takes {len(description.arguments)} arguments, got {len(arguments)}"
            )
        buffers = [
            ctypes.create_string_buffer(_encode_argument(value, parameter))
            for value, parameter in zip(arguments, description.arguments, strict=True)
        ]
        argument_pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        work_dim = len(global_size)
        local_size = local_size or (description.work_group_size or [1, 1, 1])[:work_dim]
        global_size, local_size = tuple(global_size), tuple(local_size)
        if not 1 <= work_dim == len(local_size) <= 3:
            raise ValueError(
                f"{global_size=} and {local_size=} must have the same number of dimensions, "
                "from 1 to 3"
            )
        if min(*global_size, *local_size) < 0:
            raise ValueError(f"{global_size=} and {local_size=} must not have negative elements")
        size_arrays = [(ctypes.c_size_t * work_dim)(*size) for size in (global_size, local_size)]
        launcher = _LAUNCHER_PROTOTYPE(self._get_address(self._launcher_name))
        entry_address = self._get_address(kernel + "_packed")
        with self._launch_lock:
            status = launcher(entry_address, argument_pointers, work_dim, *size_arrays)
        if status != 0:
            raise ValueError(_describe_launch_failure(global_size, local_size))


def _describe_launch_failure(global_size: Sequence[int], local_size: Sequence[int]) -> str:
    for global_extent, local_extent in zip(global_size, local_size, strict=True):
        if local_extent == 0 or global_extent % local_extent != 0:
            return f"{local_size=} does not divide {global_size=}"
    return f"cannot allocate the work-item stacks for {local_size=}"


def _encode_argument(value: object, parameter: Argument) -> bytes:
    if parameter.space != "private":
        if not isinstance(value, np.ndarray):
            raise TypeError(
                f"`{parameter.name}` takes a contiguous NumPy array, got {type(value).__name__}"
            )
        if not value.flags.c_contiguous:
            raise TypeError(
                f"`{parameter.name}` takes a contiguous NumPy array, "
                f"got shape={value.shape} with strides={value.strides}"
            )
        return np.uint64(value.ctypes.data).tobytes()
    data = b""
    if isinstance(value, bytes):
        data = value
    elif hasattr(value, "tobytes"):
        data = value.tobytes()
    if len(data) != parameter.size:
        actual = type(value).__name__
        if data:
            actual += f" of size {len(data)}"
        raise TypeError(
            f"`{parameter.name}` takes a NumPy scalar or bytes of size {parameter.size}, got {actual}"
        )
    return data
