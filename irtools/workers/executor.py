"""The interface through which a build runs its steps."""

from collections.abc import Callable
from typing import Protocol


class Executor(Protocol):
    def run[**P, R](self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call `function` in another process, and wait for its result.

        The function, its arguments and its result must be picklable. Any exception, crash or
        timeout is raised as an `Error`. Several threads may call this at once.
        """
