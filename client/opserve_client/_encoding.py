"""Values as MessagePack. Large arrays are sent from where they lie."""

import secrets
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from opserve_client._errors import Invalid, TooLarge
from opserve_client._frames import Converted, convert_frame
from opserve_client._gaps import first_present, is_gap, is_pandas_na
from opserve_client._values import Array, Blob, FlatRows, Index, Map, Rows, Spec

Piece: TypeAlias = bytes | memoryview

# Below this, a copy costs less than avoiding it.
LARGE_BYTES = 256 * 1024
_NAMES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "bool")
# These are sent as int64, which more operators take, unless a value is too large for it.
_WIDE_UNSIGNED = ("uint32", "uint64")
DTYPES = {name: np.dtype(name).newbyteorder("<") for name in (*_NAMES, *_WIDE_UNSIGNED)}
_NAME_OF = {DTYPES[name]: name for name in _NAMES}
_AS_WRITTEN = frozenset({list, tuple, int, float, bool, str, range, type(None)})
_MARK = secrets.token_bytes(16)
_GAP = msgspec.Raw(_MARK)
_BIN32 = b"\xc6"
# From the members of rows to those of a map of lists.
_MAP_MEMBERS = {"rows": "values", "data": "values", "lengths": "lengths", "dtype": "value_dtype"}


class Encoded(NamedTuple):
    """A body in another format."""

    media_type: str
    pieces: list[Piece]
    # What the reply is to have.
    accept: str = "application/msgpack"


class _Elements:
    """Tells an array that goes as `bin` from one that a caller has left inside a list."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array


def pack(document: object) -> list[Piece]:
    large: list[Array] = []

    def convert(value: object) -> object:
        if type(value) is not _Elements:
            return _plain(value)
        if value.array.nbytes < LARGE_BYTES:
            return value.array.data
        large.append(value.array)
        return _GAP

    try:
        packed = msgspec.msgpack.encode(document, enc_hook=convert)
    except OverflowError:
        raise _unsendable("An integer must fit in 64 bits.") from None
    except UnicodeEncodeError:
        raise _unsendable("A string must be valid Unicode; got a lone surrogate.") from None
    if not large:
        return [packed]
    first, *rest = packed.split(_MARK)
    pieces: list[Piece] = [first]
    for array, following in zip(large, rest, strict=True):
        if array.nbytes >= 2**32:
            raise TooLarge(f"MessagePack holds arrays of under 4 GiB; got {array.nbytes} bytes.", "too_large")
        pieces += (_BIN32 + array.nbytes.to_bytes(4), array.data.cast("B"), following)
    return pieces


def write_inputs(inputs: Mapping[str, object]) -> dict[str, object]:
    return {name: write_value(value, f"inputs.{name}") for name, value in inputs.items()}


def write_value(value: Any, field: str | None) -> object:
    # Python data never passes through numpy, which would round an id that sits beside a float.
    # The server picks its dtype, and refuses any element that does not fit.
    if type(value) in _AS_WRITTEN:
        return value
    if type(value) is np.ndarray:
        return _tensor(value, field)
    if isinstance(value, Blob):
        return {"blob": value.name} if value.version is None else {"blob": value.name, "version": value.version}
    if isinstance(value, Rows):
        return _rows(value, field)
    if isinstance(value, FlatRows):
        return _flat_rows(value, field)
    if isinstance(value, Map):
        return _keys(value.keys, field) | _map_values(value, field)
    if isinstance(value, Index):
        return _keys(value.keys, field) | {"frozen": value.frozen, "max_elements": value.max_elements}
    if isinstance(value, Spec):
        return _spec(value)
    if isinstance(value, Mapping):
        return {"keys": list(value), "values": list(value.values())}
    if isinstance(value, list | tuple | int) or (isinstance(value, str) and not isinstance(value, np.generic)):
        return value
    converted = _convert(value, field)
    return _tensor(converted, field) if isinstance(converted, np.ndarray) else write_value(converted, field)


def write_pipeline(definition: Mapping[str, Any]) -> dict[str, Any]:
    """A definition is the server's own document, so a dict in it is no map. Other values work as in a call."""

    def with_values(part: Any) -> Any:
        if not (isinstance(part, Mapping) and isinstance(part.get("inputs"), Mapping)):
            return part
        inputs = {
            name: value if isinstance(value, dict) else write_value(value, name)
            for name, value in part["inputs"].items()
        }
        return {**part, "inputs": inputs}

    written = dict(with_values(definition))
    if isinstance(written.get("steps"), list | tuple):
        written["steps"] = [with_values(step) for step in written["steps"]]
    return written


