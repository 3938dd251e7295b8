"""The builders that users chain themselves. They are configured by `IRTOOLS_` variables."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from SCons.Builder import BuilderBase
from SCons.Errors import UserError
from SCons.Node import NodeList
from SCons.Util import flatten

from irtools.backends import create_backend
from irtools.backends.manifest import LibraryDescription
from irtools.config.defines import merge_defines
from irtools.config.library import ReductionConfig
from irtools.config.target import TargetConfig, load_target
from irtools.config.yaml_loader import Document
from irtools.diagnostics import Error
from irtools.scons.engine.action import STEP_ACTION
from irtools.scons.engine.error_reporting import report_errors
from irtools.scons.engine.nodes import get_source_node, get_step_info
from irtools.scons.engine.scons_types import Argument, Environment, Node
from irtools.scons.engine.session import Session
from irtools.scons.engine.startup import start_session
from irtools.scons.engine.step_graph import StepGraph
from irtools.scons.graph.artifacts import ArtifactGraph
from irtools.scons.graph.frontend import add_host_steps, add_join_step, make_slot_node
from irtools.scons.graph.sources import add_compile_step
from irtools.scons.graph.units import CompiledUnits, add_unit_pipeline, add_user_passes
from irtools.steps.base import Step
from irtools.steps.codegen import RunUserPass, UnitStep
from irtools.steps.frontend import (
    FinaliseHost,
    NeutralUnitStep,
    PrepareHost,
    PrepareLibrary,
    SpliceFragment,
)
from irtools.steps.pipeline import UNIT_PIPELINE
from irtools.support.hashing import hash_bytes
from irtools.support.identifiers import DEFAULT_SLOT_PATTERN
lazy from irtools.scons.engine.headers.compilers import TrackedCompiler, find_compiler
lazy from irtools.scons.engine.headers.source import SourceCompilation

_DEFAULT_VARIABLES: dict[str, object] = {
    "IRTOOLS_TARGET": "spirv",
    "IRTOOLS_HOST": "",
    "IRTOOLS_SLOTS": DEFAULT_SLOT_PATTERN,
    "IRTOOLS_ID": "",
    "IRTOOLS_ENTRY": "",
    "IRTOOLS_FILLED": [],
    "IRTOOLS_KERNELS": [],
    "IRTOOLS_LIBRARIES": [],
    "IRTOOLS_INCLUDE": [],
    "IRTOOLS_DEFINES": {},
    "IRTOOLS_CLANG": "",
    "IRTOOLS_REDUCTIONS": {},
}


def _get_target(env: Environment) -> TargetConfig:
    name, directory = env["IRTOOLS_TARGET"], Path(env.Dir(".").srcnode().get_abspath())
    session = Session.from_file_system(env.fs)
    return session.get_shared((directory, name), lambda: load_target(name, directory))


def _get_files(env: Environment, names: Argument) -> list[Node]:
    return [get_source_node(node) for node in env.arg2nodes(names, env.fs.File)]


def _get_strings(env: Environment, variable: str) -> list[str]:
    return [str(item) for item in flatten([env[variable]])]


def _find_compiler(env: Environment) -> TrackedCompiler:
    defines = merge_defines(env["IRTOOLS_DEFINES"], _get_target(env).defines)
    include_directories = env.arg2nodes(env["IRTOOLS_INCLUDE"], env.fs.Dir)
    return find_compiler(env["IRTOOLS_CLANG"], env.Dir("."), include_directories, defines)


def _get_work_directory(output: Node) -> Node:
    return output.dir.Dir(output.name + ".steps")


def _add_compile(graph: StepGraph, output: Node, source: Node) -> None:
    features = create_backend(_get_target(graph.env).options).get_opencl_features()
    add_compile_step(graph, output, SourceCompilation(source, _find_compiler(graph.env), features))


def _add_join(graph: StepGraph, output: Node, source: Node) -> None:
    document = Document("IRTOOLS_REDUCTIONS", {})
    reductions, templates = {}, {}
    for name, value in graph.env["IRTOOLS_REDUCTIONS"].items():
        keys = dict(value or {})
        if template := keys.pop("template", None):
            templates[name] = _get_files(graph.env, template)[0]
        reductions[name] = document.convert(ReductionConfig, keys, name)
    add_join_step(graph, output, source, reductions, templates)


def _add_splice(graph: StepGraph, output: Node, source: Node) -> None:
    """`source` is a fragment, unless IRTOOLS_HOST or IRTOOLS_LIBRARIES names it."""
    env = graph.env
    if not env["IRTOOLS_HOST"]:
        message = "IRSplice requires IRTOOLS_HOST, the module that has the slots"
        raise Error(
            "setting",
            message,
            help="pass IRTOOLS_HOST to the builder, or set it in the environment",
        )
    (host,) = _get_files(env, env["IRTOOLS_HOST"])
    libraries = _get_files(env, env["IRTOOLS_LIBRARIES"])
    options, slot_pattern = _get_target(env).options.get_frontend_options(), env["IRTOOLS_SLOTS"]
    prepare_step = PrepareHost(slot_pattern, _get_strings(env, "IRTOOLS_KERNELS"), False, options)
    key = repr(([node.get_internal_path() for node in (host, *libraries)], prepare_step))
    symbols, prepared_host, slot_table = graph.session.get_shared(
        key,
        lambda: add_host_steps(
            graph,
            output.dir.Dir(f"slots-{hash_bytes(key.encode())[:8]}"),
            prepare_step,
            host,
            libraries,
        ),
    )
    stem = os.path.splitext(source.name)[0]
    if source is host:
        filled_ids = sorted(_get_strings(env, "IRTOOLS_FILLED"))
        graph.add(FinaliseHost(slot_pattern, filled_ids), output, host=prepared_host)
    elif source in libraries:
        library_step = PrepareLibrary(f"@{libraries.index(source)}-{stem}", options)
        graph.add(library_step, output, library=source, symbols=symbols)
    else:
        slot = make_slot_node(slot_table, str(env["IRTOOLS_ID"]) or stem)
        splice_step = SpliceFragment(slot_pattern, env["IRTOOLS_ENTRY"], options)
        graph.add(splice_step, output, fragment=source, slot=slot)


def _add_unit_step(step_type: type[UnitStep], graph: StepGraph, output: Node, source: Node) -> None:
    """The first builder of a chain that is specific to the target also runs the target's passes."""
    target, source_info = _get_target(graph.env), get_step_info(source)
    graph = graph.with_target(target)
    if step_type is not UNIT_PIPELINE[-1] and not (source_info and source_info.target):
        pass_files = graph.env.get("IRTOOLS_PASSES", {})
        (source,) = add_user_passes(
            graph, _get_work_directory(output), target, pass_files, [source]
        )
    graph.add(step_type(target.options), output, unit=source)


