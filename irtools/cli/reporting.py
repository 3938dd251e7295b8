"""Prints a build's progress, diagnostics and summary, and writes its trace."""

import argparse
import json
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from irtools.diagnostics import Diagnostic
from irtools.support.files import write_files_atomically
lazy from irtools.scons.engine.session import StepResult
lazy from irtools.scons.workspace.workspace import BuildResult

DIAGNOSTIC_FORMATS = ("text", "json", "github")
_PROGRESS_BAR_WIDTH = 24
_REDRAW_INTERVAL_SECONDS = 0.05


def format_diagnostic(diagnostic: Diagnostic, output_format: str) -> str:
    if output_format == "text":
        return str(diagnostic)
    if output_format == "json":
        return json.dumps(diagnostic._asdict())
    properties = {
        "file": diagnostic.file,
        "line": diagnostic.line,
        "title": f"irtools {diagnostic.code}",
    }
    property_list = ",".join(
        f"{key}={_escape_for_github(str(value), ':,')}"
        for key, value in properties.items()
        if value
    )
    return f"::error {property_list}::{_escape_for_github(diagnostic.format_body())}"


def _escape_for_github(text: str, delimiters: str = "") -> str:
    return "".join(f"%{ord(c):02X}" if c in "%\r\n" + delimiters else c for c in text)


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


class Reporter:
    """Prints a progress bar if stdout is a terminal, and otherwise a line for each step."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.has_progress_bar = sys.stdout.isatty() and not options.silent and not options.explain
        self.get_progress: Callable[[], float] = lambda: 0
        self.reset_timer()

    def reset_timer(self) -> None:
        self.start_time = self._last_redraw_time = time.perf_counter()

    def _print_line(self, text: str, *, stream: TextIO | None = None) -> None:
        if self.has_progress_bar:
            print("\r\x1b[K", end="", flush=True)
        print(text, file=stream, flush=True)

    def report_step(self, step: StepResult) -> None:
        if self.has_progress_bar:
            self._redraw_progress_bar(step)
        elif not self.options.silent:
            self._print_line(f"{step}\n  because {step.reason}" if step.reason else str(step))

    def _redraw_progress_bar(self, step: StepResult) -> None:
        now = time.perf_counter()
        if now <= self._last_redraw_time + _REDRAW_INTERVAL_SECONDS:
            return
        self._last_redraw_time = now
        progress = self.get_progress()
        bar = ("#" * round(progress * _PROGRESS_BAR_WIDTH)).ljust(_PROGRESS_BAR_WIDTH, ".")
        line = f"[{bar}] {progress:4.0%}  {step}"
        print(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="", flush=True)

    def report_diagnostic(self, diagnostic: Diagnostic) -> None:
        self._print_line(format_diagnostic(diagnostic, self.options.diagnostics), stream=sys.stderr)

    def report_result(self, result: BuildResult) -> None:
        summary = self._format_summary(result)
        if self.options.trace:
            self._write_trace(self.options.trace, result.steps)
        if not self.options.silent:
            self._print_line(f"irtools: {summary}")

    def _format_summary(self, result: BuildResult) -> str:
        if not result.ok:
            return f"failed with {_format_count(len(result.diagnostics), 'error')}"
        if not result.steps:
            return "nothing to do"
        summary = f"built {', '.join(result.artifacts)}: {_format_count(len(result.steps), 'step')}"
        cache_hit_count = sum(step.cached for step in result.steps)
        if cache_hit_count or self.options.cache:
            summary += f", {cache_hit_count} from the cache,"
        return f"{summary} in {time.perf_counter() - self.start_time:.2f} s"

    def _write_trace(self, path: Path, steps: list[StepResult]) -> None:
        """Write `steps` in the Trace Event format. A duration includes the wait for a worker."""
        thread_numbers: dict[int, int] = {}
        events = [
            {
                "name": " ".join(str(step).split()),
                "cat": step.kind,
                "ph": "X",
                "ts": round((step.start_time - self.start_time) * 1e6),
                "dur": round(step.duration_seconds * 1e6),
                "pid": 1,
                "tid": thread_numbers.setdefault(step.thread_id, len(thread_numbers) + 1),
            }
            for step in steps
            if not step.cached
        ]
        write_files_atomically({str(path): json.dumps({"traceEvents": events}).encode()})
