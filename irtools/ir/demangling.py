"""Formats symbol names for diagnostics."""

from contextlib import suppress

lazy import pycxxfilt

# clang moves an OpenCL kernel's body to a function with this prefix.
_KERNEL_BODY_PREFIX = "__clang_ocl_kern_imp_"


def format_symbol(symbol: str) -> str:
    """Return `symbol` demangled, with its scope and parameters, as in `Bxdf::eval(float)`."""
    symbol = symbol.removeprefix("\x01").removeprefix(_KERNEL_BODY_PREFIX)
    if symbol.startswith(("_Z", "_R", "?")):
        with suppress(ValueError):
            return pycxxfilt.demangle(symbol.partition(".")[0]) or symbol
    return symbol
