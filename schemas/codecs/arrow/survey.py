"""Sizes up a stream from its headers. pyarrow allocates whatever they ask for, and has no limit to set."""

import struct
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ops.errors import TooLarge
from schemas.codecs.arrow.flatbuffers import Node
from schemas.reading import Body, Unreadable

# The numbers of fields and of types, from the format's Message.fbs and Schema.fbs.
_VERSION, _HEADER_TYPE, _HEADER, _BODY_LENGTH, _MESSAGE_METADATA = range(5)
_ROWS, _ARRAYS, _BUFFERS, _COMPRESSION = range(4)
_DICTIONARY_ID, _DICTIONARY_DATA, _IS_DELTA = range(3)
_ENDIANNESS, _FIELDS, _SCHEMA_METADATA = range(3)
_NAME, _TYPE_TYPE, _TYPE, _CHILDREN, _FIELD_METADATA = 0, 2, 3, 5, 6
_SCHEMA, _DICTIONARY_BATCH, _RECORD_BATCH = 1, 2, 3
_V5 = 4
# Timestamp and Union, whose second field is a string or a vector.
_TYPES_WITH_TEXT = (10, 14)
_VIEW_TYPES = range(23, 27)

_MARKER = b"\xff\xff\xff\xff"
# About what pyarrow takes to describe a field, an array or a buffer, and how many of those a message is worth.
_PART_BYTES, _MESSAGE_PARTS = 512, 32
_MOST_SCHEMA_BYTES, _MOST_PARTS = 8 << 20, 1 << 19
_LONGEST_REMEMBERED_SCHEMA = 1 << 16


class Survey(NamedTuple):
    # What reading the stream will allocate.
    allocates: int
    # About how many bytes will be handled in all, unless there are views, which may overlap without end.
    work: int
    has_views: bool


def survey(body: Body, most_bytes: int) -> Survey:
    try:
        return _survey(memoryview(body), most_bytes)
    except struct.error:
        raise broken("a message is cut short") from None


def broken(reason: str) -> Unreadable:
    return Unreadable(f"The body is not an Arrow IPC stream: {reason.rstrip('.')}.")


def _survey(body: memoryview, most_bytes: int) -> Survey:
    messages = _messages(body)
    header, _, _ = next(messages, (None, None, None))
    if header is None:
        raise broken("it has no schema")
    weigh = _weigh_remembered_schema if len(header) <= _LONGEST_REMEMBERED_SCHEMA else _weigh_schema
    allocates, has_views = weigh(bytes(header))
    expanded = elements = parts = in_dictionaries = 0
    dictionaries: Counter[int] = Counter()
    has_deltas = False
    for _, message, data in messages:
        kind, content = message.number(_HEADER_TYPE, "<B"), message.child(_HEADER)
        batch = content.child(_DICTIONARY_DATA) if content and kind == _DICTIONARY_BATCH else content
        if not (content and batch and kind in (_DICTIONARY_BATCH, _RECORD_BATCH)):
            raise broken("only batches may follow the schema")
        parts += _MESSAGE_PARTS + batch.length(_ARRAYS) + batch.length(_BUFFERS)
        parts += _MESSAGE_PARTS * message.length(_MESSAGE_METADATA)
        if parts > _MOST_PARTS:
            raise TooLarge("The stream has too many batches for its columns; send fewer, larger ones.")
        if message.length(_MESSAGE_METADATA) and message.number(_VERSION, "<h") < _V5:
            # Such metadata could turn compression on.
            raise broken("a batch with metadata needs version 5 of the format")
        notes = sum(_weights_of_metadata(message, _MESSAGE_METADATA))
        compressed = batch.child(_COMPRESSION) is not None
        size = _buffer_bytes(batch, data, compressed=compressed)
        count = sum(batch.pairs(_ARRAYS)[0])
        allocates, expanded, elements = allocates + notes + compressed * size, expanded + notes + size, elements + count
        if kind == _DICTIONARY_BATCH:
            key, is_delta = content.number(_DICTIONARY_ID, "<q"), bool(content.number(_IS_DELTA, "<B"))
            grows_by = size + count - (0 if is_delta else dictionaries[key])
            dictionaries[key] += grows_by
            in_dictionaries, has_deltas = in_dictionaries + grows_by, has_deltas or is_delta
        else:
            # Each batch's dictionaries are validated anew, and put together anew if they came in pieces.
            expanded += in_dictionaries
            allocates += has_deltas * in_dictionaries
        if expanded > most_bytes:
            rule = f"A stream may expand to {most_bytes} bytes, with its dictionaries counted for each batch"
            raise TooLarge(f"{rule}; got {expanded} or more.")
    allocates += _PART_BYTES * parts
    return Survey(allocates, allocates + expanded + 8 * elements, has_views)


