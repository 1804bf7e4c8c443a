"""Draws docs/benchmarks.svg from the table that compares CachedStore in docs/benchmarks.md."""

import math
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
HEADER = "| Work | HMS | CachedStore | Proxy |"
SERIES = {"HMS": "#8a8f98", "CachedStore": "#e69f00", "metafront": "#0072b2"}
SECONDS_PER_UNIT = {"µs": 1e-6, "ms": 1e-3, "s": 1.0}
DECADES = ("10 µs", "100 µs", "1 ms", "10 ms", "100 ms", "1 s", "10 s")
LEFT_MARGIN, TOP_MARGIN, DECADE_WIDTH, BAR_HEIGHT, GROUP_GAP = 170, 50, 90, 12, 10


def parse_timed_rows(page: str) -> Iterator[tuple[str, list[str]]]:
    for line in page[page.index(HEADER) :].partition("\n\n")[0].splitlines():
        operation, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        if re.fullmatch(r"[\d.]+ (µs|ms|s)", cells[0]):
            yield operation.replace("`", ""), cells[: len(SERIES)]


def compute_x(duration: str) -> float:
    number, unit = duration.split()
    return LEFT_MARGIN + DECADE_WIDTH * math.log10(float(number) * SECONDS_PER_UNIT[unit] / 1e-5)


def render_text(x: float, y: float, content: str, anchor: str = "start", fill: str = "#222") -> str:
    return (
        f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{fill}">{escape(content)}</text>'
    )


def render_chart(rows: list[tuple[str, list[str]]]) -> Iterator[str]:
    group_height = len(SERIES) * BAR_HEIGHT + GROUP_GAP
    width, height = LEFT_MARGIN + DECADE_WIDTH * len(DECADES), TOP_MARGIN + group_height * len(rows)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="11">'
    )
    yield '<rect width="100%" height="100%" fill="white"/>'
    for index, (name, color) in enumerate(SERIES.items()):
        yield render_text(LEFT_MARGIN + index * 110, 16, f"■ {name}", fill=color)
    for decade in DECADES:
        yield f'<path d="M{compute_x(decade):.0f} {TOP_MARGIN - 8}V{height}" stroke="#ddd"/>'
        yield render_text(compute_x(decade), TOP_MARGIN - 12, decade, "middle")
    for index, (operation, durations) in enumerate(rows):
        top = TOP_MARGIN + index * group_height
        yield render_text(LEFT_MARGIN - 8, top + group_height / 2, operation, "end")
        for series_index, (duration, color) in enumerate(
            zip(durations, SERIES.values(), strict=True)
        ):
            y, end = top + series_index * BAR_HEIGHT, compute_x(duration)
            outline = f"M{LEFT_MARGIN} {y}H{end:.0f}v{BAR_HEIGHT - 1}H{LEFT_MARGIN}z"
            yield f'<path d="{outline}" fill="{color}"/>'
            yield render_text(end + 4, y + BAR_HEIGHT - 2, duration)
    yield "</svg>\n"


if __name__ == "__main__":
    rows = list(parse_timed_rows((DOCS / "benchmarks.md").read_text(encoding="utf-8")))
    (DOCS / "benchmarks.svg").write_text("\n".join(render_chart(rows)), encoding="utf-8")
