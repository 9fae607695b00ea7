"""One hash of several columns, as Keras, TensorFlow and Spark make it.

A scalar, or an input with one row, goes with every row of the others: one user beside many candidates.
"""

from math import prod
from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Choice, Integer, IntegerOrNull
from ops.declare.operator import op
from ops.declare.parts import TENSOR_OR_ROWS, Example, Input, in_rows, typed
from ops.errors import Invalid, TooLarge, show_shape
from ops.families.hashing import SPARK_INTEGERS, SPARK_SEED, as_hashed, keras_buckets
from ops.kernels.arrays import Array
from ops.kernels.bits import as_signed, take_remainders
from ops.kernels.farmhash import fold
from ops.kernels.jit import Bytes, Flags, Longs, LongsOut, helper, kernel
from ops.kernels.murmur3 import murmur3, murmur3_of_number
from ops.kernels.text import u64
from ops.kernels.xxh64 import xxh64, xxh64_of_number
from ops.values.broadcasting import broadcast
from ops.values.columns import Column, Lengths, Rows, unmasked
from ops.values.dtypes import BOUNDS, QUERIES
from ops.values.spec import Shape, Spec
from ops.values.strings import Strings, Tensor

_KERAS, _RAGGED, _SPARSE = "keras.HashedCrossing", "tf.ragged.cross_hashed", "tf.sparse.cross_hashed"
_SPARK_HASH, _SPARK_XXHASH = "spark.hash", "spark.xxhash64"
_SPARK_DTYPES = (*SPARK_INTEGERS, "float32", "float64", "bool", "string")
_USUAL_KEY = 0xDECAFCAFFE
_MULTIPLIER = u64(0xC6A4A7935BD1E995)
# Each input may pass over the whole result, whose size only the data can tell.
_MOST_LISTS = 32
_ALL_VALID, _ONE_EACH = np.empty(0, bool), np.empty(0, np.int64)


def _batch_shape(x: list[Spec]) -> Shape:
    """The rows of the result: (count,), or () if every input is a scalar."""
    batch: Shape = ()
    for number, spec in enumerate(x):
        field = f"inputs.x_{number}"
        if len(spec.shape) > 2:
            detail = f"A row has one value or a list of them; got shape {show_shape(spec.written_shape)}."
            raise Invalid(detail, field, code="wrong_rank")
        batch = broadcast(batch, spec.shape[:1], field)
    return batch


def _batch_of(x: list[Any]) -> tuple[int, ...]:
    counts = {each.shape[0] for each in x if each.shape}
    return (min(counts - {1}, default=1),) if counts else ()


def _has_rows(x: list[Spec], **_: Any) -> bool:
    return any(spec.shape for spec in x)


def _repeated_bytes(x: list[Spec], **_: Any) -> int:
    rows = prod(count or 0 for count in _batch_shape(x))
    return rows * sum(spec.weight for spec in x if _is_repeated(spec))


def _items(column: Any) -> Any:
    return column.values if isinstance(column, Rows) else column


def _list_lengths(x: list[Any], batch: tuple[int, ...]) -> Array:
    """For each input, how many items it gives each row of the result."""
    lengths = np.empty((len(x), prod(batch)), np.int64)
    for number, column in enumerate(x):
        lengths[number] = column.lengths.counts if isinstance(column, Rows) else prod(column.shape[1:])
    return lengths


def _is_repeated(column: Any) -> bool:
    return column.shape[:1] in ((), (1,))


def _cross_rule(x: list[Spec], *, like: str, hash_key: int | None, **_: Any) -> Spec:
    batch = _batch_shape(x)
    if like == _KERAS:
        if hash_key is not None:
            raise Invalid(f"{like} takes no hash_key; {_RAGGED} does.", "args.hash_key")
        return Spec("int64", batch + (1,) * (_single_valued_rank(x) - 1))
    if like == _SPARSE and (hash_key or 0) > BOUNDS["int64"][1]:
        raise Invalid(f"For {like}, hash_key must fit int64; got {hash_key}.", "args.hash_key")
    if len(x) > _MOST_LISTS:
        raise TooLarge(f"At most {_MOST_LISTS} lists can be crossed; got {len(x)}.", "inputs")
    return Spec("int64", (*(batch or (1,)), None), "rows")


def _single_valued_rank(x: list[Spec]) -> int:
    for number, spec in enumerate(x):
        if spec.kind == "rows" or spec.shape[1:] not in ((), (1,), (None,)):
            got = show_shape(spec.written_shape)
            detail = f'{_KERAS} takes one value a row; got shape {got}. For lists, set like to "{_RAGGED}".'
            raise Invalid(detail, f"inputs.x_{number}", code="shape_mismatch")
    return max(len(spec.shape) for spec in x)


