"""A private MIT Kerberos realm: its KDC, principals and keytabs."""

import os
import secrets
import signal
import socket
from pathlib import Path

from . import ports, tools
from .console import run_command
from .daemon import Daemon
from .state import Testbed

REALM = "METAFRONT.TEST"
HOST = "localhost"
SERVICES = ("hive", "metafront", "trino")
USERS = ("alice", "bob")
PRINCIPALS = {
    **{name: f"{name}/{HOST}@{REALM}" for name in SERVICES},
    **{name: f"{name}@{REALM}" for name in USERS},
}


class Realm:
    def __init__(self, testbed: Testbed) -> None:
        self.security = testbed.security
        self.directory = testbed.directory / "kerberos"
        self.client_config_file = self.directory / "krb5.conf"
        self.hosts_file = self.directory / "hosts"
        self.daemon = Daemon(testbed.directory, "kdc")

    def get_keytab_path(self, name: str) -> Path:
        return self.directory / f"{name}.keytab"

    def get_java_flags(self) -> list[str]:
        return [
            f"-Djava.security.krb5.conf={self.client_config_file}",
            f"-Djdk.net.hosts.file={self.hosts_file}",
        ]

    def describe(self) -> dict[str, object]:
        return {
            "realm": REALM,
            "host": HOST,
            "protection": self.security.protection,
            "krb5_conf": str(self.client_config_file),
            "java_flags": self.get_java_flags(),
            "principals": PRINCIPALS,
            "keytabs": {name: str(self.get_keytab_path(name)) for name in PRINCIPALS},
            "ticket_caches": {name: str(self._get_ticket_cache_path(name)) for name in USERS},
            "kdc_pid": self.daemon.get_pid(),
        }

    def start(self) -> None:
        self.directory.mkdir(mode=0o700)
        self._write_config_files()
        environment = {
            **os.environ,
            "KRB5_CONFIG": str(self.client_config_file),
            "KRB5_KDC_PROFILE": str(self.directory / "kdc.conf"),
        }
        program_directory = tools.provide_kerberos_sbin()
        create_arguments = ["create", "-s", "-W", "-P", secrets.token_hex()]
        run_command([program_directory / "kdb5_util", *create_arguments], env=environment)
        requests = "".join(
            f'addprinc -randkey {principal}\nktadd -k "{self.get_keytab_path(name)}" {principal}\n'
            for name, principal in PRINCIPALS.items()
        )
        run_command(
            [program_directory / "kadmin.local", "-p", "testbed"], requests, env=environment
        )
        self.daemon.start([program_directory / "krb5kdc", "-n"], env=environment)
        self.daemon.wait_until(lambda: ports.is_listening(self.security.kdc_port))
        for name in USERS:
            file_options = [
                "-k",
                "-t",
                str(self.get_keytab_path(name)),
                "-c",
                str(self._get_ticket_cache_path(name)),
            ]
            run_command(
                [program_directory.parent / "bin/kinit", *file_options, PRINCIPALS[name]],
                env=environment,
            )

    def stop(self) -> None:
        self.daemon.stop(signal.SIGKILL)

    def _get_ticket_cache_path(self, name: str) -> Path:
        return self.directory / f"{name}.ccache"

    def _write_config_files(self) -> None:
        address = f"{ports.LOOPBACK}:{self.security.kdc_port}"
        # Makes Java resolve _HOST to localhost, regardless of this machine's host name.
        self.hosts_file.write_text(f"{ports.LOOPBACK} {HOST} {socket.gethostname()}\n")
        self.client_config_file.write_text(f"""\
[libdefaults]
default_realm = {REALM}
udp_preference_limit = 1
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false

[realms]
{REALM} = {{
  kdc = {address}
}}
""")
        (self.directory / "kdc.conf").write_text(f"""\
[kdcdefaults]
kdc_listen = {address}
kdc_tcp_listen = {address}

[realms]
{REALM} = {{
  database_name = {self.directory}/principals
  key_stash_file = {self.directory}/stash
  max_life = {self.security.ticket_lifetime}s
  supported_enctypes = aes256-cts-hmac-sha1-96:normal aes128-cts-hmac-sha1-96:normal
}}

[logging]
kdc = STDERR
""")
