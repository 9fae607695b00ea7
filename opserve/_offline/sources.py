"""Data as parts that can be read side by side: files, or slices of a frame."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from ops.errors import Invalid, quote
from ops.pipeline.plan import Plan
from ops.values.dtypes import NUMPY
from ops.values.spec import Spec
from opserve._frames import as_frame, columns_of, names_in
from schemas.files.base import Batch, TextOptions
from schemas.files.errors import FileError
from schemas.files.parts import check_columns, find_parts, settle_types

# Fewer rows would leave the threads waiting for Python, and more would leave some of them idle.
SLICE_ROWS = 1 << 16


class Part(Protocol):
    size: int

    def batches(self, columns: Mapping[str, pa.DataType | None], *, coded: Collection[str] = ()) -> Iterator[Batch]: ...


class Source(NamedTuple):
    parts: Sequence[Part]
    # Of the columns that may be asked for.
    types: dict[str, pa.DataType]
    paths: Collection[Path] = ()

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def no_rows(self) -> pa.Table:
        return pa.schema(self.types).empty_table()


class Slice:
    def __init__(self, table: pa.Table, start: int) -> None:
        self._table, self._start = table, start
        self.size = len(table)

    def batches(self, columns: Mapping[str, pa.DataType | None], *, coded: Collection[str] = ()) -> Iterator[Batch]:
        yield Batch(self._table.select(list(columns)), self.size, "Row", range(self._start, self._start + self.size))


def slices_of(table: pa.Table) -> Source:
    """No slice spans two long chunks, which would have to be copied together."""
    chunks = table.to_batches(SLICE_ROWS)
    parts, start, stop = [], 0, 0
    for chunk in chunks:
        stop += len(chunk)
        if 2 * (stop - start) > SLICE_ROWS or start < stop == len(table):
            parts.append(Slice(table.slice(start, stop - start), start))
            start = stop
    return Source(parts, dict(zip(table.column_names, table.schema.types, strict=True)))


def is_files(data: object) -> bool:
    paths = data if isinstance(data, list | tuple) else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def open_source(
    data: Any, plan: Plan, beside: Collection[str], keep: Collection[str] = (), options: TextOptions | None = None
) -> Source:
    """With the plan's inputs that are not given `beside` it, and the columns to `keep`."""
    inputs = {name: declared for name, declared in plan.inputs.items() if name not in beside}
    if not is_files(data):
        frame = as_frame(data)
        for name in inputs.keys() - set(names_in(frame)):
            raise Invalid(f"The pipeline needs the column {quote(name)}.", f"inputs.{name}", code="missing")
        table = columns_of(frame, list(inputs), plan.wanted)
        # Bytes that are not text must not get into a vocabulary.
        table.validate(full=True)
        return slices_of(table)
    parts = find_parts(data if isinstance(data, list | tuple) else [data], options or TextOptions())
    types = {name: _arrow_type(name, declared) for name, declared in inputs.items() if declared}
    check_columns(parts, types)
    for name, declared in inputs.items():
        # A matrix of one column may be stored as a plain column.
        if declared and declared.shape[1:] == (1,) and not _holds_lists(parts[0], name, types[name]):
            types[name] = types[name].value_type
    types |= settle_types(parts, [name for name in [*inputs, *keep] if name not in types])
    return Source(parts, types, {part.path for part in parts})


def _holds_lists(part: Part, name: str, kind: pa.DataType) -> bool:
    """Going by its first rows."""
    try:
        first = next(part.batches({name: kind}), None)
    except FileError:
        return False
    return first is None or pa.types.is_nested(first.table[name].type)


def _arrow_type(name: str, declared: Spec) -> pa.DataType:
    if declared.kind != "tensor" or not declared.shape:
        detail = f"The input {quote(name)} is not a column, so no file can give it; make it a literal or a blob."
        raise Invalid(detail, f"inputs.{name}", code="wrong_kind")
    kind = pa.string() if declared.dtype == "string" else pa.from_numpy_dtype(NUMPY[declared.dtype])
    for _ in declared.shape[1:]:
        kind = pa.list_(kind)
    return kind
