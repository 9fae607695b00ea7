"""A blob's records: changes to bytes and chunks, and back to a live value."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, cast

import msgspec
import numpy as np
import xxhash

from app.store import layout
from app.store.backends.backend import Backend, prefix_range
from app.store.layout import Column, Garbage, Head, Record
from ops.errors import Invalid
from ops.kernels.arrays import Array, aligned_bytes
from ops.tables.keytable import Change
from ops.tables.tables import Index, Map
from ops.values.columns import Rows
from ops.values.dtypes import NAME_OF, NUMPY
from ops.values.spec import LIST
from ops.values.strings import Strings, Tensor, concatenate
from schemas.codecs.msgpack.scanner import read_strings
from schemas.codecs.msgpack.strings import pack_strings

# Redis answers nobody while it logs a chunk. This is just under a size class of its allocator, which would round
# 512 KiB and a header up by a quarter.
CHUNK_BYTES = 2**19 - 2**12
# What the format allows.
_LARGEST_CHUNK_BYTES = 2**21
_INLINE_BYTES = 128 * 1024
_RECORDS_PER_READ = 128
_ALIGNMENT = 8
_STRINGS_PER_PART = 1 << 16


Blob = Tensor | Rows | Map | Index


class Conflict(Exception):
    """Something that the transaction relied on has changed; it must run again."""


class Upload:
    """Writes keys ahead of a commit. They count as garbage until the commit removes their marker."""

    def __init__(self, backend: Backend, session_key: str, prefix: str) -> None:
        self._backend, self._session_key, self._range = backend, session_key, prefix_range(prefix)
        self.marker_key = layout.GARBAGE + layout.new_id()
        self.marker: bytes | None = None

    def write(self, key: str, value: bytes) -> None:
        marker = layout.encode(Garbage(*self._range, alive_at=time.time()))
        changes = {self.marker_key: marker, key: value}
        if not self._backend.swap(self._session_key, {self.marker_key: self.marker}, changes, durable=False):
            raise Conflict
        self.marker = marker

    def abandon(self) -> None:
        """Does nothing if a commit has claimed the keys."""
        dead = {self.marker_key: layout.encode(Garbage(*self._range))}
        if self.marker:
            self._backend.swap(self._session_key, {self.marker_key: self.marker}, dead, durable=False, grows=False)


def snapshot_of(value: Blob) -> list[Change]:
    if isinstance(value, np.ndarray | Strings):
        return [Change("tensor", (value.ravel(),))]
    if isinstance(value, Rows):
        return [Change("lengths", (value.lengths.counts,)), *snapshot_of(value.values)]
    if isinstance(value, Map):
        return [Change("upsert", value.export())]
    return [Change("extend", value.export()), *([Change("freeze", ())] if value.frozen else [])]


def _flat_columns(value: Tensor | Rows) -> list[Tensor]:
    if isinstance(value, Rows):
        return [value.lengths.counts.astype(np.int32, copy=False), value.values.ravel()]
    return [value.ravel()]


def _change_of(head: Head, action: str, columns: list[Any]) -> Change:
    """The other way. The map checks that each key has a value."""
    if action == "upsert" and head.value_shape == LIST:
        keys, counts, items = columns
        return Change(action, (keys, Rows.checked(counts, items, "")))
    if action == "upsert":
        keys, values = columns
        return Change(action, (keys, values.reshape(len(keys), *(head.value_shape or ()))))
    return Change(action, tuple(columns))


def serialise(changes: Sequence[Change]) -> tuple[list[tuple[str, list[Column]]], list[memoryview]]:
    outline, parts = [], []
    for action, arrays in changes:
        columns = []
        for array in chain.from_iterable(map(_flat_columns, arrays)):
            if isinstance(array, Strings):
                own = [
                    pack_strings(array[at : at + _STRINGS_PER_PART]) for at in range(0, len(array), _STRINGS_PER_PART)
                ]
            else:
                own = [array.view(np.uint8).data]
            columns.append(Column(NAME_OF[array.dtype], [len(part) for part in own]))
            parts += [*own, memoryview(bytes(-sum(columns[-1].part_sizes) % _ALIGNMENT))]
        outline.append((action, columns))
    return outline, parts


def write_record(
    backend: Backend,
    session_key: str,
    key: str,
    versions: tuple[str | None, str],
    changes: Sequence[Change],
    uploads: list[Upload],
) -> bytes:
    """Give the value for `key`. A large record's chunks are written now, under a new upload."""
    outline, parts = serialise(changes)
    if sum(map(len, parts)) <= _INLINE_BYTES:
        return layout.encode(Record(*versions, outline, inline=b"".join(parts)))
    token = layout.new_id()
    uploads.append(Upload(backend, session_key, f"{key}/{token}/"))
    checksums: list[int] = []
    for chunk in _chunks(parts):
        uploads[-1].write(f"{key}/{token}/{len(checksums)}", chunk)
        checksums.append(xxhash.xxh3_64_intdigest(chunk))
    return layout.encode(Record(*versions, outline, upload=token, chunk_checksums=checksums))


def _chunks(parts: Iterable[memoryview]) -> Iterator[bytes]:
    pending: list[memoryview] = []
    room = CHUNK_BYTES
    for part in parts:
        rest = part
        while len(rest) > room:
            yield b"".join([*pending, rest[:room]])
            pending, rest, room = [], rest[room:], CHUNK_BYTES
        pending.append(rest)
        room -= len(rest)
    yield b"".join(pending)


