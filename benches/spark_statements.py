"""Times the metastore's part of six Spark statements, directly and through three proxies.

Build the proxy with `cargo build --release`, or name it in METAFRONT_BIN, then run:

    "$(tests/testbed/testbed python)" benches/spark_statements.py
"""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/conformance"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/spark"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/testbed"))

from statement_fixture import SHORT_STALENESS_SECONDS, TABLE, load_table, start_proxies

from conformance import installs
from conformance.clients.spark import LOW_OVERHEAD_SETTINGS
from conformance.workloads.spark_large import TABLE_COUNT, describe_all_tables
from spark_fixtures.driver import Driver, run_driver
from spark_fixtures.proxy import Proxy
from spark_fixtures.session import Session
from spark_fixtures.testbed import Metastore, get_java_home, run_metastore

country_numbers = count()


@dataclass(frozen=True)
class Statement:
    title: str
    run: Callable[[Session], object]
    warmup_count: int = 40
    round_count: int = 5
    warm_cache: Callable[[Session], object] = lambda session: None
    """Warms a proxy just before it is timed, if the warm-up rounds would exceed its staleness."""


def insert_partition(session: Session) -> None:
    partition = f"event_date = '2023-01-01', country = 'N{next(country_numbers)}'"
    session.sql(f"INSERT INTO {TABLE} PARTITION ({partition}) VALUES ({', '.join(['NULL'] * 20)})")


def build_sql_action(text: str) -> Callable[[Session], object]:
    return lambda session: session.sql(text)


STATEMENTS = {
    "select": Statement(
        "SELECT, no filter", build_sql_action(f"SELECT * FROM {TABLE}"), warmup_count=12
    ),
    "pruned": Statement(
        "SELECT, one day",
        build_sql_action(f"SELECT * FROM {TABLE} WHERE event_date = '2023-01-05'"),
    ),
    "show": Statement("SHOW PARTITIONS", build_sql_action(f"SHOW PARTITIONS {TABLE}")),
    "audit": Statement(
        "the audit",
        lambda session: describe_all_tables(session, "many"),
        warmup_count=0,
        round_count=1,
        warm_cache=lambda session: session.spark._jsparkSession.catalog().listTables("many"),
    ),
    "insert": Statement("INSERT", insert_partition, warmup_count=10),
    "msck": Statement(
        "MSCK REPAIR", build_sql_action(f"MSCK REPAIR TABLE {TABLE}"), warmup_count=1, round_count=1
    ),
}


@dataclass(frozen=True)
class Sample:
    client_seconds: float
    wait_seconds_by_method: dict[str, float]
    """The wait in seconds for each client method."""
    call_count: float = 0
    upstream_call_count: float = 0

    @property
    def waiting_seconds(self) -> float:
        return sum(self.wait_seconds_by_method.values())


class Route:
    """A session whose metastore client is timed."""

    def __init__(self, driver: Driver, metastore: Metastore, proxy: Proxy | None) -> None:
        self.proxy = proxy
        self._session = driver.connect(proxy.uri if proxy else metastore.uri, metastore.warehouse)
        self._session.sql("SHOW DATABASES")
        self._last_used = 0.0

    def run(self, statement: Statement) -> None:
        statement.run(self._session)
        self._last_used = time.monotonic()

    def measure(self, statement: Statement) -> Sample:
        if self.proxy:
            statement.warm_cache(self._session)
            self._last_used = time.monotonic()
        # Otherwise one statement would reuse the previous statement's validations.
        time.sleep(max(0, self._last_used + SHORT_STALENESS_SECONDS - time.monotonic()))
        spark: Any = self._session.spark
        catalog = spark._jsparkSession.sharedState().externalCatalog().unwrapped()
        hive = catalog.client().clientLoader().cachedHive()
        hive.getMSC()
        timer = spark._jvm.CallTimer(hive)
        metrics_before = self.proxy.fetch_metrics() if self.proxy else None
        self.run(statement)
        if not timer.uninstall():
            sys.exit("Spark has replaced the client that was timed")
        elapsed = timer.getElapsedNanos() / 1e9
        wait_seconds_by_method = {
            method: nanos / 1e9 for method, nanos in timer.getWaitingNanos().items()
        }
        if not (self.proxy and metrics_before):
            return Sample(elapsed, wait_seconds_by_method)
        metrics_delta = self.proxy.fetch_metrics() - metrics_before
        return Sample(
            elapsed,
            wait_seconds_by_method,
            metrics_delta.get_total("calls_total"),
            metrics_delta.get_total("upstream_calls_total"),
        )


