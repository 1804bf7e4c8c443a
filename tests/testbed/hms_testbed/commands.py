"""One function for each command. Results go to standard output."""

import os
import sys
import tempfile
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from . import derby, iceberg, lifecycle, loading, members, methods, mysql, ports, postgres, tools
from .console import TestbedError
from .reference_table import TableSpec
from .releases import RELEASES
from .state import COLLATIONS, Security, Testbed


def start_testbed(options: Namespace) -> None:
    _validate_start_options(options)
    with ExitStack() as exit_stack:
        with ExitStack() as reservations:
            free_ports = [
                reservations.enter_context(ports.reserve_port()) for _ in range(options.members + 2)
            ]
            testbed = _create_testbed(
                options, free_ports[0], free_ports[1], member_ports=free_ports[2:]
            )
            if options.attached:
                exit_stack.enter_context(lifecycle.stop_on_exit(testbed))
            try:
                lifecycle.start_testbed(testbed)
                if options.reference:
                    loading.load_table(testbed, TableSpec())
                print(lifecycle.format_summary(testbed), flush=True)
            except BaseException:
                lifecycle.stop_testbed(testbed)
                raise
        if options.attached:
            sys.stdin.buffer.read()


def _validate_start_options(options: Namespace) -> None:
    release = RELEASES[options.hive]
    if options.db == "derby" and options.members > 1:
        raise TestbedError(
            f"--db derby is embedded and supports one member, not --members {options.members}"
        )
    if options.collation not in (None, *COLLATIONS[options.db]):
        raise TestbedError(
            f"--collation {options.collation} is not available with --db {options.db}: "
            f"use {' or '.join(COLLATIONS[options.db])}"
        )
    if options.log and not release.has_listener:
        raise TestbedError(
            f"--log is not available on Hive {release.version}, whose notification listener "
            "cannot be fetched: use 2.3, 3.1 or 4.2"
        )
    for option in ("plain", "filter_hook"):
        if getattr(options, option) and release.major < 4:
            raise TestbedError(f"--{option.replace('_', '-')} needs Hive 4")
    for option in ("protection", "ticket_lifetime", "token_store"):
        if getattr(options, option) != getattr(Security, option) and not options.kerberos:
            raise TestbedError(f"--{option.replace('_', '-')} needs --kerberos")


def _create_testbed(
    options: Namespace, database_port: int, kdc_port: int, member_ports: list[int]
) -> Testbed:
    directory = Path(tempfile.mkdtemp(prefix="metafront-")).resolve()
    # PostgreSQL may run as another user, and storage-based authorization reads these modes.
    directory.chmod(0o755)
    testbed = Testbed(
        directory=directory,
        hive=options.hive,
        db=options.db,
        collation=options.collation or COLLATIONS[options.db][0],
        log=options.log,
        replication=options.replication,
        plain_jdbc=options.plain_jdbc,
        reference=options.reference,
        heap=options.heap,
        hive_overrides=dict(options.set),
        core_overrides=dict(options.core_set),
        member_ports=member_ports,
        database_port=database_port,
        security=Security(
            kerberos=options.kerberos,
            kdc_port=kdc_port,
            protection=options.protection,
            ticket_lifetime=options.ticket_lifetime,
            token_store=options.token_store,
            tls=options.tls,
            plain=options.plain,
            storage_authorization=options.storage_authorization,
            filter_hook=options.filter_hook,
            audit=options.audit,
        ),
    )
    testbed.save()
    return testbed


def stop_testbed(options: Namespace) -> None:
    if options.after_stdin:
        sys.stdin.buffer.read()
        if not options.dir.exists():
            return
    lifecycle.stop_testbed(Testbed.open(options.dir))


def restart_members(options: Namespace) -> None:
    testbed = Testbed.open(options.dir)
    if options.member is not None and options.member not in testbed.members:
        raise TestbedError(
            f"--member must be from 0 to {testbed.members[-1]}, not {options.member}"
        )
    members.restart_members(
        testbed, testbed.members if options.member is None else [options.member]
    )
    print(lifecycle.format_summary(testbed))


def load_table(options: Namespace) -> None:
    testbed = Testbed.open(options.dir)
    database, table = options.table
    table_spec = TableSpec(
        database, table, options.days, options.countries, options.columns, options.copies
    )
    loading.load_table(testbed, table_spec)
    print(lifecycle.format_summary(testbed))


def execute_sql(options: Namespace) -> None:
    testbed = Testbed.open(options.dir)
    if testbed.db == "derby":
        raise TestbedError("sql needs a database server, and --db derby is embedded")
    rows = lifecycle.get_database_server(testbed).execute([options.statement])
    sys.stdout.buffer.write(rows.encode())


def describe_methods(options: Namespace) -> None:
    print(methods.describe_service(options.hive))


def print_classpath(options: Namespace) -> None:
    print(os.pathsep.join(map(str, RELEASES[options.hive].fetch_classpath())))


def print_python_path(_options: Namespace) -> None:
    print(tools.provide_python_environment() / "bin/python")


def print_java_home(options: Namespace) -> None:
    print(
        tools.provide_java_home(RELEASES[options.hive].java if options.hive else tools.DEFAULT_JAVA)
    )


def print_iceberg_jar(_options: Namespace) -> None:
    print(iceberg.fetch_runtime_jar())


def fetch_dependencies(_options: Namespace) -> None:
    tools.provide_python_environment()
    tools.provide_kerberos_sbin()
    iceberg.fetch_runtime_jar()
    for release in RELEASES.values():
        derby.build_template(release)
        postgres.build_template(release, "C")
    # The templates of the other releases need no download, so they are built on first use.
    mysql.build_template("mysql", RELEASES["3.1"])
    mysql.fetch_driver()
    for hive in methods.SERVICE_JARS:
        methods.describe_service(hive)
