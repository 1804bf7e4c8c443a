"""Real metastores, through the testbed script."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import REPOSITORY

COMMAND = [sys.executable, str(REPOSITORY / "tests/testbed/testbed")]


@dataclass(frozen=True)
class Metastore:
    directory: str
    uri: str
    warehouse: str
    hive: str
    kerberos: dict[str, Any]
    """The realm as the testbed describes it. Empty without `--kerberos`."""

    def load_table(self, *options: str) -> None:
        """Loads a table with the reference table's layout. `options` go to `testbed load`."""
        _run_testbed("load", self.directory, *options)

    def sql(self, statement: str) -> list[list[str]]:
        return [
            row.split("|") for row in _run_testbed("sql", self.directory, statement).splitlines()
        ]


@contextmanager
def run_metastore(*options: str, hive: str = "3.1", db: str = "postgres") -> Iterator[Metastore]:
    """Runs a metastore. `options` go to `testbed start`."""
    command = [*COMMAND, "start", "--attached", "--hive", hive, "--db", db, *options]
    # Leaving the block closes the testbed's standard input, which stops it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        line = process.stdout.readline()
        if not line:
            raise RuntimeError("the testbed did not start: see its output on standard error")
        summary = json.loads(line)
        uris, kerberos = ",".join(summary["uris"]), summary.get("kerberos", {})
        yield Metastore(summary["dir"], uris, summary["warehouse"], summary["hive"], kerberos)


def get_java_home(hive: str | None = None) -> str:
    """Returns the JAVA_HOME for release `hive`, or for Spark if it is None."""
    return _run_testbed("java", *(["--hive", hive] if hive else [])).strip()


def get_classpath(hive: str) -> str:
    return _run_testbed("classpath", "--hive", hive).strip()


def get_iceberg_jar() -> str:
    return _run_testbed("iceberg").strip()


def _run_testbed(*arguments: str) -> str:
    return subprocess.check_output([*COMMAND, *arguments], text=True)
