"""The SCons tool."""

lazy import SCons.Action
lazy import SCons.Script

from irtools.scons.engine.scons_types import Environment
from irtools.support.garbage_collection import pause_garbage_collection
lazy from irtools.workers.pool import POOL


def generate(env: Environment) -> None:
    if SCons.Action.execute_actions and not SCons.Script.GetOption("clean"):
        POOL.start_workers()  # their imports overlap ours, and SCons's walk of the graph
    with pause_garbage_collection():
        from irtools.scons import builders, shader_library

    builders.add_builders(env)
    env.AddMethod(shader_library.add_shader_library, "ShaderLibrary")


def exists(env: Environment) -> bool:
    return True
