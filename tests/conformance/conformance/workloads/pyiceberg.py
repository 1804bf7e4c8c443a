"""pyiceberg's tables, with two writers."""

from typing import Any

from ..clients.pyiceberg import PyIceberg
from ..workload import build_iceberg_workload


def run_tables(client: PyIceberg) -> None:
    import pyarrow
    from pyiceberg.types import StringType

    def build_rows(row_id: int) -> Any:
        return pyarrow.table({"id": [row_id]})

    def scan_ids(table: str) -> list[int]:
        return sorted(catalog.load_table(table).scan().to_arrow()["id"].to_pylist())

    catalog, database, transcript = (
        client.catalog,
        client.environment.database,
        client.environment.transcript,
    )
    other_catalog = client.connect(client.environment.create_endpoint())
    orders, archive = f"{database}.orders", f"{database}.archive"
    catalog.create_namespace(database)
    catalog.update_namespace_properties(database, updates={"team": "sales"})
    transcript.observe("namespaces", lambda: sorted(catalog.list_namespaces()))
    transcript.observe("properties", lambda: catalog.load_namespace_properties(database))

    # A retry would hide the conflict.
    catalog.create_table(orders, build_rows(0).schema, properties={"commit.retry.num-retries": "0"})
    for row_id in range(3):
        catalog.load_table(orders).append(build_rows(row_id))
        other_catalog.load_table(orders).append(build_rows(10 + row_id))
    transcript.observe("ids", lambda: scan_ids(orders), [0, 1, 2, 10, 11, 12])

    stale_table = catalog.load_table(orders)
    other_catalog.load_table(orders).append(build_rows(13))
    transcript.observe_error(
        "append to a stale table", lambda: stale_table.append(build_rows(3)), "CommitFailed"
    )

    catalog.load_table(orders).update_schema().add_column("note", StringType()).commit()
    catalog.rename_table(orders, archive)
    transcript.observe("tables", lambda: catalog.list_tables(database), [(database, "archive")])
    transcript.observe("ids", lambda: scan_ids(archive), [0, 1, 2, 10, 11, 12, 13])
    transcript.observe("schema", lambda: str(other_catalog.load_table(archive).schema()))
    transcript.observe_error("the old name", lambda: catalog.load_table(orders), "NoSuchTable")
    catalog.drop_table(archive)
    transcript.observe("tables", lambda: catalog.list_tables(database), [])


WORKLOADS = [build_iceberg_workload("tables", run_tables)]
