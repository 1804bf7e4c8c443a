"""A private PostgreSQL cluster, copied from a cached template."""

import os
import pwd
import shutil
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import cache, ports, schema, tools
from .console import TestbedError, print_progress, run_command
from .daemon import Daemon
from .releases import Release

DATABASE = "metastore"
ROLE = "hive"
SUPERUSER = "postgres"
EN_US = "en_US.UTF-8"
# The superuser can run programs, so it connects only through a socket in a private directory.
ACCESS_RULES = f"local all all trust\nhost {DATABASE} {ROLE} {ports.LOOPBACK}/32 trust\n"
SETTINGS = {
    "listen_addresses": ports.LOOPBACK,
    "max_connections": "400",
    "fsync": "off",
    "synchronous_commit": "off",
    "full_page_writes": "off",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "max_wal_size": "2GB",
    # Keeps shared memory in the data directory, where a killed server cannot leak it.
    "dynamic_shared_memory_type": "mmap",
}
REPLICATION_SETTINGS = {"wal_level": "replica", "max_wal_senders": "2"}


class Cluster:
    def __init__(self, directory: Path, port: int) -> None:
        self.testbed_directory = directory
        self.directory = directory / "postgres"
        self.data_directory = self.directory / "data"
        self.port = port
        self.daemon = Daemon(directory, "postgres")

    def create(self, release: Release, collation: str) -> None:
        run_command(["cp", "-R", build_template(release, collation) / "postgres", self.directory])
        self._transfer_ownership()

    def start(self, shared_buffers: str = "128MB", replication: bool = False) -> None:
        settings = {
            **SETTINGS,
            **(REPLICATION_SETTINGS if replication else {}),
            "port": str(self.port),
            "shared_buffers": shared_buffers,
            "unix_socket_directories": str(self.data_directory),
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        self.daemon.start(
            [tools.provide_postgres_bin() / "postgres", "-D", self.data_directory, *flags],
            **self._get_process_options(),
        )
        self.daemon.wait_until(self._is_ready)

    def stop(self) -> None:
        self.daemon.stop(signal.SIGQUIT)

    def execute(self, statements: Sequence[str], database: str = DATABASE) -> str:
        """Returns one line for each row, with `|` between columns."""
        output_options = [
            "--no-psqlrc",
            "--quiet",
            "--no-align",
            "--tuples-only",
            "--set=ON_ERROR_STOP=1",
        ]
        connection_options = [
            f"--host={self.data_directory}",
            f"--port={self.port}",
            f"--username={SUPERUSER}",
        ]
        script = "".join(f"{statement}\n;\n" for statement in statements)
        psql = tools.provide_postgres_bin() / "psql"
        return run_command(
            [psql, *output_options, *connection_options, database], script, env=_get_environment()
        )

    def initialize(self, statements: Sequence[str], collation: str) -> None:
        self.directory.mkdir()
        locale_options = self._prepare_locale(collation)
        self._transfer_ownership()
        options = ["--no-sync", "--encoding=UTF8", f"--username={SUPERUSER}", *locale_options]
        run_command(
            [tools.provide_postgres_bin() / "initdb", *options, self.data_directory],
            cwd=self.directory,
            **self._get_process_options(),
        )
        (self.data_directory / "pg_hba.conf").write_text(ACCESS_RULES)
        try:
            self.start()
            role_statements = [
                f"CREATE ROLE {ROLE} LOGIN",
                f"CREATE DATABASE {DATABASE} OWNER {ROLE}",
            ]
            self.execute(role_statements, database="postgres")
            self.execute([f"SET ROLE {ROLE}", *statements])
        finally:
            self.daemon.stop(signal.SIGINT)

    def _prepare_locale(self, collation: str) -> list[str]:
        if collation == "C":
            return ["--locale=C"]
        locale_directory = self.directory / "locales"
        locale_directory.mkdir()
        try:
            run_command(
                ["localedef", "--inputfile=en_US", "--charmap=UTF-8", locale_directory / EN_US]
            )
        except TestbedError, FileNotFoundError:
            print_progress("localedef failed to build en_US: falling back to the ICU collation")
            return ["--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        return [f"--locale={EN_US}", "--lc-messages=C"]

    def _is_ready(self) -> bool:
        try:
            return "ready" in (self.data_directory / "postmaster.pid").read_text().split()
        except FileNotFoundError:
            return False

    def _transfer_ownership(self) -> None:
        if os.geteuid() != 0:
            return
        for required_directory in (self.testbed_directory, tools.provide_postgres_bin()):
            if not cache.is_world_traversable(required_directory):
                raise TestbedError(
                    f"PostgreSQL must run as 'nobody', who cannot access {required_directory}"
                )
        run_command(["chown", "-R", "nobody", self.directory])

    def _get_process_options(self) -> dict[str, Any]:
        """Returns the `subprocess` options for a server program, which refuses to run as root."""
        options: dict[str, Any] = {
            "env": {**_get_environment(), "LOCPATH": str(self.directory / "locales")}
        }
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            options.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
        return options


def build_template(release: Release, collation: str) -> Path:
    statements = schema.build_statements(release, "postgres")
    server_version = run_command([tools.provide_postgres_bin() / "postgres", "--version"])

    def build(directory: Path) -> None:
        # Built outside the cache, which 'nobody' may be unable to access.
        with (
            tempfile.TemporaryDirectory(prefix="metafront-") as temporary_directory,
            ports.reserve_port() as port,
        ):
            Path(temporary_directory).chmod(0o755)
            cluster = Cluster(Path(temporary_directory), port)
            cluster.initialize(statements, collation)
            shutil.copytree(cluster.directory, directory / "postgres")

    cache_key = (statements, server_version, ACCESS_RULES)
    return cache.get_or_build_entry(f"postgres-{release.version}-{collation}", cache_key, build)


def _get_environment() -> dict[str, str]:
    """Omits the caller's PG* variables, which could name another server."""
    return {"PATH": os.defpath, "LC_ALL": "C", "PGCLIENTENCODING": "UTF8"}
