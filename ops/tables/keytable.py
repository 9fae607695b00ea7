"""The one key table under maps and indices: dense columns in insertion order."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import prefetch
from ops.kernels.jit import IdColumn, IdsOut, Longs, kernel
from ops.tables.locks import SharedLock
from ops.tables.slots import NO_COLUMN, IntegerSlots, Slots, StringSlots
from ops.values.dtypes import NUMPY
from ops.values.operands import Table
from ops.values.strings import array_bytes

Method = TypeVar("Method", bound=Callable[..., Any])

# With two 4-byte slots a key, this growth keeps an int64 pair within 32 bytes.
_GROWTH = 1.3
_HEADROOM = 1.05
_MIN_CAPACITY = 8
_AHEAD = 48


class Change(NamedTuple):
    """A step that `replay` repeats exactly: a method's name, and its arrays."""

    action: str
    arrays: tuple[Array, ...]


class SealedError(Exception):
    """A change was asked of a table that other requests may be reading."""


class TornError(RuntimeError):
    """A change to a table failed, and so did undoing it. The table must be made anew."""


def all_or_nothing(change: Method) -> Method:
    """Mark a table's method as one whole change."""

    @wraps(change)
    def run_or_undo(table: "KeyTable", *arguments: Any, **options: Any) -> Any:
        if table.sealed:
            raise SealedError
        table._require_whole()
        steps, changes = len(table._undo), len(table._changes or ())
        try:
            result = change(table, *arguments, **options)
        except BaseException:
            if table._changes:
                del table._changes[changes:]
            with suppress(TornError):
                table._undo_to(steps)
            raise
        if table._changes is None:
            table._undo.clear()
        table._trim()
        return result

    return cast(Method, run_or_undo)


