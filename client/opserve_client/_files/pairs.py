"""A file as batches of checked keys and values."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from opserve_client._files.cells import guess_key_dtype, refuse_totals, to_integers, to_text
from opserve_client._files.delimited import read_csv
from opserve_client._files.parquet import MAGIC, read_parquet
from opserve_client._files.source import Batch
from opserve_client._values import Array


class Pairs(NamedTuple):
    keys: Array
    values: Array
    rows: Array


class PairFile:
    def __init__(
        self,
        path: Path,
        key: str,
        value: str,
        *,
        key_dtype: str | None,
        value_dtype: str | None,
        encoding: str,
        quoting: str | None,
        skip_empty: bool,
    ) -> None:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} must be a regular file, not a folder or a pipe.")
        with path.open("rb") as file:
            is_parquet = file.read(len(MAGIC)) == MAGIC
        if is_parquet:
            self.source = read_parquet(path, key, value)
        else:
            keep_spaces = key_dtype == "string"
            self.source = read_csv(path, key, value, encoding=encoding, quoting=quoting, keep_spaces=keep_spaces)
        self.skipped = 0
        self._skip_empty = skip_empty
        batches = filter(lambda batch: len(batch.rows), map(self._without_empty_cells, self.source.batches))
        first = next(batches, None)
        self._batches = chain([first] if first else [], batches)
        self.is_empty = first is None
        stated = key_dtype or self.source.key.dtype
        self._guessed = stated is None
        self.key_dtype = stated or (guess_key_dtype(first.keys) if first else "int64")
        self.value_dtype = value_dtype or ("int32" if self.source.value.dtype == "int32" else "int64")

    def __iter__(self) -> Iterator[Pairs]:
        key, value = self.source.key, self.source.value
        last = None
        for last in self._batches:
            cells, values, rows = last
            if self.key_dtype == "string":
                keys = to_text(cells, rows, key, guessed=self._guessed)
            else:
                keys = to_integers(cells, self.key_dtype, rows, key, guessed=self._guessed)
            yield Pairs(keys, to_integers(values, self.value_dtype, rows, value), rows)
        if last and self._guessed:
            refuse_totals(last.keys[-1:], last.rows[-1:], key)

    def _without_empty_cells(self, batch: Batch) -> Batch:
        no_key, no_value = (pc.is_null(cells, nan_is_null=True) for cells in (batch.keys, batch.values))
        empty: pa.Array = pc.or_(no_key, no_value)
        if not empty.true_count:
            return batch
        if not self._skip_empty:
            position = pc.index(empty, True).as_py()
            column = self.source.key if no_key[position].as_py() else self.source.value
            raise ValueError(
                f"Row {batch.rows[position]}: {column.name.strip()} is empty; --skip-empty leaves such rows out."
            )
        self.skipped += empty.true_count
        kept = pc.invert(empty)
        return Batch(
            batch.keys.filter(kept), batch.values.filter(kept), batch.rows[kept.to_numpy(zero_copy_only=False)]
        )
