"""What the readers of both formats have in common."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from opserve_client._values import Array


class Batch(NamedTuple):
    """Two columns as the file has them. `rows` numbers each row as its owner would see it."""

    keys: pa.Array
    values: pa.Array
    rows: Array


class Column(NamedTuple):
    name: str
    # The dtype, if the file states one.
    dtype: str | None = None


class Source(NamedTuple):
    key: Column
    value: Column
    batches: Iterator[Batch]
    row_count: int | None = None


def positions_of(wanted: str, names: Sequence[str]) -> list[int]:
    """Where a column is: by its exact name, or else whatever its letter case, and with spaces for underscores."""
    exact = [at for at, name in enumerate(names) if name == wanted]
    return exact or [at for at, name in enumerate(names) if _folded(name) == _folded(wanted)]


def _folded(name: str) -> list[str]:
    return name.replace("_", " ").casefold().split()


def position_of(wanted: str, names: Sequence[str]) -> int:
    found = positions_of(wanted, names)
    if len(found) != 1:
        problem = f"{len(found)} columns are" if found else "No column is"
        raise ValueError(f"{problem} named {wanted!r}; the columns are {', '.join(map(show, names[:30]))}.")
    return found[0]


def show(cell: object) -> str:
    text = repr(cell)
    return text if len(text) <= 80 else text[:77] + "..."
