"""A key table with a value beside each key. A number is kept in the key's row, and anything else in a heap."""

import math
from contextlib import suppress
from typing import Any, Self, cast

import numpy as np

from ops.errors import TooLarge
from ops.kernels.arrays import INT32_MAX, Array
from ops.tables import runs
from ops.tables.heap import Heap, Splice, Totals, text_bytes_of
from ops.tables.keytable import KeyTable
from ops.values.columns import Lengths, Rows, pick_rows
from ops.values.dtypes import NUMPY
from ops.values.scalars import Scalar, read_scalar
from ops.values.spec import LIST, Shape, is_one_number
from ops.values.strings import Strings, Tensor, on_one_text

# One for each key, along the first axis.
Values = Tensor | Rows

# By numpy's kind of dtype.
_DEFAULTS: dict[str, Scalar] = {"i": -1, "f": math.nan, "u": 0, "b": False, "O": ""}


def pick(values: Values, picks: Array) -> Values:
    return pick_rows(values, picks) if type(values) is Rows else cast(Tensor, values).take(picks, 0)


def last_of_each(positions: Array, most: int) -> tuple[Array, Array, Array]:
    """The distinct positions, and for each how many and which of its places in the batch are among its last `most`."""
    tagged = positions << 32
    tagged |= np.arange(len(tagged))
    tagged.sort()
    distinct, counts, picks = np.empty_like(tagged), np.empty(len(tagged), np.int32), np.empty_like(tagged)
    groups, picked = runs.last_of_each(tagged, most, distinct, counts, picks)
    return distinct[:groups], counts[:groups], picks[:picked]


def to_bits(numbers: Array) -> Array:
    return numbers.view(f"i{numbers.itemsize}")


def from_bits(cells: Array, dtype: str) -> Array:
    return cells.astype(f"i{NUMPY[dtype].itemsize}", copy=False).view(dtype)


def default_of(value_dtype: str, given: object, field: str = "default") -> Scalar:
    """What an absent key gives."""
    return _DEFAULTS[NUMPY[value_dtype].kind] if given is None else read_scalar(given, value_dtype, field)


def with_default(values: Tensor, absent: Array, default: Scalar) -> Tensor:
    """Sets the values that are marked."""
    if not isinstance(values, Strings):
        values[absent] = default
        return values
    values.spans[absent] = 0
    if not default:
        return values
    shared, filler = cast(list[Strings], on_one_text([values, Strings.of([str(default)])]))
    shared.spans[absent] = filler.spans
    # Anew, since strings remember their size.
    return Strings(shared.spans, shared.text)


