"""opserve's engine without HTTP: the path that a request takes between decoding and encoding."""

from collections.abc import Mapping
from typing import Any

import schemas.caffe2  # noqa: F401  Its kernels must be known before they are warmed.
from app import engine
from app.plan import Key, Plan, plan_call
from app.runtime import tune_process
from app.settings import Settings
from benchmarks.bench import timed
from ops.jit import warm_kernels
from ops.registry import OPERATORS
from schemas.documents import read_arguments

LIMITS = Settings.model_validate({}).limits
warm_kernels()
tune_process()


class Unmetered:
    """Stands where a request's share of the memory budget would."""

    def work(self, size: int) -> None: ...

    def reserve(self, size: int) -> None: ...


def run_plan(plan: Plan, inputs: Mapping[Any, Any], args: Mapping[str, Any]) -> tuple[float, list[Any]]:
    """Give the seconds taken, checks included, and the outputs."""
    values: dict[Key, Any] = dict(inputs)
    seconds, _ = timed(engine.run, plan, values, args, LIMITS.results, Unmetered())
    return seconds, [values[name] for name in plan.outputs if name in values]


def run_operator(name: str, inputs: Mapping[str, Any], args: Mapping[str, Any] = {}) -> tuple[float, list[Any]]:
    operator = OPERATORS[name]
    return run_plan(plan_call(operator, tuple(inputs)), inputs, read_arguments(operator, dict(args)))


def with_blob(plan: Plan, inputs: Mapping[str, Any], blob: object) -> dict[Any, Any]:
    """The values for a pipeline that uses one stored blob."""
    return dict.fromkeys(plan.blobs, blob) | dict(inputs.items())
