"""A compiled plan answers as its steps would one by one, and in about as much memory."""

import tracemalloc

import numpy as np
import pytest

from ops.pipeline.account import Meter
from ops.pipeline.plan import Planner
from ops.pipeline.run import Blobs, Run
from ops.tables.tables import Index, Map
from ops.values.columns import Rows
from ops.values.foreign import release
from ops.values.operands import BlobRef
from ops.values.spec import ShapeLimits
from ops.values.strings import Strings
from schemas.forms.elements import Elements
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


def test_like_steps_take_literal_keys_of_either_sign():
    keys = [1, 2**64 - 1, -1]
    table = Map.of(np.array(keys[:2], np.uint64), np.array([5, 6]))
    steps = [("MapLookup", {"map": table, "keys": Elements([key], "keys")}, {"values": str(key)}) for key in keys]
    assert list(lists_of(outputs_of(plan_of([], steps), {})).values()) == [[5], [6], [-1]]


@pytest.mark.parametrize(
    "make", [lambda: Strings.of(["a" * 2**17] * 2), lambda: np.zeros(16384)], ids=["long strings", "long columns"]
)
def test_many_steps_on_the_same_columns_do_not_copy_them_all_at_once(make):
    steps = [("IsMissing", {"x": "xy"[number % 2]}, {"out": f"v{number}"}) for number in range(600)]
    assert peak_of(plan_of(["x", "y"], steps), {"x": make(), "y": make()}) < 48 * MEGABYTE


def test_columns_that_have_grown_since_compiling_are_not_stacked():
    steps = [("IndexStore", {"index": blob("index")}, {"items": "keys"})]
    steps += [("IsMissing", {"x": "keys"}, {"out": f"v{number}"}) for number in range(50)]
    plan, small, large = plan_of([], steps), Index.of(np.arange(2)), Index.of(np.arange(200_000))
    outputs_of(plan, {}, {"index": small})
    assert peak_of(plan, {}, {"index": large}) < 24 * MEGABYTE


def test_chosen_outputs_skip_look_ups_in_an_index_that_the_pipeline_holds():
    index = Index.of(np.array([7, 8]), frozen=True)
    steps = [("IndexGet", {"index": index, "keys": name}, {"ids": f"{name}_id"}) for name in "xy"]
    assert lists_of(outputs_of(plan_of(["x", "y"], steps).selecting(["x_id"]), {"x": np.array([8])})) == {"x_id": [2]}


class Tally(Meter):
    worked = reserved = 0

    def check_work(self, size):
        self.worked = size

    def reserve(self, size):
        self.reserved += size


def tally_of_equal(items, per_row):
    """For two rows that share the items."""
    plan, tally = plan_of(["x", "y"], [("Equal", {"x": "x", "y": "y"}, {"out": "out"})]), Tally()
    rows = Rows.checked(np.array([1, len(items) - 1]), items, "")
    Run(plan, {"x": rows, "y": per_row}, ShapeLimits(32, 2**30), tally).outputs()
    return tally


def test_a_value_for_each_row_is_charged_for_each_item_that_it_meets():
    assert tally_of_equal(np.zeros((1000, 1)), np.zeros((2, 1, 1000))).reserved >= 8 * 1000 * 1000
    texts = Strings.of(["", "a" * 10_000]).reshape(2, 1, 1)
    assert tally_of_equal(Strings.of([""] * 2000).reshape(1000, 2), texts).worked >= 999 * 10_000
