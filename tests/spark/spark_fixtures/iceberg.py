"""Iceberg's Java client, in a separate JVM.

Within one JVM, Iceberg shares metastore clients and queues the commits to a table itself.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyspark

from . import testbed
from .jvm import run_jvm

SCHEMA = """{"type": "struct", "fields": [
    {"id": 1, "name": "id", "required": true, "type": "long"}
]}"""
TABLE_PROPERTIES = {
    "commit.retry.num-retries": "100",
    "commit.retry.min-wait-ms": "1",
    "commit.retry.max-wait-ms": "20",
}
HADOOP_SETTINGS = {
    "iceberg.hive.lock-check-min-wait-ms": "5",
    "iceberg.hive.lock-check-max-wait-ms": "20",
    # Checksum files would double the chmod processes that Hadoop starts.
    "fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
}
ATTEMPT_PATTERN = re.compile(r"/snap-\d+-(\d+)-[^/]+$")


@dataclass(frozen=True)
class Commit:
    label: str
    attempt_count: int


class Table:
    def __init__(self, iceberg: Any, table: Any) -> None:
        self._iceberg = iceberg
        self._table = table

    def append(self, label: str, row_count: int) -> None:
        """Commits an entry for a data file. Nothing opens the file, so it is not written."""
        file = (
            self._iceberg.DataFiles.builder(self._table.spec())
            .withPath(f"{self._table.location()}/data/{label}.parquet")
            .withFileSizeInBytes(1)
            .withRecordCount(row_count)
            .build()
        )
        append = self._table.newFastAppend().appendFile(file)
        append.set("label", label)
        append.commit()

    def list_commits(self) -> list[Commit]:
        """Returns the current snapshot and its ancestors, oldest first."""
        self._table.refresh()
        commits = []
        for snapshot in self._iceberg.util.SnapshotUtil.currentAncestors(self._table).iterator():
            attempt = ATTEMPT_PATTERN.search(snapshot.manifestListLocation())
            assert attempt
            commits.append(Commit(snapshot.summary()["label"], int(attempt[1])))
        return commits[::-1]

    def list_files(self) -> list[tuple[str, int]]:
        """Returns the label and row count of each file that a scan would read."""
        self._table.refresh()
        tasks = self._table.newScan().planFiles()
        try:
            files = [task.file() for task in tasks.iterator()]
            return sorted((Path(file.location()).stem, file.recordCount()) for file in files)
        finally:
            tasks.close()


class Client:
    def __init__(self, jvm: Any) -> None:
        self._jvm = jvm
        self._iceberg = jvm.org.apache.iceberg

    def create_table(self, uri: str, name: str) -> Table:
        table = (
            self._create_catalog(uri)
            .buildTable(self._parse_identifier(name), self._iceberg.SchemaParser.fromJson(SCHEMA))
            .withProperties(TABLE_PROPERTIES)
            .create()
        )
        return Table(self._iceberg, table)

    def load_table(self, uri: str, name: str) -> Table:
        return Table(
            self._iceberg, self._create_catalog(uri).loadTable(self._parse_identifier(name))
        )

    def _parse_identifier(self, name: str) -> Any:
        return self._iceberg.catalog.TableIdentifier.parse(name)

    def _create_catalog(self, uri: str) -> Any:
        settings = self._jvm.org.apache.hadoop.conf.Configuration()
        for key, value in HADOOP_SETTINGS.items():
            settings.set(key, value)
        catalog = self._iceberg.hive.HiveCatalog()
        catalog.setConf(settings)
        catalog.initialize("hive", {"uri": uri})
        return catalog


@contextmanager
def run_iceberg_client() -> Iterator[Client]:
    spark_jars = Path(pyspark.__file__).parent / "jars/*"
    with run_jvm(testbed.get_java_home(), [testbed.get_iceberg_jar(), str(spark_jars)]) as jvm:
        yield Client(jvm)
