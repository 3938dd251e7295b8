"""What every step is, and what it receives."""

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar, Protocol

from msgspec import Struct

from irtools.diagnostics import Error, InputLocation

type Outputs = bytes | tuple[bytes, ...]


class Input:
    """The content of one of a step's inputs."""

    def __init__(self, index: int, data: bytes = b"") -> None:
        self.location = InputLocation(index)
        self._data = data

    def read_bytes(self) -> bytes:
        return self._data

    def decode[*Arguments, T](
        self, decoder: Callable[[bytes, *Arguments], T], *arguments: *Arguments
    ) -> T:
        """Return `decoder(data, *arguments)`, which a resident build keeps until the data changes."""
        return decoder(self.read_bytes(), *arguments)

    @contextmanager
    def attribute_errors(self) -> Iterator[None]:
        """Report errors at this input. By default they are reported at the step's first input."""
        try:
            yield
        except Error as error:
            raise error.add_context(file=self.location) from None


class FileInput(Input):
    """An input that is on disk. Only a step that runs in the build process can receive one."""

    path: str


class Placement(enum.Enum):
    WORKER = enum.auto()  # required for any use of LLVM
    BUILD_PROCESS = enum.auto()


class Step(Struct, frozen=True, tag=True, tag_field="step"):
    """A subclass's fields are its options, and with its inputs' contents form its build signature.

    It defines `run`, whose keyword-only parameters are its inputs, and which returns the content
    of its output, or a tuple with one element for each output.
    """

    kind: ClassVar[str]  # as printed in the build log
    builder_name: ClassVar[str]  # `$<BUILDER_NAME>COMSTR` replaces the log line
    placement: ClassVar[Placement] = Placement.WORKER
    is_cacheable: ClassVar[bool] = True

    def get_kind(self) -> str:
        return self.kind


class Runnable[**Inputs](Protocol):
    """Lets mypy check the names under which a graph connects a step's inputs."""

    def run(self, *args: Inputs.args, **kwargs: Inputs.kwargs) -> Outputs: ...


class Unsigned[T]:
    """An option, such as a path on this machine, for which only `signature` enters the signature."""

    def __init__(self, value: T, signature: object = None) -> None:
        self.value, self.signature = value, signature


def run_step(
    step: Runnable[...], inputs: Mapping[str, Input | Sequence[Input] | None]
) -> tuple[bytes, ...]:
    outputs = step.run(**inputs)
    return (outputs,) if isinstance(outputs, bytes) else outputs
