"""pyiceberg's Hive catalog, which has a Thrift client of its own."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ..environment import Environment


class PyIceberg:
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.catalog = self.connect(environment.uri)

    def connect(self, uri: str) -> Any:
        from pyiceberg.catalog.hive import HiveCatalog

        return HiveCatalog("hive", uri=uri, warehouse=self.environment.metastore.warehouse)

    def drop_database(self) -> None:
        self.catalog.drop_namespace(self.environment.database)


@contextmanager
def run_client() -> Iterator[Callable[[Environment], AbstractContextManager[PyIceberg]]]:
    yield lambda environment: nullcontext(PyIceberg(environment))
