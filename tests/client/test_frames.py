"""pandas, polars and Arrow data arrives exactly, gaps included, or is refused with its position."""

import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from opserve_client import Invalid, Map, Rows
from tests.client.echo import echo

BIG = 2**53 + 1
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]


def coded(indices, dictionary):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), dictionary)


def in_pandas(column):
    return pd.Series(column, dtype=pd.ArrowDtype(column.type))


def kind_of(value):
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


@pytest.mark.parametrize(
    ("sent", "dtype", "expected"),
    [
        (pd.Series([BIG, 1], dtype="Int64"), "int64", [BIG, 1]),
        (pd.Series([BIG, 1], dtype="category"), "int64", [BIG, 1]),
        (pd.Series([BIG, None], dtype="Int64").astype("category")[:1], "int64", [BIG]),
        (pd.Categorical(["y", "x"]), "object", ["y", "x"]),
        (pd.Categorical(["y", "x"]).codes, "int8", [1, 0]),
        (pd.Series(pd.arrays.SparseArray(np.array([BIG, 0], np.uint64))), "int64", [BIG, 0]),
        (pd.Index(["007", "7"]), "object", ["007", "7"]),
        (pd.MultiIndex.from_tuples([(BIG, 1)]), "int64", [[BIG, 1]]),
        (pd.DataFrame([[BIG, 1]], columns=["a", "a"]), "int64", [[BIG, 1]]),
        (pd.DataFrame({"a": pd.Categorical([BIG]), "b": pd.array([1], "Int8")}), "int64", [[BIG, 1]]),
        (pd.DataFrame({"point": [0.5], "print": [1.5]}, dtype="float32"), "float32", [[0.5, 1.5]]),
        (in_pandas(coded([1, 0], [1, BIG])), "int64", [BIG, 1]),
        (pl.Series([BIG], dtype=pl.UInt64), "int64", [BIG]),
        (pl.Series(["y", "x"], dtype=pl.Categorical), "object", ["y", "x"]),
        (pl.Series(["y", "x"], dtype=pl.Enum(["x", "y"])), "object", ["y", "x"]),
        (pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int16, 2))[1:], "int16", [[3, 4]]),
        (pl.Series([{"a": BIG, "b": 1}]), "int64", [[BIG, 1]]),
        (pa.chunked_array([coded([1], [1, BIG]), coded([1], [BIG, 2])]), "int64", [BIG, 2]),
        (pa.chunked_array([], pa.int32()), "int32", []),
        (coded([1], pa.array([None, BIG])), "int64", [BIG]),
        (coded([1, 0], pa.array(["x", "y"], pa.string_view())), "object", ["y", "x"]),
        (pa.array([None, True, False])[1:], "bool", [True, False]),
        (pa.array([[1, None], [3, 4]], pa.list_(pa.int16(), 2))[1:], "int16", [[3, 4]]),
        (pa.RunEndEncodedArray.from_arrays([2], [BIG]), "int64", [BIG, BIG]),
    ],
    ids=kind_of,
)
def test_a_column_keeps_its_values_and_dtype(stored, sent, dtype, expected):
    stored.put("x", sent)
    got = stored.get("x")
    assert (got.dtype, got.tolist()) == (dtype, expected)


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_nan_is_a_value(stored, column):
    stored.put("x", column(np.array([0.5, np.nan])))
    assert np.isnan(stored.get("x")).tolist() == [False, True]


