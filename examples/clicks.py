"""Click logs to a model's input in one request, for one user and 200 candidates: python examples/clicks.py [URL]

The logs are made up, in the shape of Criteo's: 13 counts and 26 hex ids, both with gaps. The first few of each describe
the user, and are sent once. Every answer is checked against plain Python.
"""

import math
import random
import sys
from typing import Any

import numpy as np

import opserve
import opserve.functions as F
from opserve_client import Client, Index

COUNTS, IDS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
USER = [*COUNTS[:3], *IDS[:5]]
CANDIDATES, BUCKETS = 200, 100_000


def pipeline() -> dict[str, Any]:
    counts = [F.Log1p(F.Clip(F.FillMissing(opserve.column(name, "float32"), 0), min=0)) for name in COUNTS]
    ids = [F.VocabularyLookup({"blob": name}, opserve.column(name, "string"), padding=True) for name in IDS]
    cross = F.Cross(ids[0], ids[-1], buckets=BUCKETS)
    return opserve.Pipeline.of(dense=F.Stack(*counts, axis=1), ids=F.Stack(*ids, axis=1), cross=cross).definition


def keras_cross(*ids: int) -> int:
    """HashedCrossing, for integers."""
    factor, state = 0xC6A4A7935BD1E995, 0xDECAFCAFFE

    def stirred(number: int) -> int:
        number = number * factor % 2**64
        return number ^ number >> 47

    for each in ids:
        state = stirred(stirred(state ^ factor ^ stirred(each) * factor % 2**64))
    return state % BUCKETS


def plain(row: dict[str, Any], vocabularies: dict[str, list[str]]) -> tuple[list[float], list[int], int]:
    dense = [float(np.float32(math.log1p(max(row[name] or 0, 0)))) for name in COUNTS]
    ids = [
        2 + keys.index(row[name]) if row[name] in keys else int(row[name] is not None)
        for name, keys in vocabularies.items()
    ]
    return dense, ids, keras_cross(ids[0], ids[-1])


def main(url: str = "http://127.0.0.1:8000") -> None:
    chance = random.Random(0)
    keys = {name: [f"{chance.getrandbits(32):08x}" for _ in range(60)] for name in IDS}
    vocabularies = {name: each[:50] for name, each in keys.items()}
    possible: dict[str, list[Any]] = {name: list(range(-1, 60)) for name in COUNTS} | dict(keys)
    columns = {
        name: [
            None if chance.random() < 0.2 else chance.choice(values) for _ in range(1 if name in USER else CANDIDATES)
        ]
        for name, values in possible.items()
    }
    with Client(url) as client:
        session = client.session("clicks")
        for name, known in vocabularies.items():
            session.put(name, Index(np.array(known), frozen=True))
        session.put_pipeline("features", pipeline())
        features = session.run_pipeline("features", columns)
    rows = [{name: values[n % len(values)] for name, values in columns.items()} for n in range(CANDIDATES)]
    answers = zip(*(features[name].tolist() for name in ("dense", "ids", "cross")), strict=True)
    if list(answers) != [plain(row, vocabularies) for row in rows]:
        sys.exit("MISMATCH: the features differ from the plain computation.")
    print({name: array.shape for name, array in features.items()}, "equal the plain computation")


if __name__ == "__main__":
    main(*sys.argv[1:])
