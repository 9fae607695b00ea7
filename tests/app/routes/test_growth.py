"""A small request for a vast result is refused before anything is allocated."""

import pytest

from tests.calls import call, ok, refused

COLUMN, ROW = [[1]] * 60_000, [1] * 60_000
WORDS = {"dtype": "string", "data": ["a"] * 60_000}


@pytest.mark.parametrize(
    ("op", "inputs", "args"),
    [
        ("Mul", {"x": COLUMN, "y": ROW}, {}),
        ("Concat", {"x_0": COLUMN, "x_1": [ROW]}, {"axis": 1}),
        ("Concat", {"x_0": {"rows": [[]] * 60_000}, "x_1": {"rows": [ROW]}}, {"axis": 1}),
        ("MatMul", {"x": COLUMN, "y": [ROW]}, {}),
        ("MatMul", {"x": {"shape": [2**40, 0], "data": []}, "y": []}, {}),
        ("Reshape", {"x": []}, {"shape": [2**40, 2**40, 0]}),
        ("GatherElements", {"data": COLUMN, "indices": [[0] * 60_000]}, {}),
        ("Gather", {"data": [ROW], "indices": {"rows": [[0] * 60_000]}}, {}),
        ("StringJoin", {"x_0": WORDS, "x_1": "b" * 2**20}, {}),
        ("StringJoin", {"x_0": {"rows": [WORDS["data"]]}, "x_1": "b" * 2**20}, {}),
    ],
)
def test_a_vast_result_is_refused(http, op, inputs, args):
    assert refused(call(http, op, inputs, args=args), 413)["code"] == "too_large"


def test_empty_matrices_cost_nothing_however_many(http):
    inputs = {"x": {"shape": [11_000, 1, 0, 0], "data": []}, "y": {"shape": [11_000, 0, 0], "data": []}}
    assert ok(call(http, "MatMul", inputs))["outputs"]["out"]["shape"] == [11_000, 11_000, 0, 0]
