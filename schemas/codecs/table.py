"""Every format of a body or a reply. A route lists the ones that it takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ops.values.arrow.shapes import require_table
from ops.values.columns import Masked, Rows
from ops.values.operands import Table, Value
from schemas.codecs import caffe2
from schemas.codecs.arrow.reading import ArrowBody
from schemas.codecs.arrow.writing import write_blob, write_run
from schemas.codecs.json.reading import read_json, read_json_run
from schemas.codecs.json.writing import text_bytes, write_json
from schemas.codecs.msgpack.codec import read_msgpack, write_msgpack
from schemas.reading import Body, Limits, Reserve, Unreadable

# How many times its bytes a table takes to copy out and to write as JSON, if that is more than for wide integers.
_TABLE_GROWTH: dict[str | None, int] = {"float16": 14, "float32": 8, "float64": 5}
_TABLE_GROWTH |= dict.fromkeys(("string", "bool", "int8", "uint8", "int16", "uint16"), 7)


class Writing(NamedTuple):
    """What a format may want to know beside the document."""

    int64_as_string: bool = False
    blob_name: str = ""


class ZipBody(NamedTuple):
    """A bundle that is not yet read."""

    data: Body


@dataclass(frozen=True, eq=False)
class Codec:
    # The first is the one that replies have.
    media_types: tuple[bytes, ...]
    read: Callable[[Body, Limits, Reserve], Any]
    write: Callable[[Any, Writing], list[Body]]
    binary: bool = True
    # Whether it carries the same documents as JSON.
    documents: bool = False
    # Refuses outputs that it cannot carry, before anything is committed.
    check: Callable[[Mapping[str, Value]], None] | None = None


JSON = Codec(
    (b"application/json",),
    read_json,
    lambda document, how: write_json(document, int64_as_string=how.int64_as_string),
    binary=False,
    documents=True,
)
MSGPACK = Codec(
    (b"application/msgpack", b"application/vnd.msgpack"),
    read_msgpack,
    lambda document, _: write_msgpack(document),
    documents=True,
)
BLOB_PROTO = Codec(
    (b"application/x-protobuf",),
    lambda body, limits, reserve: caffe2.read_blob(body, limits.values, reserve),
    lambda document, how: [caffe2.write_blob(how.blob_name, document)],
)
ARROW_BLOB = Codec(
    (b"application/vnd.apache.arrow.stream",),
    lambda body, limits, _: ArrowBody(body, limits),
    lambda document, _: write_blob(document),
)
ARROW_RUN = Codec(
    ARROW_BLOB.media_types,
    lambda body, limits, _: {"records": ArrowBody(body, limits)},
    lambda document, _: write_run(document),
    check=require_table,
)
BUNDLE = Codec((b"application/zip",), lambda body, *_: ZipBody(body), lambda bundle, _: [bundle])


def _read_json_pipeline(body: Body, limits: Limits, reserve: Reserve) -> Any:
    if body[:2] == b"PK":
        raise Unreadable("The body is a zip file; send a bundle with Content-Type: application/zip.")
    return read_json(body, limits, reserve)


DOCUMENTS = (JSON, MSGPACK)
PIPELINE_FORMATS = (replace(JSON, read=_read_json_pipeline), MSGPACK, BUNDLE)
PIPELINE_REPLY_FORMATS = (*DOCUMENTS, BUNDLE)
RUN_FORMATS = (replace(JSON, read=read_json_run), MSGPACK, ARROW_RUN)
RUN_REPLY_FORMATS = (*DOCUMENTS, ARROW_RUN)
BLOB_FORMATS = (*DOCUMENTS, BLOB_PROTO, ARROW_BLOB)


@lru_cache(maxsize=256)
def codec_for(content_type: bytes, codecs: tuple[Codec, ...]) -> Codec | None:
    media_type = content_type.partition(b";")[0].strip().lower()
    return next((codec for codec in codecs if media_type in codec.media_types), None)


@lru_cache(maxsize=256)
def negotiate(accept: bytes, codecs: tuple[Codec, ...]) -> Codec | None:
    """The codec that an Accept header names with the highest weight."""
    best, best_weight = None, 0.0
    for entry in accept.split(b","):
        try:
            weight = float(entry.replace(b" ", b"").partition(b";q=")[2].partition(b";")[0] or 1)
        except ValueError:
            continue
        if weight > best_weight and (codec := codec_for(entry, codecs)):
            best, best_weight = codec, weight
    return best


def reply_cost(value: Value, *, binary: bool) -> tuple[int, int]:
    """The bytes that writing a value out reads, and those that it allocates."""
    if type(value) is np.ndarray:
        return value.nbytes, 0 if binary else text_bytes(value)
    if isinstance(value, Table):
        # A table is copied out, and then written; as JSON, an integer takes about 3 times its bytes.
        size, spec = value.content_bytes, value.spec
        as_text = max(_TABLE_GROWTH.get(dtype, 4) for dtype in (spec.dtype, spec.value_dtype))
        return 2 * size, size * (2 if binary else as_text)
    if isinstance(value, Rows):
        reads, allocates = reply_cost(value.values, binary=binary)
        return reads + 4 * len(value), allocates + (0 if binary else text_bytes(value.lengths.counts))
    if isinstance(value, Masked):
        # Its elements may pass through Python objects.
        return value.nbytes + 64 * value.size, text_bytes(value) + 48 * value.size
    return value.nbytes, value.nbytes if binary else text_bytes(value)
