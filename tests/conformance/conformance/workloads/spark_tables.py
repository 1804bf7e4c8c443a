"""Spark's tables, views and functions."""

from ..clients.spark import Spark, build_format_workloads
from ..workload import Workload

UPPER = "org.apache.hadoop.hive.ql.udf.generic.GenericUDFUpper"
LOWER = "org.apache.hadoop.hive.ql.udf.generic.GenericUDFLower"


def run_managed_tables(spark: Spark, storage: str) -> None:
    environment = spark.environment
    spark.use_new_database()
    spark.write(f"CREATE TABLE items (id INT, name STRING) {storage}")
    spark.write("INSERT INTO items VALUES (1, 'pen')")
    spark.write("ALTER TABLE items ADD COLUMNS (price INT)")
    spark.write("ALTER TABLE items CHANGE COLUMN name name STRING COMMENT 'As sold'")
    spark.write("INSERT INTO items VALUES (2, 'ink', 20)")
    rows = [(1, "pen", None), (2, "ink", 20)]
    spark.sql("SELECT * FROM items", rows)
    spark.write("ALTER TABLE items SET TBLPROPERTIES (team = 'sales', tier = 'gold')")
    spark.write("ALTER TABLE items UNSET TBLPROPERTIES (tier)")
    spark.sql("SHOW TBLPROPERTIES items (team)", [("team", "sales")])

    spark.write("ALTER TABLE items RENAME TO archive")
    spark.sql("SELECT * FROM archive", rows)
    spark.expect_error("SELECT * FROM items", "TABLE_OR_VIEW_NOT_FOUND")
    environment.observe_data_files(environment.database_directory / "items", False)
    environment.observe_data_files(environment.database_directory / "archive", True)

    spark.write("DROP TABLE archive")
    environment.observe_data_files(environment.database_directory, False)
    spark.write(f"CREATE TABLE archive {storage} AS SELECT 3 AS id")
    spark.sql("SELECT * FROM archive", [(3,)])
    spark.write("INSERT OVERWRITE archive VALUES (4)")
    spark.sql("SELECT * FROM archive", [(4,)])


def run_external_tables(spark: Spark, storage: str) -> None:
    directory = spark.environment.external_directory / "items"
    definition = f"(id INT) {storage} LOCATION '{directory}'"
    spark.use_new_database()
    spark.write(f"CREATE EXTERNAL TABLE items {definition}")
    spark.write("INSERT INTO items VALUES (1)")
    spark.write("ALTER TABLE items RENAME TO archive")
    spark.query_column("SELECT id FROM archive", [1])
    spark.write("DROP TABLE archive")
    spark.environment.observe_data_files(directory, True)

    spark.write(f"CREATE EXTERNAL TABLE items {definition}")
    spark.query_column("SELECT id FROM items", [1])
    spark.write(f"ALTER TABLE items SET LOCATION '{directory}_new'")
    spark.write("INSERT INTO items VALUES (2)")
    spark.query_column("SELECT id FROM items", [2])
    spark.write(f"DROP DATABASE {spark.environment.database} CASCADE")
    spark.environment.observe_data_files(directory, True)
    spark.environment.observe_data_files(directory.with_name("items_new"), True)


def run_renames(spark: Spark) -> None:
    """Spark and the metastore each compute the new location of a renamed table's files."""
    environment = spark.environment
    spark.sql(f"CREATE DATABASE {environment.database} LOCATION '{environment.external_directory}'")
    spark.sql(f"USE {environment.database}")
    for storage in ("USING json", "USING orc", "STORED AS PARQUET"):
        spark.sql(f"CREATE TABLE first {storage} PARTITIONED BY (tag) AS SELECT 1 id, 'a' tag")
        spark.write("ALTER TABLE first RENAME TO Second")
        spark.sql("INSERT INTO second VALUES (2, 'b')")
        spark.sql(f"CREATE TABLE first {storage} AS SELECT 3 id")
        spark.expect_error("ALTER TABLE second RENAME TO first", "ALREADY_EXISTS")
        spark.write("ALTER TABLE second RENAME TO third")
        spark.query_column("SELECT id FROM third", [1, 2])
        spark.sql("DROP TABLE first")
        spark.sql("DROP TABLE third")
        environment.observe_data_files(environment.external_directory, False)


