"""Standard SQL that clones a one-partition table.

Temporary tables hold the seed's rows and one numbered row for each table and partition to create.
Number 0 is the seed itself.
"""

from collections.abc import Iterator

from .reference_table import FIRST_DDL_TIME, FIRST_TOTAL_SIZE, TableSpec

MODEL = "org.apache.hadoop.hive.metastore.model"
ROWS_PER_INSERT = 200

# The columns that a clone copies from the seed, by the major version that introduced them.
COPIED_COLUMNS = {
    "SERDES": {2: "NAME SLIB", 3: "DESCRIPTION SERIALIZER_CLASS DESERIALIZER_CLASS SERDE_TYPE"},
    "SERDE_PARAMS": {2: "PARAM_KEY PARAM_VALUE"},
    "CDS": {},
    "COLUMNS_V2": {2: "COMMENT COLUMN_NAME TYPE_NAME INTEGER_IDX"},
    "SDS": {2: "INPUT_FORMAT OUTPUT_FORMAT IS_COMPRESSED IS_STOREDASSUBDIRECTORIES NUM_BUCKETS"},
    "TBLS": {
        2: "CREATE_TIME DB_ID LAST_ACCESS_TIME OWNER RETENTION TBL_TYPE IS_REWRITE_ENABLED",
        3: "OWNER_TYPE",
        4: "WRITE_ID",
    },
    "TABLE_PARAMS": {2: "PARAM_KEY PARAM_VALUE"},
    "PARTITION_KEYS": {2: "PKEY_COMMENT PKEY_NAME PKEY_TYPE INTEGER_IDX"},
    "PARTITIONS": {2: "CREATE_TIME LAST_ACCESS_TIME", 4: "WRITE_ID"},
}
POPULATED_TABLES = [*COPIED_COLUMNS, "PARTITION_KEY_VALS", "PARTITION_PARAMS"]
TEMPORARY_TABLES = [
    *(f"seed_{table}" for table in COPIED_COLUMNS),
    *("load_names", "load_days", "load_countries", "load_tables", "load_partitions"),
]


def build_statements(
    table_spec: TableSpec, major_version: int, database_location: str
) -> list[str]:
    return [
        *_save_seed(table_spec),
        *_create_numbered_table("load_names", table_spec.list_table_names()),
        *_create_numbered_table("load_days", table_spec.list_day_values()),
        *_create_numbered_table("load_countries", table_spec.list_country_values()),
        *_plan_tables(table_spec, database_location),
        *_plan_partitions(table_spec),
        *_clone_tables(major_version),
        *_clone_partitions(major_version),
        *(f"DROP TABLE {table}" for table in TEMPORARY_TABLES),
    ]


def _save_seed(table_spec: TableSpec) -> Iterator[str]:
    def build_join_condition(column: str, parent: str) -> str:
        return f'"{column}" = (SELECT "{column}" FROM seed_{parent})'

    conditions = {
        "TBLS": f""""TBL_NAME" = {_quote_literal(table_spec.list_table_names()[0])} AND "DB_ID" IN
            (SELECT "DB_ID" FROM "DBS" WHERE "NAME" = {_quote_literal(table_spec.database)})""",
        "TABLE_PARAMS": build_join_condition("TBL_ID", "TBLS"),
        "PARTITION_KEYS": build_join_condition("TBL_ID", "TBLS"),
        "PARTITIONS": build_join_condition("TBL_ID", "TBLS"),
        "SDS": build_join_condition("SD_ID", "TBLS"),
        "SERDES": build_join_condition("SERDE_ID", "SDS"),
        "SERDE_PARAMS": build_join_condition("SERDE_ID", "SDS"),
        "CDS": build_join_condition("CD_ID", "SDS"),
        "COLUMNS_V2": build_join_condition("CD_ID", "SDS"),
    }
    for table, condition in conditions.items():
        yield f'CREATE TABLE seed_{table} AS SELECT * FROM "{table}" WITH NO DATA'
        yield f'INSERT INTO seed_{table} SELECT * FROM "{table}" WHERE {condition}'


def _create_numbered_table(table: str, values: list[str]) -> Iterator[str]:
    yield f"CREATE TABLE {table} (n BIGINT, label VARCHAR(256))"
    rows = [f"({number}, {_quote_literal(value)})" for number, value in enumerate(values)]
    for start in range(0, len(rows), ROWS_PER_INSERT):
        yield f"INSERT INTO {table} VALUES {', '.join(rows[start : start + ROWS_PER_INSERT])}"


def _reserve_ids(count: int, *classes: str) -> str:
    """Reserves ids as the metastore does, so that the metastore can keep running during a load."""
    names = ", ".join(f"'{MODEL}.{name}'" for name in classes)
    return f"""UPDATE "SEQUENCE_TABLE" SET "NEXT_VAL" = "NEXT_VAL" + {count}
        WHERE "SEQUENCE_NAME" IN ({names})"""


def _build_first_id_query(count: int, name: str) -> str:
    return f"""(SELECT "NEXT_VAL" - {count} FROM "SEQUENCE_TABLE"
        WHERE "SEQUENCE_NAME" = '{MODEL}.{name}')"""


