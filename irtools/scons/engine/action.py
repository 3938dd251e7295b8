"""The SCons action of every step: it reads the inputs, runs the step and writes the outputs."""

import itertools
import threading
import time
from functools import partial
from typing import cast

from SCons.Action import FunctionAction
from SCons.Errors import BuildError

from irtools.diagnostics import Error
from irtools.scons.engine import cache
from irtools.scons.engine.code_digest import get_code_digest
from irtools.scons.engine.error_reporting import report_step_error
from irtools.scons.engine.explain import explain_rebuild
from irtools.scons.engine.nodes import NodeInput, StepFile
from irtools.scons.engine.scons_types import Environment, Node
from irtools.scons.engine.session import Session
from irtools.steps.base import Input, Placement, Runnable, run_step
from irtools.support.files import write_files_atomically


def _run_node_step(node: StepFile, session: Session) -> tuple[bytes, ...]:
    info, indices = node.step_info, itertools.count()  # in the order of `get_input_nodes`
    runs_in_worker = info.step.placement is Placement.WORKER

    def make_input(input_node: Node) -> Input:
        index = next(indices)
        node_input = NodeInput(index, input_node)
        return Input(index, node_input.read_bytes()) if runs_in_worker else node_input

    inputs: dict[str, Input | list[Input] | None] = {}
    for name, value in info.inputs.items():
        if isinstance(value, list):
            inputs[name] = [make_input(item) for item in value]
        else:
            inputs[name] = None if value is None else make_input(value)
    if info.scanned_input:
        inputs[info.scanned_input] = [make_input(item) for item in node.implicit or ()]
    step = cast(Runnable[...], info.step)
    return (
        session.executor.run(run_step, step, inputs) if runs_in_worker else run_step(step, inputs)
    )


class StepAction(FunctionAction):
    def __init__(self) -> None:
        super().__init__(
            lambda: None, {}
        )  # SCons would spend time hashing the bytecode of `_build`
        self.execfunction = self._build

    def __str__(self) -> str:
        return "irtools step"

    def get_presig(
        self, target: Node, source: Node, env: Environment, executor: object = None
    ) -> bytes:
        return get_code_digest().encode()

    def strfunction(
        self, target: list[StepFile], source: list[Node], env: Environment, executor: object = None
    ) -> str:
        info = target[0].step_info
        variable = f"{info.step.builder_name.upper()}COMSTR"
        if env.get(variable):
            return str(env.subst(f"${variable}", 1, target, source))
        return str(info.make_result())

    def _build(
        self, target: list[StepFile], source: list[Node], env: Environment
    ) -> BuildError | None:
        node, start_time = target[0], time.perf_counter()
        info, session = node.step_info, Session.from_file_system(node.fs)
        reason = explain_rebuild(node) if session.explains_rebuilds else ""
        session.preload_linkers()
        run = partial(_run_node_step, node, session)
        try:
            if info.step.is_cacheable:
                outputs, is_shared = session.run_memoised(partial(cache.get_step_key, node), run)
            else:
                outputs, is_shared = run(), False
            paths = [output.get_abspath() for output in target]
            write_files_atomically(dict(zip(paths, outputs, strict=True)))
        except Exception as exception:
            report_step_error(session, Error.from_exception(exception).report, node)
            return BuildError(node, f"{info.step.get_kind()} failed")
        result = info.make_result()._replace(
            start_time=start_time,
            duration_seconds=time.perf_counter() - start_time,
            thread_id=threading.get_ident(),
            reason=reason,
            shared=is_shared or info.has_shared_compilation(),
        )
        session.record_step(result)
        return None


STEP_ACTION = StepAction()
