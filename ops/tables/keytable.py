"""The one key table under maps and indices: dense rows in insertion order."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from ops.errors import TooLarge
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.hashing import SEED
from ops.tables import slots
from ops.tables.locks import SharedLock
from ops.tables.storage import Storage, as_cells, find_in
from ops.values.columns import Column, Masked, Rows
from ops.values.dtypes import NUMPY
from ops.values.operands import STRING_BYTES, Table, content_bytes
from ops.values.strings import Strings, Tensor

Method = TypeVar("Method", bound=Callable[..., Any])

# With two 4-byte slots a key, this growth keeps an int64 pair within 32 bytes.
_GROWTH = 1.3
_HEADROOM = 1.05
_MIN_CAPACITY = 8
_MIN_TEXT = 256


class Change(NamedTuple):
    """A step that `replay` repeats exactly: a method's name, and its arrays."""

    action: str
    arrays: tuple[Tensor | Rows, ...]


class SealedError(Exception):
    """A change was asked of a table that other requests may be reading."""


class LongChange(Exception):
    """A change was larger than its table was opened for, and was not made."""


class TornError(RuntimeError):
    """A change to a table failed, and so did undoing it. The table must be made anew."""


def all_or_nothing(change: Method) -> Method:
    """Mark a table's method as one whole change."""

    @wraps(change)
    def run_or_undo(table: "KeyTable", *arguments: Any, **options: Any) -> Any:
        if table.sealed:
            raise SealedError
        if table._most_bytes and table._most_bytes < sum(
            content_bytes(each) for each in arguments if isinstance(each, (np.ndarray, Strings, Masked, Rows))
        ):
            raise LongChange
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
    """Each row has a distinct key, and any values beside it.

    Every change is all or nothing, and can be replayed elsewhere or undone here. Each step of a change allocates all
    that it needs before it writes anything, and leaves a way to undo it.
    """

    def __init__(self, key_dtype: str, value_bytes: int | None = None) -> None:
        """With `value_bytes`, a row has a second cell, which counts for that much."""
        self.key_dtype = key_dtype
        self.size = 0
        self.sealed = False
        # For whoever shares the table among threads.
        self.lock = SharedLock()
        text = np.empty(0, np.uint8) if self.key_dtype == "string" else None
        self._storage = Storage.holding(np.empty((0, 1 if value_bytes is None else 2), np.int64), _MIN_CAPACITY, text)
        # The text of the keys that are there, and where the text ends. The difference is what erased keys have left.
        self._text_bytes = self._text_end = 0
        self._row_bytes = (NUMPY[key_dtype].itemsize if text is None else STRING_BYTES) + (value_bytes or 0)
        self._changes: list[Change] | None = None
        self._most_bytes: int | None = None
        self._undo: list[Callable[[], object]] = []
        # Set while a step writes, so that it stays set if the step is cut short.
        self._torn = False

    def copy(self) -> Self:
        """Open to change, and with memory of its own. No key is hashed again."""
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), sealed=False, lock=SharedLock(), _changes=None, _most_bytes=None, _undo=[])
        copied._storage = self.storage.copy(self.size, self._text_end)
        return copied

    def __len__(self) -> int:
        return self.size

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def content_bytes(self) -> int:
        return self.size * self._row_bytes + self._text_bytes

    @property
    def memory_bytes(self) -> int:
        return self._storage.nbytes

    @property
    def storage(self) -> Storage:
        self._require_whole()
        return self._storage

    def _require_whole(self) -> None:
        if self._torn:
            raise TornError("This table was left half changed by an earlier failure; make it anew.")

    def find(self, keys: Column) -> Array:
        """Give the position of each key, flat, or -1. Integers of any dtype are found by value."""
        return find_in((self.storage,), self.key_dtype, keys, None, 0)[0]

    def export(self, start: int = 0) -> tuple[Tensor, ...]:
        """Copy the keys out, and any values."""
        return (self._keys_from(start),)

    def _keys_from(self, start: int) -> Tensor:
        return self._as_keys(self.storage.rows[start : self.size, 0].copy())

    def _as_keys(self, cells: Array) -> Tensor:
        text = self._storage.text
        return cells.astype(self.key_dtype, copy=False) if text is None else Strings(cells, text)

    def begin(self, most_bytes: int | None = None) -> list[Change]:
        """Open a sealed table. The list gathers its changes until `seal` or `roll_back`."""
        self.sealed = False
        self._changes, self._most_bytes = [], most_bytes
        return self._changes

    def savepoint(self) -> Callable[[], None]:
        """Give a way to undo only the changes from now on."""
        steps, changes = len(self._undo), self._changes
        assert changes is not None
        count = len(changes)

        def go_back() -> None:
            del changes[count:]
            self._undo_to(steps)

        return go_back

    def seal(self) -> None:
        self.sealed = True
        self._changes = self._most_bytes = None
        self._undo = []

    def roll_back(self) -> None:
        self._undo_to(0)
        self._trim()
        self.seal()

    def replay(self, change: Change) -> None:
        getattr(self, change.action)(*change.arrays)

    def reserve(self, size: int, more_text: int = 0) -> None:
        capacity, text = len(self._storage.rows), self._storage.text
        if size > INT32_MAX:
            raise TooLarge(f"A table holds at most {INT32_MAX} keys; got {size}.")
        if text is not None and self._text_end + more_text > len(text):
            self._repack(int((self._text_bytes + more_text) * _HEADROOM) + self._text_bytes // 8 + _MIN_TEXT // 2)
        if size > capacity:
            self._resize(max(int(size * _HEADROOM), int(capacity * _GROWTH)))

    def shrink(self) -> None:
        """Take no more memory than a table that has just been loaded."""
        text = self._storage.text
        if text is not None and len(text) > (room := int(self._text_bytes * _HEADROOM)) + _MIN_TEXT:
            self._repack(room)
        if len(self._storage.rows) > (capacity := max(int(self.size * _HEADROOM), _MIN_CAPACITY)):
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

    def _record(self, action: str, *arrays: Tensor | Rows) -> None:
        if self._changes is not None:
            self._changes.append(Change(action, arrays))

    def _record_rows(self, action: str, start: int) -> None:
        """Record the rows from `start` on, which hold each appended key once."""
        if self._changes is not None:
            self._record(action, *self.export(start))

    def _written(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)
        self._torn = False

    def _append(self, keys: Tensor) -> Array:
        """Add absent keys, which may repeat, and give their positions. Other columns stay unset."""
        size, text_bytes, (cells, text) = self.size, self._text_bytes, as_cells(keys)
        self.reserve(size + len(keys), keys.text_bytes if isinstance(keys, Strings) else 0)
        positions, at, end = np.empty(len(keys), np.int64), self._storage, self._text_end
        self._torn = True
        self.size, self._text_end = slots.insert(
            at.slots, at.mask, SEED, at.rows, size, at.text, end, cells, text, positions
        )
        self._text_bytes += self._text_end - end
        self._written(lambda: self._cut(size, text_bytes))
        return positions

    def _append_rows(self, keys: Tensor, others: Array) -> None:
        """Add rows whose keys are absent and distinct."""
        before = self.size
        self._append(keys)
        self._storage.rows[before : self.size, 1:] = others

    def _remove(self, positions: Array) -> None:
        """Remove sorted, distinct positions. The last rows fill the gaps, in their order."""
        size = self.size - len(positions)
        holes = positions[positions < size]
        stays = np.ones(len(positions), bool)
        stays[positions[len(holes) :] - size] = False
        self._swap(holes, np.flatnonzero(stays) + size)
        self._truncate(size)

    def _swap(self, first: Array, second: Array) -> None:
        at, self._torn = self._storage, True
        slots.swap(at.slots, at.mask, SEED, at.rows, at.text, first, second)
        self._written(lambda: self._swap(first, second))

    def _truncate(self, size: int) -> None:
        keys, others = self._keys_from(size), self._storage.rows[size : self.size, 1:].copy()
        dropped = keys.text_bytes if isinstance(keys, Strings) else 0
        self._cut(size, self._text_bytes - dropped, lambda: self._append_rows(keys, others))

    def _cut(self, size: int, text_bytes: int, undo: Callable[[], object] = lambda: None) -> None:
        at, self._torn = self._storage, True
        slots.forget(at.slots, at.mask, SEED, at.rows, at.text, size, self.size)
        self.size, self._text_bytes = size, text_bytes
        self._written(undo)

    def _trim(self) -> None:
        rows, text = self._storage.rows, self._storage.text
        if len(rows) > 2 * self.size + _MIN_CAPACITY or (
            text is not None and len(text) > 2 * self._text_bytes + _MIN_TEXT
        ):
            # Spare room does no harm.
            with suppress(MemoryError):
                self.shrink()

    def _resize(self, capacity: int) -> None:
        self._storage = Storage.holding(self._storage.rows[: self.size], capacity, self._storage.text)

    def _repack(self, room: int) -> None:
        storage, spans = self._storage.with_text(self.size, room)
        self._torn = True
        storage.rows[: self.size, 0] = spans
        self._storage, self._text_end, self._torn = storage, self._text_bytes, False

    def _keys_at(self, positions: Array) -> Tensor:
        """A position of -1 gives 0 or the empty string."""
        cells = np.empty(len(positions), np.int64)
        slots.keys_at(self.storage.rows, positions, cells)
        return self._as_keys(cells)
