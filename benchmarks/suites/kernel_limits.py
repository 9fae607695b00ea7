"""The kernel goals that need no Caffe2: uneven inputs, string keys, and the engine's own time."""

from collections.abc import Callable, Mapping
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.bench import Bench, Contender, check, timed
from benchmarks.inprocess import plan_of, run_operator, run_plan
from benchmarks.results import OURS, Score, figures_of, speedup, times
from benchmarks.workloads import Work
from ops.kernels.arrays import Array
from ops.pipeline.plan import Plan
from ops.tables.tables import Map
from ops.values.columns import Lengths
from ops.values.strings import Strings

_PATTERNS: dict[str, Callable[[Array], Array]] = {
    "sequential keys": lambda ranks: ranks,
    "multiples of 2^32": lambda ranks: ranks << 32,
}


def _against_even(
    bench: Bench, name: str, count: int, make: Callable[[Any], Contender], even: Any, uneven: Any
) -> None:
    if bench.wants(name):
        figures = figures_of(bench.alternate({"uneven": make(uneven), "even": make(even)}, 9), 1e9 / count)
        bench.add("Uneven inputs", name, "ns an element", figures, times(figures, "uneven", "even", at_most=3))


def _checked(operator: str, work: Work) -> float:
    seconds, outputs = run_operator(operator, work.inputs)
    check(outputs[0].export() if isinstance(outputs[0], Map) else outputs, work.expected, operator)
    return seconds


def _uneven(bench: Bench) -> None:
    batch, size, count = bench.size(4096), bench.size(1_000_000), bench.size(100_000)
    even, skewed = np.full(batch, 20, np.int32), np.ones(batch, np.int32)
    skewed[batch // 2] += 19 * batch
    ranks = np.arange(size)

    def merge(lengths: Array) -> Contender:
        work = workloads.merge([lengths] * 4)
        return lambda _: _checked("MergeIdLists", work)

    def build(keys_of: Callable[[Array], Array]) -> Contender:
        work = Work({"keys": keys_of(ranks), "values": ranks}, [keys_of(ranks), ranks])
        return lambda _: _checked("KeyValueToMap", work)

    def look_up(keys_of: Callable[[Array], Array]) -> Contender:
        built = Map.of(keys_of(ranks), ranks)

        def turn(number: int) -> float:
            asked = np.random.default_rng(number).integers(size, size=count)
            return _checked("MapLookup", Work({"map": built, "keys": keys_of(asked)}, [asked, asked >= 0]))

        return turn

    _against_even(bench, "MergeIdLists, one huge row", 80 * batch, merge, even, skewed)
    for pattern, keys_of in _PATTERNS.items():
        _against_even(bench, f"KeyValueToMap, {pattern}", size, build, workloads.ids_of, keys_of)
        _against_even(bench, f"MapLookup, {pattern}", count, look_up, workloads.ids_of, keys_of)


def _strings(bench: Bench, name: str) -> None:
    size, count = bench.size(1_000_000), bench.size(100_000)

    def words(ids: Array) -> list[str]:
        """New objects each time, as a request's are: their hashes are not yet known."""
        return [f"item-{key:x}" for key in ids.tolist()]

    keys, values = workloads.pairs(size).values()
    built, plain = Map.of(Strings.of(words(keys)), values), dict(zip(words(keys), values.tolist(), strict=True))

    def ours(number: int) -> float:
        inputs, expected = workloads.lookup(number, size, count)
        return _checked("MapLookup", Work({"map": built, "keys": np.array(words(inputs["keys"]), object)}, expected))

    def comprehension(number: int) -> float:
        inputs, expected = workloads.lookup(number, size, count)
        seconds, found = timed(lambda asked: [plain.get(key, -1) for key in asked], words(inputs["keys"]))
        check([found], expected[:1], "The dict")
        return seconds

    figures = figures_of(bench.alternate({OURS: ours, "dict": comprehension}, 9), 1e9 / count)
    bench.add("Beside a dict comprehension", name, "ns a key", figures, speedup(figures, ["dict"], 1))


def _kernels_alone(plan: Plan, values: dict[Any, Any]) -> Callable[[], float]:
    """The operators' own functions, called on operands that are ready."""
    calls = []
    for step in plan.steps:
        operands = [
            Lengths(values[step.sources[name]], name) if declared.cuts is not None else values[step.sources[name]]
            for name, declared, _ in step.binding.inputs
        ]
        calls.append(partial(step.binding.operator.kernel, *step.binding.grouped(operands), **step.args))
        results = calls[-1]()
        values.update(zip(step.targets, results if isinstance(results, tuple) else [results], strict=True))
    return lambda: timed(lambda: [call() for call in calls])[0]


def _features() -> tuple[Mapping[str, Any], Work, dict[str, Map]]:
    keys, values = workloads.pairs(100).values()
    work = workloads.features(0, 2, 2, dict(zip(keys.tolist(), values.tolist(), strict=True)))
    return workloads.FEATURES, work, {"vocab": Map.of(keys, values)}


def _chain() -> tuple[Mapping[str, Any], Work, dict[str, Map]]:
    steps = [workloads.step("Not", {"x": f"x{number}"}, {"out": f"x{number + 1}"}) for number in range(40)]
    flags = np.array([True, False])
    return {"inputs": ["x0"], "steps": steps, "outputs": ["x40"]}, Work({"x0": flags}, [flags]), {}


def _engine(case: Callable[[], tuple[Mapping[str, Any], Work, dict[str, Map]]], bench: Bench, name: str) -> None:
    pipeline, work, blobs = case()
    plan = plan_of(pipeline)
    inputs: dict[Any, Any] = {key: blobs[blob.name] for key, blob in plan.blobs.items()} | work.inputs

    def whole() -> float:
        seconds, outputs = run_plan(plan, work.inputs, blobs=blobs)
        check(outputs, work.expected, name)
        return seconds

    def typical(measure: Callable[[], float]) -> Contender:
        return lambda _: median(measure() for _ in range(200))

    contenders = {"whole step": typical(whole), "its kernel": typical(_kernels_alone(plan, inputs))}
    figures = figures_of(bench.alternate(contenders, 9), 1e6 / len(plan.steps))
    engine = figures["whole step"].median - figures["its kernel"].median
    bench.add("The engine", name, "µs a step", figures, Score(engine, " µs in the engine", at_most=1.5))


def run(bench: Bench) -> None:
    _uneven(bench)
    cases: dict[str, Callable[[Bench, str], None]] = {
        "MapLookup, string keys": _strings,
        "Engine time, 40 elementwise steps": partial(_engine, _chain),
        "Engine time, six steps on lists of two rows": partial(_engine, _features),
    }
    for name, case in cases.items():
        if bench.wants(name):
            case(bench, name)