def _crossed_items(x: list[Any], **_: Any) -> int:
    """Multiplied as floats, which cannot wrap."""
    return int(_list_lengths(x, _batch_of(x)).prod(0, float).sum())


@op(
    outputs={"out": "int64 buckets. For Keras, one for each row; for TensorFlow, rows."},
    rule=_cross_rule,
    extent=_crossed_items,
    rereads=_repeated_bytes,
    independent_rows=_has_rows,
    # The answers are the frameworks' own.
    examples=[
        Example(
            "two columns",
            {"x_0": ["5i449", "mqTD56"], "x_1": ["588", "n44"]},
            {"out": [195, 2]},
            args={"buckets": 1000},
        ),
        Example("an integer", {"x_0": -92, "x_1": ["5i449", "mqTD56"]}, {"out": [475, 831]}, args={"buckets": 1000}),
        Example("its digits", {"x_0": "-92", "x_1": ["5i449", "mqTD56"]}, {"out": [522, 693]}, args={"buckets": 1000}),
        Example(
            "lists",
            {"x_0": {"rows": [["cNKN17", "é"], []]}, "x_1": [6859149900844149020, 7], "x_2": ["a\0b", "c"]},
            {"out": in_rows([81, 14], [])},
            args={"buckets": 97, "like": _RAGGED},
        ),
    ],
)
def cross(
    x: Annotated[list[Any], Input("One value a row, or for TensorFlow a list a row.", QUERIES, kinds=TENSOR_OR_ROWS)],
    *,
    buckets: Annotated[int, Integer("num_bins or num_buckets. As there, 0 stands for 2^63 - 1.", low=0)],
    like: Annotated[str, Choice("Whose rule to follow.", (_KERAS, _RAGGED, _SPARSE))] = _KERAS,
    hash_key: Annotated[int | None, IntegerOrNull("TensorFlow's hash_key.", high=BOUNDS["uint64"][1])] = None,
) -> Array | Rows:
    """Hash each row's combination of values into a bucket, as Keras or TensorFlow does.

    The order of the inputs matters. An integer's dtype does not, but 5 and "5" differ: untyped digits in quotes
    are strings, so declare the dtype of integers that are sent that way.

    TensorFlow gives every combination of one item from each list, with the last input varying fastest.
    Its sparse function crosses the inputs that are rows before those that are tensors.
    """
    if like == _SPARSE:
        x, hash_key = sorted(x, key=lambda column: not isinstance(column, Rows)), hash_key or None
    key, buckets = as_signed(_USUAL_KEY if hash_key is None else hash_key), buckets or BOUNDS["int64"][1]
    if like != _KERAS:
        crossed = _cross_lists(x, key)
        take_remainders(crossed.values, False, buckets)
        return crossed
    batch = _batch_of(x)
    states = np.full(batch or 1, key, np.int64)
    for column in x:
        _cross_in_place(states, _words(column))
    take_remainders(states, False, buckets)
    return states.reshape(batch + (1,) * (max(len(column.shape) for column in x) - 1))


def _words(items: Tensor) -> Array:
    return keras_buckets(items, 0) if isinstance(items, Strings) else items.astype(np.int64, copy=False).ravel()


def _cross_lists(x: list[Any], key: int) -> Rows:
    counts = _list_lengths(x, _batch_of(x))
    wanted = Lengths(counts.prod(0), "inputs")
    # A row that will end up empty starts so. No step then makes more than the last does.
    lengths = np.sign(wanted.counts)
    states = np.full(np.count_nonzero(lengths), key, np.int64)
    for number, column in enumerate(x):
        crossed = np.empty(lengths.dot(counts[number]), np.int64)
        _cross_rows(states, lengths, _words(_items(column)), counts[number], _is_repeated(column), crossed)
        states = crossed
    return Rows(Lengths(lengths.astype(np.int32), "inputs"), states)


@helper
def _combined(state: int, word: int) -> Any:
    scrambled = fold(u64(word) * _MULTIPLIER) * _MULTIPLIER
    return fold(fold((u64(state) ^ _MULTIPLIER ^ scrambled) * _MULTIPLIER) * _MULTIPLIER)


@kernel
def _cross_in_place(states: LongsOut, words: Longs) -> None:
    for i in range(len(states)):
        states[i] = _combined(states[i], words[0] if len(words) == 1 else words[i])


