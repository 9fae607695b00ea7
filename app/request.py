"""One HTTP request and its reply: what was asked, in which encoding, and what it has used so far."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct

from app.errors import WouldBlock
from app.service import Service
from app.store.spaces import space_of
from ops.errors import TooLarge
from ops.strings import STRING_OVERHEAD, count_characters
from ops.values import Value
from schemas.compression import inflate
from schemas.documents import check_name
from schemas.json_codec import read_json, text_bytes, write_json
from schemas.msgpack_codec import read_msgpack, write_msgpack
from schemas.reading import Body

Decoded = TypeVar("Decoded")

JSON, MSGPACK, PROTOBUF = b"application/json", b"application/msgpack", b"application/x-protobuf"
HEADER_LENGTH = b"inference-header-content-length"

# Reading and writing this much takes a millisecond or two. More leaves the event loop.
_HURRIED_BYTES = 1 << 22
_MOST_PASSES = 32
# Up to this much is not counted against the budget, so that large requests never crowd out tiny ones.
_FREE_BYTES = 1 << 17
_UNREAD = object()


class Reply(Struct, frozen=True):
    status: int = 200
    pieces: Sequence[Body] = ()
    media_type: bytes | None = None
    headers: Sequence[tuple[bytes, bytes]] = ()


@lru_cache(maxsize=256)
def media_type_of(content_type: bytes) -> bytes:
    return content_type.partition(b";")[0].strip().lower()


@lru_cache(maxsize=256)
def _negotiate(accept: bytes, offers: tuple[bytes, ...]) -> bytes | None:
    """The offer that the Accept header names with the highest weight."""
    best, best_weight = None, 0.0
    for entry in accept.split(b","):
        try:
            weight = float(entry.replace(b" ", b"").partition(b";q=")[2].partition(b";")[0] or 1)
        except ValueError:
            continue
        if media_type_of(entry) in offers and weight > best_weight:
            best, best_weight = media_type_of(entry), weight
    return best


class Request:
    # Defaults live on the class, since most requests never change them.
    tenant = ""
    may_write = reads = False
    hurried = True
    body: Body = b""
    body_limit = 0
    is_binary = False
    # Set by a protocol that does not go by the Accept header.
    binary_reply: bool | None = None
    query: Mapping[str, str] = MappingProxyType({})
    path: Mapping[str, str] = MappingProxyType({})
    decoded_at = computed_at = 0.0
    _decoded: Any = _UNREAD
    _worked = _needed = _held = 0
    _checkpoint: int | None = None

    def __init__(self, service: Service, headers: dict[bytes, bytes], operation: str) -> None:
        self.service = service
        self.headers = headers
        # The label in metrics and logs, so always one of a fixed set.
        self.operation = operation
        self.media_type = media_type_of(headers.get(b"content-type", JSON))

    def work(self, size: int) -> None:
        self._worked += size
        if self._worked > _HURRIED_BYTES:
            if self.hurried:
                raise WouldBlock
            # Nothing can stop a kernel once it runs, and pooling can read far more than it is given.
            if self._worked > (most := _MOST_PASSES * self.service.settings.largest_value_bytes):
                raise TooLarge(f"One request may read {most} bytes in all; this one would read {self._worked}.")

    def reserve(self, size: int) -> None:
        self._needed += size
        if self._needed > _FREE_BYTES and self._needed > self._held:
            self.service.budget.take(self._needed - self._held, self._held)
            self._held = self._needed

    def start_attempt(self) -> None:
        """What an earlier attempt reserved is free for this one."""
        if self._checkpoint is None:
            self._checkpoint = self._needed
        self._needed, self._worked = self._checkpoint, 0

    def release(self) -> None:
        # Scanned arrays refer back to this request, and the cycle would keep the body alive.
        self._decoded = None
        if self._held:
            self.service.budget.give_back(self._held)
            self._held = 0

    def expect_reply(self, value: Value) -> None:
        if not isinstance(value, np.ndarray):
            # A table is copied out, and then written; as JSON, an integer takes about 3 times its bytes.
            size = value.content_bytes
            self.work(2 * size)
            self.reserve(size * (2 if self._replies_in_binary() else 7 if value.key_dtype == "string" else 4))
        elif value.dtype.hasobject:
            self.work(STRING_OVERHEAD * value.size)
            characters = count_characters(value)
            self.work(characters)
            # A character takes up to 6 bytes in JSON, and 4 in UTF-8.
            self.reserve(6 * characters + 16 * value.size)
        else:
            self.work(value.nbytes)
            if value.size > 1024 and not self._replies_in_binary():
                self.reserve(text_bytes(value))

    def _replies_in_binary(self) -> bool:
        return self.reply_type((JSON, MSGPACK, PROTOBUF)) == MSGPACK if self.binary_reply is None else self.binary_reply

    def check_body_size(self, size: int) -> None:
        if size > self.body_limit:
            kind, flag = (
                ("body", "body") if self.body_limit == self.service.settings.max_body_bytes else ("JSON body", "json")
            )
            hint = "" if flag == "body" else "; MessagePack may be larger"
            raise TooLarge(
                f"A {kind} is limited to {self.body_limit} bytes (--max-{flag}-bytes); got {size} or more{hint}."
            )

    def content(self) -> Body:
        """The body, decompressed."""
        encoding = self.headers.get(b"content-encoding")
        if encoding is not None and (encoding := encoding.lower()) != b"identity" and self.body:
            if self.hurried:
                raise WouldBlock
            self.body = inflate(self.body, encoding, self.check_body_size, self.reserve)
            del self.headers[b"content-encoding"]
        return self.body

    def decoded(self, decode: Callable[["Request"], Decoded]) -> Decoded:
        """Decode the body once, even if the request moves to a thread and starts over."""
        if self._decoded is _UNREAD:
            self._decoded = decode(self)
        decoded: Decoded = self._decoded
        return decoded

    def document(self, *, if_empty: Any = _UNREAD) -> Any:
        if if_empty is _UNREAD:
            return self.decoded(Request._read_document)
        # Generated clients send null for a body that is left out.
        document = self.decoded(Request._read_document) if self.body else None
        return if_empty if document is None else document

    def _read_document(self) -> Any:
        read = read_msgpack if self.media_type == MSGPACK else read_json
        return read(self.content(), self.service.limits, self.reserve)

    def space(self) -> str:
        return space_of(self.tenant, check_name(self.path["session"], "session"))

    def queried_space(self) -> str | None:
        return space_of(self.tenant, self.query["session"]) if "session" in self.query else None

    def reply_type(self, offers: tuple[bytes, ...] = (JSON, MSGPACK)) -> bytes:
        accept = self.headers.get(b"accept")
        return (accept and _negotiate(accept, offers)) or (MSGPACK if self.media_type == MSGPACK else JSON)

    def space_in_url(self) -> str | None:
        model, dot, _ = self.path.get("model", "").partition(".")
        session = self.path.get("session") or self.query.get("session") or (model if dot else None)
        return space_of(self.tenant, session) if session else None

    def reply(self, document: Any, status: int = 200, headers: Sequence[tuple[bytes, bytes]] = ()) -> Reply:
        self.computed_at = time.perf_counter()
        if self.reply_type() == MSGPACK:
            return Reply(status, write_msgpack(document), MSGPACK, headers)
        return Reply(status, write_json(document, int64_as_string=self.query.get("int64") == "string"), JSON, headers)
