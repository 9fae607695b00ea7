"""The forms of a value, how untyped data gets its dtype, and the encodings."""

import gzip
import json
import zlib

import numpy as np
import pytest

from tests.calls import MSGPACK, array_of, binary, blob_path, call, map_of, ok, pack, refused, run, unpack


def echo(http, x, y=None):
    """What x is read as, beside a y that it must agree with."""
    out = ok(call(http, "Where", {"condition": True, "x": x, "y": x if y is None else y}))["outputs"]["out"]
    return out["dtype"], out["shape"], out["data"]


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ([[1, 2], [3, 4]], None, ("int64", [2, 2], [1, 2, 3, 4])),
        ([1, 2.0], None, ("float64", [2], [1, 2])),
        ([1], 0.5, ("float64", [1], [1])),
        (["7", "NaN"], None, ("string", [2], ["7", "NaN"])),
        (["NaN", 1], 0, ("float64", [2], ["NaN", 1])),
        (True, None, ("bool", [], [True])),
        ([], None, ("int64", [0], [])),
        ([], "a", ("string", [0], [])),
        (["7", 2.0], {"dtype": "int8", "data": 0}, ("int8", [2], [7, 2])),
        ([0, 1], {"dtype": "bool", "data": True}, ("bool", [2], [False, True])),
        ({"shape": [1, 2], "data": [1, 2]}, 0, ("int64", [1, 2], [1, 2])),
        ({"dtype": "Byte", "data": [255]}, 0, ("uint8", [1], [255])),
        ({"dtype": 13, "shape": [], "data": [0.1]}, 0, ("float64", [], [0.1])),
        ({"dtype": "FLOAT", "data": [0.1, 2**24 + 1]}, 0, ("float32", [2], [0.10000000149011612, 2**24])),
    ],
)
def test_data_is_read_as(http, x, y, expected):
    assert echo(http, x, y) == expected


def test_an_input_that_does_not_take_the_content_uses_its_usual_dtype(http):
    assert run(http, "MergeIdLists", {"lengths_0": [2.0], "values_0": ["9007199254740993", "4"]})["merged_values"] == [
        4,
        2**53 + 1,
    ]
    assert run(http, "Not", {"x": [0, 1]})["out"] == [True, False]


@pytest.mark.parametrize("repeat", [1, 3000], ids=["small", "large"])
@pytest.mark.parametrize(
    ("dtype", "bad"),
    [
        ("int8", "300"),
        ("uint8", "-1"),
        ("int64", "1.5"),
        ("int64", "9223372036854775808"),
        ("int64", "9007199254740993.0"),
        ("int64", "NaN"),
        ("int64", '"1e3"'),
        ("int64", '"007"'),
        ("int64", '"-0"'),
        ("int32", "true"),
        ("float32", "1e40"),
        ("float64", "1e400"),
        ("uint64", "-1"),
        ("uint64", "18446744073709551616"),
        ("uint32", "4294967296"),
        ("float64", '"1.5"'),
        ("bool", "2"),
    ],
)
def test_an_element_that_would_change_is_refused_with_its_position(http, dtype, bad, repeat):
    text = f'{{"inputs": {{"x": {{"dtype": "{dtype}", "data": [{"1, " * repeat}{bad}]}}}}}}'
    assert refused(http.post("/v1/ops/IsEmpty", content=text))["field"] == f"inputs.x.data[{repeat}]"


