"""Spark sends whole tables and partitions back. With `--max-staleness`, its copy can be stale."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.errors import AnalysisException

from spark_fixtures.proxy import run_proxy

REJECTION_MESSAGE = "Only this metadata change was rejected"
ALTER_TABLE = "alter_table_with_environment_context"
WRITER_COUNT, ROUND_COUNT = 3, 3

for_each_format = pytest.mark.parametrize(
    "storage", ["STORED AS TEXTFILE", "USING parquet"], ids=["hive", "datasource"]
)


@pytest.fixture
def proxy(metastore):
    """Its staleness limit exceeds any test's duration. It must log one warning per rejection."""
    with run_proxy(metastore.uri, "--max-staleness", "10m") as proxy:
        yield proxy
        rejection_count = int(proxy.fetch_metrics().get_total("refused_writes_total"))
    is_rejection_warning = [
        "WARN" in line and REJECTION_MESSAGE in line for line in proxy.list_warnings()
    ]
    assert is_rejection_warning == [True] * rejection_count, proxy.list_warnings()


@pytest.fixture
def orders(direct, database, storage):
    table = f"{database}.orders"
    direct.sql(f"CREATE DATABASE {database}")
    direct.sql(f"CREATE TABLE {table} (id INT) {storage} PARTITIONED BY (region STRING)")
    direct.sql(f"INSERT INTO {table} VALUES (1, 'US'), (2, 'DE')")
    return table


def list_columns(session, table):
    return [name for name, *_ in session.sql(f"SHOW COLUMNS IN {table}")]


def get_locations(session, table):
    return {
        partition["spec"]["region"]: partition["storage"]["locationUri"]
        for partition in session.list_partitions(table)
    }


def assert_rejected(proxy, session, statement):
    with pytest.raises(AnalysisException, match=REJECTION_MESSAGE):
        session.sql(statement)
    assert proxy.fetch_metrics().get_total("refused_writes_total") == 1


@pytest.fixture
def cached_stale_table(proxied, direct, orders):
    # DROP PARTITION alters only a table that has statistics, and ANALYZE only one that lacks some.
    direct.sql(f"ANALYZE TABLE {orders} COMPUTE STATISTICS NOSCAN")
    assert list_columns(proxied, orders) == ["id", "region"]
    direct.sql(f"ALTER TABLE {orders} ADD COLUMNS (price INT)")
    assert list_columns(proxied, orders) == ["id", "region"]


@for_each_format
@pytest.mark.usefixtures("cached_stale_table")
@pytest.mark.parametrize(
    "statement",
    [
        "ANALYZE TABLE {} COMPUTE STATISTICS",
        "MSCK REPAIR TABLE {} DROP PARTITIONS",
        "ALTER TABLE {} DROP IF EXISTS PARTITION (region = 'FR')",
    ],
    ids=["analyze", "msck", "drop_partition"],
)
def test_alter_that_would_lose_a_column_is_rejected_once(proxy, proxied, direct, orders, statement):
    """These statements write no partition, so the table that they send back is the cached one."""
    assert_rejected(proxy, proxied, statement.format(orders))
    assert list_columns(direct, orders) == ["id", "price", "region"]

    proxied.sql(statement.format(orders))
    assert proxy.fetch_metrics().get_total("calls_total", method=ALTER_TABLE, outcome="write") == 1
    assert (
        list_columns(direct, orders) == list_columns(proxied, orders) == ["id", "price", "region"]
    )


@for_each_format
@pytest.mark.usefixtures("cached_stale_table")
@pytest.mark.parametrize(
    ("statement", "regions"),
    [
        ("MSCK REPAIR TABLE {}", ["DE", "US"]),
        ("ALTER TABLE {} DROP PARTITION (region = 'DE')", ["US"]),
    ],
    ids=["msck", "drop_partition"],
)
def test_alter_after_a_partition_write_preserves_the_column(
    proxy, proxied, direct, orders, statement, regions
):
    """The partition write evicts the table, and Spark reads it again before it alters it."""
    proxied.sql(statement.format(orders))

    assert proxy.fetch_metrics().get_total("calls_total", method=ALTER_TABLE, outcome="write") == 1
    assert (
        list_columns(direct, orders) == list_columns(proxied, orders) == ["id", "price", "region"]
    )
    assert sorted(get_locations(direct, orders)) == regions


