"""Indices: vocabularies that give each new key the next id and never renumber.

Id 0 is "unknown". VocabularyLookup and VocabularyKeys make room before the keys for padding and unknown buckets.
"""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Argument, DTypeName, Flag, Integer
from ops.declare.operator import op
from ops.declare.parts import Example, Input, Output, positions
from ops.errors import Invalid, quote, subscript
from ops.families.hashing import Salt, differs_from, keras_buckets, read_key
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.bits import take_remainders
from ops.kernels.jit import LongsOut, OptionalFlags, kernel
from ops.tables.tables import Index, Tables
from ops.values.columns import Column, unmasked
from ops.values.dtypes import KEYS, QUERIES
from ops.values.spec import Spec
from ops.values.strings import Strings, Tensor, cells_of, on_one_text, with_cells

_FROZEN = {"key_dtype": "string", "keys": ["noir", "jazz"], "frozen": True}
_STORED = {"blob": "tags"}
_INDEX = Input("The index to read.", kinds=("index",), same="K", reads_part=True)
_CHANGED = replace(_INDEX, doc="Changed where it is stored.", changes="always")
_QUERIES = Input(
    "Any shape. Integers of any dtype count by value.", QUERIES, same="K", any_width=True, takes_missing=True
)

Padding = Annotated[bool, Flag("Whether id 0 is kept for padding.")]
UnknownBuckets = Annotated[int, Integer("How many ids the unknown keys share.", low=0, high=INT32_MAX)]
Mask = Annotated[Any, Argument("A key that stands for padding, such as Keras's mask_token.")]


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
    keys: Annotated[Column, _QUERIES],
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


def _check_mask(index: Spec, mask: object, padding: bool) -> None:
    if mask is not None:
        read_key(mask, index.dtype, "args.mask")
        if not padding:
            raise Invalid("The mask takes the id of padding, so padding must be true.", "args.mask")


def _mask_key(index: Index | Tables, mask: object) -> Tensor:
    """A mask among the keys is the sign of a list with Keras's special entries, whose ids would all be shifted."""
    key = read_key(mask, index.key_dtype, "args.mask")
    if index.find(key.take(np.zeros(index.shape if isinstance(index, Tables) else 1, int), 0)).max() >= 0:
        detail = f"The index must hold only real keys, without the mask or entries for unknown keys; got {quote(mask)}."
        raise Invalid(detail, "inputs.index")
    return key


def _lookup_rule(index: Spec, keys: Spec, *, padding: bool, mask: object, **args: Any) -> Spec:
    _check_mask(index, mask, padding)
    if args["salt"] and index.dtype != "string" and not args["hash_integers"]:
        raise Invalid("Integers are hashed only if hash_integers is true, so the salt would do nothing.", "args.salt")
    return Spec("int64", keys.shape)


@op(
    outputs={"ids": "int64, in the shape of keys."},
    rule=_lookup_rule,
    elementwise=True,
    examples=[
        Example("0 is unknown", {"index": _FROZEN, "keys": ["jazz", "folk"]}, {"ids": [2, 0]}),
        Example(
            "0 is padding, and 1 unknown",
            {"index": _FROZEN, "keys": ["jazz", "folk", "", None]},
            {"ids": [3, 1, 0, 0]},
            args={"padding": True, "mask": ""},
        ),
        Example(
            "three unknown buckets",
            {"index": {"key_dtype": "int64", "keys": [70, 80]}, "keys": [80, 4, -1]},
            {"ids": [4, 1, 2]},
            args={"unknown_buckets": 3},
        ),
        Example("no unknown bucket", {"index": _FROZEN, "keys": ["folk"]}, args={"unknown_buckets": 0}, fails="folk"),
    ],
)
def vocabulary_lookup(
    index: Annotated[Index, replace(_INDEX, stacks=True)],
    keys: Annotated[Column, _QUERIES],
    *,
    padding: Padding = False,
    unknown_buckets: UnknownBuckets = 1,
    mask: Mask = None,
    salt: Annotated[tuple[int, int] | None, Salt("For the hash of unknown keys, as in Hash.")] = None,
    hash_integers: Annotated[bool, Flag('Whether unknown integers are hashed: oov_method="farmhash".')] = False,
) -> Array:
    """Give each key's id, as Keras's StringLookup and IntegerLookup do. The index never changes.

    Ids count from 0: the padding if there is any, then the unknown buckets, then the index's keys in order.
    An unknown string takes the bucket that Keras's Hashing gives it, and an unknown integer its value modulo
    the number of buckets. With no bucket, it is refused.

    The mask gives 0. So does a missing key, which is refused if 0 is a real key's id.
    """
    positions, (plain, real) = index.find(keys), unmasked(keys.ravel())
    if mask is not None:
        unlike = differs_from(plain, _mask_key(index, mask))
        real = unlike if real is None else unlike & real
    # The position -1 is just before the keys, where a single unknown bucket is.
    if unknown_buckets > 1 and len(unknown := np.flatnonzero(positions < 0)):
        positions[unknown] = _buckets_of(plain[unknown], unknown_buckets, salt, hash_integers) - unknown_buckets
    elif not unknown_buckets:
        _require_known(keys, (positions < 0) & real if padding and real is not None else positions < 0)
    _number_from(positions, padding + unknown_buckets, real)
    return positions.reshape(keys.shape)


