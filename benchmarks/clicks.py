"""The click workload: made-up logs with the shape of Criteo's, and their transform."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import opserve
import opserve.functions as F

COUNTS = [f"I{number}" for number in range(1, 14)]
_DISTINCT = "1460 583 1000000 220000 305 24 12517 633 3 93145 5683 830000 3194 27 14992 540000 10 5652 2173 4 700000"
IDS = {f"C{n}": int(size) for n, size in enumerate(f"{_DISTINCT} 18 15 286181 105 142572".split(), 1)}
MIN_COUNT = 5
_SHARES_MISSING = (0, 0, 0.04, 0.2, 0.45)


def write_logs(path: Path, rows: int) -> None:
    """A label, 13 counts, and 26 ids of eight hex digits whose frequencies follow Zipf's law."""
    random = np.random.default_rng(0)
    columns = {"label": pa.array(random.binomial(1, 0.25, rows).astype(np.int8))}
    for number, name in enumerate([*COUNTS, *IDS]):
        missing = random.random(rows) < _SHARES_MISSING[number % len(_SHARES_MISSING)]
        if name in IDS:
            keys = pa.array(map("{:08x}".format, random.choice(1 << 32, IDS[name], replace=False).tolist()))
            chances = np.arange(1, len(keys) + 1) ** -1.1
            columns[name] = keys.take(pa.array(random.choice(len(keys), rows, p=chances / chances.sum()), mask=missing))
        else:
            columns[name] = pa.array(random.lognormal(2, 1.5, rows).astype(int).astype(np.float32) - 1, mask=missing)
    pq.write_table(pa.table(columns), path, row_group_size=1 << 17)


@cache
def unfitted() -> Any:
    counts = (F.Clip(F.FillMissing(opserve.column(name, "float32"), 0), min=0) for name in COUNTS)
    dense = F.Stack(*(F.Standardize(F.Log1p(each)) for each in counts), axis=1)
    ids = F.Stack(*(F.Categorify(opserve.column(name, "string"), min_count=MIN_COUNT) for name in IDS), axis=1)
    return opserve.Pipeline.of(dense=dense, ids=ids)
