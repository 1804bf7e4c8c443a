"""Spark's statements that write and list partitions."""

import shutil

from ..clients.spark import Spark, build_format_workloads
from ..workload import TABLE_READS, Workload

SELECT_IDS = "SELECT id FROM orders"


def create_orders(spark: Spark, storage: str, rows: str) -> None:
    spark.use_new_database()
    spark.write(f"CREATE TABLE orders (id INT) {storage} PARTITIONED BY (day DATE, region STRING)")
    spark.write(f"INSERT INTO orders VALUES {rows}")


def format_spec(day: int, region: str) -> str:
    return f"PARTITION (day = '2024-01-0{day}', region = '{region}')"


def format_row(row_id: int, day: int, region: str) -> str:
    return f"({row_id}, DATE '2024-01-0{day}', '{region}')"


def run_inserts(spark: Spark, storage: str) -> None:
    create_orders(spark, storage, f"{format_row(1, 1, 'US')}, {format_row(2, 1, 'a/b=c d')}")
    spark.query_column(SELECT_IDS, [1, 2])
    spark.write(f"INSERT INTO orders {format_spec(2, 'US')} VALUES (3)")
    spark.write("INSERT INTO orders PARTITION (day = '2024-01-02', region) VALUES (4, NULL)")
    spark.sql("SELECT * FROM orders")
    spark.write(f"INSERT OVERWRITE orders {format_spec(1, 'US')} VALUES (5)")
    spark.query_column(SELECT_IDS, [2, 3, 4, 5])

    spark.sql("SET spark.sql.sources.partitionOverwriteMode = dynamic")
    spark.write(
        f"INSERT OVERWRITE orders VALUES {format_row(6, 2, 'US')}, {format_row(7, 3, 'FR')}"
    )
    spark.query_column(SELECT_IDS, [2, 4, 5, 6, 7])

    spark.sql("SET spark.sql.sources.partitionOverwriteMode = static")
    spark.write("INSERT OVERWRITE orders PARTITION (day = '2024-01-01', region) VALUES (8, 'DE')")
    # A Hive table is always overwritten dynamically.
    spark.query_column(
        SELECT_IDS, [4, 6, 7, 8] if storage.startswith("USING") else [2, 4, 5, 6, 7, 8]
    )


def run_partitions(spark: Spark, storage: str) -> None:
    environment = spark.environment
    directory = environment.database_directory / "orders"
    first_partition_directory = directory / "day=2024-01-01/region=US"
    create_orders(spark, storage, f"{format_row(1, 1, 'US')}, {format_row(2, 1, 'DE')}")

    external_location = environment.external_directory / "unmanaged"
    shutil.copytree(first_partition_directory, external_location)
    spark.write(f"ALTER TABLE orders ADD {format_spec(2, 'US')} LOCATION '{external_location}'")
    spark.expect_error(f"ALTER TABLE orders ADD {format_spec(2, 'US')}", "ALREADY_EXIST")
    spark.write(
        f"ALTER TABLE orders ADD IF NOT EXISTS {format_spec(2, 'US')} {format_spec(2, 'UK')}"
    )
    spark.query_column(SELECT_IDS, [1, 1, 2])
    spark.query_column("SHOW PARTITIONS orders PARTITION (day = '2024-01-02')")
    spark.query_column("SHOW PARTITIONS orders PARTITION (region = 'US')")
    spark.describe(f"EXTENDED orders {format_spec(2, 'US')}", "Partition Values")

    shutil.copytree(first_partition_directory, directory / "day=2024-01-03/region=FR")
    spark.query_column(f"{SELECT_IDS} WHERE region = 'FR'", [])
    spark.write("MSCK REPAIR TABLE orders")
    spark.query_column(f"{SELECT_IDS} WHERE region = 'FR'", [1])

    spark.write(f"ALTER TABLE orders DROP {format_spec(1, 'DE')}, PARTITION (day = '2024-01-02')")
    environment.observe_data_files(directory / "day=2024-01-01/region=DE", False)
    environment.observe_data_files(external_location, False)
    spark.expect_error(f"ALTER TABLE orders DROP {format_spec(1, 'DE')}", "PARTITIONS_NOT_FOUND")
    shutil.rmtree(first_partition_directory)
    spark.write("MSCK REPAIR TABLE orders SYNC PARTITIONS")
    spark.query_column("SHOW PARTITIONS orders", ["day=2024-01-03/region=FR"])

    spark.write("ALTER TABLE orders RENAME TO archive")
    spark.query_column("SELECT id FROM archive", [1])


