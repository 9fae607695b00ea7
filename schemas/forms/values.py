"""The forms of a value, to and from documents of any encoding."""

from math import prod
from typing import Any, cast

import numpy as np

from ops.declare.arguments import DTypeName, Integer
from ops.errors import Invalid, TooLarge, show_shape
from ops.kernels.arrays import INT32_MAX
from ops.tables.shapes import FORMS, read_value_shape, require_stated
from ops.tables.tables import Index, Map
from ops.values.columns import Column, Lengths, Masked, Rows
from ops.values.dtypes import ALL, IDS, KEYS, NAME_OF, NUMPY, parse_dtype
from ops.values.foreign import PlainRows, adopt
from ops.values.operands import BlobRef, Operand, Table, Value, require_complete, spec_of, standalone
from ops.values.spec import LIST, Shape, ShapeLimits, Spec
from ops.values.strings import Strings
from schemas.documents import requests
from schemas.documents.names import check_blob_name
from schemas.documents.reader import Reader
from schemas.forms.elements import Elements, from_bytes, pack_plain

_read_tensor = Reader(requests.Tensor, 'A map is written {"keys": [...], "values": [...]}.')
_read_rows = Reader(requests.Rows)
_read_cut_rows = Reader(requests.CutRows)
_read_map = Reader(requests.Map)
_read_index = Reader(requests.Index)
_read_reference = Reader(requests.BlobReference)
_read_spec = Reader(requests.ValueSpec)
_BINARY = (bytes, memoryview)
_FORM_MARKS = frozenset({"data", "blob", "rows", "keys", "values"})


def read_operand(written: Any, field: str, limits: ShapeLimits) -> Operand | BlobRef:
    if type(written) is not dict:
        if isinstance(written, (np.ndarray, np.generic, PlainRows)):
            return cast(Operand, adopt(written, field))
        if type(written) is not list and isinstance(written, (Rows, Strings, Masked, Table)):
            return written
        return read_tensor(written, None, None, field, limits)
    if "data" not in written:
        if "blob" in written:
            reference = _read_reference(written, field)
            return BlobRef(check_blob_name(reference["blob"], f"{field}.blob"), reference.get("version"), field)
        if "rows" in written:
            return _rows(_read_rows(written, field), field, limits)
        if "values" in written or "value_dtype" in written or "value_shape" in written:
            return _map(_read_map(written, field), field, limits)
        if "keys" in written or "key_dtype" in written:
            return _index(_read_index(written, field), field, limits)
    elif "lengths" in written or "offsets" in written:
        return _cut_rows(_read_cut_rows(written, field), field, limits)
    return _tensor(_read_tensor(written, field), field, limits)


def _tensor(tensor: requests.Tensor, field: str, limits: ShapeLimits) -> Column | Elements:
    data, dtype = tensor["data"], tensor.get("dtype")
    if "dtype" in tensor and not (type(dtype) is str and dtype in NUMPY):
        dtype = parse_dtype(dtype, f"{field}.dtype")
    if dtype and type(data) is list and ("shape" not in tensor or tensor["shape"] == [len(data)]):
        plain = pack_plain(data, set(map(type, data)), dtype)
        if plain is not None:
            return plain
    shape = tuple(tensor["shape"]) if "shape" in tensor else None
    if shape is not None:
        limits.check(Spec(dtype or "int64", shape), f"{field}.shape")
    return read_tensor(data, dtype, shape, f"{field}.data", limits)


def read_tensor(
    data: Any, dtype: str | None, shape: tuple[int, ...] | None, field: str, limits: ShapeLimits
) -> Column | Elements:
    """A given `shape` must have been held to the limits already."""
    if type(data) in _BINARY:
        array = from_bytes(data, dtype, shape, field)
        if shape is None:
            limits.check(Spec(str(dtype), array.shape), field)
        return array
    elements = Elements(data, field)
    if shape is None:
        limits.check(Spec(dtype or "bool", elements.shape), field)
    else:
        elements.reshape(shape)
    return elements.declared_as(dtype) if dtype else elements


