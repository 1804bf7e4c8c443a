"""Times Trino's statements from end to end, directly and through three proxies.

Build the proxy with `cargo build --release`, or name it in METAFRONT_BIN, then run:

    "$(tests/testbed/testbed python)" benches/trino_statements.py
"""

import random
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/conformance"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/spark"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/testbed"))

from statement_fixture import SHORT_STALENESS_SECONDS, TABLE, load_table, start_proxies

from conformance import installs
from conformance.clients import trino
from conformance.workloads.trino import HIVE_SETTINGS
from spark_fixtures.testbed import run_metastore

WARMUP_COUNT, ROUND_COUNT = 8, 9
STATEMENTS = {
    "SHOW TABLES": "SHOW TABLES FROM {catalog}.sales",
    "DESCRIBE": "DESCRIBE {table}",
    "SELECT, one partition": "SELECT * FROM {table} "
    "WHERE event_date = DATE '2023-01-05' AND country = 'C007'",
    "SELECT, one day": "SELECT * FROM {table} WHERE event_date = DATE '2023-01-05'",
    "SELECT, no filter": "SELECT * FROM {table}",
    "SHOW STATS": "SHOW STATS FOR {table}",
}


def main() -> None:
    sys.path.append(str(installs.install_python_package(installs.TRINO_CLIENT)))
    with ExitStack() as exit_stack:
        enter_context = exit_stack.enter_context
        temporary_directory = Path(enter_context(tempfile.TemporaryDirectory(prefix="metafront-")))
        metastore = enter_context(run_metastore("--log"))
        load_table(metastore)
        proxies = start_proxies(metastore, temporary_directory, exit_stack)
        uris = {"direct": metastore.uri, **{name: proxy.uri for name, proxy in proxies.items()}}
        connection = enter_context(trino.connect_to_server(enter_context(trino.run_server())))
        catalogs = {route: f"route_{index}" for index, route in enumerate(uris)}
        for route, catalog in catalogs.items():
            execute_statement(
                connection, trino.format_create_catalog(catalog, "hive", uris[route], HIVE_SETTINGS)
            )

        print(f"| Statement | {' | '.join(uris)} |\n|---|{'---|' * len(uris)}")
        for title, statement in STATEMENTS.items():
            statements = [
                statement.format(catalog=catalog, table=f"{catalog}.{TABLE}")
                for catalog in catalogs.values()
            ]
            cells = (
                f"{1000 * seconds:,.0f} ms"
                for seconds in measure_statements(connection, statements)
            )
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


def execute_statement(connection: Any, statement: str) -> list[Any]:
    return list(connection.cursor().execute(statement).fetchall())


def measure_statements(connection: Any, statements: list[str]) -> list[float]:
    """Returns each statement's median seconds. They are interleaved, and must return equal rows."""
    expected = execute_statement(connection, statements[0])
    samples: dict[str, list[float]] = {statement: [] for statement in statements}
    for round_index in range(-WARMUP_COUNT, ROUND_COUNT):
        if round_index >= 0:
            # Otherwise one statement would reuse the previous statement's validations.
            time.sleep(SHORT_STALENESS_SECONDS)
        for statement in random.sample(statements, len(statements)):
            start_time = time.perf_counter()
            rows = execute_statement(connection, statement)
            samples[statement].append(time.perf_counter() - start_time)
            if rows != expected:
                sys.exit(f"{statement} returned different rows than {statements[0]}")
    return [median(durations[WARMUP_COUNT:]) for durations in samples.values()]


if __name__ == "__main__":
    main()
