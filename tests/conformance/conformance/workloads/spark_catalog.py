"""Spark's catalog API, and the ways in which an application connects to the metastore."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..clients.spark import Spark
from ..environment import Environment
from ..workload import TABLE_READS, Workload

# Spark resolves the file location differently for each of these formats.
STORAGE_CLAUSES = ("USING parquet", "USING csv", "STORED AS TEXTFILE")
SPLIT_WAREHOUSE_OPTIONS = (
    "--set",
    "hive.metastore.warehouse.external.dir=${hive.metastore.warehouse.dir}-external",
)


def run_catalog(spark: Spark) -> None:
    api, database = spark.session.spark.catalog, spark.environment.database

    def read_catalog(expected_tables: list[str]) -> None:
        spark.observe("listDatabases", api.listDatabases)
        spark.observe(
            "listTables",
            lambda: sorted(table.name for table in api.listTables(database)),
            expected_tables,
        )
        spark.observe("listTables, by pattern", lambda: len(api.listTables(database, "ord*")))
        for name in ("orders", "items", "ITEMS", "absent"):
            exists = name.lower() in expected_tables
            spark.observe(f"tableExists {name}", partial(api.tableExists, name), exists)
            if exists:
                spark.observe(f"listColumns {name}", partial(api.listColumns, name))

    spark.observe("databaseExists", lambda: api.databaseExists(database), False)
    spark.sql(f"CREATE DATABASE {database} COMMENT 'For sales'")
    spark.observe("databaseExists", lambda: api.databaseExists(database), True)
    spark.observe("getDatabase", lambda: api.getDatabase(database))
    api.setCurrentDatabase(database)
    read_catalog([])

    spark.sql("CREATE TABLE items (id INT COMMENT 'clé', Name STRING) USING parquet COMMENT 'All'")
    spark.sql(
        "CREATE TABLE orders (id INT, tags MAP<STRING, ARRAY<DECIMAL(9, 2)>>) "
        "PARTITIONED BY (region STRING) CLUSTERED BY (id) INTO 2 BUCKETS STORED AS ORC"
    )
    read_catalog(["items", "orders"])
    spark.observe("getTable", lambda: api.getTable("items").description, "All")
    spark.sql("SHOW TABLES LIKE 'it*|nothing'")

    spark.sql("INSERT INTO items VALUES (1, 'pen')")
    spark.query_column("SELECT id FROM items", [1])
    directory = spark.environment.database_directory / "items"
    shutil.copy(next(directory.glob("part-*")), directory / "part-copied.parquet")
    spark.query_column("SELECT id FROM items", [1])
    api.refreshTable("items")
    spark.query_column("SELECT id FROM items", [1, 1])

    spark.sql("DROP TABLE items")
    read_catalog(["orders"])
    spark.expect_error("SELECT * FROM items", "TABLE_OR_VIEW_NOT_FOUND")
    spark.expect_error("SHOW TABLES IN absent", "SCHEMA_NOT_FOUND")
    spark.expect_error("CREATE TABLE orders (id INT) USING parquet", "ALREADY_EXISTS")


def run_databases(spark: Spark) -> None:
    database, location = spark.environment.database, spark.environment.external_directory / "shop"
    spark.write(f"CREATE DATABASE {database} LOCATION '{location}'")
    spark.expect_error(f"CREATE DATABASE {database}", "ALREADY_EXISTS")
    spark.write(f"CREATE TABLE {database}.items STORED AS PARQUET AS SELECT 1 AS id")
    spark.write(f"ALTER DATABASE {database} SET DBPROPERTIES (team = 'sales')")
    spark.sql(f"DESCRIBE DATABASE EXTENDED {database}")
    spark.environment.observe_data_files(location / "items", True)
    spark.expect_error(f"DROP DATABASE {database}", "SCHEMA_NOT_EMPTY")
    spark.write(f"DROP DATABASE {database} CASCADE")
    spark.environment.observe_data_files(location, False)
    spark.query_column("SHOW DATABASES", ["default"])
    spark.write(f"CREATE DATABASE {database}")
    spark.sql(f"SHOW TABLES IN {database}", [])


def run_table_lifecycle(
    spark: Spark, location: Path, formats: Sequence[str] = STORAGE_CLAUSES
) -> None:
    """Hive 4 may store files at another location than 3.1. No row may be lost or file orphaned."""
    environment = spark.environment
    spark.sql(f"CREATE DATABASE {environment.database} LOCATION '{location}'")
    spark.sql(f"USE {environment.database}")
    for storage in formats:
        for partition_clause in ("", "PARTITIONED BY (tag)"):
            spark.sql(f"CREATE TABLE items {storage} {partition_clause} AS SELECT 1 id, 'a' tag")
            spark.sql("ALTER TABLE items RENAME TO archive")
            spark.sql("INSERT INTO archive VALUES (2, 'b')")
            spark.query_column("SELECT id FROM archive", [1, 2])
            spark.sql("DROP TABLE archive")
    for directory in (
        location,
        environment.database_directory,
        get_external_warehouse(environment),
    ):
        environment.observe_data_files(directory, False)


def get_external_warehouse(environment: Environment) -> Path:
    return Path(f"{environment.warehouse}-external")


def run_database_location(spark: Spark) -> None:
    """Hive 4 reports its own location for a database under the warehouse."""
    location = spark.environment.warehouse / f"teams/{spark.environment.database}"
    run_table_lifecycle(spark, location)


def run_split_warehouse(spark: Spark) -> None:
    """With an external warehouse, Hive 4 reserves the main one for transactional tables."""
    run_table_lifecycle(spark, spark.environment.database_directory)
    spark.drop_database()
    run_table_lifecycle(spark, get_external_warehouse(spark.environment) / "team", ["USING csv"])


def run_applications(spark: Spark) -> None:
    """Tables persist after the application that created them exits."""
    environment = spark.environment
    statements = [
        f"CREATE DATABASE {environment.database}",
        f"CREATE TABLE {environment.database}.items USING parquet PARTITIONED BY (kind) "
        "AS SELECT 1 AS id, 'pen' AS kind",
    ]
    arguments = [environment.uri, environment.metastore.warehouse, *statements]
    command = [sys.executable, "-m", "conformance.clients.spark_application", *arguments]
    subprocess.run(command, check=True, capture_output=True)
    spark.sql(f"SELECT * FROM {environment.database}.items", [(1, "pen")])
    spark.write(f"INSERT INTO {environment.database}.items VALUES (2, 'ink')")
    spark.sql(f"SELECT * FROM {environment.database}.items", [(1, "pen"), (2, "ink")])


def run_onetl(spark: Spark) -> None:
    from onetl._metrics.listener.base import BaseSparkListener
    from onetl.connection import Hive
    from onetl.db import DBReader, DBWriter

    # Removing onETL's metrics listener can hang Py4J, which is unrelated to the metastore.
    BaseSparkListener.activate = BaseSparkListener.deactivate = lambda listener: None
    hive = Hive(cluster="test", spark=spark.session.spark)
    table = f"{spark.environment.database}.orders"
    hive.execute(f"CREATE DATABASE {spark.environment.database}")
    hive.check()
    options = Hive.WriteOptions(if_exists="replace_overlapping_partitions", partitionBy="region")
    writer = DBWriter(connection=hive, target=table, options=options)
    writer.run(hive.sql("SELECT * FROM VALUES (1, 'US'), (2, 'DE') AS t(id, region)"))
    query = f"SELECT id FROM {table} WHERE region LIKE 'U%'"
    spark.observe(query, lambda: hive.sql(query).collect(), [(1,)])
    writer.run(hive.sql("SELECT * FROM VALUES (3, 'US'), (4, 'UK') AS t(id, region)"))
    spark.observe(query, lambda: sorted(hive.sql(query).collect()), [(3,), (4,)])
    reader = DBReader(connection=hive, source=table, where="region = 'DE'")
    spark.observe("DBReader", lambda: reader.run().collect(), [(2, "DE")])


def run_failover(spark: Spark) -> None:
    """`hive.metastore.uris` lists two proxies, and the one in use is killed."""
    spark.session = spark.connect(f"{spark.environment.uri},{spark.environment.create_endpoint()}")
    spark.use_new_database()
    spark.sql("CREATE TABLE orders (id INT) STORED AS TEXTFILE PARTITIONED BY (region STRING)")
    spark.sql("INSERT INTO orders VALUES (1, 'US')")
    spark.environment.kill_proxy_used_by(lambda: spark.query_column("SELECT id FROM orders", [1]))
    spark.query_column("SELECT id FROM orders", [1])
    spark.write("INSERT INTO orders VALUES (2, 'DE')")
    spark.query_column("SELECT id FROM orders", [1, 2])


WORKLOADS = [
    Workload("catalog", run_catalog, cached_methods=(TABLE_READS, "get_database(_req)?")),
    Workload("databases", run_databases, cached_methods=("get_database(_req)?",)),
    Workload("database-location", run_database_location),
    Workload(
        "split-warehouse",
        run_split_warehouse,
        needs_dedicated_metastore=True,
        metastore_options=SPLIT_WAREHOUSE_OPTIONS,
    ),
    Workload("applications", run_applications),
    Workload("onetl", run_onetl),
    Workload("failover", run_failover),
]
