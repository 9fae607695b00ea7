"""One suite's run: its options, its timing loop, and the rows that it gathers."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from benchmarks.environments import pins_of, python_of
from benchmarks.results import Figure, Row, Score

ALL_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = ALL_CORES[:1], ALL_CORES[1:2] or ALL_CORES

Result = TypeVar("Result")
# Given the round's number, does the work, checks the answer, and gives the measurement.
Contender = Callable[[int], float]


@dataclass
class Bench:
    quick: bool
    only: str
    peers: bool
    scratch: Path
    # Stops whatever the suite has started.
    cleanup: ExitStack
    rows: list[Row] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    def wants(self, *names: str) -> bool:
        return any(self.only.lower() in name.lower() for name in names)

    def size(self, count: int) -> int:
        return count // 20 if self.quick else count

    def folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))

    def python_of(self, peer: str) -> Path:
        self.versions[peer] = pins_of(peer)
        return python_of(peer)

    def alternate(
        self, contenders: Mapping[str, Contender], rounds: int, *, warm_up: bool = True
    ) -> dict[str, list[float]]:
        """Give every contender a turn in each round, and start each round with another."""
        names = list(contenders)
        samples: dict[str, list[float]] = {name: [] for name in names}
        gc.disable()
        try:
            for number in range(warm_up + (min(rounds, 2) if self.quick else rounds)):
                first = number % len(names)
                for name in names[first:] + names[:first]:
                    samples[name].append(contenders[name](number))
        finally:
            gc.enable()
        return {name: each[warm_up:] for name, each in samples.items()}

    def add(self, table: str, name: str, unit: str, figures: dict[str, Figure], score: Score | None = None) -> None:
        self.rows.append(Row(table, name, unit, figures, score))
        if sys.stderr.isatty():
            print(f"\033[K{name}", end="\r", file=sys.stderr)


def timed(call: Callable[..., Result], *arguments: Any, **options: Any) -> tuple[float, Result]:
    started = perf_counter()
    result = call(*arguments, **options)
    return perf_counter() - started, result


def check(got: Sequence[Any], expected: Sequence[Any], who: str) -> None:
    """Compare answers element by element. Shapes are left out, since MLServer changes them."""
    if len(got) != len(expected):
        raise AssertionError(f"{who} gave {len(got)} outputs, not {len(expected)}")
    for mine, right in zip(map(np.ravel, got), map(np.ravel, expected), strict=True):
        if mine.shape == right.shape and np.array_equal(mine, right):
            continue
        if right.dtype.kind != "f":
            raise AssertionError(f"{who} gave a wrong answer: {mine}, not {right}")
        # Sums may be taken in any order.
        np.testing.assert_allclose(mine.astype(right.dtype), right, rtol=1e-4, atol=1e-4, err_msg=who)


@contextmanager
def pinned(cores: Sequence[int]) -> Iterator[None]:
    """Keep this thread on some cores, with the threads and processes that it starts."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
