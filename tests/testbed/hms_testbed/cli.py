"""The command line."""

import os
import re
import signal
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from . import commands
from .console import TestbedError, print_progress
from .methods import SERVICE_JARS
from .reference_table import TableSpec
from .releases import RELEASES
from .state import COLLATIONS, Security


def main() -> int:
    options = _build_parser().parse_args()
    # PostgreSQL may run as another user, who has to read what is written here.
    os.umask(0o022)
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, lambda number, _frame: sys.exit(128 + number))
    try:
        options.command(options)
    except (TestbedError, OSError) as error:
        print_progress(f"error: {error}")
        return 1
    return 0


def _build_parser() -> ArgumentParser:
    parser = ArgumentParser(description="Runs real Hive Metastores on loopback.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(
        name: str, command: Callable[[Namespace], None], summary: str
    ) -> ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(command=command)
        return subparser

    _add_start_options(
        add_command("start", commands.start_testbed, "start a testbed and describe it in JSON")
    )

    stop = add_command("stop", commands.stop_testbed, "stop a testbed and remove its directory")
    stop.add_argument("dir", type=Path)
    stop.add_argument("--after-stdin", action="store_true", help=SUPPRESS)

    restart = add_command(
        "restart", commands.restart_members, "restart running or stopped members on their ports"
    )
    restart.add_argument("dir", type=Path)
    restart.add_argument("--member", type=int, help="zero-based member index (default: all)")

    _add_load_options(add_command("load", commands.load_table, "load the reference table"))

    sql = add_command("sql", commands.execute_sql, "run SQL on a testbed's database server")
    sql.add_argument("dir", type=Path)
    sql.add_argument("statement")

    methods = add_command(
        "methods", commands.describe_methods, "describe the Thrift service in JSON"
    )
    methods.add_argument("--hive", required=True, choices=SERVICE_JARS)

    classpath = add_command("classpath", commands.print_classpath, "print a release's class path")
    classpath.add_argument("--hive", required=True, choices=RELEASES)

    java = add_command(
        "java", commands.print_java_home, "print the JAVA_HOME for a release (default: for Spark)"
    )
    java.add_argument("--hive", choices=RELEASES)

    add_command(
        "python",
        commands.print_python_path,
        "print a Python interpreter with PySpark, pytest and the linters",
    )
    add_command(
        "iceberg", commands.print_iceberg_jar, "print the path of Iceberg's runtime jar for Spark"
    )
    add_command(
        "fetch", commands.fetch_dependencies, "fetch everything that the other commands need"
    )
    return parser


def _add_start_options(start: ArgumentParser) -> None:
    start.add_argument("--hive", required=True, choices=RELEASES)
    start.add_argument("--db", required=True, choices=COLLATIONS)
    start.add_argument(
        "--collation",
        choices=list(dict.fromkeys(name for names in COLLATIONS.values() for name in names)),
        help="default: C, or latin1_bin on MySQL and MariaDB",
    )
    start.add_argument(
        "--members", type=_parse_positive_integer, default=1, help="servers that share the database"
    )
    start.add_argument("--heap", default="4g", help="each member's maximum heap (default: 4g)")
    for option, file in {"--set": "hive-site.xml", "--core-set": "core-site.xml"}.items():
        start.add_argument(
            option,
            type=_parse_setting,
            action="extend",
            nargs="+",
            default=[],
            metavar="KEY=VALUE",
            help=f"add to {file}",
        )
    start.add_argument(
        "--protection",
        choices=["authentication", "integrity", "privacy"],
        default=Security.protection,
        help="hadoop.rpc.protection",
    )
    start.add_argument(
        "--ticket-lifetime",
        type=_parse_positive_integer,
        default=Security.ticket_lifetime,
        metavar="SECONDS",
    )
    start.add_argument("--token-store", choices=["memory", "db"], default=Security.token_store)
    switches = {
        "--kerberos": "start a KDC, and require Kerberos or a delegation token",
        "--tls": "require TLS",
        "--plain": "accept passwords through SASL PLAIN (Hive 4)",
        "--storage-authorization": "authorize by the modes of the warehouse's directories",
        "--filter-hook": "hide from bob the tables whose names start with secret (Hive 4)",
        "--audit": "log each call with its user",
        "--log": "write the notification log",
        "--replication": "configure the database for replicas: MySQL gets a binary log and GTIDs",
        "--plain-jdbc": "omit stringtype=unspecified from Hive 3.1's PostgreSQL URL",
        "--reference": "load the reference table, and give the database 1 GB of buffers",
        "--attached": "stay in the foreground; stop when standard input closes or on a signal",
    }
    for option, summary in switches.items():
        start.add_argument(option, action="store_true", help=summary)


def _add_load_options(load: ArgumentParser) -> None:
    default_spec = TableSpec()
    load.add_argument("dir", type=Path)
    load.add_argument(
        "--table", type=_parse_table_name, default=f"{default_spec.database}.{default_spec.table}"
    )
    load.add_argument("--days", type=_parse_positive_integer, default=default_spec.day_count)
    load.add_argument(
        "--countries", type=_parse_positive_integer, default=default_spec.country_count
    )
    load.add_argument("--columns", type=_parse_positive_integer, default=default_spec.column_count)
    load.add_argument(
        "--copies", type=_parse_positive_integer, help="make TABLE_0, TABLE_1 and so on"
    )


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _parse_setting(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not (key and separator):
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _parse_table_name(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(\w+)\.(\w+)", text.lower(), re.ASCII)
    if not match:
        raise ArgumentTypeError(f"{text!r} is not DATABASE.TABLE")
    return match[1], match[2]
