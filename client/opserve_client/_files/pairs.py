"""Files as batches of checked keys and values."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from opserve_client import BlobInfo
from opserve_client._files.dump import EXACT_TYPES
from opserve_client._files.keys import guess_dtype, guessed_integers, refuse_padding, refuse_totals
from opserve_client._files.values import LIST, Shape, ValueType, dtype_of, guess_type, read_values, split, stated_type
from opserve_client._reader import base, lines
from opserve_client._reader.cells import integers, is_list, is_text, refuse_exponents
from opserve_client._reader.delimited import DelimitedPart
from opserve_client._reader.errors import CellError, FileError, NoSuchColumnError
from opserve_client._reader.json_lines import JsonLinesPart
from opserve_client._reader.parquet import ParquetPart, holds_bytes
from opserve_client._reader.parts import Batch, Part, TextOptions, check_columns, find_parts, parts_of_file
from opserve_client._reader.vocabularies import ObjectPart, TokensPart, as_vocabulary
from opserve_client._values import Array, FlatRows

_RANGE = ".."


class ValueOptions(NamedTuple):
    dtype: str | None = None
    shape: Shape | None = None
    item_separator: str | None = None


class Pairs(NamedTuple):
    keys: Array
    # None for an index whose file gives no ids.
    values: Array | FlatRows | None
    batch: Batch


class PairFile:
    def __init__(
        self,
        path: Path,
        key: str | None,
        value: str | None,
        options: TextOptions,
        *,
        kind: str,
        key_dtype: str | None,
        values: ValueOptions,
        live: BlobInfo | None,
        skip_empty: bool,
    ) -> None:
        """`live` is the blob that the file is to replace."""
        self.kind, self.skipped, self._skip_empty, self._options = kind, 0, skip_empty, values
        if path.is_file() and not path.stat().st_size:
            raise FileError(f"{path}: The file is empty.")
        self._parts = parts_of_file(path, options) if path.is_file() else find_parts([path], options)
        self.size = sum(part.size for part in self._parts)
        is_unnamed = key is None and value is None
        if is_unnamed and len(self._parts) == 1:
            self._parts = [as_vocabulary(self._parts[0])]
        first = self._parts[0]
        self.key = key or ("1" if options.no_header else "key")
        self.value: str | None = value or ("2" if options.no_header else "value")
        # An index gives its own ids. Those that a file has for it are read only to be checked.
        if kind == "index" and not value and not (is_unnamed and _has_ids(first)):
            self.value = None
        self._spread = self._columns_between(self.value) if self.value and kind == "map" else []
        self._columns = dict.fromkeys([self.key, *(self._spread or filter(None, [self.value]))], pa.string())
        stated_key, self._stated_value = self._stated_types(no_header=options.no_header)
        if (
            self._stated_value
            and is_list(self._stated_value)
            and not (self._spread or isinstance(first, DelimitedPart))
        ):
            is_float = pa.types.is_floating(self._stated_value.value_type)
            self._columns[str(self.value)] = pa.list_(pa.float64() if is_float else pa.string())
        self._is_escaped = stated_key == "string"
        self._guessed = not (key_dtype or stated_key)
        # JSON's first records tell a type, which a later one need not have.
        self._is_told = bool(key_dtype) or not (self._guessed or isinstance(first, JsonLinesPart))
        self._batches = self._read()
        self.key_dtype = key_dtype or stated_key or self._guess_key_dtype()
        if not key_dtype and self._has_keys_past_int64():
            self.key_dtype = "uint64"
        self.value_type, self._type_source = self._settle_values(live)
        is_stated = values.shape is not None or (live is not None and live.value_shape is not None)
        self.states_shape = is_stated or not self.value_type.is_id
        filled = filter(lambda batch: len(batch.table), map(self._without_empty_cells, self._batches))
        ahead = next(filled, None)
        self.is_empty = ahead is None
        self._batches = chain([ahead] if ahead else [], filled)

    def __iter__(self) -> Iterator[Pairs]:
        batch = None
        for batch in self._batches:
            with batch.naming(self.key):
                keys = self._keys(batch.table[self.key].chunk(0))
            yield Pairs(np.asarray(keys.to_numpy(zero_copy_only=False)), self._values(batch), batch)
        if batch and self._guessed and isinstance(self._parts[-1], DelimitedPart):
            with batch.naming(self.key):
                refuse_totals(batch.table[self.key].chunk(0))

    def _read(self) -> Iterator[Batch]:
        for part in self._parts:
            for batch in part.batches(self._columns):
                cells = {name: batch.table[name].cast(_plain(batch.table[name].type)) for name in self._columns}
                if self._spread:
                    cells = {self.key: cells[self.key], str(self.value): _side_by_side(cells, self._spread)}
                elif (separator := self._options.item_separator) and self.value:
                    cells[self.value] = split(cells[self.value].chunk(0), separator)
                yield replace(batch, table=pa.table(cells))

    def _columns_between(self, value: str) -> list[str]:
        """Those that FIRST..LAST names. Without LAST, they run to the end."""
        first, mark, last = value.partition(_RANGE)
        names = self._parts[0].names() if mark else [value]
        if value in names:
            return []
        ends = base.positions_of([first, last or names[-1]], names, self._parts[0].path)
        if ends[first] > ends[last or names[-1]]:
            raise FileError(f"{self._parts[0].path}: The column {first!r} comes after {last!r}.")
        return names[ends[first] : ends[last or names[-1]] + 1]

    def _stated_types(self, *, no_header: bool) -> tuple[str | None, pa.DataType | None]:
        """The keys' dtype and the values' type, where the files give them."""
        try:
            check_columns(self._parts, self._columns)
        except NoSuchColumnError as error:
            hint = " --key and --value name the columns."
            if isinstance(self._parts[0], DelimitedPart) and not no_header:
                hint += " If the file has no header, pass --no-header."
            raise FileError(f"{error}{hint}") from None
        keys, values = set(), []
        for part in {part.path: part for part in self._parts}.values():
            for name, kind in part.stated_types(self._columns).items():
                if name == self.key:
                    keys.add(_key_dtype_for(part, name, _plain(kind)))
                if name != self.key or name == self.value:
                    values.append(self._checked_value_type(part, name, _plain(kind)))
        key_dtype = next((each for each in ("string", "uint64", "int64", "int32") if each in keys), None)
        try:
            schemas = [pa.schema({"value": kind}) for kind in values or [pa.null()]]
            widest = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        except pa.ArrowException:
            # The cells then decide, and those that do not fit are refused.
            widest = pa.null()
        if widest == pa.null():
            return key_dtype, None
        return key_dtype, pa.list_(widest) if self._spread else widest

    def _checked_value_type(self, part: Part, name: str, kind: pa.DataType) -> pa.DataType:
        item = kind.value_type if is_list(kind) and self.kind == "map" and not self._spread else kind
        if not (dtype_of(item) or pa.types.is_decimal(item) or item == pa.null()):
            rule = "must hold numbers, booleans, text, or lists of those"
        elif self._options.item_separator and kind not in (pa.string(), pa.null()):
            rule = "must hold text, to be split at --item-separator"
        else:
            return kind
        raise FileError(f"{part.path}: The column {name!r} {rule}; got {kind}.")

    def _first_batches(self) -> list[Batch]:
        first: list[Batch] = []
        while sum(batch.size for batch in first) < lines.BLOCK_BYTES and (batch := next(self._batches, None)):
            first.append(batch)
            # Parquet's bytes may stand for far more.
            if sum(each.table.nbytes for each in first) > base.BATCH_BYTES:
                break
        self._batches = chain(first, self._batches)
        return first

    def _guess_key_dtype(self) -> str:
        return guess_dtype(
            pa.chunked_array([each.table[self.key].chunk(0) for each in self._first_batches()], pa.string())
        )

    def _settle_values(self, live: BlobInfo | None) -> tuple[ValueType, str]:
        """Their type, and for an error, what chose it."""
        dtype, shape, _ = self._options
        stated = self._stated_value
        if self.kind == "index":
            return ValueType("int64", ()), ""
        if live and live.value_dtype and not dtype and shape is None:
            # Pipelines rely on the type, so only an option changes it.
            dtype, shape = live.value_dtype, live.value_shape or ()
            if live.value_shape is None:
                dtype = "int32" if stated == pa.int32() else "int64"
            return ValueType(dtype, shape), f"the map {live.name!r} has"
        if self._was_dumped():
            dumped = stated_type(stated)
            return ValueType(dtype or dumped.dtype, dumped.shape if shape is None else shape), "the file states"
        shape = (len(self._spread),) if self._spread and shape is None else shape
        first = self._first_batches()
        cells = [each.table[self.value].chunk(0) for each in first] or [pa.array([], stated or pa.int64())]
        sample = pa.concat_arrays([each for each in cells if each.type == cells[0].type])
        try:
            return guess_type(sample, stated, dtype, shape), "the first rows read as"
        except CellError:
            # Reading the rows will name the cell.
            return ValueType(dtype or "string", shape or LIST), "the first rows read as"

    def _was_dumped(self) -> bool:
        """Its types then mean just what they say."""
        first = self._parts[0]
        if self._stated_value is None or self._spread or self._options.item_separator:
            return False
        if isinstance(first, ParquetPart):
            return EXACT_TYPES.items() <= (pq.read_schema(first.location).metadata or {}).items()
        return isinstance(first, DelimitedPart)

    def _has_keys_past_int64(self) -> bool:
        """Other unsigned keys become int64, as they do everywhere in the client."""
        for part in self._parts if self.key_dtype == "int64" else ():
            if isinstance(part, ParquetPart) and _plain(part.stated_types([self.key]).get(self.key)) == pa.uint64():
                batches = part.batches({self.key: pa.uint64()})
                if any((pc.max(batch.table[0].cast(pa.uint64())).as_py() or 0) >= 2**63 for batch in batches):
                    return True
        return False

    def _keys(self, cells: pa.Array) -> pa.Array:
        if self.key_dtype != "string":
            is_guess = not self._is_told and cells.type == pa.string()
            kind = pa.type_for_alias(self.key_dtype)
            return guessed_integers(cells, self.key_dtype) if is_guess else integers(cells, kind)
        if cells.type != pa.string():
            return (cells if pa.types.is_integer(cells.type) else integers(cells, pa.int64())).cast(pa.string())
        if isinstance(self._parts[0], DelimitedPart) and not self._is_escaped:
            refuse_exponents(cells)
        if self._guessed and not isinstance(self._parts[0], ObjectPart):
            refuse_padding(cells)
        return cells

    def _values(self, batch: Batch) -> Array | FlatRows | None:
        if self.value is None:
            return None
        cells = batch.table[self.value].chunk(0)
        with batch.naming(self.value):
            if self.value_type == ("string", ()) and not (
                self._options.dtype or self._stated_value or is_list(cells.type)
            ):
                refuse_padding(cells, "--value-dtype")
            try:
                return read_values(cells, self.value_type)
            except CellError as error:
                hint = f" ({self._type_source} {self.value_type} values; see --value-dtype and --value-shape)"
                is_chosen = self.kind == "map" and not (self._options.dtype and not self.value_type.shape)
                raise CellError(error.position, error.cell, error.rule + hint * is_chosen) from None

    def _without_empty_cells(self, batch: Batch) -> Batch:
        empty = np.zeros(len(batch.table), bool)
        for name in batch.table.column_names:
            if name == self.value != self.key and self.value_type.shape == LIST and not self._skip_empty:
                continue
            cells = batch.table[name].chunk(0)
            found = pc.is_null(cells, nan_is_null=name == self.key or not self.value_type.dtype.startswith("float"))
            if (
                cells.type == pa.string()
                and (self.key_dtype if name == self.key else self.value_type.dtype) != "string"
            ):
                found = pc.or_kleene(found, pc.ascii_is_space(cells))
            if found.true_count and not self._skip_empty:
                place = batch.where(pc.index(found, True).as_py())
                raise FileError(f"{place}: {name} is empty; --skip-empty leaves such rows out.")
            empty |= found.to_numpy(zero_copy_only=False)
        if not empty.any():
            return batch
        self.skipped += int(empty.sum())
        return replace(batch, table=batch.table.filter(~empty), numbers=np.asarray(batch.numbers)[~empty])


def _has_ids(part: Part) -> bool:
    return not isinstance(part, TokensPart) and "value" in map(str.casefold, part.names())


def _key_dtype_for(part: Part, name: str, kind: pa.DataType) -> str:
    if kind in (pa.string(), pa.int32()) or (kind == pa.uint64() and not isinstance(part, ParquetPart)):
        return str(kind)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind) or kind == pa.null():
        return "int64"
    raise FileError(f"{part.path}: The column {name!r} must hold integers or text; got {kind}.")


def _side_by_side(cells: dict[str, pa.ChunkedArray], names: list[str]) -> pa.Array:
    """A list for each row, with its cell from each of these columns."""
    columns = [cells[name].chunk(0) for name in names]
    if len({each.type for each in columns}) > 1:
        columns = [each.cast(pa.string()) for each in columns]
    by_row = np.arange(len(columns) * len(columns[0])).reshape(len(columns), -1).T.ravel()
    return pa.FixedSizeListArray.from_arrays(pa.concat_arrays(columns).take(by_row), len(columns))


def _plain(kind: pa.DataType | None) -> pa.DataType:
    if kind is not None and is_list(kind):
        return pa.list_(_plain(kind.value_type), getattr(kind, "list_size", -1))
    kind = kind.value_type if isinstance(kind, pa.DictionaryType) else kind
    return pa.string() if kind is not None and (is_text(kind) or holds_bytes(kind)) else kind
