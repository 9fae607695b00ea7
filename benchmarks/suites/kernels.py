"""In process, on one core. opserve's time is the engine's, with every check; Caffe2's is that of its C++ net alone,
with inputs fed beforehand and output buffers reused. Caffe2 has no look-up in a map, so MapLookup runs beside its
IndexGet. Look-ups get fresh keys in each round. The plain copy moves as many bytes as the operator must. A call follows
one of the other contender's, so it finds nothing in the cache, unless it is in a run of calls.
"""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.bench import Bench, Contender, check, timed
from benchmarks.caffe2 import CAFFE2, Caffe2, in_order
from benchmarks.inprocess import run_operator
from benchmarks.results import OURS, Figure, Score, figures_of, speedup, times
from benchmarks.suites import blob_protos, kernel_limits
from benchmarks.workloads import Work
from ops.kernels.arrays import Array, aligned_copy
from ops.tables.tables import Index, Map

TABLE = "Beside Caffe2"
_COPY = "plain copy"


class Kernels:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.caffe2 = cache(lambda: Caffe2(bench))

    def compare(self, name: str, goal: float | None, count: int, contenders: dict[str, Contender], rounds: int) -> None:
        if not self.bench.peers:
            del contenders[CAFFE2]
        figures = figures_of(self.bench.alternate(contenders, rounds, warm_up=rounds > 3), 1e9 / count)
        if copy := figures.pop(_COPY, None):
            both = {OURS: figures[OURS], _COPY: copy}
            self.bench.add("Beside a plain copy", name, "ns an element", both, times(both, OURS, _COPY))
        self.bench.add(TABLE, name, "ns an element", figures, speedup(figures, [CAFFE2], goal))

    def operator(
        self,
        name: str,
        goal: float,
        count: int,
        work: Callable[[int], Work],
        *,
        args: Mapping[str, Any] = {},
        resident: Callable[[], dict[str, Any]] = dict,
        copied_bytes: int = 0,
        in_a_run: bool = False,
    ) -> None:
        """`name` starts with the operator's. `resident` readies both sides' tables, and gives opserve's."""
        if not self.bench.wants(name):
            return
        operator, work, tables = name.partition(",")[0], lru_cache(1)(work), resident()

        def ours(number: int) -> float:
            inputs, expected = work(number)
            seconds, outputs = run_operator(operator, tables | inputs, args)
            check(outputs, expected, name)
            return seconds

        def theirs(number: int) -> float:
            inputs, expected = work(number)
            their_operator, their_tables = operator, list(tables)
            if operator == "MapLookup":
                their_operator, their_tables, expected = "IndexGet", ["index"], expected[:1]
            outputs = [f"out_{position}" for position in range(len(expected))]
            self.caffe2().call("feed", inputs)
            seconds = self.caffe2().run(their_operator, [*their_tables, *inputs], outputs, args)
            check(self.caffe2().call("fetch", outputs), expected, f"Caffe2's {name}")
            return seconds

        contenders: dict[str, Contender] = {OURS: ours, CAFFE2: theirs}
        if in_a_run:
            contenders = {who: partial(_after_another, each) for who, each in contenders.items()}
        if copied_bytes:
            source, target = np.ones((2, copied_bytes), np.uint8)
            contenders[_COPY] = lambda _: timed(np.copyto, target, source)[0]
        self.compare(name, goal, count, contenders, 15)

    def merging(self) -> None:
        for batch, mean, goal in ((4096, 20, 8), (256, 500, 3), (65536, 2, 3)):
            lengths = workloads.poisson_lengths(self.bench.size(batch), mean)
            work = _always(partial(workloads.merge, lengths))
            self.operator(f"MergeIdLists, {batch:,} rows of {mean}", goal, int(np.sum(lengths)), work)

    def maps(self, label: str, size: int, rounds: int) -> None:
        pairs = cache(partial(workloads.pairs, size))
        built = cache(lambda: Map.of(**pairs()))  # type: ignore[arg-type]

        def checked(seconds: float, columns: Any) -> float:
            check(in_order(*columns), list(pairs().values()), f"A map of {label}")
            return seconds

        def build(_: int) -> float:
            seconds, (made,) = run_operator("KeyValueToMap", pairs())
            return checked(seconds, made.export())

        their_exports: list[float] = []

        def their_build(_: int) -> float:
            # The export that checks each build is also the one that is timed, as both take seconds.
            seconds = self.caffe2().build_map(pairs())
            their_exports.append(checked(*self.caffe2().export_map()))
            return seconds

        if self.bench.wants(f"KeyValueToMap, {label}", f"MapToKeyValue, {label}"):
            self.compare(f"KeyValueToMap, {label}", 8, size, {OURS: build, CAFFE2: their_build}, rounds)
            exports: dict[str, Contender] = {
                OURS: lambda _: checked(*run_operator("MapToKeyValue", {"map": built()})),
                CAFFE2: their_exports.__getitem__,
            }
            self.compare(f"MapToKeyValue, {label}", 10, size, exports, rounds)
        if self.bench.wants(name := f"Bytes a pair, {label}"):
            held = built().memory_bytes / size
            self.bench.add("Memory", name, "bytes", {OURS: Figure(held)}, Score(held, " bytes", at_most=32))

        @cache
        def load_their_index() -> None:
            if self.bench.peers:
                self.caffe2().call("reset")
                self.caffe2().build_index(pairs()["keys"])

        def resident(kind: str) -> dict[str, Any]:
            load_their_index()
            return {kind: built() if kind == "map" else Index.of(pairs()["keys"])}

        count = self.bench.size(100_000)
        lookup = partial(workloads.lookup, size=size, count=count)

        def get(number: int) -> Work:
            inputs, expected = lookup(100 + number)
            return Work(inputs, expected[:1])

        self.operator(f"MapLookup, in {label}", 2, count, lookup, resident=partial(resident, "map"))
        self.operator(f"IndexGet, in {label}", 2, count, get, resident=partial(resident, "index"))

    def encoding(self) -> None:
        count, random = self.bench.size(1_000_000), np.random.default_rng(0)
        ids, numbers = workloads.ids_of(random.integers(count, size=count)), random.random(count, np.float32)
        boundaries = np.sort(random.random(100, np.float32))

        def unique() -> Work:
            distinct = np.array(sorted(set(ids.tolist())))
            return Work({"data": ids}, [distinct, np.searchsorted(distinct, ids)])

        buckets = _always(lambda: Work({"data": numbers}, [np.sum(boundaries[:, None] < numbers, axis=0)]))
        hashes = _always(lambda: Work({"indices": ids}, [_index_hash(ids, 7) % 1_000_003]))
        self.operator("Unique, 1M", 2, count, _always(unique))
        self.operator("Bucketize, 100 boundaries", 2, count, buckets, args={"boundaries": boundaries.tolist()})
        self.operator("IndexHash, 1M", 2, count, hashes, args={"seed": 7, "modulo": 1_000_003})

    def bound_by_memory(self) -> None:
        (lengths,) = workloads.poisson_lengths(self.bench.size(4096), 20, lists=1)
        count, width, rows = int(lengths.sum()), int(lengths.max()), self.bench.size(1_000_000)
        ids = workloads.ids_of(np.arange(count))
        packed = workloads.padded(workloads.split(lengths, ids), width)
        pack = Work({"lengths": lengths, "data": ids}, [packed])
        self.operator("PackSegments, int64 ids", 1, count, lambda _: pack, copied_bytes=packed.nbytes)
        self.operator("PackSegments, in a run of calls", 1, count, lambda _: pack, in_a_run=True)
        # Aligned, as the store keeps a tensor.
        table = cache(lambda: aligned_copy(np.random.default_rng(0).random((rows, 64), np.float32)))

        def resident() -> dict[str, Any]:
            if self.bench.peers:
                self.caffe2().call("feed", {"data": table()})
            return {"data": table()}

        # The answers come from a second table, so that working them out warms no contender's rows.
        model = cache(lambda: table().copy())

        def pool(number: int) -> Work:
            indices = np.random.default_rng(number).integers(rows, size=count)
            sums = [model()[row].sum(axis=0) for row in workloads.split(lengths, indices)]
            return Work({"indices": indices, "lengths": lengths}, [np.array(sums)])

        self.operator("SparseLengthsSum, 1M x 64 table", 1, count, pool, resident=resident, copied_bytes=count * 256)


def _after_another(contender: Contender, number: int) -> float:
    return [contender(number) for _ in range(3)][-1]


def _always(make: Callable[[], Work]) -> Callable[[int], Work]:
    once = cache(make)
    return lambda _: once()


def _index_hash(ids: Array, seed: int) -> Array:
    hashed = np.full(len(ids), seed * 0xDEADBEEF)
    for byte in ids.view(np.int8).reshape(-1, 8).T:
        hashed = hashed * 65537 + byte
    return hashed


def run(bench: Bench) -> None:
    kernels = Kernels(bench)
    kernels.merging()
    kernels.maps("1M", bench.size(1_000_000), rounds=7)
    kernels.maps("10M", bench.size(10_000_000), rounds=3)
    kernels.encoding()
    kernels.bound_by_memory()
    for name, count, contenders in blob_protos.cases(bench, kernels.caffe2):
        kernels.compare(name, 2, count, contenders, 5)
    if bench.peers and bench.wants(blob_protos.EXCHANGE):
        blob_protos.exchange(bench, kernels.caffe2())
    kernel_limits.run(bench)
