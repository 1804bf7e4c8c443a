"""Times Spark's own listing of all partitions: directly, through the proxy, and from a replay.

Build the proxy with `cargo build --release`, or name it in METAFRONT_BIN, then run:

    "$(tests/testbed/testbed python)" benches/spark_listing.py
"""

import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from contextlib import ExitStack
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/spark"))

from spark_fixtures.driver import Driver, run_driver
from spark_fixtures.proxy import Proxy, run_proxy
from spark_fixtures.replay import run_replay_server
from spark_fixtures.session import Session
from spark_fixtures.testbed import run_metastore

DATABASE, TABLE_NAME = "sales", "events"
TABLE = f"{DATABASE}.{TABLE_NAME}"
DIRECT, PROXY, LEAN, REPLAY = "HMS directly", "proxy", "proxy, lean port", "replay"
COUNTRY_COUNT = 500
REFERENCE_DAYS, REFERENCE_COLUMNS = 365, 20


def main() -> None:
    options = parse_options()
    partition_count = options.days * COUNTRY_COUNT
    with ExitStack() as exit_stack:
        enter_context = exit_stack.enter_context
        if (options.days, options.columns) == (REFERENCE_DAYS, REFERENCE_COLUMNS):
            metastore = enter_context(run_metastore("--reference", hive=options.hive))
        else:
            metastore = enter_context(run_metastore(hive=options.hive))
            metastore.load_table(
                f"--days={options.days}",
                f"--countries={COUNTRY_COUNT}",
                f"--columns={options.columns}",
            )
        # The limit exceeds a run's duration, so that no background refresh competes with a timed
        # listing.
        proxy = enter_context(run_proxy(metastore.uri, "--max-staleness", "1h"))
        replay = enter_context(run_replay_server(metastore.uri))
        # The heap size is fixed, because the collection before each listing would shrink it.
        driver = enter_context(run_driver(options.heap, f"-Xms{options.heap}"))
        uris = {DIRECT: metastore.uri, PROXY: proxy.uri, LEAN: proxy.lean_uri, REPLAY: replay}
        sessions = {route: driver.connect(uri, metastore.warehouse) for route, uri in uris.items()}

        seconds_by_route: dict[str, list[float]] = {route: [] for route in sessions}
        routes = list(sessions)
        for round_index in range(-options.warmups, options.rounds):
            # Rotates the order, so that each route runs at each position.
            routes.append(routes.pop(0))
            for route in routes:
                if route in (PROXY, LEAN):
                    elapsed_seconds = time_cached_listing(
                        driver, sessions[route], partition_count, proxy
                    )
                else:
                    elapsed_seconds = time_listing(driver, sessions[route], partition_count)
                label = "warm-up" if round_index < 0 else f"round {round_index + 1}"
                print(f"{label}, {route}: {elapsed_seconds:.3f} s", file=sys.stderr)
                if round_index >= 0:
                    seconds_by_route[route].append(elapsed_seconds)
        assert_columns_omitted(driver, proxy)

    print(
        f"{partition_count:,} partitions of {options.columns} columns, HMS {options.hive} on "
        f"PostgreSQL, a driver heap of {options.heap}, medians of {options.rounds}.\n"
    )
    print_table(seconds_by_route)


def parse_options() -> Namespace:
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    add_argument = parser.add_argument
    add_argument(
        "--columns",
        type=parse_positive_integer,
        default=REFERENCE_COLUMNS,
        help="default: %(default)s",
    )
    add_argument(
        "--days",
        type=parse_positive_integer,
        help=f"of {COUNTRY_COUNT} partitions (default: fewer for more columns)",
    )
    add_argument(
        "--rounds",
        type=parse_positive_integer,
        default=5,
        help="timed rounds (default: %(default)s)",
    )
    add_argument(
        "--warmups",
        type=parse_positive_integer,
        default=2,
        help="untimed rounds (default: %(default)s)",
    )
    add_argument("--heap", default="4g", help="the driver's heap (default: %(default)s)")
    add_argument("--hive", choices=["2.3", "3.1"], default="3.1", help="default: %(default)s")
    options = parser.parse_args()
    if options.days is None:
        # Limits the total column count to the reference table's, so that it fits in the heap.
        max_day_count = REFERENCE_DAYS * REFERENCE_COLUMNS // options.columns
        options.days = max(1, min(REFERENCE_DAYS, max_day_count))
    return options


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def time_listing(driver: Driver, session: Session, partition_count: int) -> float:
    # Excludes the previous listing's garbage collection from this measurement.
    driver.collect_garbage()
    start_time = time.perf_counter()
    actual_count = session.count_partitions(TABLE)
    elapsed_seconds = time.perf_counter() - start_time
    if actual_count != partition_count:
        sys.exit(f"Spark listed {actual_count:,} partitions, not {partition_count:,}")
    return elapsed_seconds


def time_cached_listing(
    driver: Driver, session: Session, partition_count: int, proxy: Proxy
) -> float:
    """Repeats a listing that was not a cache hit, because a long run can exceed `cache.ttl`."""
    for _ in range(3):
        proxy.warm(TABLE)
        metrics_before = proxy.fetch_metrics()
        elapsed_seconds = time_listing(driver, session, partition_count)
        metrics_delta = proxy.fetch_metrics() - metrics_before
        if metrics_delta.get_total("calls_total", method="get_partitions", outcome="hit") == 1:
            return elapsed_seconds
        print(f"not a hit, so not counted: {elapsed_seconds:.3f} s", file=sys.stderr)
    sys.exit("get_partitions was not a cache hit in 3 attempts")


def assert_columns_omitted(driver: Driver, proxy: Proxy) -> None:
    proxy.warm(TABLE)
    with driver.open_thrift_client(proxy.lean_uri) as client:
        if client.get_partitions(DATABASE, TABLE_NAME, 1)[0].getSd().isSetCols():
            sys.exit("the lean listener did not omit the partition's columns")


def print_table(seconds_by_route: dict[str, list[float]]) -> None:
    direct, replay = median(seconds_by_route[DIRECT]), median(seconds_by_route[REPLAY])
    print("| Path | Median | Range | Speed against direct | Time against replay |")
    print("|---|---|---|---|---|")
    for route, times in seconds_by_route.items():
        median_seconds = median(times)
        print(
            f"| {route} | {median_seconds:.2f} s | {min(times):.2f} to {max(times):.2f} s "
            f"| {direct / median_seconds:.2f}x | {median_seconds / replay:.2f}x |"
        )


if __name__ == "__main__":
    main()
