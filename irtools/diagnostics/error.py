"""The exception for every error that users can cause.

A step knows neither its input's path nor its target's name, and the optimiser may have inlined the
function at fault. So a message is a template string, whose placeholders are filled in on reporting:

    raise Error("unsupported", t"indirect call in {FUNCTION} is not supported on {TARGET}")
"""

import enum
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from string.templatelib import Template
from typing import NamedTuple, Self
lazy import difflib
lazy import traceback

from irtools.diagnostics.codes import DEFAULT_HELP
from irtools.diagnostics.diagnostic import Diagnostic

_MAX_EXCEPTION_LINE_LENGTH = 300


class Placeholder(enum.Enum):
    FUNCTION = enum.auto()  # "`Bxdf::eval(float)`", or "the module" if no function is known
    TARGET = enum.auto()  # "target `opencl`", or "any target" in a step that targets share


FUNCTION, TARGET = Placeholder.FUNCTION, Placeholder.TARGET


class InputLocation(NamedTuple):
    """The user's file from which a step's input derives, and optionally a symbol in that file."""

    input_index: int
    symbol: str = ""


type Text = str | Template
type TextParts = tuple[str | Placeholder | InputLocation, ...]


def _split_text(text: Text) -> TextParts:
    if isinstance(text, str):
        return (text,)
    parts: list[str | Placeholder | InputLocation] = []
    for item in text:
        if isinstance(item, str):
            parts.append(item)
        elif isinstance(item.value, Placeholder | InputLocation):
            parts.append(item.value)
        elif isinstance(item.value, Template):
            parts.extend(_split_text(item.value))
        else:
            parts.append(format(item.value, item.format_spec))
    return tuple(parts)


class ErrorReport(NamedTuple):
    """An error before its location is resolved. Workers send it to the build process."""

    code: str
    message: TextParts
    file: str | InputLocation = ""
    line: int = 0
    notes: tuple[TextParts, ...] = ()
    help: str = ""
    function: str = ""  # the mangled name of the function that contains the construct
    search_pattern: str = ""  # text of the offending line of IR, with `|` between alternatives
    target: str = ""  # the target's name, if the step serves several
    target_key: str = ""  # the key of the target file that is at fault

    def render(
        self,
        function_name: str = "",
        format_location: Callable[[InputLocation], str] | None = None,
    ) -> Diagnostic:
        """Fill in the placeholders, and the default help of the code."""
        function_name = function_name or self.function
        placeholders = {
            FUNCTION: f"`{function_name}`" if function_name else "the module",
            TARGET: f"target `{self.target}`" if self.target else "any target",
        }

        def render_part(part: str | Placeholder | InputLocation) -> str:
            if isinstance(part, InputLocation):
                return format_location(part) if format_location else "another file"
            return part if isinstance(part, str) else placeholders[part]

        return Diagnostic(
            self.code,
            "".join(map(render_part, self.message)),
            self.file if isinstance(self.file, str) else "",
            self.line,
            tuple("".join(map(render_part, note)) for note in self.notes),
            self.help or DEFAULT_HELP[self.code],
            self.function,
            self.target if TARGET in self.message else "",
        )


class Error(Exception):
    """An error in the user's input or tools. It is shown as a diagnostic, never as a traceback."""

    def __init__(
        self,
        code: str,
        message: Text,
        *,
        file: str | InputLocation = "",
        line: int = 0,
        notes: Iterable[Text] = (),
        help: str = "",
        function: str = "",
        search_pattern: str = "",
        target_key: str = "",
    ) -> None:
        super().__init__()
        note_parts = tuple(map(_split_text, notes))
        self.report = ErrorReport(
            code, _split_text(message), file, line, note_parts, help, function, search_pattern
        )._replace(target_key=target_key)

    @classmethod
    def from_report(cls, report: ErrorReport) -> Self:
        error = cls(report.code, "")
        error.report = report
        return error

    @classmethod
    def from_exception(cls, exception: Exception) -> Error:
        """Convert any exception. One that is not an `Error` is a bug, so name its source line."""
        if isinstance(exception, Error):
            return exception
        if isinstance(exception, RecursionError):
            return cls("limit", "the module is nested too deeply to be processed")
        if isinstance(exception, MemoryError):
            return cls("limit", "the module needs more memory than is available")
        frame = traceback.extract_tb(exception.__traceback__)[-1]
        text = f"{type(exception).__name__}: {exception}".strip()
        message, *notes = (line[:_MAX_EXCEPTION_LINE_LENGTH] for line in text.splitlines()[:5])
        notes.append(f"in {frame.name}, {frame.filename.rpartition('irtools/')[2]}:{frame.lineno}")
        return cls("crash", message, notes=notes)

    def add_context(
        self, *, file: str | InputLocation = "", function: str = "", target: str = ""
    ) -> Self:
        """Set the fields that the code that raised the error left empty."""
        report = self.report
        self.report = report._replace(
            file=report.file or file,
            function=report.function or function,
            target=report.target or target,
        )
        return self

    def __str__(self) -> str:
        return str(self.report.render())


@contextmanager
def convert_os_errors(default_path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot access the file: {error.strerror or error}"
        raise Error("file", message, file=error.filename or default_path) from None


def suggest_close_match(word: str, choices: Iterable[str]) -> str:
    matches = difflib.get_close_matches(word, list(choices), n=1)
    return f"did you mean `{matches[0]}`?" if matches else ""
