"""A stored pipeline run on records and on frames."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from opserve_client import Blob, Invalid, NotFound, Rows, Spec

BIG = 2**53 + 1
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]
FEATURES = {
    "inputs": ["genre", "history"],
    "steps": [
        {"op": "MapLookup", "inputs": {"map": Blob("genres"), "keys": "genre"}, "outputs": {"values": "genre_id"}},
        {"op": "Less", "inputs": {"x": "history", "y": 5}, "outputs": {"out": "is_old"}},
        {"op": "SplitRows", "inputs": {"rows": "history"}, "outputs": {"lengths": "n", "values": "ids"}},
    ],
    "outputs": ["genre_id", "is_old"],
}
COLUMNS = {"genre": ["jazz", None], "history": [[1, 9], []]}
EXPECTED = {"genre_id": [2, -1], "is_old": [[True, False], []]}


@pytest.fixture(autouse=True)
def pipelines(stored):
    stored.put("genres", {"noir": 1, "jazz": 2})
    stored.put_pipeline("features", FEATURES)
    stored.put_pipeline("echo", passing("x"))


def passing(*names):
    return {"inputs": names, "steps": [{"op": "Not", "inputs": {"x": True}, "outputs": {"out": "y"}}], "outputs": names}


def as_lists(outputs):
    return {name: value.tolist() for name, value in outputs.items()}


def as_columns(frame):
    return pa.table(frame).to_pydict()


@pytest.mark.parametrize("pipeline", ["features", FEATURES], ids=["stored", "ad hoc"])
def test_records(shop, pipeline):
    records = [{"genre": np.str_("jazz"), "history": np.array([1, 9])}, {"genre": pd.NA}]
    assert as_lists(shop.run_pipeline(pipeline, records=records)) == EXPECTED
    beside = shop.run_pipeline(pipeline, records=[{"genre": "jazz"}, {}], history=Rows([[1, 9], []]))
    assert as_lists(beside) == EXPECTED


def test_no_records_give_no_rows(stored):
    assert as_lists(stored.run_pipeline("features", records=[])) == {"genre_id": [], "is_old": []}


def test_an_unknown_member_is_refused(stored):
    with pytest.raises(Invalid) as caught:
        stored.run_pipeline("features", records=[{}, {"genra": "jazz"}])
    assert caught.value.field == "records[1].genra"


@pytest.mark.parametrize("pipeline", ["features", FEATURES], ids=["stored", "ad hoc"])
def test_outputs_come_from_any_step(shop, pipeline):
    assert as_lists(shop.run_pipeline(pipeline, history=Rows([[1, 9], []]), outputs=["n"])) == {"n": [2, 0]}


def test_inputs_may_be_named_records_and_outputs(stored):
    definition = passing("records", "outputs")
    by_keyword = stored.run_pipeline(definition, records=[1, 2], outputs=np.array(["a"]))
    assert as_lists(by_keyword) == {"records": [1, 2], "outputs": ["a"]}
    by_mapping = stored.run_pipeline(definition, {"records": [], "outputs": ["a"]}, outputs=["outputs"])
    assert as_lists(by_mapping) == {"outputs": ["a"]}


@pytest.mark.parametrize("kind", FRAMES)
def test_transform_gives_a_frame_of_the_same_kind(shop, kind):
    frame = kind(COLUMNS | {"label": [1, 0]})
    got = shop.transform("features", frame)
    assert (type(got), as_columns(got)) == (type(frame), EXPECTED)
    chosen = shop.transform("features", frame, outputs=["n", "genre_id"])
    assert list(as_columns(chosen).items()) == [("n", [2, 0]), ("genre_id", [2, -1])]
    assert as_columns(shop.transform("features", frame[:0])) == {"genre_id": [], "is_old": []}


def test_transform_needs_only_the_columns_that_the_outputs_do(stored):
    assert as_columns(stored.transform("features", pa.table({"genre": ["noir"]}), outputs=["genre_id"])) == {
        "genre_id": [1]
    }
    with pytest.raises(Invalid, match="history"):
        stored.transform("features", pa.table({"genre": ["noir"]}))


def test_transform_leaves_other_columns_alone(stored):
    odd = [object(), {1}]
    assert as_columns(stored.transform("features", pd.DataFrame(COLUMNS | {"odd": odd, 7: odd}))) == EXPECTED
    frame = pl.DataFrame(COLUMNS).with_columns(odd=pl.Series(odd, dtype=pl.Object))
    assert as_columns(stored.transform("features", frame)) == EXPECTED


def test_a_pandas_frame_keeps_its_index_and_may_be_changed(stored):
    got = stored.transform("features", pd.DataFrame(COLUMNS, index=["b", "a"]))
    got.loc["a", "genre_id"] = 0
    assert (got["genre_id"].dtype, got["genre_id"].to_dict()) == (np.int64, {"b": 2, "a": 0})


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.array([BIG, None]), [BIG, None]),
        (pd.array([2**64 - 1, None], "UInt64"), [2**64 - 1, None]),
        (pd.Categorical([BIG, None]), [BIG, None]),
        (pd.Categorical(["007", None]), ["007", None]),
        (pd.arrays.SparseArray([BIG, 0]), [BIG, 0]),
        (pd.arrays.SparseArray(np.array([BIG, np.nan], object), dtype=pd.SparseDtype(int, np.nan)), [BIG, None]),
        (pd.Series([BIG, np.nan], dtype=object), [BIG, None]),
        (pd.Series([2**63, None], dtype=object), [2**63, None]),
        (pd.Series(["007", np.nan], dtype=object), ["007", None]),
        (pd.Series([[BIG, None], None]), [[BIG, None], []]),
    ],
)
def test_no_id_changes_on_its_way_through_pandas(stored, column, expected):
    assert as_columns(stored.transform("echo", pd.DataFrame({"x": column}))) == {"x": expected}


@pytest.mark.parametrize(
    ("inputs", "is_missing"),
    [
        (["x"], False),
        ({"x": Spec(np.float32, (None,))}, False),
        ({"x": Spec("DOUBLE", (None,))}, False),
        ({"x": Spec(np.int64, (None,))}, True),
    ],
)
def test_nan_in_pandas_is_a_value_only_if_the_input_is_a_float(stored, inputs, is_missing):
    stored.put_pipeline("typed", passing("x") | {"inputs": inputs})
    got = stored.transform("typed", pd.DataFrame({"x": [7, np.nan]}))["x"]
    assert (got[0], got[1] is pd.NA, got.isna().tolist()) == (7, is_missing, [False, True])


def test_an_id_that_pandas_has_rounded_is_refused(stored):
    stored.put_pipeline("typed", passing("x") | {"inputs": {"x": Spec(np.int64, (None,))}})
    with pytest.raises(Invalid) as caught:
        stored.transform("typed", pd.DataFrame({"x": [BIG + 2, np.nan]}))
    assert caught.value.field == "inputs.x[0]"


@pytest.mark.parametrize(
    "column", [[BIG, 0.5], [np.int64(BIG), 0.5], [0.5, np.uint64(BIG)], [2**63, -1], [2**63, 0.5], ["7", 7], [object()]]
)
def test_a_column_that_would_change_is_refused(stored, column):
    with pytest.raises(Invalid) as caught:
        stored.transform("echo", pd.DataFrame({"x": pd.Series(column, dtype=object)}))
    assert caught.value.field == "inputs.x"


def test_mistakes_in_a_transform(stored):
    with pytest.raises(Invalid, match="Python objects"):
        stored.transform("echo", pl.DataFrame({"x": pl.Series([object()], dtype=pl.Object)}))
    with pytest.raises(Invalid, match="given once"):
        stored.transform("echo", pd.DataFrame([[1, 2]], columns=["x", "x"]))
    with pytest.raises(TypeError, match="got dict"):
        stored.transform("features", COLUMNS)
    with pytest.raises(TypeError, match="list of names"):
        stored.transform("features", pa.table(COLUMNS), outputs="n")
    with pytest.raises(NotFound):
        stored.transform("absent", pa.table(COLUMNS))


def test_transform_does_not_copy_a_large_column(shop):
    frame = pa.table({"x": np.arange(2_000_000)})
    shop.transform("echo", frame[:1])
    arrow_before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        got = shop.transform("echo", frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert got["x"].equals(frame["x"])
    assert peak + pa.total_allocated_bytes() - arrow_before < 1.25 * frame.nbytes


def test_only_transform_imports_a_frame_library(server, session):
    program = f"""
import sys
from opserve_client import Client
Client({server.url!r}).session({session!r}).run_pipeline("features", records=[{{"genre": None, "history": [1]}}])
print(sorted({{"pandas", "polars", "pyarrow"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_fraction_among_python_integers_is_not_cut_off(shop):
    with pytest.raises(Invalid, match="mixes integers"):
        shop.transform("echo", pd.DataFrame({"x": pd.Series([1, np.float16(0.5)], dtype=object)}))
