"""Starts and stops a whole testbed."""

import json
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from . import certificates, derby, members, mysql, schema, security, site_files
from .console import print_progress
from .kerberos import Realm
from .postgres import Cluster
from .state import Testbed


def start_testbed(testbed: Testbed) -> None:
    testbed.warehouse.mkdir()
    if testbed.security.storage_authorization:
        testbed.warehouse.chmod(0o775)
    if testbed.security.kerberos:
        Realm(testbed).start()
    if testbed.security.tls:
        certificates.create_certificates(testbed)
    site_files.write_site_files(testbed, site_files.get_directory(testbed))
    if testbed.db == "derby":
        derby.create_database(testbed.directory, testbed.release)
    elif testbed.db in mysql.FLAVORS:
        _start_mysql(testbed)
    else:
        cluster = Cluster(testbed.directory, testbed.database_port)
        cluster.create(testbed.release, testbed.collation)
        cluster.start("1GB" if testbed.reference else "128MB", testbed.replication)
    print_progress(
        f"starting Hive {testbed.release.version} on {testbed.db} in {testbed.directory}"
    )
    # The first member creates the default database and roles, which the others would race for.
    members.start_members(testbed, testbed.members[:1])
    members.start_members(testbed, testbed.members[1:])


def _start_mysql(testbed: Testbed) -> None:
    server = mysql.Server(testbed.db, testbed.directory, testbed.database_port)
    server.create(testbed.release)
    if testbed.reference:
        server.start(buffer_pool_size="1G", redo_log_size="512M", replication=testbed.replication)
    else:
        server.start(replication=testbed.replication)
    if testbed.collation.startswith("utf8"):
        server.execute(schema.build_utf8_conversion(testbed.release, testbed.collation))


def get_database_server(testbed: Testbed) -> Cluster | mysql.Server:
    if testbed.db in mysql.FLAVORS:
        return mysql.Server(testbed.db, testbed.directory, testbed.database_port)
    return Cluster(testbed.directory, testbed.database_port)


def stop_testbed(testbed: Testbed) -> None:
    members.stop_members(testbed, testbed.members, signal.SIGKILL)
    members.get_loader_daemon(testbed).stop(signal.SIGKILL)
    get_database_server(testbed).stop()
    Realm(testbed).stop()
    shutil.rmtree(testbed.directory, ignore_errors=True)


def format_summary(testbed: Testbed) -> str:
    return json.dumps(
        {
            "dir": str(testbed.directory),
            "uris": [f"thrift://127.0.0.1:{port}" for port in testbed.member_ports],
            "warehouse": f"file://{testbed.warehouse}",
            "pids": [members.get_daemon(testbed, member).get_pid() for member in testbed.members],
            "hive": testbed.release.version,
            "database": site_files.describe_database(testbed),
            **security.describe_security(testbed),
        }
    )


@contextmanager
def stop_on_exit(testbed: Testbed) -> Iterator[None]:
    """Delegates the shutdown to a second process, so that it happens even after a SIGKILL."""
    command = [sys.executable, sys.argv[0], "stop", "--after-stdin", str(testbed.directory)]
    cleanup_process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    )
    try:
        yield
    finally:
        cleanup_process.communicate()
