"""From Arrow's columns to values, sharing their buffers where the layout allows."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from ops.errors import Invalid, TooLarge, show_shape
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.moving import select
from ops.kernels.text import LONGEST_TEXT, spans_of_views
from ops.values.arrow import layouts
from ops.values.arrow.layouts import bits_in, element_type, numbers_in, validity_of, viewed_bytes
from ops.values.casting import convert_exactly
from ops.values.columns import Column, Lengths, Masked, Rows, masked, place_of, unmasked
from ops.values.dtypes import NAME_OF, NUMPY
from ops.values.frames import Wanted
from ops.values.operands import Operand, Untyped
from ops.values.spec import Shape, ShapeLimits, Spec
from ops.values.strings import NO_TEXT, Strings, Tensor, cells_of, concatenate, with_cells

# The widest element, and whether it is missing.
_ELEMENT_BYTES = 9


class Nulls(Untyped):
    """Elements that are all missing, and so fit any dtype."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    @property
    def content(self) -> str:
        return ""

    def to(self, dtype: str) -> Column:
        zeros = np.zeros(self.shape, np.int64 if dtype == "string" else dtype)
        return masked(Strings(zeros, NO_TEXT) if dtype == "string" else zeros, np.zeros(self.shape, bool))

    def declared_as(self, dtype: str) -> Column:
        return self.to(dtype)


