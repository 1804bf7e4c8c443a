"""With a notification log and default settings, a direct write is visible to the next read."""

import pytest

# Under CPU load, the proxy forwards some reads instead of waiting for the notification log.
MAX_QUERY_COUNT = 50


@pytest.fixture(scope="module")
def metastore_options():
    return ["--log"]


def test_direct_write_is_visible_to_the_next_query(proxy, proxied, direct, database):
    orders = f"{database}.orders"

    def assert_visible_and_cached(expected_rows):
        """Reads until a cache hit, so that the next write has an entry to invalidate."""
        methods_without_hit = {"get_table", "get_partitions_ps_with_auth"}
        for _ in range(MAX_QUERY_COUNT):
            metrics_before = proxy.fetch_metrics()
            assert sorted(proxied.sql(f"SELECT * FROM {orders}")) == expected_rows
            metrics_after = proxy.fetch_metrics()
            methods_without_hit -= (
                (metrics_after - metrics_before)
                .get_totals_by("calls_total", "method", outcome="hit")
                .keys()
            )
            if not methods_without_hit:
                break
            proxy.warm(orders)
        assert not methods_without_hit
        assert metrics_after.get_total("log_in_force") == 1

    direct.sql(f"CREATE DATABASE {database}")
    # Spark itself would cache the schema and files of a Parquet table.
    direct.sql(f"CREATE TABLE {orders} (id INT) STORED AS TEXTFILE PARTITIONED BY (region STRING)")
    direct.sql(f"INSERT INTO {orders} PARTITION (region = 'US') VALUES (1)")
    assert_visible_and_cached([(1, "US")])

    direct.sql(f"INSERT INTO {orders} PARTITION (region = 'DE') VALUES (2)")
    assert_visible_and_cached([(1, "US"), (2, "DE")])

    direct.sql(f"ALTER TABLE {orders} ADD COLUMNS (price INT)")
    assert_visible_and_cached([(1, None, "US"), (2, None, "DE")])

    direct.sql(f"ALTER TABLE {orders} DROP PARTITION (region = 'US')")
    # A SELECT would not detect a stale partition, because the drop deleted its files.
    assert proxied.sql(f"SHOW PARTITIONS {orders}") == [("region=DE",)]
    assert_visible_and_cached([(2, None, "DE")])

    metrics = proxy.fetch_metrics()
    assert metrics.get_total("log_events_total") > 0
    assert metrics.get_totals_by("calls_total", "method", outcome="write") == {}
    assert metrics.get_totals_by("flushes_total", "cause") == {}
