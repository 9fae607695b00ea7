"""Where a file has its values, and which of the options, the live map and the file says what type they have."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from opserve_client import BlobInfo
from opserve_client._files.dump import EXACT_TYPES
from opserve_client._files.keys import refuse_padding
from opserve_client._files.values import Shape, ValueType, dtype_of, guess_type, read_values, split, stated_type
from opserve_client._reader.base import Batch, Part, positions_of
from opserve_client._reader.cells import is_list
from opserve_client._reader.delimited import DelimitedPart
from opserve_client._reader.errors import CellError, FileError
from opserve_client._reader.parquet import ParquetPart
from opserve_client._values import Array, FlatRows


class ValueOptions(NamedTuple):
    dtype: str | None = None
    shape: Shape | None = None
    item_separator: str | None = None


class ValueColumn:
    """One column, or those from FIRST..LAST as one of lists. With `are_ids`, it has the ids of an index."""

    def __init__(self, name: str, first: Part, options: ValueOptions, *, are_ids: bool) -> None:
        self.name, self._first, self._options, self._are_ids = name, first, options, are_ids
        self._spread = [] if are_ids else _columns_between(name, first)
        # The file's columns that it is made of, and the type to read each as.
        self.sources = dict.fromkeys(self._spread or [name], pa.string())
        self._stated: pa.DataType | None = None
        self.type, self._chosen_by = ValueType("int64", ()), ""

    def note_types(self, stated: Sequence[tuple[Part, str, pa.DataType]]) -> None:
        """Those that the files give for its sources."""
        schemas = [pa.schema({"value": self._checked(*each)}) for each in stated]
        try:
            widest = pa.unify_schemas([pa.schema({"value": pa.null()}), *schemas], promote_options="permissive")[0].type
        except pa.ArrowException:
            # The cells then decide, and those that do not fit are refused.
            return
        if widest != pa.null():
            self._stated = pa.list_(widest) if self._spread else widest
        if is_list(widest) and not isinstance(self._first, DelimitedPart):
            self.sources[self.name] = pa.list_(pa.float64() if pa.types.is_floating(widest.value_type) else pa.string())

    def _checked(self, part: Part, name: str, kind: pa.DataType) -> pa.DataType:
        item = kind.value_type if is_list(kind) and not (self._are_ids or self._spread) else kind
        if not (dtype_of(item) or pa.types.is_decimal(item) or item == pa.null()):
            rule = "must hold integers" if self._are_ids else "must hold numbers, booleans, text, or lists of those"
        elif self._options.item_separator and kind not in (pa.string(), pa.null()):
            rule = "must hold text, to be split at --item-separator"
        else:
            return kind
        raise FileError(f"{part.path}: The column {name!r} {rule}; got {kind}.")

    def gathered(self, cells: dict[str, pa.Array]) -> pa.Array:
        """Its one column, from the cells of its sources."""
        if self._spread:
            return _side_by_side([cells[name] for name in self._spread])
        separator = self._options.item_separator
        return split(cells[self.name].cast(pa.string()), separator) if separator else cells[self.name]

    def settle(self, live: BlobInfo | None, first_batches: Callable[[], list[Batch]]) -> None:
        dtype, shape, _ = self._options
        if self._are_ids:
            return
        if live and live.value_dtype and not dtype and shape is None:
            # Pipelines rely on the type, so only an option changes it. Ids have always taken their width from the file.
            width = "int32" if self._stated == pa.int32() else "int64"
            self.type = ValueType(width if live.value_shape is None else live.value_dtype, live.value_shape or ())
            self._chosen_by = f"the map {live.name!r} has"
        elif self._was_dumped():
            dumped = stated_type(self._stated)
            self.type = ValueType(dtype or dumped.dtype, dumped.shape if shape is None else shape)
            self._chosen_by = "the file states"
        else:
            self.type, self._chosen_by = self._guess(first_batches()), "the first rows read as"

    def _was_dumped(self) -> bool:
        """Its types then mean just what they say."""
        if self._stated is None or self._spread or self._options.item_separator:
            return False
        if isinstance(self._first, ParquetPart):
            return EXACT_TYPES.items() <= (pq.read_schema(self._first.location).metadata or {}).items()
        return isinstance(self._first, DelimitedPart)

    def _guess(self, batches: list[Batch]) -> ValueType:
        dtype, shape, _ = self._options
        shape = (len(self._spread),) if self._spread and shape is None else shape
        cells = [each.table[self.name].chunk(0) for each in batches] or [pa.array([], self._stated or pa.int64())]
        sample = pa.concat_arrays([each for each in cells if each.type == cells[0].type])
        try:
            return guess_type(sample, self._stated, dtype, shape)
        except CellError:
            # Reading the rows will name the cell.
            return ValueType(dtype or "string", shape or (None,))

    def read(self, batch: Batch) -> Array | FlatRows:
        cells, is_told = batch.table[self.name].chunk(0), self._options.dtype is not None
        with batch.naming(self.name):
            if self.type == ("string", ()) and not (is_told or self._stated or is_list(cells.type)):
                refuse_padding(cells, "--value-dtype")
            try:
                return read_values(cells, self.type, may_round=is_told)
            except CellError as error:
                if self._are_ids or (is_told and not self.type.shape):
                    raise
                hint = f"{self._chosen_by} {self.type} values; see --value-dtype and --value-shape"
                raise CellError(error.position, error.cell, f"{error.rule} ({hint})") from None


def _columns_between(name: str, part: Part) -> list[str]:
    """Those that FIRST..LAST names. Without LAST, they run to the end."""
    first, mark, last = name.partition("..")
    if not mark or name in (names := part.names()):
        return []
    last = last or names[-1]
    ends = positions_of([first, last], names, part.path)
    if ends[first] > ends[last]:
        raise FileError(f"{part.path}: The column {first!r} comes after {last!r}.")
    return names[ends[first] : ends[last] + 1]


def _side_by_side(columns: list[pa.Array]) -> pa.Array:
    """A list for each row, with its cell from each column."""
    if len({each.type for each in columns}) > 1:
        columns = [each.cast(pa.string()) for each in columns]
    by_row = np.arange(len(columns) * len(columns[0])).reshape(len(columns), -1).T.ravel()
    return pa.FixedSizeListArray.from_arrays(pa.concat_arrays(columns).take(by_row), len(columns))
