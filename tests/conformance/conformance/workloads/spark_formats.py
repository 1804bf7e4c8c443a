"""Iceberg and Delta tables that are registered in the metastore."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from spark_fixtures.session import Session

from ..clients.spark import Spark
from ..workload import Workload, build_iceberg_workload

ROUND_COUNT = 2
DELTA_SETTINGS = {
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog"
}
DELTA_EXTENSIONS = ["io.delta.sql.DeltaSparkSessionExtension"]


def insert_concurrently(tables: Mapping[Session, str]) -> list[int]:
    """Each session uses a separate proxy. Returns the ids that were inserted."""
    round_barrier = Barrier(len(tables), timeout=300)

    def insert_rows(writer: int, session: Session) -> list[int]:
        ids = [10 * writer + number for number in range(ROUND_COUNT)]
        try:
            for number in ids:
                round_barrier.wait()
                session.sql(f"INSERT INTO {tables[session]} VALUES ({number}, 'US')")
        except BaseException:
            round_barrier.abort()
            raise
        return ids

    with ThreadPoolExecutor(len(tables)) as executor:
        ids_by_writer = executor.map(insert_rows, range(1, len(tables) + 1), tables)
        return [number for ids in ids_by_writer for number in ids]


def run_iceberg(spark: Spark) -> None:
    def connect(catalog: str, uri: str) -> Session:
        # Iceberg queues the commits within a JVM itself, unless the catalogs' names differ.
        prefix = f"spark.sql.catalog.{catalog}"
        settings = {
            prefix: "org.apache.iceberg.spark.SparkCatalog",
            f"{prefix}.type": "hive",
            f"{prefix}.uri": uri,
            f"{prefix}.warehouse": environment.metastore.warehouse,
            f"{prefix}.cache-enabled": "false",
        }
        return spark.connect(uri, settings)

    environment = spark.environment
    other_session = connect("other", environment.create_endpoint())
    spark.session = connect("lake", environment.uri)
    database = f"lake.{environment.database}"
    table = f"{database}.orders"
    spark.sql(f"CREATE NAMESPACE {database}")
    spark.sql(
        f"CREATE TABLE {table} (id INT, region STRING) USING iceberg PARTITIONED BY (region) "
        "TBLPROPERTIES ('commit.retry.num-retries' = '20')"
    )
    spark.sql(f"INSERT INTO {table} VALUES (1, 'DE')")
    ids = insert_concurrently(
        {spark.session: table, other_session: f"other.{environment.database}.orders"}
    )
    spark.query_column(f"SELECT id FROM {table}", [1, *ids])
    spark.query_column(f"SELECT count(*) FROM {table}.history", [1 + len(ids)])

    spark.sql(f"ALTER TABLE {table} ADD COLUMN price INT")
    spark.sql(f"DELETE FROM {table} WHERE region = 'US'")
    spark.sql(f"ALTER TABLE {table} RENAME TO {environment.database}.archive")
    spark.sql(f"SHOW TABLES IN {database}", [(environment.database, "archive", False)])
    spark.sql(f"SELECT * FROM {database}.archive", [(1, "DE", None)])
    spark.sql(f"DROP TABLE {database}.archive")
    spark.sql(f"SHOW TABLES IN {database}", [])


def run_delta(spark: Spark) -> None:
    environment = spark.environment
    other_session = spark.connect(environment.create_endpoint(), DELTA_SETTINGS, DELTA_EXTENSIONS)
    spark.session = spark.connect(environment.uri, DELTA_SETTINGS, DELTA_EXTENSIONS)
    table = f"{environment.database}.orders"
    spark.use_new_database()
    spark.sql("CREATE TABLE orders (id INT, region STRING) USING delta PARTITIONED BY (region)")
    ids = insert_concurrently({spark.session: table, other_session: table})
    spark.query_column("SELECT id FROM orders", ids)
    spark.sql("ALTER TABLE orders ADD COLUMNS (price INT)")
    spark.query_column("SHOW COLUMNS IN orders", ["id", "price", "region"])
    spark.sql("DROP TABLE orders")
    environment.observe_data_files(environment.database_directory, False)


def run_delta_locations(spark: Spark) -> None:
    environment = spark.environment
    spark.session = spark.connect(environment.uri, DELTA_SETTINGS, DELTA_EXTENSIONS)
    spark.use_new_database()
    spark.sql("CREATE TABLE items USING delta AS SELECT 1 AS id")
    spark.sql("ALTER TABLE items RENAME TO archive")
    spark.query_column("SELECT id FROM archive", [1])

    location = environment.external_directory
    spark.sql(f"CREATE TABLE unmanaged USING delta LOCATION '{location}' AS SELECT 2 AS id")
    spark.sql("DROP TABLE unmanaged")
    spark.sql(f"CREATE TABLE unmanaged USING delta LOCATION '{location}'")
    spark.query_column("SELECT id FROM unmanaged", [2])


ICEBERG = build_iceberg_workload("iceberg", run_iceberg)
WORKLOADS = [
    ICEBERG,
    Workload("delta", run_delta),
    Workload("delta-locations", run_delta_locations),
]
