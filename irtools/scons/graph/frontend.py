"""Adds the steps from a library's modules to its neutral units."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from irtools.backends.options import FrontendOptions
from irtools.config.library import ReductionConfig
from irtools.config.target import TargetConfig
from irtools.scons.engine.nodes import StepFile, TableEntryNode
from irtools.scons.engine.scons_types import DirectoryNode, Node
from irtools.scons.engine.step_graph import StepGraph
from irtools.scons.graph.inputs import LibraryInputs
from irtools.scons.graph.sources import SourceGraph, get_file_stem
from irtools.scons.graph.variants import BuildConfiguration
from irtools.steps.frontend import (
    AddReductions,
    CollectSharedSymbols,
    FinaliseHost,
    PrepareHost,
    PrepareLibrary,
    Reduction,
    SpliceFragment,
)
from irtools.steps.records import SlotTable, select_slot
from irtools.support.records import decode_record


class HostNodes(NamedTuple):
    symbols: StepFile
    prepared_host: StepFile
    slot_table: StepFile


def make_slot_node(slot_table: StepFile, id: str) -> TableEntryNode:
    """A fragment depends on this node, and so on its own slot's record alone."""
    return TableEntryNode(
        slot_table,
        f"slot {id}",
        lambda table: select_slot(table.decode(decode_record, SlotTable), id),
    )


def add_host_steps(
    graph: StepGraph, directory: DirectoryNode, step: PrepareHost, host: Node, libraries: list[Node]
) -> HostNodes:
    """Add the steps that every unit of a library depends on."""
    graph = graph.with_unit("host")
    symbols = graph.add(
        CollectSharedSymbols(), directory.File("symbols.json"), modules=[host, *libraries]
    )
    outputs = [directory.File("host.ll"), directory.File("slots.json")]
    graph.add(step, outputs, host=host, symbols=symbols)
    return HostNodes(symbols, *outputs)


def add_join_step(
    graph: StepGraph,
    output: Node,
    host: Node,
    reductions: Mapping[str, ReductionConfig],
    templates: Mapping[str, Node],
) -> StepFile:
    template_nodes = list(dict.fromkeys(templates.values()))
    indices = {name: template_nodes.index(node) for name, node in templates.items()}
    step = AddReductions(
        [Reduction(name, config.size, indices.get(name)) for name, config in reductions.items()]
    )
    return graph.add(step, output, host=host, templates=template_nodes)


def get_frontend_name(options: FrontendOptions, macros_suffix: str) -> str:
    """Return a directory name that differs for each value of `options`."""
    name, defaults = f"@O{options.opt}", FrontendOptions()
    for key in FrontendOptions.__struct_fields__:
        value = getattr(options, key)
        if key != "opt" and value != getattr(defaults, key):
            name += f"-{key}" if value is True else f"-{key}={get_file_stem(str(value))}"
    return name + macros_suffix


class FrontendGraph:
    """The neutral units that configurations share: the host's, the libraries', the fragments'."""

    def __init__(
        self,
        graph: StepGraph,
        inputs: LibraryInputs,
        sources: SourceGraph,
        configuration: BuildConfiguration,
        directory: DirectoryNode,
    ) -> None:
        self._graph, self._config, self._directory = graph, inputs.config, directory
        self._options = configuration.target.options.get_frontend_options()
        self._libraries: dict[str, Node] = {}
        for node in inputs.libraries:
            name = inputs.get_relative_path(node)
            stem = "@" + get_file_stem(name)
            self._libraries[name] = sources.get_ir_node(node, stem, name, configuration)
        host = sources.get_ir_node(inputs.host, "@host", "host", configuration)
        if inputs.reductions:
            templates = {
                name: sources.get_ir_node(
                    node, f"@template-{get_file_stem(name)}", name, configuration
                )
                for name, node in inputs.templates.items()
            }
            output = directory.File("join.ll")
            host = add_join_step(
                graph.with_unit("host"), output, host, inputs.reductions, templates
            )
        is_only_unit = not inputs.fragments and not inputs.libraries
        step = PrepareHost(self._config.slots, self._config.kernels, is_only_unit, self._options)
        self.host_nodes = add_host_steps(
            graph, directory, step, host, list(self._libraries.values())
        )
        self._fragments = {
            id: sources.get_ir_node(node, get_file_stem(id), id, configuration)
            for id, node in inputs.fragments.items()
        }
        self.slots = {id: make_slot_node(self.host_nodes.slot_table, id) for id in inputs.fragments}

    @cached_property
    def neutral_units(self) -> list[Node]:
        return self._add_units(self._graph, self._directory.Dir("splice"), ".ll")

    def add_fused_units(
        self, targets: Mapping[str, TargetConfig], directory_name: str
    ) -> list[Node]:
        """Add one step for each unit, whose output holds it compiled for all `targets`."""
        graph = self._graph.with_fused_targets(targets)
        return self._add_units(graph, self._directory.Dir(directory_name), ".units")

    def _add_units(self, graph: StepGraph, directory: DirectoryNode, suffix: str) -> list[Node]:
        symbols, prepared_host, _ = self.host_nodes
        host_step = FinaliseHost(self._config.slots, list(self._fragments))
        units = [graph.add(host_step, directory.File("@host" + suffix), host=prepared_host)]
        for name, node in self._libraries.items():
            output = directory.File("@" + get_file_stem(name) + suffix)
            library_step = PrepareLibrary("@" + name, self._options)
            units.append(
                graph.with_unit(name).add(library_step, output, library=node, symbols=symbols)
            )
        splice_step = SpliceFragment(self._config.slots, self._config.entry, self._options)
        for id, node in self._fragments.items():
            output = directory.File(get_file_stem(id) + suffix)
            units.append(
                graph.with_unit(id).add(splice_step, output, fragment=node, slot=self.slots[id])
            )
        return list(units)