def run_save_as_table(spark: Spark) -> None:
    def save_row(row_id: int, table: str, mode: str, table_format: str, **options: str) -> None:
        frame = spark.session.spark.sql(f"SELECT {row_id} AS id, 'r{row_id}' AS region")
        writer = (
            frame.write.format(table_format).mode(mode).options(**options).partitionBy("region")
        )
        spark.observe(f"saveAsTable {table}, {mode}", lambda: writer.saveAsTable(table))

    spark.use_new_database()
    for table_format in ("parquet", "hive"):
        table = f"as_{table_format}"
        save_row(1, table, "error", table_format)
        save_row(2, table, "append", table_format)
        spark.query_column(f"SELECT id FROM {table}", [1, 2])
        save_row(3, table, "overwrite", table_format)
        spark.query_column(f"SELECT id FROM {table}", [3])
        spark.write(f"DROP TABLE {table}")
    spark.environment.observe_data_files(spark.environment.database_directory, False)

    directory = spark.environment.external_directory / "saved"
    save_row(4, "saved", "error", "json", path=str(directory))
    spark.query_column("SELECT id FROM saved", [4])
    spark.write("DROP TABLE saved")
    spark.environment.observe_data_files(directory, True)


def run_table_types(spark: Spark, storage: str) -> None:
    """Hive 4 stores a managed table as an external one that it purges."""
    api = spark.session.spark.catalog
    spark.use_new_database()
    spark.sql(f"CREATE TABLE items {storage} AS SELECT 1 AS id")
    location = spark.environment.external_directory
    spark.sql(f"CREATE TABLE unmanaged (id INT) {storage} LOCATION '{location}'")
    spark.sql("CREATE TABLE items_copy LIKE items")
    expected_types = {"items": "MANAGED", "unmanaged": "EXTERNAL", "items_copy": "MANAGED"}
    spark.observe(
        "listTables",
        lambda: {table.name: table.tableType for table in api.listTables()},
        expected_types,
    )
    statement = "SHOW CREATE TABLE items"
    spark.observe(statement, lambda: "LOCATION" in str(spark.session.sql(statement)), False)
    spark.sql("TRUNCATE TABLE items")
    spark.query_column("SELECT id FROM items", [])


def run_views_and_functions(spark: Spark) -> None:
    spark.use_new_database()
    spark.sql("CREATE TABLE items USING parquet AS VALUES (1, 'Pen'), (2, 'Ink') AS t(id, name)")
    spark.write("CREATE VIEW pens AS SELECT id FROM items WHERE name = 'Pen'")
    spark.query_column("SELECT id FROM pens", [1])
    spark.write("ALTER VIEW pens AS SELECT id FROM items")
    spark.write("ALTER VIEW pens RENAME TO goods")
    spark.query_column("SELECT id FROM goods", [1, 2])
    spark.sql("SHOW VIEWS", [(spark.environment.database, "goods", False)])
    spark.write("CREATE OR REPLACE VIEW goods AS SELECT name FROM items")
    spark.query_column("SELECT * FROM goods", ["Ink", "Pen"])
    spark.write("DROP VIEW goods")
    spark.sql("SHOW VIEWS", [])

    api = spark.session.spark.catalog
    spark.observe("functionExists", lambda: api.functionExists("recase"), False)
    spark.sql(f"CREATE FUNCTION recase AS '{UPPER}'")
    spark.observe("functionExists", lambda: api.functionExists("recase"), True)
    spark.query_column("SELECT recase(name) FROM items", ["INK", "PEN"])
    spark.sql(f"CREATE OR REPLACE FUNCTION recase AS '{LOWER}'")
    spark.query_column("SELECT recase(name) FROM items", ["ink", "pen"])
    spark.sql("SHOW USER FUNCTIONS")
    spark.sql("DROP FUNCTION recase")
    spark.sql("SHOW USER FUNCTIONS", [])


WORKLOADS = [
    *build_format_workloads("managed", run_managed_tables),
    *build_format_workloads("external", run_external_tables),
    *build_format_workloads("table-types", run_table_types),
    Workload("renames", run_renames),
    Workload("save-as-table", run_save_as_table),
    Workload("views-and-functions", run_views_and_functions),
]
