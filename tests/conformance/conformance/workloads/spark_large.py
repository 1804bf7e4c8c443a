"""Spark on a large catalog and a large insert."""

from spark_fixtures.session import Session

from ..clients.spark import TIMESTAMP_FIELDS, Spark
from ..workload import Workload

TABLE_COUNT, PARTITION_COUNT = 1000, 5000


def describe_all_tables(session: Session, database: str) -> dict[str, dict[str, str]]:
    return {
        name: {
            row[0]: row[1]
            for row in session.sql(f"DESCRIBE EXTENDED {database}.{name}")
            if row[0] not in TIMESTAMP_FIELDS
        }
        for _, name, _ in session.sql(f"SHOW TABLES IN {database}")
    }


def run_audit(spark: Spark) -> None:
    database = spark.environment.database
    size_options = ["--days=1", "--countries=1", "--columns=5"]
    spark.environment.metastore.load_table(
        f"--table={database}.events", f"--copies={TABLE_COUNT}", *size_options
    )
    descriptions = describe_all_tables(spark.session, database)
    spark.observe("tables described", lambda: len(descriptions), TABLE_COUNT)
    spark.observe("descriptions", lambda: descriptions)


def run_large_insert(spark: Spark) -> None:
    spark.use_new_database()
    spark.sql("CREATE TABLE orders (id BIGINT) USING csv PARTITIONED BY (shard INT)")
    spark.sql("SHOW PARTITIONS orders", [])
    spark.sql(f"INSERT INTO orders SELECT id, int(id) FROM range({PARTITION_COUNT})")
    spark.query_column(
        "SHOW PARTITIONS orders", sorted(f"shard={shard}" for shard in range(PARTITION_COUNT))
    )
    table = f"{spark.environment.database}.orders"
    spark.observe_metadata("partitions", lambda: spark.session.list_partitions(table))
    spark.environment.warm("orders")
    for first_shard in range(0, PARTITION_COUNT, 1000):
        query = f"SELECT id FROM orders WHERE shard BETWEEN {first_shard} AND {first_shard + 2}"
        spark.query_column(query, [first_shard, first_shard + 1, first_shard + 2])


WORKLOADS = [
    Workload("large-audit", run_audit, needs_dedicated_metastore=True),
    Workload(
        "large-insert",
        run_large_insert,
        cached_methods=("get_partition.*",),
        needs_dedicated_metastore=True,
    ),
]
