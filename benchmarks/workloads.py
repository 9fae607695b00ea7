"""Inputs that the suites share, with answers worked out by other means than any contender's."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from ops.kernels.arrays import Array

MAP_SIZE = 1_000_000
LOOKUP_KEYS = 10_000
_KEPT = 50


class Work(NamedTuple):
    inputs: dict[str, Any]
    expected: list[Array]


def ids_of(ranks: Array, bits: int = 63) -> Array:
    """A random-looking id for each rank. Each step can be undone, so no two ranks share an id."""
    mask = np.uint64(2**bits - 1)
    mixed = (ranks.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) & mask
    mixed ^= mixed >> np.uint64(bits // 2)
    return (mixed * np.uint64(0xBF58476D1CE4E5B9) & mask).view(np.int64)


def pairs(size: int) -> dict[str, Array]:
    """A map from each id to its rank plus one, which is also its number in an index."""
    ranks = np.arange(size)
    return {"keys": ids_of(ranks), "values": ranks + 1}


def lookup(seed: int, size: int, count: int = LOOKUP_KEYS) -> Work:
    ranks = np.random.default_rng(seed).integers(size, size=count)
    return Work({"keys": ids_of(ranks)}, [ranks + 1, np.ones(count, bool)])


def less(count: int, others: int) -> Work:
    random = np.random.default_rng(0)
    x, y = random.random(count, np.float32), random.random(others, np.float32)
    return Work({"x": x, "y": y}, [x.astype(float) - y < 0])


def poisson_lengths(batch: int, mean: int, lists: int = 4) -> list[Array]:
    return list(np.random.default_rng(0).poisson(mean, (lists, batch)).astype(np.int32))


def split(lengths: Array, values: Array) -> list[list[Any]]:
    flat = values.tolist()
    return [flat[start:stop] for start, stop in pairwise([0, *np.cumsum(lengths).tolist()])]


def merge(lengths: Sequence[Array], seed: int = 0, pool: int = MAP_SIZE) -> Work:
    random = np.random.default_rng(seed)
    values = [ids_of(random.integers(pool, size=each.sum())) for each in lengths]
    inputs = {}
    for number, pair in enumerate(zip(lengths, values, strict=True)):
        inputs[f"lengths_{number}"], inputs[f"values_{number}"] = pair
    rows = [sorted(set(chain(*parts))) for parts in zip(*map(split, lengths, values), strict=True)]
    return Work(inputs, [np.array([len(row) for row in rows]), np.fromiter(chain(*rows), np.int64)])


def padded(rows: Sequence[Sequence[int]], width: int) -> Array:
    return np.array([[*row, *[0] * (width - len(row))] for row in rows])


def features(seed: int, batch: int, mean: int, vocabulary: dict[int, int]) -> Work:
    """The input of FEATURES. One id in eleven is unknown."""
    inputs, merged = merge(poisson_lengths(batch, mean), seed, len(vocabulary) * 11 // 10)
    rows = [[vocabulary[key] for key in row if key in vocabulary][-_KEPT:] for row in split(*merged)]
    batch_of_ids = padded(rows, _KEPT)
    return Work(inputs, [batch_of_ids, batch_of_ids > 0])


def step(op: str, inputs: dict[str, Any], outputs: dict[str, str], **args: Any) -> dict[str, Any]:
    return {"op": op, "inputs": inputs, "outputs": outputs, "args": args}


_LISTS = [f"{name}_{number}" for number in range(4) for name in ("lengths", "values")]
FEATURES = {
    "inputs": _LISTS,
    "steps": [
        step("MergeIdLists", {name: name for name in _LISTS}, {"merged_lengths": "n", "merged_values": "ids"}),
        step("MapLookup", {"map": {"blob": "vocab"}, "keys": "ids"}, {"values": "rows", "found": "known"}),
        step("BooleanMask", {"data": "rows", "mask": "known"}, {"masked_data": "kept"}),
        step("BooleanMaskLengths", {"lengths": "n", "mask": "known"}, {"masked_lengths": "kept_n"}),
        step(
            "LengthsTruncate",
            {"lengths": "kept_n", "data": "kept"},
            {"truncated_lengths": "last_n", "truncated_data": "last"},
            max_length=_KEPT,
            keep="last",
        ),
        step(
            "PackSegments",
            {"lengths": "last_n", "data": "last"},
            {"packed": "batch", "presence_mask": "mask"},
            max_length=_KEPT,
            return_presence_mask=True,
        ),
    ],
    "outputs": ["batch", "mask"],
}