def _convert(value: Any, field: str | None) -> Converted:
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return np.asarray(value)
    if (converted := convert_frame(value, field)) is not None:
        return converted
    if not hasattr(value, "__array__"):
        raise _unsendable(f"A value is an array, list, number, string or dict; got {type(value).__name__}.", field)
    if np.ma.is_masked(value):
        return np.ma.asarray(value)
    array = np.asarray(value)
    # Other libraries' frames follow pandas in handing over integers as floats.
    declared = getattr(value, "dtypes", getattr(value, "dtype", None))
    kinds = {getattr(dtype, "kind", None) for dtype in (declared if isinstance(declared, Iterable) else [declared])}
    if array.dtype.kind == "f" and kinds & {"i", "u"}:
        raise _unsendable("These integers would become floats, since some are missing or stand beside floats.", field)
    return array


def _tensor(array: Array, field: str | None) -> dict[str, object]:
    dtype, data = _elements(array, field)
    return {"dtype": dtype, "shape": array.shape, "data": data} if dtype else {"shape": array.shape, "data": data}


def _keys(column: Any, field: str | None) -> dict[str, object]:
    if isinstance(column, list | tuple | range):
        return {"keys": column}
    array = _convert(column, f"{field}.keys" if field else "keys")
    if not isinstance(array, np.ndarray):
        raise _unsendable("keys must be 1-D; got a column of lists.", field)
    if array.ndim != 1:
        raise _unsendable(f"keys must be 1-D; got shape {list(array.shape)}.", field)
    dtype, data = _elements(array, field)
    return {"key_dtype": dtype, "keys": data} if dtype else {"keys": data}


def _map_values(table: Map, field: str | None) -> dict[str, object]:
    values, shape, field = table.values, table.value_shape, f"{field}.values" if field else "values"
    if isinstance(values, list | tuple | range):
        return {"values": values} if shape is None else {"values": values, "value_shape": shape}
    values = values if isinstance(values, Rows | FlatRows) else _convert(values, field)
    if isinstance(values, np.ndarray) and values.ndim == 2 and shape == (None,):
        values = FlatRows(np.full(len(values), values.shape[1]), values.ravel())
    written: Any = _tensor(values, field) if isinstance(values, np.ndarray) else write_value(values, field)
    own_shape = (*(() if isinstance(values, np.ndarray) else (None,)), *written.pop("shape", ())[1:])
    if len(own_shape) > 1 or getattr(values, "ndim", 1) == 0:
        raise _unsendable("values must be 1-D, a matrix of vectors, or rows of single elements.", field)
    members = {_MAP_MEMBERS[name]: member for name, member in written.items()}
    if shape is None and not own_shape and written.get("dtype") in ("int32", "int64", None):
        return members
    items = values.values if isinstance(values, FlatRows) else values
    if type(items) is np.ndarray and (dtype := items.dtype.name) in _WIDE_UNSIGNED:
        # Such a map can have this dtype, so it comes back as it went.
        members |= {"value_dtype": dtype, "values": _Elements(items.astype(DTYPES[dtype], copy=False).ravel())}
    return members | {"value_shape": own_shape if shape is None else shape}


def _elements(array: Array, field: str | None) -> tuple[str | None, object]:
    """The dtype, if the array settles it, and the flat data."""
    name = _NAME_OF.get(array.dtype)
    if name is not None and type(array) is np.ndarray:
        return name, _Elements(array.ravel())
    if array.dtype.kind in "OT":
        return _objects(array)
    name = _carrier(array.dtype, array)
    if name != "string" and name not in DTYPES:
        hint = "; decode it to str" if array.dtype.kind == "S" else ""
        raise _unsendable(f"An array holds numbers, booleans or str; got dtype {array.dtype}{hint}.", field)
    if name == "string" or isinstance(array, np.ma.MaskedArray):
        return name, array.ravel().tolist()
    if array.dtype.name == "uint64":
        array = array.view(DTYPES[name].newbyteorder(array.dtype.byteorder))
    return name, _Elements(array.astype(DTYPES[name], order="C", copy=False).ravel())


