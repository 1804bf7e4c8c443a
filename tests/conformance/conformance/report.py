"""Writes the saved results into docs/compatibility.md."""

import re
import textwrap

from spark_fixtures import REPOSITORY

from .matrix import CLIENTS, Client
from .results import Result, load_result
from .target import DATABASES, HIVE_VERSIONS, POSTGRES, Target

PAGE_PATH = REPOSITORY / "docs/compatibility.md"
TABLE_PATTERN = re.compile(r"(?<=<!-- matrix -->\n).*(?=<!-- end of matrix -->)", re.DOTALL)


def update_page() -> None:
    PAGE_PATH.write_text(TABLE_PATTERN.sub(lambda _: format_matrix(), PAGE_PATH.read_text()))


def format_matrix() -> str:
    rows = [
        ["Client", "Database", *(f"Hive {hive}" for hive in HIVE_VERSIONS)],
        ["---"] * (len(HIVE_VERSIONS) + 2),
    ]
    notes: list[str] = []
    saved_results: list[Result] = []
    for database in DATABASES.values():
        for client in CLIENTS.values():
            cells = [
                _format_cell(client, Target(hive, database), saved_results, notes)
                for hive in HIVE_VERSIONS
            ]
            if database == POSTGRES or set(cells) - {"n/a", "not run"}:
                rows.append([client.title, database.title, *cells])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    paragraphs = [table, _format_totals(saved_results), "\n".join(notes)]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _format_cell(
    client: Client, target: Target, saved_results: list[Result], notes: list[str]
) -> str:
    hive = target.hive
    if hive not in client.hive_versions:
        return "n/a"
    names_by_outcome: dict[str, list[str]] = {"same": [], "different": [], "not run": []}
    for workload in client.list_workloads(hive):
        result = load_result(client.name, target, workload)
        outcome = "not run" if result is None else "different" if result.faults else "same"
        names_by_outcome[outcome].append(f"`{workload.name}`")
        saved_results += [result] if result else []
    if not names_by_outcome["same"] and not names_by_outcome["different"]:
        return "not run"
    for outcome in ("different", "not run"):
        if names_by_outcome[outcome]:
            names = ", ".join(names_by_outcome[outcome])
            note = f"- {client.title} on {target.title}, {outcome}: {names}."
            notes.append(_wrap_text(note, indent="  "))
    return ", ".join(
        f"{len(workload_names)} {outcome}"
        for outcome, workload_names in names_by_outcome.items()
        if workload_names
    )


def _format_totals(saved_results: list[Result]) -> str:
    if not saved_results:
        return ""
    dates = sorted({result.date for result in saved_results})
    date_range = f"on {dates[0]}" if len(dates) == 1 else f"from {dates[0]} to {dates[-1]}"
    return _wrap_text(
        f"Run {date_range}: {sum(result.steps for result in saved_results):,} steps, which made "
        f"{sum(result.calls for result in saved_results):,} calls to the proxy. "
        f"The cache answered {sum(result.hits for result in saved_results):,}."
    )


def _wrap_text(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)
