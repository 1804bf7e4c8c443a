"""Background processes that outlive the command that started them."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .console import TestbedError, get_log_tail

POLL_INTERVAL_SECONDS = 0.05
START_TIMEOUT_SECONDS = 300
STOP_TIMEOUT_SECONDS = 20


class Daemon:
    """Tracked by process id and start time, so that a reused id is never signalled."""

    def __init__(self, directory: Path, name: str) -> None:
        self.name = name
        self.directory = directory
        self.log_file = directory / f"{name}.log"
        self.pid_file = directory / f"{name}.pid"

    def start(self, command: Sequence[str | Path], **options: Any) -> None:
        with self.log_file.open("ab") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                start_new_session=True,
                **options,
            )
        self.pid_file.write_text(f"{process.pid} {_read_start_time(process.pid)}")
        # Reaps the process if it dies while an attached testbed is still its parent.
        threading.Thread(target=process.wait, daemon=True).start()

    def get_pid(self) -> int | None:
        """Returns the process id, or None if the process is not running."""
        try:
            pid, start_time = self.pid_file.read_text().split()
        except FileNotFoundError, ValueError:
            return None
        return int(pid) if _read_start_time(int(pid)) == start_time else None

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not is_ready():
            if self.get_pid() is None:
                raise self.build_error("exited")
            if time.monotonic() > deadline:
                raise self.build_error(f"was not ready after {START_TIMEOUT_SECONDS} s")
            time.sleep(POLL_INTERVAL_SECONDS)

    def build_error(self, reason: str) -> TestbedError:
        log = get_log_tail(self.log_file.read_text(errors="replace"))
        return TestbedError(f"{self.name} {reason}. Last lines of its log:\n{log}")

    def stop(self, first_signal: signal.Signals) -> None:
        for stop_signal in (first_signal, signal.SIGKILL):
            pid = self.get_pid()
            if pid is None:
                return
            with suppress(ProcessLookupError):
                os.kill(pid, stop_signal)
            deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
            while self.get_pid() is not None and time.monotonic() < deadline:
                time.sleep(POLL_INTERVAL_SECONDS)


def _read_start_time(pid: int) -> str | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except FileNotFoundError, ProcessLookupError:
        return None
    state, thread_count, start_time = fields[0], fields[17], fields[19]
    # A zombie's other threads hold its ports and file locks until they too have exited.
    return None if state == "Z" and int(thread_count) <= 1 else start_time
