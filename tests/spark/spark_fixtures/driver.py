"""One Spark JVM, with any number of sessions that each have their own metastore client."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from . import LOOPBACK, testbed
from .session import Session

# These variables could select the configuration, and so the metastore, of an installed Spark.
IGNORED_VARIABLE_PREFIXES = ("SPARK_", "PYSPARK_", "HADOOP_", "HIVE_", "YARN_")


class Driver:
    def __init__(self, context: SparkContext) -> None:
        self._context = context
        self._jvm: Any = context._jvm

    def connect(
        self,
        uri: str,
        warehouse: str,
        settings: Mapping[str, str] | None = None,
        extensions: Sequence[str] = (),
    ) -> Session:
        """Returns a session that shares no catalog, connection or cached plan with the others."""
        sql = self._jvm.org.apache.spark.sql
        session_class = (
            sql if self._context.version.startswith("3.") else sql.classic
        ).SparkSession
        # Otherwise the builder would return the previous session.
        session_class.clearActiveSession()
        session_class.clearDefaultSession()
        # Hive stores its client in a thread local, and would reuse the previous session's.
        self._jvm.org.apache.hadoop.hive.ql.metadata.Hive.set(None)
        builder = session_class.builder().sparkContext(self._context._jsc.sc())
        options = {"hive.metastore.uris": uri, "spark.sql.warehouse.dir": warehouse}
        for key, value in {**options, **(settings or {})}.items():
            builder.config(key, value)
        for extension in extensions:
            builder.withExtensions(getattr(self._jvm, extension)())
        return Session(SparkSession(self._context, builder.getOrCreate()))

    @contextmanager
    def open_thrift_client(self, uri: str) -> Iterator[Any]:
        """Yields Hive's generated client, which returns replies without post-processing."""
        apache, address = self._jvm.org.apache, urlsplit(uri)
        transport = apache.thrift.transport.TSocket(address.hostname, address.port)
        transport.open()
        try:
            protocol = apache.thrift.protocol.TBinaryProtocol(transport)
            yield apache.hadoop.hive.metastore.api.ThriftHiveMetastore.Client(protocol)
        finally:
            transport.close()

    def collect_garbage(self) -> None:
        self._jvm.System.gc()


@contextmanager
def run_driver(
    heap: str = "4g", java_options: str = "", overrides: Mapping[str, str] | None = None
) -> Iterator[Driver]:
    """PySpark starts only one JVM for a process, so call this once."""
    for name in [name for name in os.environ if name.startswith(IGNORED_VARIABLE_PREFIXES)]:
        del os.environ[name]
    os.environ.update(
        JAVA_HOME=testbed.get_java_home(), SPARK_LOCAL_IP=LOOPBACK, PYSPARK_PYTHON=sys.executable
    )
    with tempfile.TemporaryDirectory(prefix="metafront-spark-") as temp_directory:
        settings = {
            "spark.master": "local[2]",
            "spark.app.name": "metafront",
            "spark.driver.host": LOOPBACK,
            "spark.driver.memory": heap,
            "spark.driver.extraJavaOptions": f"-Djava.io.tmpdir={temp_directory} {java_options}",
            "spark.log.level": "ERROR",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.catalogImplementation": "hive",
            "spark.sql.shuffle.partitions": "1",
            "spark.hadoop.hive.exec.scratchdir": f"{temp_directory}/hive",
            "spark.hadoop.hive.exec.dynamic.partition.mode": "nonstrict",
            **(overrides or {}),
        }
        with SparkContext(conf=SparkConf().setAll(list(settings.items()))) as context:
            yield Driver(context)
