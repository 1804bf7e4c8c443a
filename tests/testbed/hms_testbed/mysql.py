"""A private MySQL or MariaDB server, copied from a cached template."""

import os
import re
import shutil
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import unescape

from . import cache, maven, ports, schema, tools
from .console import run_command
from .daemon import Daemon
from .releases import Release

FLAVORS = ("mysql", "mariadb")
DATABASE = "metastore"
USER = "hive"
PASSWORD = "hive"
# Used for MariaDB too: Hive before 4 does not recognize the product name of MariaDB's driver.
# Connector/J 9 supports only MySQL 8 and later.
DRIVER = "com.mysql:mysql-connector-j:8.4.0"
DRIVER_CLASS = "com.mysql.cj.jdbc.Driver"
# root has no password, so it connects only through a socket in a private directory.
ACCOUNT_STATEMENTS = [
    "DROP USER IF EXISTS root@'127.0.0.1', root@'::1'",
    f"CREATE DATABASE {DATABASE} CHARACTER SET latin1",
    f"CREATE USER {USER}@'{ports.LOOPBACK}' IDENTIFIED BY '{PASSWORD}'",
    f"GRANT ALL ON {DATABASE}.* TO {USER}@'{ports.LOOPBACK}'",
]
COMMON_FLAGS = [
    "--skip-name-resolve",
    "--skip-log-bin",
    "--max-connections=400",
    "--max-allowed-packet=1G",
    "--innodb-doublewrite=0",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--innodb-use-native-aio=0",
    "--innodb-file-per-table=0",
]
FLAVOR_FLAGS = {
    "mysql": ["--mysqlx=0"],
    # MySQL has the performance schema on by default. Tests find open transactions in it.
    "mariadb": ["--performance-schema=1", "--debug-no-sync"],
}
REPLICATION_FLAGS = {
    "mysql": ["--log-bin=binlog", "--gtid-mode=ON", "--enforce-gtid-consistency=ON"],
    "mariadb": ["--log-bin=binlog"],
}
REDO_LOG_FLAGS = {"mysql": "--innodb-redo-log-capacity", "mariadb": "--innodb-log-file-size"}
XML_ROW = re.compile(r"<row>(.*?)</row>", re.DOTALL)
XML_FIELD = re.compile(r'<field name="[^"]*"(?: xsi:nil="true" />|>([^<]*)</field>)')


class Server:
    def __init__(self, flavor: str, directory: Path, port: int) -> None:
        self.flavor = flavor
        self.port = port
        self.directory = directory / flavor
        self.data_directory = self.directory / "data"
        self.socket = self.directory / "socket"
        self.daemon = Daemon(directory, flavor)

    def create(self, release: Release) -> None:
        run_command(
            ["cp", "-R", build_template(self.flavor, release) / self.flavor, self.directory]
        )
        self.directory.chmod(0o700)

    def start(
        self, buffer_pool_size: str = "128M", redo_log_size: str = "16M", replication: bool = False
    ) -> None:
        self.daemon.start(
            [
                tools.find_mysql_programs(self.flavor).server,
                *self._get_flags(redo_log_size),
                *(REPLICATION_FLAGS[self.flavor] if replication else []),
                f"--bind-address={ports.LOOPBACK}",
                f"--port={self.port}",
                f"--socket={self.socket}",
                f"--pid-file={self.directory / 'pid'}",
                f"--innodb-buffer-pool-size={buffer_pool_size}",
            ],
            env=_get_environment(),
        )
        self.daemon.wait_until(lambda: "ready for connections" in self.daemon.log_file.read_text())

    def stop(self) -> None:
        self.daemon.stop(signal.SIGKILL)

    def execute(self, statements: Sequence[str], database: str = DATABASE) -> str:
        """Runs standard SQL, and returns the rows in the format of `postgres.Cluster.execute`."""
        client = tools.find_mysql_programs(self.flavor).client
        options = ["--no-defaults", "--xml", "--binary-mode", "--default-character-set=utf8mb4"]
        connection_options = ["--protocol=socket", f"--socket={self.socket}", "--user=root"]
        script = "".join(f"{sql}\n;\n" for sql in [schema.MYSQL_STANDARD_MODE, *statements])
        # XML is the only output format in which NULL differs from the string 'NULL'.
        output = run_command(
            [client, *options, *connection_options, database], script, env=_get_environment()
        )
        rows = ("|".join(XML_FIELD.findall(row)) for row in XML_ROW.findall(output))
        return "".join(unescape(row, {"&quot;": '"'}) + "\n" for row in rows)

    def initialize(self, statements: Sequence[str]) -> None:
        self.directory.mkdir(mode=0o700)
        options = {
            "mysql": ["--initialize-insecure"],
            "mariadb": ["--auth-root-authentication-method=normal", "--skip-test-db"],
        }
        initializer = tools.find_mysql_programs(self.flavor).initializer
        run_command(
            [initializer, *self._get_flags(), *options[self.flavor]], env=_get_environment()
        )
        try:
            self.start()
            self.execute(ACCOUNT_STATEMENTS, database="mysql")
            self.execute(statements)
        finally:
            self.daemon.stop(signal.SIGTERM)

    def _get_flags(self, redo_log_size: str = "16M") -> list[str]:
        return [
            "--no-defaults",
            *(["--user=root"] if os.geteuid() == 0 else []),
            f"--datadir={self.data_directory}",
            # At startup, a server deletes every temporary table in this directory, including those
            # of other servers.
            f"--tmpdir={self.directory}",
            f"{REDO_LOG_FLAGS[self.flavor]}={redo_log_size}",
            *COMMON_FLAGS,
            *FLAVOR_FLAGS[self.flavor],
        ]


def build_template(flavor: str, release: Release) -> Path:
    statements = schema.build_statements(release, "mysql")
    server_version = run_command(
        [tools.find_mysql_programs(flavor).server, "--no-defaults", "--version"]
    )

    def build(directory: Path) -> None:
        # Built outside the cache, whose path may be too long for a socket.
        with (
            tempfile.TemporaryDirectory(prefix="metafront-") as temporary_directory,
            ports.reserve_port() as port,
        ):
            server = Server(flavor, Path(temporary_directory), port)
            server.initialize(statements)
            shutil.copytree(server.data_directory, directory / flavor / "data")

    cache_key = (statements, server_version, ACCOUNT_STATEMENTS, COMMON_FLAGS, FLAVOR_FLAGS[flavor])
    return cache.get_or_build_entry(f"{flavor}-{release.version}", cache_key, build)


def fetch_driver() -> Path:
    [jar] = maven.fetch_artifacts("mysql-driver", [DRIVER])
    return jar


def format_url(port: int) -> str:
    options = "characterEncoding=UTF-8&sslMode=DISABLED&allowPublicKeyRetrieval=true"
    return f"jdbc:mysql://{ports.LOOPBACK}:{port}/{DATABASE}?{options}"


def _get_environment() -> dict[str, str]:
    """Omits the caller's MYSQL_* variables and login file, which could name another server."""
    return {"PATH": os.defpath, "LC_ALL": "C.UTF-8", "MYSQL_TEST_LOGIN_FILE": os.devnull}
