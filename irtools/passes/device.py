"""The target properties that passes depend on, and the address spaces of the neutral form."""

from typing import Literal, NamedTuple

# A flat pointer may point into any address space; `LowerPointers` infers which.
FLAT, GLOBAL, CONSTANT, LOCAL, PRIVATE = 0, 1, 2, 3, 5
SPACE_NAMES = {
    FLAT: "generic",
    GLOBAL: "global",
    CONSTANT: "constant",
    LOCAL: "local",
    PRIVATE: "private",
}
SPIR_SPACES = {PRIVATE: 0, GLOBAL: 1, CONSTANT: 2, LOCAL: 3, FLAT: 4}
# NVIDIA's CUDA and OpenCL drivers print incorrect values for any further arguments.
NVIDIA_MAX_PRINTF_ARGUMENTS = 32


class Device(NamedTuple):
    address_spaces: dict[int, int]  # neutral address space -> target address space
    printf_abi: Literal["opencl", "vprintf", "libc"]
    fp64: bool | Literal["demote"]
    local_memory_size: int  # capacity in bytes
    can_generic_address_constant: bool = (
        True  # whether generic pointers can address constant memory
    )
    is_generic_access_slow: bool = (
        False  # if true, exported functions are cloned for private pointers
    )
    has_local_null: bool = True  # whether address 0 of local memory holds no object
    has_images: bool = False
    has_inline_asm: bool = False
    max_printf_arguments: int | None = None  # per call; None means no limit
    has_mutable_globals: bool = True
