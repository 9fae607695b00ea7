"""A compiled plan answers as its steps would one by one, and in about as much memory."""

import tracemalloc

import numpy as np

from ops.pipeline.plan import Planner
from ops.pipeline.run import Blobs, Run
from ops.values.columns import Rows
from ops.values.foreign import release
from ops.values.operands import BlobRef
from ops.values.spec import ShapeLimits
from tests.operators import OPERATORS

MEGABYTE = 2**20


def plan_of(inputs, steps):
    """A step is its operator, its inputs and the names of its outputs, all of which the plan gives."""
    planner = Planner()
    for name in inputs:
        planner.add_input(name, None, "inputs")
    for number, (operator, given, named) in enumerate(steps):
        planner.add_step(OPERATORS[operator], given, {}, named, f"steps[{number}]")
    return planner.finish([name for *_, named in steps for name in named.values()], "outputs")


def outputs_of(plan, inputs, blobs=None):
    found = Blobs(plan, lambda reference: blobs[reference.name])
    return Run(plan, inputs, ShapeLimits(32, 2**30), blobs=found).outputs()


def lists_of(outputs):
    return {name: release(value).tolist() for name, value in outputs.items()}


def blob(name):
    return BlobRef(name, None, name)


def peak_of(plan, inputs, blobs=None):
    tracemalloc.start()
    try:
        outputs_of(plan, inputs, blobs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_parts_of_rows_are_not_mistaken_for_another_steps_blobs():
    steps = [
        ("LengthsSum", {"data": blob("rows")}, {"out": "sums"}),
        ("MakeRows", {"lengths": blob("lengths"), "values": blob("values")}, {"rows": "other"}),
    ]
    blobs = {
        "rows": Rows.checked(np.array([2, 1]), np.array([1, 2, 4]), ""),
        "lengths": np.array([1, 1], np.int32),
        "values": np.array([70, 80]),
    }
    assert lists_of(outputs_of(plan_of([], steps), {}, blobs)) == {"sums": [3, 4], "other": [[70], [80]]}
