"""ONNX's node tests, from the onnx package, wherever an operator means the same here."""

import warnings
from functools import cache, reduce

import numpy as np
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.helper import get_attribute_value

import opserve


class Differs(Exception):
    """The case asks for something that has another meaning here, or none."""


def require(same):
    if not same:
        raise Differs


def run(name, args=None, **inputs):
    return list(opserve.run(name, inputs, args=args).values())


def numbered(inputs):
    return {f"x_{number}": each for number, each in enumerate(inputs)}


def binary(name, *inputs, fmod=0):
    # ONNX lets dtypes mix in Pow, and its integer Div and its fmod round towards zero.
    require(len({each.dtype for each in inputs}) == 1 and not fmod and (name != "Div" or inputs[0].dtype.kind == "f"))
    return [reduce(lambda x, y: run(name, x=x, y=y)[0], inputs)]


def unary(name, x, **attributes):
    require(not attributes)
    return run(name, x=x)


def clip(name, x, low=None, high=None):
    require(low is None or high is None or low <= high)
    return run(name, {"min": low, "max": high}, x=x)


def reshape(name, x, shape, allowzero=0):
    require(allowzero or 0 not in shape)
    return run(name, {"shape": shape}, x=x)


def take_slice(name, x, starts, stops, axes=None, steps=None):
    for n, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        args = {
            "start": start,
            "stop": stop,
            "axis": n if axes is None else axes[n],
            "step": 1 if steps is None else steps[n],
        }
        (x,) = run(name, args, x=x)
    return [x]


def reduction(name, x, axes=(), keepdims=1, noop_with_empty_axes=0):
    require(not noop_with_empty_axes and len(axes) < 2 and (x.size or name == "ReduceSum"))
    return run(name, {"axis": axes[0] if len(axes) else None, "keepdims": keepdims}, x=x)


def top_k(name, x, k, axis=-1, largest=1, sorted=1):
    require(axis % x.ndim == x.ndim - 1)
    return run(name, {"k": k[0], "largest": largest}, x=x)


def string_split(name, x, delimiter=b"", maxsplit=None):
    require(delimiter and maxsplit is None and x.ndim == 1)
    (rows,) = run(name, {"separator": delimiter.decode()}, x=x)
    return [run("PackSegments", data=rows)[0], rows.lengths.astype(np.int64)]


def unique(name, x, sorted=1, axis=None):
    require(sorted and axis is None and x.dtype.kind in "fi")
    distinct, remapping, counts = run(name, {"return_counts": True}, data=x)
    return [distinct, None, remapping.astype(np.int64), counts]


ADAPTERS = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max", "MatMul"], binary),
    **dict.fromkeys(["Neg", "Abs", "Log", "Exp", "Sqrt", "Floor", "Ceil", "Round", "Sigmoid", "Shape"], unary),
    **dict.fromkeys(["ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax"], reduction),
    "Clip": clip,
    "Concat": lambda name, *inputs, axis: run(name, {"axis": axis}, **numbered(inputs)),
    "Reshape": reshape,
    "Transpose": lambda name, x, perm=(): run(name, {"axes": list(perm)}, x=x),
    "Slice": take_slice,
    "TopK": top_k,
    "GatherElements": lambda name, data, at, axis=0: run(
        name, {"axis": axis, "negative": "wrap"}, data=data, indices=at
    ),
    "StringSplit": string_split,
    "StringConcat": lambda name, *inputs: run("StringJoin", **numbered(inputs)),
    "Unique": unique,
}


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if case.model and len(case.model.graph.node) == 1]


@pytest.mark.parametrize("name", ADAPTERS)
def test_node_cases(name):
    compared = 0
    for case in cases():
        (node,) = case.model.graph.node
        if node.op_type != name:
            continue
        ((inputs, expected),) = case.data_sets
        given = iter(inputs)
        operands = [np.asarray(next(given)) if each else None for each in node.input]
        try:
            results = ADAPTERS[name](
                name, *operands, **{each.name: get_attribute_value(each) for each in node.attribute}
            )
        except Differs:
            continue
        compared += 1
        for result, wanted in zip(results, map(np.asarray, expected), strict=True):
            if result is None:
                continue
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), case.name
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(result, wanted, rtol=case.rtol, atol=case.atol, err_msg=case.name)
            else:
                assert result.tolist() == wanted.tolist(), case.name
    assert compared
