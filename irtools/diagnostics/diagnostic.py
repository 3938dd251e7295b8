"""An error as users see it, with its source location resolved."""

from typing import NamedTuple


class Diagnostic(NamedTuple):
    code: str
    message: str
    file: str = ""
    line: int = 0
    notes: tuple[str, ...] = ()
    help: str = ""
    function: str = ""  # demangled, without scope or parameters
    target: str = ""

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def format_body(self) -> str:
        """Return the message, notes and help, without the location and the code."""
        lines = [self.message, *self.notes]
        if self.help:
            lines.append(f"help: {self.help}")
        return "\n  ".join(lines)

    def __str__(self) -> str:
        prefix = f"{self.location}: " if self.file else ""
        return f"{prefix}error[{self.code}]: {self.format_body()}"
