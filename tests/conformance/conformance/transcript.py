"""The results of one workload run, normalized so that two runs can be compared."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

ANY_VALUE: Any = object()
TIMESTAMP_KEYS = ("createTime", "lastAccessTime", "lastAnalyzed", "transient_lastDdlTime")
TIMESTAMP_PROPERTY_PATTERN = re.compile(r"\b(transient_lastDdlTime|last_modified_time)\W+\d+")
MAX_MESSAGE_LENGTH = 400


@dataclass
class Transcript:
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Maps run-specific strings, such as directories, to their placeholders."""
    steps: dict[str, Any] = field(default_factory=dict)
    version_bound: list[str] = field(default_factory=list)
    """The steps that are compared only between runs on one Hive version."""
    problems: list[str] = field(default_factory=list)
    """Errors and unmet expectations. Two runs with the same failure must not pass as equal."""
    attempts: int = 0

    def observe(
        self,
        label: str,
        action: Callable[[], Any],
        expected: Any = ANY_VALUE,
        version_bound: bool = False,
    ) -> None:
        """Records the result of `action`. After an error, the run continues with the next step."""
        label = self._number_label(label)
        try:
            value = self._normalize_value(action())
        except Exception as error:
            self.problems.append(
                f"{label}: failed: {self._normalize_value(summarize_error(error))}"
            )
            return
        self.steps[label] = value
        if version_bound:
            self.version_bound.append(label)
        if expected is not ANY_VALUE and value != self._normalize_value(expected):
            self.problems.append(
                f"{label}: expected {self._normalize_value(expected)}, got {value}"
            )

    def observe_error(self, label: str, action: Callable[[], Any], reason: str) -> None:
        """Records that `action` raises an error whose type or message contains `reason`."""

        def capture_error() -> str:
            try:
                action()
            except Exception as error:
                return (
                    reason
                    if reason in f"{type(error).__name__} {error}"
                    else summarize_error(error)
                )
            return "no error"

        self.observe(label, capture_error, expected=reason)

    def find_differences(self, baseline: Transcript, same_version: bool) -> list[str]:
        skipped_labels = set() if same_version else {*baseline.version_bound, *self.version_bound}
        return [
            difference
            for label in {**baseline.steps, **self.steps}
            if label not in skipped_labels
            for difference in _diff_values(
                label, baseline.steps.get(label, "(absent)"), self.steps.get(label, "(absent)")
            )
        ]

    def _number_label(self, label: str) -> str:
        """Numbers the step, because a statement may be repeated."""
        self.attempts += 1
        return f"{self.attempts}. {self._normalize_value(' '.join(label.split()))}"

    def _normalize_value(self, value: Any) -> Any:
        text = json.dumps(value, default=str)
        for original, alias in self.aliases.items():
            text = text.replace(original, alias)
        return _remove_timestamps(json.loads(text))


def summarize_error(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if not line.lstrip().startswith("at ")]
    return f"{type(error).__name__}: {' '.join(lines)}"[:MAX_MESSAGE_LENGTH]


def _remove_timestamps(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: _remove_timestamps(item)
            for key, item in value.items()
            if key not in TIMESTAMP_KEYS
        }
    if isinstance(value, list):
        return [_remove_timestamps(item) for item in value]
    return TIMESTAMP_PROPERTY_PATTERN.sub(r"\1", value) if isinstance(value, str) else value


def _diff_values(path: str, direct: Any, proxied: Any) -> Iterator[str]:
    if direct == proxied:
        return
    if isinstance(direct, dict) and isinstance(proxied, dict):
        for key in {**direct, **proxied}:
            values = direct.get(key, "(absent)"), proxied.get(key, "(absent)")
            yield from _diff_values(f"{path} > {key}", *values)
    elif isinstance(direct, list) and isinstance(proxied, list) and len(direct) == len(proxied):
        for index, values in enumerate(zip(direct, proxied, strict=True)):
            yield from _diff_values(f"{path} > {index}", *values)
    else:
        truncated = [str(value)[:MAX_MESSAGE_LENGTH] for value in (direct, proxied)]
        yield f"{path}: directly {truncated[0]}, through the proxy {truncated[1]}"