def _objects(array: Array) -> tuple[str | None, list[Any]]:
    items = array.ravel().tolist()
    if items and array.dtype.kind == "O" and not isinstance(first_present(array), str):
        return None, items
    if set(map(type, items)) - {str, type(None)}:
        items = [None if is_gap(item) else item for item in items]
    return "string", items


def _rows(value: Rows, field: str | None) -> dict[str, object]:
    column = value.rows if isinstance(value.rows, FlatRows) else convert_frame(value.rows, field)
    if isinstance(column, FlatRows):
        if value.dtype is None:
            return _flat_rows(column, field)
        value = Rows(column.tolist(), value.dtype)
    elif isinstance(column, Rows):
        value = Rows(column.rows, column.dtype if value.dtype is None else value.dtype)
    elif column is not None:
        value = Rows(column, value.dtype)
    rows: list[Any] = list(value.rows)
    dtype = value.dtype
    if dtype is None and set(map(type, rows)) <= {np.ndarray, np.ma.MaskedArray, type(None)}:
        # An empty row is float64 unless its maker says otherwise, so it has no say.
        dtypes = {row.dtype for row in rows if row is not None and row.size}
        dtype = dtypes.pop() if len(dtypes) == 1 and np.dtype(object) not in dtypes else None
    return {"rows": rows} if dtype is None else {"rows": rows, "dtype": _carrier(dtype, rows)}


def _flat_rows(rows: FlatRows, field: str | None) -> dict[str, object]:
    values = write_value(rows.values, field)
    counts = np.asanyarray(rows.lengths)
    narrowed = counts.astype(DTYPES["int32"], copy=False) if counts.dtype.kind in "iu" else None
    # The server says what is wrong with any other lengths.
    is_exact = type(narrowed) is np.ndarray and counts.ndim == 1 and (narrowed == counts).all()
    lengths = _Elements(narrowed.ravel()) if narrowed is not None and is_exact else counts.tolist()
    return {"lengths": lengths, **(values if isinstance(values, dict) else {"data": values})}


def _carrier(dtype: Any, elements: object) -> str:
    """The server's name for the dtype that carries these elements."""
    name = dtype_name(dtype)
    return "uint64" if name == "int64" and np.dtype(dtype).name == "uint64" and _exceeds_int64(elements) else name


def _exceeds_int64(elements: object) -> bool:
    if isinstance(elements, np.ndarray):
        if elements.dtype.kind == "u":
            return int(np.ma.filled(elements, 0).max(initial=0)) >= 2**63
        elements = elements.tolist()
    if isinstance(elements, Iterable) and not isinstance(elements, str):
        return any(map(_exceeds_int64, elements))
    return isinstance(elements, int | np.integer) and int(elements) >= 2**63


def _spec(spec: Spec) -> dict[str, object]:
    dtypes = {"dtype": spec.dtype, "key_dtype": spec.key_dtype, "value_dtype": spec.value_dtype}
    written: dict[str, object] = {name: dtype_name(dtype) for name, dtype in dtypes.items() if dtype is not None}
    shapes = {"shape": spec.shape, "value_shape": spec.value_shape}
    return written | {name: shape for name, shape in shapes.items() if shape is not None}


def dtype_name(dtype: Any) -> str:
    """The server's name for the dtype that carries this one."""
    if isinstance(dtype, str):
        return dtype
    dtype = np.dtype(dtype)
    if dtype.kind in "UTO":
        return "string"
    return "int64" if dtype.name in _WIDE_UNSIGNED else str(dtype.name)


def _plain(value: Any) -> object:
    """What MessagePack lacks a form for, inside a list or among the arguments."""
    if isinstance(value, np.dtype | type):
        return "string" if np.dtype(value).kind in "UTO" else np.dtype(value).name
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, range):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if is_pandas_na(value):
        return None
    array = _convert(value, None)
    if not isinstance(array, np.ndarray):
        return array.rows if isinstance(array, Rows) else array.tolist()
    if array.dtype.kind != "O" and dtype_name(array.dtype) not in (*DTYPES, "string"):
        raise _unsendable(f"An element is a number, boolean or str; got {array.dtype}.")
    return array.tolist()


def _unsendable(detail: str, field: str | None = None) -> Invalid:
    return Invalid(detail, "invalid_value", field)