def run_rename_partition(spark: Spark, storage: str) -> None:
    create_orders(spark, storage, format_row(1, 1, "US"))
    spark.write(f"ALTER TABLE orders {format_spec(1, 'US')} RENAME TO {format_spec(1, 'CA')}")
    spark.sql("SELECT id, region FROM orders", [(1, "CA")])
    # If the directory kept its name, both partitions would now hold both rows.
    spark.write(f"INSERT INTO orders VALUES {format_row(2, 1, 'US')}")
    spark.sql("SELECT id, region FROM orders", [(1, "CA"), (2, "US")])


def run_mixed_case_keys(spark: Spark) -> None:
    """The metastore lowercases a key, so Spark itself moves a managed table's directories."""
    spark.use_new_database()
    spark.write("CREATE TABLE orders USING csv PARTITIONED BY (Tag) AS SELECT 1 AS id, 'a' AS Tag")
    spark.write("ALTER TABLE orders ADD PARTITION (Tag = 'b')")
    spark.write("ALTER TABLE orders PARTITION (Tag = 'a') RENAME TO PARTITION (Tag = 'c')")
    spark.write("INSERT INTO orders VALUES (2, 'c'), (3, 'b')")
    spark.write("MSCK REPAIR TABLE orders")
    spark.sql("SELECT * FROM orders", [(1, "c"), (2, "c"), (3, "b")])


def run_partial_specs(spark: Spark) -> None:
    """Hive 4 reads `_` in a spec as a wildcard."""
    create_orders(spark, "USING parquet", f"{format_row(1, 1, 'a_b')}, {format_row(2, 1, 'axb')}")
    spark.query_column(
        "SHOW PARTITIONS orders PARTITION (region = 'a_b')", ["day=2024-01-01/region=a_b"]
    )
    spark.write("ALTER TABLE orders DROP PARTITION (region = 'a_b')")
    spark.query_column(SELECT_IDS, [2])


def run_repair_all(spark: Spark) -> None:
    """A periodic job that finds every partitioned table and repairs it."""
    api = spark.session.spark.catalog
    spark.use_new_database()
    spark.sql("CREATE TABLE plain (id INT) USING csv")
    spark.sql("CREATE VIEW plain_view AS SELECT * FROM plain")
    formats = {"first": "USING csv", "second": "STORED AS TEXTFILE"}
    for name, storage in formats.items():
        location = f"LOCATION '{spark.environment.external_directory / name}'"
        spark.sql(f"CREATE TABLE {name} (id INT) {storage} PARTITIONED BY (n STRING) {location}")

    for iteration in (1, 2):
        for name in formats:
            directory = spark.environment.external_directory / f"{name}/n={iteration}"
            directory.mkdir(parents=True)
            (directory / "data").write_text(f"{iteration}\n")
            spark.query_column(f"SELECT id FROM {name}", list(range(1, iteration)))
        for table in api.listTables():
            if any(column.isPartition for column in api.listColumns(table.name)):
                api.recoverPartitions(table.name)
                spark.query_column(f"SELECT id FROM {table.name}", list(range(1, iteration + 1)))
    spark.query_column("SHOW PARTITIONS first", ["n=1", "n=2"])


WORKLOADS = [
    *build_format_workloads(
        "inserts", run_inserts, cached_methods=(TABLE_READS, "get_partition.*")
    ),
    *build_format_workloads(
        "partitions", run_partitions, cached_methods=(TABLE_READS, "get_partition.*")
    ),
    *build_format_workloads("rename-partition", run_rename_partition),
    Workload("mixed-case-keys", run_mixed_case_keys),
    Workload("partial-specs", run_partial_specs),
    Workload("repair-all", run_repair_all),
]
