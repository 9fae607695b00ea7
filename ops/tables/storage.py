"""A table's memory: its rows, the text of its string keys, and the slots that lead to them."""

from collections.abc import Sequence

import numpy as np

from ops.errors import Invalid
from ops.kernels.arrays import Array, aligned_bytes, aligned_copy
from ops.kernels.hashing import SEED
from ops.kernels.text import pack_text
from ops.tables import slots as kernels
from ops.values.columns import Column, unmasked
from ops.values.dtypes import NAME_OF
from ops.values.foreign import adopt
from ops.values.strings import NO_TEXT, Strings, Tensor, require_addressable

# Short strings are copied 16 bytes at a time.
_TEXT_SLACK = 16
_ALL_USABLE, _NO_VALUES = np.empty(0, bool), np.empty(0, np.int64)


class Storage:
    """Never grows: a table takes a new one. Text is only appended to, so strings that were given out stay right."""

    def __init__(self, rows: Array, slots: Array, text: Array | None) -> None:
        self.rows, self.slots, self.text = rows, slots, text
        self.mask = (1 << len(rows).bit_length()) - 1
        parts = (slots, rows, NO_TEXT if text is None else text)
        located = [number for part in parts for number in (part.ctypes.data, len(part))]
        self.location = np.array([*located, self.mask, rows.shape[1]], np.int64).tobytes()
        self.nbytes = sum(part.nbytes for part in parts)

    @classmethod
    def holding(cls, used: Array, capacity: int, text: Array | None) -> "Storage":
        rows = np.empty((capacity, used.shape[1]), np.int64)
        rows[: len(used)] = used
        storage = cls(rows, aligned_bytes(capacity * kernels.SLOTS_PER_KEY * 4, np.zeros).view(np.uint32), text)
        kernels.place(storage.slots, storage.mask, SEED, rows, len(used), text)
        return storage

    def copy(self, size: int, text_end: int) -> "Storage":
        """Of a table with `size` keys, whose text ends at `text_end`."""
        rows, slots, text = np.empty_like(self.rows), aligned_copy(self.slots), self.text
        rows[:size] = self.rows[:size]
        if self.text is not None:
            text = np.empty_like(self.text)
            text[:text_end] = self.text[:text_end]
        return Storage(rows, slots, text)

    def with_text(self, size: int, room: int) -> tuple["Storage", Array]:
        """With only the first `size` keys' text, and `room` in all. The caller sets the spans that it gives."""
        assert self.text is not None
        require_addressable(room + _TEXT_SLACK)
        offsets, text = np.empty(size + 1, np.int64), np.empty(room + _TEXT_SLACK, np.uint8)
        pack_text(self.text, self.rows[:size, 0].copy(), 0, text, offsets)
        return Storage(self.rows, self.slots, text), Strings.between(offsets, text).spans


def as_cells(keys: Tensor) -> tuple[Array, Array | None]:
    """Flat keys as kernels take them, and their text. A uint64 keeps its bits."""
    if isinstance(keys, Strings):
        return keys.spans.ravel(), keys.text
    return keys.astype(np.int64, copy=False).ravel(), None


def find_in(
    storages: Sequence[Storage], key_dtype: str, keys: Column, value_dtype: str | None, absent: int
) -> tuple[Array, Array]:
    """Each key's flat position or -1, and its value or `absent`. With several tables, `keys` has a row for each."""
    # A plugin has its strings as Python's.
    plain, valid = unmasked(adopt(keys, "keys") if key_dtype == "string" and type(keys) is np.ndarray else keys)
    if plain.dtype.kind not in ("O" if key_dtype == "string" else "iu"):
        raise Invalid(f"The table has {key_dtype} keys; got {NAME_OF[plain.dtype]}.", "keys", code="dtype_mismatch")
    (cells, text), usable = as_cells(plain), _ALL_USABLE if valid is None else valid.ravel()
    if (key_dtype == "uint64") != (plain.dtype == np.uint64):
        # The top bit means one thing in a signed key and another in an unsigned one.
        usable = cells >= 0 if valid is None else (cells >= 0) & usable
    positions = np.empty(len(cells), np.int64)
    values = _NO_VALUES if value_dtype is None else np.empty(len(cells), value_dtype)
    locations = np.frombuffer(b"".join([storage.location for storage in storages]), np.int64)
    kernels.find(locations, SEED, cells, text, usable, positions, absent, values)
    return positions, values
