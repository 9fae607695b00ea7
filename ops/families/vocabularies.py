"""Indices: vocabularies that give each new key the next id and never renumber. Id 0 is "unknown"."""

from dataclasses import replace
from typing import Annotated

import numpy as np

from ops.declare.arguments import DTypeName, Flag, Integer
from ops.declare.operator import op
from ops.declare.parts import Example, Input, Output, positions
from ops.errors import Invalid
from ops.kernels.arrays import INT32_MAX, Array
from ops.tables.tables import Index
from ops.values.columns import Column
from ops.values.dtypes import KEYS, QUERIES
from ops.values.spec import Spec
from ops.values.strings import Tensor

_FROZEN = {"key_dtype": "string", "keys": ["noir", "jazz"], "frozen": True}
_STORED = {"blob": "tags"}
_INDEX = Input("The index to read.", kinds=("index",), same="K", reads_part=True)
_CHANGED = replace(_INDEX, doc="Changed where it is stored.", changes="always")


@op(
    outputs={"index": Output("An empty index.", "index")},
    rule=lambda *, key_dtype, max_elements: Spec(key_dtype, (0,), "index"),
    examples=[
        Example(
            "store an index",
            {},
            {"index": {"blob": "tags", "size": 0}},
            args={"key_dtype": "string"},
            save={"index": "tags"},
        )
    ],
)
def index_create(
    *,
    key_dtype: Annotated[str, DTypeName("The dtype of the keys.", KEYS)] = "int64",
    max_elements: Annotated[int, Integer("Ids stay below this.", low=1)] = INT32_MAX,
) -> Index:
    """Make an empty index."""
    return Index(key_dtype, max_elements)


@op(
    outputs={"ids": "int64, in the shape of keys."},
    rule=lambda index, keys: Spec("int64", keys.shape),
    elementwise=True,
    examples=[
        Example("new keys", {"index": _STORED, "keys": ["b", "a", "b"]}, {"ids": [1, 2, 1]}, after="IndexCreate"),
        Example("a frozen index", {"index": _FROZEN, "keys": ["jazz", "folk"]}, {"ids": [2, 0]}),
    ],
)
def index_get(
    index: Annotated[Index, replace(_CHANGED, changes="seldom", stacks=True)],
    keys: Annotated[
        Column,
        Input(
            "Any shape. Integers of any dtype count by value.", QUERIES, same="K", any_width=True, takes_missing=True
        ),
    ],
) -> Array:
    """Give each key's id, adding the keys that are new.

    New keys get the next ids, from 1, in order of first appearance; in a frozen index they give 0.
    A missing key gives 0, and is not added.
    A call that would pass max_elements adds nothing, and one that adds nothing writes nothing.
    """
    return index.ids(keys, "inputs.keys")


@op(
    outputs={"keys": "The index's key dtype, in the shape of ids.", "found": "bool, in the shape of ids."},
    rule=lambda index, ids: (Spec(index.dtype, ids.shape), Spec("bool", ids.shape)),
    elementwise=True,
    examples=[
        Example("0 is unknown", {"index": _FROZEN, "ids": [2, 0]}, {"keys": ["jazz", ""], "found": [True, False]})
    ],
)
def index_keys(index: Annotated[Index, _INDEX], ids: Annotated[Array, positions("Any shape.")]) -> tuple[Tensor, Array]:
    """Give the key behind each id. An unknown id gives 0 or ""."""
    keys, found = index.keys_of(ids.ravel())
    return keys.reshape(ids.shape), found.reshape(ids.shape)


@op(outputs={}, rule=lambda index: (), examples=[Example("stop growing", {"index": _STORED}, after="IndexCreate")])
def index_freeze(index: Annotated[Index, _CHANGED]) -> None:
    """Stop an index from growing, for good. Unknown keys then give 0."""
    index.freeze()


@op(
    outputs={},
    rule=lambda index, items, *, skip_first_entry: (),
    examples=[Example("replace the keys", {"index": _STORED, "items": ["noir", "jazz"]}, after="IndexCreate")],
)
def index_load(
    index: Annotated[Index, _CHANGED],
    items: Annotated[Tensor, Input("Distinct keys, in id order.", QUERIES, rank=1, same="K", any_width=True)],
    *,
    skip_first_entry: Annotated[bool, Flag("Whether the first item only stands for id 0.")] = False,
) -> None:
    """Replace an index's keys, numbering them from 1, even if it is frozen."""
    if skip_first_entry and not len(items):
        raise Invalid("skip_first_entry needs an item to skip; got none.", "inputs.items")
    index.load(items[int(skip_first_entry) :], "inputs.items[1:]" if skip_first_entry else "inputs.items")


@op(
    outputs={"items": "1-D: the keys with ids 1, 2, 3 and so on."},
    rule=lambda index: Spec(index.dtype, index.shape),
    examples=[Example("read an index out", {"index": _FROZEN}, {"items": ["noir", "jazz"]})],
)
def index_store(index: Annotated[Index, replace(_INDEX, reads_part=False)]) -> Tensor:
    """List an index's keys in id order."""
    return index.export()[0]


@op(
    outputs={"size": "int64 scalar."},
    rule=lambda index: Spec("int64", ()),
    examples=[Example("two keys, and id 0", {"index": _FROZEN}, {"size": 3})],
)
def index_size(index: Annotated[Index, _INDEX]) -> Array:
    """Give the key count plus one: the rows that an embedding table needs."""
    return np.array(index.size + 1)
