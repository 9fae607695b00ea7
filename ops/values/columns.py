"""Tensors with missing elements, and ragged rows."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ops.errors import Invalid, TooLarge, subscript
from ops.kernels.arrays import INT32_MAX, Array, aligned_copy
from ops.kernels.segments import checked_total, join_runs, offsets_of
from ops.values.casting import convert
from ops.values.strings import Strings, Tensor, cells_of, with_cells


class Masked:
    """A tensor in which some element is missing. Such an element's place in `values` holds 0 or ""."""

    __slots__ = ("dtype", "shape", "valid", "values")

    def __init__(self, values: Tensor, valid: Array) -> None:
        self.values, self.valid, self.dtype, self.shape = values, valid, values.dtype, values.shape

    @property
    def size(self) -> int:
        return self.valid.size

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.valid.nbytes

    def __len__(self) -> int:
        return len(self.valid)

    def __getitem__(self, index: Any) -> "Masked":
        return Masked(self.values[index], self.valid[index])

    def ravel(self) -> "Masked":
        return self.reshape(-1)

    def reshape(self, *shape: Any) -> "Masked":
        return Masked(self.values.reshape(*shape), self.valid.reshape(*shape))

    def to_numpy(self) -> Array:
        """As Python objects, with None."""
        objects = self.values.to_numpy() if isinstance(self.values, Strings) else self.values.astype(object)
        objects[~self.valid] = None
        return objects

    def tolist(self) -> Any:
        return self.to_numpy().tolist()


Column = Tensor | Masked


def masked(values: Tensor, valid: Array | None) -> Column:
    return values if valid is None or valid.all() else Masked(values, valid)


def unmasked(column: Column) -> tuple[Tensor, Array | None]:
    return (column.values, column.valid) if isinstance(column, Masked) else (column, None)


class Lengths:
    """How many items each row has, checked once. Kernels may rely on them."""

    __slots__ = ("_offsets", "counts", "dtype", "shape", "total")

    def __init__(self, counts: Array, field: str) -> None:
        self.counts, self.dtype, self.shape = counts, counts.dtype, counts.shape
        self.total = checked_total(counts, field)
        self._offsets: Array | None = None

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def offsets(self) -> Array:
        """Row i spans offsets[i] to offsets[i + 1]."""
        if self._offsets is None:
            self._offsets = offsets_of(self.counts)
        return self._offsets

    def require_total(self, count: int, name: str, of: str, field: str) -> None:
        if self.total != count:
            detail = f"{name} must add up to {count}, the length of {of}; got {self.total}."
            raise Invalid(detail, field, code="shape_mismatch")


class Rows:
    """Ragged rows. The shape is their count, then the shape of `values`, which holds their items end to end."""

    __slots__ = ("lengths", "shape", "values")

    def __init__(self, lengths: Lengths, values: Any) -> None:
        self.lengths, self.values, self.shape = lengths, values, (len(lengths), *values.shape)

    @classmethod
    def checked(cls, counts: Array, values: Any, field: str) -> "Rows":
        """`field` is that of the counts, which may have any integer dtype."""
        if counts.dtype.kind not in "iu" or counts.ndim != 1 or not values.shape:
            raise Invalid("Rows need 1-D integer lengths, and data with a first axis.", field, code="wrong_rank")
        lengths = Lengths(convert(counts, "int32", field), field)
        lengths.require_total(values.shape[0], "lengths", "data", field)
        return cls(lengths, values)

    @property
    def nbytes(self) -> int:
        return self.lengths.counts.nbytes + int(self.values.nbytes)

    def __len__(self) -> int:
        return len(self.lengths)


def require_same_lengths(first: Lengths, second: Lengths, field: str) -> None:
    if first is not second and not np.array_equal(first.counts, second.counts):
        raise Invalid("Rows that meet must have the same row lengths.", field, code="shape_mismatch")


def gather_runs(source: Tensor, starts: Array, counts: Array) -> Tensor:
    """Put counts[i] items of `source`, from starts[i] on, end to end."""
    return with_cells(source, join_runs(cells_of(source), starts, counts))


def pick_rows(rows: Rows, positions: Array) -> Rows:
    counts, starts = rows.lengths.counts[positions], rows.lengths.offsets[:-1][positions]
    return Rows(Lengths(counts, ""), gather_runs(rows.values, starts, counts))


def cut_like(lengths: Lengths, items: Any) -> Rows:
    """Where the items are rows themselves, those that fall in one row are joined."""
    if type(items) is Rows:
        return Rows.checked(np.diff(items.lengths.offsets[lengths.offsets]), items.values, "")
    return Rows(lengths, items)


def as_rows(value: Tensor | Rows) -> Rows:
    """A tensor's second axis makes rows of one length."""
    if isinstance(value, Rows):
        return value
    count, width, *item = value.shape
    if count and width > INT32_MAX:
        raise TooLarge(f"A row has at most {INT32_MAX} items; got {width}.")
    return Rows(Lengths(np.full(count, count and width, np.int32), ""), value.reshape(count * width, *item))


def first_missing(value: object) -> str | None:
    """The place of the first missing element, as `[1][0]`."""
    column = value.values if isinstance(value, Rows) else value
    if not isinstance(column, Masked):
        return None
    lengths = value.lengths.counts if isinstance(value, Rows) else None
    return place_of(int(column.valid.argmin()), column.shape, lengths)


def place_of(position: int, shape: Sequence[int], row_lengths: Array | None) -> str:
    """From a flat position among a tensor's elements, or among those of rows, to `[1][0]`."""
    if row_lengths is None:
        return subscript(position, shape)
    item, within = divmod(position, prod(shape[1:]))
    row = int(np.searchsorted(np.cumsum(row_lengths), item, side="right"))
    return f"[{row}][{item - row_lengths[:row].sum()}]{subscript(within, shape[1:])}"


def own_copy(value: Tensor | Rows) -> Tensor | Rows:
    """It shares no memory, and is laid out for keeping."""
    if isinstance(value, Rows):
        return Rows(Lengths(aligned_copy(value.lengths.counts), ""), own_copy(value.values))
    return value.copy() if isinstance(value, Strings) else aligned_copy(value)