def _rows(document: requests.Rows, field: str, limits: ShapeLimits) -> Rows:
    dtype = parse_dtype(document["dtype"], f"{field}.dtype") if "dtype" in document else None
    return _nested_rows(document["rows"], dtype, f"{field}.rows", limits)


def _nested_rows(written: Any, dtype: str | None, field: str, limits: ShapeLimits) -> Rows:
    elements = Elements(written, field, as_rows=True)
    limits.check(Spec(dtype or "bool", elements.shape), field.removesuffix(".rows"))
    assert elements.row_lengths is not None
    return Rows(Lengths(elements.row_lengths, field), elements.declared_as(dtype) if dtype else elements)


def _cuts(written: Any, dtype: str, name: str, field: str, limits: ShapeLimits) -> Any:
    cuts = read_tensor(written, dtype, None, f"{field}.{name}", limits)
    require_complete(cuts, f"{field}.{name}", name)
    return cuts


def _cut_rows(document: requests.CutRows, field: str, limits: ShapeLimits) -> Rows:
    if "lengths" in document and "offsets" in document:
        raise Invalid("Rows have lengths or offsets; got both.", f"{field}.offsets")
    name, dtype = ("lengths", "int32") if "lengths" in document else ("offsets", "int64")
    place, values = f"{field}.{name}", _tensor(document, field, limits)
    cuts = _cuts(document.get(name), dtype, name, field, limits)
    if name == "offsets" and cuts.ndim == 1:
        if not len(cuts) or cuts[0] or cuts.min() < 0 or (np.diff(cuts) < 0).any() or values.shape[:1] != (cuts[-1],):
            raise Invalid(
                "offsets must start at 0, never fall, and end at the length of data.", place, code="shape_mismatch"
            )
        cuts = np.diff(cuts)
    return Rows.checked(cuts, values, place)


def _table_dtype(document: Any, name: str, allowed: tuple[str, ...], field: str) -> str | None:
    return DTypeName("", allowed).read_at(document[name], f"{field}.{name}") if name in document else None


def _column(document: Any, name: str, allowed: tuple[str, ...], field: str, limits: ShapeLimits) -> Any:
    dtype = _table_dtype(document, f"{name[:-1]}_dtype", allowed, field)
    column = read_tensor(document[name], dtype, None, f"{field}.{name}", limits)
    if isinstance(column, Elements):
        content = spec_of(column).own_dtype
        column = column.to("string" if content == "string" and content in allowed else "int64")
    require_complete(column, f"{field}.{name}", "A table")
    if len(column.shape) != 1:
        raise Invalid(
            f"{name} must be 1-D; got shape {show_shape(column.shape)}.", f"{field}.{name}", code="wrong_rank"
        )
    return column


def _value_type(document: Any, field: str) -> tuple[str | None, Shape | None]:
    value_shape = read_value_shape(document.get("value_shape"), f"{field}.value_shape")
    if dtype := _table_dtype(document, "value_dtype", ALL, field):
        require_stated(dtype, value_shape, f"{field}.value_dtype")
    return dtype, value_shape


def _map(document: requests.Map, field: str, limits: ShapeLimits) -> Map:
    keys, (dtype, value_shape) = _column(document, "keys", KEYS, field, limits), _value_type(document, field)
    if "lengths" in document and value_shape != LIST:
        raise Invalid("Only a map with the value_shape [null] has lengths.", f"{field}.lengths", code="unknown_name")
    if value_shape is None:
        values = _integer_values(document, field, limits)
    else:
        values = _shaped_values(document, len(keys), dtype, value_shape, field, limits)
        limits.check(Spec(spec_of(values).dtype, value_shape), f"{field}.value_shape")
    return Map.of(keys, values, field=f"{field}.keys", value_shape=value_shape)


def _integer_values(document: requests.Map, field: str, limits: ShapeLimits) -> Any:
    try:
        return _column(document, "values", IDS, field, limits)
    except Invalid as refusal:
        if "value_dtype" not in document and refusal.code != "missing_value":
            refusal.detail += f" For other values than single integers, state value_shape: {FORMS}."
        raise


