"""Many columns as a kernel has scanned them: `records`, or inputs that are all flat arrays of one length."""

import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.segments import join_runs
from ops.kernels.text import LONGEST_STRING
from ops.values.columns import Column
from ops.values.dtypes import FLOATS
from ops.values.frames import Frame, Grid, Wanted
from ops.values.operands import Operand
from schemas.forms.cells import FLOAT, LIST, NULL, Cells, Misfit
from schemas.forms.elements import Elements
from schemas.forms.records import column_of_records, require_known
from schemas.forms.scanned import ScannedArray

_NO_ROWS = np.empty(0, np.int32)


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
        super().__init__(names, sheet.cells.shape[1], beside, layout)
        self._sheet, self._wanted = sheet, wanted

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
