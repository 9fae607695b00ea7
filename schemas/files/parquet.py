"""Parquet files."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from . import base
from .base import Batch, Part, positions_of
from .cells import decode, is_text
from .errors import FileError, cast_or_refuse

MAGIC = b"PAR1"
_BUFFER_BYTES = 1 << 20
_PROBE_ROWS = 256


class _Footer(NamedTuple):
    metadata: pq.FileMetaData
    schema: pa.Schema
    # pandas keeps an index that is a range only in its metadata.
    ranges: dict[str, range]
    # Each column as users know it, and as the file does.
    names: list[str]
    stored_names: list[str]


class ParquetPart(Part):
    """A run of row groups."""

    def __init__(self, path: Path, size: int, stamp: tuple[int, int], groups: range, rows: range) -> None:
        super().__init__(path, size)
        self._stamp, self._groups, self.rows = stamp, groups, rows

    def own_types(self, names: Collection[str], *, read_rows: bool = True) -> dict[str, pa.DataType]:
        """The footer tells them."""
        return super().own_types(names)

    def _footer(self) -> _Footer:
        if _stamp_of(self.location.stat()) != self._stamp:
            raise FileError(f"{self.path}: The file changed while it was being read.")
        return _read_footer(self.location, self._stamp)

    def _names(self) -> list[str]:
        return self._footer().names

    def _stored_names(self, footer: _Footer, names: Collection[str]) -> dict[str, str]:
        return {name: footer.stored_names[at] for name, at in positions_of(names, footer.names, self.path).items()}

    def _stated_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        footer = self._footer()
        stored = self._stored_names(footer, names).items()
        return {name: pa.int64() if each in footer.ranges else footer.schema.field(each).type for name, each in stored}

    def _read(
        self, columns: Mapping[str, pa.DataType], carried: Collection[str], coded: Collection[str]
    ) -> Iterator[Batch]:
        footer = self._footer()
        stored = self._stored_names(footer, columns)
        read = [each for each in dict.fromkeys(stored.values()) if each not in footer.ranges]
        strings = {field.name for field in footer.schema if is_text(field.type)}
        to_code = {stored[name] for name in stored if name in coded and name not in carried} & strings
        start = self.rows.start
        for table in self._tables(footer, read, to_code):
            end, cells = start + len(table), {}
            for name, each in stored.items():
                if each in footer.ranges:
                    index = footer.ranges[each][start:end]
                    cells[name] = pa.array(np.arange(index.start, index.stop, index.step, dtype=np.int64))
                else:
                    column = table[each].dictionary_encode() if each in to_code else table[each]
                    cells[name] = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            size = self.size * len(table) // len(self.rows)
            yield Batch(pa.table(cells), size, f"{self.path}, row", range(start + 1, end + 1))
            start = end

    def _tables(self, footer: _Footer, read: list[str], to_code: set[str]) -> Iterator[pa.Table]:
        if not self.rows:
            return
        chunks = self._chunks(footer, read)
        # Arrow's dictionary grows until the row group ends, and each batch has a copy of it.
        largest = {name: max(chunk.total_uncompressed_size for chunk in chunks[name]) for name in to_code}
        dictionaries = [name for name in to_code if largest[name] < base.BATCH_BYTES]
        with pq.ParquetFile(
            self.location,
            metadata=footer.metadata,
            read_dictionary=dictionaries,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file:
            rows = max(1, min(base.BATCH_ROWS, int(base.BATCH_BYTES / self._row_bytes(file, chunks, dictionaries))))
            # Evenly, so that no batch of a few rows is left over.
            rows = ceil(len(self.rows) / ceil(len(self.rows) / rows))
            yield from _gathered(file.iter_batches(rows, self._groups, read, use_threads=False), rows)

    def _row_bytes(self, file: pq.ParquetFile, chunks: dict[str, list[Any]], dictionaries: list[str]) -> float:
        stored = sum(max(each.total_uncompressed_size, 8 * each.num_values) for each in chain(*chunks.values()))
        row_bytes = float(max(stored / len(self.rows), 1))
        # A long string that repeats is stored once, so the footer does not tell its cost.
        strings = {name for name in chunks if any(each.physical_type == "BYTE_ARRAY" for each in chunks[name])}
        if probed := list(strings.difference(dictionaries)):
            probe = next(file.iter_batches(_PROBE_ROWS, self._groups, probed, use_threads=False))
            row_bytes += sum(each.nbytes for each in probe.columns if not pa.types.is_dictionary(each.type)) / len(
                probe
            )
        return row_bytes

    def _chunks(self, footer: _Footer, read: list[str]) -> dict[str, list[pq.ColumnChunkMetaData]]:
        """What each column is stored in. A list's items have a path below its name."""
        paths = [footer.metadata.schema.column(at).path for at in range(footer.metadata.num_columns)]
        groups = [footer.metadata.row_group(at) for at in self._groups]
        leaves = {name: [at for at, path in enumerate(paths) if f"{path}.".startswith(f"{name}.")] for name in read}
        return {name: [group.column(at) for group in groups for at in leaves[name]] for name in read}

    def _convert(self, cells: pa.Array, kind: pa.DataType, *, unchanged: bool) -> pa.Array:
        if unchanged:
            return cast_or_refuse(cells, kind, f"does not fit {kind}")
        if not (is_text(kind) and holds_bytes(cells.type)):
            return _with_sound_text(cells)
        if cells.type == pa.uuid():
            return _uuids_as_text(cells)
        return decode(cells.cast(pa.binary()), "is not UTF-8; store such bytes as hex or base64")


