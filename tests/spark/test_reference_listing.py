"""Spark lists and prunes the reference table from the cache, with default settings."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta

import pytest

from spark_fixtures.metrics import Metrics
from spark_fixtures.proxy import Proxy
from spark_fixtures.session import Partition, Session
from spark_fixtures.testbed import Metastore, run_metastore

TABLE = "sales.events"
SPECS = [
    {"event_date": str(date(2023, 1, 1) + timedelta(day)), "country": f"C{country:03}"}
    for day in range(365)
    for country in range(500)
]
# The only partitions with a data file. Each holds one row, whose first column is its index here.
PARTITIONS_WITH_DATA = [
    "event_date=2023-03-01/country=C007",
    "event_date=2023-03-01/country=C042",
    "event_date=2023-03-02/country=C007",
]
DAY = "event_date = DATE '2023-03-01'"
# For each condition: the number of partitions that match, and the rows.
PRUNED_QUERIES = {
    DAY: (500, [0, 1]),
    "country = 'C007'": (365, [0, 2]),
    "event_date BETWEEN DATE '2023-03-02' AND DATE '2023-03-04' AND country = 'C007'": (3, [2]),
    f"{DAY} AND country IN ('C007', 'C008')": (2, [0]),
    f"{DAY} AND country NOT IN ('C007', 'C008')": (498, [1]),
}
# Under CPU load, the proxy forwards a small read instead of waiting for the notification log.
MAX_ATTEMPTS = 20


@pytest.fixture(scope="module", params=[("3.1", "mysql"), ("4.2", "postgres")], ids="-".join)
def metastore(request: pytest.FixtureRequest) -> Iterator[Metastore]:
    hive, db = request.param
    with run_metastore("--reference", "--log", hive=hive, db=db) as metastore:
        yield metastore


def assert_sequences_equal(actual: Sequence[object], expected: Sequence[object]) -> None:
    """Shows the first difference only: a diff of lists this long would take hours."""
    counts = len(actual), len(expected)
    assert counts[0] == counts[1]
    for actual_item, expected_item in zip(actual, expected, strict=True):
        assert actual_item == expected_item


def assert_matches_database(partitions: list[Partition], metastore: Metastore) -> None:
    rows = metastore.sql("""
        SELECT "LOCATION", "PARAM_VALUE"
        FROM "PARTITIONS" JOIN "SDS" USING ("SD_ID") JOIN "PARTITION_PARAMS" USING ("PART_ID")
        WHERE "PARAM_KEY" = 'totalSize'""")
    actual_rows = [
        [partition["storage"]["locationUri"], partition["parameters"]["totalSize"]]
        for partition in partitions
    ]
    assert_sequences_equal([partition["spec"] for partition in partitions], SPECS)
    assert_sequences_equal(actual_rows, sorted(rows))


def list_upstream_partition_methods(metrics: Metrics) -> list[str]:
    methods = metrics.get_totals_by("upstream_calls_total", "method")
    return [method for method in methods if "partition" in method]


def assert_pruned_from_cache(proxy: Proxy, session: Session, condition: str) -> None:
    partition_count, expected_rows = PRUNED_QUERIES[condition]
    for _ in range(MAX_ATTEMPTS):
        metrics_before, fetched_before = proxy.fetch_metrics(), session.count_fetched_partitions()
        rows = session.sql(f"SELECT column_00 FROM {TABLE} WHERE {condition}")
        assert sorted(row[0] for row in rows) == expected_rows, condition
        assert session.count_fetched_partitions(since=fetched_before) == partition_count, condition
        metrics = proxy.fetch_metrics() - metrics_before
        outcomes = metrics.get_totals_by(
            "calls_total", "outcome", method="get_partitions_by_filter"
        )
        if outcomes == {"hit": 1}:
            assert list_upstream_partition_methods(metrics) == [], condition
            return
    pytest.fail(f"no cache hit for {condition} in {MAX_ATTEMPTS} attempts; the last had {outcomes}")


def test_spark_lists_and_prunes_from_cache(
    metastore: Metastore, proxy: Proxy, proxied: Session, request: pytest.FixtureRequest
) -> None:
    assert proxied.spark.version.startswith("4.3.")
    first_listing = proxied.list_partitions(TABLE)
    assert_matches_database(first_listing, metastore)
    # Spark's built-in client cannot use Hive 4 directly.
    if metastore.hive.startswith("3."):
        assert_sequences_equal(
            first_listing, request.getfixturevalue("direct").list_partitions(TABLE)
        )
    cold_metrics = proxy.fetch_metrics()
    assert cold_metrics.get_total("partitions_loaded_total") == len(SPECS)
    assert cold_metrics.get_total("log_in_force") == 1

    assert_sequences_equal(proxied.list_partitions(TABLE), first_listing)
    warm_metrics = proxy.fetch_metrics() - cold_metrics
    assert warm_metrics.get_totals_by("calls_total", "outcome", method="get_partitions") == {
        "hit": 1
    }
    assert list_upstream_partition_methods(warm_metrics) == []

    # Otherwise Spark starts one task for each partition's directory.
    proxied.sql(f"SET spark.sql.sources.parallelPartitionDiscovery.threshold = {len(SPECS)}")
    for index, name in enumerate(PARTITIONS_WITH_DATA):
        row = proxied.spark.sql(f"SELECT bigint({index}) AS column_00")
        row.write.mode("append").parquet(f"{metastore.warehouse}/sales.db/events/{name}")
    for condition in PRUNED_QUERIES:
        assert_pruned_from_cache(proxy, proxied, condition)

    assert proxy.fetch_metrics().get_total("partitions_loaded_total") == len(SPECS)
    assert proxy.fetch_metrics().get_totals_by("flushes_total", "cause") == {}
