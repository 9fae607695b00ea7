"""In process, on one core. opserve's time is the engine's, with every check, beside the numpy calls that give the same
answer. So logarithms are taken in float64 on both sides, while numpy does not look for integer overflow. numpy's top k
is argpartition, then a sort of the k.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

import opserve
import opserve.functions as F
from benchmarks.bench import Bench, check, timed
from benchmarks.inprocess import plan_of, run_plan
from benchmarks.results import OURS, figures_of, speedup, times
from ops.kernels.arrays import Array

_NUMPY = "numpy"
_COUNT = 10_000


def _log1p(x: Array) -> Array:
    return np.asarray(np.log1p(x, dtype=np.float64), x.dtype)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x.astype(np.float64))), x.dtype)


# For each case: its dtype, the expression, and numpy's calls.
_ARITHMETIC: dict[str, tuple[str, Callable[..., Any], Callable[..., Any]]] = {
    "Add": ("float32", F.Add, np.add),
    "Add of integers": ("int64", F.Add, np.add),
    "Div": ("float64", F.Div, np.divide),
    "Mod": ("int64", F.Mod, np.remainder),
    "Pow": ("float64", F.Pow, np.float_power),
    "Log1p": ("float32", lambda x, y: F.Log1p(x), lambda x, y: _log1p(x)),
    "Sigmoid": ("float32", lambda x, y: F.Sigmoid(x), lambda x, y: _sigmoid(x)),
    "Clip, Log1p, Sub and Div": (
        "float32",
        lambda x, y: (F.Log1p(F.Clip(x, min=2)) - 1.5) / 0.5,
        lambda x, y: (_log1p(np.maximum(x, 2)) - 1.5) / 0.5,
    ),
}


def _top_k(x: Array, k: int) -> tuple[Array, Array]:
    best = np.argpartition(x, -k)[..., -k:]
    positions = np.take_along_axis(best, np.argsort(-np.take_along_axis(x, best, -1)), -1)
    return np.take_along_axis(x, positions, -1), positions


def _figures(
    bench: Bench, outputs: Mapping[str, Any], plain: Callable[..., Any], batches: list[dict[str, Array]]
) -> Any:
    """Several batches keep the processor from learning one's branches."""
    plan = plan_of(opserve.Pipeline.of(outputs).definition)
    given = [{name: batch[name] for name in plan.inputs} for batch in batches]
    expected = plain(*batches[0].values())
    check(run_plan(plan, given[0])[1], expected if isinstance(expected, tuple) else [expected], str(plan.outputs))
    contenders = {
        OURS: lambda _: sum(run_plan(plan, each)[0] for each in given),
        _NUMPY: lambda _: sum(timed(plain, *each.values())[0] for each in batches),
    }
    return figures_of(bench.alternate(contenders, 15), 1e6 / len(batches))


def run(bench: Bench) -> None:
    random = np.random.default_rng(0)
    for name, (dtype, expression, plain) in _ARITHMETIC.items():
        for count in (_COUNT, bench.size(100 * _COUNT)):
            if bench.wants(title := f"{name}, {count:,} {dtype}"):
                batch = {each: (random.random(count) * 9 + 1).astype(dtype) for each in "xy"}
                out = expression(opserve.column("x", dtype), opserve.column("y", dtype))
                figures = _figures(bench, {"out": out}, plain, [batch] * max(500_000 // count, 1))
                bench.add(
                    "Arithmetic", title, "µs", figures, times(figures, OURS, _NUMPY, 1.2 if count == _COUNT else None)
                )
    for rows, width, k in (
        (1, 200, 10),
        (1, 10_000, 10),
        (256, 200, 10),
        (256, 5000, 100),
        (1, bench.size(1_000_000), 100),
    ):
        if bench.wants(title := f"TopK, {k} of {width:,} in {rows} row{'s' * (rows > 1)}"):
            scores = (
                random.permutation(rows * width).astype(np.float32)
                for _ in range(min(2_000_000 // rows // width + 1, 100))
            )
            best = F.TopK(opserve.column("x", "float32", [None, width]), k=k)
            batches = [{"x": each.reshape(rows, width)} for each in scores]
            figures = _figures(bench, best._asdict(), partial(_top_k, k=k), batches)
            bench.add("TopK", title, "µs", figures, speedup(figures, [_NUMPY], 2))
