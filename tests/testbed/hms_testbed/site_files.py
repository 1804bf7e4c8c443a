"""Writes a testbed's hive-site.xml and core-site.xml."""

from pathlib import Path
from xml.etree import ElementTree

from . import derby, mysql, postgres, security
from .ports import LOOPBACK
from .state import Testbed

LOG_READER_USER = "metafront"


def get_directory(testbed: Testbed) -> Path:
    return testbed.directory / "conf"


def write_site_files(testbed: Testbed, config_directory: Path) -> None:
    config_directory.mkdir(exist_ok=True)
    core_settings = {f"hadoop.proxyuser.{LOG_READER_USER}.hosts": LOOPBACK} if testbed.log else {}
    core_settings |= security.build_core_settings(testbed)
    hive_settings = (
        _build_database_settings(testbed)
        | _build_server_settings(testbed)
        | security.build_hive_settings(testbed)
    )
    _write_xml(config_directory / "core-site.xml", {**core_settings, **testbed.core_overrides})
    _write_xml(config_directory / "hive-site.xml", {**hive_settings, **testbed.hive_overrides})


def describe_database(testbed: Testbed) -> dict[str, str]:
    """Returns the JDBC URL and the login with which the members connect."""
    settings = _build_database_settings(testbed)
    keys = {"url": "URL", "user": "UserName", "password": "Password"}
    return {
        name: settings.get(f"javax.jdo.option.Connection{key}", "") for name, key in keys.items()
    }


def _build_database_settings(testbed: Testbed) -> dict[str, str]:
    credentials = {}
    if testbed.db == "derby":
        url, driver = derby.format_url(testbed.directory), "org.apache.derby.jdbc.EmbeddedDriver"
        user = "APP"
    elif testbed.db in mysql.FLAVORS:
        url, driver, user = mysql.format_url(testbed.database_port), mysql.DRIVER_CLASS, mysql.USER
        credentials["javax.jdo.option.ConnectionPassword"] = mysql.PASSWORD
    else:
        url = f"jdbc:postgresql://{LOOPBACK}:{testbed.database_port}/{postgres.DATABASE}"
        driver, user = "org.postgresql.Driver", postgres.ROLE
        # Hive 3.1 binds dates in filters as strings. On Hive 4 this option breaks DROP.
        if testbed.release.major == 3 and not testbed.plain_jdbc:
            url += "?stringtype=unspecified"
    return {
        "javax.jdo.option.ConnectionURL": url,
        "javax.jdo.option.ConnectionDriverName": driver,
        "javax.jdo.option.ConnectionUserName": user,
        **credentials,
        "datanucleus.connectionPoolingType": "HikariCP",
    }


def _build_server_settings(testbed: Testbed) -> dict[str, str]:
    """Uses `hive.` names: the unprefixed ones take precedence, so `--set` works with either."""
    release = testbed.release
    settings = {"hive.metastore.warehouse.dir": f"file://{testbed.warehouse}"}
    if release.major == 2:
        # Otherwise every new directory costs several chmod processes.
        settings["hive.warehouse.subdir.inherit.perms"] = "false"
    else:
        # The default list names classes that only a full Hive installation has.
        settings["metastore.task.threads.always"] = (
            "org.apache.hadoop.hive.metastore.events.EventCleanerTask"
        )
        # CachedStore's size accounting reflects on JDK internals, which Java 17 forbids.
        settings["hive.metastore.cached.rawstore.max.cache.memory"] = "-1"
    if testbed.db == "derby":
        # Derby cannot compile one IN list of every partition, and the fallback takes minutes.
        settings["hive.metastore.direct.sql.batch.size"] = "1000"
    if release.major == 4:
        settings["hive.metastore.thrift.bind.host"] = LOOPBACK
    if release.series == "4.2":
        # The defaults name Iceberg classes that hive-exec lacks.
        settings["hive.compactor.table.optimizers"] = (
            "org.apache.hadoop.hive.ql.txn.compactor.AcidTableOptimizer"
        )
        settings["metastore.task.threads.remote"] = (
            "org.apache.hadoop.hive.metastore.txn.service.AcidHouseKeeperService"
        )
    if testbed.log:
        settings["hive.metastore.transactional.event.listeners"] = (
            "org.apache.hive.hcatalog.listener.DbNotificationListener"
        )
    return settings


def _write_xml(path: Path, settings: dict[str, str]) -> None:
    configuration = ElementTree.Element("configuration")
    for name, value in settings.items():
        setting = ElementTree.SubElement(configuration, "property")
        ElementTree.SubElement(setting, "name").text = name
        ElementTree.SubElement(setting, "value").text = value
    ElementTree.indent(configuration)
    ElementTree.ElementTree(configuration).write(path, encoding="utf-8")
