"""Transform a whole data set: files into Parquet, or a long frame in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from opserve._offline.report import Lookup, Progress, Seen, no_progress
from opserve._offline.sources import open_source, slices_of
from opserve._offline.threads import in_order
from opserve._offline.work import Work
from opserve._offline.workers import Threads, Workers
from opserve._offline.writing import Transforming
from opserve._saving import replacing, require_replaceable
from schemas.files.base import TextOptions


@dataclass
class ToParquet:
    """How to transform files."""

    keep: Sequence[str] = ()
    options: TextOptions | None = None
    workers: Workers = field(default_factory=Threads)
    progress: Progress = no_progress

    def write(self, work: Work, paths: Sequence[str], target: Path) -> Seen:
        work.plan.require_fitted()
        source = open_source(paths, work.plan, work.beside, self.keep, self.options)
        require_replaceable(target, source.paths)
        transforming = Transforming(work, source, self.keep)
        with replacing(target) as path:
            return self.workers.write(transforming, source.parts, path, self.progress("Transform", source.size))


def lookups_of(work: Work, seen: Seen) -> list[Lookup]:
    plan, lookups = work.plan, []
    for step in plan.steps:
        if step.binding.operator.misses:
            table, keys = (step.sources[step.binding.inputs[at].name] for at in (0, -1))
            given = work.blobs[plan.blobs[table].name] if table in plan.blobs else plan.literals.get(table)
            counts = seen.keys[str(step.place)], seen.unknown[str(step.place)]
            lookups.append(Lookup(plan.inputs_behind(keys), None if given is None else given.shape[0], *counts))
    return lookups


def on_all_cores(work: Work, table: pa.Table) -> pa.Table:
    source = slices_of(table)
    transforming = Transforming(work, source)
    tables = in_order(
        map(transforming.batches_of, source.parts), lambda batch: transforming.transform(batch.table), None
    )
    return pa.concat_tables(tables, promote_options="permissive")
