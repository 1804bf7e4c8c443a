"""Compares the alert rules, the dashboard and the manual with the metrics of real proxies."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from operations_fixtures import CONF_DIRECTORY, queries
from operations_fixtures.tools import run_promtool
from operations_fixtures.traffic import (
    EVENTS_TABLE_ARGUMENTS,
    connect_to_proxy,
    fetch_admin_page,
    send_call,
)

from spark_fixtures import REPOSITORY
from spark_fixtures.metrics import Metrics
from spark_fixtures.proxy import find_binary, run_proxy

CONFIG_TEMPLATE = """
upstream.wait = "100ms"
cache.verify = 1.0
cache.rules = [{{ match = "default", cache = false }}]
limits.idle_timeout = "1s"
log.audit = "{directory}/audit.jsonl"
"""


@pytest.fixture(scope="module")
def metrics_pages(metastore, tmp_path_factory):
    """The /metrics pages of two proxies that have emitted every series that a query uses."""
    directory = tmp_path_factory.mktemp("monitoring")
    config_file = directory / "metafront.toml"
    config_file.write_text(CONFIG_TEMPLATE.format(directory=directory))
    with (
        run_proxy(metastore.uri) as inner,
        run_proxy(inner.uri, "--config", str(config_file)) as outer,
    ):
        inner.warm("sales.events")
        assert send_call(inner, "create_database", {1: {1: "monitored"}})
        for _ in range(3):
            assert send_call(inner, "get_table", EVENTS_TABLE_ARGUMENTS)
        assert send_call(inner, "get_table", {1: "sales", 2: "absent"})
        subprocess.run([find_binary(), "purge", "--admin", inner.admin], check=True)
        inner_page = fetch_admin_page(inner, "/metrics")

        assert send_call(outer, "get_database", {1: "default"})
        with connect_to_proxy(outer) as http_client, connect_to_proxy(outer) as idle_client:
            http_client.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert http_client.recv(1) == idle_client.recv(1) == b""
        # The inner proxy is the member to kill, because other tests share the metastore.
        inner.kill()
        assert not send_call(outer, "get_database", {1: "default"})
        return [inner_page, fetch_admin_page(outer, "/metrics")]


@pytest.fixture(scope="module")
def metrics(metrics_pages):
    return Metrics.parse("".join(metrics_pages))


def test_promtool_accepts_the_metrics_pages(metrics_pages):
    for page in metrics_pages:
        assert "metafront_calls_total{" in page
        run_promtool("check", "metrics", stdin=page)


def test_alerts_fire_only_in_the_expected_cases():
    cases_file = Path(__file__).with_name("alert_cases.yaml")
    run_promtool("check", "rules", CONF_DIRECTORY / "alerts.yaml")
    run_promtool("test", "rules", cases_file)
    assert [
        query.title
        for query in queries.load_alert_queries()
        if query.title not in cases_file.read_text()
    ] == []


def test_dashboard_queries_are_valid_promql(tmp_path):
    rules = [
        {"record": f"query_{index}", "expr": re.sub(r"\$__\w+", "5m", query.expression)}
        for index, query in enumerate(queries.load_dashboard_queries())
    ]
    file = tmp_path / "rules.yaml"
    file.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(rules)} rules found" in run_promtool("check", "rules", file)


@pytest.mark.parametrize(
    "load_queries", [queries.load_alert_queries, queries.load_dashboard_queries]
)
def test_queries_use_only_existing_metrics_labels_and_values(load_queries, metrics):
    unknown_names = [
        (query.title, name)
        for query in load_queries()
        for name in query.find_unknown_names(metrics)
    ]
    assert load_queries() and unknown_names == []


@pytest.mark.parametrize(
    ("expression", "caption", "expected_name"),
    [
        ("metafront_call_total", "", "call_total"),
        ('metafront_calls_total{result="hit"}', "", "calls_total: result=hit"),
        ('metafront_calls_total{outcome=~"hit|mis"}', "", "calls_total: outcome=mis"),
        ("sum by (member) (metafront_calls_total)", "", "member"),
        ("metafront_calls_total", "{{ $labels.reason }}", "reason"),
    ],
)
def test_unknown_name_in_a_query_is_detected(expression, caption, expected_name, metrics):
    assert queries.Query("typo", expression, caption).find_unknown_names(metrics) == [expected_name]


def test_manual_lists_exactly_the_metrics_and_alerts():
    manual = (REPOSITORY / "docs/monitoring.md").read_text()
    names = (REPOSITORY / "src/telemetry/descriptions.rs").read_text()

    def parse_table_names(heading):
        section = manual.split(f"\n## {heading}\n")[1].split("\n#")[0]
        return set(re.findall(r"^\| `(\w+)`", section, re.MULTILINE))

    assert parse_table_names("Metrics") == set(re.findall(r'"metafront_(\w+)"', names))
    assert parse_table_names("Alerts") == {query.title for query in queries.load_alert_queries()}
