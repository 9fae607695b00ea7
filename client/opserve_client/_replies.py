"""Replies as Python values. Large arrays stay in the buffer that they arrived in."""

from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from opserve_client._encoding import DTYPES, LARGE_BYTES
from opserve_client._gaps import with_gaps
from opserve_client._values import Array, FlatRows, Index, Map, Spec


class Outputs(dict[str, Any]):
    """A call's outputs by name: arrays, FlatRows, a Map or Index, or a BlobInfo for one that was saved.

    `versions` gives the version of each stored blob that the call used, as of its end.
    `digest` and `pipeline_version` are those of the stored pipeline that answered, or else None.
    """

    versions: dict[str, str]
    digest: str | None = None
    pipeline_version: str | None = None


class Transformed(NamedTuple):
    frame: Any
    digest: str


class Versioned(NamedTuple):
    value: Any
    version: str


class BlobInfo(msgspec.Struct, frozen=True, repr_omit_defaults=True):
    """A stored blob. `size` counts elements or keys."""

    name: str = msgspec.field(name="blob")
    kind: Literal["tensor", "rows", "map", "index"]
    version: str
    size: int
    bytes: int
    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    key_dtype: str | None = None
    value_dtype: str | None = None
    frozen: bool | None = None
    max_elements: int | None = None
    value_shape: tuple[int | None, ...] | None = None


class SessionInfo(msgspec.Struct, frozen=True):
    name: str = msgspec.field(name="session")
    created: str
    ttl_seconds: float | None


class PipelineInfo(msgspec.Struct, frozen=True):
    name: str = msgspec.field(name="pipeline")
    version: str
    bytes: int
    # Empty from a server of version 0.1.0.
    digest: str = ""


class Deployment(msgspec.Struct, frozen=True):
    """`time` is when it last became the current one; None if it was stored before times were kept."""

    digest: str
    time: str | None
    version: str
    bytes: int


class _PipelineUsed(msgspec.Struct, gc=False):
    version: str
    digest: str


class _Value(msgspec.Struct, gc=False):
    """Any form of value. Typed as memoryview, a `bin` is not copied."""

    dtype: str = ""
    shape: tuple[Any, ...] | None = None
    data: memoryview | list[Any] | None = None
    lengths: memoryview | None = None
    key_dtype: str = ""
    value_dtype: str = ""
    keys: memoryview | list[str] | None = None
    values: memoryview | list[str] | None = None
    value_shape: tuple[int | None, ...] | None = None
    frozen: bool = False
    max_elements: int = 0


class _Call(msgspec.Struct, gc=False):
    outputs: dict[str, msgspec.Raw]
    versions: dict[str, str] = {}
    pipeline: _PipelineUsed | None = None


class _Shapes(msgspec.Struct):
    outputs: dict[str, dict[str, Any]]


_decode_value = msgspec.msgpack.Decoder(_Value).decode
_decode_call = msgspec.msgpack.Decoder(_Call).decode


def read_outputs(body: memoryview) -> Outputs:
    call, outputs = _decode_call(body), Outputs()
    outputs.versions = call.versions
    if call.pipeline:
        outputs.digest, outputs.pipeline_version = call.pipeline.digest, call.pipeline.version
    for name, written in call.outputs.items():
        outputs[name] = read_value(body, written)
    return outputs


def read_value(body: memoryview, part: msgspec.Raw | None = None) -> Array | FlatRows | Map | Index | BlobInfo:
    written = body if part is None else part
    value = _decode_value(written)
    if value.data is not None:
        flat = _array(value.data, value.dtype, body)
        array = flat if value.shape is None or len(value.shape) == 1 else flat.reshape(value.shape)
        return array if value.lengths is None else FlatRows(_array(value.lengths, "int32", body), array)
    if value.keys is None:
        return msgspec.msgpack.decode(written, type=BlobInfo)
    keys = _array(value.keys, value.key_dtype, body)
    if value.values is None:
        return Index(keys, value.frozen, value.max_elements)
    values, shape = _array(value.values, value.value_dtype, body), value.value_shape
    if value.lengths is not None:
        return Map(keys, FlatRows(_array(value.lengths, "int32", body), values), shape)
    return Map(keys, values.reshape(len(keys), *filter(None, shape or ())), shape)


def read_specs(body: memoryview) -> dict[str, Spec]:
    return {name: _spec(spec) for name, spec in msgspec.msgpack.decode(body, type=_Shapes).outputs.items()}


def _spec(written: dict[str, Any]) -> Spec:
    return Spec(**written | {name: tuple(written[name]) for name in written.keys() & {"shape", "value_shape"}})


def _array(data: memoryview | list[Any], dtype: str, body: memoryview) -> Array:
    """The result is aligned and writable."""
    if isinstance(data, list):
        # numpy's own str dtype would drop trailing NULs.
        objects = np.fromiter(data, object, len(data))
        if dtype == "string":
            return objects
        missing = np.fromiter((item is None for item in data), bool, len(data))
        return with_gaps(objects[~missing].astype(DTYPES[dtype]), missing)
    array = np.frombuffer(data, DTYPES[dtype])
    if array.nbytes < LARGE_BYTES or body.readonly:
        return array.copy()
    # A `bin` starts at any byte. The ten before it, its key and header, have been read: slide it back over them.
    start = array.ctypes.data - np.frombuffer(body, np.uint8).ctypes.data
    aligned = start - array.ctypes.data % array.itemsize
    place = body[aligned : aligned + array.nbytes]
    if aligned != start:
        place[:] = body[start : start + array.nbytes]
    return np.frombuffer(place, array.dtype)
