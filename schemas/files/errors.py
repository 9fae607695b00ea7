"""What goes wrong in a file."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc


class FileError(ValueError):
    """One line that names the file and, where there is one, the row and the column."""

    def __init__(self, message: str) -> None:
        # Text from a file must not steer the terminal.
        super().__init__("".join(each if each.isprintable() else repr(each)[1:-1] for each in message))


class NoSuchColumnError(FileError):
    pass


class CellError(Exception):
    """A cell that breaks a rule. Whoever knows its file and column makes a FileError of it."""

    def __init__(self, position: int, cell: object, rule: str) -> None:
        super().__init__(f"{show(cell)} {rule}")
        self.position, self.cell, self.rule = position, cell, rule


def refuse_any(wrong: pa.Array, cells: pa.Array, rule: str) -> None:
    if wrong.true_count:
        position = pc.index(wrong, True).as_py()
        raise CellError(position, cells[position].as_py(), rule)


def cast_or_refuse(cells: pa.Array, kind: pa.DataType, rule: str) -> pa.Array:
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        position = first_failing(len(cells), lambda count: cells[:count].cast(kind))
        raise CellError(position, cells[position].as_py(), rule) from None


def first_failing(count: int, attempt: Callable[[int], object]) -> int:
    """Arrow does not say where it failed. `attempt` repeats the work on that many of the first rows."""

    def fails_by(position: int) -> bool:
        try:
            attempt(position + 1)
        except pa.ArrowInvalid:
            return True
        return False

    return bisect_left(range(count - 1), True, key=fails_by)


def show(cell: object) -> str:
    text = repr(cell)
    return text if len(text) <= 80 else text[:77] + "..."


def show_names(names: Iterable[str]) -> str:
    shown = list(map(show, islice(names, 61)))
    return ", ".join(shown[:60]) + (", ..." if shown[60:] else "")