def _find_chain_outputs(
    units: list[Node], step_types: tuple[type[Step], ...], key: str
) -> list[Node]:
    """For each unit, return the last output in its chain of a step that is one of `step_types`."""
    outputs = []
    for unit in units:
        node = unit
        while (info := get_step_info(node)) and not isinstance(info.step, step_types):
            node = node.sources[0]
        if not info:
            message = (
                f"the target's `{key}` needs the IR of `{unit}`, which this build does not make"
            )
            help_text = f"start the unit's chain with IRSplice, or remove `{key}` from the target"
            raise Error("setting", message, help=help_text)
        outputs.append(node)
    return outputs


def _add_link(graph: StepGraph, artifact: Node, units: list[Node]) -> list[Node]:
    """Add the same steps as ShaderLibrary, so that every key of the target has its effect."""
    env, target = graph.env, _get_target(graph.env)
    graph, directory = graph.with_target(target), _get_work_directory(artifact)
    name = os.path.splitext(artifact.name)[0]
    compiled = CompiledUnits(units, [])
    if target.link == "whole-program":
        neutral_units = _find_chain_outputs(units, (NeutralUnitStep, RunUserPass), "link")
        compiled = add_unit_pipeline(graph, directory, target, name, neutral_units)
    elif "ll" in target.emit:
        emitted_units = _find_chain_outputs(units, UNIT_PIPELINE[-1:], "emit")
        compiled = CompiledUnits(units, [unit.sources[0] for unit in emitted_units])
    description = LibraryDescription(name=name, target=target.name)
    artifact_graph = ArtifactGraph(
        graph, target, description, artifact, name, directory, lambda: _find_compiler(env).command
    )
    return artifact_graph.add_steps(compiled)


class _StepBuilder(BuilderBase):
    """Uses SCons to name the nodes, and StepGraph to connect them."""

    def __init__(self, suffix: str | Callable[[Environment, list[Node]], str]) -> None:
        super().__init__(action=STEP_ACTION, suffix=suffix)

    def add_steps(self, graph: StepGraph, output: Node, sources: list[Node]) -> list[Node]:
        return _add_link(graph, output, sources)

    def _execute(
        self, env: Environment, target: Argument, source: Argument, *_: object
    ) -> Argument:
        with report_errors(env):
            start_session(env)
            outputs, sources = self._create_nodes(env, target, source)
            if not sources or len(outputs) != 1:
                raise UserError(f"{self.get_name(env)} needs one target, and at least one source")
            graph = StepGraph(env, allows_repeats=True)
            return NodeList(
                self.add_steps(
                    graph, outputs[0].disambiguate(), list(map(get_source_node, sources))
                )
            )


class _SingleSourceBuilder(_StepBuilder):
    def __init__(self, suffix: str, add_step: Callable[[StepGraph, Node, Node], None]) -> None:
        super().__init__(suffix)
        self._add_step = add_step

    def add_steps(self, graph: StepGraph, output: Node, sources: list[Node]) -> list[Node]:
        self._add_step(graph, output, sources[0])
        return [output]

    def _execute(
        self, env: Environment, target: Argument, source: Argument, *_: object
    ) -> Argument:
        if target and len(target) != len(source):
            raise UserError(f"{self.get_name(env)} makes one target from each source")
        outputs = NodeList()
        for index, item in enumerate(source):
            outputs.extend(super()._execute(env, [target[index]] if target else None, [item]))
        return outputs


def _register_pass(env: Environment, name: str, file: Argument) -> None:
    env["IRTOOLS_PASSES"] = env.get("IRTOOLS_PASSES", {}) | {name: _get_files(env, file)[0]}


def _get_artifact_suffix(env: Environment, sources: list[Node]) -> str:
    return create_backend(_get_target(env).options).artifact_suffix


def add_builders(env: Environment) -> None:
    env.AddMethod(_register_pass, "IRPass")
    env.SetDefault(**_DEFAULT_VARIABLES)
    builders = env["BUILDERS"]
    builders["IRCompile"] = _SingleSourceBuilder(".ll", _add_compile)
    builders["IRJoin"] = _SingleSourceBuilder(".join.ll", _add_join)
    builders["IRSplice"] = _SingleSourceBuilder(".splice.ll", _add_splice)
    for step_type in UNIT_PIPELINE:
        suffix = step_type.output_suffix
        if suffix == ".ll":
            suffix = f".{step_type.kind}.ll"
        builders[step_type.builder_name] = _SingleSourceBuilder(
            suffix, partial(_add_unit_step, step_type)
        )
    builders["IRLink"] = _StepBuilder(_get_artifact_suffix)