def _plan_tables(table_spec: TableSpec, database_location: str) -> Iterator[str]:
    count = len(table_spec.list_table_names())
    classes = ("MTable", "MColumnDescriptor", "MStorageDescriptor", "MSerDeInfo")
    ids = ", ".join(f"n + {_build_first_id_query(count, name)}" for name in classes)
    yield _reserve_ids(count, *classes)
    yield """CREATE TABLE load_tables (n BIGINT, table_name VARCHAR(256), location VARCHAR(4000),
        tbl_id BIGINT, cd_id BIGINT, sd_id BIGINT, serde_id BIGINT)"""
    location_prefix = _quote_literal(database_location + "/")
    yield f"""INSERT INTO load_tables
        SELECT n, label, {location_prefix} || label, {ids} FROM load_names"""
    yield """UPDATE load_tables SET tbl_id = (SELECT "TBL_ID" FROM seed_TBLS),
        cd_id = (SELECT "CD_ID" FROM seed_CDS) WHERE n = 0"""


def _plan_partitions(table_spec: TableSpec) -> Iterator[str]:
    count = table_spec.count_partitions()
    classes = ("MPartition", "MStorageDescriptor", "MSerDeInfo")
    number = f"((t.n * {table_spec.day_count} + d.n) * {table_spec.country_count} + c.n)"
    ids = ", ".join(f"{number} + {_build_first_id_query(count, name)}" for name in classes)
    yield _reserve_ids(count, *classes)
    yield """CREATE TABLE load_partitions (n BIGINT, event_date VARCHAR(256), country VARCHAR(256),
        table_location VARCHAR(1000), tbl_id BIGINT, cd_id BIGINT,
        part_id BIGINT, sd_id BIGINT, serde_id BIGINT)"""
    yield f"""INSERT INTO load_partitions
        SELECT {number}, d.label, c.label, t.location, t.tbl_id, t.cd_id, {ids}
        FROM load_tables t, load_days d, load_countries c ORDER BY 1"""


def _build_clone_statement(
    table: str, plan_table: str, major_version: int, **column_values: str
) -> str:
    copied_columns = [
        column
        for first_major, columns in COPIED_COLUMNS[table].items()
        if first_major <= major_version
        for column in columns.split()
    ]
    names = ", ".join(f'"{column}"' for column in [*column_values, *copied_columns])
    values = ", ".join(
        [*column_values.values(), *(f'seed."{column}"' for column in copied_columns)]
    )
    return f"""INSERT INTO "{table}" ({names})
        SELECT {values} FROM {plan_table} p, seed_{table} seed WHERE p.n > 0"""


def _clone_storage(plan_table: str, major_version: int, location: str) -> Iterator[str]:
    yield _build_clone_statement("SERDES", plan_table, major_version, SERDE_ID="p.serde_id")
    yield _build_clone_statement("SERDE_PARAMS", plan_table, major_version, SERDE_ID="p.serde_id")
    yield _build_clone_statement(
        "SDS",
        plan_table,
        major_version,
        SD_ID="p.sd_id",
        SERDE_ID="p.serde_id",
        CD_ID="p.cd_id",
        LOCATION=location,
    )


def _clone_tables(major_version: int) -> Iterator[str]:
    plan_table = "load_tables"
    yield _build_clone_statement("CDS", plan_table, major_version, CD_ID="p.cd_id")
    yield _build_clone_statement("COLUMNS_V2", plan_table, major_version, CD_ID="p.cd_id")
    yield from _clone_storage(plan_table, major_version, "p.location")
    yield _build_clone_statement(
        "TBLS",
        plan_table,
        major_version,
        TBL_ID="p.tbl_id",
        SD_ID="p.sd_id",
        TBL_NAME="p.table_name",
    )
    yield _build_clone_statement("TABLE_PARAMS", plan_table, major_version, TBL_ID="p.tbl_id")
    yield _build_clone_statement("PARTITION_KEYS", plan_table, major_version, TBL_ID="p.tbl_id")


def _clone_partitions(major_version: int) -> Iterator[str]:
    plan_table = "load_partitions"
    name = "'event_date=' || p.event_date || '/country=' || p.country"
    yield from _clone_storage(plan_table, major_version, f"p.table_location || '/' || {name}")
    ids = {"PART_ID": "p.part_id", "SD_ID": "p.sd_id", "TBL_ID": "p.tbl_id"}
    yield _build_clone_statement("PARTITIONS", plan_table, major_version, PART_NAME=name, **ids)
    for index, column in enumerate(["event_date", "country"]):
        yield f"""INSERT INTO "PARTITION_KEY_VALS" ("PART_ID", "PART_KEY_VAL", "INTEGER_IDX")
            SELECT part_id, {column}, {index} FROM {plan_table} WHERE n > 0"""
    parameters = {
        "numFiles": "1 + MOD(n, 16)",
        "totalSize": f"{FIRST_TOTAL_SIZE} + n * 37",
        "transient_lastDdlTime": f"{FIRST_DDL_TIME} + n",
    }
    for key, value in parameters.items():
        yield f"""INSERT INTO "PARTITION_PARAMS" ("PART_ID", "PARAM_KEY", "PARAM_VALUE")
            SELECT part_id, '{key}', TRIM(CAST({value} AS CHAR(20)))
            FROM {plan_table} WHERE n > 0"""


def _quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