@pytest.mark.parametrize(
    ("sent", "dtype", "expected"),
    [
        (coded([0, None, 1], ["hat", "sock"]), "object", ["hat", None, "sock"]),
        (pa.chunked_array([coded([0], ["hat"]), coded([0, None], ["sock"])]), "object", ["hat", "sock", None]),
        (coded([0, 1], pa.array([BIG, None])), "int64", [BIG, None]),
        (pa.array([0.5, None], pa.float32()), "float32", [0.5, None]),
        (pa.array([None, True]), "bool", [None, True]),
        (pa.array([None, "007"], pa.string_view()), "object", [None, "007"]),
        (pa.array([None], pa.string()), "object", [None]),
        (pa.array([None], pa.int8()), "int8", [None]),
        (pa.array([None]), "int64", [None]),
        (pa.array([2**64 - 1, None], pa.uint64()), "uint64", [2**64 - 1, None]),
        (pa.array([None, [BIG, None]], pa.list_(pa.int64(), 2)), "int64", [[None, None], [BIG, None]]),
        (pa.array([{"a": BIG, "b": None}, None]), "int64", [[BIG, None], [None, None]]),
        (pa.table({"a": [1, 2], "b": [BIG, None]}), "int64", [[1, BIG], [2, None]]),
        (pa.table({"a": [None], "b": ["007"]}), "object", [[None, "007"]]),
        (pd.Series(pd.Categorical([BIG, None])), "int64", [BIG, None]),
        (pd.Series([0.5, None], dtype="Float64"), "float64", [0.5, None]),
        (pd.Series([True, None], dtype="boolean"), "bool", [True, None]),
        (pd.Series([BIG, np.nan, pd.NA], dtype=object), "int64", [BIG, None, None]),
        (pd.array([BIG, None]), "int64", [BIG, None]),
        (pd.Index([None, "007"]), "object", [None, "007"]),
        (pd.Series(["a", None]), "object", ["a", None]),
        (pd.Series([None], dtype="string"), "object", [None]),
        (pd.DataFrame({"a": ["x", "y"], "b": pd.Categorical([None, "z"])}), "object", [["x", None], ["y", "z"]]),
        (pl.Series([BIG, None]), "int64", [BIG, None]),
        (pl.Series(["a", None], dtype=pl.Categorical), "object", ["a", None]),
        (pl.Series([[BIG, None], None], dtype=pl.Array(pl.Int64, 2)), "int64", [[BIG, None], [None, None]]),
        (pl.Series([{"a": BIG, "b": None}, None]), "int64", [[BIG, None], [None, None]]),
        (pl.DataFrame({"a": [1, None]}), "int64", [[1], [None]]),
    ],
    ids=kind_of,
)
def test_a_null_is_missing(stored, sent, dtype, expected):
    got = echo(stored, sent)
    assert (got.dtype, got.tolist()) == (dtype, expected)


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (pa.array([[1], None]), [[1], []]),
        (pa.array([[1], [], [BIG, None]]), [[1], [], [BIG, None]]),
        (pa.ListArray.from_arrays([0, 1, 2], [7, 8], mask=pa.array([True, False])), [[], [8]]),
        (pa.array([None, ["007", None]], pa.list_(pa.string_view())), [[], ["007", None]]),
        (pa.array([[[1, None]], None]), [[[1, None]], []]),
        (Rows(pa.chunked_array([[[1]], [[None]]], pa.list_(pa.int64()))), [[1], [None]]),
        (in_pandas(pa.array([[BIG, None]])), [[BIG, None]]),
        (pd.Series([np.nan, [BIG, pd.NA]]), [[], [BIG, None]]),
        (pl.Series([[], None, [BIG, None]]), [[], [], [BIG, None]]),
    ],
    ids=kind_of,
)
def test_a_null_list_is_an_empty_row(stored, sent, expected):
    assert echo(stored, sent).tolist() == expected


