"""Caffe2's BlobProto, for tensors, integer maps and indices."""

import re
from typing import Any, cast

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ops.errors import Invalid, quote
from ops.kernels.arrays import Array
from ops.kernels.jit import BytesOut, Longs, kernel
from ops.tables.tables import Index, Map
from ops.values.casting import convert
from ops.values.dtypes import BYTE, IDS, KEYS, NAME_OF, NUMPY, TABLE, parse_dtype
from ops.values.operands import Value
from ops.values.spec import ShapeLimits, Spec, common_extent
from ops.values.strings import Strings, Tensor
from schemas.forms.elements import check_count, from_bytes
from schemas.reading import Body, Reserve, Unreadable

_INDEX_TYPE = b"std::unique_ptr<caffe2::IndexBase>"
_MAP_TYPE = re.compile(rb"\(std::unordered_map<(int32|int64)_t, (int32|int64)_t>\)")
_INDEX_CONTENT = re.compile(rb"([1-9][0-9]{0,18}) ([01])")
_NUMBERS = {row.name: row.caffe2_number for row in TABLE}
_DATA_FIELDS = {"float32": "float_data", "float64": "double_data", "int64": "int64_data", "string": "string_data"}
_LONGEST_VARINT = 10


def _message_classes(*, packed_by_us: bool) -> dict[str, Any]:
    """A packed field and a `bytes` field are alike on the wire, and `bytes` takes no Python loop to fill."""

    def numbers(element: str) -> str:
        return "bytes" if packed_by_us else f"{element}[]"

    layout = {
        "Device": {1: ("device_type", "int32")},
        "Segment": {1: ("begin", "int64"), 2: ("end", "int64")},
        "Tensor": {
            1: ("dims", "int64[]"),
            2: ("data_type", "int32"),
            3: ("float_data", numbers("float")),
            # Read as int64, so that a number past 32 bits is seen and refused.
            4: ("int32_data", numbers("int64")),
            5: ("byte_data", "bytes"),
            6: ("string_data", "bytes[]"),
            7: ("name", "bytes"),
            8: ("device_detail", "Device"),
            9: ("double_data", numbers("double")),
            10: ("int64_data", numbers("int64")),
            11: ("segment", "Segment"),
            13: ("raw_data", "bytes"),
            15: ("data_format", "int32"),
        },
        "Tensors": {1: ("protos", "Tensor[]")},
        "Blob": {
            1: ("name", "bytes"),
            2: ("type", "bytes"),
            3: ("tensor", "Tensor"),
            4: ("content", "bytes"),
            6: ("content_num_chunks", "int32"),
        },
    }
    file = descriptor_pb2.FileDescriptorProto(name="caffe2.proto", syntax="proto2")
    for message_name, fields in layout.items():
        message = file.message_type.add(name=message_name)
        for number, (name, written) in fields.items():
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if written.endswith("[]") else field.LABEL_OPTIONAL
            element = written.removesuffix("[]")
            if element in layout:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{element}"
            else:
                field.type = getattr(field, f"TYPE_{element.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in layout}


_READING = _message_classes(packed_by_us=False)
_WRITING = _message_classes(packed_by_us=True)


def read_blob(body: Body, limits: ShapeLimits, reserve: Reserve) -> Value:
    # Every number ends in a byte below 128, and takes 8 bytes in an array that grows by doubling.
    reserve(2 * len(body) + 16 * int(np.count_nonzero(np.frombuffer(body, np.int8) >= 0)))
    blob = _parse("Blob", body)
    if blob.content_num_chunks > 1:
        raise Invalid(f"A BlobProto must be whole; got one of {blob.content_num_chunks} chunks.", "content_num_chunks")
    if blob.type == b"Tensor":
        return _read_tensor(blob.tensor, "tensor", limits)
    if blob.type == _INDEX_TYPE:
        return _read_index(blob, limits)
    if dtypes := _MAP_TYPE.fullmatch(blob.type):
        return _read_map(_parse("Tensors", blob.content).protos, [name.decode() for name in dtypes.groups()], limits)
    got = quote(blob.type.decode(errors="replace"))
    raise Invalid(f"A BlobProto must hold a Tensor, an integer map or an index; got type {got}.", "type")


def _parse(message: str, data: Body) -> Any:
    try:
        return _READING[message].FromString(data)
    except DecodeError:
        raise Unreadable("The body is not a Caffe2 BlobProto: its protobuf encoding is broken.") from None


def _read_map(protos: Any, dtypes: list[str], limits: ShapeLimits) -> Map:
    if len(protos) != 2:
        raise Invalid(f"A map's content is two tensors, keys and values; got {len(protos)}.", "content")
    keys, values = (_read_tensor(proto, f"content.protos[{number}]", limits) for number, proto in enumerate(protos))
    found = [NAME_OF[keys.dtype], NAME_OF[values.dtype]]
    if found != dtypes:
        detail = f"The map's type says {' to '.join(dtypes)}; its tensors are {' and '.join(found)}."
        raise Invalid(detail, "content", code="dtype_mismatch")
    common_extent(keys.size, values.size, "There must be as many values as keys", "content")
    return Map.of(keys.ravel(), cast(Array, values).ravel(), "first")


def _read_index(blob: Any, limits: ShapeLimits) -> Index:
    keys = _read_tensor(blob.tensor, "tensor", limits).ravel()
    content = _INDEX_CONTENT.fullmatch(blob.content.strip())
    if not content or int(content[1]) >= 2**63 or NAME_OF[keys.dtype] not in KEYS:
        raise Invalid('An index has int32, int64 or string keys, and content such as "5 1".', "content")
    return Index.of(keys, int(content[1]), frozen=content[2] == b"1", field="tensor")


def _read_tensor(proto: Any, field: str, limits: ShapeLimits) -> Tensor:
    if not proto.HasField("data_type"):
        raise Invalid("A TensorProto needs a data_type.", f"{field}.data_type", code="missing")
    dtype = parse_dtype(proto.data_type, f"{field}.data_type")
    spec = Spec(dtype, tuple(proto.dims))
    if min(proto.dims, default=0) < 0:
        raise Invalid(f"A size must not be negative; got {min(proto.dims)}.", f"{field}.dims")
    limits.check(spec, f"{field}.dims")
    if proto.data_format or proto.raw_data:
        raise Invalid("Data must be in its dtype's own field, not raw_data or bfloat16.", field)
    if proto.HasField("segment") and (proto.segment.begin, proto.segment.end) != (0, spec.size):
        got = f"elements {proto.segment.begin} to {proto.segment.end} of {spec.size}"
        raise Invalid(f"A tensor must be whole, as SerializeBlob writes it; got {got}.", f"{field}.segment")
    flat = _read_data(proto, dtype, field)
    check_count(len(flat), tuple(proto.dims), field)
    return flat.reshape(tuple(proto.dims))


def _read_data(proto: Any, dtype: str, field: str) -> Tensor:
    if proto.data_type == BYTE.caffe2_number or (dtype == "uint8" and proto.byte_data):
        return np.frombuffer(proto.byte_data, np.uint8)
    name = _DATA_FIELDS.get(dtype, "int32_data")
    data, field = getattr(proto, name), f"{field}.{name}"
    if dtype == "string":
        try:
            return Strings.of(list(map(bytes.decode, data)))
        except UnicodeDecodeError:
            raise Invalid("Strings must be UTF-8.", field) from None
    if dtype in _DATA_FIELDS:
        return np.array(data, NUMPY[dtype])
    narrow = convert(np.asarray(data, np.int64), {"float16": "uint16", "bool": "uint8"}.get(dtype, dtype), field)
    return from_bytes(narrow.data.cast("B"), dtype, None, field) if len(narrow) else narrow.view(NUMPY[dtype])


def write_blob(name: str, document: dict[str, Any]) -> bytes:
    """Take a value as `write_value` gives it."""
    blob = _WRITING["Blob"](name=name.encode())
    if document.get("value_shape") or document.get("value_dtype", "int64") not in IDS:
        detail = "A Caffe2 map has one int32 or int64 value a key; ask for JSON, MessagePack or Arrow."
        raise Invalid(detail, code="wrong_dtype")
    if "lengths" in document:
        raise Invalid("Caffe2 has no rows; ask for JSON or MessagePack.", code="wrong_kind")
    if "data" in document:
        blob.type = b"Tensor"
        blob.tensor.name = blob.name
        _write_tensor(blob.tensor, document["data"], document["shape"])
    elif "frozen" in document:
        blob.type, blob.content = _INDEX_TYPE, b"%d %d" % (document["max_elements"], document["frozen"])
        blob.tensor.name = blob.name
        _write_tensor(blob.tensor, document["keys"], document["keys"].shape)
    elif document["key_dtype"] in IDS:
        blob.type = f"(std::unordered_map<{document['key_dtype']}_t, {document['value_dtype']}_t>)".encode()
        tensors = _WRITING["Tensors"]()
        for column in (document["keys"], document["values"]):
            _write_tensor(tensors.protos.add(), column, column.shape)
        blob.content = tensors.SerializeToString()
    else:
        raise Invalid(
            f"Caffe2 has no map with {document['key_dtype']} keys; ask for JSON or MessagePack.", code="wrong_dtype"
        )
    serialised: bytes = blob.SerializeToString()
    return serialised


def _write_tensor(proto: Any, flat: Tensor, shape: tuple[int, ...]) -> None:
    dtype = NAME_OF[flat.dtype]
    if _NUMBERS[dtype] is None:
        raise Invalid(f"Caffe2 has no dtype {dtype}; ask for JSON or MessagePack.", code="wrong_dtype")
    proto.dims.extend(shape)
    proto.data_type = _NUMBERS[dtype]
    proto.device_detail.device_type = 0
    proto.segment.begin, proto.segment.end = 0, len(flat)
    if dtype == "float32":
        proto.data_format = 0
    if isinstance(flat, Strings):
        proto.string_data.extend(map(str.encode, flat.tolist()))
    elif len(flat):
        setattr(proto, _DATA_FIELDS.get(dtype, "int32_data"), _packed(flat, dtype))


def _packed(flat: Array, dtype: str) -> bytes:
    if dtype in ("float32", "float64"):
        return flat.tobytes()
    numbers = (flat.view(np.uint16) if dtype == "float16" else flat).astype(np.int64, copy=False)
    packed = np.empty(len(numbers) * _LONGEST_VARINT, np.uint8)
    return packed[: _write_varints(numbers, packed)].tobytes()


@kernel
def _write_varints(numbers: Longs, packed: BytesOut) -> int:
    at = np.uint64(0)
    for i in range(len(numbers)):
        rest = np.uint64(numbers[i])
        while rest > np.uint64(0x7F):
            packed[at] = rest | np.uint64(0x80)
            rest >>= np.uint64(7)
            at += np.uint64(1)
        packed[at] = rest
        at += np.uint64(1)
    return int(at)
