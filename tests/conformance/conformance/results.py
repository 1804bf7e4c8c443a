"""Baselines and results, saved as files so that the matrix can be run one cell at a time."""

import hashlib
import inspect
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from spark_fixtures import REPOSITORY

from .target import Target
from .transcript import Transcript
from .workload import Workload

OUTPUT_DIRECTORY = REPOSITORY / "target/conformance"
PACKAGE_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True)
class Result:
    date: str
    steps: int
    calls: int
    hits: int
    faults: list[str]


def load_result(client: str, target: Target, workload: Workload) -> Result | None:
    fields = _load_fields("results", client, target, workload)
    return Result(**fields) if fields else None


def save_result(client: str, target: Target, workload: Workload, result: Result) -> None:
    _save_fields("results", client, target, workload, asdict(result))


def load_baseline(client: str, target: Target, workload: Workload) -> Transcript | None:
    fields = _load_fields("baselines", client, target, workload)
    return Transcript(**fields) if fields else None


def save_baseline(client: str, target: Target, workload: Workload, transcript: Transcript) -> None:
    _save_fields("baselines", client, target, workload, asdict(transcript))


def _compute_source_digest(client: str, workload: Workload) -> str:
    function = getattr(workload.run, "func", workload.run)
    files = [
        Path(inspect.getfile(function)),
        PACKAGE_DIRECTORY / "clients" / f"{client.partition('-')[0]}.py",
        *(
            PACKAGE_DIRECTORY / name
            for name in ("installs.py", "environment.py", "target.py", "transcript.py")
        ),
        REPOSITORY / "tests/spark/spark_fixtures/session.py",
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _get_path(kind: str, client: str, target: Target, workload: Workload) -> Path:
    return OUTPUT_DIRECTORY / kind / client / target.name / f"{workload.name}.json"


def _load_fields(kind: str, client: str, target: Target, workload: Workload) -> Any:
    """Returns None if the file is absent, or the workload's source has changed since the save."""
    path = _get_path(kind, client, target, workload)
    document = json.loads(path.read_text()) if path.exists() else {}
    return (
        document.get("fields")
        if document.get("source") == _compute_source_digest(client, workload)
        else None
    )


def _save_fields(
    kind: str, client: str, target: Target, workload: Workload, fields: object
) -> None:
    path = _get_path(kind, client, target, workload)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".part")
    document = {"source": _compute_source_digest(client, workload), "fields": fields}
    temporary_path.write_text(json.dumps(document, indent=1))
    temporary_path.replace(path)
