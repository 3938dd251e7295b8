"""The interface that a back end implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from irtools.backends.options import TargetOptions
from irtools.backends.unit import Unit, UnitHeader
from irtools.toolchain.opencl_macros import OpenCLFeatures
lazy from irtools.ir.model import Module
lazy from irtools.passes.device import Device
lazy from irtools.toolchain.llvm import TargetMachineConfig


class ToolFinder(NamedTuple):
    record_dependency: Callable[[str], None]  # to be called with each path that a search tests
    find_clang: Callable[[], Sequence[str]]


class ToolCheck(NamedTuple):
    """One entry in the output of `irtools doctor`."""

    name: str
    find: Callable[[], object]  # returns what to show; a false value or an Error means not found
    purpose: str
    install_help: str


class ExtraOutput(ABC):
    """A kind of `emit` that external tools make by assembling each unit and linking the objects."""

    assembler_name: ClassVar[str]
    linker_name: ClassVar[str]

    @abstractmethod
    def find_tool(self, name: str, finder: ToolFinder) -> str: ...

    @abstractmethod
    def assemble_unit(self, assembler: Sequence[str], unit: Unit, parts: Sequence[Unit]) -> bytes:
        """`parts` are `unit` and those of its members that the link selects."""

    @abstractmethod
    def link_objects(self, linker: Sequence[str], paths: Sequence[str]) -> bytes:
        """All `paths` are in one directory."""


class Backend(ABC):
    """A code generator, configured for one target.

    The build process instantiates it too, so a subclass imports LLVM and the IR model lazily.
    """

    Options: ClassVar[type[TargetOptions]] = TargetOptions
    artifact_suffix: ClassVar[str]
    has_images: ClassVar[bool] = False
    has_support_unit: ClassVar[bool] = False

    def __init__(self, options: TargetOptions) -> None:
        self.options = options

    # These run in a worker.

    @abstractmethod
    def get_device(self) -> Device:
        """Return what the passes need to know of the target."""

    @abstractmethod
    def get_target_machine(self) -> TargetMachineConfig: ...

    @abstractmethod
    def emit_unit(self, module: Module, header: UnitHeader) -> Unit:
        """Compile `module`, which is legal and whose pointers are lowered."""

    def emit_support_unit(
        self, required_symbols: Sequence[str], library_name: str, runtime_inputs: Sequence[bytes]
    ) -> Unit:
        """Define the units' `required_symbols`. This is called only if `has_support_unit`."""
        raise NotImplementedError

    # These run in the build process, without LLVM.

    @abstractmethod
    def link_units(self, units: Sequence[Unit]) -> bytes:
        """Link `units`, whose imports and exports have been checked."""

    def preload_linker(self) -> None:  # noqa: B027
        """Import what `link_units` needs, if that is slow."""

    def get_runtime_inputs(self, required_symbols: Sequence[str]) -> list[Path]:
        """Return the installed files whose contents `emit_support_unit` needs."""
        return []

    def get_validator(self, finder: ToolFinder) -> list[str] | None:
        """Return the command that checks an artifact, whose path is appended to it."""
        return None

    def get_extra_outputs(self) -> dict[str, ExtraOutput]:
        """Return this back end's own values of `emit`, which are also their files' suffixes."""
        return {}

    def get_opencl_features(self) -> OpenCLFeatures:
        return OpenCLFeatures(self.has_images, self.options.fp64 is True, self.options.fast_math)

    @classmethod
    def get_required_tools(cls) -> list[ToolCheck]:
        return []
