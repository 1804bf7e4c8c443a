"""A Spark session that runs SQL and reads its catalog."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession

Partition = dict[str, Any]
"""The fields of Spark's CatalogTablePartition."""


class Session:
    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self._jvm: Any = spark._jvm
        self._catalog = spark._jsparkSession.sharedState().externalCatalog()

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self.spark.sql(statement).collect()]

    def count_partitions(self, table: str) -> int:
        """Lists every partition, as a SELECT without a filter does, and returns the count."""
        with self._open_listing(table) as listing:
            return int(listing.size())

    def list_partitions(self, table: str) -> list[Partition]:
        """Lists every partition, through a file: py4j would need a round trip for each field."""
        jackson = self._jvm.com.fasterxml.jackson
        mapper = jackson.databind.ObjectMapper()
        mapper.registerModule(jackson.module.scala.DefaultScalaModule())
        with self._open_listing(table) as listing, tempfile.NamedTemporaryFile() as file:
            mapper.writeValue(self._jvm.java.io.File(file.name), listing)
            partitions: list[Partition] = json.load(file)
            return partitions

    def count_fetched_partitions(self, since: int = 0) -> int:
        """Returns the number of partitions that this JVM has fetched, minus `since`."""
        metrics = self._jvm.org.apache.spark.metrics.source.HiveCatalogMetrics
        return int(metrics.METRIC_PARTITIONS_FETCHED().getCount()) - since

    def read_catalog_state(self, database: str) -> dict[str, Any] | None:
        """Returns all metadata of `database` from the metastore, bypassing Spark's caches."""
        if not self._catalog.databaseExists(database):
            return None
        state: dict[str, Any] = {database: self._catalog.getDatabase(database).toString()}
        for name in self._catalog.listTables(database).mkString(" ").split():
            table, path = self._catalog.getTable(database, name), f"{database}.{name}"
            state[path] = {"definition": table.toString().splitlines()}
            if table.partitionColumnNames().nonEmpty():
                names = self._catalog.listPartitionNames(
                    database, name, self._jvm.scala.Option.empty()
                )
                state[path]["names"] = names.mkString("\n").splitlines()
                state[path]["partitions"] = self.list_partitions(path)
        return state

    @contextmanager
    def _open_listing(self, table: str) -> Iterator[Any]:
        database, name = table.split(".")
        no_predicates = self._jvm.PythonUtils.toSeq([])
        listing = self._catalog.listPartitionsByFilter(database, name, no_predicates, "UTC")
        try:
            yield listing
        finally:
            # Otherwise it stays on the JVM's heap until Python collects its handle.
            listing._detach()
