"""A user's operators: one that changes a stored map, and one that only reads it."""

from typing import Annotated

import numpy as np

from opserve import Example, Input, Map, Spec, op

_STORED = {"map": {"blob": "vocab"}}


@op(
    outputs={"size": "How many keys it now has."},
    rule=lambda map: Spec("int64", ()),
    examples=[Example("a third key", _STORED, {"size": 3}, after="KeyValueToMap")],
)
def add_next_key(map: Annotated[Map, Input("Gets one more key.", kinds=("map",), changes="always")]) -> np.ndarray:
    """Add the map's size to it, as a key."""
    size = np.array([map.size], np.int64)
    map.upsert(size, size.astype(map.value_dtype))
    return np.array(map.size)


@op(
    outputs={"size": "How many keys it has."},
    rule=lambda map: Spec("int64", ()),
    examples=[Example("two keys", _STORED, {"size": 2}, after="KeyValueToMap")],
)
def count_keys(map: Annotated[Map, Input("Left as it is.", kinds=("map",))]) -> np.ndarray:
    """Count a map's keys."""
    return np.array(map.size)
