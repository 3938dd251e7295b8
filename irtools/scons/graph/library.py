"""Builds the whole graph of a library."""

import json
import os
from typing import cast

import msgspec
import SCons.Node.FS

from irtools.backends import create_backend
from irtools.backends.manifest import LibraryDescription, SettingValue
from irtools.config.defines import merge_defines
from irtools.config.paths import resolve_path
from irtools.scons.engine.cache import CacheConfig
from irtools.scons.engine.output_records import OutputRecords, Owner
from irtools.scons.engine.scons_types import DirectoryNode, Environment, Node
from irtools.scons.engine.step_graph import StepGraph
from irtools.scons.graph.artifacts import ArtifactGraph
from irtools.scons.graph.frontend import FrontendGraph, get_frontend_name
from irtools.scons.graph.inputs import LibraryInputs
from irtools.scons.graph.sources import SourceGraph
from irtools.scons.graph.units import CompiledUnits, add_unit_pipeline, add_user_passes
from irtools.scons.graph.variants import BuildConfiguration, expand_configurations
from irtools.support.hashing import hash_bytes


class LibraryGraph:
    def __init__(self, env: Environment, inputs: LibraryInputs) -> None:
        self.inputs, config = inputs, inputs.config
        self.graph = StepGraph(env)
        self.steps_directory = inputs.output_directory.Dir("steps").Dir(config.name)
        self.artifacts: dict[str, list[Node]] = {name: [] for name in inputs.targets}
        self._sources = SourceGraph(self.graph, inputs, self.steps_directory)
        self._frontends: dict[str, FrontendGraph] = {}
        session = self.graph.session
        session.shares_results |= bool(config.variants)
        session.pending_linkers.update(target.options for target in inputs.targets.values())
        if config.cache:
            directory = str(resolve_path(inputs.source_directory, config.cache))
            env.SetDefault(IRTOOLS_CACHE=CacheConfig(directory, config.cache_size))
        first_step_index = len(session.step_nodes)
        self._add_configurations()
        self.set_directory_environment(env.fs.Top)
        owner_path = os.path.relpath(inputs.definition_path, inputs.output_directory.get_abspath())
        owner = Owner(owner_path, config.name if inputs.has_keywords else "")
        self.output_records = OutputRecords(inputs.output_directory, config.name, owner)
        self.output_records.add_outputs(self.artifacts, self.get_outputs_since(first_step_index))

    def _add_configurations(self) -> None:
        groups: dict[FrontendGraph, list[BuildConfiguration]] = {}
        for target in self.inputs.targets.values():
            for configuration in expand_configurations(self.inputs.config, target):
                groups.setdefault(self.get_frontend(configuration), []).append(configuration)
        for frontend, configurations in groups.items():
            fused_targets = {c.target.name: c.target for c in configurations if self.is_fused(c)}
            fused_units = frontend.add_fused_units(fused_targets, "fused") if fused_targets else []
            for configuration in configurations:
                if self.is_fused(configuration):
                    compiled = CompiledUnits(fused_units, [])
                else:
                    compiled = self.add_unit_steps(frontend, configuration)
                artifact_graph = self._make_artifact_graph(configuration)
                outputs = artifact_graph.add_steps(compiled, frontend.host_nodes.slot_table)
                self.artifacts[configuration.target.name] += outputs

    def is_fused(self, configuration: BuildConfiguration) -> bool:
        """A target that reads the IR between steps cannot be fused."""
        target = configuration.target
        reads_ir = target.link != "separate" or "ll" in target.emit or target.passes
        return self.inputs.config.fuse and not reads_ir

    def get_frontend(self, configuration: BuildConfiguration) -> FrontendGraph:
        """Configurations share a front end if their FrontendOptions and their macros are equal."""
        options = configuration.target.options.get_frontend_options()
        name = get_frontend_name(options, self._sources.get_macros_suffix(configuration))
        if name not in self._frontends:
            directory = self.steps_directory.Dir(name)
            self._frontends[name] = FrontendGraph(
                self.graph, self.inputs, self._sources, configuration, directory
            )
        return self._frontends[name]

    def add_unit_steps(
        self, frontend: FrontendGraph, configuration: BuildConfiguration
    ) -> CompiledUnits:
        target, directory = configuration.target, self.steps_directory.Dir(configuration.label)
        graph = self.graph.with_target(target, configuration.label)
        units = add_user_passes(
            graph, directory, target, self.inputs.pass_files, frontend.neutral_units
        )
        return add_unit_pipeline(graph, directory, target, self.inputs.config.name, units)

    def _make_artifact_graph(self, configuration: BuildConfiguration) -> ArtifactGraph:
        config, target = self.inputs.config, configuration.target
        stem = config.name + configuration.variant_suffix
        suffix = create_backend(target.options).artifact_suffix
        return ArtifactGraph(
            self.graph.with_target(target, configuration.label),
            msgspec.structs.replace(target, validate=target.validate or config.validate),
            self._describe_library(configuration),
            self.inputs.output_directory.Dir(target.name).File(stem + suffix),
            stem,
            self.steps_directory.Dir(configuration.label),
            lambda: self._sources.get_compiler(configuration).command,
        )

    def _describe_library(self, configuration: BuildConfiguration) -> LibraryDescription:
        inputs, config, target = self.inputs, self.inputs.config, configuration.target
        settings = target.get_settings()
        settings["defines"] = merge_defines(config.defines, target.defines)
        del settings["validate"]
        binding = [
            config.slots,
            config.entry,
            config.kernels,
            msgspec.to_builtins(config.reductions),
        ]
        tools = {}
        if self._sources.has_sources:
            tools["clang"] = self._sources.get_compiler(configuration).identity.version
        return LibraryDescription(
            name=config.name,
            target=target.name,
            variant=configuration.variant,
            fragments={id: inputs.get_relative_path(node) for id, node in inputs.fragments.items()},
            settings=cast(dict[str, SettingValue], settings),
            settings_hash=hash_bytes(json.dumps([settings, binding], sort_keys=True).encode()),
            tools=tools,
        )

    def get_outputs_since(self, step_index: int) -> list[Node]:
        step_nodes = self.graph.session.step_nodes[step_index:]
        return [node for first in step_nodes for node in first.get_executor().batches[0].targets]

    def set_directory_environment(self, directory: DirectoryNode) -> None:
        """For a directory without one, SCons creates the default environment, which is slow."""
        executor = directory.get_executor()
        executor.env = executor.env or self.graph.env
        for name, entry in list(directory.entries.items()):
            if name not in (".", "..") and isinstance(entry, SCons.Node.FS.Dir):
                self.set_directory_environment(entry)
