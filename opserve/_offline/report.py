"""What a pass over the data has seen."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

# Given a pass's title and the size of its data, it gives a function that takes each amount that is done.
Progress = Callable[[str, int], Callable[[int], object]]


def no_progress(title: str, size: int) -> Callable[[int], object]:
    return lambda done: None


@dataclass
class Seen:
    rows: int = 0
    # By column: the rows that are null or NaN.
    missing: Counter[str] = field(default_factory=Counter)
    # By the place of a look-up step: the keys that were not missing, and those of them that it did not know.
    keys: Counter[str] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, table: pa.Table, columns: Iterable[str]) -> "Seen":
        return cls(len(table), Counter({name: _gaps(table[name]) for name in columns}))

    def add(self, other: "Seen") -> None:
        self.rows += other.rows
        self.missing.update(other.missing)
        self.keys.update(other.keys)
        self.unknown.update(other.unknown)


def _gaps(column: pa.ChunkedArray) -> int:
    return int(column.null_count + (pa.types.is_floating(column.type) and (pc.sum(pc.is_nan(column)).as_py() or 0)))


class Lookup(NamedTuple):
    columns: Sequence[str]
    # Of its vocabulary.
    size: int | None
    keys: int
    unknown: int


def share(part: int, whole: int) -> str:
    if not (part and whole):
        return "0%" if whole else ""
    return "<0.1%" if 2000 * part < whole else ">99.9%" if 0 < 2000 * (whole - part) < whole else f"{part / whole:.1%}"


def by_column(rows: int, missing: Mapping[str, int], lookups: Sequence[Lookup]) -> str:
    lines = {name: [[name, share(count, rows), "", ""]] for name, count in missing.items()}
    for lookup in lookups:
        title = ", ".join(lookup.columns)
        own = lines.setdefault(title, [[title, "", "", ""]])
        own += [own[0].copy()] if any(own[-1][2:]) else []
        own[-1][2:] = "" if lookup.size is None else f"{lookup.size:,}", share(lookup.unknown, lookup.keys)
    return aligned(
        [["column", "missing", "vocabulary", "unknown"], *(line for each in lines.values() for line in each)]
    )


def aligned(lines: Sequence[Sequence[str]], texts: int = 1) -> str:
    """The first columns hold text, and the others numbers."""
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join((cell.ljust if at < texts else cell.rjust)(widths[at]) for at, cell in enumerate(line)).rstrip()
        for line in lines
    )
