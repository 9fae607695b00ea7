"""In process, on one core. opserve's time is the engine's, with every check. TensorFlow's is that of its kernel, called
eagerly on tensors made beforehand, and polars-hash's that of one expression on a frame made beforehand. Short strings
have 8 bytes, mixed ones 1 to 40, and long ones 200. Each round repeats a small input, so calls find their code in the
cache. opserve's answer must equal each peer's.
"""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks import workloads
from benchmarks.bench import Bench, Contender, check
from benchmarks.inprocess import plan_of, run_plan
from benchmarks.results import OURS, figures_of, speedup
from benchmarks.worker import Worker
from benchmarks.workloads import step
from ops.kernels.arrays import Array
from ops.values.foreign import PlainRows, adopt

_TENSORFLOW, _POLARS, _SKLEARN = "TensorFlow", "polars-hash", "scikit-learn"
_GOALS = {_TENSORFLOW: 3, _POLARS: 1, _SKLEARN: None}
_BYTES = {"short strings": (8, 8), "mixed strings": (1, 40), "long strings": (200, 200)}
_BUCKETS, _SALT = 1_000_003, [133, 137]
_SIZES = (200, 200_000)


class Case(NamedTuple):
    title: str
    steps: list[Any]
    # What each input holds.
    columns: Sequence[str]
    # For each peer, the arguments of its `prepare`.
    peers: Mapping[str, tuple[Any, ...]]
    # The mean length of a row, for inputs that are lists.
    row_length: int = 0


def _cases() -> list[Case]:
    out, one, two = {"out": "out"}, {"x": "x_0"}, {"x_0": "x_0", "x_1": "x_1"}
    plain, salted = [step("Hash", one, out, buckets=_BUCKETS)], [step("Hash", one, out, buckets=_BUCKETS, salt=_SALT)]
    murmur = [step("Hash", one, out, like="sklearn.murmurhash3_32")]
    xxhash = [step("HashColumns", {"x_0": "x_0"}, out, like="spark.xxhash64")]
    crossing = [step("Cross", two, out, buckets=_BUCKETS)]
    ragged = [step("Cross", two, out, buckets=_BUCKETS, like="tf.ragged.cross_hashed")]
    hasher = [
        step("Hash", one, {"out": "ids", "signs": "signs"}, like="sklearn.FeatureHasher", return_signs=True),
        step("SparseMultiHot", {"ids": "ids", "weights": "signs"}, {"indices": "i", "values": "v"}, counts=True),
    ]
    cases = [Case("FeatureHasher", hasher, ["short strings"], {_SKLEARN: ("feature hasher",)}, 20)]
    for kind in (*_BYTES, "integers"):
        farmhash = {_POLARS: ("polars buckets", _BUCKETS)} if kind in _BYTES else {}
        cases += [
            Case("Hashing", plain, [kind], {_TENSORFLOW: ("hashing", _BUCKETS)} | farmhash),
            Case("Salted Hashing", salted, [kind], {_TENSORFLOW: ("hashing", _BUCKETS, _SALT)}),
            Case("HashedCrossing", crossing, [kind] * 2, {_TENSORFLOW: ("crossing", _BUCKETS)}),
            Case("Cross of lists", ragged, [kind] * 2, {_TENSORFLOW: ("ragged crossing", _BUCKETS)}, 4),
        ]
    for kind in _BYTES:
        cases += [
            Case("MurmurHash3", murmur, [kind], {_POLARS: ("polars", "murmur32", {"seed": 0}, "int32")}),
            Case("xxhash64", xxhash, [kind], {_POLARS: ("polars", "xxhash64", {"seed": 42}, "int64")}),
        ]
    return sorted(cases, key=lambda case: case.title)


def _column(kind: str, count: int, row_length: int, random: np.random.Generator) -> Array | PlainRows:
    if kind == "integers":
        values = workloads.ids_of(random.integers(2**30, size=count), 40)
    else:
        lengths = random.integers(*_BYTES[kind], size=count, endpoint=True)
        text = random.integers(ord("a"), ord("z"), lengths.sum(), np.uint8).tobytes().decode()
        ends = lengths.cumsum()
        values = np.array([text[start:end] for start, end in zip(ends - lengths, ends, strict=True)], object)
    if not row_length:
        return values
    rows = count // row_length
    return PlainRows(random.multinomial(count, np.full(rows, 1 / rows)).astype(np.int32), values)


def _parts(value: Array | PlainRows) -> list[Array]:
    return [value.lengths, value.values] if isinstance(value, PlainRows) else [value]


def _compare(bench: Bench, worker: Worker | None, name: str, case: Case, count: int) -> None:
    random, repeats = np.random.default_rng(0), max(20_000 // count, 1)
    columns = [_column(kind, count, case.row_length, random) for kind in case.columns]
    inputs = {f"x_{number}": adopt(column, "x") for number, column in enumerate(columns)}
    plan = plan_of({"inputs": list(inputs), "steps": case.steps, "outputs": list(case.steps[-1]["outputs"].values())})
    answer = [part for output in run_plan(plan, inputs)[1] for part in _parts(output)]
    contenders: dict[str, Contender] = {OURS: lambda _: sum(run_plan(plan, inputs)[0] for _ in range(repeats))}
    if worker:
        sent = [_parts(column) if case.row_length else column for column in columns]
        for peer, arguments in case.peers.items():
            worker.call("prepare", peer, sent, *arguments)
            check(answer, worker.call("answer", peer), f"{name} beside {peer}")
            contenders[peer] = partial(lambda peer, _: worker.timed("run", peer, repeats)[0], peer)
    figures = figures_of(bench.alternate(contenders, 15), 1e9 / count / repeats)
    for peer in case.peers:
        both = {who: figures[who] for who in (OURS, peer) if who in figures}
        bench.add(f"Beside {peer}", name, "ns an element", both, speedup(both, [peer], _GOALS[peer]))


def run(bench: Bench) -> None:
    variables = {"POLARS_MAX_THREADS": "1", "TF_CPP_MIN_LOG_LEVEL": "2"}
    worker = cache(lambda: Worker(bench, "frameworks", "frameworks_peer", variables) if bench.peers else None)
    for case in _cases():
        for count in (_SIZES[0], bench.size(_SIZES[1])):
            if bench.wants(name := f"{case.title}, {count:,} {case.columns[0]}"):
                _compare(bench, worker(), name, case, count)
