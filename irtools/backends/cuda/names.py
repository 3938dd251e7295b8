"""The identifiers that PTX, ptxas and LLVM's NVPTX back end reserve."""

import re

from irtools.support.identifiers import make_identifier

# Instruction and directive names are valid identifiers.
RESERVED_NAME = re.compile(
    r"WARP_SZ|function_name|inlined_at|A7|__(cuda|tcgen05_)\w*|irtools_dynamic_shared"
)
# Other units may call these, so a kernel cannot have their names.
RUNTIME_NAME = re.compile(r"vprintf|__nv_\w+")
# LLVM declares these inside functions, where they would shadow a module-scope symbol.
_GENERATED_NAME = re.compile(r"\w+_param_\d+|(param|retval|func_retval|__local_depot)\d+")


def get_ptx_name(name: str) -> str:
    """Return the PTX identifier of the external function or variable `name`."""
    is_reserved = RESERVED_NAME.fullmatch(name) or _GENERATED_NAME.fullmatch(name)
    return make_identifier(name, "ptx" if is_reserved else "")
