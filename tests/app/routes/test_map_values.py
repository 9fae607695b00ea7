"""Maps that state a value_shape, over HTTP."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from tests.arrow import stream
from tests.bundles import step
from tests.calls import MSGPACK, binary, blob_path, call, ok, pack, refused, run, unpack
from tests.servers import Server

ARROW = "application/vnd.apache.arrow.stream"
STORED = {"map": {"blob": "m"}}
VECTORS = {"value_dtype": "float32", "value_shape": [2], "keys": [7, 8], "values": [[0.5, 1], [2, "NaN"]]}
LISTS = {"value_shape": [None], "keys": [7, 8, 9], "values": [[1, 2], None, [3]]}
# As each is written, and the members of its reply.
MAPS = [
    (VECTORS, {"value_dtype": "float32", "values": [0.5, 1, 2, "NaN"]}),
    (LISTS, {"value_dtype": "int64", "lengths": [2, 0, 1], "values": [1, 2, 3]}),
    (
        {"value_shape": [None], "keys": [7], "values": [["é", ""]]},
        {"value_dtype": "string", "lengths": [2], "values": ["é", ""]},
    ),
    ({"value_shape": [], "keys": [7], "values": ["12"]}, {"value_dtype": "string", "values": ["12"]}),
    ({"value_shape": [], "keys": [7, 8], "values": [1, 0.5]}, {"value_dtype": "float64", "values": [1, 0.5]}),
    ({"value_shape": [], "keys": [7], "values": [True]}, {"value_dtype": "bool", "values": [True]}),
    ({"value_shape": [], "value_dtype": "uint8", "keys": [7], "values": [5]}, {"values": [5]}),
    ({"value_shape": [1], "value_dtype": "int32", "keys": [7], "values": [5]}, {"values": [5]}),
    ({"value_shape": [3], "value_dtype": "float16", "keys": [], "values": []}, {"values": []}),
    ({"value_shape": [None], "value_dtype": "string", "keys": [], "values": []}, {"lengths": [], "values": []}),
]


@pytest.mark.parametrize(("written", "members"), MAPS)
@pytest.mark.parametrize("media_type", ["application/json", "application/msgpack", ARROW])
def test_a_map_comes_back_as_it_went(http, session, written, members, media_type):
    described = ok(http.put(blob_path(session, "m"), json=written))
    assert (described["value_shape"], described["size"]) == (written["value_shape"], len(written["keys"]))
    got = http.get(blob_path(session, "m"), headers={"accept": media_type})
    assert got.headers["content-type"] == media_type
    assert http.put(blob_path(session, "copy"), content=got.content, headers={"content-type": media_type}).is_success
    assert ok(http.get(blob_path(session, "copy"))) == {"key_dtype": "int64"} | written | members


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
@pytest.mark.parametrize("shape", [[3], [None]])
def test_long_nested_values_are_read(http, session, encoding, shape):
    values = [[key, 1, 2][: shape[0] or key % 4] for key in range(3000)]
    body = {"value_shape": shape, "keys": list(range(3000)), "values": values}
    sent = {"json": body} if encoding == "json" else {"content": pack(body), "headers": MSGPACK}
    assert http.put(blob_path(session, "m"), **sent).is_success
    got = unpack(http.get(blob_path(session, "m"), headers={"accept": "application/msgpack"}))
    assert np.frombuffer(got["values"], np.int64).tolist() == [item for row in values for item in row]


@pytest.mark.parametrize(
    ("column", "dtype", "shape"),
    [
        (pa.array([0.5], pa.float32()), "float32", []),
        (pa.array(["a"]).dictionary_encode(), "string", []),
        (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), "int8", [2]),
        (pa.array([[0.5]], pa.large_list(pa.float64())), "float64", [None]),
        (pa.array([1], pa.int16()), "int32", None),
    ],
)
def test_an_arrow_column_tells_the_type(http, session, column, dtype, shape):
    body = stream(pa.table({"key": [7], "value": column}))
    described = ok(http.put(blob_path(session, "m"), content=body, headers={"content-type": ARROW}))
    assert (described["value_dtype"], described.get("value_shape")) == (dtype, shape)


@pytest.mark.parametrize(
    "column", [pa.array([[[1]]]), pa.array([[None, 1]]), pa.array([None], pa.list_(pa.int8(), 2)), pa.array([b"a"])]
)
def test_an_arrow_column_that_no_map_holds_is_refused(http, session, column):
    body = stream(pa.table({"key": [7], "value": column}))
    problem = refused(http.put(blob_path(session, "m"), content=body, headers={"content-type": ARROW}))
    assert problem["field"].startswith("value")


def test_a_blob_proto_holds_only_single_integers(http, session):
    for written, _ in MAPS:
        ok(http.put(blob_path(session, "m"), json=written))
        assert (
            "Caffe2"
            in refused(http.get(blob_path(session, "m"), headers={"accept": "application/x-protobuf"}))["detail"]
        )
    protos = []
    for stated in ({}, {"value_shape": []}):
        ok(http.put(blob_path(session, "m"), json={"keys": [1], "values": [2], **stated}))
        protos.append(http.get(blob_path(session, "m"), headers={"accept": "application/x-protobuf"}).content)
    assert protos[0] == protos[1]


@pytest.mark.parametrize(
    ("members", "field", "detail"),
    [
        ({"values": [0.5, 1]}, "values[0]", "state value_shape"),
        ({"value_dtype": "float32", "values": [1, 2]}, "value_dtype", "unless value_shape"),
        ({"value_shape": 2, "values": [1, 2]}, "value_shape", "[64] for vectors"),
        ({"value_shape": [2, 2], "values": [1, 2]}, "value_shape", "got 2 sizes"),
        ({"value_shape": [0], "values": []}, "value_shape", "from 1"),
        ({"value_shape": [True], "values": [1, 2]}, "value_shape", "got true"),
        ({"value_shape": [], "values": [[1], [2]]}, "values", "shape [2]"),
        ({"value_shape": [], "values": [1]}, "values", "as many values as keys"),
        ({"value_shape": [], "values": [1, None]}, "values[1]", "no missing element"),
        ({"value_shape": [2], "values": [1, 2, 3]}, "values", "shape [2, 2]"),
        ({"value_shape": [2], "values": [[1, 2, 3], [4, 5, 6]]}, "values", "has 2 elements; got 3"),
        ({"value_shape": [2], "values": [[1, 2], [3]]}, "values[1]", "one length"),
        ({"value_shape": [2], "values": [1, 2, 3, 4], "lengths": [2, 2]}, "lengths", "[null]"),
        ({"value_shape": [None], "values": [1, 2]}, "values[0]", "must be an array"),
        ({"value_shape": [None], "values": [[1]]}, "values", "as many lists as keys"),
        ({"value_shape": [None], "values": [[1], [2, None]]}, "values[1][1]", "no missing element"),
        ({"value_shape": [None], "values": [[[1]], [[2]]]}, "values", "shape [2, null]; got [2, null, 1]"),
        ({"value_shape": [None], "values": [1, 2], "lengths": [1, 2]}, "lengths", "add up to 2"),
        ({"value_shape": [None], "values": [1, 2], "lengths": [3, -1]}, "lengths[1]", "got -1"),
    ],
)
def test_a_bad_literal_is_refused(http, members, field, detail):
    problem = refused(call(http, "MapToKeyValue", {"map": {"keys": [7, 8], **members}}))
    assert (problem["field"], detail in problem["detail"]) == (f"inputs.map.{field}", True), problem


@pytest.mark.parametrize(
    ("stored", "op", "inputs", "args", "field"),
    [
        (VECTORS, "MapUpdate", {"keys": [1], "values": [[1, 2, 3]]}, {}, "inputs.values"),
        (VECTORS, "MapUpdate", {"keys": [1, 2], "values": {"rows": [[1], [2, 3, 4]]}}, {}, "inputs.values"),
        (VECTORS, "MapUpdate", {"keys": [1], "values": {"dtype": "float64", "data": [[1, 2]]}}, {}, "inputs.values"),
        (VECTORS, "MapUpdate", {"keys": [1, 8], "values": [[1, 2]] * 2}, {"on_duplicate": "error"}, "inputs.keys[1]"),
        (VECTORS, "MapAppend", {"keys": [1], "values": [1]}, {}, "inputs.map"),
        (VECTORS, "MapLookup", {"keys": [1]}, {"default": "none"}, "args.default"),
        (LISTS, "MapLookup", {"keys": [7, 1]}, {"missing": "error"}, "inputs.keys[1]"),
        (LISTS, "MapUpdate", {"keys": [1, 2], "values": [1, 2]}, {}, "inputs.values"),
        (LISTS, "MapAppend", {"keys": [1, 2], "values": [1]}, {}, "inputs.values"),
        (LISTS, "MapAppend", {"keys": [1, 2], "values": [1, 0.5]}, {}, "inputs.values[1]"),
        (LISTS, "MapAppend", {"keys": [1, None], "values": [1, 2]}, {}, "inputs.keys[1]"),
        (LISTS, "MapAppend", {"keys": [1], "values": [1]}, {"max_length": 0}, "args.max_length"),
        (LISTS | {"key_dtype": "int32"}, "MapAppend", {"keys": [7, 2**40], "values": [1, 2]}, {}, "inputs.keys[1]"),
    ],
)
def test_a_bad_call_changes_nothing(http, session, stored, op, inputs, args, field):
    version = ok(http.put(blob_path(session, "m"), json=stored))["version"]
    before = ok(http.get(blob_path(session, "m")))
    assert refused(call(http, op, STORED | inputs, args=args, session=session))["field"] == field
    after = http.get(blob_path(session, "m"))
    assert (ok(after), after.headers["etag"]) == (before, f'"{version}"')


@pytest.mark.parametrize("op", ["KeyValueToMap", "MapUpdate"])
def test_without_a_value_shape_values_are_integers(http, session, op):
    ok(http.put(blob_path(session, "m"), json={"keys": [1], "values": [1]}))
    inputs = {"keys": [1, 2]} | (STORED if op == "MapUpdate" else {})
    for values, code in (
        ({"dtype": "float32", "data": [1, 2]}, "wrong_dtype"),
        ({"rows": [[1], [2]]}, "wrong_kind"),
        ([1, 0.5], "invalid_value"),
    ):
        assert refused(call(http, op, inputs | {"values": values}, session=session))["code"] == code
    made = run(http, op, inputs | {"values": [[5.0], ["6"]]}, session=session)
    made = made.get("map") or ok(http.get(blob_path(session, "m")))
    assert made == {"key_dtype": "int64", "value_dtype": "int64", "keys": [1, 2], "values": [5, 6]}


@pytest.mark.parametrize(("shape", "given"), [([], [5]), ([8], [5, 8]), ([None], [5, None])])
def test_shapes_are_inferred(http, shape, given):
    table = {"key_dtype": "string", "value_dtype": "float32", "value_shape": shape}
    inputs = {"map": table, "keys": {"dtype": "string", "shape": [5]}}
    assert ok(call(http, "MapLookup/shape", inputs))["outputs"]["values"] == {"dtype": "float32", "shape": given}
    inputs = {"keys": inputs["keys"], "values": {"dtype": "float32", "shape": given}}
    assert ok(call(http, "KeyValueToMap/shape", inputs, args={"value_shape": shape}))["outputs"]["map"] == table


def test_a_declared_map_must_have_its_value_shape(http):
    declared = {"key_dtype": "int64", "value_dtype": "float32", "value_shape": [2]}
    steps = [step("MapToKeyValue", {"map": "m"}, {"values": "v"})]
    pipeline = {"inputs": {"m": declared}, "steps": steps, "outputs": ["v"]}
    assert ok(http.post("/v1/pipelines/run", json={"pipeline": pipeline, "inputs": {"m": VECTORS}}))
    other = {"m": VECTORS | {"value_shape": [None]}}
    problem = refused(http.post("/v1/pipelines/run", json={"pipeline": pipeline, "inputs": other}))
    assert "float32[2]; got map of int64 to float32[null]" in problem["detail"]


def test_lists_feed_steps_that_need_rows_also_for_a_record_without_a_user(http, session):
    ok(http.put(blob_path(session, "m"), json=LISTS))
    steps = [
        step("MapLookup", STORED | {"keys": "user"}, {"values": "v"}),
        step("LengthsSum", {"data": "v"}, {"out": "sum"}),
    ]
    steps += [
        step("MapToKeyValue", {"map": LISTS}, {"values": "all"}),
        step("LengthsSum", {"data": "all"}, {"out": "sums"}),
    ]
    path = f"/v1/sessions/{session}/pipelines/p"
    ok(
        http.put(
            path,
            json={"inputs": {"user": {"dtype": "int64", "shape": [None]}}, "steps": steps, "outputs": ["sum", "sums"]},
        )
    )
    for records, sums in (([{"user": 7}, {}, {"user": 1}], [3, 0, 0]), ([{}], [0])):
        outputs = ok(http.post(f"{path}/run", json={"records": records}))["outputs"]
        assert (outputs["sum"]["data"], outputs["sums"]["data"]) == (sums, [3, 0, 3])


def test_a_look_up_keeps_its_answer_through_later_steps_and_a_failed_step_undoes_an_append(http, session):
    ok(http.put(blob_path(session, "m"), json=LISTS))
    steps = [
        step("MapLookup", STORED | {"keys": [7]}, {"values": "before"}),
        step("MapAppend", STORED | {"keys": [7], "values": [5]}, {}, max_length=2),
        step("MapLookup", STORED | {"keys": "asked"}, {"values": "after"}, missing="error"),
    ]
    body = {"pipeline": {"inputs": ["asked"], "steps": steps, "outputs": ["before", "after"]}}
    refused(http.post(f"/v1/pipelines/run?session={session}", json=body | {"inputs": {"asked": [1]}}))
    outputs = ok(http.post(f"/v1/pipelines/run?session={session}", json=body | {"inputs": {"asked": [7]}}))["outputs"]
    assert (outputs["before"]["data"], outputs["after"]["data"]) == ([1, 2], [2, 5])


def test_a_result_that_is_far_larger_than_its_request_is_refused(own, tmp_path, session):
    http, keys = own(Server(tmp_path)).http, {"keys": [7] * 100_000}
    for shape, value in (([None], [1] * 100_000), ([100_000], [1] * 100_000), ([], "x" * 1_000_000)):
        ok(http.put(blob_path(session, "m"), json={"value_shape": shape, "keys": [7], "values": [value]}))
        refused(call(http, "MapLookup", STORED | keys, session=session), 413)
    refused(call(http, "CreateMap", args={"value_shape": [2**31 - 1]}), 413)


def test_appends_of_many_callers_and_a_long_one_all_land_once_and_in_order(own, tmp_path, session):
    server, users = own(Server(tmp_path)), np.arange(600_000)
    ok(server.http.put(blob_path(session, "m"), json={"value_shape": [None], "keys": [], "values": []}))

    def append(caller):
        if not caller:
            body = pack({"inputs": STORED | {"keys": binary(users), "values": binary(users)}})
            return unpack(server.http.post(f"/v1/ops/MapAppend?session={session}", content=body, headers=MSGPACK))
        events = [STORED | {"keys": [-1], "values": [100 * caller + number]} for number in range(20)]
        return [run(server.http, "MapAppend", each, session=session) for each in events]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append, range(8)))
    asked = STORED | {"keys": [-1, 599_999]}
    *shared, last = before = run(server.http, "MapLookup", asked, session=session)["values"]
    in_turn = [100 * caller + number for caller in range(1, 8) for number in range(20)]
    assert (sorted(shared, key=lambda event: event // 100), last) == (in_turn, 599_999)
    server.restart()
    assert run(server.http, "MapLookup", asked, session=session)["values"] == before