class ValuedTable(KeyTable):
    def __init__(self, key_dtype: str, value_dtype: str, value_shape: Shape | None) -> None:
        self.value_dtype, self.value_shape = value_dtype, value_shape
        self._heap: Heap | None = None
        if is_one_number(value_dtype, value_shape):
            super().__init__(key_dtype, NUMPY[value_dtype].itemsize)
        else:
            # A list's length counts as it does in rows.
            super().__init__(key_dtype, 4 * (value_shape == LIST))
            self._heap = Heap(value_dtype, tuple(filter(None, value_shape or ())))

    @property
    def content_bytes(self) -> int:
        return super().content_bytes + (self._heap.content_bytes if self._heap else 0)

    @property
    def memory_bytes(self) -> int:
        return super().memory_bytes + (self._heap.nbytes if self._heap else 0)

    @property
    def item_count(self) -> int:
        """Of all the lists together. Any other value is one item."""
        return self._heap.totals.items if self._heap else self.size

    def copy(self) -> Self:
        copied = super().copy()
        copied._heap = self._heap and self._heap.copy()
        return copied

    def export(self, start: int = 0) -> tuple[Any, ...]:
        keys = self._keys_from(start)
        if self._heap is None:
            return keys, from_bits(self._storage.rows[start : self.size, 1].copy(), self.value_dtype)
        return keys, self._values_at(np.arange(start, self.size))

    def shrink(self) -> None:
        super().shrink()
        if self._heap and self._heap.is_larger_than(1.06, self.size):
            self._repack_values(0, 0, spare=False)

    def _trim(self) -> None:
        super()._trim()
        if self._heap and self._heap.is_larger_than(2, self.size):
            with suppress(MemoryError):
                self._repack_values(0, 0, spare=True)

    def _runs_at(self, positions: Array) -> tuple[Array, Array]:
        """Their spans and lengths."""
        spans, lengths = np.empty(len(positions), np.int64), np.empty(len(positions), np.int32)
        runs.spans_at(self.storage.rows, positions, spans, lengths)
        return spans, lengths

    def _values_at(self, positions: Array) -> Values:
        """From the heap. A position of -1 gives an empty list, or else a value that the caller must set."""
        assert self._heap
        spans, counts = self._runs_at(positions)
        if self.value_shape != LIST:
            counts.fill(1)
            return self._heap.read(spans, counts, len(counts))
        lengths = Lengths(counts, "")
        return Rows(lengths, self._heap.read(spans, counts, lengths.total))

    def _append_unset(self, keys: Tensor) -> Array:
        """As `_append`. The new keys' runs are empty."""
        before = self.size
        positions = self._append(keys)
        if self._heap:
            self._storage.rows[before : self.size, 1] = 0
        return positions

    def _fill(self, start: int, values: Values) -> None:
        """Give the keys that have just been added their values."""
        if self._heap:
            self._replace(np.arange(start, self.size), values)
        else:
            self._storage.rows[start : self.size, 1] = to_bits(cast(Array, values))

    def _overwrite(self, positions: Array, values: Values) -> None:
        """Of the values for one position, the last stays."""
        if self._heap:
            distinct, _, picks = last_of_each(positions, 1)
            self._replace(distinct, pick(values, picks))
            return
        previous = self._storage.rows[positions, 1]
        self._undo.append(lambda: self._storage.rows.__setitem__((positions, 1), previous))
        self._storage.rows[positions, 1] = to_bits(cast(Array, values))

    def _replace(self, positions: Array, values: Values) -> None:
        nothing = np.zeros(len(positions), np.int32)
        if isinstance(values, Rows):
            self._splice(Splice(positions, nothing, values.lengths.counts.astype(np.int32, copy=False), values.values))
        else:
            self._splice(Splice(positions, nothing, nothing + 1, values))

    def _extend_lists(self, positions: Array, counts: Array, items: Tensor, most: int) -> None:
        """At distinct positions. No count is above `most`."""
        _, lengths = self._runs_at(positions)
        if most > INT32_MAX and (lengths > INT32_MAX - counts).any():
            raise TooLarge(f"A list has at most {INT32_MAX} items.")
        self._splice(Splice(positions, np.minimum(lengths, min(most, INT32_MAX) - counts), counts, items))

    def _remove(self, positions: Array) -> None:
        if self._heap:
            # Emptied first, since the spans that an undo brought back might be those of an earlier heap.
            nothing = np.zeros(len(positions), np.int32)
            self._splice(Splice(positions, nothing, nothing, self._heap.read(positions[:0], nothing[:0], 0)))
        super()._remove(positions)

    def _splice(self, splice: Splice) -> None:
        """Its undo costs only as much as the items that it drops."""
        assert self._heap
        spans, lengths = self._runs_at(splice.positions)
        dropped = lengths - splice.kept
        undo = Splice(splice.positions, splice.kept, dropped, self._heap.read(spans, dropped, int(dropped.sum())), True)
        text_before = self._heap.totals.text_bytes
        self._write(splice, lengths, text_before + text_bytes_of(splice.items) - text_bytes_of(undo.items))
        self._written(lambda: self._unsplice(undo, text_before))

    def _unsplice(self, undo: Splice, text_bytes: int) -> None:
        self._write(undo, self._runs_at(undo.positions)[1], text_bytes)
        self._torn = False

    def _write(self, splice: Splice, lengths: Array, text_bytes: int) -> None:
        """`text_bytes` is that of all the values afterwards."""
        assert self._heap
        taken, room, items = runs.measure(lengths, splice.kept, splice.counts)
        if not self._heap.has_room(taken, text_bytes_of(splice.items)):
            self._repack_values(taken, text_bytes_of(splice.items), spare=True)
        heap, stored = self._heap, self._heap.stored(splice.items)
        self._torn = True
        totals = Totals(heap.totals.items + items, heap.totals.room + room, text_bytes)
        heap.write(self._storage.rows, splice, stored, totals)

    def _repack_values(self, more: int, more_text: int, *, spare: bool) -> None:
        assert self._heap
        spans = self._storage.rows[: self.size, 1].copy()
        heap = self._heap.repacked(spans, more, more_text, spare=spare)
        self._torn = True
        self._storage.rows[: self.size, 1] = spans
        self._heap, self._torn = heap, False
