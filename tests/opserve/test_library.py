"""`opserve.run` and `opserve.Pipeline`."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opserve
from opserve import Invalid, Pipeline, TooLarge, _names
from tests.operators import OPERATORS

EXAMPLES = [
    pytest.param(name, example, id=f"{name}: {example.title}")
    for name, operator in OPERATORS.items()
    for example in operator.examples
    if not (example.after or example.save or operator.learns)
]


def step(op, inputs, outputs=None, **args):
    return {"op": op, "inputs": inputs, "outputs": outputs or {}, "args": args}


def test_the_public_names():
    assert {*_names.__all__, "create_app"} == set(opserve.__all__) == set(dir(opserve))


@pytest.mark.parametrize(("name", "example"), EXAMPLES)
def test_example(name, example):
    if example.fails:
        with pytest.raises(Invalid) as refusal:
            opserve.run(name, example.inputs, args=example.args)
        assert example.fails in refusal.value.detail
        return
    outputs = opserve.run(name, example.inputs, args=example.args)
    for output, wanted in example.gives.items():
        if isinstance(outputs[output], np.ndarray):
            np.testing.assert_array_equal(outputs[output], np.array(wanted, outputs[output].dtype), strict=True)


@pytest.mark.parametrize(
    ("name", "inputs", "field"),
    [
        ("LengthsSum", {"data": np.ones(3), "lengths": np.array([10**9])}, "inputs.lengths"),
        ("LengthsSum", {"data": np.ones(3), "lengths": np.array([4, -1])}, "inputs.lengths[1]"),
        ("Gather", {"data": np.ones(3), "indices": np.array([3])}, "inputs.indices[0]"),
        ("Not", {"x": np.array([1j])}, "inputs.x"),
        ("Unique", {"data": np.array(["a", 1], object)}, "inputs.data[1]"),
        ("Less", {"x": np.ones(3)}, "inputs.y"),
    ],
)
def test_bad_input_is_refused_before_any_kernel_sees_it(name, inputs, field):
    with pytest.raises(Invalid) as refusal:
        opserve.run(name, **inputs)
    assert (refusal.value.field, str(refusal.value).startswith(field)) == (field, True)


def test_a_result_that_could_never_fit_is_refused():
    with pytest.raises(TooLarge):
        opserve.run("PackSegments", lengths=[1], data=[1], args={"max_length": 2**50})


def test_arrays_of_any_layout_are_read_by_value():
    unaligned = np.frombuffer(b"\0" + np.array([3, 1, 2]).tobytes(), np.int64, offset=1)
    for values in (np.array([2, 9, 1, 9, 3])[::-2], np.array([3, 1, 2], ">i8"), unaligned):
        merged = opserve.run("MergeIdLists", lengths_0=np.array([3]), values_0=values)
        assert merged["merged_values"].tolist() == [1, 2, 3]
    assert opserve.run("Equal", x=np.array(["é", "b"]), y=np.str_("é"))["out"].tolist() == [True, False]
    assert opserve.run("Bucketize", data=np.float32(2), args={"boundaries": np.array([1.0, 3.0])})["out"] == 1


@pytest.mark.parametrize("keys", [[2**60, -5], ["a", "é"]])
def test_tables_and_pipelines_work_in_another_process(keys):
    table = opserve.run("KeyValueToMap", keys=keys, values=[7, 8])["map"]
    index = opserve.run("IndexCreate", args={"key_dtype": table.key_dtype, "max_elements": 3})["index"]
    opserve.run("IndexGet", index=index, keys=keys)
    opserve.run("IndexFreeze", index=index)
    steps = [
        step("MapLookup", {"map": table, "keys": "keys"}, {"values": "values"}),
        step("IndexGet", {"index": {"blob": "index"}, "keys": "keys"}, {"ids": "ids"}),
    ]
    pipeline = Pipeline({"inputs": ["keys"], "steps": steps, "outputs": ["values", "ids"]})
    program = """
import pickle, sys
pipeline, index, keys = pickle.load(sys.stdin.buffer)
outputs = pipeline(keys=keys, blobs={"index": index})
print([each.tolist() for each in outputs.values()], index.frozen, index.max_elements)
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps((pipeline, index, keys[::-1]))
    )
    assert printed == b"[[8, 7], [2, 1]] True 3\n"


def test_a_call_that_fails_changes_no_table():
    table = opserve.run("KeyValueToMap", keys=[1], values=[1])["map"]
    steps = [
        step("MapUpdate", {"map": "table", "keys": [1, 2], "values": [5, 6]}),
        step("Gather", {"data": [0], "indices": "pick"}),
    ]
    pipeline = Pipeline({"inputs": ["table", "pick"], "steps": steps})
    with pytest.raises(Invalid, match=r"steps\[1\]"):
        pipeline(table=table, pick=[1])
    assert opserve.run("MapLookup", map=table, keys=[1, 2])["values"].tolist() == [1, -1]
    pipeline(table=table, pick=[0])
    assert opserve.run("MapLookup", map=table, keys=[1, 2])["values"].tolist() == [5, 6]


def test_threads_that_grow_one_index_give_each_key_one_id():
    index, keys = opserve.run("IndexCreate")["index"], np.random.default_rng(0).integers(0, 50_000, (40, 5000))
    with ThreadPoolExecutor(4) as pool:
        ids = np.stack(list(pool.map(lambda batch: opserve.run("IndexGet", index=index, keys=batch)["ids"], keys)))
    assert np.array_equal(opserve.run("IndexStore", index=index)["items"][ids - 1], keys)


def test_a_pipeline_is_checked_when_it_is_made_and_asks_for_its_blobs():
    with pytest.raises(Invalid, match="Cast"):
        Pipeline(
            {"inputs": {"a": {"dtype": "int8", "shape": [None]}}, "steps": [step("Less", {"x": "a", "y": np.ones(1)})]}
        )
    with pytest.raises(Invalid, match='"vocab" in `blobs`'):
        Pipeline({"steps": [step("IsEmpty", {"x": {"blob": "vocab"}})]})()


def test_a_first_call_loads_only_the_kernels_that_it_needs():
    program = """
import opserve
from numba.core.dispatcher import Dispatcher
import gc
opserve.run("IndexHash", indices=[1], args={"modulo": 5})
print([each.__name__ for each in gc.get_objects() if isinstance(each, Dispatcher) and each.overloads])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "['_hash_ids']\n"
