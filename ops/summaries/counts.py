"""How often each key comes."""

from typing import Any, Self

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.text_order import sorted_order
from ops.summaries.summary import Summary
from ops.tables.tables import Index
from ops.values.columns import Column, unmasked
from ops.values.strings import Strings, Tensor


class Counts(Summary):
    """Of integers or strings, in any shape."""

    def __init__(self, key_dtype: str) -> None:
        self._keys = Index(key_dtype)
        # By id. That of a missing key is 0.
        self._counts = np.zeros(1, np.int64)

    def add(self, values: Column) -> None:
        keys = unmasked(values)[0]
        if isinstance(keys, Strings) and keys.coded:
            entries, codes = keys.coded
            times = np.bincount(codes, minlength=len(entries))
            used = times.nonzero()[0]
            self._count(entries[used], times[used])
        else:
            self._count(values.ravel(), 1)

    def merge(self, other: Self) -> None:
        self._count(*other._pairs())

    def _count(self, keys: Column, times: Array | int) -> None:
        ids = self._keys.ids(keys, "inputs.x")
        if len(self._counts) <= len(self._keys):
            self._counts = np.concatenate([self._counts, np.zeros(len(self._keys), np.int64)])
        np.add.at(self._counts, ids, times)

    def _pairs(self) -> tuple[Tensor, Array]:
        return self._keys.export()[0], self._counts[1 : len(self._keys) + 1]

    @property
    def present(self) -> int:
        return int(self._counts[1:].sum())

    def ranked(self, least: int = 1) -> tuple[Tensor, Array]:
        """The keys that came at least so often, commonest first and then ascending, with their counts."""
        keys, counts = self._pairs()
        kept = np.flatnonzero(counts >= least)
        keys, counts = keys[kept], counts[kept]
        order = sorted_order(keys.text, keys.spans) if isinstance(keys, Strings) else keys.argsort()
        order = order[(-counts[order]).argsort(kind="stable")]
        return keys[order], counts[order]

    def times(self, keys: Tensor) -> int:
        """How often these distinct keys came, in all."""
        positions = self._keys.find(keys)
        return int(self._counts[positions[positions >= 0] + 1].sum())


class Mode(Summary):
    """The commonest value of any dtype, and the least of several such."""

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self._counts = Counts(dtype if dtype in ("string", "uint64") else "int64")

    def add(self, values: Tensor) -> None:
        if not isinstance(values, Strings) and values.dtype.kind in "fb":
            values = np.add(values, 0, dtype=np.float64).view(np.int64)
        self._counts.add(values)

    def merge(self, other: Self) -> None:
        self._counts.merge(other._counts)

    @property
    def value(self) -> Any:
        keys, counts = self._counts.ranked()
        if isinstance(keys, Strings) or np.dtype(self._dtype).kind not in "fb":
            return keys.item(0)
        return keys[counts == counts[0]].view(np.float64).min().item()
