"""A one-node Trino server, with a new catalog for each run."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from hms_testbed import ports
from hms_testbed.console import get_log_tail
from spark_fixtures import LOOPBACK, testbed

from .. import installs
from ..environment import Environment
from ..transcript import ANY_VALUE

START_TIMEOUT_SECONDS = 300
JAVA_OPTIONS = ["-Xmx2g", "-XX:+UseG1GC", "-Djdk.attach.allowAttachSelf=true"]


class Trino:
    def __init__(self, connection: Any, environment: Environment) -> None:
        self.environment = environment
        self.schema = f"{environment.database}.{environment.database}"
        self._connection = connection

    def use_new_schema(self, connector: str, settings: dict[str, str]) -> None:
        """Creates a catalog and a schema, both named after the environment's database."""
        self.execute(
            format_create_catalog(
                self.environment.database, connector, self.environment.uri, settings
            )
        )
        self.sql(f"CREATE SCHEMA {self.schema}")
        self.execute(f"USE {self.schema}")

    def drop_database(self) -> None:
        self.execute(f"DROP SCHEMA {self.schema} CASCADE")

    def execute(self, statement: str) -> list[Any]:
        return list(self._connection.cursor().execute(statement).fetchall())

    def sql(self, statement: str, expected: Any = ANY_VALUE) -> None:
        observe = self.environment.transcript.observe
        observe(statement, lambda: sorted(self.execute(statement), key=repr), expected)

    def expect_error(self, statement: str, reason: str) -> None:
        self.environment.transcript.observe_error(
            statement, lambda: self.execute(statement), reason
        )


@contextmanager
def run_client() -> Iterator[Callable[[Environment], AbstractContextManager[Trino]]]:
    with run_server() as port:

        @contextmanager
        def connect(environment: Environment) -> Iterator[Trino]:
            with connect_to_server(port) as connection:
                yield Trino(connection, environment)

        yield connect


def connect_to_server(port: int) -> Any:
    import requests
    from trino import dbapi

    direct_session = requests.Session()
    direct_session.trust_env = False
    return dbapi.connect(host=LOOPBACK, port=port, user="analyst", http_session=direct_session)


def format_create_catalog(name: str, connector: str, uri: str, settings: dict[str, str]) -> str:
    settings = {"hive.metastore.uri": uri, **settings}
    properties = ", ".join(f"\"{key}\" = '{value}'" for key, value in settings.items())
    return f"CREATE CATALOG {name} USING {connector} WITH ({properties})"


@contextmanager
def run_server() -> Iterator[int]:
    trino_home = installs.install_trino()
    with (
        tempfile.TemporaryDirectory(prefix="metafront-trino-") as name,
        ports.reserve_port() as port,
    ):
        directory = Path(name)
        _write_config(directory, trino_home, port)
        java = [
            f"{testbed.get_java_home()}/bin/java",
            *JAVA_OPTIONS,
            f"-Djava.io.tmpdir={directory}",
        ]
        command = [
            *java,
            "-Dconfig=config",
            "-cp",
            f"{trino_home}/lib/*",
            "io.trino.server.TrinoServer",
        ]
        log_file = directory / "log"
        with log_file.open("w") as output:
            server = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + START_TIMEOUT_SECONDS
            while "SERVER STARTED" not in log_file.read_text():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(
                        f"Trino did not start:\n{get_log_tail(log_file.read_text())}"
                    )
                time.sleep(0.2)
            yield port
        finally:
            server.kill()
            server.wait()


def _write_config(directory: Path, trino_home: Path, port: int) -> None:
    (directory / "plugin").mkdir()
    for plugin in ("hive", "iceberg"):
        (directory / "plugin" / plugin).symlink_to(trino_home / "plugin" / plugin)
    settings = {
        "coordinator": "true",
        "node-scheduler.include-coordinator": "true",
        "node.environment": "test",
        "node.id": "only",
        "node.bind-ip": LOOPBACK,
        "node.internal-address": LOOPBACK,
        "http-server.http.port": port,
        "discovery.uri": f"http://{LOOPBACK}:{port}",
        "plugin.dir": directory / "plugin",
        "catalog.management": "dynamic",
        "catalog.store": "memory",
        "task.concurrency": 1,
    }
    (directory / "config").write_text(
        "".join(f"{key}={value}\n" for key, value in settings.items())
    )
