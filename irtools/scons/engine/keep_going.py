"""Keeps SCons from reporting a failed build as a dependency cycle.

When its Taskmaster first visits a node whose child has already failed, it marks the node as failed
without notifying the parents that wait for it. With --keep-going those parents stay pending, and
`Taskmaster.cleanup` takes them for a cycle.
"""

from collections.abc import Iterable

import SCons.Node
from SCons.Taskmaster import Taskmaster

from irtools.scons.engine.scons_types import Node

FINISHED_STATES = (SCons.Node.up_to_date, SCons.Node.executed)
_check_for_cycles = Taskmaster.cleanup


def find_unfinished_nodes(goals: Iterable[Node]) -> list[Node]:
    """Return the nodes under `goals` that failed or were not reached."""
    worklist = list(goals)
    unfinished: dict[Node, None] = {}
    for node in worklist:
        if node not in unfinished and node.get_state() not in FINISHED_STATES:
            unfinished[node] = None
            worklist += node.children(scan=0)
            worklist.extend(node.prerequisites or ())
    return list(unfinished)


def _clean_up_taskmaster(taskmaster: Taskmaster) -> None:
    unfinished = find_unfinished_nodes(taskmaster.pending_children)
    if not any(node.get_state() == SCons.Node.failed for node in unfinished):
        _check_for_cycles(taskmaster)


def patch_cycle_check() -> None:
    Taskmaster.cleanup = _clean_up_taskmaster