class ColumnReader:
    """A few bytes of Arrow can stand for any number of elements, so all that it makes is counted first."""

    def __init__(self, limits: ShapeLimits, reserve: Callable[[int], None] = lambda size: None) -> None:
        self._limits, self._reserve, self._made = limits, reserve, 0

    def admit(self, size: int, field: str) -> None:
        self._made += size
        if self._made > self._limits.max_bytes:
            detail = f"Columns may expand to {self._limits.max_bytes} bytes in all; got {self._made} or more."
            raise TooLarge(detail, field)
        self._reserve(size)

    def validate(self, table: pa.Table, prefix: str, *, full: bool = True) -> None:
        """Only columns that have passed this may be read. Raises ArrowInvalid for broken buffers."""
        for position, (name, column_type) in enumerate(zip(table.column_names, table.schema.types, strict=True)):
            if element_type(column_type, self._limits.max_rank, prefix + name) == layouts.STRING_VIEW and full:
                column = table.column(position)
                column.validate()
                self.admit(sum(map(viewed_bytes, column.chunks)), prefix + name)
        table.validate(full=full)

    def read(self, column: pa.ChunkedArray, wants: Wanted, field: str) -> Operand:
        chunks = [chunk for chunk in column.chunks if len(chunk)] or [pa.nulls(0, column.type)]
        kind, declared = column.type.id, wants.declared
        widths = declared.shape[1:] if declared else ()
        counts = None
        if kind in layouts.LISTS and wants.takes_rows(by_default=kind != layouts.FIXED_LIST):
            parts = [self._rows(chunk, widths[1:], field) for chunk in chunks]
            counts = np.concatenate([each for each, _ in parts], dtype=np.int32)
            items = self._joined([each for _, each in parts], field)
        elif kind == layouts.NULL and wants.takes_rows(by_default=False):
            self.admit(4 * len(column), field)
            counts, items = np.zeros(len(column), np.int32), np.empty((0, *(each or 0 for each in widths[1:])), bool)
        else:
            items = self._joined([self._tensor(chunk, widths, field) for chunk in chunks], field)
        typed: Operand = items
        if declared:
            typed = self._converted(items, declared.dtype, counts, field)
        elif element_type(column.type, self._limits.max_rank, field) == layouts.NULL:
            typed = Nulls(items.shape)
        return typed if counts is None else Rows(Lengths(counts, field), typed)

    def _converted(self, column: Column, dtype: str, counts: Array | None, field: str) -> Column:
        if column.dtype == NUMPY[dtype]:
            return column
        self.admit(_ELEMENT_BYTES * column.size, field)
        values, valid = unmasked(column)
        if not column.size or (valid is not None and not valid.any()):
            return Nulls(column.shape).to(dtype)
        if isinstance(values, Strings) or dtype == "string":
            # The plan refuses it, as it does in any format.
            return column
        try:
            return masked(convert_exactly(values, dtype, ""), valid)
        except Invalid as misfit:
            misfit.field = field + place_of(int(str(misfit.field).strip("[]")), column.shape, counts)
            raise

    def _joined(self, parts: Sequence[Column], field: str) -> Column:
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        if len(shapes := {part.shape[1:] for part in parts}) > 1:
            detail = f"These lists must have one shape; got {show_shape(min(shapes))} and {show_shape(max(shapes))}."
            raise Invalid(detail, field, code="shape_mismatch")
        self._require_count(sum(max(part.size, len(part)) for part in parts), field)
        self.admit(2 * sum(part.nbytes for part in parts), field)
        values = concatenate([unmasked(part)[0] for part in parts])
        if Masked not in map(type, parts):
            return values
        flags = [part.valid if isinstance(part, Masked) else np.ones(part.shape, bool) for part in parts]
        return Masked(values, np.concatenate(flags))

    def _require_count(self, count: int, field: str) -> None:
        if count > INT32_MAX:
            raise TooLarge(f"A tensor has at most {INT32_MAX} elements; got {count}.", field)

    def _admit_elements(self, count: int, each: int, field: str) -> None:
        self._require_count(count, field)
        self.admit(count * each, field)

    def _tensor(self, array: pa.Array, widths: Shape, field: str) -> Column:
        kind, count = array.type.id, len(array)
        if kind in layouts.NUMERIC:
            dtype = layouts.NUMERIC[kind]
            self._admit_elements(count, dtype.itemsize + 1 if array.null_count else 0, field)
            return _with_gaps(numbers_in(array.buffers()[1], dtype, array.offset, count), validity_of(array))
        self._admit_elements(count, _ELEMENT_BYTES, field)
        if kind in layouts.LISTS:
            return self._matrix(array, widths, field)
        if kind == layouts.NULL:
            return Nulls((count,)).to("bool")
        if kind == layouts.BOOL:
            return _with_gaps(bits_in(array.buffers()[1], array.offset, count), validity_of(array))
        if kind == layouts.DICTIONARY:
            return self._decoded(array, field)
        if kind == layouts.RUN_ENDS:
            ends = cast(Array, self._tensor(array.run_ends, (), field)).astype(np.int64)
            repeats = np.diff((ends - array.offset).clip(0, count), prepend=0)
            return self._picked(self._tensor(array.values, (), field), np.arange(len(ends)).repeat(repeats), field)
        return _viewed_strings(array) if kind == layouts.STRING_VIEW else _strings(array)

    def _decoded(self, array: pa.Array, field: str) -> Column:
        entries, valid = self._tensor(array.dictionary, (), field), validity_of(array)
        codes = numbers_in(array.buffers()[1], layouts.NUMERIC[array.type.index_type.id], array.offset, len(array))
        self.admit(8 * len(codes), field)
        codes = codes.astype(np.intp, copy=False)
        if valid is not None:
            # A null gets an entry of its own.
            entries = self._joined([entries, Nulls((1,)).to(NAME_OF[entries.dtype])], field)
            codes = select(valid, codes, np.array(len(entries) - 1))
        values, has_value = unmasked(entries)
        picked = self._picked(values, codes, field)
        column = masked(
            cast(Tensor, picked), cast(Array, has_value).take(codes) if array.dictionary.null_count else valid
        )
        if isinstance(picked, Strings):
            picked.coded = entries if isinstance(column, Masked) else values, codes
        return column

    def _picked(self, column: Column, positions: Array, field: str) -> Column:
        self._admit_elements(len(positions) * (column.size // max(len(column), 1)), _ELEMENT_BYTES, field)
        values, valid = unmasked(column)
        values, valid = values.take(positions, 0), None if valid is None else valid.take(positions, 0)
        if isinstance(values, Strings):
            # The text is shared for now, but whatever reads or keeps the strings pays for each.
            self.admit(values.text_bytes, field)
        return masked(values, valid)

    def _matrix(self, array: pa.Array, widths: Shape, field: str) -> Column:
        valid = None
        if array.type.id == layouts.FIXED_LIST:
            width, valid = array.type.list_size, validity_of(array)
            items = self._tensor(array.values.slice(array.offset * width, len(array) * width), widths[1:], field)
        else:
            counts, items = self._rows(array, widths[1:], field)
            width = widths[0] if widths and widths[0] is not None else int(counts[0]) if len(counts) else 0
            if (others := counts[counts != width]).size:
                detail = f"Each of these lists must have {width} items; got one of {others[0]}."
                raise Invalid(detail, field, code="shape_mismatch")
        shape = (len(array), width, *items.shape[1:])
        self._limits.check(Spec(NAME_OF[items.dtype], shape), field)
        if valid is None:
            return items.reshape(shape)
        self.admit(_ELEMENT_BYTES * items.size, field)
        return _with_gaps(items.reshape(shape), valid.repeat(items.size // len(array)).reshape(shape))

    def _rows(self, array: pa.Array, widths: Shape, field: str) -> tuple[Array, Column]:
        """Each list's length, and their items end to end."""
        self._admit_elements(len(array), 32, field)
        starts, counts = _extents_of_lists(array)
        total = int(counts.sum(dtype=np.float64))
        self._require_count(total, field)
        filled = counts > 0
        starts, sizes = starts[filled], counts[filled]
        stops = starts + sizes
        first, last = (int(starts.min()), int(stops.max())) if total else (0, 0)
        items = self._tensor(array.values.slice(first, last - first), widths, field)
        if (starts[1:] == stops[:-1]).all():
            return counts, items
        # Views may overlap, and a null list may have items beneath it.
        self.admit(16 * total, field)
        positions = (stops - first - sizes.cumsum()).repeat(sizes) + np.arange(total)
        return counts, self._picked(items, positions, field)


def _extents_of_lists(array: pa.Array) -> tuple[Array, Array]:
    """Where each list starts among the array's values, and its length, which is 0 for a null one."""
    kind, count, skipped = array.type.id, len(array), array.offset
    if kind == layouts.FIXED_LIST:
        counts = np.full(count, array.type.list_size)
        starts = np.arange(skipped, skipped + count) * counts
    elif kind in (layouts.LIST, layouts.LARGE_LIST):
        offsets = numbers_in(array.buffers()[1], layouts.OFFSETS[kind], skipped, count and count + 1)
        starts, counts = offsets[:-1], np.diff(offsets)
    else:
        starts, counts = (numbers_in(each, layouts.OFFSETS[kind], skipped, count) for each in array.buffers()[1:3])
    valid = validity_of(array)
    return starts.astype(np.int64), counts if valid is None else counts * valid


def _strings(array: pa.Array) -> Column:
    if not len(array):
        return Nulls((0,)).to("string")
    _, between, text = array.buffers()
    offsets = numbers_in(between, layouts.OFFSETS[array.type.id], array.offset, len(array) + 1)
    strings = Strings.between(offsets, numbers_in(text, NUMPY["uint8"], 0, int(offsets[-1])))
    return _with_gaps(strings, validity_of(array))


def _viewed_strings(array: pa.Array) -> Column:
    """A view is 16 bytes: a length, and then the string itself if that fits."""
    views = numbers_in(array.buffers()[1], NUMPY["uint32"], 4 * array.offset, 4 * len(array))
    spans = np.empty(len(array), np.int64)
    if views.nbytes > LONGEST_TEXT or not spans_of_views(views, spans):
        return _strings(array.cast(pa.large_string()))
    return _with_gaps(Strings(spans, views.view(np.uint8)), validity_of(array))


def _with_gaps(column: Column, valid: Array | None) -> Column:
    """Arrow may keep anything beneath a null, and our kernels expect a zero."""
    if valid is None:
        return column
    values: Tensor
    values, already = unmasked(column)
    cells: Any = cells_of(values)
    cleared = with_cells(values, select(valid, cells, np.zeros((), cells.dtype)))
    return masked(cleared, valid if already is None else valid & already)
