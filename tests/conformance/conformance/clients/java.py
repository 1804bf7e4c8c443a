"""Hive's own `HiveMetaStoreClient`, from the jars of one release."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from py4j.java_collections import JavaList, JavaMap
from py4j.java_gateway import JavaObject

from spark_fixtures import testbed
from spark_fixtures.jvm import run_jvm

from ..environment import Environment
from ..transcript import ANY_VALUE

# These ids are assigned sequentially, so they differ between runs.
ROW_ID_FIELDS = ("id", "tableId")


class Java:
    def __init__(self, jvm: Any, hive: str, environment: Environment) -> None:
        self.environment = environment
        self.database = environment.database
        self.release = hive
        self.hive = jvm.org.apache.hadoop.hive
        self.api = self.hive.metastore.api
        self._jvm = jvm
        if hive == "2.3":
            settings = self.hive.conf.HiveConf()
        else:
            settings = self.hive.metastore.conf.MetastoreConf.newMetastoreConf()
        settings.set("hive.metastore.uris", environment.uri)
        self.client = self.hive.metastore.HiveMetaStoreClient(settings)

    def create_database(self) -> None:
        self.client.createDatabase(self.api.Database(self.database, "For sales", None, {}))

    def drop_database(self) -> None:
        self.client.dropDatabase(self.database, True, True, True)

    def create_table(self, name: str, keys: dict[str, str], location: str | None = None) -> None:
        """The table is external if it has a location."""
        storage = self.api.StorageDescriptor()
        storage.setCols([self.api.FieldSchema("id", "bigint", "clé")])
        storage.setLocation(location)
        storage.setInputFormat("org.apache.hadoop.mapred.TextInputFormat")
        storage.setOutputFormat("org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat")
        serde = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"
        storage.setSerdeInfo(self.api.SerDeInfo(None, serde, {}))
        table = self.api.Table()
        table.setDbName(self.database)
        table.setTableName(name)
        table.setOwner("etl")
        table.setSd(storage)
        table.setPartitionKeys([self.api.FieldSchema(*key, None) for key in keys.items()])
        table.setTableType("EXTERNAL_TABLE" if location else "MANAGED_TABLE")
        table.setParameters({"EXTERNAL": "TRUE"} if location else {})
        self.client.createTable(table)

    def read(
        self,
        method: str,
        *arguments: Any,
        projection: Callable[[Any], Any] = lambda reply: reply,
        expected: Any = ANY_VALUE,
    ) -> None:
        """Calls `method` three times, so that the cache can answer, with the database first.

        Hive versions describe one object with different fields, so across versions only the result
        of `projection` is compared.
        """

        def call_method() -> Any:
            return self.to_python(getattr(self.client, method)(self.database, *arguments))

        label = f"{method}{arguments}"
        for _ in range(2):
            self.environment.transcript.observe(label, call_method, version_bound=True)
        self.environment.transcript.observe(label, lambda: projection(call_method()), expected)

    def expect_error(self, reason: str, method: str, *arguments: Any) -> None:
        def call_method() -> None:
            getattr(self.client, method)(self.database, *arguments)

        self.environment.transcript.observe_error(f"{method}{arguments}", call_method, reason)

    def create_list(self) -> Any:
        return self._jvm.java.util.ArrayList()

    def to_python(self, value: Any) -> Any:
        if isinstance(value, JavaList):
            return [self.to_python(item) for item in value]
        if isinstance(value, JavaMap):
            return {key: self.to_python(item) for key, item in value.items()}
        if not isinstance(value, JavaObject):
            return value
        thrift = self._jvm.org.apache.thrift
        serializer = thrift.TSerializer(thrift.protocol.TSimpleJSONProtocol.Factory())
        fields = json.loads(serializer.serialize(value), strict=False)
        return {name: field for name, field in fields.items() if name not in ROW_ID_FIELDS}


@contextmanager
def run_client(hive: str) -> Iterator[Callable[[Environment], AbstractContextManager[Java]]]:
    with run_jvm(testbed.get_java_home(hive), [testbed.get_classpath(hive)]) as jvm:

        @contextmanager
        def connect(environment: Environment) -> Iterator[Java]:
            java = Java(jvm, hive, environment)
            try:
                yield java
            finally:
                java.client.close()

        yield connect
