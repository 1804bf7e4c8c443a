"""Databases, tables, statistics, functions and locks, through Hive's own client."""

from operator import itemgetter
from typing import Any

from ..clients.java import Java
from ..workload import Workload


def project_table(table: Any) -> Any:
    """Returns the fields to compare. The table type is excluded, because Hive 4 changes it."""
    identity = [table[name] for name in ("tableName", "dbName", "owner", "partitionKeys")]
    storage = [table["sd"][name] for name in ("cols", "location", "inputFormat", "outputFormat")]
    return (
        identity,
        storage,
        table["sd"]["serdeInfo"]["serializationLib"],
        table["parameters"].get("team"),
    )


def run_tables(java: Java) -> None:
    client, database, environment = java.client, java.database, java.environment

    def read_tables(*names: str) -> None:
        java.read("getAllTables", projection=sorted, expected=names)
        java.read("getTables", "it*")
        java.read("tableExists", "items", expected="items" in names)
        java.read(
            "getTableObjectsByName",
            ["absent", *names],
            projection=lambda table_objects: sorted(map(project_table, table_objects)),
        )
        for name in names:
            java.read("getTable", name.upper(), projection=project_table)
            java.read("getSchema", name)

    java.expect_error("NoSuchObjectException", "getDatabase")
    java.create_database()
    java.read("getDatabase", projection=itemgetter("name", "description", "locationUri"))
    java.read("getDatabases", expected=[database])
    java.create_table("items", {})
    java.create_table("unmanaged", {"region": "string"}, str(environment.external_directory))
    for directory in (environment.database_directory / "items", environment.external_directory):
        (directory / "data").write_text("1\n")
    read_tables("items", "unmanaged")
    java.expect_error("NoSuchObjectException", "getTable", "absent")

    table = client.getTable(database, "items")
    table.getSd().addToCols(java.api.FieldSchema("price", "int", None))
    table.putToParameters("team", "sales")
    client.alter_table(database, "items", table)
    read_tables("items", "unmanaged")

    table = client.getTable(database, "items")
    table.setTableName("archive")
    client.alter_table(database, "items", table)
    read_tables("archive", "unmanaged")
    environment.observe_data_files(environment.database_directory / "archive", True)

    for name in ("archive", "unmanaged"):
        client.dropTable(database, name)
    read_tables()
    environment.observe_data_files(environment.database_directory, False)
    environment.observe_data_files(environment.external_directory, True)


def run_statistics(java: Java) -> None:
    """Only Hive 4's clients name an engine."""
    client, database, api = java.client, java.database, java.api
    engine = ["hive"] if java.release.startswith("4.") else []

    def build_column_statistics(table: str, partition: str | None, distinct_count: int) -> Any:
        descriptor = api.ColumnStatisticsDesc(partition is None, database, table)
        descriptor.setPartName(partition)
        long_statistics = api.LongColumnStatsData(0, distinct_count)
        long_statistics.setLowValue(1)
        long_statistics.setHighValue(distinct_count)
        data = api.ColumnStatisticsData.longStats(long_statistics)
        result = api.ColumnStatistics(descriptor, [api.ColumnStatisticsObj("id", "bigint", data)])
        if engine:
            result.setEngine(*engine)
        return result

    def get_distinct_counts(columns: Any) -> list[int]:
        return [column["statsData"]["longStats"]["numDVs"] for column in columns]

    def read_statistics(*expected: int) -> None:
        table_arguments = ["items", ["id"], *engine]
        java.read(
            "getTableColumnStatistics",
            *table_arguments,
            projection=get_distinct_counts,
            expected=expected,
        )
        java.read(
            "getPartitionColumnStatistics",
            *["orders", ["region=US"], ["id"], *engine],
            projection=lambda reply: get_distinct_counts(reply.get("region=US", [])),
            expected=expected,
        )

    java.create_database()
    java.create_table("items", {})
    java.create_table("orders", {"region": "string"})
    client.appendPartition(database, "orders", "region=US")
    read_statistics()
    for distinct_count in (5, 7):
        client.updateTableColumnStatistics(build_column_statistics("items", None, distinct_count))
        client.updatePartitionColumnStatistics(
            build_column_statistics("orders", "region=US", distinct_count)
        )
        read_statistics(distinct_count)
    java.read(
        "getAggrColStatsFor",
        *["orders", ["id"], ["region=US"], *engine],
        projection=lambda reply: get_distinct_counts(reply["colStats"]),
        expected=[7],
    )
    client.deleteTableColumnStatistics(database, "items", "id", *engine)
    client.deletePartitionColumnStatistics(database, "orders", "region=US", "id", *engine)
    read_statistics()


def run_functions_and_locks(java: Java) -> None:
    client, database, api = java.client, java.database, java.api
    observe = java.environment.transcript.observe
    java.create_database()
    owner, function_type = api.PrincipalType.USER, api.FunctionType.JAVA
    function = api.Function("recase", database, "example.Upper", "etl", owner, 0, function_type, [])
    client.createFunction(function)
    java.read("getFunction", "recase", projection=itemgetter("className"), expected="example.Upper")
    function.setClassName("example.Lower")
    client.alterFunction(database, "recase", function)
    java.read("getFunction", "recase", projection=itemgetter("className"), expected="example.Lower")
    java.read("getFunctions", "*", expected=["recase"])
    client.dropFunction(database, "recase")
    java.read("getFunctions", "*", expected=[])

    java.create_table("items", {})
    lock_component = api.LockComponent(api.LockType.EXCLUSIVE, api.LockLevel.TABLE, database)
    lock_component.setTablename("items")
    lock_component.setOperationType(api.DataOperationType.NO_TXN)
    first, second = (
        client.lock(api.LockRequest([lock_component], "etl", "host")) for _ in range(2)
    )
    expected_states = ["ACQUIRED", "WAITING"]
    observe(
        "two locks", lambda: [lock.getState().name() for lock in (first, second)], expected_states
    )
    client.unlock(first.getLockid())
    observe("checkLock", lambda: client.checkLock(second.getLockid()).getState().name(), "ACQUIRED")
    client.unlock(second.getLockid())


WORKLOADS = [
    Workload("tables", run_tables),
    Workload("statistics", run_statistics, cached_methods=("get_.*_statistics_req",)),
    Workload("functions-and-locks", run_functions_and_locks, cached_methods=("get_function.*",)),
]