@for_each_format
def test_stale_alter_does_not_revert_a_partition_location(proxy, proxied, direct, orders, tmp_path):
    partition = f"{orders} PARTITION (region = 'US')"
    analyze = f"ANALYZE TABLE {partition} COMPUTE STATISTICS"
    proxy.warm(orders)
    original_locations = get_locations(proxied, orders)
    proxied.sql(f"DESCRIBE EXTENDED {partition}")
    direct.sql(f"ALTER TABLE {partition} SET LOCATION '{tmp_path.as_uri()}'")
    moved_locations = {**original_locations, "US": f"file:{tmp_path}"}
    assert get_locations(direct, orders) == moved_locations
    assert get_locations(proxied, orders) == original_locations, "the stale partition is not cached"

    assert_rejected(proxy, proxied, analyze)
    assert get_locations(direct, orders) == moved_locations

    proxied.sql(analyze)
    assert proxy.fetch_metrics().get_total("refused_writes_total") == 1
    assert get_locations(direct, orders) == get_locations(proxied, orders) == moved_locations


def test_writers_that_share_a_proxy_are_never_rejected(
    start_proxy, connect, direct, database, tmp_path
):
    proxy = start_proxy("--max-staleness", "2s")
    sessions = [connect(proxy.uri) for _ in range(WRITER_COUNT)]
    table = f"{database}.orders"
    sessions[0].sql(f"CREATE DATABASE {database}")
    # Concurrent inserts into a datasource table would share one _temporary directory.
    sessions[0].sql(f"CREATE TABLE {table} (id INT) STORED AS TEXTFILE PARTITIONED BY (shard INT)")

    def run_writer(writer):
        for number in range(ROUND_COUNT):
            shard = writer * ROUND_COUNT + number
            temporary_partition = f"PARTITION (shard = {100 + shard})"
            # The location is outside the table's directory, because another writer's MSCK could
            # otherwise restore the dropped partition.
            external_location = (tmp_path / str(shard)).as_uri()
            for statement in [
                f"INSERT INTO {table} PARTITION (shard = {shard}) VALUES ({writer})",
                f"ALTER TABLE {table} SET TBLPROPERTIES (writer_{writer} = '{number}')",
                f"ALTER TABLE {table} ADD {temporary_partition} LOCATION '{external_location}'",
                f"ANALYZE TABLE {table} COMPUTE STATISTICS NOSCAN",
                f"ANALYZE TABLE {table} PARTITION (shard = {shard}) COMPUTE STATISTICS NOSCAN",
                f"ALTER TABLE {table} DROP {temporary_partition}",
                f"MSCK REPAIR TABLE {table}",
            ]:
                sessions[writer].sql(statement)

    with ThreadPoolExecutor(WRITER_COUNT) as executor:
        list(executor.map(run_writer, range(WRITER_COUNT)))

    shards = range(WRITER_COUNT * ROUND_COUNT)
    assert sorted(direct.sql(f"SELECT * FROM {table}")) == [
        (shard // ROUND_COUNT, shard) for shard in shards
    ]
    assert direct.count_partitions(table) == len(shards)
    assert sessions[0].read_catalog_state(database) == direct.read_catalog_state(database)
    metrics = proxy.fetch_metrics()
    assert metrics.get_total("refused_writes_total") == 0
    assert metrics.get_total("calls_total", outcome="hit") > 0
    assert metrics.get_total("calls_total", method=ALTER_TABLE) >= 2 * len(shards)
