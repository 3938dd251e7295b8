"""Sums a kernel's local memory over the units that it calls."""

from collections.abc import Sequence

from msgspec.structs import replace

from irtools.backends.unit import Kernel, Unit, get_input_index
from irtools.diagnostics import FUNCTION, TARGET, Error, InputLocation


def get_linked_kernels(units: Sequence[Unit]) -> list[tuple[int, Kernel]]:
    """Return each kernel's input index and description, including its callees' local memory."""
    kernels = [
        (get_input_index(units, index), kernel)
        for index, unit in enumerate(units)
        for kernel in unit.header.kernels
    ]
    if not any(unit.header.local_variables for unit in units):
        return kernels
    calls = {name: callees for unit in units for name, callees in unit.header.calls.items()}
    variables = {
        name: {(index, variable): layout for variable, layout in layouts.items()}
        for index, unit in enumerate(units)
        for name, layouts in unit.header.local_variables.items()
    }

    def compute_size(kernel_name: str) -> int:
        worklist, visited = [kernel_name], {kernel_name}
        layouts: dict[tuple[int, str], tuple[int, int]] = {}
        for name in worklist:
            layouts |= variables.get(name, {})
            worklist += [callee for callee in calls.get(name, ()) if callee not in visited]
            visited.update(calls.get(name, ()))
        total_size = 0
        for size, alignment in layouts.values():
            total_size += -total_size % alignment + size
        return total_size

    return [
        (input_index, replace(kernel, local_memory=compute_size(kernel.name)))
        for input_index, kernel in kernels
    ]


def check_local_memory(units: Sequence[Unit], limit: int, help_text: str) -> None:
    for input_index, kernel in get_linked_kernels(units):
        if kernel.local_memory > limit:
            raise Error(
                "limit",
                t"kernel {FUNCTION} needs {kernel.local_memory} bytes of local memory with the "
                t"functions that it calls in other files, and {TARGET} has {limit}",
                file=InputLocation(input_index),
                function=kernel.name,
                help=help_text,
            )
