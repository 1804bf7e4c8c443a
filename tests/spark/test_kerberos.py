"""Spark on a Kerberized cluster: with a keytab, and then with only a token, as in cluster mode."""

import json
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import pytest

from spark_fixtures import LOOPBACK
from spark_fixtures.driver import run_driver

CONFIG_TEMPLATE = """
log.audit = "{directory}/audit.jsonl"

[clients.kerberos]
principal = "{principals[hive]}"
keytab = "{keytabs[hive]}"
replay_cache = "{directory}/replay_cache"

[upstream.kerberos]
service_principal = "{principals[hive]}"
principal = "{principals[metafront]}"
keytab = "{keytabs[metafront]}"
"""


@pytest.fixture(scope="module")
def metastore_options():
    return ["--kerberos", "--log", "--audit"]


@pytest.fixture
def proxy_options(metastore, tmp_path, monkeypatch):
    monkeypatch.setenv("KRB5_CONFIG", metastore.kerberos["krb5_conf"])
    monkeypatch.setenv("KRB5CCNAME", str(tmp_path / "no_tickets"))
    config_file = tmp_path / "metafront.toml"
    config_file.write_text(CONFIG_TEMPLATE.format(directory=tmp_path, **metastore.kerberos))
    # Under CPU load, a read is forwarded if its wait for the notification log times out.
    return ["--config", str(config_file), "--max-staleness", "10m"]


def test_spark_authenticates_as_its_user_with_keytab_and_with_token(metastore, proxy, tmp_path):
    alice = metastore.kerberos["principals"]["alice"]
    uri = proxy.uri.replace(LOOPBACK, metastore.kerberos["host"])
    token_file = tmp_path / "tokens"

    for application in (run_with_keytab, run_with_token):
        # A JVM has one login, and PySpark starts only one JVM for a process.
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            query_results = executor.submit(application, metastore, uri, token_file).result()
        assert query_results == [[(2, "b")]] * 2

    metastore_log = Path(metastore.directory, "member-0.log").read_text()
    creators = re.findall(r"ugi=(\S+).*create_table.*?(by_\w+)", metastore_log)
    assert set(creators) == {(alice, "by_keytab"), (alice, "by_token")}

    # The audit log is complete once the proxy has stopped.
    proxy.process.terminate()
    assert proxy.process.wait() == 0
    calls = [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]
    assert {call["user"] for call in calls} == {alice}
    assert "get_delegation_token" in {call["method"] for call in calls}
    for login, table in (("kerberos", "default.by_keytab"), ("token", "default.by_token")):
        table_calls = [call for call in calls if table in call["objects"]]
        assert {call["login"] for call in table_calls} == {login}
        hit_methods = {call["method"] for call in table_calls if call["outcome"] == "hit"}
        assert hit_methods >= {"get_table", "get_partitions_by_filter"}


def run_with_keytab(metastore, uri, token_file):
    """Also saves the token that Spark would pass to a driver on the cluster."""
    login = {
        "spark.kerberos.principal": metastore.kerberos["principals"]["alice"],
        "spark.kerberos.keytab": metastore.kerberos["keytabs"]["alice"],
    }
    with open_secured_session(metastore, uri, settings=login) as session:
        apache, context = session.spark._jvm.org.apache, session.spark.sparkContext._jsc
        hadoop, credentials = context.hadoopConfiguration(), apache.hadoop.security.Credentials()
        provider = apache.spark.sql.hive.security.HiveDelegationTokenProvider()
        provider.obtainDelegationTokens(hadoop, context.getConf(), credentials)
        credentials.writeTokenStorageFile(apache.hadoop.fs.Path(token_file.as_uri()), hadoop)
        return write_and_read_twice(session, "by_keytab")


def run_with_token(metastore, uri, token_file):
    with open_secured_session(
        metastore, uri, flags=[f"-Dhadoop.token.files={token_file}"]
    ) as session:
        return write_and_read_twice(session, "by_token")


@contextmanager
def open_secured_session(metastore, uri, flags=(), settings=()):
    fast_startup_flags = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    java_options = " ".join([*fast_startup_flags, *metastore.kerberos["java_flags"], *flags])
    overrides = {
        "spark.driver.extraClassPath": f"{metastore.directory}/conf",
        "spark.hadoop.hive.metastore.uris": uri,
        **dict(settings),
    }
    with run_driver("1g", java_options, overrides) as driver:
        yield driver.connect(uri, metastore.warehouse)


def write_and_read_twice(session, table):
    session.sql(f"CREATE TABLE {table} (id INT, shelf STRING) USING csv PARTITIONED BY (shelf)")
    session.sql(f"INSERT INTO {table} VALUES (1, 'a'), (2, 'b')")
    return [session.sql(f"SELECT * FROM {table} WHERE shelf = 'b'") for _ in range(2)]
