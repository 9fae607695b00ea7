"""Where a pass over the data runs. Here that is this machine's cores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from opserve._offline.report import Seen
from opserve._offline.sources import Part
from opserve._offline.summing import Summing
from opserve._offline.threads import in_order
from opserve._offline.writing import Transforming, write_parquet

Advance = Callable[[int], object]


class Workers(Protocol):
    """`advance` is given the size of the parts, or of the batches, as they are done."""

    def summarise(self, summing: Summing, parts: Sequence[Part], advance: Advance) -> None: ...

    def write(self, transforming: Transforming, parts: Sequence[Part], path: Path, advance: Advance) -> Seen: ...


@dataclass
class Threads:
    # By default, one for each core.
    count: int | None = None

    def summarise(self, summing: Summing, parts: Sequence[Part], advance: Advance) -> None:
        for size in in_order(map(summing.batches_of, parts), summing.add, self.count):
            advance(size)

    def write(self, transforming: Transforming, parts: Sequence[Part], path: Path, advance: Advance) -> Seen:
        seen = Seen()

        def tables() -> Iterator[pa.Table]:
            for done in in_order(map(transforming.batches_of, parts), transforming, self.count):
                yield done.table
                seen.add(done.seen)
                advance(done.size)

        write_parquet(path, tables(), transforming.no_rows)
        return seen
