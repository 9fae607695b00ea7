"""The library on the frames and columns of pandas, polars and Arrow."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import opserve
from tests.app.routes.test_columns import RANK, RECORDS, TAGS
from tests.app.routes.test_pipelines import step
from tests.servers import ROOT

ODD = 2**53 + 1
BLOBS = {"tags": TAGS}
RANKED = {"user_id": [1, -1, 2], "filled": [20, 30, 30], "padded": [[2, 0, 0], [0, 0, 0], [1, 0, 0]]}
FRAMES = {
    "table": pa.Table.from_pylist,
    "batch": pa.RecordBatch.from_pylist,
    "pandas": lambda records: pd.DataFrame(records).assign(other=object()),
    "polars": lambda records: pl.DataFrame(records).with_columns(other=pl.Series([object()] * 3)),
}


def echo(dtype=None):
    """Gives its input as it was read."""
    inputs = {"x": {"dtype": dtype, "shape": [None]}} if dtype else ["x"]
    return opserve.Pipeline({"inputs": inputs, "steps": [step("IsMissing", {"x": "x"})], "outputs": ["x"]})


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_gives_arrays_or_a_frame_of_its_kind(kind):
    frame, rank = FRAMES[kind](RECORDS), opserve.Pipeline(RANK)
    assert {name: each.tolist() for name, each in rank(frame, blobs=BLOBS).items()} == RANKED
    result = rank.transform(frame, blobs=BLOBS)
    assert (type(result), pa.table(result).to_pydict()) == (type(frame), RANKED)
    chosen = rank.transform(frame, blobs=BLOBS, outputs=["tag_ids"])
    assert pa.table(chosen).to_pydict() == {"tag_ids": [[2, 0, 0], [], [1]]}


def test_any_source_of_arrow_is_a_frame():
    assert echo().transform(pa.table({"x": [1, 2]}).to_reader()) == pa.table({"x": [1, 2]})


@pytest.mark.parametrize("other", [[1, 2], np.arange(2), pd.Series([1]), pa.array([1]), pl.Series([1])])
def test_a_column_is_no_frame(other):
    with pytest.raises(TypeError, match="Inputs go by name"):
        echo()(other)


@pytest.mark.parametrize("make", [pa.array, lambda lists: pa.chunked_array([lists]), pl.Series, pd.Series])
def test_a_list_column_is_rows(make):
    assert opserve.run("PackSegments", data=make([[1, 2], None, [3]]))["packed"].tolist() == [[1, 2], [0, 0], [3, 0]]


@pytest.mark.parametrize(
    "keys",
    [
        pa.array(["a", None, "b"]).dictionary_encode(),
        pl.Series(["a", None, "b"]),
        pl.Series(["a", None, "b"], dtype=pl.Categorical),
        pl.Series(["a", None, "b"], dtype=pl.Enum(["b", "a"])),
        pd.Series(["a", np.nan, "b"]),
        pd.Series(["a", np.nan, "b"], dtype=object),
        pd.Categorical(["a", None, "b"]),
        pd.Index(["a", None, "b"]),
    ],
)
def test_a_missing_key_stays_missing(keys):
    assert opserve.run("MapLookup", map=TAGS, keys=keys)["values"].tolist() == [1, -1, 2]


def test_the_codes_of_a_category_are_indices():
    codes = pd.Series(["x", "y"], dtype="category").cat.codes
    assert opserve.run("Gather", data=[10, 20], indices=codes)["out"].tolist() == [10, 20]


def test_an_operator_takes_its_inputs_from_a_frame():
    frame = pl.DataFrame({"x": [1, 5], "values_0": [[1], [2]], "values_1": [[3], []], "note": ["a", "b"]})
    assert opserve.run("Less", frame, y=3)["out"].tolist() == [True, False]
    assert opserve.run("MergeIdLists", frame)["merged_values"].tolist() == [1, 3, 2]
    with pytest.raises(opserve.Invalid, match="given once"):
        opserve.run("Less", frame, x=1, y=3)


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "int64[pyarrow]", object, pd.CategoricalDtype([ODD])])
def test_an_id_beside_a_gap_is_exact_both_ways_and_the_index_is_kept(dtype):
    frame = pd.DataFrame({"x": pd.array([ODD, None], "Int64")}, index=["p", "p"]).astype(dtype).assign(y=0.5)
    result = echo().transform(frame)
    assert (result["x"].tolist(), result.index.tolist()) == ([ODD, pd.NA], ["p", "p"])


def test_ids_in_lists_with_gaps_are_exact():
    assert echo().transform(pd.DataFrame({"x": [[ODD, None]]}))["x"].tolist() == [[ODD, None]]


def test_nan_is_a_gap_unless_the_column_stays_float():
    frame = pd.DataFrame({"x": [7, None]})
    assert echo("int32")(frame)["x"].tolist() == [7, None]
    assert echo("string")(frame[1:])["x"].tolist() == [None]
    assert opserve.run("Less", x=frame["x"], y=9)["out"].tolist() == [True, False]


@pytest.mark.parametrize(
    "column", [pd.Series([ODD, None]), pd.Series([ODD, 0.5], dtype=object), pd.Series([1, "a"]), pd.Series([2**70])]
)
def test_a_column_that_may_not_be_exact_is_refused(column):
    with pytest.raises(opserve.Invalid, match=r"inputs\.x"):
        echo("int64")(x=column)


def test_a_result_in_pandas_has_ordinary_columns_that_can_be_changed():
    frame = pd.DataFrame({"x": [1, 2]}, index=[5, 3])
    result = echo().transform(frame)
    result.loc[3, "x"] = 9
    assert (result["x"].dtype, result["x"].tolist(), frame["x"].tolist()) == ("int64", [1, 9], [1, 2])


def test_outputs_that_are_no_frame_change_no_table():
    seen = opserve.Index("string")
    steps = [
        step("IndexGet", {"index": {"blob": "seen"}, "keys": "x"}, {"ids": "ids"}),
        step("Unique", {"data": "x"}, {"unique": "distinct"}),
    ]
    pipeline = opserve.Pipeline({"inputs": ["x"], "steps": steps, "outputs": ["ids", "distinct"]})
    frame = pd.DataFrame({"x": ["a", "a"]}, index=[7, 8])
    with pytest.raises(opserve.Invalid, match="has 1 rows"):
        pipeline.transform(frame, blobs={"seen": seen})
    assert len(seen) == 0
    assert pipeline.transform(frame, blobs={"seen": seen}, outputs=["distinct"]).to_dict() == {"distinct": {0: "a"}}
    assert len(seen) == 1


def test_maps_and_indices_convert_to_and_from_arrow():
    sizes = opserve.Map.from_arrow(pd.DataFrame({"key": ["S", "M"], "value": [1, 2], "note": 0.5}, index=[4, 2]))
    assert (len(sizes), sizes.to_arrow()) == (2, pa.table({"key": ["S", "M"], "value": [1, 2]}))
    assert opserve.run("MapLookup", map=sizes, keys=["M"])["values"].tolist() == [2]
    index = opserve.Index.from_arrow(opserve.Index.of(np.array([5, 3]), 9, frozen=True).to_arrow())
    assert (index.to_arrow().to_pydict(), index.frozen, index.max_elements) == ({"key": [5, 3]}, True, 9)
    with pytest.raises(opserve.Invalid, match='needs the column "value"'):
        opserve.Map.from_arrow(index.to_arrow())


def test_pyarrow_is_loaded_only_when_it_is_needed():
    script = """
import sys, opserve, app.main
opserve.run("Less", x=[1], y=2)
print(sorted({"pyarrow", "pandas", "polars"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True, timeout=60) == "[]\n"


def test_a_column_of_python_objects_keeps_every_value_or_is_refused():
    top = pd.Series([2**64 - 1, None, 1], dtype=object)
    assert opserve.run("FillMissing", x=top, value=0)["out"].tolist() == [2**64 - 1, 0, 1]
    with pytest.raises(opserve.Invalid, match="no one type"):
        opserve.run("IsMissing", x=pd.Series([1, np.float16(0.5)], dtype=object))
