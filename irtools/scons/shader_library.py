"""The ShaderLibrary method."""

import SCons.Script
from SCons.Node import NodeList

from irtools.scons.engine.error_reporting import report_errors
from irtools.scons.engine.scons_types import Argument, Environment, Node
from irtools.scons.engine.startup import is_dry_run, start_session
from irtools.scons.graph.inputs import LibraryInputs
from irtools.scons.graph.library import LibraryGraph
from irtools.support.garbage_collection import pause_garbage_collection


def add_shader_library(env: Environment, file: Argument = None, **keywords: Argument) -> list[Node]:
    with report_errors(env), pause_garbage_collection():
        session = start_session(env)
        library = LibraryGraph(env.Clone(), LibraryInputs(env, file, keywords))
    for target_name, artifacts in library.artifacts.items():
        env.Alias(target_name, artifacts)
    if not is_dry_run():
        records = library.output_records
        is_cleaning = SCons.Script.GetOption("clean")
        session.finalisers[records] = (
            records.update_after_clean if is_cleaning else records.update_after_build
        )
    nodes: list[Node] = NodeList(
        node for artifacts in library.artifacts.values() for node in artifacts
    )
    return nodes
