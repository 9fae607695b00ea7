"""Files as batches of checked keys and values."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opserve_client import BlobInfo
from opserve_client._files.keys import guess_dtype, guessed_integers, refuse_padding, refuse_totals
from opserve_client._files.value_column import ValueColumn, ValueOptions
from opserve_client._files.values import LIST, ValueType
from opserve_client._reader import base, lines
from opserve_client._reader.cells import integers, is_list, is_text, refuse_exponents
from opserve_client._reader.delimited import DelimitedPart
from opserve_client._reader.errors import FileError, NoSuchColumnError
from opserve_client._reader.json_lines import JsonLinesPart
from opserve_client._reader.parquet import ParquetPart, holds_bytes
from opserve_client._reader.parts import Batch, Part, TextOptions, check_columns, find_parts, parts_of_file
from opserve_client._reader.vocabularies import ObjectPart, TokensPart, as_vocabulary
from opserve_client._values import Array, FlatRows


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
        self.kind, self.skipped, self._skip_empty = kind, 0, skip_empty
        if path.is_file() and not path.stat().st_size:
            raise FileError(f"{path}: The file is empty.")
        self._parts = parts_of_file(path, options) if path.is_file() else find_parts([path], options)
        self.size = sum(part.size for part in self._parts)
        is_unnamed = key is None and value is None
        if is_unnamed and len(self._parts) == 1:
            self._parts = [as_vocabulary(self._parts[0])]
        first = self._parts[0]
        self.key = key or ("1" if options.no_header else "key")
        # An index gives its own ids. Those that a file has for it are read only to be checked.
        has_values = kind == "map" or value or (is_unnamed and _has_ids(first))
        value = value or ("2" if options.no_header else "value")
        self._values = ValueColumn(value, first, values, are_ids=kind == "index") if has_values else None
        stated_key = self._stated_types(no_header=options.no_header)
        self._is_escaped = stated_key == "string"
        self._guessed = not (key_dtype or stated_key)
        # JSON's first records tell a type, which a later one need not have.
        self._is_told = bool(key_dtype) or not (self._guessed or isinstance(first, JsonLinesPart))
        self._batches = self._read()
        self.key_dtype = key_dtype or stated_key or self._guess_key_dtype()
        if not key_dtype and self._has_keys_past_int64():
            self.key_dtype = "uint64"
        if self._values:
            self._values.settle(live, self._first_batches)
        self.value_type = self._values.type if self._values else ValueType("int64", ())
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
            values = self._values.read(batch) if self._values else None
            yield Pairs(np.asarray(keys.to_numpy(zero_copy_only=False)), values, batch)
        if batch and self._guessed and isinstance(self._parts[-1], DelimitedPart):
            with batch.naming(self.key):
                refuse_totals(batch.table[self.key].chunk(0))

    @property
    def _columns(self) -> dict[str, pa.DataType]:
        return {self.key: pa.string()} | (self._values.sources if self._values else {})

    def _read(self) -> Iterator[Batch]:
        for part in self._parts:
            for batch in part.batches(self._columns):
                cells = {
                    name: batch.table[name].chunk(0).cast(_plain(batch.table[name].type)) for name in self._columns
                }
                values = {self._values.name: self._values.gathered(cells)} if self._values else {}
                yield replace(batch, table=pa.table({self.key: cells[self.key]} | values))

    def _stated_types(self, *, no_header: bool) -> str | None:
        """The keys' dtype, where the files give it. The values take note of theirs."""
        try:
            check_columns(self._parts, self._columns)
        except NoSuchColumnError as error:
            hint = " --key and --value name the columns."
            if isinstance(self._parts[0], DelimitedPart) and not no_header:
                hint += " If the file has no header, pass --no-header."
            raise FileError(f"{error}{hint}") from None
        stated = [
            (part, name, _plain(kind))
            for part in {part.path: part for part in self._parts}.values()
            for name, kind in part.stated_types(self._columns).items()
        ]
        keys = {_key_dtype_for(part, name, kind) for part, name, kind in stated if name == self.key}
        if self._values:
            self._values.note_types([each for each in stated if each[1] in self._values.sources])
        return next((each for each in ("string", "uint64", "int64", "int32") if each in keys), None)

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
        cells = [batch.table[self.key].chunk(0) for batch in self._first_batches()]
        return guess_dtype(pa.chunked_array(cells, pa.string()))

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

    def _without_empty_cells(self, batch: Batch) -> Batch:
        empty, dtypes = np.zeros(len(batch.table), bool), {self.key: self.key_dtype}
        # An empty cell among lists is an empty list.
        if self._values and (self.value_type.shape != LIST or self._skip_empty):
            dtypes.setdefault(self._values.name, self.value_type.dtype)
        for name, dtype in dtypes.items():
            cells = batch.table[name].chunk(0)
            found = pc.is_null(cells, nan_is_null=not dtype.startswith("float"))
            if cells.type == pa.string() and dtype != "string":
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


def _plain(kind: pa.DataType | None) -> pa.DataType:
    if kind is not None and is_list(kind):
        return pa.list_(_plain(kind.value_type), getattr(kind, "list_size", -1))
    kind = kind.value_type if isinstance(kind, pa.DictionaryType) else kind
    return pa.string() if kind is not None and (is_text(kind) or holds_bytes(kind)) else kind
