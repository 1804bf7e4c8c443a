"""The settings and server plugins for authentication, TLS and authorization."""

import grp
import os
from dataclasses import replace
from pathlib import Path

from . import cache, certificates, kerberos, tools
from .console import run_command
from .ports import LOOPBACK
from .state import Testbed

PROXY_USERS = ("metafront", "trino")
PASSWORDS = {name: f"{name}-password" for name in (*kerberos.USERS, "metafront")}
SECURITY_PACKAGE = "org.apache.hadoop.hive.ql.security"


def requires_secure_transport(testbed: Testbed) -> bool:
    """Whether the members require SASL or TLS, which the testbed's client does not support."""
    security = testbed.security
    is_set_by_override = any(
        map(testbed.is_enabled, ("metastore.sasl.enabled", "metastore.use.SSL"))
    )
    return security.kerberos or security.tls or security.plain or is_set_by_override


def disable_secure_transport(testbed: Testbed) -> Testbed:
    """Returns a copy of `testbed` with SASL and TLS disabled."""
    overrides = {"sasl.enabled": "false", "use.SSL": "false", "authentication": "NOSASL"}
    prefix = "hive.metastore." if testbed.release.major == 2 else "metastore."
    return replace(
        testbed,
        security=replace(testbed.security, kerberos=False, tls=False, plain=False),
        hive_overrides={
            **testbed.hive_overrides,
            **{prefix + key: overrides[key] for key in overrides},
        },
        core_overrides={**testbed.core_overrides, "hadoop.security.authentication": "simple"},
    )


def describe_security(testbed: Testbed) -> dict[str, object]:
    description: dict[str, object] = {}
    if testbed.security.kerberos:
        description["kerberos"] = kerberos.Realm(testbed).describe()
    if testbed.security.tls:
        description["tls"] = certificates.describe_certificates(testbed)
    if testbed.security.plain:
        description["passwords"] = PASSWORDS
    return description


def build_core_settings(testbed: Testbed) -> dict[str, str]:
    security, settings = testbed.security, {}
    if security.kerberos:
        settings["hadoop.security.authentication"] = "kerberos"
        settings["hadoop.rpc.protection"] = security.protection
        for user in PROXY_USERS:
            settings[f"hadoop.proxyuser.{user}.hosts"] = LOOPBACK
            settings[f"hadoop.proxyuser.{user}.users"] = "*"
    if security.storage_authorization:
        settings["fs.permissions.umask-mode"] = "002"
    if security.kerberos or security.plain or security.storage_authorization:
        # The users have no OS accounts, so only a group can give them access to the files.
        group = grp.getgrgid(testbed.warehouse.stat().st_gid).gr_name
        settings["hadoop.user.group.static.mapping.overrides"] = (
            f"alice={group};hive={group};metafront={group};bob=guests;trino=guests"
        )
    return settings


def build_hive_settings(testbed: Testbed) -> dict[str, str]:
    security, settings = testbed.security, {}
    if security.kerberos:
        settings["hive.metastore.sasl.enabled"] = "true"
        settings["hive.metastore.kerberos.principal"] = f"hive/_HOST@{kerberos.REALM}"
        settings["hive.metastore.kerberos.keytab.file"] = str(
            kerberos.Realm(testbed).get_keytab_path("hive")
        )
    if security.token_store == "db":
        settings["hive.cluster.delegation.token.store.class"] = (
            "org.apache.hadoop.hive.thrift.DBTokenStore"
        )
    if security.tls:
        settings["hive.metastore.use.SSL"] = "true"
        settings["hive.metastore.keystore.path"] = certificates.describe_certificates(testbed)[
            "server_jks"
        ]
        settings["hive.metastore.keystore.password"] = certificates.PASSWORD
    if security.plain:
        settings["hive.metastore.authentication"] = "CUSTOM"
        settings["hive.metastore.custom.authentication.class"] = "FixedPasswords"
        settings["hive.metastore.execute.setugi"] = "false"
    if security.storage_authorization:
        settings["hive.metastore.pre.event.listeners"] = (
            f"{SECURITY_PACKAGE}.authorization.AuthorizationPreEventListener"
        )
        settings["hive.security.metastore.authorization.manager"] = (
            f"{SECURITY_PACKAGE}.authorization.StorageBasedAuthorizationProvider"
        )
        settings["hive.security.metastore.authenticator.manager"] = (
            f"{SECURITY_PACKAGE}.HadoopDefaultMetastoreAuthenticator"
        )
    if security.filter_hook:
        settings["hive.metastore.server.filter.enabled"] = "true"
        settings["hive.metastore.filter.hook"] = "HidingFilterHook"
    return settings


def compile_plugins(testbed: Testbed) -> list[Path]:
    """Returns the class path entries of the plugins in `resources`, if any is in use."""
    if not (testbed.security.plain or testbed.security.filter_hook):
        return []
    release = testbed.release
    sources = sorted((cache.RESOURCES / "plugins").glob("*.java"))

    def build(directory: Path) -> None:
        classpath = os.pathsep.join(map(str, release.fetch_classpath()))
        javac = tools.provide_java_home(release.java) / "bin/javac"
        run_command([javac, "-proc:none", "-cp", classpath, "-d", directory, *sources])

    cache_key = [source.read_text() for source in sources]
    return [cache.get_or_build_entry(f"plugins-{release.version}", cache_key, build)]
