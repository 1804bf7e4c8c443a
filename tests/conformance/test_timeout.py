"""A workload that hangs fails with a clear error, and leaves no process running."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from argparse import Namespace
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest

from conformance import results, runner
from conformance.__main__ import run_client
from conformance.matrix import Client
from conformance.timeout import enforce_timeout, run_in_process_group
from conformance.workload import Workload
from spark_fixtures.testbed import run_metastore

SHUTDOWN_TIMEOUT_SECONDS = 60


def run_hanging_workload(output_directory: Path) -> None:
    """Runs in a child process. The servers start first, so that the timeout can be short."""
    with ExitStack() as exit_stack:
        metastore = exit_stack.enter_context(run_metastore())
        client_process = subprocess.Popen(["sleep", "600"])
        pid_files = Path(metastore.directory).glob("*.pid")
        pids = [client_process.pid, *(int(file.read_text().split()[0]) for file in pid_files)]
        (output_directory / "pids.json").write_text(json.dumps(pids))

        exit_stack.enter_context(patch.object(results, "OUTPUT_DIRECTORY", output_directory))
        exit_stack.enter_context(
            patch.object(runner, "run_metastore", return_value=nullcontext(metastore))
        )
        workload = Workload("hanging", lambda _connection: threading.Event().wait())
        client = Client("java-fake", "A fake client", lambda: nullcontext(nullcontext), [workload])
        options = Namespace(
            hive=["3.1"], db=["postgres"], workload=["*"], slice=False, resume=False, timeout=1
        )
        run_client(client, options)


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


def test_timeout_fails_the_workload_and_stops_its_processes(
    tmp_path: Path, capfd: pytest.CaptureFixture[str]
) -> None:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    exit_code = run_in_process_group([sys.executable, __file__, str(tmp_path)], environment)

    assert exit_code == -signal.SIGKILL
    output = capfd.readouterr().out
    assert "java-fake on Hive 3.1 (PostgreSQL), hanging: 1 FAULTS" in output
    assert "timed out after 1 s (--timeout)" in output
    saved = json.loads((tmp_path / "results/java-fake/3.1-postgres/hanging.json").read_text())
    assert "timed out" in saved["fields"]["faults"][0]

    pids = json.loads((tmp_path / "pids.json").read_text())
    assert len(pids) == 3, "expected the client, the metastore and PostgreSQL"
    deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert [pid for pid in pids if is_running(pid)] == []


def test_timeout_is_cancelled_when_the_workload_ends() -> None:
    with patch("os.getpgrp", os.getpid), patch("os.killpg") as kill_process_group:
        with enforce_timeout(0.5, lambda: None):
            pass
        time.sleep(0.7)
    kill_process_group.assert_not_called()


if __name__ == "__main__":
    run_hanging_workload(Path(sys.argv[1]))