class KeyTable(Table):
    """Column 0 holds distinct keys. Every change is all or nothing, and can be replayed elsewhere or undone here.

    Each step of a change allocates all that it needs before it writes anything, and leaves a way to undo it.
    """

    def __init__(self, *dtypes: str) -> None:
        self.key_dtype = dtypes[0]
        self.size = 0
        self.sealed = False
        self.content_bytes = 0
        # For whoever shares the table among threads.
        self.lock = SharedLock()
        self._columns = [np.empty(0, NUMPY[dtype]) for dtype in dtypes]
        self._slots: Slots = StringSlots() if self.key_dtype == "string" else IntegerSlots()
        self._changes: list[Change] | None = None
        self._undo: list[Callable[[], object]] = []
        # Set while a step writes, so that it stays set if the step is cut short.
        self._torn = False

    @abstractmethod
    def copy(self) -> "KeyTable": ...

    @property
    def memory_bytes(self) -> int:
        keys = self._columns[0]
        if keys.dtype.hasobject:
            return self.content_bytes + self._slots.nbytes + sum(column[self.size :].nbytes for column in self._columns)
        return len(keys) * keys.strides[0] + self._slots.nbytes

    def find(self, keys: Array) -> Array:
        """Give the position of each key in a flat array, or -1."""
        self._require_whole()
        return self._slots.find(self._columns[0], keys, NO_COLUMN, 0)[0]

    def export(self) -> tuple[Array, ...]:
        """Copy the columns out."""
        self._require_whole()
        return tuple(column[: self.size].copy() for column in self._columns)

    def begin(self) -> list[Change]:
        """Open a sealed table. The list gathers its changes until `seal` or `roll_back`."""
        self.sealed = False
        self._changes = []
        return self._changes

    def seal(self) -> None:
        self.sealed = True
        self._changes = None
        self._undo = []

    def roll_back(self) -> None:
        self._undo_to(0)
        self._trim()
        self.seal()

    def replay(self, change: Change) -> None:
        getattr(self, change.action)(*change.arrays)

    def reserve(self, size: int) -> None:
        capacity = len(self._columns[0])
        if size > capacity:
            self._resize(max(int(size * _HEADROOM), int(capacity * _GROWTH)))

    def shrink(self) -> None:
        """Take no more memory than a table that has just been loaded."""
        if len(self._columns[0]) > (capacity := max(int(self.size * _HEADROOM), _MIN_CAPACITY)):
            self._resize(capacity)

    def _undo_to(self, steps: int) -> None:
        self._require_whole()
        undone = self._undo[steps:]
        try:
            for undo in reversed(undone):
                undo()
            del self._undo[steps:]
        except BaseException:
            self._torn = True
            raise

    def _require_whole(self) -> None:
        if self._torn:
            raise TornError("This table was left half changed by an earlier failure; make it anew.")

    def _record(self, action: str, *arrays: Array) -> None:
        if self._changes is not None:
            self._changes.append(Change(action, arrays))

    def _record_rows(self, action: str, start: int) -> None:
        """Record the rows from `start` on, which hold each appended key once."""
        if self._changes is not None:
            self._record(action, *(column[start : self.size].copy() for column in self._columns))

    def _written(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)
        self._torn = False

    def _append(self, keys: Array) -> Array:
        """Add absent keys, which may repeat, and give their positions. Other columns stay unset."""
        size, content_bytes = self.size, self.content_bytes
        self.reserve(size + len(keys))
        positions = np.empty(len(keys), np.int64)
        self._torn = True
        try:
            self.size = self._slots.insert(self._columns[0], size, keys, positions)
        except MemoryError:
            # The slots follow from the keys, which are as they were.
            self._slots, self._torn = self._slots.resized(self._columns[0], size), False
            raise
        self._written(lambda: self._cut(size, content_bytes))
        self.content_bytes += self._bytes_from(size)
        return positions

    def _append_rows(self, keys: Array, *others: Array) -> None:
        """Add rows whose keys are absent and distinct."""
        before = self.size
        self._append(keys)
        for column, values in zip(self._columns[1:], others, strict=True):
            column[before : self.size] = values

    def _overwrite(self, column: int, positions: Array, values: Array) -> None:
        previous = self._columns[column][positions]
        self._undo.append(lambda: self._columns[column].__setitem__(positions, previous))
        self._columns[column][positions] = values

    def _remove(self, positions: Array) -> None:
        """Remove sorted, distinct positions. The last rows fill the gaps, in their order."""
        size = self.size - len(positions)
        holes = positions[positions < size]
        stays = np.ones(len(positions), bool)
        stays[positions[len(holes) :] - size] = False
        self._swap(holes, np.flatnonzero(stays) + size)
        self._truncate(size)

    def _swap(self, first: Array, second: Array) -> None:
        traded = [(column[second], column[first]) for column in self._columns]
        self._torn = True
        self._slots.swap(self._columns[0], first, second)
        for column, cells in zip(self._columns, traded, strict=True):
            column[first], column[second] = cells
        self._written(lambda: self._swap(first, second))

    def _truncate(self, size: int) -> None:
        tail = [column[size : self.size].copy() for column in self._columns]
        self._cut(size, self.content_bytes - self._bytes_from(size), lambda: self._append_rows(*tail))

    def _cut(self, size: int, content_bytes: int, undo: Callable[[], object] = lambda: None) -> None:
        self._torn = True
        self._slots.forget(self._columns[0], size, self.size)
        if self.key_dtype == "string":
            self._columns[0][size : self.size] = None
        self.size, self.content_bytes = size, content_bytes
        self._written(undo)

    def _bytes_from(self, start: int) -> int:
        return sum(array_bytes(column[start : self.size]) for column in self._columns)

    def _trim(self) -> None:
        if len(self._columns[0]) > 2 * self.size + _MIN_CAPACITY:
            # Spare room does no harm.
            with suppress(MemoryError):
                self.shrink()

    def _resize(self, capacity: int) -> None:
        columns = _allocate(self._columns, max(capacity, _MIN_CAPACITY))
        for column, previous in zip(columns, self._columns, strict=True):
            column[: self.size] = previous[: self.size]
        self._columns, self._slots = columns, self._slots.resized(columns[0], self.size)

    def _keys_at(self, positions: Array) -> Array:
        """A position of -1 gives 0 or the empty string."""
        stored = self._columns[0]
        keys = np.empty(len(positions), stored.dtype)
        if stored.dtype.hasobject:
            keys.fill("")
            present = (positions >= 0).nonzero()[0]
            keys[present] = stored[positions[present]]
        else:
            _gather(stored, positions, keys)
        return keys


def _allocate(like: list[Array], capacity: int) -> list[Array]:
    """Keep an integer key beside its value, so that finding the one brings the other into cache."""
    if like[0].dtype.hasobject:
        return [np.empty(capacity, column.dtype) for column in like]
    rows = np.empty((capacity, len(like)), np.result_type(*like))
    # A narrower column uses the first half of each of its cells.
    return [rows[:, number : number + 1].view(column.dtype)[:, 0] for number, column in enumerate(like)]


@kernel
def _gather(stored: IdColumn, positions: Longs, keys: IdsOut) -> None:
    for i in range(len(positions)):
        prefetch(stored, positions[min(i + _AHEAD, len(positions) - 1)])
        keys[i] = stored[np.uint64(positions[i])] if positions[i] >= 0 else 0