def read_records(backend: Backend, session_key: str, head: Head, start: int) -> Iterator[tuple[str, Record]]:
    keys = layout.record_keys(head, start)
    for first in range(0, len(keys), _RECORDS_PER_READ):
        batch = keys[first : first + _RECORDS_PER_READ]
        for key, stored in zip(batch, backend.get(session_key, batch), strict=True):
            if stored is None:
                raise layout.damaged("a record is missing")
            yield key, layout.decode(stored, Record)


def read_chunks(backend: Backend, session_key: str, key: str, record: Record) -> Iterator[tuple[str, bytes]]:
    for chunk_key, checksum in zip(layout.chunk_keys(key, record), record.chunk_checksums, strict=True):
        (chunk,) = backend.get(session_key, [chunk_key])
        if type(chunk) is not bytes or xxhash.xxh3_64_intdigest(chunk) != checksum:
            raise layout.damaged("a chunk is missing or fails its checksum")
        yield chunk_key, chunk


@contextmanager
def _distrusting() -> Iterator[None]:
    """A checksum shows that an entry is as it was written, not that it makes sense."""
    try:
        yield
    except (ValueError, LookupError, msgspec.DecodeError, Invalid):
        raise layout.damaged("a record does not fit its blob") from None


def _column_dtypes(head: Head, action: str) -> list[str | None]:
    """Kernels check nothing, so only these actions, on these dtypes, may reach them."""
    keys: list[str | None] = [head.dtype]
    actions: dict[str, dict[str, list[str | None]]] = {
        "tensor": {"tensor": keys},
        "rows": {"lengths": ["int32"], "tensor": keys},
        "map": {
            "upsert": [*keys, *(["int32"] if head.value_shape == LIST else []), head.value_dtype],
            "append": [*keys, head.value_dtype, "int64"],
            "erase": keys,
        },
        "index": {"extend": keys, "clear": [], "freeze": []},
    }
    return actions[head.kind][action]


def _read_changes(backend: Backend, session_key: str, head: Head, key: str, record: Record) -> Iterator[Change]:
    data = np.frombuffer(record.inline, np.uint8)
    if record.upload:
        # No larger than need be, since a tensor keeps it for as long as it is cached.
        size = sum(sum(column.part_sizes) + _ALIGNMENT for _, columns in record.changes for column in columns)
        data, filled = aligned_bytes(min(size, len(record.chunk_checksums) * _LARGEST_CHUNK_BYTES)), 0
        for _, chunk in read_chunks(backend, session_key, key, record):
            data[filled : filled + len(chunk)] = np.frombuffer(chunk, np.uint8)
            filled += len(chunk)
        data = data[:filled]
    for action, columns in record.changes:
        arrays = []
        for column in columns:
            size = sum(column.part_sizes)
            arrays.append(_read_column(column, data[:size]))
            data = data[size + -size % _ALIGNMENT :]
        if [column.dtype for column in columns] != _column_dtypes(head, action):
            raise ValueError
        yield _change_of(head, action, arrays)


def _read_column(column: Column, data: Array) -> Tensor:
    if column.dtype != "string":
        return data.view(NUMPY[column.dtype])
    parts = np.split(data, np.cumsum(column.part_sizes)[:-1]) if column.part_sizes else []
    return concatenate([read_strings(part) for part in parts] or [Strings.of([])])


@_distrusting()
def load(backend: Backend, session_key: str, head: Head) -> Blob:
    if head.kind in ("tensor", "rows"):
        ((key, record),) = read_records(backend, session_key, head, head.first)
        if record.version != head.version:
            raise ValueError
        columns: dict[str, Any] = {
            action: column for action, (column,) in _read_changes(backend, session_key, head, key, record)
        }
        if head.kind == "tensor":
            return cast(Tensor, columns["tensor"].reshape(head.shape))
        return Rows.checked(columns["lengths"].reshape(head.shape[:1]), columns["tensor"].reshape(head.shape[1:]), "")
    table: Map | Index = (
        Map(head.dtype, head.value_dtype, head.value_shape)
        if head.value_dtype
        else Index(head.dtype, head.max_elements or 0)
    )
    table.reserve(head.shape[0])
    if not replay(backend, session_key, head, table, head.first, None):
        raise layout.damaged("a blob's records do not follow one another")
    return table


@_distrusting()
def replay(backend: Backend, session_key: str, head: Head, table: Map | Index, start: int, version: str | None) -> bool:
    """Apply records from `start` on. False means that they belong to another history."""
    table.sealed = False
    for key, record in read_records(backend, session_key, head, start):
        if record.parent != version:
            return False
        for change in _read_changes(backend, session_key, head, key, record):
            table.replay(change)
        version = record.version
    table.seal()
    return version == head.version and table.size == head.shape[0]


@_distrusting()
def replay_ahead(backend: Backend, session_key: str, head: Head, table: Map | Index, record: Record) -> None:
    """Apply the newest record of a head that is not committed yet, to a table that nobody reads."""
    key = layout.record_key(head.id, head.last, snapshot=False)
    for change in _read_changes(backend, session_key, head, key, record):
        table.replay(change)
    if table.size != head.shape[0]:
        raise ValueError
