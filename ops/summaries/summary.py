"""What all summaries do, and one for each column of a matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import prod
from typing import Any, Generic, Self, TypeVar

import numpy as np

from ops.errors import Invalid, quote, show_shape
from ops.values.columns import Column, unmasked
from ops.values.strings import Strings, Tensor


class Summary(ABC):
    """It pickles, so that other processes can fill copies of an empty one."""

    # How many values it has been given, not counting missing ones.
    total = 0

    @abstractmethod
    def add(self, values: Any) -> None: ...

    @abstractmethod
    def merge(self, other: Self) -> None: ...

    def refined(self) -> Self | None:
        """The summary for one more pass over the data, if this one is too coarse."""
        return None


Each = TypeVar("Each", bound=Summary)


class PerColumn(Summary, Generic[Each]):
    """Each of the summaries is given one column, flat, without its missing elements and NaNs."""

    def __init__(self, item_shape: tuple[int, ...], make: Callable[[], Each]) -> None:
        self.item_shape, self.columns = item_shape, [make() for _ in range(prod(item_shape))]
        self._finished: set[int] = set()

    def add(self, values: Column) -> None:
        if values.shape[1:] != self.item_shape:
            detail = f"Each row must have the shape {show_shape(self.item_shape)}; got {show_shape(values.shape[1:])}."
            raise Invalid(detail, "inputs.x", code="shape_mismatch")
        matrix = values.reshape(len(values), len(self.columns))
        for number, summary in enumerate(self.columns):
            if number not in self._finished:
                present = _present(matrix[:, number])
                summary.add(present)
                summary.total += len(present)
        self.total = sum(each.total for each in self.columns)

    def merge(self, other: Self) -> None:
        for number, (summary, others) in enumerate(zip(self.columns, other.columns, strict=True)):
            if number not in self._finished:
                summary.merge(others)
                summary.total += others.total
        self.total = sum(each.total for each in self.columns)

    def refined(self) -> Self | None:
        finer = [each.refined() for each in self.columns]
        if not any(finer):
            return None
        self._finished = {number for number, each in enumerate(finer) if each is None}
        self.columns = [new or old for new, old in zip(finer, self.columns, strict=True)]
        return self


def _present(column: Column) -> Tensor:
    values, valid = unmasked(column)
    values = values if valid is None else values[valid]
    if isinstance(values, Strings):
        return values
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        if (infinite := values[np.isinf(values)]).size:
            detail = f"Nothing can be learnt from {quote(infinite[0])}; bound the values first, with Clip."
            raise Invalid(detail, "inputs.x", code="out_of_range")
        values = values[values == values]
    return np.ascontiguousarray(values)
