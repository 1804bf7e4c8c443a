"""The metastore processes of a testbed."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from . import cache, derby, mysql, ports, security, site_files, thrift, tools
from .daemon import Daemon
from .kerberos import Realm
from .state import Testbed


def get_daemon(testbed: Testbed, member: int) -> Daemon:
    return Daemon(testbed.directory, f"member-{member}")


def get_loader_daemon(testbed: Testbed) -> Daemon:
    return Daemon(testbed.directory, "loader")


def create_client(testbed: Testbed, port: int) -> thrift.Client:
    return thrift.Client(
        port,
        framed=testbed.is_enabled("metastore.thrift.framed.transport.enabled"),
        compact=testbed.is_enabled("metastore.thrift.compact.protocol.enabled"),
    )


def start_members(testbed: Testbed, members: Sequence[int]) -> None:
    servers = [(get_daemon(testbed, member), testbed.member_ports[member]) for member in members]
    for process, port in servers:
        _launch_server(testbed, process, port, site_files.get_directory(testbed))
    for process, port in servers:
        _wait_until_serving(testbed, process, port)


@contextmanager
def run_unsecured_server(testbed: Testbed) -> Iterator[thrift.Client]:
    """Runs an extra server without SASL or TLS on the same database, and yields its client."""
    unsecured_testbed, process, config_directory = (
        security.disable_secure_transport(testbed),
        get_loader_daemon(testbed),
        testbed.directory / "loader",
    )
    site_files.write_site_files(unsecured_testbed, config_directory)
    with ports.reserve_port() as port:
        try:
            _launch_server(unsecured_testbed, process, port, config_directory)
            _wait_until_serving(unsecured_testbed, process, port)
            yield create_client(unsecured_testbed, port)
        finally:
            process.stop(signal.SIGTERM)


def stop_members(testbed: Testbed, members: Sequence[int], stop_signal: signal.Signals) -> None:
    for member in members:
        get_daemon(testbed, member).stop(stop_signal)


def restart_members(testbed: Testbed, members: Sequence[int]) -> None:
    stop_members(testbed, members, signal.SIGTERM)
    start_members(testbed, members)


def _launch_server(testbed: Testbed, process: Daemon, port: int, config_directory: Path) -> None:
    # Variables such as HIVE_CONF_DIR would take precedence over the testbed's settings.
    ignored_prefixes = ("HIVE_", "METASTORE_", "HADOOP_", "KRB5")
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(ignored_prefixes)
    }
    # The JVM encodes file names by the locale, and partition values can be non-ASCII.
    environment["LC_ALL"] = "C.UTF-8"
    process.start(
        [*_build_java_command(testbed, config_directory), "-p", str(port)], env=environment
    )


def _build_java_command(testbed: Testbed, config_directory: Path) -> list[str]:
    release = testbed.release
    classpath = [
        config_directory,
        tools.compile_helper_classes(),
        *security.compile_plugins(testbed),
        *release.fetch_classpath(),
        *([mysql.fetch_driver()] if testbed.db in mysql.FLAVORS else []),
    ]
    return [
        str(tools.provide_java_home(release.java) / "bin/java"),
        f"-Xmx{testbed.heap}",
        "-XX:+ExitOnOutOfMemoryError",
        "-XX:-UsePerfData",
        "--add-opens=java.base/java.net=ALL-UNNAMED",
        "-Djava.net.preferIPv4Stack=true",
        f"-Djava.io.tmpdir={testbed.directory}",
        f"-Dlog4j.configurationFile={cache.RESOURCES / 'log4j2.properties'}",
        *(["-Dtestbed.audit=info"] if testbed.security.audit else []),
        *(Realm(testbed).get_java_flags() if testbed.security.kerberos else []),
        derby.PAGE_CACHE_FLAG,
        "-cp",
        os.pathsep.join(map(str, classpath)),
        "LoopbackMetastore",
    ]


def _wait_until_serving(testbed: Testbed, process: Daemon, port: int) -> None:
    process.wait_until(partial(ports.is_listening, port))
    if security.requires_secure_transport(testbed):
        return
    try:
        create_client(testbed, port).call("get_all_databases", {})
    except (OSError, thrift.CallError) as error:
        raise process.build_error(f"listens on port {port} but failed a call ({error})") from error
