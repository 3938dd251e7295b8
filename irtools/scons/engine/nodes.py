"""The nodes of irtools' graph. They compare contents, whatever the environment's decider is."""

import json
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, cast

import msgspec
import SCons.Node
from SCons.Node.FS import File
from SCons.Node.Python import Value
from SCons.Util import hash_signature

from irtools.config.target import TargetConfig
from irtools.diagnostics import Error
from irtools.scons.engine import cache, explain
from irtools.scons.engine.scons_types import Node
from irtools.scons.engine.session import StepResult
from irtools.steps.base import FileInput, Step, Unsigned
from irtools.support.files import read_file
from irtools.support.records import encode_record


class SourceOrigin(Protocol):
    is_shared: bool  # whether its last compilation reused another variant's

    def scan_dependencies(self) -> list[Node]: ...

    def compile_with_debug_info(self) -> bytes: ...


@dataclass(slots=True)
class StepInfo:
    """How a node is built, and what it is to the user."""

    step: Step
    inputs: Mapping[str, object]  # a node, a list of nodes or None, by parameter of `run`
    unit: str
    target: str
    targets: Mapping[str, TargetConfig]  # those that the step serves, by name
    origin: Node  # the user's file from which the node derives
    source: SourceOrigin | None  # set if `origin` is compiled by clang
    scanner: Callable[[], list[Node]] | None = None  # returns implicit dependencies
    scanned_input: str = ""  # the parameter of `run` that receives them, if any

    def get_input_nodes(self) -> list[Node]:
        nodes: list[Node] = []
        for value in self.inputs.values():
            if isinstance(value, list):
                nodes += value
            elif value is not None:
                nodes.append(value)
        return nodes

    def has_shared_compilation(self) -> bool:
        is_compilation = self.source and self.scanner == self.source.scan_dependencies
        return bool(self.source and is_compilation and self.source.is_shared)

    def make_result(self) -> StepResult:
        return StepResult(self.step.get_kind(), self.unit, self.target)


def _get_signature(option: Unsigned[object]) -> object:
    return option.signature


class OptionsNode(Value):
    """Options as a dependency, so that `--debug=explain` shows which one changed."""

    def __init__(self, options: object) -> None:
        builtins = msgspec.to_builtins(options, enc_hook=_get_signature)
        super().__init__(json.dumps(builtins, sort_keys=True))

    def get_text_contents(self) -> str:
        return str(self.value)


class TableEntryNode(Value):
    """One entry of a table that a step wrote, so that a dependent ignores the other entries."""

    def __init__(self, table: StepFile, name: str, get_entry: Callable[[StepFile], object]) -> None:
        super().__init__(name)
        self.table, self._get_entry = table, get_entry
        self.add_source([table])

    def get_text_contents(self) -> str:
        return encode_record(self._get_entry(self.table)).decode() if self.table.exists() else ""

    def get_csig(self) -> str:
        ninfo = self.get_ninfo()
        if not hasattr(ninfo, "csig"):
            ninfo.csig = hash_signature(self.get_text_contents())
        return str(ninfo.csig)

    def is_up_to_date(self) -> bool:
        return True

    def scan(self) -> None:
        self.implicit: list[Node] = []


@dataclass(slots=True)
class _DecodedContents:
    signature: str
    values: dict[Hashable, object] = field(default_factory=dict)


class StepFile(File):
    """An output of a step."""

    if (
        not TYPE_CHECKING
    ):  # `attach_step_info` needs File's layout, and mypy cannot see File's slots
        __slots__ = ()
    implicit: list[Node] | None
    implicit_set: set[Node]

    @classmethod
    def attach_step_info(cls, node: Node, info: StepInfo) -> None:
        node.__class__ = cls
        node.attributes.step_info = info
        node.precious = True  # or SCons deletes the last good output before the step runs

    @property
    def step_info(self) -> StepInfo:
        info: StepInfo = self.attributes.step_info
        return info

    def decode[*Arguments, T](
        self, decoder: Callable[[bytes, *Arguments], T], *arguments: *Arguments
    ) -> T:
        """Memoised until the content changes, so that a resident link reads only changed units."""
        decoded = getattr(self.attributes, "decoded", None)
        if decoded is None or decoded.signature != self.get_csig():
            decoded = self.attributes.decoded = _DecodedContents(self.get_csig())
        key = decoder, arguments
        if key not in decoded.values:
            decoded.values[key] = decoder(read_file(self.get_abspath()), *arguments)
        return cast(T, decoded.values[key])

    def scan(self) -> None:
        if self.implicit is None:
            self.implicit, self.implicit_set = [], set()
            self._children_reset()
            if scanner := self.step_info.scanner:
                self.add_to_implicit(scanner())

    def changed(self, node: Node = None, allowcache: bool = False) -> bool:
        """Also compare the output's own hash: a killed build leaves outputs that are not recorded."""
        stored = (node or self).get_stored_info()
        return bool(
            [child.get_csig() for child in self.children()] != explain.get_signatures(stored.binfo)
            or self.get_binfo().bactsig != stored.binfo.bactsig
            or self.get_csig() != getattr(stored.ninfo, "csig", None)
        )

    def explain(self) -> str:
        return f"rebuilding `{self}' because {explain.explain_rebuild(self)}\n"

    def get_csig(self) -> str:
        ninfo = self.get_ninfo()
        if not hasattr(ninfo, "csig"):
            try:
                with open(self.get_abspath(), "rb") as file:
                    ninfo.csig = hash_signature(file.read())
            except OSError:
                ninfo.csig = "absent"
        return str(ninfo.csig)

    def visited(self) -> None:
        """Store build information only for a step that ran."""
        if self.get_state() == SCons.Node.executed:
            super().visited()

    def get_max_drift_csig(self) -> str:
        return ""

    def release_target_info(self) -> None:
        """Do nothing. SCons would repeat the up-to-date check here, to free a little memory."""

    def built(self) -> None:
        SCons.Node.Node.built(self)
        self.get_csig()

    def retrieve_from_cache(self) -> bool:
        return cache.retrieve_outputs(self)

    def push_to_cache(self) -> None:
        cache.store_output(self)


class NodeInput(FileInput):
    """A step's input that is read on demand."""

    def __init__(self, index: int, node: Node) -> None:
        super().__init__(index)
        self._node = node
        self.path = "" if isinstance(node, Value) else node.rfile().get_abspath()

    def read_bytes(self) -> bytes:
        """The bytes must be those that SCons hashed, or its records and the cache would be wrong."""
        if not self.path:
            return bytes(self._node.get_contents())
        data = read_file(self.path)
        if hash_signature(data) != self._node.get_csig():
            raise Error("changed", "the file changed during the build", file=self.path)
        return data

    def decode[*Arguments, T](
        self, decoder: Callable[[bytes, *Arguments], T], *arguments: *Arguments
    ) -> T:
        if isinstance(self._node, StepFile):
            return self._node.decode(decoder, *arguments)
        return super().decode(decoder, *arguments)


def get_step_info(node: Node) -> StepInfo | None:
    node = node.table if isinstance(node, TableEntryNode) else node
    return node.step_info if isinstance(node, StepFile) else None


def get_source_node(node: Node) -> Node:
    """Return the file in the source directory, if `node` is its counterpart in a VariantDir."""
    node = node.disambiguate()
    return node if node.has_builder() else node.srcnode()