def _buckets_of(keys: Tensor, buckets: int, salt: tuple[int, int] | None, hash_integers: bool) -> Array:
    if hash_integers or isinstance(keys, Strings):
        return keras_buckets(keys, buckets, salt)
    remainders = keys.astype(np.int64)
    take_remainders(remainders, keys.dtype != np.uint64, buckets)
    return remainders


def _require_known(keys: Column, unknown: Array) -> None:
    if unknown.any():
        position = int(unknown.argmax())
        (key,) = keys.ravel()[position : position + 1].tolist()
        detail = f"With no unknown bucket, every key must be in the index; got {quote(key)}."
        raise Invalid(detail, f"inputs.keys{subscript(position, keys.shape)}")


@kernel
def _number_from(positions: LongsOut, first: int, real: OptionalFlags) -> None:
    for i in range(len(positions)):
        positions[i] = positions[i] + first if real is None else (positions[i] + first) * real[i]


def _keys_rule(index: Spec, ids: Spec, *, padding: bool, mask: object, default: object, **_: Any) -> tuple[Spec, Spec]:
    _check_mask(index, mask, padding)
    if default is not None:
        read_key(default, index.dtype, "args.default")
    return Spec(index.dtype, ids.shape), Spec("bool", ids.shape)


@op(
    outputs={"keys": "The index's key dtype, in the shape of ids.", "found": "bool: whether the id is a real key's."},
    rule=_keys_rule,
    elementwise=True,
    examples=[
        Example(
            "padding, unknown, a key, and past the end",
            {"index": _FROZEN, "ids": [0, 1, 3, 4]},
            {"keys": ["", "[UNK]", "jazz", "[UNK]"], "found": [False, False, True, False]},
            args={"padding": True, "mask": "", "default": "[UNK]"},
        )
    ],
)
def vocabulary_keys(
    index: Annotated[Index, _INDEX],
    ids: Annotated[Array, positions("Any shape.")],
    *,
    padding: Padding = False,
    unknown_buckets: UnknownBuckets = 1,
    mask: Mask = None,
    default: Annotated[Any, Argument('For an id with no key, such as Keras\'s oov_token. By default 0 or "".')] = None,
) -> tuple[Tensor, Array]:
    """Give the key behind each id of VocabularyLookup, as Keras's look-ups do with invert=True."""
    flat = ids.ravel()
    keys, found = index.keys_of(np.subtract(flat, padding + unknown_buckets - 1, dtype=np.int64))
    if default is not None:
        keys = _replaced(keys, ~found, read_key(default, index.key_dtype, "args.default"))
    if mask is not None:
        keys = _replaced(keys, flat == 0, _mask_key(index, mask))
    return keys.reshape(ids.shape), found.reshape(ids.shape)


def _replaced(keys: Tensor, places: Array, key: Tensor) -> Tensor:
    keys, key = on_one_text((keys, key))
    return with_cells(keys, np.where(places, cells_of(key), cells_of(keys)))
