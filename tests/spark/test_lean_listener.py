"""The lean listener omits columns from partitions without changing any read or write result."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

OLD_COLUMNS, NEW_COLUMNS = "id,item", "id,item,price"
ROWS = [(1, "pen", None, "old"), (2, "ink", 20, "new"), (3, "pad", 30, "newer")]
STORED_COLUMNS = {"batch=old": OLD_COLUMNS, "batch=new": NEW_COLUMNS, "batch=newer": NEW_COLUMNS}
WRITES = [
    "ALTER TABLE {table} PARTITION (batch = 'new') SET LOCATION '{directory}_moved'",
    "ALTER TABLE {table} PARTITION (batch = 'newer') SET SERDEPROPERTIES (note = 'checked')",
    "ALTER TABLE {table} PARTITION (batch = 'newer') RENAME TO PARTITION (batch = 'renamed')",
    "INSERT OVERWRITE {table} PARTITION (batch = 'renamed') VALUES (4, 'cap', 40)",
    "INSERT OVERWRITE {table} VALUES (5, 'nib', 50, 'renamed'), (6, 'box', 60, 'added')",
    "MSCK REPAIR TABLE {table}",
    "ANALYZE TABLE {table} PARTITION (batch = 'new') COMPUTE STATISTICS",
    "ANALYZE TABLE {table} PARTITION (batch) COMPUTE STATISTICS",
]


@pytest.fixture
def proxy_options():
    # Only replies from the index are lean, and validation may forward a short listing.
    return ["--max-staleness", "60s"]


@pytest.fixture
def create_table(direct, database):
    """Creates a table with `ROWS`, whose first partition was added before its last column."""
    direct.sql(f"CREATE DATABASE {database}")

    def create(name, storage="STORED AS TEXTFILE"):
        table = f"{database}.{name}"
        direct.sql(
            f"CREATE TABLE {table} (id INT, item STRING) {storage} PARTITIONED BY (batch STRING)"
        )
        direct.sql(f"INSERT INTO {table} VALUES (1, 'pen', 'old')")
        direct.sql(f"ALTER TABLE {table} ADD COLUMNS (price INT)")
        direct.sql(f"INSERT INTO {table} VALUES (2, 'ink', 20, 'new'), (3, 'pad', 30, 'newer')")
        return table

    return create


def fetch_reply_columns(driver, uri, table):
    def format_names(columns):
        return None if columns is None else ",".join(column.getName() for column in columns)

    with driver.open_thrift_client(uri) as client:
        return {
            f"batch={partition.getValues()[0]}": format_names(partition.getSd().getCols())
            for partition in client.get_partitions(*table.split("."), -1)
        }


def query_stored_columns(metastore, table):
    """Queries the metastore's database. A partition without columns maps to an empty string."""
    rows = metastore.sql(f"""
        SELECT "PART_NAME", string_agg("COLUMN_NAME", ',' ORDER BY "INTEGER_IDX")
        FROM "DBS" JOIN "TBLS" USING ("DB_ID") JOIN "PARTITIONS" p USING ("TBL_ID")
        LEFT JOIN "SDS" s ON s."SD_ID" = p."SD_ID" LEFT JOIN "COLUMNS_V2" USING ("CD_ID")
        WHERE "NAME" || '.' || "TBL_NAME" = '{table}' GROUP BY 1""")
    return dict(rows)


@pytest.mark.parametrize(
    "storage",
    ["STORED AS TEXTFILE", "STORED AS PARQUET", "USING parquet"],
    ids=["hive-text", "hive-parquet", "datasource"],
)
def test_lean_reads_return_the_same_rows(
    create_table, driver, proxy, lean, proxied, direct, storage
):
    table = create_table("orders", storage)
    proxy.warm(table)

    assert fetch_reply_columns(driver, proxy.uri, table) == STORED_COLUMNS
    assert fetch_reply_columns(driver, proxy.lean_uri, table) == {
        "batch=old": OLD_COLUMNS,
        "batch=new": None,
        "batch=newer": None,
    }

    metrics_before = proxy.fetch_metrics()
    for condition, rows in {
        "true": ROWS,
        "batch = 'old'": ROWS[:1],
        "batch != 'old'": ROWS[1:],
    }.items():
        query = f"SELECT * FROM {table} WHERE {condition}"
        assert sorted(lean.sql(query)) == sorted(proxied.sql(query)) == rows, condition
    assert lean.list_partitions(table) == direct.list_partitions(table)

    read_metrics = proxy.fetch_metrics() - metrics_before
    assert (
        read_metrics.get_total("calls_total", method="get_partitions_by_filter", outcome="hit") > 0
    )
    assert [
        name
        for name in read_metrics.get_totals_by("upstream_calls_total", "method")
        if "partition" in name
    ] == []


def test_lean_writes_store_the_same_columns_as_direct_writes(
    create_table, driver, metastore, proxy, lean, direct, database
):
    table, control_table = create_table("orders"), create_table("control")
    warehouse = Path(urlsplit(metastore.warehouse).path, f"{database}.db")
    directories = {table: warehouse / "orders", control_table: warehouse / "control"}
    for directory in directories.values():
        shutil.copytree(directory / "batch=new", f"{directory}_moved")
        shutil.copytree(directory / "batch=new", directory / "batch=recovered")

    for statement in WRITES:
        proxy.warm(table)
        assert None in fetch_reply_columns(driver, proxy.lean_uri, table).values()

        lean.sql(statement.format(table=table, directory=directories[table]))
        direct.sql(statement.format(table=control_table, directory=directories[control_table]))

        actual_columns = query_stored_columns(metastore, table)
        assert set(actual_columns.values()) <= {OLD_COLUMNS, NEW_COLUMNS}, statement
        assert actual_columns == query_stored_columns(metastore, control_table), statement

    expected = [
        (1, "pen", None, "old"),
        (2, "ink", 20, "new"),
        (2, "ink", 20, "recovered"),
        (5, "nib", 50, "renamed"),
        (6, "box", 60, "added"),
    ]
    query = f"SELECT * FROM {table}"
    assert sorted(lean.sql(query)) == sorted(direct.sql(query)) == expected


def test_writing_back_a_lean_partition_preserves_its_columns(
    create_table, driver, metastore, proxy, direct, database
):
    """Hive's client restores the columns on read, so Spark never sends a partition without them."""
    table = create_table("orders")
    proxy.warm(table)

    with driver.open_thrift_client(proxy.lean_uri) as client:
        partitions = client.get_partitions(database, "orders", -1)
        assert [partition.getSd().isSetCols() for partition in partitions] == [False, False, True]
        for partition in partitions:
            partition.putToParameters("note", "checked")
        client.alter_partitions(database, "orders", partitions)

    assert [partition["parameters"]["note"] for partition in direct.list_partitions(table)] == [
        "checked"
    ] * 3
    assert query_stored_columns(metastore, table) == STORED_COLUMNS
