"""`records`: one object for each row. An absent member is missing, and an unknown one is refused."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from ops.errors import Invalid, member, quote, unknown_name
from ops.kernels.arrays import Array
from ops.kernels.segments import join_runs
from ops.kernels.text import LONGEST_STRING
from ops.values.columns import Column, Lengths, Rows, masked, unmasked
from ops.values.dtypes import FLOATS
from ops.values.frames import Frame, Grid, Wanted
from ops.values.operands import Operand, Untyped
from ops.values.strings import cells_of, with_cells
from schemas.forms.cells import FLOAT, LIST, NULL, Cells, Misfit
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


class Sheet(NamedTuple):
    """Scanned columns of one length. `cells` and `kinds` have a row for each column, and one more that is all null."""

    # Shared among requests, so that it is hashed and compared quickly.
    names: "Names"
    cells: Array
    kinds: Array
    forms: Array
    # The items of lists.
    items: Cells
    is_records: bool


class Names:
    def __init__(self, names: Sequence[str]) -> None:
        self.position = {name: position for position, name in enumerate(names)}
        self.positions_of = lru_cache(maxsize=16)(self._positions_of)

    def _positions_of(self, names: tuple[str, ...]) -> Array | slice:
        found = [self.position.get(name, len(self.position)) for name in names]
        in_order = found == list(range(found[0], found[0] + len(found)))
        return slice(found[0], found[-1] + 1) if in_order else np.array(found)


class ScannedFrame(Frame):
    """Records, or inputs that are all flat arrays of one length, as a kernel has read them."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet, self.member = sheet, "records" if sheet.is_records else "inputs"

    def select(
        self, wanted: Mapping[str, Wanted], beside: Mapping[str, Any], reserve: Callable[[int], None]
    ) -> Mapping[str, Any]:
        sheet, names = self._sheet, self._sheet.names.position
        if not sheet.is_records:
            return _Columns(sheet, names, wanted, beside, sheet.names)
        if beside or not names.keys() <= wanted.keys():
            require_known(names, wanted, beside, lambda name: int((sheet.kinds[names[name]] != NULL).argmax()))
        reserve(9 * sheet.cells.shape[1] * len(wanted))
        # Records of one pipeline have the same layout, whichever members happen to be there.
        lists = sheet.items.forms & LIST and frozenset(itertools.compress(names, (sheet.forms & LIST).tolist()))
        return _Columns(sheet, wanted, wanted, beside, (lists, *beside, *_listed_as_scalars(sheet, wanted)))


def _listed_as_scalars(sheet: Sheet, wanted: Mapping[str, Wanted]) -> Iterator[tuple[str, bool]]:
    """A column without lists is rows if it is all null, and a tensor if not."""
    for name, wants in wanted.items():
        if wants.as_rows or (wants.declared and len(wants.declared.shape) > 1):
            yield name, sheet.forms[sheet.names.position.get(name, -1)] <= NULL


class _Columns(Grid):
    def __init__(
        self,
        sheet: Sheet,
        names: Collection[str],
        wanted: Mapping[str, Wanted],
        beside: Mapping[str, Any],
        layout: Hashable,
    ) -> None:
        self._sheet, self._names, self._wanted, self.beside, self.layout = sheet, names, wanted, beside, layout
        self.rows = sheet.cells.shape[1]
        self._read = dict(beside)

    def __iter__(self) -> Iterator[str]:
        return iter({**dict.fromkeys(self._names), **self.beside})

    def __len__(self) -> int:
        return len({*self._names, *self.beside})

    def __contains__(self, name: object) -> bool:
        return name in self._names or name in self.beside

    def __getitem__(self, name: str) -> Any:
        if name not in self._read:
            self._read[name] = self._column(name)
        return self._read[name]

    def _column(self, name: str) -> Operand:
        sheet = self._sheet
        at = sheet.names.position.get(name, -1)
        cells = Cells(sheet.cells[at], sheet.kinds[at], int(sheet.forms[at]), sheet.items.text)
        scanned = ScannedArray(cells, (self.rows,), _NO_ROWS, partial(self._as_list, cells))
        if not sheet.is_records:
            return Elements(scanned, f"inputs.{name}")
        has_lists, is_absent, wants = bool(cells.forms & LIST), cells.forms <= NULL, self._wanted[name]
        if cells.forms & ~(NULL | LIST) and has_lists:
            return column_of_records(scanned.as_list(), name, wants, has_lists=True, is_absent=False)
        if has_lists or (is_absent and wants.takes_rows(by_default=False)):
            scanned = self._lists(cells, even=not wants.takes_rows(by_default=True))
        return column_of_records(scanned, name, wants, has_lists=has_lists, is_absent=is_absent)

    def _lists(self, lists: Cells, *, even: bool) -> ScannedArray:
        items, counts = self._sheet.items, lists.cells & LONGEST_STRING
        starts = lists.cells // (LONGEST_STRING + 1)
        kinds = join_runs(items.kinds, starts, counts)
        joined = Cells(join_runs(items.cells, starts, counts), kinds, int(np.bitwise_or.reduce(kinds)), items.text)
        width = int(counts[0]) if even and counts.min() == counts.max() and not lists.forms & NULL else None
        return ScannedArray(joined, (self.rows, width), counts.astype(np.int32), partial(self._as_list, lists))

    def _as_list(self, cells: Cells) -> list[Any]:
        """The slow way, for the rules to say what is wrong."""
        spans = (divmod(cell, LONGEST_STRING + 1) for cell in cells.cells.tolist())
        return [
            [self._sheet.items.item(at) for at in range(start, start + count)] if kind == LIST else cells.item(row)
            for row, (kind, (start, count)) in enumerate(zip(cells.kinds.tolist(), spans, strict=True))
        ]

    def stacked(self, names: tuple[str, ...], dtype: str, *, declared: bool) -> Column | None:
        if self.beside and not self.beside.keys().isdisjoint(names):
            return None
        sheet = self._sheet
        at = sheet.names.positions_of(names)
        forms = sheet.forms[at].tobytes()
        every = functools.reduce(int.__or__, set(forms))
        # Whether untyped integers may round depends on what else their own column holds.
        if not declared and dtype in FLOATS and every & ~(NULL | FLOAT):
            return None
        try:
            flat = Cells(sheet.cells[at].ravel(), sheet.kinds[at].ravel(), every, sheet.items.text).to(
                dtype, declared=declared
            )
        except Misfit:
            return None
        return flat.reshape(len(names), self.rows)


_NO_ROWS = np.empty(0, np.int32)
