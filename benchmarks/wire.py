"""Each protocol's request and reply, written apart from the server's own codecs."""

import re
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
import orjson

from benchmarks.sockets import Reply, Request
from ops.kernels.arrays import Array
from ops.values.dtypes import NAME_OF, NUMPY
from schemas.documents.inference import DATATYPES

SESSION = "bench"
_JSON = {"Content-Type": "application/json"}
MSGPACK_HEADERS = {"Content-Type": "application/msgpack"}
_DTYPES = {datatype: dtype for dtype, datatype in DATATYPES.items()}
_HEADER_LENGTH = re.compile(rb"inference-header-content-length: *(\d+)", re.IGNORECASE)


class Call(NamedTuple):
    """`model` is an operator, a peer's model, or SESSION.PIPELINE. An input is an array, or a value's document."""

    model: str
    inputs: Mapping[str, Any]
    args: Mapping[str, Any] = {}


class Protocol(NamedTuple):
    encode: Callable[[Call], Request]
    decode: Callable[[Reply], list[Array]]


def document_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"dtype": NAME_OF[value.dtype], "shape": value.shape, "data": value.ravel()}
    return value


def to_json(document: Any) -> bytes:
    # orjson writes NaN as null, which no request here holds otherwise.
    return orjson.dumps(document, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY).replace(b"null", b'"NaN"')


def to_msgpack(document: Any) -> bytes:
    return msgspec.msgpack.encode(document, enc_hook=lambda flat: flat.tolist() if flat.dtype.hasobject else flat.data)


def _v1(call: Call, write: Callable[[Any], bytes], headers: Mapping[str, str]) -> Request:
    session, dot, pipeline = call.model.partition(".")
    path = f"/v1/sessions/{session}/pipelines/{pipeline}/run" if dot else f"/v1/ops/{call.model}"
    if any(isinstance(value, dict) and "blob" in value for value in call.inputs.values()):
        path += f"?session={SESSION}"
    body = {"inputs": {name: document_of(value) for name, value in call.inputs.items()}}
    return Request(path, write(body | ({"args": call.args} if call.args else {})), headers)


def _array(data: Any, dtype: str) -> Array:
    return np.frombuffer(data, NUMPY[dtype]) if isinstance(data, bytes) else np.array(data, NUMPY[dtype])


def _v1_arrays(reply: dict[str, Any]) -> list[Array]:
    """A map gives two arrays, keys and values, and rows give lengths and data."""
    columns = (("lengths", "length_dtype"), ("data", "dtype"), ("keys", "key_dtype"), ("values", "value_dtype"))
    outputs = [output | {"length_dtype": "int32"} for output in reply["outputs"].values()]
    return [_array(output[data], output[dtype]) for output in outputs for data, dtype in columns if data in output]


def _v2_inputs(call: Call) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": DATATYPES[NAME_OF[array.dtype]], "shape": array.shape}
        for name, array in call.inputs.items()
    ]


def _v2_json(call: Call) -> Request:
    inputs = [each | {"data": call.inputs[each["name"]].ravel()} for each in _v2_inputs(call)]
    return Request(f"/v2/models/{call.model}/infer", to_json({"inputs": inputs}), _JSON)


def _v2_binary(call: Call) -> Request:
    raw = {name: _raw(array) for name, array in call.inputs.items()}
    inputs = [each | {"parameters": {"binary_data_size": len(raw[each["name"]])}} for each in _v2_inputs(call)]
    header = to_json({"inputs": inputs, "parameters": {"binary_data_output": True, **call.args}})
    body = b"".join([header, *raw.values()])
    return Request(f"/v2/models/{call.model}/infer", body, {"Inference-Header-Content-Length": len(header)})


def _raw(array: Array) -> bytes:
    if not array.dtype.hasobject:
        return array.tobytes()
    return b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, array.flat))


def _strings(raw: bytes) -> list[str]:
    strings, at = [], 0
    while at < len(raw):
        start = at + 4
        at = start + struct.unpack_from("<I", raw, at)[0]
        strings.append(raw[start:at].decode())
    return strings


def _v2_arrays(reply: Reply) -> list[Array]:
    at = int(length[1]) if (length := _HEADER_LENGTH.search(reply.head)) else len(reply.body)
    arrays = []
    for output in orjson.loads(reply.body[:at])["outputs"]:
        data, dtype = output.get("data"), _DTYPES[output["datatype"]]
        if data is None:
            start, at = at, at + output["parameters"]["binary_data_size"]
            data = _strings(reply.body[start:at]) if dtype == "string" else reply.body[start:at]
        arrays.append(_array(data, dtype))
    return arrays


JSON = Protocol(lambda call: _v1(call, to_json, _JSON), lambda reply: _v1_arrays(orjson.loads(reply.body)))
MSGPACK = Protocol(
    lambda call: _v1(call, to_msgpack, MSGPACK_HEADERS), lambda reply: _v1_arrays(msgspec.msgpack.decode(reply.body))
)
V2_BINARY = Protocol(_v2_binary, _v2_arrays)
V2_JSON = Protocol(_v2_json, _v2_arrays)
# The plain FastAPI service takes and gives bare lists.
PLAIN = Protocol(
    lambda call: Request(f"/{call.model}", to_json(call.inputs), _JSON),
    lambda reply: [np.array(output) for output in orjson.loads(reply.body).values()],
)
OUR_PROTOCOLS = {"JSON": JSON, "MessagePack": MSGPACK, "/v2 binary": V2_BINARY}
