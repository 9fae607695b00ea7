"""Python expressions build the document that a user could have written, and refuse a mistake where it is made."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

import opserve.functions as F
from opserve import Invalid, Map, Pipeline, column
from tests.servers import ROOT


def test_the_document_is_plain_json():
    age = column("age", "float32")
    pipeline = Pipeline.of(scaled=F.Clip(age, max=90) / 10, adult=(age >= 18).named("is_adult"))
    assert json.loads(json.dumps(pipeline.definition)) == {
        "inputs": {"age": {"dtype": "float32", "shape": [None]}},
        "steps": [
            {"op": "Clip", "inputs": {"x": "age"}, "args": {"max": 90}, "outputs": {"out": "age.Clip"}},
            {"op": "Div", "inputs": {"x": "age.Clip", "y": 10}, "outputs": {"out": "scaled"}},
            {"op": "GreaterEqual", "inputs": {"x": "age", "y": 18}, "outputs": {"out": "is_adult"}},
        ],
        "outputs": {"scaled": "scaled", "adult": "is_adult"},
    }


def test_pythons_operators_are_numpys():
    def formulas(x, y):
        numbers = [x + y, 1 - x, np.array([2.0, 3.0]) * x, x / y, 7 // y, x % y, x**2, 2**y, -x, abs(x), x @ y]
        return [*numbers, x == y, x != 3, (x < y) & (x <= 3), ~(x > y) | (x <= 0), (x > 0) ^ (y > 0)]

    x, y = np.array([3.0, -4.0]), np.array([3.0, 2.0])
    outputs = {str(n): each for n, each in enumerate(formulas(column("x", "float64"), column("y", "float64")))}
    assert [each.tolist() for each in Pipeline.of(outputs)(x=x, y=y).values()] == [
        each.tolist() for each in formulas(x, y)
    ]


def test_lists_tables_text_and_several_outputs():
    tags, codes = column("tags", "string"), Map.of(np.array(["a", "b"], object), np.array([1, 2]))
    found = F.MapLookup(codes, F.StringSplit(F.FillMissing(tags, "b"), separator="|"))
    merged = F.MergeIdLists(found.values, found.values * 10)
    padded = F.PackSegments(merged.merged_values, lengths=merged.merged_lengths, max_length=3).packed
    pipeline = Pipeline.of(tags=padded, same=padded, raw=tags)
    outputs = {name: each.tolist() for name, each in pipeline(tags=["a|b", None]).items()}
    assert outputs == {"tags": [[1, 2, 10], [2, 20, 0]], "same": [[1, 2, 10], [2, 20, 0]], "raw": ["a|b", None]}
    assert pipeline(tags=["a"], outputs=["tags", "tags.MapLookup.values"])["tags"].tolist() == [[1, 10, 0]]


def test_a_long_chain_needs_no_recursion():
    assert Pipeline.of(y=sum([column("x", "int64")] * 1500))(x=[2])["y"].tolist() == [3000]


def test_an_operator_of_ones_own():
    declared = runpy.run_path(str(ROOT / "examples/counting.py"))
    (operator,) = (each for each in declared.values() if type(each).__name__ == "Operator")
    example = operator.examples[0]
    pipeline = Pipeline.of(y=F.call(operator, **example.inputs, **example.args))
    assert pipeline()["y"].tolist() == next(iter(example.gives.values()))


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda x, s: F.Log1p(s), Invalid, "got string"),
        (lambda x, s: x + column("n", "int64"), Invalid, "Cast"),
        (lambda x, s: F.Clip(x, minimum=0), Invalid, '"min"'),
        (lambda x, s: F.Clip(x, 0), TypeError, "by keyword"),
        (lambda x, s: F.Stack([x, x]), TypeError, r"unpack a list with \*"),
        (lambda x, s: F.Neg(F.TopK(x, k=1)), TypeError, "one of several outputs"),
        (lambda x, s: F.Stack(x, x, axis=2), Invalid, "no axis 2"),
        (lambda x, s: F.Categorify(x), Invalid, "got float32"),
        (lambda x, s: F.Lop1p(x), AttributeError, '"Log1p"'),
        (lambda x, s: 0 < x < 1, TypeError, "no value yet"),
        (lambda x, s: column("x", "flaot32"), Invalid, '"float32"'),
        (lambda x, s: Pipeline.of(a=-x, b=-column("x", "int64")), Invalid, "two types"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(mistake, error, cause):
    with pytest.raises(error, match=cause):
        mistake(column("x", "float32"), column("s", "string"))


def test_a_type_checker_knows_the_signatures(tmp_path):
    lines = [
        "import opserve, opserve.functions as F",
        "x = opserve.column('x', 'float32')",
        "opserve.Pipeline.of(y=F.Stack(F.TopK(x * 2 + 1, k=3).values, F.Impute(x, strategy='median'), axis=1))",
        "F.TopK(x)",
        "F.Impute(x, strategy='mode')",
        "F.TopK(x, k=1).value",
    ]
    (tmp_path / "user.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    assert [line.split(":")[1] for line in printed.splitlines() if ": error:" in line] == ["4", "5", "6"], printed


@pytest.mark.parametrize("width", [2, None])
def test_a_matrix_is_rows_where_a_step_needs_them(width):
    pipeline = Pipeline.of(y=F.LengthsSum(F.FillMissing(column("x", "int64", [None, width]), 0)))
    assert (
        pipeline(x=[[1, 2], [None, 4]])["y"].tolist() == pipeline(x=np.array([[1, 2], [0, 4]]))["y"].tolist() == [3, 4]
    )


def test_weights_come_as_lists_too():
    x, weights = column("x", "int64", [None, None]), column("w", "float64", [None, None])
    pipeline = Pipeline.of(mean=F.LengthsWeightedMean(x, weights), hot=F.MultiHot(x, None, size=4))
    outputs = pipeline(x={"rows": [[1, 3], []]}, w={"rows": [[3, 1], []]})
    assert (outputs["mean"].tolist(), outputs["hot"].tolist()) == ([1.5, 0], [[0, 1, 0, 1], [0] * 4])
