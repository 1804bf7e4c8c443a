"""Which clients run which workloads on which metastores, and what each is compared with."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from . import installs
from .clients import java, pyiceberg, spark, trino
from .environment import Environment
from .target import HIVE_VERSIONS, MYSQL, Target
from .workload import Workload
from .workloads import JAVA, PYICEBERG, SPARK, SPARK_ICEBERG, TRINO

LAST_BEFORE_HIVE_4 = "3.1"
MAIN_SPARK = "4.3.0"
MAIN_SPARK_WORKLOADS = [workload for workload in SPARK if workload is not SPARK_ICEBERG]
HIVE_4_CLIENT_WORKLOADS = ("catalog", "external-datasource", "partitions-hive", "statistics")
"""The baseline is Hive 4 itself, which returns wrong rows for the filters of other workloads."""

Connect = Callable[[Environment], AbstractContextManager[Any]]


@dataclass(frozen=True)
class Client:
    name: str
    title: str
    start: Callable[[], AbstractContextManager[Connect]]
    workloads: Sequence[Workload]
    packages: Sequence[str] = ()
    hive_versions: Sequence[str] = HIVE_VERSIONS
    supports_hive_4: bool = False

    def list_workloads(self, hive: str) -> list[Workload]:
        return [
            workload
            for workload in self.workloads
            if hive in self.hive_versions and workload.is_supported(self.name, hive)
        ]

    def get_baseline(self, target: Target) -> Target:
        """Returns the metastore whose direct results must match those of a proxy to `target`."""
        is_bridged = target.hive.startswith("4.") and not self.supports_hive_4
        return replace(target, hive=LAST_BEFORE_HIVE_4) if is_bridged else target


def _build_spark_client(release: str, workloads: Sequence[Workload]) -> Client:
    series = release.rpartition(".")[0]
    # The testbed's Python environment has the main release.
    packages = [] if release == MAIN_SPARK else [f"pyspark=={release}"]
    start = partial(spark.run_client, series)
    return Client(
        f"spark-{series}", f"PySpark {release}", start, workloads, [*packages, installs.ONETL]
    )


def _build_spark_client_with_hive_4_jars() -> Client:
    """Spark 4.3 has no shim for the client of Hive 4.2."""
    workloads = [workload for workload in SPARK if workload.name in HIVE_4_CLIENT_WORKLOADS]
    client = _build_spark_client(MAIN_SPARK, workloads)
    return replace(
        client,
        name=f"{client.name}-hive-4",
        title=f"{client.title} with Hive 4.0.1's jars",
        start=partial(spark.run_client, MAIN_SPARK.rpartition(".")[0], hive_client="4.0"),
        hive_versions=HIVE_VERSIONS[HIVE_VERSIONS.index("4.0") :],
        supports_hive_4=True,
    )


def _build_java_client(hive: str, release: str) -> Client:
    """A client does not work with a metastore older than itself."""
    return Client(
        f"java-{hive}",
        f"Hive {release}'s Java client",
        partial(java.run_client, hive),
        JAVA,
        hive_versions=HIVE_VERSIONS[HIVE_VERSIONS.index(hive) :],
        supports_hive_4=hive.startswith("4."),
    )


CLIENTS = {
    client.name: client
    for client in [
        _build_spark_client(MAIN_SPARK, MAIN_SPARK_WORKLOADS),
        _build_spark_client_with_hive_4_jars(),
        # The newest Spark for which Iceberg has a runtime.
        _build_spark_client("4.1.4", [SPARK_ICEBERG]),
        _build_spark_client("4.0.6", SPARK),
        _build_spark_client("3.5.10", SPARK),
        Client("trino", "Trino 434", trino.run_client, TRINO, [installs.TRINO_CLIENT]),
        Client(
            "pyiceberg", "pyiceberg 0.12.0", pyiceberg.run_client, PYICEBERG, [installs.PYICEBERG]
        ),
        _build_java_client("2.3", "2.3.10"),
        _build_java_client("3.1", "3.1.3"),
        _build_java_client("4.0", "4.0.1"),
        _build_java_client("4.2", "4.2.1"),
    ]
}

SLICE = {
    "spark-4.3": {
        Target("2.3"): ["partitions-hive", "statistics", "onetl", "failover"],
        Target("4.2"): ["catalog", "managed-datasource", "pruning-datasource", "in-lists", "delta"],
        Target("3.1", MYSQL): ["in-lists"],
    },
    "spark-4.1": {Target("4.2"): ["iceberg"]},
    "trino": {Target("3.1"): ["hive", "iceberg"]},
    "pyiceberg": {Target("3.1"): ["tables"]},
    "java-4.0": {Target("4.0"): ["tables", "partitions"]},
}
"""The subset that `scripts/test` runs: each kind of client and of workload, once."""
