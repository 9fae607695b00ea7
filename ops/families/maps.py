"""Maps from int32, int64, uint64 or string keys, in order of first insertion.

Values are int32 or int64, as in Caffe2, unless the map states a `value_shape`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Argument, Choice, DTypeName, IntegerOrNull
from ops.declare.operator import op
from ops.declare.parts import TENSOR_OR_ROWS, Example, Input, Output, in_rows, typed
from ops.errors import Invalid, quote
from ops.kernels.arrays import Array
from ops.tables.shapes import FORMS, SCHEMA, check_values, read_value_shape, require_lists, require_stated
from ops.tables.tables import Map, OnDuplicate
from ops.tables.valued import default_of
from ops.values.columns import Column, Lengths, Rows, cut_like, unmasked
from ops.values.dtypes import ALL, IDS, KEYS, QUERIES
from ops.values.spec import LIST, Shape, Spec
from ops.values.strings import Tensor

_ON_DUPLICATE = ("first", "last", "error")
_SMALL_MAP = {"key_dtype": "int64", "value_dtype": "int32", "keys": [7, 8], "values": [1, 2]}
_VECTORS = {"value_dtype": "float32", "value_shape": [2], "keys": [7, 8], "values": [[0.5, 1], [2, 4]]}
_LISTS = {"value_shape": [None], "keys": [7, 8], "values": [["noir", "jazz"], ["folk"]]}
_STORED = {"blob": "vocab"}
_COUNT = Spec("int64", ())
_ADDED = Output("int64 scalar: how many keys were new.", may_be_rows=False)


class _ValueShape(Argument):
    def read(self, written: object) -> Shape | None:
        return read_value_shape(written, None)

    def schema(self) -> dict[str, Any]:
        return dict(SCHEMA)


def _rules_for_values(specs: Mapping[str, Spec | None], args: Mapping[str, Any]) -> Input | None:
    if "map" not in specs:
        return _INTEGER_VALUES if args["value_shape"] is None else None
    if (map := specs["map"]) is None:
        return None
    # The client sends unsigned integers as int64 where they fit.
    by_value = map.value_dtype in ("uint32", "uint64")
    return _INTEGER_VALUES if map.value_shape is None else replace(_VALUES, any_width=by_value)


_KEYS = Input("Any shape. Integers of any dtype count by value.", QUERIES, same="K", any_width=True)
_INTEGER_VALUES = Input("", IDS, same="V")
_VALUES = Input(
    "One for each key: int32 or int64, unless there is a value_shape. A vector or a list is a row, or a last axis.",
    kinds=TENSOR_OR_ROWS,
    same="V",
    varies=_rules_for_values,
)
Queries = Annotated[Column, replace(_KEYS, takes_missing=True)]
Values = Annotated[Tensor | Rows, _VALUES]
StatedShape = Annotated[Shape | None, _ValueShape(f"With it, values may have any dtype: {FORMS}.")]
ChangedMap = Annotated[
    Map,
    Input("Changed where it is stored.", kinds=("map",), same="K", values_same="V", reads_part=True, changes="always"),
]


def _create_map_rule(*, key_dtype: str, value_dtype: str, value_shape: Shape | None) -> Spec:
    require_stated(value_dtype, value_shape, "args.value_dtype")
    return Spec(key_dtype, (0,), "map", value_dtype, value_shape=value_shape)


@op(
    outputs={"map": Output("An empty map.", "map")},
    rule=_create_map_rule,
    examples=[
        Example("for string keys", {}, {"map": {"keys": [], "values": []}}, args={"key_dtype": "string"}),
        Example(
            "for histories",
            {},
            {"map": {"blob": "history", "value_shape": [None], "size": 0}},
            args={"key_dtype": "string", "value_dtype": "int64", "value_shape": [None]},
            save={"map": "history"},
        ),
        Example("floats need a value_shape", {}, args={"value_dtype": "float32"}, fails="unless value_shape"),
    ],
)
def create_map(
    *,
    key_dtype: Annotated[str, DTypeName("The dtype of the keys.", KEYS)] = "int32",
    value_dtype: Annotated[str, DTypeName("The dtype of the values: without a value_shape, int32 or int64.", ALL)] = (
        "int32"
    ),
    value_shape: StatedShape = None,
) -> Map:
    """Make an empty map, to be filled by MapUpdate or MapAppend."""
    return Map(key_dtype, value_dtype, value_shape)


def _key_value_to_map_rule(keys: Spec, values: Spec, *, on_duplicate: str, value_shape: Shape | None) -> Spec:
    check_values(keys.size, values, value_shape, "inputs.values")
    return Spec(keys.dtype, (None,), "map", values.dtype, value_shape=value_shape)


@op(
    outputs={"map": Output("A new map, in the dtypes of keys and values.", "map")},
    rule=_key_value_to_map_rule,
    examples=[
        Example(
            "first key wins", {"keys": [7, 8, 7], "values": [1, 2, 3]}, {"map": {"keys": [7, 8], "values": [1, 2]}}
        ),
        Example(
            "store a map",
            {"keys": [7, 8], "values": typed("int32", [1, 2])},
            {"map": {"blob": "vocab", "size": 2}},
            save={"map": "vocab"},
        ),
        Example(
            "a list for each key",
            {"keys": [7, 8], "values": {"rows": [["noir", "jazz"], []]}},
            {"map": {"keys": [7, 8], "lengths": [2, 0], "values": ["noir", "jazz"]}},
            args={"value_shape": [None]},
        ),
        Example("too few values", {"keys": [7, 8], "values": [1]}, fails="as many values as keys"),
    ],
)
def key_value_to_map(
    keys: Annotated[Tensor, Input("Any shape.", KEYS)],
    values: Values,
    *,
    on_duplicate: Annotated[OnDuplicate, Choice("Which value a repeated key gets.", _ON_DUPLICATE)] = "first",
    value_shape: StatedShape = None,
) -> Map:
    """Build a map from keys and values."""
    return Map.of(keys.ravel(), values, on_duplicate, "inputs.keys", value_shape=value_shape)


def _values_of(map: Spec, keys_shape: Shape) -> Spec:
    if map.value_shape == LIST and keys_shape:
        return Spec(str(map.value_dtype), (keys_shape[0], None), "rows")
    return Spec(str(map.value_dtype), (*keys_shape, *(map.value_shape or ())))


@op(
    outputs={
        "keys": "1-D.",
        "values": Output("Aligned with keys: 1-D, a matrix of vectors, or rows of lists.", may_be_rows=True),
    },
    rule=lambda map: (Spec(map.dtype, map.shape), _values_of(map, map.shape)),
    extent=lambda map: map.item_count,
    examples=[
        Example("read a map out", {"map": _SMALL_MAP}, {"keys": [7, 8], "values": [1, 2]}),
        Example("of lists", {"map": _LISTS}, {"keys": [7, 8], "values": in_rows(["noir", "jazz"], ["folk"])}),
    ],
)
def map_to_key_value(map: Annotated[Map, Input("The map to read.", kinds=("map",))]) -> tuple[Any, ...]:
    """List a map's keys and values.

    They come in order of first insertion. After MapErase the order is unspecified, but the same
    on every replica and after a restart.
    """
    return map.export()


def _map_lookup_rule(map: Spec, keys: Spec, *, missing: str, default: object) -> tuple[Spec, Spec]:
    default_of(str(map.value_dtype), default, "args.default")
    return _values_of(map, keys.shape), Spec("bool", keys.shape)


@op(
    outputs={
        "values": Output(
            "The map's value dtype, in the shape of keys. Vectors add a last axis, and lists are rows.",
            may_be_rows=True,
        ),
        "found": "bool, in the shape of keys.",
    },
    rule=_map_lookup_rule,
    extent=lambda map, keys, **_: map.count_items(keys),
    misses=lambda values, found, **_: ~found,
    elementwise=True,
    examples=[
        Example("one key is absent", {"map": _SMALL_MAP, "keys": [8, 9]}, {"values": [2, -1], "found": [True, False]}),
        Example("a missing key", {"map": _SMALL_MAP, "keys": [None, 7]}, {"values": [-1, 1], "found": [False, True]}),
        Example("in a stored map", {"map": _STORED, "keys": [7]}, {"values": [1]}, after="KeyValueToMap"),
        Example("vectors", {"map": _VECTORS, "keys": [8, 9]}, {"values": [[2, 4], [0, 0]]}, args={"default": 0}),
        Example("lists", {"map": _LISTS, "keys": [8, 9, 7]}, {"values": in_rows(["folk"], [], ["noir", "jazz"])}),
        Example(
            "the lists of a row of keys are joined",
            {"map": _LISTS, "keys": in_rows([8, 7], [9])},
            {"values": in_rows(["folk", "noir", "jazz"], [])},
        ),
        Example("every key must be there", {"map": _SMALL_MAP, "keys": [9]}, args={"missing": "error"}, fails="key 9"),
    ],
)
def map_lookup(
    map: Annotated[Map, Input("The map to read.", kinds=("map",), same="K", reads_part=True, stacks=True)],
    keys: Queries,
    *,
    missing: Annotated[str, Choice("What an absent key gives.", ("default", "error"))] = "default",
    default: Annotated[
        object,
        Argument("For an absent key. With null, -1 for signed integers, NaN for floats, and else the dtype's zero."),
    ] = None,
) -> tuple[Any, Array]:
    """Look keys up in a map. A missing key is not found.

    An absent key gives `default` in every place of its value, or an empty list. Where keys are rows or a matrix,
    the lists of each row's keys are joined into one row. A scalar key gives its list as a 1-D tensor.
    """
    values, found = map.lookup(keys, default)
    if missing == "error" and not found.all():
        absent = int(found.argmin())
        plain, valid = unmasked(keys)
        key = plain.item(absent) if valid is None or valid.item(absent) else None
        raise Invalid(f"The map has no key {quote(key)}.", f"inputs.keys[{absent}]", code="missing_key")
    if type(values) is not Rows or found.ndim == 1:
        return values, found
    if not found.ndim:
        return values.values, found
    return cut_like(Lengths(np.full(len(found), found[:1].size), "inputs.keys"), values), found


def _map_update_rule(map: Spec, keys: Spec, values: Spec, *, on_duplicate: str) -> Spec:
    check_values(keys.size, values, map.value_shape, "inputs.values")
    return _COUNT


@op(
    outputs={"added": _ADDED},
    rule=_map_update_rule,
    examples=[
        Example(
            "change one key and add one",
            {"map": _STORED, "keys": [8, 9], "values": [20, 30]},
            {"added": 1},
            after="KeyValueToMap",
        ),
        Example("not a stored map", {"map": _SMALL_MAP, "keys": [9], "values": [3]}, fails="stored blob"),
    ],
)
def map_update(
    map: ChangedMap,
    keys: Annotated[Tensor, _KEYS],
    values: Values,
    *,
    on_duplicate: Annotated[
        OnDuplicate, Choice("Which value a key gets if it repeats or is in the map already.", _ON_DUPLICATE)
    ] = "last",
) -> Array:
    """Add keys to a map, or change their values, in order."""
    return np.array(map.upsert(keys.ravel(), values, on_duplicate, "inputs.keys"))


def _map_append_rule(map: Spec, keys: Spec, values: Spec, *, max_length: int | None) -> Spec:
    require_lists(map, "inputs.map")
    check_values(keys.size, values, (), "inputs.values")
    return _COUNT


def _rules_for_items(specs: Mapping[str, Spec | None], args: Mapping[str, Any]) -> Input | None:
    rules = _rules_for_values(specs, args)
    return replace(_ITEMS, any_width=True) if rules and rules.any_width else None


_ITEMS = Input("One for each key, in the map's value dtype; the shape is ignored.", same="V", varies=_rules_for_items)


@op(
    outputs={"added": _ADDED},
    rule=_map_append_rule,
    examples=[
        Example(
            "three events of two users",
            {"map": {"blob": "history"}, "keys": ["ann", "bo", "ann"], "values": [7, 8, 9]},
            {"added": 2},
            args={"max_length": 50},
            after="CreateMap",
        ),
        Example(
            "not a map of lists", {"map": _STORED, "keys": [7], "values": [1]}, after="KeyValueToMap", fails="[null]"
        ),
    ],
)
def map_append(
    map: ChangedMap,
    keys: Annotated[Tensor, replace(_KEYS, needs_scratch=True)],
    values: Annotated[Tensor, _ITEMS],
    *,
    max_length: Annotated[
        int | None, IntegerOrNull("Each list that is added to keeps this many, the newest. With null, all.", low=1)
    ] = None,
) -> Array:
    """Add values to the ends of a map's lists, in order. Keys may repeat, or be new."""
    return np.array(map.append(keys.ravel(), values, max_length, "inputs.keys"))


@op(
    outputs={"erased": "int64 scalar: how many keys were removed."},
    rule=lambda map, keys: _COUNT,
    examples=[Example("one key is absent", {"map": _STORED, "keys": [8, 99]}, {"erased": 1}, after="KeyValueToMap")],
)
def map_erase(map: ChangedMap, keys: Annotated[Tensor, _KEYS]) -> Array:
    """Remove keys from a map. Absent keys are ignored."""
    return np.array(map.erase(keys.ravel()))
