"""Partitions, through Hive's own client."""

from typing import Any

from ..clients.java import Java
from ..workload import Workload

KEYS = {"day": "date", "hour": "int", "region": "string"}
VALUES = [["2024-01-01", "9", "US"], ["2024-01-01", "10", "DE"], ["2024-01-02", "9", "UK"]]
FIRST_NAME = "day=2024-01-01/hour=9/region=US"
FILTERS = [
    'day = "2024-01-01"',
    "day > 2024-01-01",
    'day between "2024-01-01" and "2024-01-02" and hour < 10',
    'hour >= 10 or region = "UK"',
    'region <> "US"',
]


def project_partition(partition: Any) -> Any:
    return partition["values"], partition["sd"]["location"], partition["parameters"].get("note")


def project_partitions(partitions: Any) -> Any:
    return sorted(map(project_partition, partitions))


def create_orders(java: Java) -> None:
    java.create_database()
    java.create_table("orders", KEYS, str(java.environment.external_directory))
    storage = java.client.getTable(java.database, "orders").getSd()
    storage.unsetLocation()
    java.client.add_partitions(
        [
            java.api.Partition(values, java.database, "orders", 0, 0, storage, {})
            for values in VALUES
        ]
    )


def run_partitions(java: Java) -> None:
    client, database = java.client, java.database

    def read_partitions(expected_count: int) -> None:
        java.environment.warm("orders")
        java.read("listPartitionNames", "orders", -1, projection=len, expected=expected_count)
        java.read("listPartitionNames", "orders", ["", "9", ""], -1, projection=sorted)
        java.read("listPartitions", "orders", -1, projection=project_partitions)
        java.read("listPartitions", "orders", 1, projection=len, expected=1)
        java.read(
            "listPartitionsWithAuthInfo", "orders", ["2024-01-02"], -1, "etl", [], projection=len
        )
        java.read(
            "getPartitionsByNames",
            "orders",
            [FIRST_NAME, "day=absent"],
            projection=project_partitions,
        )
        java.read("getPartition", "orders", VALUES[1], projection=project_partition)
        for condition in [*FILTERS, f'region like "U{wildcard}"']:
            java.read(
                "listPartitionsByFilter", "orders", condition, -1, projection=project_partitions
            )
        java.read("getNumPartitionsByFilter", "orders", "hour = 9")

    wildcard = "%" if java.release.startswith("4.") else ".*"
    create_orders(java)
    read_partitions(3)
    java.expect_error("NoSuchObjectException", "getPartition", "orders", ["2030-01-01", "0", "US"])
    java.expect_error("MetaException", "listPartitionsByFilter", "orders", "absent = 1", -1)

    partition = client.getPartition(database, "orders", VALUES[1])
    partition.putToParameters("note", "checked")
    client.alter_partition(database, "orders", partition, None)
    partition = client.getPartition(database, "orders", VALUES[2])
    partition.setValues(["2024-01-02", "9", "FR"])
    client.renamePartition(database, "orders", VALUES[2], partition)
    client.dropPartition(database, "orders", FIRST_NAME, False)
    read_partitions(2)


def run_expressions(java: Java) -> None:
    """Hive's query compiler sends its predicates as Java objects, serialized by Kryo."""
    plan, types = java.hive.ql.plan, java.hive.serde2.typeinfo.TypeInfoFactory
    operands = java.create_list()
    operands.add(plan.ExprNodeColumnDesc(types.stringTypeInfo, "region", "orders", True))
    operands.add(plan.ExprNodeConstantDesc(types.stringTypeInfo, "US"))
    equal = java.hive.ql.udf.generic.GenericUDFOPEqual()
    expression = plan.ExprNodeGenericFuncDesc(types.booleanTypeInfo, equal, operands)
    utilities = java.hive.ql.exec.SerializationUtilities
    method_suffix = (
        "ObjectWithTypeInformation" if java.release.startswith("4.") else "ExpressionToKryo"
    )
    serialized = getattr(utilities, f"serialize{method_suffix}")(expression)

    def list_matching_values() -> Any:
        matching_partitions = java.create_list()
        java.client.listPartitionsByExpr(
            java.database, "orders", serialized, None, -1, matching_partitions
        )
        return [partition["values"] for partition in java.to_python(matching_partitions)]

    create_orders(java)
    for _ in range(3):
        java.environment.transcript.observe("region = 'US'", list_matching_values, VALUES[:1])


def has_compatible_kryo(client: str, hive: str) -> bool:
    """Each major version has its own Kryo, and Hive 3.1's does not run on Java 17."""
    return client.startswith(f"java-{hive[0]}") and hive != "3.1"


WORKLOADS = [
    Workload("partitions", run_partitions, cached_methods=("get_partitions_by_filter(_req)?",)),
    Workload(
        "expressions",
        run_expressions,
        cached_methods=("get_partitions_by_expr",),
        is_supported=has_compatible_kryo,
    ),
]
