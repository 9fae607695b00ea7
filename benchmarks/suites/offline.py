"""Made-up click logs with the shape of Criteo's: 2M rows of 13 counts and 26 hex ids, both with gaps. The transform
fills, clips, takes log1p of and standardizes the counts, numbers the ids that come five times or more, and stacks each
kind into a matrix. Every contender has all the cores and a process of its own, and is timed there, after start-up; the
rows for the commands include it. DuckDB makes only the vocabularies. polars looks ids up through an Enum, and does not
sync its output to the disk, which opserve does.
"""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import clicks
from benchmarks.bench import ALL_CORES, Bench, Contender, check, pinned, timed
from benchmarks.results import OURS, Figure, Score, figures_of, speedup
from benchmarks.worker import Worker
from opserve._offline.transforming import ToParquet
from opserve._offline.work import Work

TABLE = "Beside polars and DuckDB"
_POLARS, _DUCKDB = "polars", "DuckDB"
# Of the answers, every so many rows are compared.
_STEP = 101
_ROUNDS = 5


@cache
def _fitted(logs: Path) -> Any:
    return clicks.unfitted().fit(logs)


@cache
def _frame(logs: Path, kind: str) -> Any:
    import polars as pl

    return pl.read_parquet(logs) if kind == _POLARS else pq.read_table(logs)


def _sample(frame: Any) -> list[Any]:
    table = pa.table(frame)
    return [
        each.combine_chunks().flatten().to_numpy() for each in table.take(list(range(0, len(table), _STEP))).columns
    ]


def _fit(logs: Path) -> tuple[float, list[Any]]:
    seconds, fitted = timed(clicks.unfitted().fit, logs)
    indices = (step["inputs"].get("index") for step in fitted.definition["steps"])
    return seconds, [index.export()[0].to_numpy() for index in indices if index is not None]


def _transform(logs: Path, kind: str) -> tuple[float, list[Any]]:
    seconds, result = timed(_fitted(logs).transform, _frame(logs, kind))
    return seconds, _sample(result)


def _write(logs: Path, target: Path) -> float:
    recipe = _fitted(logs)._recipe
    return timed(ToParquet().write, Work(recipe, recipe.plan.outputs, {}, {}), [str(logs)], target)[0]


class Offline:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.folder = bench, bench.folder()
        self.logs, self.target = self.folder / "logs.parquet", self.folder / "out.parquet"
        # A new interpreter, with none of a server's tuning.
        self._process = bench.cleanup.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
        self.ours(clicks.write_logs, self.logs, bench.size(2_000_000))
        self._vocabularies, self._answer = self.ours(_fit, self.logs)[1], self.ours(_transform, self.logs, "Arrow")[1]
        if bench.peers:
            self.peer = Worker(bench, "offline", "offline_peer")
            self.peer.call("prepare", str(self.logs), clicks.COUNTS, list(clicks.IDS), clicks.MIN_COUNT)
            self.peer.call("fit_polars")
            self.peer.call("plan_transform")

    def ours(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._process.submit(function, *arguments).result()

    def compare(self, name: str, ours: Contender, peers: dict[str, tuple[Contender, float]]) -> None:
        if self.bench.wants(name):
            contenders = {peer: contender for peer, (contender, _) in peers.items() if self.bench.peers}
            figures = figures_of(self.bench.alternate({OURS: ours, **contenders}, _ROUNDS))
            for peer, (_, goal) in peers.items():
                both = {who: figures[who] for who in (OURS, peer) if who in figures}
                self.bench.add(
                    TABLE, name + f", beside {peer}" * (len(peers) > 1), "s", both, speedup(both, [peer], goal)
                )

    def our_fit(self, _: int) -> float:
        seconds, vocabularies = self.ours(_fit, self.logs)
        check(vocabularies, self._vocabularies, "fit")
        return float(seconds)

    def their_fit(self, peer: str, _: int) -> float:
        seconds = self.peer.timed(f"fit_{peer}")[0]
        check(self.peer.call("vocabularies", peer), self._vocabularies, f"{peer}'s fit")
        return seconds

    def our_transform(self, kind: str, _: int) -> float:
        seconds, answer = self.ours(_transform, self.logs, kind)
        check(answer, self._answer, "transform")
        return float(seconds)

    def their_transform(self, _: int) -> float:
        seconds = self.peer.timed("transform")[0]
        check(self.peer.call("take_result", _STEP), self._answer, "polars's transform")
        return seconds

    def written(self, seconds: float) -> float:
        check(_sample(pq.read_table(self.target)), self._answer, "The Parquet file")
        self.target.unlink()
        return seconds

    def command(self, *arguments: Any) -> tuple[float, float]:
        """Its seconds, and its peak memory in MiB."""

        def run() -> float:
            command = [sys.executable, "-m", "opserve", *arguments]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            peak = 0
            # The kernel's own figure for a child starts from that of its parent.
            while process.poll() is None:
                peak = max(
                    [peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()))]
                )
                time.sleep(0.01)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
            return peak / 1024

        return timed(run)

    def commands(self) -> None:
        document, bundle = self.folder / "clicks.json", self.folder / "clicks.opserve"
        document.write_text(json.dumps(clicks.unfitted().definition))
        for copies in (1, 10):
            logs, rows = [self.logs] * copies, copies * self.bench.size(2_000_000)
            for name, arguments in (
                ("fit", [document, *logs, "-o", bundle]),
                ("transform", [bundle, *logs, "-o", self.target]),
            ):
                seconds, peak = self.command(name, *arguments)
                score = Score(peak, " MiB", at_most=1024 if (name, copies) == ("transform", 10) else None)
                self.bench.add("The commands", f"opserve {name}, {rows:,} rows", "s", {OURS: Figure(seconds)}, score)


def run(bench: Bench) -> None:
    with pinned(ALL_CORES):
        rig = Offline(bench)
        fits = {_POLARS: (partial(rig.their_fit, "polars"), 2.0), _DUCKDB: (partial(rig.their_fit, "duckdb"), 1.0)}
        rig.compare("fit", rig.our_fit, dict(fits))
        for kind in ("Arrow", _POLARS):
            rig.compare(
                f"transform in memory, {kind}", partial(rig.our_transform, kind), {_POLARS: (rig.their_transform, 2)}
            )
        rig.compare(
            "Parquet to Parquet",
            lambda _: rig.written(rig.ours(_write, rig.logs, rig.target)),
            {_POLARS: (lambda _: rig.written(rig.peer.timed("write", str(rig.target))[0]), 1.25)},
        )
        if bench.wants("opserve fit", "opserve transform"):
            rig.commands()