def main() -> None:
    options = parse_options()
    with ExitStack() as exit_stack:
        enter_context = exit_stack.enter_context
        temporary_directory = Path(enter_context(tempfile.TemporaryDirectory(prefix="metafront-")))
        metastore = enter_context(run_metastore("--log"))
        load_table(metastore)
        if "audit" in options.statements:
            metastore.load_table(
                "--table=many.events", f"--copies={TABLE_COUNT}", "--days=1", "--countries=1"
            )
        driver = enter_context(
            run_driver("4g", "-Xms4g -XX:+UseParallelGC", build_spark_settings(temporary_directory))
        )
        routes = {"direct": Route(driver, metastore, None)}
        for name, proxy in start_proxies(metastore, temporary_directory, exit_stack).items():
            routes[name] = Route(driver, metastore, proxy)

        print("| Statement | Route | In the client | Waiting | Less wait | Calls to HMS |")
        print("|---|---|---|---|---|---|")
        for name in options.statements:
            samples = measure_statement(STATEMENTS[name], routes)
            print_rows(STATEMENTS[name], samples)
            if options.by_method:
                print_waits(samples)


def parse_options() -> Namespace:
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--statements", nargs="+", choices=STATEMENTS, default=list(STATEMENTS))
    parser.add_argument("--by-method", action="store_true", help="show the wait for each method")
    return parser.parse_args()


def build_spark_settings(temporary_directory: Path) -> dict[str, str]:
    timer = Path(__file__).with_name("CallTimer.java")
    subprocess.run([f"{get_java_home()}/bin/javac", "-d", temporary_directory, timer], check=True)
    classpath = os.pathsep.join(
        [str(temporary_directory), str(installs.fetch_local_file_system_jar())]
    )
    return {**LOW_OVERHEAD_SETTINGS, "spark.driver.extraClassPath": classpath}


def measure_statement(statement: Statement, routes: dict[str, Route]) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {name: [] for name in routes}
    for route in routes.values():
        if route.proxy:
            route.proxy.warm(TABLE)
    for round_index in range(-statement.warmup_count, statement.round_count):
        # The direct route runs last, when the JIT compiler has had the most time to optimize the
        # metastore.
        for name, route in reversed(routes.items()):
            if round_index < 0:
                route.run(statement)
            else:
                samples[name].append(route.measure(statement))
    return samples


def print_rows(statement: Statement, samples: dict[str, list[Sample]]) -> None:
    def get_median(route: str, field: str) -> float:
        return float(median(getattr(sample, field) for sample in samples[route]))

    # Spark makes the same calls on each route, and only a proxy counts them.
    call_count = get_median("default, log", "call_count")
    for route in samples:
        wait_seconds = get_median(route, "waiting_seconds")
        speedup = get_median("direct", "waiting_seconds") / wait_seconds
        route_calls = call_count if route == "direct" else get_median(route, "upstream_call_count")
        print(
            f"| {statement.title} | {route} | {1000 * get_median(route, 'client_seconds'):,.1f} ms "
            f"| {1000 * wait_seconds:,.1f} ms | {speedup:.1f}x | {route_calls:,.0f} |",
            flush=True,
        )


def print_waits(samples: dict[str, list[Sample]]) -> None:
    for route, route_samples in samples.items():
        waits = [sample.wait_seconds_by_method for sample in route_samples]
        descriptions = (
            f"{method} {1000 * median(wait.get(method, 0) for wait in waits):,.2f} ms"
            for method in sorted(waits[0])
        )
        print(f"{route}: {', '.join(descriptions)}", file=sys.stderr)


if __name__ == "__main__":
    main()
