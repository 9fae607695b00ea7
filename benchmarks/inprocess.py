"""opserve's engine without HTTP: the path that a request takes between decoding and encoding."""

from collections.abc import Mapping
from typing import Any

from app.serving.tuning import tune_process
from app.settings import Settings
from benchmarks.bench import timed
from ops.kernels.jit import warm_kernels
from ops.loading import load_registry
from ops.pipeline.plan import Plan, plan_call
from ops.pipeline.run import Blobs, Run
from ops.values.foreign import adopt, release
from ops.values.operands import BlobRef, Table
from schemas.forms.pipelines import read_pipeline

LIMITS = Settings.model_validate({}).limits
OPERATORS = load_registry()
warm_kernels()
tune_process()


def plan_of(pipeline: Mapping[str, Any]) -> Plan:
    return read_pipeline(pipeline, "", OPERATORS, LIMITS)


def run_plan(plan: Plan, inputs: Mapping[str, Any], blobs: Mapping[str, Any] = {}) -> tuple[float, list[Any]]:
    """Give the seconds taken, checks included, and the outputs. Strings are converted off the clock."""
    given = {name: adopt(value, name) for name, value in inputs.items()}
    stored = Blobs(plan, lambda blob: blobs[blob.name])
    seconds, outputs = timed(lambda: Run(plan, given, LIMITS.results, blobs=stored).outputs())
    return seconds, list(map(release, outputs.values()))


def run_operator(name: str, inputs: Mapping[str, Any], args: Mapping[str, Any] = {}) -> tuple[float, list[Any]]:
    """A map or an index stands as a stored blob does."""
    operator = OPERATORS[name]
    stored = {name: BlobRef(name, None, name) for name, value in inputs.items() if isinstance(value, Table)}
    return run_plan(plan_call(operator, tuple(inputs), operator.read_arguments(args)), {**inputs, **stored}, inputs)
