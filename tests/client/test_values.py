"""A value arrives exactly, or is refused."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from opserve_client import FlatRows, Invalid, Map, Rows
from tests.client.echo import echo

BIG = 2**53 + 1
NUMERIC = ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "bool"]


def round_trip(session, value):
    session.put("x", value)
    return session.get("x")


@pytest.mark.parametrize("dtype", NUMERIC)
def test_every_dtype_shape_and_layout(stored, dtype):
    cube = np.arange(24).reshape(2, 3, 4).astype(dtype)
    swapped = cube.astype(cube.dtype.newbyteorder(">"))
    for sent in (cube, cube.T, cube[:, ::-2], cube[0, 0, ::2], cube[:, :0], cube[1, 1, 1], swapped, swapped.T):
        got = round_trip(stored, sent)
        assert (got.dtype, got.shape, got.tolist()) == (dtype, sent.shape, sent.tolist())
        assert got.flags.aligned
        assert got.flags.writeable


@pytest.mark.parametrize(
    ("sent", "dtype", "expected"),
    [
        (np.array([2**32 - 1], np.uint32), "int64", [2**32 - 1]),
        (np.array([2**63 - 1, 0, BIG], np.uint64)[::2], "int64", [2**63 - 1, BIG]),
        (np.array([BIG], ">u8"), "int64", [BIG]),
        (np.array([1, 2**63], np.uint64), "uint64", [1, 2**63]),
        (np.array([2**64 - 1], ">u8"), "uint64", [2**64 - 1]),
        (np.ma.array([BIG], mask=[False]), "int64", [BIG]),
        (np.uint64(BIG), "int64", BIG),
        (np.array([BIG], np.longlong), "int64", [BIG]),
        (np.array([[BIG, 1]], object), "int64", [[BIG, 1]]),
        ([np.uint64(BIG), np.int64(-1)], "int64", [BIG, -1]),
        ([np.array([BIG], np.uint64), np.array([-1])], "int64", [[BIG], [-1]]),
        (range(3), "int64", [0, 1, 2]),
        ((1, np.float64(0.5)), "float64", [1.0, 0.5]),
        (pa.array([BIG]), "int64", [BIG]),
        (np.array([["007", "é"]]).T, "object", [["007"], ["é"]]),
        (np.array(["a\0"], np.dtypes.StringDType()), "object", ["a\0"]),
        (np.array(["a\0", np.str_("7")], object), "object", ["a\0", "7"]),
        (np.array([], object), "object", []),
        (np.str_("007"), "object", "007"),
    ],
)
def test_exact_conversions(stored, sent, dtype, expected):
    got = round_trip(stored, sent)
    assert (got.dtype, got.tolist()) == (dtype, expected)


@pytest.mark.parametrize(
    "sent",
    [
        [2**63],
        [2**64],
        [BIG, 0.5],
        np.array([BIG, 0.5], object),
        np.array(["a", 1], object),
        np.array([b"a"]),
        np.array(["2020-01-01"], "datetime64[ns]"),
        [np.datetime64("2020-01-01", "ns")],
        np.array([1j]),
        {BIG: 1, 0.5: 2},
        {1: 1, "1": 2},
        {1: 0.5},
        Map(np.zeros((2, 2), int), np.zeros(4, int)),
        "\ud800",
        b"bytes",
        {1, 2},
        None,
        object(),
    ],
    ids=lambda sent: type(sent).__name__,
)
def test_what_would_change_is_refused(stored, sent):
    with pytest.raises(Invalid):
        stored.put("x", sent)


@pytest.mark.parametrize("dtype", NUMERIC)
def test_masked_elements_go_and_come_as_missing(shop, dtype):
    got = echo(shop, np.ma.array([[1, 1], [0, 1]], dtype, mask=[[False, True], [False, False]]).T)
    assert (type(got), got.dtype, got.tolist()) == (np.ma.MaskedArray, dtype, [[1, 0], [None, 1]])


@pytest.mark.parametrize(
    ("sent", "dtype", "expected"),
    [
        ([BIG, None, pd.NA, np.ma.masked], "int64", [BIG, None, None, None]),
        ([np.ma.array([BIG, 1], mask=[False, True])], "int64", [[BIG, None]]),
        (np.array([None, BIG]), "int64", [None, BIG]),
        (np.ma.array([2**63, BIG], np.uint64, mask=[True, False]), "int64", [None, BIG]),
        (np.ma.array([2**63, BIG], ">u8", mask=[False, True]), "uint64", [2**63, None]),
        (np.ma.array(1, np.int8, mask=True), "int8", None),
        (np.array([np.nan, None, pd.NA, "007"], object), "object", [None, None, None, "007"]),
        (np.ma.array(["a", "b"], mask=[True, False]), "object", [None, "b"]),
        (np.array(["a", np.nan], np.dtypes.StringDType(na_object=np.nan)), "object", ["a", None]),
    ],
)
def test_every_kind_of_gap_is_missing(stored, sent, dtype, expected):
    got = echo(stored, sent)
    assert (got.dtype, got.tolist()) == (dtype, expected)


def test_nan_beside_a_gap_is_a_value(stored):
    got = echo(stored, np.ma.array([np.nan, 1], mask=[False, True]))
    assert got.mask.tolist() == [False, True]
    assert np.isnan(got[0])


@pytest.mark.parametrize("sent", [np.ma.array([1, 2], mask=[False, True]), pa.array([BIG, None])])
def test_a_gap_is_refused_where_none_is_taken(stored, sent):
    with pytest.raises(Invalid) as caught:
        stored.run("Equal", x=sent, y=1)
    assert (caught.value.code, caught.value.field) == ("missing_value", "inputs.x[1]")
    with pytest.raises(Invalid, match="no missing element"):
        stored.put("x", sent)


def test_uint32_comes_back_as_it_is(stored):
    got = echo(stored, Rows([[2**32 - 1]], "uint32")).values
    assert (got.dtype, got.tolist()) == (np.uint32, [2**32 - 1])


def test_maps(stored):
    assert round_trip(stored, {np.int64(BIG): np.int32(1), -1: 2}).to_dict() == {BIG: 1, -1: 2}
    assert round_trip(stored, {"007": 1, "7": 2}).to_dict() == {"007": 1, "7": 2}
    assert round_trip(stored, Map(np.array([2**63], np.uint64), np.array([1]))).to_dict() == {2**63: 1}
    assert len(round_trip(stored, {})) == 0
    narrow = round_trip(stored, round_trip(stored, Map(np.array([], str), np.array([], np.int32))))
    assert (narrow.keys.dtype, narrow.values.dtype) == (object, np.int32)


def test_rows_of_arrays_keep_their_dtype(stored):
    outputs = stored.run("SplitRows", rows=Rows([np.array([1, 2], np.int32), np.array([]), np.array([3], np.int32)]))
    assert (outputs["lengths"].tolist(), outputs["values"].dtype) == ([2, 0, 1], np.int32)
    assert stored.run("SplitRows", rows=Rows([[1], []], np.int16))["values"].dtype == np.int16


@pytest.mark.parametrize(
    ("sent", "dtype", "expected"),
    [
        (Rows([[BIG], None, [1, 2]]), "int64", [[BIG], [], [1, 2]]),
        (Rows([np.array([BIG], np.uint64), None]), "int64", [[BIG], []]),
        (Rows([np.array([1], np.uint64), np.array([2**63], np.uint64)]), "uint64", [[1], [2**63]]),
        (Rows([[1, 2**63]], np.uint64), "uint64", [[1, 2**63]]),
        (Rows([np.ma.array([1], mask=[False])], np.uint64), "int64", [[1]]),
        (Rows(pa.array([[1], []]), np.int8), "int8", [[1], []]),
        (FlatRows(np.array([0, 2]), np.array(["007", "é"])), "object", [[], ["007", "é"]]),
        (FlatRows(np.array([0]), np.array([], object)), "object", [[]]),
        (FlatRows(np.array([1, 0], np.uint8), np.array([[1, 2]], np.int16)), "int16", [[[1, 2]], []]),
        (FlatRows([1, 1], [BIG, 2]), "int64", [[BIG], [2]]),
        (FlatRows([], np.array([], np.float32)), "float32", []),
    ],
)
def test_a_blob_holds_rows(shop, sent, dtype, expected):
    got = round_trip(shop, round_trip(shop, sent))
    assert (len(got), got.lengths.dtype, got.values.dtype, got.tolist()) == (len(expected), np.int32, dtype, expected)


def test_stored_rows_are_described(stored):
    info = stored.put("x", Rows([[[1, 2]], [], []]))
    assert (info.kind, info.shape) == ("rows", (3, None, 2))
    assert stored.run("Less", x=Rows([[1], []]), y=2, save={"out": "y"})["out"].shape == (2, None)


@pytest.mark.parametrize("lengths", [[2**32 + 1], [2], [-1, 2], [1.5], [[1]], np.ma.array([1], mask=[True])])
def test_lengths_must_fit_the_values(stored, lengths):
    with pytest.raises(Invalid) as caught:
        stored.put("x", FlatRows(np.asanyarray(lengths), np.array([7])))
    assert "lengths" in caught.value.field


@pytest.mark.parametrize("padding", range(1, 9))
def test_large_outputs_are_aligned_wherever_they_start(client, padding):
    keys = np.arange(70_001) * BIG % (2**62 - 57)
    values = np.arange(70_001, dtype=np.int32)
    name = "m" * padding
    step = {"op": "KeyValueToMap", "inputs": {"keys": "k", "values": "v"}, "outputs": {"map": name}}
    definition = {"inputs": ["k", "v"], "steps": [step], "outputs": [name, "v", "k"]}
    outputs = client.run_pipeline(definition, k=keys, v=values)
    pairs = [(outputs[name].keys, keys), (outputs[name].values, values), (outputs["v"], values), (outputs["k"], keys)]
    for got, sent in pairs:
        assert np.array_equal(got, sent)
        assert got.flags.aligned
        assert got.flags.writeable


def test_large_arrays_are_not_copied(shop):
    sent = np.arange(4_000_000)
    tracemalloc.start()
    try:
        shop.put("x", sent)
        while_sending = tracemalloc.get_traced_memory()[1]
        got = shop.get("x")
        while_receiving = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(got, sent)
    assert while_sending < 0.25 * sent.nbytes
    assert while_receiving < 1.25 * sent.nbytes
