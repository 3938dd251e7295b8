"""Adds the steps from compiled units to an artifact, its manifest and its extra outputs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from irtools.backends import create_backend
from irtools.backends.base import Backend, ExtraOutput, ToolFinder
from irtools.backends.manifest import LibraryDescription
from irtools.backends.selection import Selection
from irtools.config.target import TargetConfig
from irtools.scons.engine.nodes import StepFile, TableEntryNode
from irtools.scons.engine.scons_types import DirectoryNode, Node
from irtools.scons.engine.step_graph import StepGraph
from irtools.scons.graph.units import CompiledUnits
from irtools.steps.base import Unsigned
from irtools.steps.codegen import CombineModules, EmitSupportUnit
from irtools.steps.link import (
    AssembleUnit,
    CollectRequiredSymbols,
    GenerateHeader,
    LinkObjects,
    LinkUnits,
    PublishOutputs,
    SelectMembers,
    ValidateAndPublish,
)
from irtools.support.records import decode_record
lazy from irtools.scons.engine.digests import get_tool_digest


def _scan_runtime_inputs(backend: Backend, required_symbols: StepFile) -> list[Node]:
    """A file such as libdevice is a dependency only if it is used, so it need not be installed."""
    with suppress(OSError, ValueError):  # SCons scans again after it has built `required_symbols`
        symbols = decode_record(Path(required_symbols.get_abspath()).read_bytes(), list[str])
        return [required_symbols.fs.File(str(path)) for path in backend.get_runtime_inputs(symbols)]
    return []


def _get_selection(index: int, table: StepFile) -> list[Selection] | Selection:
    """The table is out of date, and may be too short, in a dry run."""
    selections = table.decode(decode_record, list[Selection])
    return selections[index] if index < len(selections) else []


@dataclass(frozen=True)
class ArtifactGraph:
    graph: StepGraph
    target: TargetConfig
    description: LibraryDescription
    artifact: Node
    stem: str  # of the artifact and of the files beside it
    work_directory: DirectoryNode
    find_clang: Callable[[], Sequence[str]]

    @property
    def _backend(self) -> Backend:
        return create_backend(self.target.options)

    @property
    def _tools(self) -> ToolFinder:
        return ToolFinder(self.graph.session.record_dependency, self.find_clang)

    def _label_with_output(self, name: str) -> StepGraph:
        """The log names the published file, also for a step that writes it to the work directory."""
        path = self.artifact.dir.File(name).get_path(self.artifact.fs.Top)
        return replace(self.graph, unit=path, target_label="")

    def _track_tool(self, command: Sequence[str]) -> Unsigned[Sequence[str]]:
        return Unsigned(command, get_tool_digest(self.artifact.fs, command[0]))

    def add_steps(self, compiled: CompiledUnits, slot_table: Node = None) -> list[Node]:
        """Return the artifact, its manifest, and the outputs that `emit` names."""
        target, options = self.target, self.target.options
        units = compiled.units + self._add_support_unit(compiled.units)
        validator = self._backend.get_validator(self._tools) if target.validate else None
        # Staged outputs are published by one step, which replaces all the last good ones or none.
        is_staged = bool(target.emit or validator)
        directory = self.work_directory if is_staged else self.artifact.dir
        outputs = [directory.File(self.artifact.name), directory.File(self.stem + ".json")]
        graph = self._label_with_output(self.artifact.name)
        link_step = LinkUnits(options, self.description, self.artifact.name)
        graph.add(link_step, outputs, units=units, slot_table=slot_table)
        if not is_staged:
            return outputs
        artifact, manifest = outputs
        extras = self._add_extra_outputs(artifact, manifest, units, compiled.lowered_modules)
        for extra in extras:
            extra.add_prerequisite([artifact])  # the link reports undefined symbols first
        names = [node.name for node in (artifact, *extras)]
        step = (
            ValidateAndPublish(names, self._track_tool(validator))
            if validator
            else PublishOutputs(names)
        )
        published = [self.artifact.dir.File(node.name) for node in (*outputs, *extras)]
        graph.add(step, published, artifact=artifact, manifest=manifest, extras=extras)
        return published

    def _add_support_unit(self, units: list[Node]) -> list[Node]:
        if not self._backend.has_support_unit:
            return []
        graph, directory = self.graph.with_unit(self.description.name), self.work_directory
        collect_step = CollectRequiredSymbols(self.target.name)
        symbols = graph.add(collect_step, directory.File("needs.json"), units=units)
        emit_step = EmitSupportUnit(self.target.options, self.description.name)
        unit = graph.add(emit_step, directory.File("@support.unit"), required_symbols=symbols)
        unit.step_info.scanner = partial(_scan_runtime_inputs, self._backend, symbols)
        unit.step_info.scanned_input = "runtime_inputs"
        return [unit]

    def _add_extra_outputs(
        self, artifact: Node, manifest: Node, units: list[Node], lowered_modules: list[Node]
    ) -> list[Node]:
        backend_outputs = self._backend.get_extra_outputs()
        extras: list[Node] = []
        for kind in ("h", "ll", *backend_outputs):
            if kind not in self.target.emit:
                continue
            output = self.work_directory.File(f"{self.stem}.{kind}")
            graph = self._label_with_output(output.name)
            if kind == "h":
                graph.add(GenerateHeader(self.stem), output, artifact=artifact, manifest=manifest)
            elif kind == "ll":
                graph.add(CombineModules(), output, modules=lowered_modules)
            else:
                self._add_backend_output(graph, output, kind, backend_outputs[kind], units)
            extras.append(output)
        return extras

    def _add_backend_output(
        self, graph: StepGraph, output: Node, kind: str, extra: ExtraOutput, units: list[Node]
    ) -> None:
        options, directory = self.target.options, self.work_directory.Dir(extra.assembler_name)
        assembler = self._track_tool([extra.find_tool(extra.assembler_name, self._tools)])
        linker = self._track_tool([extra.find_tool(extra.linker_name, self._tools)])
        stems = [unit.name.rpartition(".")[0] for unit in units]
        if len(set(stems)) < len(stems):  # a builder chain's units may be in several directories
            stems = [str(index) for index in range(len(units))]
        select_graph = self.graph.with_unit(self.stem)
        table_file = self.work_directory.File("selections.json")
        table = select_graph.add(SelectMembers(self.target.name), table_file, units=units)
        step, objects = AssembleUnit(options, kind, assembler, self.target.name), []
        for index, (stem, unit) in enumerate(zip(stems, units, strict=True)):
            selection = TableEntryNode(table, f"members of {stem}", partial(_get_selection, index))
            objects.append(
                self.graph.add(step, directory.File(stem + ".o"), unit=unit, selection=selection)
            )
        graph.add(LinkObjects(options, kind, linker), output, objects=objects)