@kernel
def _cross_rows(
    states: Longs, lengths: LongsOut, words: Longs, counts: Longs, repeated: bool, crossed: LongsOut
) -> None:
    """Cross each row of states with a row of words. `lengths` become those of the result."""
    state = start = to = u64(0)
    for row in range(len(lengths)):
        count = u64(counts[row])
        for _ in range(lengths[row]):
            for i in range(count):
                crossed[to + i] = _combined(states[state], words[start + i])
            state, to = state + u64(1), to + count
        lengths[row] *= counts[row]
        start += u64(0) if repeated else count


def _repeated_text(x: list[Any], **_: Any) -> int:
    """A string that goes with every row is hashed again for each, since its seed differs."""
    repeated = (unmasked(_items(column))[0] for column in x if _is_repeated(column))
    return prod(_batch_of(x)) * sum(each.text_bytes for each in repeated if isinstance(each, Strings))


@op(
    outputs={"out": "One for each row: int32 for hash, and int64 for xxhash64."},
    rule=lambda x, *, like: Spec("int32" if like == _SPARK_HASH else "int64", _batch_shape(x)),
    text_extent=_repeated_text,
    rereads=_repeated_bytes,
    independent_rows=_has_rows,
    # The answers are Spark's own.
    examples=[
        Example("bigint", {"x_0": [0, 1]}, {"out": [-1670924195, -1712319331]}, args={"like": _SPARK_HASH}),
        Example("int", {"x_0": typed("int32", [0, 1])}, {"out": [933211791, -559580957]}, args={"like": _SPARK_HASH}),
        Example(
            "null is skipped",
            {"x_0": [None, "L79", None], "x_1": [None, None, "L79"]},
            {"out": [42, 525698396, 525698396]},
            args={"like": _SPARK_HASH},
        ),
    ],
)
def hash_columns(
    x: Annotated[
        list[Any], Input("One value a row, or an array a row.", _SPARK_DTYPES, kinds=TENSOR_OR_ROWS, takes_missing=True)
    ],
    *,
    like: Annotated[str, Choice("Whose rule to follow.", (_SPARK_HASH, _SPARK_XXHASH))],
) -> Array:
    """Give one hash for each row of the columns, as Spark's hash() or xxhash64() does.

    Missing elements are skipped. The dtype changes the hash, so declare that of the Spark column: int32 for int,
    int64 for bigint, float32 for float and float64 for double. Untyped integers are bigint, any other untyped
    numbers are double, and untyped digits in quotes are strings.
    """
    batch = _batch_of(x)
    states = np.full(batch or 1, SPARK_SEED, np.int64)
    for column in x:
        counts = _list_lengths([column], batch)[0] if len(column.shape) > 1 else _ONE_EACH
        _chain(states, *_spark_cells(_items(column)), counts, _is_repeated(column), like == _SPARK_XXHASH)
    return states.astype(np.int32 if like == _SPARK_HASH else np.int64, copy=False).reshape(batch)


def _spark_cells(column: Column) -> tuple[Array, Array, int, Array]:
    items, valid = unmasked(column.ravel())
    if not isinstance(items, Strings) and items.dtype.kind == "f":
        # Zero loses its sign, and every NaN is the usual one.
        items = np.where(items == 0, 0, np.where(items == items, items, np.nan)).view(f"i{items.itemsize}")
    return *as_hashed(items), _ALL_VALID if valid is None else valid


@helper
def _spark_hash(cell: int, text: Array, width: int, seed: int, xxhash: bool) -> Any:
    if xxhash:
        return np.int64(xxh64_of_number(cell, width, u64(seed)) if width else xxh64(text, cell, u64(seed)))
    return np.int64(murmur3_of_number(cell, width, seed) if width else murmur3(text, cell, seed, True))


@kernel
def _chain(
    states: LongsOut, cells: Longs, text: Bytes, width: int, valid: Flags, counts: Longs, repeated: bool, xxhash: bool
) -> None:
    """Each item's hash is the seed of the next. `valid` may be empty, and so may `counts`, for one item a row."""
    if not (len(counts) or len(valid) or repeated):
        for row in range(len(states)):
            states[row] = _spark_hash(cells[row], text, width, states[row], xxhash)
        return
    start = u64(0)
    for row in range(len(states)):
        state, count = states[row], u64(counts[row] if len(counts) else 1)
        for i in range(start, start + count):
            if not len(valid) or valid[i]:
                state = _spark_hash(cells[i], text, width, state, xxhash)
        states[row] = state
        start += u64(0) if repeated else count
