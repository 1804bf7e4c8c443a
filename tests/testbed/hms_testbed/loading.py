"""Loads the reference table into a running testbed."""

import signal
import time

from . import cloning, derby, members, mysql, reference_table, security
from .console import TestbedError, print_progress
from .postgres import Cluster
from .reference_table import TableSpec
from .state import Testbed


def load_table(testbed: Testbed, table_spec: TableSpec) -> None:
    running_members = [
        member for member in testbed.members if members.get_daemon(testbed, member).get_pid()
    ]
    if not running_members:
        raise TestbedError("load needs a running member: use restart first")
    print_progress(f"loading {table_spec.count_partitions():,} partitions")
    start_time = time.monotonic()
    # The location is in the metastore's normalized form, so that the clones match the seed.
    location = f"file:{testbed.warehouse}/{table_spec.database}.db"
    _create_seed(testbed, running_members[0], table_spec, location)
    statements = cloning.build_statements(table_spec, testbed.release.major, location)
    if testbed.db == "derby":
        _clone_on_derby(testbed, statements)
    else:
        clone_rows = _clone_on_mysql if testbed.db in mysql.FLAVORS else _clone_on_postgres
        clone_rows(testbed, statements)
        # CachedStore would not see the new rows until its next refresh.
        if testbed.get_override("metastore.rawstore.impl").endswith("CachedStore"):
            members.restart_members(testbed, running_members)
    print_progress(f"loaded in {time.monotonic() - start_time:.1f} s")


def _create_seed(testbed: Testbed, member: int, table_spec: TableSpec, location: str) -> None:
    if not security.requires_secure_transport(testbed):
        client = members.create_client(testbed, testbed.member_ports[member])
        reference_table.create_seed(client, table_spec, location)
        return
    # Only one process at a time can open Derby. `_clone_on_derby` restarts the member.
    if testbed.db == "derby":
        members.stop_members(testbed, testbed.members, signal.SIGTERM)
    try:
        with members.run_unsecured_server(testbed) as client:
            reference_table.create_seed(client, table_spec, location)
    except TestbedError:
        if testbed.db == "derby":
            members.start_members(testbed, testbed.members)
        raise


def _clone_on_postgres(testbed: Testbed, statements: list[str]) -> None:
    tables = ", ".join(f'"{table}"' for table in cloning.POPULATED_TABLES)
    Cluster(testbed.directory, testbed.database_port).execute(
        [
            # Skips the foreign key checks, which take longer than the inserts.
            "SET session_replication_role = replica",
            "SET work_mem = '256MB'",
            "SET jit = off",
            "BEGIN",
            *(sql.replace("CREATE TABLE", "CREATE TEMPORARY TABLE", 1) for sql in statements),
            "COMMIT",
            # Prevents autovacuum from running during a benchmark.
            f"VACUUM (ANALYZE) {tables}",
        ]
    )


def _clone_on_mysql(testbed: Testbed, statements: list[str]) -> None:
    tables = ", ".join(f'"{table}"' for table in cloning.POPULATED_TABLES)
    # Creating a table commits the transaction unless the table is temporary.
    temporary_statements = (
        sql.replace("CREATE TABLE", "CREATE TEMPORARY TABLE", 1) for sql in statements
    )
    mysql.Server(testbed.db, testbed.directory, testbed.database_port).execute(
        [
            "SET foreign_key_checks = 0",
            "BEGIN",
            *(sql.replace("WITH NO DATA", "LIMIT 0") for sql in temporary_statements),
            "COMMIT",
            f"ANALYZE TABLE {tables}",
        ]
    )


def _clone_on_derby(testbed: Testbed, statements: list[str]) -> None:
    tables = cloning.POPULATED_TABLES
    lock_statements = [f'LOCK TABLE "{table}" IN EXCLUSIVE MODE' for table in tables]
    analyze_statements = [
        f"CALL SYSCS_UTIL.SYSCS_UPDATE_STATISTICS('APP', '{table}', NULL)" for table in tables
    ]
    members.stop_members(testbed, testbed.members, signal.SIGTERM)
    try:
        derby.execute_statements(
            testbed.directory, testbed.release, [*lock_statements, *statements, *analyze_statements]
        )
    finally:
        members.start_members(testbed, testbed.members)
