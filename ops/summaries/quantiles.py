"""A column's quantiles, from counts of its values. Past MOST_CELLS distinct ones, neighbours are counted together.

A cell holds the floats that differ only in their last bits. How many bits depends only on the set of values.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from ops.kernels.arrays import Array
from ops.summaries.summary import Summary

MOST_CELLS = 1 << 16
# A quantile is off by at most this share of the values. A cell that would break that is counted again, more finely.
RANK_ERROR = 0.001


class Cells(NamedTuple):
    """In ascending order: each one's least and greatest value, and its count."""

    lows: Array
    highs: Array
    counts: Array

    def chosen(self, index: Array) -> "Cells":
        return Cells(*(each[index] for each in self))

    def joined(self, other: "Cells") -> "Cells":
        both = Cells(*map(np.concatenate, zip(self, other, strict=True)))
        return both.chosen(both.lows.argsort(kind="stable"))


_NO_CELLS = Cells(np.empty(0), np.empty(0), np.empty(0, np.int64))


class Quantiles(Summary):
    def __init__(self, ranks_among: Callable[[int], Sequence[int]]) -> None:
        """Given the count of values, `ranks_among` says which are wanted, counting from 0 in ascending order."""
        self._ranks_among, self._cells, self._dropped_bits = ranks_among, _NO_CELLS, 0
        # In a later pass: the cells that stay as they are, and those that are counted again.
        self._settled = self._recounted = _NO_CELLS

    def add(self, values: Array) -> None:
        ordered = np.sort(np.add(values, 0, dtype=np.float64))
        if len(self._recounted.counts):
            within = self._recounted.lows.searchsorted(ordered, "right") - 1
            ordered = ordered[(within >= 0) & (ordered <= self._recounted.highs[within])]
        self._take(self._grouped(Cells(ordered, ordered, np.ones(len(ordered), np.int64))))

    def merge(self, other: Self) -> None:
        self._dropped_bits = max(self._dropped_bits, other._dropped_bits)
        self._take(other._cells)

    def _take(self, cells: Cells) -> None:
        self._cells = self._grouped(self._cells.joined(cells))
        while len(self._cells.counts) > MOST_CELLS:
            self._dropped_bits += 1
            self._cells = self._grouped(self._cells)

    def _grouped(self, cells: Cells) -> Cells:
        if not len(cells.counts):
            return cells
        keys = cells.lows.view(np.int64) >> self._dropped_bits
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        return Cells(
            cells.lows[starts], np.maximum.reduceat(cells.highs, starts), np.add.reduceat(cells.counts, starts)
        )

    def _wanted(self) -> tuple[Cells, Array]:
        """All the cells, and the one that each wanted rank is in."""
        cells = self._settled.joined(self._cells)
        ranks = np.array(self._ranks_among(self.total) if self.total else (), np.int64)
        return cells, cells.counts.cumsum().searchsorted(ranks, "right")

    def refined(self) -> Self | None:
        cells, wanted = self._wanted()
        coarse = np.zeros(len(cells.counts), bool)
        coarse[wanted] = ((cells.counts > 1 + RANK_ERROR * self.total) & (cells.lows < cells.highs))[wanted]
        if not coarse.any():
            return None
        finer = type(self)(self._ranks_among)
        finer._settled, finer._recounted = cells.chosen(~coarse), cells.chosen(coarse)
        return finer

    @property
    def values(self) -> Array:
        """Each is one of the column's own."""
        cells, wanted = self._wanted()
        return np.asarray(cells.highs[wanted])