def test_a_map_takes_no_null(stored):
    with pytest.raises(Invalid) as caught:
        stored.run("MapToKeyValue", map=Map(coded([0, None], ["hat"]), np.array([1, 2])))
    assert (caught.value.code, caught.value.field) == ("missing_value", "inputs.map.keys[1]")


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(
    ("columns", "dtype", "expected"),
    [
        ({"a": np.array([BIG], np.uint64), "b": np.array([-(2**63)])}, "int64", [[BIG, -(2**63)]]),
        ({"a": np.array([2**63], np.uint64), "b": np.array([1])}, "uint64", [[2**63, 1]]),
        ({"a": np.array([BIG], np.uint64), "b": np.array([1])}, "int64", [[BIG, 1]]),
        ({"a": np.array([2**53]), "b": np.array([0.5], np.float32)}, "float64", [[2**53, 0.5]]),
        ({"a": ["007", "b"], "b": ["7", "c"]}, "object", [["007", "7"], ["b", "c"]]),
    ],
)
def test_a_frame_is_a_matrix(stored, frame, columns, dtype, expected):
    stored.put("x", frame(columns))
    got = stored.get("x")
    assert (got.dtype, got.tolist()) == (dtype, expected)


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(
    ("usual", "odd"),
    [([0.5], [BIG]), ([0.5], [-BIG]), ([-1], np.array([2**63], np.uint64)), ([1], ["7"]), ([1], [[1]])],
)
def test_a_wide_frame_is_refused_if_one_column_would_change(stored, frame, usual, odd):
    with pytest.raises(Invalid) as caught:
        stored.put("x", frame({f"c{at}": odd if at == 35 else usual for at in range(70)}))
    assert caught.value.field == "data[0][35]"


@pytest.mark.parametrize("column", [pl.Series, pa.array])
@pytest.mark.parametrize("element", [date(2020, 1, 1), Decimal("1.5"), b"a"])
def test_other_column_types_are_refused(stored, column, element):
    with pytest.raises(Invalid, match="Cast it first"):
        stored.put("x", column([element]))


def test_another_library_s_frame_may_not_turn_integers_into_floats(stored):
    class Frame:
        dtypes = (np.dtype(np.int64), np.dtype(np.float64))

        def __array__(self, dtype=None, copy=None):
            return np.array([[BIG, 0.5]])

    with pytest.raises(Invalid, match="would become floats"):
        stored.put("x", Frame())


LISTS = [[1, 2], [], [3]]


@pytest.mark.parametrize("wrap", [Rows, lambda column: column], ids=["in Rows", "bare"])
@pytest.mark.parametrize(
    "column",
    [
        pa.array([[None], *LISTS], pa.list_(pa.int16()))[1:],
        pa.chunked_array([LISTS[:1], LISTS[1:]], pa.large_list(pa.int16())),
        pa.array(LISTS, pa.list_view(pa.int16())),
        pa.ListArray.from_arrays([0, 2, 2, 3], coded([2, 1, 0], pa.array([3, 2, 1], pa.int16()))),
        pl.Series(LISTS, dtype=pl.List(pl.Int16)),
        in_pandas(pa.array(LISTS, pa.list_(pa.int16()))),
        pd.Series([np.array(row, np.int16) for row in LISTS]),
    ],
    ids=kind_of,
)
def test_a_column_of_lists_gives_rows(stored, wrap, column):
    lengths, values = stored.run("SplitRows", rows=wrap(column)).values()
    assert (lengths.tolist(), values.tolist(), values.dtype) == ([2, 0, 1], [1, 2, 3], np.int16)


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_lists_may_all_be_empty(stored, column):
    lengths, values = stored.run("SplitRows", rows=column([[], []])).values()
    assert (lengths.tolist(), values.dtype) == ([0, 0], stored.run("SplitRows", rows=Rows([[]]))["values"].dtype)


@pytest.mark.parametrize("frame", FRAMES)
def test_the_rows_of_a_frame_are_not_its_columns(stored, frame):
    outputs = stored.run("SplitRows", rows=Rows(frame({"a": [1, 2], "b": [3, 4]})))
    assert outputs["values"].tolist() == [1, 3, 2, 4]


@pytest.mark.parametrize(("library", "others"), [("pandas", ["polars", "pyarrow"]), ("polars", ["pandas", "pyarrow"])])
def test_one_library_works_without_the_others(server, library, others):
    program = f"""
import sys
sys.modules.update(dict.fromkeys({others}))
from {library} import Series
from opserve_client import Client
print(Client({server.url!r}).run("SplitRows", rows=Series([["a"], ["b", "c"]]))["values"].tolist())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "['a', 'b', 'c']\n"
