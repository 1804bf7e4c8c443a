"""Trino's Hive and Iceberg connectors."""

import shutil

from ..clients.trino import Trino
from ..workload import TABLE_READS, Workload, build_iceberg_workload

# Trino treats every table that it creates on Hive 4 as external.
HIVE_SETTINGS = {"hive.security": "allow-all", "hive.non-managed-table-writes-enabled": "true"}


def run_hive_connector(trino: Trino) -> None:
    environment = trino.environment
    # The default staging directory is in /tmp, and another user of the machine may own it.
    staging = {"hive.temporary-staging-directory-path": f"{environment.database_directory}-staging"}
    trino.use_new_schema("hive", {**HIVE_SETTINGS, **staging})
    trino.sql(
        "CREATE TABLE orders (id int, day date, region varchar) "
        "WITH (format = 'TEXTFILE', partitioned_by = ARRAY['day', 'region'])"
    )
    trino.sql(
        "INSERT INTO orders VALUES (1, DATE '2024-01-01', 'US'), (2, DATE '2024-01-02', 'DE')"
    )
    trino.sql("INSERT INTO orders VALUES (3, DATE '2024-01-01', 'US')")
    environment.warm("orders")
    trino.sql("SELECT id FROM orders", [[1], [2], [3]])
    trino.sql("SELECT id FROM orders WHERE region = 'US'", [[1], [3]])
    trino.sql("SELECT id FROM orders WHERE day > DATE '2024-01-01' AND region LIKE 'D%'", [[2]])

    table_directory = environment.database_directory / "orders"
    shutil.copytree(table_directory / "day=2024-01-02", table_directory / "day=2024-01-03")
    trino.sql(f"CALL system.sync_partition_metadata('{environment.database}', 'orders', 'ADD')")
    trino.sql('SELECT * FROM "orders$partitions"')
    trino.sql("ANALYZE orders")
    trino.sql("SHOW STATS FOR orders")
    trino.sql("DELETE FROM orders WHERE region = 'US'")
    trino.sql("SELECT id FROM orders", [[2], [2]])

    trino.sql("ALTER TABLE orders ADD COLUMN price int")
    trino.sql("ALTER TABLE orders RENAME TO archive")
    trino.sql("CREATE VIEW prices AS SELECT id, price FROM archive")
    trino.sql("SELECT * FROM prices", [[2, None], [2, None]])
    trino.sql("SHOW TABLES", [["archive"], ["prices"]])
    trino.expect_error("SELECT * FROM orders", "TABLE_NOT_FOUND")
    trino.sql("DROP VIEW prices")
    trino.sql("DROP TABLE archive")
    environment.observe_data_files(environment.database_directory, False)


def run_iceberg_connector(trino: Trino) -> None:
    trino.use_new_schema("iceberg", {})
    trino.sql("CREATE TABLE orders WITH (partitioning = ARRAY['tag']) AS SELECT 1 id, 'a' tag")
    trino.sql("INSERT INTO orders VALUES (2, 'b')")
    trino.sql("ALTER TABLE orders ADD COLUMN price int")
    trino.sql("DELETE FROM orders WHERE tag = 'a'")
    trino.sql("ALTER TABLE orders RENAME TO archive")
    trino.sql("SELECT * FROM archive", [[2, "b", None]])
    trino.sql("SHOW TABLES", [["archive"]])
    trino.sql("DROP TABLE archive")
    trino.sql("SHOW TABLES", [])


WORKLOADS = [
    Workload("hive", run_hive_connector, cached_methods=(TABLE_READS, "get_partitions_by_names")),
    build_iceberg_workload("iceberg", run_iceberg_connector),
]
