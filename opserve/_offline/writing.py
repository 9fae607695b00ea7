"""One pass of transforming, and the Parquet file that it makes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ops.errors import Invalid, member, quote
from ops.pipeline.tally import Tally
from ops.values.arrow.writing import to_table
from opserve._offline.report import Seen
from opserve._offline.sources import Part, Source
from opserve._offline.work import Work, not_a_column
from schemas.files.base import Batch
from schemas.files.cells import is_list


class Transformed(NamedTuple):
    table: pa.Table
    seen: Seen
    # Of the batch that it came from.
    size: int


class Transforming:
    """It pickles, and threads may share it. Making it refuses a pipeline that cannot run a batch at a time."""

    def __init__(self, work: Work, source: Source, keep: Sequence[str] = ()) -> None:
        self.work, self._keep = work, keep
        self._types = {name: source.types[name] for name in (*work.columns, *keep)}
        work.require_no_change(work.recipe.plan)
        work.check(source.no_rows, as_table=True)
        for name in work.outputs:
            if name in keep:
                detail = f"{quote(name)} is both an output and a column to keep."
                raise Invalid(detail, member("outputs", name), code="duplicate_name")
        self.no_rows = self.transform(source.no_rows)

    def batches_of(self, part: Part) -> Iterator[Batch]:
        return part.batches(self._types, coded=set(self._types).difference(self._keep))

    def __call__(self, batch: Batch) -> Transformed:
        tally = Tally()
        table = self.work.blaming(batch, lambda rows: self.transform(rows, tally))
        seen = Seen.of(batch.table, self.work.columns)
        for step, (keys, missing, unknown) in tally.items():
            seen.keys[str(step.place)], seen.unknown[str(step.place)] = int(keys - missing), int(unknown)
        return Transformed(table, seen, batch.size)

    def transform(self, table: pa.Table, tally: Tally | None = None) -> pa.Table:
        outputs = self.work.run(table, tally)
        made = to_table(outputs)
        return pa.table([*made.columns, *(table[name] for name in self._keep)], [*outputs, *self._keep])


def write_parquet(path: Path, tables: Iterable[pa.Table], no_rows: pa.Table) -> None:
    """Each table becomes a row group. Without any, the file has the columns of `no_rows`."""
    rest = iter(tables)
    first = next(rest, no_rows)
    schema = first.schema
    with pq.ParquetWriter(path, schema, write_page_checksum=True, **_encodings(schema)) as writer:
        for table in chain([first], rest):
            writer.write_table(table if table.schema == schema else table.cast(schema))


def _encodings(schema: pa.Schema) -> dict[str, object]:
    """Differences pack ids about as well as Snappy does, in a fraction of the time. Every current reader has them."""
    leaves = {}
    for field in schema:
        path, kind = field.name, field.type
        while is_list(kind):
            if pa.types.is_fixed_size_list(kind) and not kind.list_size:
                raise not_a_column(field.name, "has a width of 0, which Parquet cannot hold")
            path, kind = f"{path}.list.element", kind.value_type
        leaves[path] = kind
    integers = [path for path, kind in leaves.items() if pa.types.is_integer(kind)]
    return {
        "column_encoding": dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        "compression": {path: "none" if path in integers else "snappy" for path in leaves},
        "use_dictionary": [path for path, kind in leaves.items() if not pa.types.is_primitive(kind)],
        "write_statistics": [name for name in schema.names if name in leaves],
        "write_batch_size": 1 << 16,
    }
