"""The limits that ptxas and the CUDA driver impose on a kernel."""

import math

from irtools.backends.cuda.names import RESERVED_NAME, RUNTIME_NAME
from irtools.backends.kernels import get_work_group_size
from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.data_layout import get_alignment, get_alloc_size, round_up
from irtools.ir.model import Function

MAX_STATIC_SHARED_SIZE = 48 << 10  # on every architecture
_MAX_THREADS_PER_BLOCK, _MAX_BLOCK_DIM_Z = 1024, 64
_MAX_SMALL_PARAMETER_SIZE, _MAX_PARAMETER_SIZE = 4352, 32764
_LARGE_PARAMETER_VERSION, _LARGE_PARAMETER_ARCHITECTURE = (8, 1), 70

Version = tuple[int, ...]


def check_kernel(kernel: Function, shared_size: int) -> None:
    """Check the name, the work-group size and `shared_size` (static shared memory, in bytes)."""
    if RESERVED_NAME.fullmatch(kernel.name) or RUNTIME_NAME.fullmatch(kernel.name):
        message = t"kernel {FUNCTION} has a name that PTX reserves on {TARGET}"
        raise Error("kernel", message, function=kernel.name, help="rename the kernel")
    if shared_size > MAX_STATIC_SHARED_SIZE:
        message = (
            t"kernel {FUNCTION} needs {shared_size} bytes of static shared memory, but the limit "
            t"on {TARGET} is {MAX_STATIC_SHARED_SIZE} bytes for every architecture"
        )
        help_text = "pass the larger arrays as `local` pointer arguments, which are dynamic"
        raise Error("limit", message, function=kernel.name, help=help_text)
    size = get_work_group_size(kernel)
    if size and (
        math.prod(size) > _MAX_THREADS_PER_BLOCK or math.prod(size[2:]) > _MAX_BLOCK_DIM_Z
    ):
        message = (
            t"kernel {FUNCTION} requires the work-group size {tuple(size)}, but a block on "
            t"{TARGET} has at most {_MAX_THREADS_PER_BLOCK} threads, and {_MAX_BLOCK_DIM_Z} in dimension z"
        )
        raise Error("limit", message, function=kernel.name, help="reduce `reqd_work_group_size`")


def get_required_version(kernel: Function, architecture: int) -> Version:
    """Return the oldest PTX ISA version that allows the parameters of `kernel` on `sm_<architecture>`."""
    size = 0
    for parameter in kernel.parameters:
        if parameter.pointee_attribute:
            type, minimum_alignment = parameter.pointee, parameter.align
        else:
            type, minimum_alignment = parameter.type, 1
        alignment = max(get_alignment(type), minimum_alignment)
        size = round_up(size, alignment) + get_alloc_size(type)
    if size <= _MAX_SMALL_PARAMETER_SIZE:
        return ()
    has_large_parameters = architecture >= _LARGE_PARAMETER_ARCHITECTURE
    limit = _MAX_PARAMETER_SIZE if has_large_parameters else _MAX_SMALL_PARAMETER_SIZE
    if size > limit:
        message = (
            t"kernel {FUNCTION} has {size} bytes of parameters, but the limit on {TARGET} "
            t"(sm_{architecture}) is {limit} bytes"
        )
        raise Error("limit", message, function=kernel.name, help="pass the data in a buffer")
    return _LARGE_PARAMETER_VERSION