def _shaped_values(
    document: requests.Map, count: int, dtype: str | None, value_shape: Shape, field: str, limits: ShapeLimits
) -> Any:
    """Nested, with an array for each key; or flat, which for lists needs their `lengths`."""
    written, place = document["values"], f"{field}.values"
    if type(written) is dict:
        raise Invalid("values is an array, with one value for each key; got an object.", place, code="wrong_type")
    if value_shape == LIST and "lengths" not in document:
        values: Any = standalone(_nested_rows(written, dtype, place, limits))
    else:
        values = standalone(read_tensor(written, dtype, None, place, limits))
    require_complete(values, place, "A table")
    if "lengths" in document:
        return Rows.checked(_cuts(document["lengths"], "int32", "lengths", field, limits), values, f"{field}.lengths")
    if value_shape != LIST and values.shape == (count * prod(filter(None, value_shape)),):
        return values.reshape(count, *value_shape)
    if len(values.shape) != 1 + len(value_shape):
        detail = f"values must have the shape {show_shape((count, *value_shape))}; got "
        raise Invalid(f"{detail}{show_shape(spec_of(values).written_shape)}.", place, code="shape_mismatch")
    return values


def _index(document: requests.Index, field: str, limits: ShapeLimits) -> Index:
    max_elements = Integer("", low=1).read_at(document.get("max_elements", INT32_MAX), f"{field}.max_elements")
    keys = _column(document, "keys", KEYS, field, limits)
    return Index.of(keys, max_elements, frozen=document.get("frozen", False), field=f"{field}.keys")


def read_spec(written: Any, field: str, limits: ShapeLimits) -> Spec:
    document = _read_spec(written, field)
    if document.keys() == {"dtype", "shape"}:
        spec = Spec(parse_dtype(document["dtype"], f"{field}.dtype"), tuple(document["shape"]))
        if len(spec.shape) > limits.max_rank or any(extent and extent >= 2**63 for extent in spec.shape):
            raise TooLarge(f"A shape has at most {limits.max_rank} sizes, each below 2^63.", f"{field}.shape")
        return spec
    key_dtype = _table_dtype(document, "key_dtype", KEYS, field)
    value_dtype, value_shape = _value_type(document, field)
    if key_dtype is None or "dtype" in document or "shape" in document or (value_shape is not None and not value_dtype):
        detail = "Give a tensor's dtype and shape, a map's key_dtype and value_dtype, or an index's key_dtype."
        raise Invalid(detail, field, code="missing")
    return Spec(key_dtype, (None,), "map" if value_dtype else "index", value_dtype, value_shape=value_shape)


def read_operand_or_spec(written: Any, field: str, limits: ShapeLimits) -> Operand | BlobRef | Spec:
    is_spec = type(written) is dict and _FORM_MARKS.isdisjoint(written)
    return read_spec(written, field, limits) if is_spec else read_operand(written, field, limits)


def write_value(value: Value) -> dict[str, Any]:
    """The result does not change when a table does, so it may be encoded after locks are released."""
    if isinstance(value, (np.ndarray, Strings, Masked)):
        return {"dtype": NAME_OF[value.dtype], "shape": value.shape, "data": value.ravel()}
    if isinstance(value, Rows):
        items = value.values
        shape = {"shape": items.shape} if len(items.shape) > 1 else {}
        return {"dtype": NAME_OF[items.dtype], "lengths": value.lengths.counts, **shape, "data": items.ravel()}
    if isinstance(value, Map):
        keys, values = value.export()
        if isinstance(values, Rows):
            return write_spec(value.spec) | {"keys": keys, "lengths": values.lengths.counts, "values": values.values}
        return write_spec(value.spec) | {"keys": keys, "values": values.ravel()}
    assert isinstance(value, Index)
    (keys,) = value.export()
    return {"key_dtype": value.key_dtype, "keys": keys, "frozen": value.frozen, "max_elements": value.max_elements}


def write_spec(spec: Spec) -> dict[str, Any]:
    if spec.kind in ("tensor", "rows"):
        return {"dtype": spec.dtype, "shape": spec.written_shape}
    members = {"key_dtype": spec.dtype, "value_dtype": spec.value_dtype, "value_shape": spec.value_shape}
    return {name: member for name, member in members.items() if member is not None}
