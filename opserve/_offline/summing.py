"""One pass of fitting: fill the summaries of the steps whose inputs can already be computed."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ops.errors import Refusal
from ops.summaries.summary import Summary
from ops.values.columns import Rows
from opserve._offline.report import Seen
from opserve._offline.sources import Part
from opserve._offline.work import Work
from schemas.files.base import Batch


class Feed(NamedTuple):
    """The number of a step that learns, the name of its input, and which summary that goes to."""

    step: int
    value: str
    summary: int


class Summing:
    """Threads may share it. A pickled copy of an empty one can be filled elsewhere, and merged."""

    def __init__(
        self, work: Work, types: Mapping[str, pa.DataType], feeds: Sequence[Feed], summaries: Sequence[Summary]
    ) -> None:
        self.work, self.feeds, self.summaries, self.seen = work, feeds, summaries, Seen()
        self._types = {name: types[name] for name in work.columns}
        self._locks = [threading.Lock() for _ in range(len(summaries) + 1)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Summing, (self.work, self._types, self.feeds, self.summaries)

    def batches_of(self, part: Part) -> Iterator[Batch]:
        return part.batches(self._types, coded=self._types)

    def add(self, batch: Batch) -> int:
        """Give the batch's size."""
        self.work.blaming(batch, self._add)
        seen = Seen.of(batch.table, self._types)
        with self._locks[-1]:
            self.seen.add(seen)
        return batch.size

    def _add(self, table: pa.Table) -> None:
        values = self.work.run(table)
        for feed in self.feeds:
            value = values[feed.value]
            try:
                with self._locks[feed.summary]:
                    self.summaries[feed.summary].add(value.values if isinstance(value, Rows) else value)
            except Refusal as refusal:
                raise self.work.recipe.plan.steps[feed.step].locate(refusal) from None

    def merge(self, summaries: Sequence[Summary], seen: Seen) -> None:
        for own, other in zip(self.summaries, summaries, strict=True):
            own.merge(other)
        self.seen.add(seen)
