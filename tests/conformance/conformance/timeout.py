"""Stops a workload that hangs, with every process that it has started.

A thread that is blocked in a JVM call cannot be interrupted, so each client runs in its own
process group, and a timeout kills the group. An attached testbed then stops its servers.
"""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

SHUTDOWN_TIMEOUT_SECONDS = 30


def run_in_process_group(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns the exit status of `command`, which may call `enforce_timeout`."""
    process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, process_group=0)
    try:
        return process.wait()
    except KeyboardInterrupt:
        # The terminal signals only the foreground process group.
        os.killpg(process.pid, signal.SIGINT)
        process.wait(SHUTDOWN_TIMEOUT_SECONDS)
        raise
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def enforce_timeout(seconds: float, report_timeout: Callable[[], None]) -> Iterator[None]:
    """After `seconds`, calls `report_timeout` and kills the group that this process leads."""
    if os.getpgrp() != os.getpid():
        raise RuntimeError("enforce_timeout needs a process started by run_in_process_group")

    def kill_process_group() -> None:
        try:
            report_timeout()
        finally:
            os.killpg(os.getpid(), signal.SIGKILL)

    timer = threading.Timer(seconds, kill_process_group)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
