"""Files as batches of checked keys and values."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opserve_client._files.keys import guess_dtype, guessed_integers, refuse_padding, refuse_totals
from opserve_client._reader import lines
from opserve_client._reader.cells import integers, is_text, refuse_exponents
from opserve_client._reader.delimited import DelimitedPart
from opserve_client._reader.errors import CellError, FileError, NoSuchColumnError
from opserve_client._reader.json_lines import JsonLinesPart
from opserve_client._reader.parquet import ParquetPart, holds_bytes
from opserve_client._reader.parts import Batch, Part, TextOptions, check_columns, find_parts, parts_of_file
from opserve_client._reader.vocabularies import ObjectPart, TokensPart, as_vocabulary
from opserve_client._values import Array

_ONLY_INTEGERS = "a map's values must be integers"


class Pairs(NamedTuple):
    keys: Array
    # None for an index whose file gives no ids.
    values: Array | None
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
        value_dtype: str | None,
        skip_empty: bool,
    ) -> None:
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
        self.value: str | None = value or ("2" if options.no_header else "value")
        # An index gives its own ids. Those that a file has for it are read only to be checked.
        if kind == "index" and not value and not (is_unnamed and _has_ids(first)):
            self.value = None
        self._columns = dict.fromkeys(filter(None, (self.key, self.value)), pa.string())
        stated = self._stated_dtypes(no_header=options.no_header)
        self._is_escaped = stated[self.key] == "string"
        self._guessed = not (key_dtype or stated[self.key])
        # JSON's first records tell a type, which a later one need not have.
        self._is_told = bool(key_dtype) or not (self._guessed or isinstance(first, JsonLinesPart))
        self._batches = self._read()
        self.key_dtype = key_dtype or stated[self.key] or self._guess_key_dtype()
        if not key_dtype and self._has_keys_past_int64():
            self.key_dtype = "uint64"
        self.value_dtype = value_dtype or ("int32" if self.value and stated[self.value] == "int32" else "int64")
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
                yield replace(batch, table=pa.table(cells))

    def _stated_dtypes(self, *, no_header: bool) -> dict[str, str | None]:
        try:
            check_columns(self._parts, self._columns)
        except NoSuchColumnError as error:
            hint = " --key and --value name the columns."
            if isinstance(self._parts[0], DelimitedPart) and not no_header:
                hint += " If the file has no header, pass --no-header."
            raise FileError(f"{error}{hint}") from None
        found: dict[str, set[str]] = {name: set() for name in self._columns}
        for part in {part.path: part for part in self._parts}.values():
            for name, kind in part.stated_types(self._columns).items():
                found[name].add(self._dtype_for(part, name, _plain(kind)))
        widest_first = ("string", "uint64", "int64", "int32")
        return {name: next((each for each in widest_first if each in found[name]), None) for name in found}

    def _dtype_for(self, part: Part, name: str, kind: pa.DataType) -> str:
        if kind in (pa.string(), pa.int32()) or (kind == pa.uint64() and not isinstance(part, ParquetPart)):
            return str(kind)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind) or kind == pa.null():
            return "int64"
        rule = "must hold integers or text" if name == self.key else f"cannot be loaded, since {_ONLY_INTEGERS}"
        raise FileError(f"{part.path}: The column {name!r} {rule}; got {kind}.")

    def _guess_key_dtype(self) -> str:
        first: list[Batch] = []
        while sum(batch.size for batch in first) < lines.BLOCK_BYTES and (batch := next(self._batches, None)):
            first.append(batch)
        self._batches = chain(first, self._batches)
        return guess_dtype(pa.chunked_array([batch.table[self.key].chunk(0) for batch in first], pa.string()))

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

    def _values(self, batch: Batch) -> Array | None:
        if self.value is None:
            return None
        with batch.naming(self.value):
            try:
                return np.asarray(integers(batch.table[self.value].chunk(0), pa.type_for_alias(self.value_dtype)))
            except CellError as error:
                hint = f"; {_ONLY_INTEGERS}" if self.kind == "map" and ";" not in error.rule else ""
                raise CellError(error.position, error.cell, error.rule + hint) from None

    def _without_empty_cells(self, batch: Batch) -> Batch:
        empty = np.zeros(len(batch.table), bool)
        for name in self._columns:
            cells = batch.table[name].chunk(0)
            found = pc.is_null(cells, nan_is_null=True)
            if cells.type == pa.string() and not (name == self.key and self.key_dtype == "string"):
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


def _plain(kind: pa.DataType | None) -> pa.DataType:
    kind = kind.value_type if isinstance(kind, pa.DictionaryType) else kind
    return pa.string() if kind is not None and (is_text(kind) or holds_bytes(kind)) else kind
