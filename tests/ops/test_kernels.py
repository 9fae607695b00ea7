"""Seeded property tests: each kernel against a plain model, and against its own shape rule."""

import random

import numpy as np
import pytest

from ops.errors import Invalid
from ops.pipeline.inference import infer_steps
from ops.pipeline.plan import plan_call
from ops.pipeline.run import Blobs, Run
from ops.tables.tables import Map
from ops.values.foreign import PlainRows, adopt, release
from ops.values.operands import BlobRef, Table, spec_of
from ops.values.spec import ShapeLimits, fits_shape
from tests.operators import OPERATORS
from tests.ops import encoding_models, map_models, tensor_models  # noqa: F401  (they add their cases)
from tests.ops.models import CASES, joined

LIMITS = ShapeLimits(32, 2**30)


def apply(name, inputs, args=None):
    """Run an operator with all its checks, holding each result to the shape that the rule promised."""
    operator = OPERATORS[name]
    plan = plan_call(operator, tuple(inputs), operator.read_arguments(args or {}))
    operands = {key: adopt(value, key) for key, value in inputs.items()}
    promised = infer_steps(plan, {}, operands)[0].outputs
    stored = {key: BlobRef(key, None, key) for key, value in inputs.items() if isinstance(value, Table)}
    outputs = Run(plan, operands | stored, LIMITS, blobs=Blobs(plan, lambda blob: inputs[blob.name])).outputs()
    results = [outputs.get(output) for output in operator.outputs]
    for result, spec in zip(results, promised, strict=True):
        assert (result is None) == (spec is None)
        if spec:
            actual = spec_of(result)
            assert actual.with_shape(spec.shape) == spec
            assert fits_shape(actual.shape, spec.shape)
            assert not isinstance(result, np.ndarray) or result.flags.c_contiguous
    return list(map(release, results))


@pytest.mark.parametrize("name", sorted(CASES))
def test_kernel_agrees_with_its_model(name):
    for seed in range(120):
        inputs, args, expected = CASES[name](random.Random(f"{name} {seed}"), name)
        if expected is None:
            with pytest.raises(Invalid):
                apply(name, inputs, args)
            continue
        untouched = {key: value.copy() for key, value in inputs.items() if isinstance(value, np.ndarray)}
        for result, wanted in zip(apply(name, inputs, args), expected, strict=True):
            if result is None:
                assert wanted is None, seed
            elif isinstance(result, Map):
                assert list(zip(*map(release, result.export()), strict=True)) == list(wanted.items()), seed
            elif isinstance(result, PlainRows) and result.values.dtype.kind == "f":
                assert result.lengths.tolist() == list(map(len, wanted)), seed
                np.testing.assert_array_equal(result.values.ravel(), np.ravel(joined(wanted)), err_msg=str(seed))
            elif isinstance(result, np.ndarray) and result.dtype.kind == "f":
                np.testing.assert_allclose(result.ravel(), np.ravel(wanted), rtol=1e-6, err_msg=str(seed))
            else:
                assert result.tolist() == wanted, seed
        for key, before in untouched.items():
            assert repr(inputs[key].tolist()) == repr(before.tolist())


def test_rows_of_every_length_are_sorted():
    generator, lengths = np.random.default_rng(0), np.arange(300).repeat(9)
    values = generator.integers(-(2**63), 2**63, lengths.sum())
    _, merged = apply("MergeIdLists", {"lengths_0": lengths, "values_0": values})
    assert merged.tolist() == [x for row in np.split(values, lengths.cumsum()[:-1]) for x in sorted(row.tolist())]


def test_every_float16_is_pooled_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    (pooled,) = apply("LengthsSum", {"data": halves, "lengths": np.ones(2**16, np.int32)})
    np.testing.assert_array_equal(pooled, halves.astype(np.float32))


def test_rows_that_span_conversion_blocks_are_summed_whole():
    data, lengths = np.full((400_000, 2), 3, np.int8), np.array([0, 100_000, 0, 299_999, 1])
    assert apply("LengthsSum", {"data": data, "lengths": lengths})[0][:, 1].tolist() == [0, 300_000, 0, 899_997, 3]


def test_an_integer_sum_may_pass_the_edge_and_come_back():
    inputs = {"data": np.array([2**63 - 1, 5, -6, 2**63 - 1, 2**63 - 1]), "lengths": np.array([3, 2])}
    assert apply("LengthsMean", inputs)[0].tolist() == [(2**63 - 2) / 3, 2.0**63]
    assert apply("LengthsSum", {"data": inputs["data"][:3], "lengths": np.array([3])})[0].tolist() == [2**63 - 2]
    with pytest.raises(Invalid, match="row 1"):
        apply("LengthsSum", inputs)


@pytest.mark.parametrize(
    ("value", "source", "target"),
    [
        (2.0**63, "float64", "int64"),
        (2.0**31, "float32", "int32"),
        (1e39, "float64", "float32"),
        (65520, "int32", "float16"),
    ],
)
def test_cast_refuses_the_first_value_past_the_edge(value, source, target):
    with pytest.raises(Invalid) as refusal:
        apply("Cast", {"x": np.array([1, value], source)}, {"to": target, "overflow": "wrap"})
    assert refusal.value.field == "inputs.x[1]"


def test_huge_weights_cannot_hide_an_overflow():
    inputs = {"data": [2**62], "weights": [2**62 + 4, -(2**62)], "indices": [0, 0], "lengths": [2]}
    with pytest.raises(Invalid, match="does not fit"):
        apply("SparseLengthsWeightedSum", {name: np.array(data) for name, data in inputs.items()})


def test_strings_that_each_meet_many_others():
    words = [f"{number * 7 % 30}\0"[: number % 4] for number in range(40)]
    (less,) = apply("Less", {"x": np.array(words, object)[:, None], "y": np.array(words, object)})
    assert less.tolist() == [[x < y for y in words] for x in words]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_come_back_from_their_strings(dtype):
    numbers = np.random.default_rng(0).integers(0, 256, 40_000, np.uint8).view(dtype)
    for chosen in (numbers, numbers[np.isfinite(numbers)]):
        (strings,) = apply("Cast", {"x": chosen}, {"to": "string"})
        assert repr(apply("Cast", {"x": strings}, {"to": dtype})[0].tolist()) == repr(chosen.tolist())


@pytest.mark.parametrize("to", ["int64", "float32", "bool"])
@pytest.mark.parametrize(
    "string", ["", " 1", "1_0", "0x10", "1,5", "1e999", "1e", "--1", "\u0661", "nan(1)", "1" * 5000]
)
def test_cast_refuses_a_string_that_spells_no_such_value(string, to):
    with pytest.raises(Invalid) as refusal:
        apply("Cast", {"x": np.array(["1", string], object)}, {"to": to})
    assert refusal.value.field == "inputs.x[1]"


@pytest.mark.parametrize("shape", [(5, 300), (5, 300, 3)])
def test_a_matrix_adds_up_to_the_bits_that_its_rows_do(shape):
    x = np.random.default_rng(0).normal(size=shape)
    rows = PlainRows(np.full(5, 300), x.reshape(1500, *shape[2:]))
    assert (
        apply("ReduceSum", {"x": x}, {"axis": 1})[0].tolist()
        == apply("ReduceSum", {"x": rows}, {"axis": 1})[0].tolist()
    )
