"""Maps from int32, int64, uint64 or string keys to int32 or int64 values, in order of first insertion."""

from dataclasses import replace
from typing import Annotated

import numpy as np

from ops.declare.arguments import Choice, DTypeName, Integer
from ops.declare.operator import op
from ops.declare.parts import Example, Input, Output, typed
from ops.errors import Invalid, quote
from ops.kernels.arrays import Array
from ops.tables.tables import Map, OnDuplicate
from ops.values.columns import Column, unmasked
from ops.values.dtypes import IDS, KEYS, QUERIES
from ops.values.scalars import read_integer
from ops.values.spec import Spec, common_extent
from ops.values.strings import Tensor

_ON_DUPLICATE = ("first", "last", "error")
_SMALL_MAP = {"key_dtype": "int64", "value_dtype": "int32", "keys": [7, 8], "values": [1, 2]}
_STORED = {"blob": "vocab"}
_COUNT = Spec("int64", ())

_KEYS = Input("Any shape. Integers of any dtype count by value.", QUERIES, same="K", any_width=True)
Queries = Annotated[Column, replace(_KEYS, takes_missing=True)]
Values = Annotated[Array, Input("One for each key; the shape is ignored.", IDS, same="V")]
ChangedMap = Annotated[
    Map,
    Input("Changed where it is stored.", kinds=("map",), same="K", values_same="V", reads_part=True, changes="always"),
]


def _check_pairs(keys: Spec, values: Spec) -> None:
    common_extent(keys.size, values.size, "There must be as many values as keys", "inputs.values")


@op(
    outputs={"map": Output("An empty map.", "map")},
    rule=lambda *, key_dtype, value_dtype: Spec(key_dtype, (0,), "map", value_dtype),
    examples=[Example("for string keys", {}, {"map": {"keys": [], "values": []}}, args={"key_dtype": "string"})],
)
def create_map(
    *,
    key_dtype: Annotated[str, DTypeName("The dtype of the keys.", KEYS)] = "int32",
    value_dtype: Annotated[str, DTypeName("The dtype of the values.", IDS)] = "int32",
) -> Map:
    """Make an empty map, to be filled by MapUpdate."""
    return Map(key_dtype, value_dtype)


def _key_value_to_map_rule(keys: Spec, values: Spec, *, on_duplicate: str) -> Spec:
    _check_pairs(keys, values)
    return Spec(keys.dtype, (None,), "map", values.dtype)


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
        Example("too few values", {"keys": [7, 8], "values": [1]}, fails="as many values as keys"),
    ],
)
def key_value_to_map(
    keys: Annotated[Tensor, Input("Any shape.", KEYS)],
    values: Values,
    *,
    on_duplicate: Annotated[OnDuplicate, Choice("Which value a repeated key gets.", _ON_DUPLICATE)] = "first",
) -> Map:
    """Build a map from keys and values."""
    return Map.of(keys.ravel(), values.ravel(), on_duplicate, "inputs.keys")


@op(
    outputs={"keys": "1-D.", "values": "1-D, aligned with keys."},
    rule=lambda map: (Spec(map.dtype, map.shape), Spec(map.value_dtype, map.shape)),
    examples=[Example("read a map out", {"map": _SMALL_MAP}, {"keys": [7, 8], "values": [1, 2]})],
)
def map_to_key_value(map: Annotated[Map, Input("The map to read.", kinds=("map",))]) -> tuple[Tensor, ...]:
    """List a map's keys and values.

    They come in order of first insertion. After MapErase the order is unspecified, but the same
    on every replica and after a restart.
    """
    return map.export()


def _map_lookup_rule(map: Spec, keys: Spec, *, missing: str, default: int) -> tuple[Spec, Spec]:
    read_integer(default, map.value_dtype, "args.default")
    return Spec(str(map.value_dtype), keys.shape), Spec("bool", keys.shape)


@op(
    outputs={"values": "The map's value dtype, in the shape of keys.", "found": "bool, in the shape of keys."},
    rule=_map_lookup_rule,
    misses=lambda values, found, **_: ~found,
    elementwise=True,
    examples=[
        Example("one key is absent", {"map": _SMALL_MAP, "keys": [8, 9]}, {"values": [2, -1], "found": [True, False]}),
        Example("a missing key", {"map": _SMALL_MAP, "keys": [None, 7]}, {"values": [-1, 1], "found": [False, True]}),
        Example("in a stored map", {"map": _STORED, "keys": [7]}, {"values": [1]}, after="KeyValueToMap"),
        Example("every key must be there", {"map": _SMALL_MAP, "keys": [9]}, args={"missing": "error"}, fails="key 9"),
    ],
)
def map_lookup(
    map: Annotated[Map, Input("The map to read.", kinds=("map",), same="K", reads_part=True, stacks=True)],
    keys: Queries,
    *,
    missing: Annotated[str, Choice("What an absent key gives.", ("default", "error"))] = "default",
    default: Annotated[int, Integer("The value for an absent key.")] = -1,
) -> tuple[Array, Array]:
    """Look keys up in a map. A missing key is not found."""
    values, found = map.lookup(keys, default)
    if missing == "error" and not found.all():
        absent = int(found.argmin())
        plain, valid = unmasked(keys)
        key = plain.item(absent) if valid is None or valid.item(absent) else None
        raise Invalid(f"The map has no key {quote(key)}.", f"inputs.keys[{absent}]", code="missing_key")
    return values, found


def _map_update_rule(map: Spec, keys: Spec, values: Spec, *, on_duplicate: str) -> Spec:
    _check_pairs(keys, values)
    return _COUNT


@op(
    outputs={"added": "int64 scalar: how many keys were new."},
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
    return np.array(map.upsert(keys.ravel(), values.ravel(), on_duplicate, "inputs.keys"))


@op(
    outputs={"erased": "int64 scalar: how many keys were removed."},
    rule=lambda map, keys: _COUNT,
    examples=[Example("one key is absent", {"map": _STORED, "keys": [8, 99]}, {"erased": 1}, after="KeyValueToMap")],
)
def map_erase(map: ChangedMap, keys: Annotated[Tensor, _KEYS]) -> Array:
    """Remove keys from a map. Absent keys are ignored."""
    return np.array(map.erase(keys.ravel()))
