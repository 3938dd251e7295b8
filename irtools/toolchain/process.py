"""Runs external programs."""

import subprocess
from collections.abc import Mapping, Sequence

from irtools.diagnostics import Error
from irtools.support.limits import STEP_TIMEOUT_SECONDS


def run_program(
    command: Sequence[str],
    input: bytes = b"",
    cwd: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Run `command` without a shell, so that no argument is expanded, and capture its output."""
    try:
        return subprocess.run(
            command,
            input=input,
            cwd=cwd,
            env=environment,
            capture_output=True,
            timeout=STEP_TIMEOUT_SECONDS,
            check=False,
        )
    except OSError as error:
        raise Error("missing-tool", f"cannot run `{command[0]}`: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise Error(
            "limit", f"`{command[0]}` took more than {STEP_TIMEOUT_SECONDS} seconds"
        ) from None


def get_error_lines(result: subprocess.CompletedProcess[bytes]) -> list[str]:
    return (result.stderr or result.stdout).decode(errors="replace").strip().splitlines()
