"""The stored format: which keys there are, and what their values hold.

A session is one namespace, named by its session key: "tenant/session". A head, under a blob's name, points to the
blob's records: a snapshot, then one record for each change since. Records live under the blob's id, so a rename
moves no data. The session's generation is a random token that is replaced whenever any of its heads is.

A pipeline is stored as a tensor of bytes: a bundle, or its document in MessagePack.
"""

import secrets
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
import xxhash

from app.errors import Damaged
from app.store.backends.backend import prefix_range
from ops.values.spec import Kind, Shape, Spec

Stored = TypeVar("Stored")

# The namespace that lists every session key.
DIRECTORY = ""
SESSION, GENERATION, QUEUE, HEARTBEAT, USAGE = "session", "generation", "queue", "heartbeat", "usage"
BLOBS, PIPELINES, EARLIER, DATA, GARBAGE = "b/", "p/", "e/", "d/", "g/"
# Tells other workers of a long change before its commit. Those that are preparing for it add keys under this one.
NOTICE = "n/"
EVERY_KEY = ("", "~")

# Use is noted only after the first share of the TTL. The rest of the second gives a new request time to note its own.
_RENEWAL_SHARE, _GRACE_SHARE = 0.05, 0.1
# Replaying a record costs about as much as loading this many bytes of a snapshot.
_RECORD_COST = 4096
_TOLERATED_WASTE = 256 * 1024


class Session(msgspec.Struct, frozen=True, array_like=True):
    """Stored as an array, which a server of format 1 that is still running cannot read, and so leaves alone."""

    id: str
    created: float
    used: float
    ttl_seconds: float | None = None
    deleted: bool = False

    @classmethod
    def new(cls) -> "Session":
        return cls(new_id(), time.time(), time.time())

    @property
    def gone(self) -> bool:
        return self.deleted or self._idle_for(1 + _GRACE_SHARE)

    @property
    def needs_renewal(self) -> bool:
        return self._idle_for(_RENEWAL_SHARE)

    def used_now(self) -> "Session":
        return msgspec.structs.replace(self, used=time.time())

    def upgraded(self) -> "Session":
        return self

    def _idle_for(self, share: float) -> bool:
        return self.ttl_seconds is not None and time.time() > self.used + self.ttl_seconds * share


class Format1Session(Session, frozen=True, array_like=False):
    """A server of format 1 may still change such a session, and knows nothing of generations."""

    def upgraded(self) -> Session:
        return Session(*msgspec.structs.astuple(self))


class Deployment(msgspec.Struct, frozen=True):
    digest: str
    # When it last became the current one.
    time: float | None
    is_bundle: bool


class Head(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    version: str
    # The numbers of the snapshot and of the newest record.
    first: int
    last: int
    kind: Kind
    dtype: str
    shape: tuple[int, ...]
    value_dtype: str | None
    max_elements: int | None
    frozen: bool | None
    content_bytes: int
    # What the records weigh, on the same scale as content_bytes.
    logged_bytes: int
    # Of a pipeline, unless it was stored before there were deployments.
    deployment: Deployment | None = None
    # Of a map that states it.
    value_shape: Shape | None = None

    @property
    def spec(self) -> Spec:
        return Spec(self.dtype, self.shape, self.kind, self.value_dtype, value_shape=self.value_shape)

    @property
    def needs_compaction(self) -> bool:
        cost = self.logged_bytes + (self.last - self.first) * _RECORD_COST
        return cost > self.content_bytes * 1.25 + _TOLERATED_WASTE


class Column(msgspec.Struct, frozen=True):
    """An array in a record's bytes: one part of raw elements, or MessagePack arrays of strings."""

    dtype: str
    part_sizes: list[int]


class Record(msgspec.Struct, frozen=True):
    parent: str | None
    version: str
    changes: list[tuple[str, list[Column]]]
    # The bytes are here if they are few. Otherwise they are in chunks, named by the upload.
    inline: bytes = b""
    upload: str = ""
    chunk_checksums: list[int] = []


class Garbage(msgspec.Struct, frozen=True):
    """Keys to delete. An upload in progress marks its own, and keeps `alive_at` fresh."""

    start: str
    stop: str
    alive_at: float = 0


def new_id() -> str:
    return secrets.token_hex(12)


def record_key(blob_id: str, number: int, *, snapshot: bool) -> str:
    """A snapshot sorts after the change that led to it, so all that it replaces is one range."""
    return f"{DATA}{blob_id}/{number:012}{'s' if snapshot else 'c'}"


def record_keys(head: Head, start: int) -> list[str]:
    return [record_key(head.id, number, snapshot=number == head.first) for number in range(start, head.last + 1)]


def chunk_keys(key: str, record: Record) -> list[str]:
    return [f"{key}/{record.upload}/{number}" for number in range(len(record.chunk_checksums))]


def blob_range(blob_id: str) -> tuple[str, str]:
    return prefix_range(f"{DATA}{blob_id}/")


def mark_garbage(start: str, stop: str) -> dict[str, bytes]:
    return {GARBAGE + new_id(): encode(Garbage(start, stop))}


def new_generation() -> dict[str, bytes | None]:
    """Goes first in its swap, so that a write that stops half-way has changed no head without it."""
    return {GENERATION: encode(new_id())}


def encode(value: Any) -> bytes:
    payload = msgspec.msgpack.encode(value)
    return xxhash.xxh3_64_digest(payload) + payload


def decode(stored: bytes, kind: type[Stored]) -> Stored:
    if type(stored) is not bytes or stored[:8] != xxhash.xxh3_64_digest(payload := stored[8:]):
        raise damaged("an entry fails its checksum")
    try:
        return msgspec.msgpack.decode(payload, type=kind)
    except (msgspec.DecodeError, UnicodeError):
        raise damaged("an entry is of the wrong kind") from None


# For the entries that every request reads, which seldom change.
decode_again: Callable[[bytes, type], Any] = lru_cache(maxsize=4096)(decode)


@lru_cache(maxsize=4096)
def decode_session(stored: bytes) -> Session:
    try:
        return decode(stored, Session)
    except Damaged:
        return decode(stored, Format1Session)


def damaged(how: str) -> Damaged:
    return Damaged(f"The store is damaged: {how}; write the blob again, delete its session, or restore a backup.")
