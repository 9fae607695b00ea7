"""An Arrow table as the inputs of a run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ops.errors import Invalid, member, quote
from ops.values.arrow import layouts
from ops.values.arrow.reading import ColumnReader, Nulls
from ops.values.columns import Column
from ops.values.dtypes import NUMPY
from ops.values.frames import Frame, Grid, Wanted
from ops.values.operands import Operand
from ops.values.spec import ShapeLimits, Spec

# Given some positions among a source's columns, it makes a table of those.
Fetch = Callable[[list[int]], pa.Table]


class ArrowFrame(Frame):
    """Only the columns that are needed are fetched, so the others may be of any type."""

    def __init__(self, names: Sequence[Any], fetch: Fetch, limits: ShapeLimits, *, sound: bool = False) -> None:
        """The content of `sound` columns is not validated."""
        self._names, self._fetch, self._limits, self._sound = names, fetch, limits, sound

    def select(
        self, wanted: Mapping[str, Wanted], beside: Mapping[str, Any], reserve: Callable[[int], None]
    ) -> Mapping[str, Any]:
        positions: dict[str, int] = {}
        for position, name in enumerate(self._names):
            if name in wanted and wanted[name].needed:
                if name in positions or name in beside:
                    detail = f"An input is given once; got {quote(name)} again."
                    raise Invalid(detail, member("inputs", name), code="duplicate_name")
                positions[name] = position
        if not positions:
            return dict(beside)
        table, reader = self._fetch(list(positions.values())), ColumnReader(self._limits, reserve)
        reader.validate(table, "inputs.", full=not self._sound)
        return _Columns(table, reader, wanted, beside)


class _Columns(Grid):
    def __init__(
        self, table: pa.Table, reader: ColumnReader, wanted: Mapping[str, Wanted], beside: Mapping[str, Any]
    ) -> None:
        self._reader, self._wanted = reader, wanted
        self._columns = dict(zip(table.column_names, table.columns, strict=True))
        layout = (table.schema.remove_metadata().serialize().to_pybytes(), *beside)
        super().__init__(self._columns, table.num_rows, beside, layout)

    def _column(self, name: str) -> Operand:
        return self._reader.read(self._columns[name], self._wanted[name], f"inputs.{name}")

    def stacked(self, names: tuple[str, ...], dtype: str, *, declared: bool) -> Column | None:
        if not (self.rows and self.beside.keys().isdisjoint(names)):
            return None
        chunks = [chunk for name in names for chunk in self._columns[name].chunks]
        if chunks[0].type.id not in layouts.FLAT:
            return None
        self._reader.admit(sum(chunk.get_total_buffer_size() for chunk in chunks), "inputs")
        try:
            joined = pa.chunked_array([pa.concat_arrays(chunks)])
        except pa.ArrowInvalid:
            # Their types differ, or their text is too long for one array.
            return None
        flat: Any = self._reader.read(joined, Wanted(Spec(dtype, (None,)) if declared else None, False), "inputs")
        return None if isinstance(flat, Nulls) or flat.dtype != NUMPY[dtype] else flat.reshape(len(names), self.rows)
