"""The predefined macros of OpenCL C that describe the device."""

import os
from collections.abc import Collection
from typing import NamedTuple

# clang enables every extension for spir64. irtools supports only these.
_SUPPORTED_EXTENSIONS = (
    "cl_khr_3d_image_writes",
    "cl_khr_byte_addressable_store",
    "cl_khr_depth_images",
    "cl_khr_fp16",
    "cl_khr_fp64",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
    "cl_clang_storage_class_specifiers",
    "__cl_clang_bitfields",
    "__cl_clang_function_pointers",
    "__cl_clang_non_portable_kernel_param_types",
    "__cl_clang_variadic_functions",
)
COMMON_FLAGS = (
    "-Xclang",
    "-cl-ext=-all" + "".join(f",+{name}" for name in _SUPPORTED_EXTENSIONS),
    "-D__OPENCL_VERSION__=120",
    # The syntax is accepted, but an indirect call is translated only if it is optimised away.
    "-U__cl_clang_function_pointers",
)
_IMAGE_MACROS = ("__IMAGE_SUPPORT__", "cl_khr_3d_image_writes", "cl_khr_depth_images")
TARGET_MACROS = ("cl_khr_fp64", "__FAST_RELAXED_MATH__", *_IMAGE_MACROS)
_UNDEFINE_FP64_HEADER = os.path.join(os.path.dirname(__file__), "undefine_fp64.h")
BUILTIN_HEADERS = ("opencl-c.h", "opencl-c-base.h", os.path.basename(_UNDEFINE_FP64_HEADER))


class OpenCLFeatures(NamedTuple):
    has_images: bool
    has_fp64: bool
    has_fast_math: bool


def get_overrides(macros: Collection[str], features: OpenCLFeatures) -> tuple[str, ...]:
    """Return the `macros` whose state under `features` differs from clang's spir64 default."""

    def is_overridden(macro: str) -> bool:
        if macro in _IMAGE_MACROS:
            return not features.has_images
        if macro == "cl_khr_fp64":
            return not features.has_fp64
        return features.has_fast_math

    return tuple(macro for macro in TARGET_MACROS if macro in macros and is_overridden(macro))


def get_override_flags(overrides: Collection[str]) -> list[str]:
    flags = [f"-U{macro}" for macro in overrides if macro in _IMAGE_MACROS]
    if "__FAST_RELAXED_MATH__" in overrides:
        flags.append("-D__FAST_RELAXED_MATH__=1")
    if "cl_khr_fp64" in overrides:
        # clang declares a builtin at its first use, and omits its double overloads if the macro is
        # undefined by then. `fp64: demote` needs them, so opencl-c.h declares them all first.
        flags += ["-include", "opencl-c.h", "-include", _UNDEFINE_FP64_HEADER]
    return flags
