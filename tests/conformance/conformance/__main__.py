"""Runs client workloads directly and through the proxy, and compares the results."""

import os
import shutil
import signal
import sys
import time
from argparse import SUPPRESS, ArgumentParser, Namespace
from contextlib import ExitStack
from datetime import date
from fnmatch import fnmatch
from functools import partial

from hms_testbed.console import TestbedError
from spark_fixtures.proxy import find_binary

from . import installs, report, results
from .matrix import CLIENTS, SLICE, Client
from .results import Result
from .runner import Runner
from .target import DATABASES, HIVE_VERSIONS, TARGETS, Target
from .timeout import enforce_timeout, run_in_process_group
from .workload import Workload

MAX_PRINTED_FAULTS = 12
DEFAULT_TIMEOUT_SECONDS = 900
JAVA_OPTIONS = [
    # The runs are too short for the optimizing JIT compiler to be worth its CPU time.
    "-XX:TieredStopAtLevel=1",
    # Kryo uses reflection on these packages to serialize an expression, in Hive's client and in the
    # metastore.
    *(
        f"--add-opens=java.base/java.{package}=ALL-UNNAMED"
        for package in ("net", "util", "util.concurrent", "util.concurrent.atomic")
    ),
]


def main() -> int:
    parser = ArgumentParser(prog="scripts/conformance", description=__doc__)
    add_argument = parser.add_argument
    add_argument("--client", nargs="+", choices=CLIENTS, default=list(CLIENTS), help="default: all")
    add_argument(
        "--hive", nargs="+", choices=HIVE_VERSIONS, default=HIVE_VERSIONS, help="default: all"
    )
    add_argument("--db", nargs="+", choices=DATABASES, default=list(DATABASES), help="default: all")
    add_argument("--workload", nargs="+", default=["*"], metavar="PATTERN", help="default: all")
    add_argument(
        "--timeout",
        type=int,
        default=DEFAULT_TIMEOUT_SECONDS,
        metavar="SECONDS",
        help="for each workload, with its baseline and start-up (default: %(default)s)",
    )
    add_argument("--slice", action="store_true", help="run only the subset that scripts/test runs")
    add_argument(
        "--resume", action="store_true", help="skip workloads whose saved result has no fault"
    )
    add_argument("--report", action="store_true", help="only write the saved results into the docs")
    add_argument("--child", help=SUPPRESS)
    options = parser.parse_args()
    if options.timeout <= 0:
        parser.error(f"--timeout must be positive, not {options.timeout}")
    if options.report:
        report.update_page()
        return 0
    if options.child:
        return run_client(CLIENTS[options.child], options)
    clients = [CLIENTS[name] for name in options.client if select_runs(CLIENTS[name], options)]
    if not clients:
        parser.error("no workload matches these options")
    if options.slice and CLIENTS["trino"] in clients and not shutil.which("micromamba"):
        print("Trino is NOT RUN: it comes from conda-forge, and micromamba is not on PATH.")
        clients.remove(CLIENTS["trino"])
    # Exiting by an exception stops the client's process group, which does not get these signals.
    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, lambda number, _frame: sys.exit(128 + number))
    try:
        find_binary()
        failed_clients = [client.name for client in clients if run_in_subprocess(client, options)]
    except (TestbedError, FileNotFoundError) as error:
        sys.exit(f"{parser.prog}: {error}")
    print(f"Faults with: {', '.join(failed_clients)}" if failed_clients else "No faults.")
    return 1 if failed_clients else 0


def select_runs(client: Client, options: Namespace) -> list[tuple[Target, Workload]]:
    return [
        (target, workload)
        for target in TARGETS
        if target.hive in options.hive and target.database.name in options.db
        for workload in client.list_workloads(target.hive)
        if any(fnmatch(workload.name, pattern) for pattern in options.workload)
        if not options.slice or workload.name in SLICE.get(client.name, {}).get(target, [])
    ]


def run_in_subprocess(client: Client, options: Namespace) -> int:
    """Each client has its own packages, and a process can load only one PySpark."""
    if not list_pending_runs(client, options):
        return 0
    package_directories = [
        str(installs.install_python_package(package)) for package in client.packages
    ]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([*package_directories, os.environ["PYTHONPATH"]]),
        "JAVA_TOOL_OPTIONS": " ".join(JAVA_OPTIONS),
    }
    command = [sys.executable, "-m", "conformance", *sys.argv[1:], "--child", client.name]
    return run_in_process_group(command, environment)


def list_pending_runs(client: Client, options: Namespace) -> list[tuple[Target, Workload]]:
    def has_passed(target: Target, workload: Workload) -> bool:
        result = results.load_result(client.name, target, workload)
        return result is not None and not result.faults

    return [
        run for run in select_runs(client, options) if not (options.resume and has_passed(*run))
    ]


def run_client(client: Client, options: Namespace) -> int:
    exit_code = 0
    with ExitStack() as exit_stack:
        runner = Runner(client, exit_stack)
        for target, workload in list_pending_runs(client, options):
            start_time = time.monotonic()
            record = partial(record_result, client, target, workload, start_time)
            with enforce_timeout(options.timeout, partial(record, build_timeout_result(options))):
                result = runner.compare(target, workload)
            record(result)
            exit_code |= bool(result.faults)
    return exit_code


def build_timeout_result(options: Namespace) -> Result:
    fault = (
        f"timed out after {options.timeout} s (--timeout): the client and its servers were "
        "killed, and its remaining workloads were not run"
    )
    return Result(str(date.today()), steps=0, calls=0, hits=0, faults=[fault])


def record_result(
    client: Client, target: Target, workload: Workload, start_time: float, result: Result
) -> None:
    results.save_result(client.name, target, workload, result)
    print(
        f"{client.name} on {target.title}, {workload.name}: "
        f"{f'{len(result.faults)} FAULTS' if result.faults else 'same'} "
        f"({result.steps} steps, {result.hits} of {result.calls} calls from the cache, "
        f"{time.monotonic() - start_time:.0f} s)",
        *(f"    {fault}" for fault in result.faults[:MAX_PRINTED_FAULTS]),
        sep="\n",
        flush=True,
    )


if __name__ == "__main__":
    sys.exit(main())
