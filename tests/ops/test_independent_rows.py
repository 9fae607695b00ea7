"""Where an operator says that its rows are independent, a row has the same bits alone as in a large batch."""

import itertools
import random

import numpy as np
import pytest

from ops.errors import Invalid
from ops.pipeline.independence import dependent_steps
from ops.pipeline.plan import plan_call
from ops.values.foreign import PlainRows, adopt
from ops.values.operands import spec_of
from tests.operators import OPERATORS
from tests.ops.test_kernels import CASES, apply

COPIES = 23


def roughened(value, generator):
    """Floats whose sums depend on their order, and whose functions round."""
    if isinstance(value, PlainRows):
        return PlainRows(value.lengths, roughened(value.values, generator))
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    with np.errstate(all="ignore"):
        return np.asanyarray(value * np.exp(generator.normal(size=value.shape))).astype(value.dtype)


def end_to_end(values):
    if isinstance(values[0], PlainRows):
        return PlainRows(end_to_end([each.lengths for each in values]), end_to_end([each.values for each in values]))
    return (np.ma.concatenate if any(map(np.ma.isMaskedArray, values)) else np.concatenate)(values)


def first_row(value):
    return PlainRows(value.lengths[:1], value.values[: value.lengths[0]]) if isinstance(value, PlainRows) else value[:1]


def bits(value):
    """All NaNs count as one, and -0 differs from 0."""
    return repr(value.tolist())


def columns_of(name, inputs, args):
    """The most inputs that the engine would let come a batch at a time."""
    operator = OPERATORS[name]
    plan = plan_call(operator, tuple(inputs), operator.read_arguments(args))
    roots = {key: spec_of(adopt(value, key)) for key, value in inputs.items()}
    batched = [key for key, spec in roots.items() if spec.kind in ("tensor", "rows") and spec.shape]
    for count in range(len(batched), 0, -1):
        for columns in itertools.combinations(batched, count):
            try:
                if not dependent_steps(plan, roots, columns):
                    yield columns
            except Invalid:
                continue


def compare(name, inputs, args, columns, seed):
    generator = np.random.default_rng(seed)
    shared = {key: roughened(value, generator) for key, value in inputs.items()}
    parts = [{key: roughened(inputs[key], generator) for key in columns} for _ in range(COPIES)]
    has_flat_items = any(key.startswith(("lengths", "other_lengths", "mask")) for key in inputs)
    if len({len(inputs[key]) for key in columns}) == 1 and len(inputs[columns[0]]) and not has_flat_items:
        parts[1::2] = [{key: first_row(value) for key, value in part.items()} for part in parts[1::2]]
    alone = [apply(name, shared | part, args) for part in parts]
    together = apply(name, shared | {key: end_to_end([part[key] for part in parts]) for key in columns}, args)
    for results, whole in zip(zip(*alone, strict=True), together, strict=True):
        assert whole is None or bits(end_to_end(results)) == bits(whole), (seed, columns)


INDEPENDENT = [
    name
    for name, operator in OPERATORS.items()
    if operator.independent_rows and not operator.learns and name != "SplitRows"
]


@pytest.mark.parametrize("name", INDEPENDENT)
def test_a_row_has_the_same_bits_alone_and_in_a_batch(name):
    compared = 0
    for seed in range(200):
        inputs, args, expected = CASES[name](random.Random(f"{name} rows {seed}"), name)
        if expected is None or (name == "IndexGet" and not inputs["index"].frozen):
            continue
        if name == "PackSegments":
            args["max_length"] = 3
        for columns in columns_of(name, inputs, args):
            try:
                compare(name, inputs, args, columns, seed)
            except Invalid:
                # Such as a lone first axis of 1, which no longer broadcasts in a batch.
                continue
            compared += 1
            break
        if compared == 15:
            return
    pytest.fail(f"Only {compared} cases could be compared.")


@pytest.mark.parametrize(
    ("name", "shapes", "args"),
    [
        ("Add", {"x": [3], "y": [3, 1]}, {}),
        ("Unique", {"data": [3]}, {}),
        ("ReduceSum", {"x": [3, 2]}, {"axis": 0}),
        ("ReduceMax", {"x": [3, 2]}, {}),
        ("TopK", {"x": [3]}, {"k": 1}),
        ("Concat", {"x_0": [3], "x_1": [3]}, {}),
        ("Stack", {"x_0": [3], "x_1": [3]}, {}),
        ("Transpose", {"x": [3, 3]}, {}),
        ("Reshape", {"x": [4]}, {"shape": [-1, 2]}),
        ("Slice", {"x": [3]}, {"start": 1}),
        ("Shape", {"x": [3]}, {}),
        ("MatMul", {"x": [3, 3], "y": [3, 3]}, {}),
        ("Gather", {"data": [3], "indices": [3]}, {}),
        ("GatherElements", {"data": [3, 1], "indices": [3, 1]}, {"axis": 0}),
        ("SparseLengthsSum", {"data": [3], "indices": [3], "lengths": [3]}, {}),
        ("PackSegments", {"lengths": [3], "data": [3]}, {}),
        ("LengthsToRanges", {"lengths": [3]}, {}),
    ],
)
def test_steps_that_mix_rows_are_found(name, shapes, args):
    plan = plan_call(OPERATORS[name], tuple(shapes), OPERATORS[name].read_arguments(args))
    roots = {key: spec_of(np.zeros(shape, np.int64)) for key, shape in shapes.items()}
    assert dependent_steps(plan, roots, list(shapes)) == plan.steps
