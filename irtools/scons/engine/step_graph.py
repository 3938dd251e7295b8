"""Adds steps to SCons's graph."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import SCons.Executor
from SCons.Builder import Builder
from SCons.Node.FS import File

from irtools.config.target import TargetConfig
from irtools.diagnostics import Error
from irtools.scons.engine.action import STEP_ACTION
from irtools.scons.engine.nodes import OptionsNode, StepFile, StepInfo, get_step_info
from irtools.scons.engine.scons_types import Environment, Node
from irtools.scons.engine.session import Session
from irtools.steps.base import Runnable, Step
from irtools.steps.frontend import NeutralUnitStep
from irtools.steps.pipeline import FusedStep

_BUILDER = Builder(action=STEP_ACTION, target_factory=File, source_factory=File)


@dataclass(frozen=True, slots=True)
class StepGraph:
    """A construction environment, with the labels that the log shows for the steps added to it."""

    env: Environment
    unit: str = ""  # by default, the unit of a step's first input
    target_label: str = ""
    targets: Mapping[str, TargetConfig] = field(default_factory=dict)
    is_fused: bool = False
    allows_repeats: bool = False  # as SCons does, for a builder that is called twice alike
    _prepared_steps: dict[int, tuple[Step, Step, OptionsNode]] = field(default_factory=dict)

    @property
    def session(self) -> Session:
        return Session.from_file_system(self.env.fs)

    def with_unit(self, unit: str) -> Self:
        return replace(self, unit=unit)

    def with_target(self, target: TargetConfig, label: str = "") -> Self:
        return replace(self, target_label=label or target.name, targets={target.name: target})

    def with_fused_targets(self, targets: Mapping[str, TargetConfig]) -> Self:
        """Make each step, which must write a neutral unit, also compile it for `targets`."""
        return replace(self, targets=targets, is_fused=True, _prepared_steps={})

    def add[**Inputs](
        self,
        step: Runnable[Inputs],
        outputs: Node | list[Node],
        /,
        *args: Inputs.args,
        **inputs: Inputs.kwargs,
    ) -> StepFile:
        """Add `step` with a node, or a list of nodes, for each input. Return its first output."""
        assert isinstance(step, Step)
        outputs = outputs if isinstance(outputs, list) else [outputs]
        node_step, options_node = self._prepare_step(step)
        info = StepInfo(node_step, inputs, self.unit, self.target_label, self.targets, None, None)
        sources = [*info.get_input_nodes(), options_node]
        if first_info := get_step_info(sources[0]):
            info.origin, info.source = first_info.origin, first_info.source
            info.unit = info.unit or first_info.unit
        else:
            info.origin = sources[0]
            info.unit = info.unit or os.path.splitext(sources[0].name)[0]
        first_output: StepFile = outputs[0]
        if any(node.has_builder() for node in outputs):
            if self.allows_repeats and _has_sources(first_output, sources):
                return first_output
            message = f"two libraries or steps would write {first_output}"
            raise Error("setting", message, help="give each its own `name` or `out`")
        # Equivalent to calling the builder, without its search for names, suffixes and batches.
        executor = SCons.Executor.Executor(STEP_ACTION, self.env, [], outputs, sources)
        for node in outputs:
            node.builder_set(_BUILDER)
            node.env_set(self.env)
            node.add_source(sources)
            node.set_executor(executor)
            node.set_explicit(True)
            node.set_nocache(not step.is_cacheable)
            node.cwd = self.env.fs.getcwd()
            StepFile.attach_step_info(node, info)
        self.session.step_nodes.append(first_output)
        return first_output

    def _prepare_step(self, step: Step) -> tuple[Step, OptionsNode]:
        """One options node serves every use of a step object, which keeps a large graph small."""
        if id(step) not in self._prepared_steps:
            node_step = step
            if self.is_fused:
                assert isinstance(step, NeutralUnitStep)
                node_step = FusedStep(step, {name: t.options for name, t in self.targets.items()})
            # The entry keeps `step` alive, so that its id stays unique.
            self._prepared_steps[id(step)] = step, node_step, OptionsNode(node_step)
        return self._prepared_steps[id(step)][1:]


def _has_sources(node: Node, sources: list[Node]) -> bool:
    names = dict.fromkeys(map(str, sources))
    return isinstance(node, StepFile) and list(map(str, node.sources)) == list(names)