def _messages(body: memoryview) -> Iterator[tuple[memoryview, Node, memoryview]]:
    """Each one's header as bytes and as read, and its data."""
    if bytes(body[:6]) == b"ARROW1":
        raise broken("it is in the file format; write it with new_stream or write_ipc_stream")
    while body:
        marker, size = struct.unpack_from("<4sI", body)
        if marker != _MARKER:
            raise broken("a message does not start with the continuation marker")
        header, body = body[8 : 8 + size], body[8 + size :]
        if not size:
            if body:
                raise broken("more follows its end")
            return
        message = Node(header)
        data_size = message.number(_BODY_LENGTH, "<Q")
        if len(header) < size or len(body) < data_size:
            raise broken("a message is cut short")
        yield header, message, body[:data_size]
        body = body[data_size:]


def _buffer_bytes(batch: Node, data: memoryview, *, compressed: bool) -> int:
    starts, sizes = batch.pairs(_BUFFERS)
    if max(sizes, default=0) > len(data):
        raise broken("a buffer is longer than its message")
    if not compressed:
        return sum(sizes)
    # A compressed buffer starts with its full size, or with -1 if it was left as it is.
    return sum(
        max(struct.unpack_from("<q", data, min(start, len(data)))[0], size)
        for start, size in zip(starts, sizes, strict=True)
        if size
    )


def _weigh_schema(header: bytes) -> tuple[int, bool]:
    """Its bytes once read, and whether it has views. Fields may share their parts, so a short one can be huge."""
    message = Node(memoryview(header))
    schema = message.child(_HEADER)
    if not schema or message.number(_HEADER_TYPE, "<B") != _SCHEMA:
        raise broken("it has no schema")
    if schema.number(_ENDIANNESS, "<h"):
        raise broken("it is big-endian")
    total, has_views = 0, False

    def add(weights: Iterator[int] | list[int]) -> None:
        nonlocal total
        for weight in weights:
            total += weight
            if total > _MOST_SCHEMA_BYTES:
                raise TooLarge("The stream's schema is too large; send only the columns that are needed.")

    add(_weights_of_metadata(message, _MESSAGE_METADATA))
    add(_weights_of_metadata(schema, _SCHEMA_METADATA))
    add([_PART_BYTES * schema.length(_FIELDS)])
    fields = list(schema.children(_FIELDS))
    while fields:
        field = fields.pop()
        kind = field.number(_TYPE_TYPE, "<B")
        described = field.child(_TYPE) if kind in _TYPES_WITH_TEXT else None
        add([field.length(_NAME), _PART_BYTES * field.length(_CHILDREN), 4 * described.length(1) if described else 0])
        add(_weights_of_metadata(field, _FIELD_METADATA))
        fields.extend(field.children(_CHILDREN))
        has_views |= kind in _VIEW_TYPES
    return total, has_views


_weigh_remembered_schema = lru_cache(maxsize=64)(_weigh_schema)


def _weights_of_metadata(owner: Node, field: int) -> Iterator[int]:
    return (_PART_BYTES + entry.length(0) + entry.length(1) for entry in owner.children(field))
