"""What a suite measures, and how it is saved and printed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

RESULTS = Path(__file__).parent / "results"
# Runs with --quick or --no-peers go here, so that they never replace figures for the report.
TRIALS = RESULTS / "trial"
OURS = "opserve"


class Figure(msgspec.Struct):
    median: float
    # Half the interquartile range, as a share of the median. None for a single sample.
    spread: float | None = None

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Figure":
        low, median, high = map(float, np.percentile(samples, [25, 50, 75]))
        return cls(median, (high - low) / 2 / abs(median) if len(samples) > 1 and median else None)

    def __str__(self) -> str:
        return number(self.median) + ("" if self.spread is None else f" ±{self.spread:.0%}")


class Score(msgspec.Struct):
    """The number that a row is judged by."""

    value: float
    suffix: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    @property
    def goal(self) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:g}"
        return "" if self.at_most is None else f"≤ {self.at_most:g}"

    def __str__(self) -> str:
        return number(self.value) + self.suffix


class Row(msgspec.Struct):
    table: str
    name: str
    unit: str
    figures: dict[str, Figure]
    score: Score | None = None


class Results(msgspec.Struct):
    machine: str
    versions: dict[str, str]
    rows: list[Row]

    @classmethod
    def read(cls, path: Path) -> "Results":
        return msgspec.json.decode(path.read_bytes(), type=cls)

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self)))

    def updated(self, newer: "Results") -> "Results":
        rows = {(row.table, row.name): row for row in self.rows + newer.rows}
        return Results(newer.machine, self.versions | newer.versions, list(rows.values()))


def figures_of(samples: Mapping[str, Sequence[float]], scale: float = 1) -> dict[str, Figure]:
    return {name: Figure.of([sample * scale for sample in each]) for name, each in samples.items()}


def speedup(
    figures: Mapping[str, Figure], peers: Sequence[str], goal: float | None, *, rate: bool = False
) -> Score | None:
    """How many times faster opserve is than the best of the peers that ran."""
    ours = figures[OURS].median
    ratios = {peer: (figures[peer].median / ours) ** (-1 if rate else 1) for peer in peers if peer in figures}
    if not ratios:
        return None
    best = min(ratios, key=ratios.__getitem__)
    return Score(ratios[best], f"x {best}", at_least=goal)


def times(figures: Mapping[str, Figure], case: str, base: str, at_most: float | None = None) -> Score:
    return Score(figures[case].median / figures[base].median, f"x {base}", at_most=at_most)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def tables(rows: Sequence[Row]) -> str:
    """Markdown, padded so that it reads well in a terminal too."""
    titles = dict.fromkeys(row.table for row in rows)
    return "\n".join(f"### {title}\n\n{_table([row for row in rows if row.table == title])}\n" for title in titles)


def _table(rows: Sequence[Row]) -> str:
    columns = {"Case": [row.name for row in rows], "Unit": [row.unit for row in rows]}
    names = dict.fromkeys(name for row in rows for name in row.figures)
    for name in sorted(names, key=lambda name: name == "floor"):
        columns[name] = [str(row.figures.get(name, "")) for row in rows]
    scores = [row.score for row in rows]
    columns["Result"] = [str(score or "") for score in scores]
    columns["Goal"] = [
        f"{score.goal}: {'met' if score.met else '**missed**'}" if score and score.goal else "" for score in scores
    ]
    padded = []
    for title, cells in columns.items():
        if any(cells):
            width = max(map(len, (title, *cells)))
            padded.append([cell.ljust(width) for cell in (title, "-" * width, *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))
