"""The PromQL queries of the alert rules and the dashboard, and the metrics that they use."""

import json
import re
from dataclasses import dataclass

from spark_fixtures.metrics import Metrics

from . import CONF_DIRECTORY
from .tools import import_library

SELECTOR_PATTERN = re.compile(r"metafront_(\w+)(?:\{(.*?)\})?")
MATCHER_PATTERN = re.compile(r'(\w+)\s*(=~|!~|!=|=)\s*"([^"]*)"')
GROUPING_PATTERN = re.compile(r"\b(?:by|without|on|ignoring)\s*\((.*?)\)")
TEMPLATE_PATTERN = re.compile(r"\{\{\s*(?:\$labels\.)?(\w+)")
TARGET_LABELS = {"job", "instance"}


@dataclass(frozen=True)
class Query:
    title: str
    expression: str
    caption: str = ""
    """A legend or a summary, which may name labels."""

    def find_unknown_names(self, metrics: Metrics) -> list[str]:
        """Returns the metrics, labels and label values that the query uses and `metrics` lacks."""
        missing = []
        labels = set(TARGET_LABELS)
        for name, matchers in SELECTOR_PATTERN.findall(self.expression):
            series = [pairs for sample_name, pairs in metrics.samples if sample_name == name]
            if not series:
                missing.append(name)
            pairs = set().union(*series)
            labels.update(label for label, _ in pairs)
            for label, operator, text in MATCHER_PATTERN.findall(matchers):
                for value in text.split("|") if "~" in operator else [text]:
                    if label not in TARGET_LABELS and (label, value) not in pairs:
                        missing.append(f"{name}: {label}={value}")
        grouping_labels = re.findall(r"\w+", " ".join(GROUPING_PATTERN.findall(self.expression)))
        return missing + sorted(
            {*grouping_labels, *TEMPLATE_PATTERN.findall(self.caption)} - labels
        )


def load_alert_queries() -> list[Query]:
    groups = import_library("yaml").safe_load((CONF_DIRECTORY / "alerts.yaml").read_text())[
        "groups"
    ]
    return [
        Query(rule["alert"], rule["expr"], rule["annotations"]["summary"])
        for group in groups
        for rule in group["rules"]
    ]


def load_dashboard_queries() -> list[Query]:
    dashboard = json.loads((CONF_DIRECTORY / "grafana-dashboard.json").read_text())
    queries = [
        Query(panel["title"], target["expr"], target.get("legendFormat", ""))
        for panel in dashboard["panels"]
        for target in panel["targets"]
    ]
    for variable in dashboard["templating"]["list"]:
        if match := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            queries.append(Query(variable["name"], f"count by ({match[2]}) ({match[1]})"))
    return queries
