"""The values that do not fit a cell: strings, vectors and lists.

Each is a run of items. A list has any number, and a string or a vector is one item. A run is changed where it lies,
unless it outgrows its room, so readers are given copies. Text is only appended to, so it can be shared with them.
"""

from copy import copy
from math import prod
from typing import NamedTuple

import numpy as np

from ops.errors import TooLarge
from ops.kernels.arrays import Array, aligned_bytes
from ops.kernels.text import LONGEST_TEXT, move_spans, pack_text
from ops.tables import runs
from ops.values.dtypes import NUMPY
from ops.values.operands import STRING_BYTES
from ops.values.strings import NO_TEXT, Strings, Tensor, require_addressable

_SMALL_BYTES = 256


class Splice(NamedTuple):
    """The runs at distinct positions keep some of their items, and get new ones."""

    positions: Array
    # Both int32.
    kept: Array
    counts: Array
    items: Tensor
    # The new items then come before each run's first `kept`, and otherwise after its last.
    in_front: bool = False


class Totals(NamedTuple):
    """Of the values that are there."""

    items: int = 0
    room: int = 0
    text_bytes: int = 0


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class Heap:
    """Never grows: a table takes a new one."""

    def __init__(self, dtype: str, item_shape: tuple[int, ...]) -> None:
        self._is_text, self._item_shape = dtype == "string", item_shape
        self._cell = NUMPY["int64" if self._is_text else dtype]
        self._size = self._cell.itemsize * prod(item_shape)
        self._data, self._text = np.empty(0, np.uint8), NO_TEXT.copy()
        # Where the items and the text end. They pass the totals by what overwritten values have left.
        self._end = self._text_end = 0
        self.totals = Totals()

    @property
    def nbytes(self) -> int:
        return len(self._data) + len(self._text)

    @property
    def content_bytes(self) -> int:
        item_bytes = STRING_BYTES * prod(self._item_shape) if self._is_text else self._size
        return self.totals.items * item_bytes + self.totals.text_bytes

    def read(self, spans: Array, counts: Array, total: int) -> Tensor:
        """The first counts[i] items of each run. Where a run is empty, they are left for the caller to set."""
        cells = np.empty((total, *self._item_shape), self._cell)
        runs.read(self._data, self._size, spans, counts, _bytes_of(cells))
        return Strings(cells, self._text) if self._is_text else cells

    def has_room(self, items: int, text_bytes: int) -> bool:
        return (self._end + items) * self._size <= len(self._data) and self._text_end + text_bytes <= len(self._text)

    def is_larger_than(self, share: float, keys: int) -> bool:
        """Than a share of what its values need, beyond a little that is not worth a pass over the keys."""
        needed = self.totals.room * self._size + self.totals.text_bytes
        return self.nbytes > share * needed + 4 * _SMALL_BYTES + 2 * keys

    def stored(self, items: Tensor) -> Array:
        """The items as `write` takes them. Their text is appended, so there must be room for it."""
        if not isinstance(items, Strings):
            return _bytes_of(items)
        offsets, start = np.empty(items.size + 1, np.int64), self._text_end
        pack_text(items.text, items.spans.ravel(), 0, self._text[start:], offsets)
        spans = Strings.between(offsets, self._text).spans
        move_spans(spans, start, spans)
        self._text_end += items.text_bytes
        return _bytes_of(spans)

    def write(self, rows: Array, splice: Splice, stored: Array, totals: Totals) -> None:
        positions, kept, counts, _, in_front = splice
        self._end = runs.splice(self._data, self._size, self._end, rows, positions, kept, counts, stored, in_front)
        self.totals = totals

    def repacked(self, spans: Array, more: int, more_text: int, *, spare: bool) -> "Heap":
        """With only these runs, whose spans it sets, and room for more items and text."""
        used, text_bytes = self.totals.room * self._size, self.totals.text_bytes
        # Whichever part fills up first, all is copied again, so each has spare room in proportion to all.
        shared = (used + text_bytes + spans.nbytes) // 32

        def room(live: int, wanted: int) -> int:
            return live + max(wanted + wanted // 20, live // 7 + shared if spare else live // 20) + _SMALL_BYTES

        if self.totals.room + more > LONGEST_TEXT:
            raise TooLarge(f"The lists of one map hold at most {LONGEST_TEXT} items.")
        packed = copy(self)
        packed._data = aligned_bytes(min(room(used, more * self._size), LONGEST_TEXT * self._size))
        packed._end = self.totals.room
        if not self._is_text:
            runs.repack(self._data, self._size, spans, packed._data)
            return packed
        require_addressable(text_bytes + more_text)
        packed._text, packed._text_end = np.empty(min(room(text_bytes, more_text), LONGEST_TEXT), np.uint8), 0
        # A run's spare room then holds empty strings, so all the items can be packed as one tensor.
        packed._data[:used] = 0
        runs.repack(self._data, self._size, spans, packed._data)
        packed._data[:used] = packed.stored(Strings(packed._data[:used].view(np.int64), self._text))
        return packed

    def copy(self) -> "Heap":
        copied, used = copy(self), self._end * self._size
        copied._data, copied._text = aligned_bytes(len(self._data)), np.empty_like(self._text)
        copied._data[:used], copied._text[: self._text_end] = self._data[:used], self._text[: self._text_end]
        return copied


def text_bytes_of(items: Tensor) -> int:
    return items.text_bytes if isinstance(items, Strings) else 0
