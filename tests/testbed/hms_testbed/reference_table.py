"""The reference table's definition, and its creation through Thrift with one partition."""

from dataclasses import dataclass
from datetime import date, timedelta

from .thrift import CallError, Client, StringMap, Struct, Value

FIRST_DAY = date(2023, 1, 1)
FIRST_DDL_TIME = 1_700_000_000
FIRST_TOTAL_SIZE = 1_000_000
COLUMN_TYPES = ("bigint", "string", "double", "string", "int", "timestamp", "string", "boolean")
PARQUET = "org.apache.hadoop.hive.ql.io.parquet"
ALREADY_EXISTS_FIELD = 1


@dataclass(frozen=True)
class TableSpec:
    database: str = "sales"
    table: str = "events"
    day_count: int = 365
    country_count: int = 500
    column_count: int = 20
    copy_count: int | None = None

    def list_table_names(self) -> list[str]:
        if self.copy_count is None:
            return [self.table]
        return [f"{self.table}_{copy}" for copy in range(self.copy_count)]

    def list_day_values(self) -> list[str]:
        return [str(FIRST_DAY + timedelta(day)) for day in range(self.day_count)]

    def list_country_values(self) -> list[str]:
        return [f"C{country:03}" for country in range(self.country_count)]

    def count_partitions(self) -> int:
        return (self.copy_count or 1) * self.day_count * self.country_count


def create_seed(client: Client, table_spec: TableSpec, database_location: str) -> None:
    """Creates the first table and its first partition, and the database if it is new."""
    try:
        client.call("create_database", {1: {1: table_spec.database, 3: database_location}})
    except CallError as error:
        if error.field_id != ALREADY_EXISTS_FIELD:
            raise
    name = table_spec.list_table_names()[0]
    location = f"{database_location}/{name}"
    client.call("create_table", {1: _build_table(table_spec, name, location)})
    client.call("add_partition", {1: _build_first_partition(table_spec, name, location)})


def _build_table(table_spec: TableSpec, name: str, location: str) -> Struct:
    partition_keys: list[Value] = [{1: "event_date", 2: "date"}, {1: "country", 2: "string"}]
    return {
        1: name,
        2: table_spec.database,
        3: "metafront",
        7: _build_storage_descriptor(table_spec, location),
        8: partition_keys,
        9: StringMap({"EXTERNAL": "TRUE"}),
        12: "EXTERNAL_TABLE",
    }


def _build_first_partition(table_spec: TableSpec, table: str, table_location: str) -> Struct:
    day, country = table_spec.list_day_values()[0], table_spec.list_country_values()[0]
    parameters = {
        "numFiles": "1",
        "totalSize": str(FIRST_TOTAL_SIZE),
        "transient_lastDdlTime": str(FIRST_DDL_TIME),
    }
    return {
        1: [day, country],
        2: table_spec.database,
        3: table,
        6: _build_storage_descriptor(
            table_spec, f"{table_location}/event_date={day}/country={country}"
        ),
        7: StringMap(parameters),
    }


def _build_storage_descriptor(table_spec: TableSpec, location: str) -> Struct:
    columns: list[Value] = [
        {1: f"column_{index:02}", 2: COLUMN_TYPES[index % len(COLUMN_TYPES)]}
        for index in range(table_spec.column_count)
    ]
    serde: Struct = {
        2: f"{PARQUET}.serde.ParquetHiveSerDe",
        3: StringMap({"serialization.format": "1"}),
    }
    return {
        1: columns,
        2: location,
        3: f"{PARQUET}.MapredParquetInputFormat",
        4: f"{PARQUET}.MapredParquetOutputFormat",
        5: False,
        6: -1,
        7: serde,
        10: StringMap({}),
    }
