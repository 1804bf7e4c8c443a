"""PySpark, with its built-in Hive 2.3 client or with the jars of a Hive release."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyspark

from hms_testbed.releases import RELEASES
from spark_fixtures.driver import Driver, run_driver
from spark_fixtures.session import Session

from .. import installs
from ..environment import Environment
from ..transcript import ANY_VALUE
from ..workload import Workload

# These settings reduce Spark's overhead on tiny tables, and change no call to the metastore.
LOW_OVERHEAD_SETTINGS = {
    "spark.master": "local[1]",
    "spark.hadoop.fs.file.impl": "com.globalmentor.apache.hadoop.fs.BareLocalFileSystem",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.sources.parallelPartitionDiscovery.threshold": "1000000",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.broadcast.compress": "false",
    "spark.log.level": "OFF",
}
TIMESTAMP_FIELDS = ("Created Time", "Last Access")
# These properties differ between Hive versions. The `statistics` workload compares the statistics
# that users request.
VERSION_SPECIFIC_KEYS = (
    "TRANSLATED_TO_EXTERNAL",
    "external.table.purge",
    "Statistics",
    "COLUMN_STATS_ACCURATE",
    "numFilesErasureCoded",
)


class Spark:
    """A session whose statements are recorded in the environment's transcript."""

    def __init__(self, driver: Driver, environment: Environment) -> None:
        self.environment = environment
        self.observe = environment.transcript.observe
        self._driver = driver
        self.session = self.connect(environment.uri)

    def connect(
        self, uri: str, settings: Mapping[str, str] | None = None, extensions: Sequence[str] = ()
    ) -> Session:
        return self._driver.connect(uri, self.environment.metastore.warehouse, settings, extensions)

    def use_new_database(self) -> None:
        self.sql(f"CREATE DATABASE {self.environment.database}")
        self.sql(f"USE {self.environment.database}")

    def drop_database(self) -> None:
        self.session.sql("USE spark_catalog.default")
        self.session.sql(f"DROP DATABASE IF EXISTS {self.environment.database} CASCADE")

    def sql(self, statement: str, expected: Any = ANY_VALUE) -> None:
        self.observe(statement, lambda: sorted(self.session.sql(statement), key=repr), expected)

    def query_column(self, statement: str, expected: Any = ANY_VALUE) -> None:
        """Records the first column."""
        self.observe(
            statement, lambda: sorted(row[0] for row in self.session.sql(statement)), expected
        )

    def describe(self, object_name: str, *fields: str) -> None:
        """Records the named lines of a DESCRIBE."""
        statement = f"DESCRIBE {object_name}"

        def read_fields() -> dict[str, Any]:
            description = {row[0]: row[1] for row in self.session.sql(statement)}
            return {name: description[name] for name in fields}

        self.observe(statement, read_fields)

    def expect_error(self, statement: str, reason: str) -> None:
        self.environment.transcript.observe_error(
            statement, lambda: self.session.sql(statement), reason
        )

    def write(self, statement: str) -> None:
        """Also reads the whole database, so that the next write has cache entries to invalidate."""
        self.sql(statement)
        self.observe_metadata(
            f"the catalog after {' '.join(statement.split()[:3])}",
            lambda: _parse_catalog_state(
                self.session.read_catalog_state(self.environment.database)
            ),
        )

    def observe_metadata(self, label: str, action: Callable[[], Any]) -> None:
        """Across Hive versions, `VERSION_SPECIFIC_KEYS` are excluded from the comparison."""
        read_once = cache(action)
        self.observe(label, read_once, version_bound=True)
        self.observe(label, lambda: _remove_version_specific_keys(read_once()))


def _parse_catalog_state(state: dict[str, Any] | None) -> dict[str, Any] | None:
    for table_state in (state or {}).values():
        if isinstance(table_state, dict):
            read_fields = (line.partition(": ") for line in table_state.pop("definition"))
            table_state.update(
                (name, value) for name, _, value in read_fields if name not in TIMESTAMP_FIELDS
            )
            properties = table_state.pop("Table Properties", "").strip("[]").split(", ")
            table_state["properties"] = dict(
                item.partition("=")[::2] for item in properties if item
            )
    return state


def _remove_version_specific_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: _remove_version_specific_keys(item)
            for key, item in value.items()
            if key not in VERSION_SPECIFIC_KEYS
        }
    return (
        [_remove_version_specific_keys(item) for item in value]
        if isinstance(value, list)
        else value
    )


def build_client_settings(hive: str) -> dict[str, str]:
    """Makes Spark load its metastore client from the jars of release `hive`."""
    release = RELEASES[hive]
    # The server's class path lacks libraries that only the client uses, such as commons-io.
    spark_jars = sorted(Path(pyspark.__file__).parent.glob("jars/*.jar"))
    jars = [
        *release.fetch_classpath(),
        *(jar for jar in spark_jars if not jar.name.startswith("hive-")),
    ]
    return {
        "spark.sql.hive.metastore.version": release.version,
        "spark.sql.hive.metastore.jars": "path",
        "spark.sql.hive.metastore.jars.path": ",".join(jar.as_uri() for jar in jars),
    }


@contextmanager
def run_client(
    version: str, hive_client: str | None = None
) -> Iterator[Callable[[Environment], AbstractContextManager[Spark]]]:
    # PySpark would log each error that a workload expects.
    logging.disable(logging.ERROR)
    jars = [installs.fetch_local_file_system_jar(), *installs.fetch_table_format_jars(version)]
    settings = {
        **LOW_OVERHEAD_SETTINGS,
        "spark.driver.extraClassPath": os.pathsep.join(map(str, jars)),
    }
    if hive_client:
        settings |= build_client_settings(hive_client)
    with run_driver("2g", "-XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m", settings) as driver:

        @contextmanager
        def connect(environment: Environment) -> Iterator[Spark]:
            spark = Spark(driver, environment)
            actual_version = spark.session.spark.version
            assert actual_version.startswith(version), (
                f"Spark {actual_version} was loaded, not {version}"
            )
            yield spark

        yield connect


def build_format_workloads(name: str, run: Callable[..., None], **options: Any) -> list[Workload]:
    """Returns one workload for each table format. `run` receives the clause as `storage`."""
    return [
        Workload(f"{name}-{table_format}", partial(run, storage=storage), **options)
        for table_format, storage in {
            "hive": "STORED AS TEXTFILE",
            "datasource": "USING parquet",
        }.items()
    ]