def _with_sound_text(cells: pa.Array) -> pa.Array:
    """Arrow does not check that a file's strings are UTF-8."""
    (cells.dictionary if pa.types.is_dictionary(cells.type) else cells).validate(full=True)
    return cells


def parquet_parts(path: Path) -> list[Part]:
    status = path.stat()
    metadata = _read_footer(path.absolute(), _stamp_of(status)).metadata
    starts = [0, *accumulate(metadata.row_group(at).num_rows for at in range(metadata.num_row_groups))]
    cuts = [0]
    for at in range(1, metadata.num_row_groups):
        if starts[at] - starts[cuts[-1]] >= base.BATCH_ROWS:
            cuts.append(at)
    parts: list[Part] = []
    for first, end in pairwise([*cuts, metadata.num_row_groups]):
        rows = range(starts[first], starts[end])
        size = status.st_size * len(rows) // max(starts[-1], 1)
        parts.append(ParquetPart(path, size, _stamp_of(status), range(first, end), rows))
    return parts


def _gathered(batches: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    """A batch with a dictionary ends where its row group does, however small that is."""
    gathered, count = [], 0
    for batch in batches:
        gathered.append(batch)
        count += len(batch)
        if count >= rows:
            table = pa.Table.from_batches(gathered)
            yield table[:rows]
            gathered, count = table[rows:].to_batches() if count > rows else [], count - rows
    if count:
        yield pa.Table.from_batches(gathered)


def holds_bytes(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.uuid()) or pa.types.is_fixed_size_binary(kind)


def _stamp_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


@lru_cache(maxsize=8)
def _read_footer(location: Path, stamp: tuple[int, int]) -> _Footer:
    """Kept, since it grows with the whole file and each part needs it."""
    with pq.ParquetFile(location) as file:
        metadata, schema = file.metadata, file.schema_arrow
    ranges = {}
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index.get("kind") == "range":
            name = "index" if index["name"] is None else str(index["name"])
            values = range(index["start"], index["stop"], index["step"])
            # Another program may have kept the metadata, and not the rows.
            if len(values) == metadata.num_rows and name not in schema.names:
                ranges[name] = values
    stored = [*schema.names, *ranges]
    names = ["index" if name == "__index_level_0__" and "index" not in stored else name for name in stored]
    return _Footer(metadata, schema, ranges, names, stored)


def _uuids_as_text(cells: pa.Array) -> pa.Array:
    raw = cells.storage.fill_null(bytes(16))
    data = raw.buffers()[1].slice(16 * raw.offset, 16 * len(raw))
    digits = np.frombuffer(data.hex().lower(), np.uint8).reshape(-1, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).tobytes()
    fixed = pa.Array.from_buffers(pa.binary(36), len(raw), [None, pa.py_buffer(text)])
    return pc.if_else(cells.is_valid(), fixed.cast(pa.string()), None)
