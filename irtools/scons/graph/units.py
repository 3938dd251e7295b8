"""Adds the steps that take neutral units to one target."""

from collections.abc import Mapping
from typing import NamedTuple

from irtools.config.target import TargetConfig
from irtools.diagnostics import Error, suggest_close_match
from irtools.scons.engine.scons_types import DirectoryNode, Node
from irtools.scons.engine.step_graph import StepGraph
from irtools.steps.codegen import LinkWholeProgram
from irtools.steps.pipeline import UNIT_PIPELINE
lazy from irtools.scons.graph.pass_imports import scan_user_pass


class CompiledUnits(NamedTuple):
    units: list[Node]
    lowered_modules: list[Node]  # the IR from which they were compiled; empty if they are fused


def _get_output(directory: DirectoryNode, unit: Node, suffix: str) -> Node:
    return directory.File(unit.name.removesuffix(".ll") + suffix)


def add_user_passes(
    graph: StepGraph,
    directory: DirectoryNode,
    target: TargetConfig,
    pass_files: Mapping[str, Node],
    units: list[Node],
) -> list[Node]:
    for index, name in enumerate(target.passes):
        if name not in pass_files:
            file, line = target.key_locations["passes"]
            message = f"the target `{target.name}` runs the unknown pass `{name}`"
            help_text = suggest_close_match(name, pass_files)
            help_text = help_text or "register it with env.IRPass, or under the library's `passes`"
            raise Error("setting", message, file=file, line=line, help=help_text)
        step, modules = scan_user_pass(pass_files[name], name, target.options)
        pass_directory = directory.Dir(f"pass{index}")
        units = [
            graph.add(
                step,
                _get_output(pass_directory, unit, ".ll"),
                unit=unit,
                pass_file=pass_files[name],
                modules=modules,
            )
            for unit in units
        ]
    return units


def add_unit_pipeline(
    graph: StepGraph,
    directory: DirectoryNode,
    target: TargetConfig,
    library_name: str,
    units: list[Node],
) -> CompiledUnits:
    if target.link == "whole-program":
        step = LinkWholeProgram(target.options.opt)
        units = [
            graph.with_unit(library_name).add(step, directory.File("@program.ll"), units=units)
        ]
    inputs = units
    for step_type in UNIT_PIPELINE:
        inputs, unit_step = units, step_type(target.options)
        step_directory, suffix = directory.Dir(step_type.kind), step_type.output_suffix
        units = [
            graph.add(unit_step, _get_output(step_directory, unit, suffix), unit=unit)
            for unit in inputs
        ]
    return CompiledUnits(units, inputs)