@pytest.mark.parametrize(
    ("inputs", "field", "words"),
    [
        ({"x": [0.5, 2**53 + 1], "y": 1}, "inputs.x[1]", "lose digits"),
        ({"x": [0.5], "y": 2**53 + 1}, "inputs.y", "lose digits"),
        ({"x": {"dtype": "float32", "data": [1]}, "y": 2**24 + 1}, "inputs.y", "lose digits"),
        ({"x": [[1, 2], [3]], "y": 1}, "inputs.x[1]", '"rows"'),
        ({"x": [[1, 2], 3], "y": 1}, "inputs.x[1]", "array is needed"),
        ({"x": [[1, 2], [3, True]], "y": 1}, "inputs.x[1][1]", "true"),
        ({"x": ["7"], "y": [7]}, "inputs.y[0]", "string"),
        ({"x": {"shape": [3], "data": [1, 2]}, "y": 1}, "inputs.x.data", "3 elements; got 2"),
        ({"x": {"shape": [1, 2], "data": [[1], [2]]}, "y": 1}, "inputs.x.data", "got [2, 1]"),
        ({"x": {"shape": [-1], "data": []}, "y": 1}, "inputs.x.shape[0]", "-1"),
        ({"x": {"dtype": "int640", "data": []}, "y": 1}, "inputs.x.dtype", '"int64"'),
        ({"x": {"dtpye": "int8", "data": []}, "y": 1}, "inputs.x.dtpye", '"dtype"'),
        ({"x": 1, "yy": 1}, "inputs.yy", '"y"'),
        ({"x": 1}, "inputs.y", "needs"),
        ({"x": map_of([1], [1]), "y": 1}, "inputs.x", "tensor"),
        ({"x": [[1, 2], [3, None]], "y": 1}, "inputs.x[1][1]", "FillMissing"),
        ({"x": map_of([1, 1], [1, 2]), "y": 1}, "inputs.x.keys[1]", "repeat"),
        ({"x": {"blob": "a"}, "y": 1}, "inputs.x", "?session="),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(http, inputs, field, words):
    problem = refused(call(http, "Equal", inputs))
    assert (problem["field"], words in problem["detail"]) == (field, True), problem


def test_unknown_names_come_with_the_nearest_valid_one(http):
    assert '"to"' in refused(call(http, "Cast", {"x": 1}, args={"too": "int8"}))["detail"]
    assert '"inputs"' in refused(http.post("/v1/ops/Not", json={"input": {}}))["detail"]
    assert '"session"' in refused(http.post("/v1/ops/Not?sesion=a", json={}))["detail"]
    assert '"MergeIdLists"' in refused(call(http, "mergeidlist"), 404)["detail"]
    assert '"out"' in refused(call(http, "Not", {"x": True}, save={"ut": "a"}, session="a"))["detail"]


def test_padded_digits_never_become_an_id(http):
    assert "leading zero" in refused(call(http, "IndexHash", {"indices": ["007", "7"]}, args={"modulo": 9}))["detail"]
    assert run(http, "Equal", {"x": ["007", "7"], "y": "7"})["out"] == [False, True]


def test_untyped_digits_are_ordered_only_where_ids_and_text_agree(http):
    digits = ["9", "9007199254740993"]
    for op in ("Less", "LessEqual", "Greater", "GreaterEqual"):
        assert refused(call(http, op, {"x": digits, "y": "10"}))["code"] == "ambiguous_dtype"
    assert refused(call(http, "Unique", {"data": ["9", "10"]}))["field"] == "inputs.data"
    assert run(http, "Less", {"x": ["10", "2", "40"], "y": "30"})["out"] == [True, True, False]
    assert run(http, "Less", {"x": ["9", "a"], "y": "10"})["out"] == [False, False]
    for dtype, answer in (("int64", [True, False]), ("string", [False, False])):
        assert run(http, "Less", {"x": digits, "y": {"dtype": dtype, "data": "10"}})["out"] == answer
    steps = [
        {"op": "SplitRows", "inputs": {"rows": "history"}, "outputs": {"values": "ids"}},
        {"op": "Unique", "inputs": {"data": "ids"}},
    ]
    body = {"pipeline": {"inputs": ["history"], "steps": steps}, "inputs": {"history": {"rows": [["9", "10"]]}}}
    assert refused(http.post("/v1/pipelines/run", json=body))["field"] == "pipeline.steps[1].inputs.data"


def test_rows(http):
    assert (
        refused(call(http, "LengthsSum", {"data": {"rows": [[1], [], [2, 0.5]], "dtype": "int32"}}))["field"]
        == "inputs.data.rows[2][1]"
    )
    assert refused(call(http, "LengthsSum", {"data": {"rows": [[1]]}, "lengths": [1]}))["field"] == "inputs.lengths"
    assert run(http, "LengthsSum", {"data": {"rows": [[[1, 2], [3, 4]], []]}})["out"] == [4, 6, 0, 0]
    bags = {"data": [1.0, 10.0], "indices": {"rows": [[0, 1], []]}}
    assert run(http, "SparseLengthsWeightedSum", bags | {"weights": {"rows": [[2, 3], []]}})["out"] == [32, 0]
    assert (
        refused(call(http, "SparseLengthsWeightedSum", bags | {"weights": {"rows": [[2], [3]]}}))["code"]
        == "shape_mismatch"
    )


def test_a_key_too_wide_for_the_map_is_absent(http):
    narrow = {"key_dtype": "int32", "value_dtype": "int32", "keys": [1], "values": [5]}
    assert run(http, "MapLookup", {"map": narrow, "keys": [2**32 + 1, 1]})["values"] == [-1, 5]
    assert (
        refused(call(http, "MapLookup", {"map": narrow, "keys": [1]}, args={"default": 2**31}))["field"]
        == "args.default"
    )


def test_int64_as_strings_covers_maps_and_leaves_other_dtypes(http):
    inputs = {"keys": [2**53 + 1], "values": {"dtype": "int32", "data": [1]}}
    table = ok(http.post("/v1/ops/KeyValueToMap?int64=string", json={"inputs": inputs}))["outputs"]["map"]
    assert (table["keys"], table["values"]) == (["9007199254740993"], [1])


def test_the_reply_follows_accept_and_else_the_request(http):
    body = {"inputs": {"x": [True]}}
    for content, headers, wanted in [
        (json.dumps(body), {"content-type": "application/x-www-form-urlencoded"}, "application/json"),
        (json.dumps(body), {"accept": "application/json;q=0.5, application/msgpack"}, "application/msgpack"),
        (pack(body), MSGPACK, "application/msgpack"),
        (pack(body), MSGPACK | {"accept": "application/json"}, "application/json"),
    ]:
        assert http.post("/v1/ops/Not", content=content, headers=headers).headers["content-type"] == wanted


def test_no_cache_may_give_a_blob_in_another_encoding(http, session):
    ok(http.put(blob_path(session, "x"), json=1))
    for accept in ("application/json", "application/msgpack", "application/x-protobuf"):
        headers = http.get(blob_path(session, "x"), headers={"accept": accept}).headers
        found = [headers[name] for name in ("content-type", "vary", "cache-control")]
        assert found == [accept, "accept, content-type", "no-store"]


@pytest.mark.parametrize("count", [0, 5, 700_001])
def test_binary_tensors_come_back_whole(http, session, count):
    array = np.random.default_rng(0).integers(-(2**63), 2**63, (count, 2))
    ok(http.put(blob_path(session, "x"), content=pack(binary(array)), headers=MSGPACK | {"accept": "application/json"}))
    assert np.array_equal(array_of(unpack(http.get(blob_path(session, "x"), headers=MSGPACK))), array)
    assert np.array_equal(array_of(ok(http.get(blob_path(session, "x")))), array)


@pytest.mark.parametrize(
    "tensor", [{"data": b"\0"}, {"dtype": "int32", "data": b"\0" * 5}, {"dtype": "bool", "data": b"\2"}]
)
def test_bad_binary_data_is_refused(http, tensor):
    assert refused(http.post("/v1/ops/IsEmpty", content=pack({"inputs": {"x": tensor}}), headers=MSGPACK))[
        "field"
    ].startswith("inputs.x.data")


BODY = json.dumps({"inputs": {"x": [True] * 100_000}}).encode()


@pytest.mark.parametrize(
    ("encoding", "content"),
    [
        ("gzip", gzip.compress(BODY, mtime=0)),
        ("gzip", gzip.compress(BODY[:99], mtime=0) + gzip.compress(BODY[99:], mtime=0)),
        ("deflate", zlib.compress(BODY)),
        ("identity", b"\xef\xbb\xbf" + BODY),
    ],
    ids=["gzip", "two members", "deflate", "byte order mark"],
)
def test_encoded_bodies_are_read(http, encoding, content):
    reply = ok(http.post("/v1/ops/Not", content=content, headers={"content-encoding": encoding}))
    assert reply["outputs"]["out"]["data"] == [False] * 100_000


@pytest.mark.parametrize(
    ("content", "headers", "words"),
    [
        (b'{"inputs": {"x": [1,]}}', {}, "line 1 column 21"),
        (b'{"inputs": {"x": 1, "x": 2}}', {}, "duplicate"),
        (b'{"inputs": {"x": "\\ud800"}}', {}, "JSON"),
        ("{}".encode("utf-16"), {}, "UTF-8"),
        (b"\x81\xa1a", MSGPACK, "MessagePack"),
        (b"\x81\xa6inputs\x82\xa1x\xc2\xd9\x01x\xc3", MSGPACK, "duplicate"),
        (b"\x81\xa6inputs\x81\xa1x\x92\x01\x91\x82\xa1a\x01\xa1a\x02", MSGPACK, "duplicate"),
        (gzip.compress(BODY, mtime=0)[:-4], {"content-encoding": "gzip"}, "ends too soon"),
        (BODY, {"content-encoding": "gzip"}, "Content-Encoding"),
        (BODY, {"content-encoding": "br"}, "gzip or deflate"),
    ],
    ids=range(10),
)
def test_an_unreadable_body_gets_400(http, content, headers, words):
    assert words in refused(http.post("/v1/ops/Not", content=content, headers=headers), 400)["detail"]


def test_shape_inference(http):
    def infer(op, inputs, **body):
        return http.post(f"/v1/ops/{op}/shape", json={"inputs": inputs, **body})

    def spec(dtype, *shape):
        return {"dtype": dtype, "shape": list(shape)}

    huge = ok(infer("Less", {"x": spec("float32", 10**9, 1), "y": spec("FLOAT", None)}))
    assert huge["outputs"] == {"out": spec("bool", 10**9, None)}
    merged = ok(infer("MergeIdLists", {"lengths_0": spec("int64", 4), "values_0": spec("int32", 9)}))
    assert merged["outputs"] == {"merged_lengths": spec("int32", 4), "merged_values": spec("int32", None)}
    table = {"key_dtype": "string", "value_dtype": "int32"}
    assert ok(infer("MapLookup", {"map": table, "keys": spec("string", 2, 0)}))["outputs"]["values"] == spec(
        "int32", 2, 0
    )
    assert ok(infer("KeyValueToMap", {"keys": spec("string", 2), "values": spec("int32", 2)}))["outputs"] == {
        "map": table
    }
    assert refused(infer("Less", {"x": spec("int8", 0), "y": spec("int8", 3)}))["code"] == "shape_mismatch"
    assert "Cast" in refused(infer("Less", {"x": spec("int8", 3), "y": spec("int16", 3)}))["detail"]


def test_the_catalogue(http):
    dtypes = {row["name"]: row["caffe2_number"] for row in ok(http.get("/v1/dtypes"))["dtypes"]}
    assert (len(dtypes), dtypes["float16"], dtypes["int64"]) == (13, 12, 10)
    listed = {entry["name"]: entry for entry in ok(http.get("/v1/ops"))["ops"]}
    assert listed["Cast"] == ok(http.get("/v1/ops/Cast"))
    assert [(each["name"], each["required"]) for each in listed["Cast"]["arguments"]] == [
        ("to", True),
        ("overflow", False),
    ]
