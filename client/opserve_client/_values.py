"""The values that are not plain tensors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Blob:
    """A value stored in the call's session. With a `version`, the call fails unless it is that one."""

    name: str
    version: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Rows:
    """Ragged rows, given one by one. None is an empty row."""

    rows: Iterable[Sequence[Any] | Array | None]
    dtype: DTypeLike | None = None


@dataclass(frozen=True, slots=True, eq=False)
class FlatRows:
    """Ragged rows as two arrays: row i has lengths[i] items, and `values` holds all the items end to end."""

    lengths: Array
    values: Array

    def __len__(self) -> int:
        return len(self.lengths)

    def tolist(self) -> list[list[Any]]:
        return split(self.values.tolist(), self.lengths)


def split(items: list[Any], lengths: Array) -> list[list[Any]]:
    return [items[start:end] for start, end in pairwise([0, *np.cumsum(lengths).tolist()])]


@dataclass(frozen=True, slots=True, eq=False)
class Map:
    """A map as keys and their values, which give it their dtypes: an array, a matrix of vectors, or rows of lists.

    `value_shape` is () for scalars, (64,) for vectors and (None,) for lists. It follows from the values, unless they
    are Python's lists. None is for a map of int32 or int64 that states none.
    """

    keys: Array
    values: Any
    value_shape: tuple[int | None, ...] | None = None

    def __len__(self) -> int:
        return len(self.keys)

    def to_dict(self) -> dict[Any, Any]:
        return dict(zip(self.keys.tolist(), self.values.tolist(), strict=True))


@dataclass(frozen=True, slots=True, eq=False)
class Index:
    """A vocabulary, whose keys have the ids 1, 2, 3 and so on."""

    keys: Array
    frozen: bool = False
    max_elements: int = 2**31 - 1

    def __len__(self) -> int:
        return len(self.keys)


@dataclass(frozen=True, slots=True)
class Spec:
    """A value without its data: a tensor's dtype and shape, a map's dtypes and value_shape, or an index's key dtype.

    None in a shape is a size that is free, or depends on data.
    """

    dtype: DTypeLike | None = None
    shape: tuple[int | None, ...] | None = None
    key_dtype: DTypeLike | None = None
    value_dtype: DTypeLike | None = None
    value_shape: tuple[int | None, ...] | None = None
