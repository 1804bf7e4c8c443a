"""Samples in Prometheus's text format."""

import re
from dataclasses import dataclass

SAMPLE_PATTERN = re.compile(r"^metafront_(\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
LABEL_PATTERN = re.compile(r'(\w+)="([^"]*)"')


@dataclass(frozen=True)
class Metrics:
    """Names are given without their `metafront_` prefix."""

    samples: dict[tuple[str, frozenset[tuple[str, str]]], float]

    @classmethod
    def parse(cls, text: str) -> Metrics:
        return cls(
            {
                (name, frozenset(LABEL_PATTERN.findall(labels))): float(value)
                for name, labels, value in SAMPLE_PATTERN.findall(text)
            }
        )

    def __sub__(self, baseline: Metrics) -> Metrics:
        return Metrics(
            {key: value - baseline.samples.get(key, 0) for key, value in self.samples.items()}
        )

    def get_total(self, name: str, **labels: str) -> float:
        """Returns the sum of the samples of `name` that have `labels`."""
        return sum(
            value
            for (sample_name, sample_labels), value in self.samples.items()
            if sample_name == name and sample_labels.issuperset(labels.items())
        )

    def get_totals_by(self, name: str, label: str, **labels: str) -> dict[str, float]:
        """Returns the non-zero totals of `name` for each value of `label`."""
        values = {
            dict(sample_labels)[label]
            for sample_name, sample_labels in self.samples
            if sample_name == name
        }
        totals = {
            value: self.get_total(name, **labels, **{label: value}) for value in sorted(values)
        }
        return {value: total for value, total in totals.items() if total}
