"""An embedded Derby database, copied from a cached template."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from . import cache, schema, tools
from .console import run_command
from .releases import Release

# The default of 1,000 pages makes a large table many times slower to load and to list.
PAGE_CACHE_FLAG = "-Dderby.storage.pageCacheSize=100000"


def format_url(directory: Path) -> str:
    return f"jdbc:derby:{directory / 'derby'}"


def create_database(directory: Path, release: Release) -> None:
    shutil.copytree(build_template(release) / "derby", directory / "derby")


def build_template(release: Release) -> Path:
    statements = schema.build_statements(release, "derby")
    return cache.get_or_build_entry(
        f"derby-{release.version}",
        (statements, [jar.name for jar in _list_jars(release)]),
        lambda directory: execute_statements(directory, release, statements),
    )


def execute_statements(directory: Path, release: Release, statements: Sequence[str]) -> None:
    """Runs one transaction. No metastore may have the database open."""
    classpath = os.pathsep.join(map(str, [tools.compile_helper_classes(), *_list_jars(release)]))
    java = tools.provide_java_home(release.java) / "bin/java"
    flags = [PAGE_CACHE_FLAG, "-Dderby.system.durability=test", "-XX:+UseParallelGC"]
    command = [str(java), *flags, "-cp", classpath, "RunDerbyScript", format_url(directory)]
    run_command(command, "\0".join(statements), cwd=directory)


def _list_jars(release: Release) -> list[Path]:
    return [jar for jar in release.fetch_classpath() if jar.name.startswith("derby")]
