"""Progress messages, the error type shown to users, and running commands to completion."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class TestbedError(Exception):
    """A failure that is reported as a message, with no traceback."""


def print_progress(message: str) -> None:
    print(f"testbed: {message}", file=sys.stderr, flush=True)


def get_log_tail(text: str) -> str:
    """Returns the last lines of `text`, without Java stack frames, which would hide the cause."""
    lines = [line for line in text.splitlines() if not line.startswith("\tat ")]
    return "\n".join(lines[-25:])


def run_command(command: Sequence[str | Path], stdin: str = "", **options: Any) -> str:
    """Returns the command's standard output. `options` go to `subprocess.run`."""
    result = subprocess.run(
        command, input=stdin, capture_output=True, encoding="utf-8", check=False, **options
    )
    if result.returncode != 0:
        output = get_log_tail(result.stdout + result.stderr)
        raise TestbedError(f"{Path(command[0]).name} failed:\n{output}")
    return str(result.stdout)
