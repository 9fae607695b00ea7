"""`records`: one object for each row. An absent member is missing, and an unknown one is refused."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from itertools import chain
from operator import methodcaller
from typing import Any

import numpy as np

from ops.errors import Invalid, member, quote, unknown_name
from ops.kernels.arrays import Array
from ops.values.columns import Column, Lengths, Rows, masked, unmasked
from ops.values.frames import Frame, Wanted
from ops.values.operands import Operand, Untyped
from ops.values.strings import cells_of, with_cells
from schemas.forms.elements import Elements
from schemas.forms.scanned import ScannedArray

# Beyond this, a small body could stand for a vast table of Python objects.
_MOST_CELLS_PER_MEMBER = 4


def require_known(
    names: Iterable[str], wanted: Mapping[str, Wanted], beside: Collection[str], row_of: Callable[[str], int]
) -> None:
    for name in names:
        if name not in wanted:
            raise unknown_name("input", name, wanted, member(f"records[{row_of(name)}]", name))
        if name in beside:
            detail = f"An input comes in records or in inputs; got {quote(name)} in both."
            raise Invalid(detail, member("inputs", name), code="duplicate_name")


def column_of_records(written: Any, name: str, wanted: Wanted, *, has_lists: bool, is_absent: bool) -> Operand:
    """Lists are rows, unless they are declared with a length."""
    if not (wanted.takes_rows(by_default=has_lists) and (has_lists or is_absent)):
        return Elements(written, "records", member=name)
    items = Elements(written, "records", as_rows=True, member=name)
    assert items.row_lengths is not None
    return Rows(Lengths(items.row_lengths, "records"), items)


class RecordList(Frame):
    """As a general parser gives them."""

    member = "records"

    def __init__(self, records: object) -> None:
        if type(records) is not list:
            raise Invalid(f"records is an array of objects; got {quote(records)}.", "records", code="wrong_type")
        for row, record in enumerate(records):
            if type(record) is not dict:
                raise Invalid(f"A record is an object; got {quote(record)}.", f"records[{row}]", code="wrong_type")
        self._records = records

    def select(
        self, wanted: Mapping[str, Wanted], beside: Mapping[str, Any], reserve: Callable[[int], None]
    ) -> Mapping[str, Any]:
        records, inputs = self._records, dict(beside)
        names = dict.fromkeys(chain.from_iterable(records))

        def row_of(name: object) -> int:
            return next(row for row, record in enumerate(records) if name in record)

        for name in names:
            if type(name) is not str:
                detail = f"A member's name is a string; got {quote(name)}."
                raise Invalid(detail, f"records[{row_of(name)}]", code="invalid_name")
        require_known(names, wanted, beside, row_of)
        reserve(24 * len(records) * len(wanted))
        needed = {name: wants for name, wants in wanted.items() if wants.needed and name not in beside}
        if len(records) * len(needed) <= _MOST_CELLS_PER_MEMBER * sum(map(len, records)):
            return inputs | {name: self._column(name, wants) for name, wants in needed.items()}
        present: defaultdict[str, list[int]] = defaultdict(list)
        for row, record in enumerate(records):
            for name in record:
                present[name].append(row)
        return inputs | {name: self._sparse_column(name, wants, present[name]) for name, wants in needed.items()}

    def _column(self, name: str, wants: Wanted, records: Iterable[Any] | None = None) -> Operand:
        written = [record.get(name) for record in (self._records if records is None else records)]
        types = set(map(type, written))
        if ScannedArray in types:
            written = [each.as_list() if type(each) is ScannedArray else each for each in written]
        has_lists = not types.isdisjoint((list, ScannedArray))
        return column_of_records(written, name, wants, has_lists=has_lists, is_absent=types <= {type(None)})

    def _sparse_column(self, name: str, wants: Wanted, rows: list[int]) -> Operand:
        """It costs Python only the rows that have the member. Any fault is left to the whole column, to place it."""
        whole, count = partial(self._column, name, wants), len(self._records)
        try:
            present: Any = self._column(name, wants, map(self._records.__getitem__, rows))
        except Invalid:
            return whole()
        if type(present) is Rows:
            counts = present.values.row_lengths = _spread(present.lengths.counts, rows, count)
            return Rows(Lengths(counts, "records"), present.values)
        return _Sparse(present, rows, count, whole) if len(present.shape) == 1 else whole()


def _spread(values: Array, rows: list[int], count: int) -> Array:
    spread = np.zeros(count, values.dtype)
    spread[rows] = values
    return spread


class _Sparse(Untyped):
    """A column that is missing but for certain rows."""

    def __init__(self, present: Elements, rows: list[int], count: int, whole: Callable[[], Any]) -> None:
        self._present, self._rows, self._whole, self.shape = present, rows, whole, (count,)

    @property
    def content(self) -> str:
        return self._present.content

    def to(self, dtype: str) -> Column:
        return self._column(methodcaller("to", dtype))

    def declared_as(self, dtype: str) -> Column:
        return self._column(methodcaller("declared_as", dtype))

    def _column(self, convert: Callable[[Elements], Column]) -> Column:
        try:
            values, valid = unmasked(convert(self._present))
        except Invalid:
            return convert(self._whole())
        spread = partial(_spread, rows=self._rows, count=self.shape[0])
        valid = np.ones(len(values), bool) if valid is None else valid
        return masked(with_cells(values, spread(cells_of(values))), spread(valid))
