"""The peers' models, as one would write them in numpy and pandas. They check nothing."""

import os
from functools import cache

import numpy as np

_KEPT = 50


@cache
def _table():
    import pandas  # Here, so that it does not count towards start-up time and idle memory.

    pairs = np.load(os.environ["BENCH_MAP"])
    return pandas.Index(pairs["keys"]), pairs["values"]


def tiny(inputs):
    return [inputs["x"] < inputs["y"]]


big = tiny


def _merged(inputs):
    batch = len(inputs["lengths_0"])
    # lexsort takes a radix sort to 16-bit numbers.
    numbers = np.arange(batch, dtype=np.int16 if batch < 2**15 else np.int32)
    rows = np.concatenate([np.repeat(numbers, inputs[f"lengths_{n}"]) for n in range(4)])
    ids = np.concatenate([inputs[f"values_{n}"] for n in range(4)])
    order = np.lexsort((ids, rows))
    rows, ids = rows[order], ids[order]
    first = np.ones(len(ids), bool)
    first[1:] = (ids[1:] != ids[:-1]) | (rows[1:] != rows[:-1])
    return batch, rows[first], ids[first]


def merge(inputs):
    batch, rows, ids = _merged(inputs)
    return [np.bincount(rows, minlength=batch).astype(np.int32), ids]


def lookup(inputs):
    index, values = _table()
    positions = index.get_indexer(inputs["keys"])
    return [np.where(positions >= 0, values[positions], -1)]


def pipeline(inputs):
    batch, rows, ids = _merged(inputs)
    index, values = _table()
    positions = index.get_indexer(ids)
    known = positions >= 0
    rows, positions = rows[known], positions[known]
    lengths = np.bincount(rows, minlength=batch)
    newest = np.cumsum(lengths)[rows] - np.arange(len(rows)) <= _KEPT
    mask = np.arange(_KEPT) < lengths[:, None]
    packed = np.zeros(mask.shape, np.int64)
    packed[mask] = values[positions[newest]]
    return [packed.ravel(), mask.ravel()]
