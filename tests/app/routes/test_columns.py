"""Missing elements, rows as a value, unsigned ids, records and chosen outputs."""

import numpy as np
import pytest

from tests.app.routes.test_pipelines import step
from tests.calls import MSGPACK, blob_path, call, ok, pack, refused, run, unpack
from tests.servers import Server

TOP = 2**64 - 1
TAGS = {"key_dtype": "string", "keys": ["", "a", "b"], "values": [9, 1, 2]}
RANK = {
    "inputs": {
        "user": {"dtype": "string", "shape": [None]},
        "age": {"dtype": "float32", "shape": [None]},
        "tags": {"dtype": "string", "shape": [None, None]},
    },
    "steps": [
        step("MapLookup", {"map": {"blob": "tags"}, "keys": "user"}, {"values": "user_id"}),
        step("FillMissing", {"x": "age", "value": 30}, {"out": "filled"}),
        step("MapLookup", {"map": {"blob": "tags"}, "keys": "tags"}, {"values": "tag_ids"}, default=0),
        step("PackSegments", {"data": "tag_ids"}, {"packed": "padded"}),
    ],
    "outputs": ["user_id", "filled", "padded"],
}
RECORDS = [
    {"user": "a", "age": 20, "tags": ["b", "z", None]},
    {"tags": None, "age": None},
    {"user": "b", "tags": ["a"]},
]
RANKED = {"user_id": [1, -1, 2], "filled": [20, 30, 30], "padded": [2, 0, 0, 0, 0, 0, 1, 0, 0]}


@pytest.fixture
def stored(http, session):
    """Store a pipeline beside the map `tags`, and give a function that posts a body to it."""
    ok(http.put(blob_path(session, "tags"), json=TAGS))

    def store(pipeline):
        ok(http.put(f"/v1/sessions/{session}/pipelines/p", json=pipeline))
        return lambda body=None, **options: http.post(f"/v1/sessions/{session}/pipelines/p/run", json=body, **options)

    return store


def data_of(response):
    return {name: output["data"] for name, output in ok(response)["outputs"].items()}


@pytest.mark.parametrize("repeat", [1, 2000])
def test_a_missing_key_is_not_found_even_where_zero_or_the_empty_string_is_a_key(http, repeat):
    assert run(http, "MapLookup", {"map": TAGS, "keys": ["", None] * repeat})["values"] == [9, -1] * repeat
    numbers = {"keys": [0], "values": [9]}
    assert run(http, "MapLookup", {"map": numbers, "keys": [0, None] * repeat})["found"] == [True, False] * repeat


def test_a_missing_key_is_not_added_to_an_index(http, session):
    ok(http.put(blob_path(session, "i"), json={"key_dtype": "string", "keys": ["a"]}))
    assert run(http, "IndexGet", {"index": {"blob": "i"}, "keys": [None, "b", "a"]}, session=session)["ids"] == [
        0,
        2,
        1,
    ]
    assert ok(http.get(blob_path(session, "i")))["keys"] == ["a", "b"]


@pytest.mark.parametrize(
    ("value", "field"),
    [([1, None], "data[1]"), ({"rows": [[], ["a", None]]}, "rows[1][1]"), ({"keys": ["a", None]}, "keys[1]")],
)
def test_a_blob_holds_no_missing_element(http, session, value, field):
    problem = refused(http.put(blob_path(session, "x"), json=value))
    assert (problem["code"], problem["field"].lstrip(".")) == ("missing_value", field)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32", "bool", "string"])
def test_missing_elements_come_back_in_either_encoding(stored, dtype):
    post = stored(
        {"inputs": ["x"], "steps": [step("IsMissing", {"x": "x"}, {"out": "gaps"})], "outputs": ["x", "gaps"]}
    )
    data = [{"bool": True, "string": "é"}.get(dtype, 1), None] * 20_000
    body = {"inputs": {"x": {"dtype": dtype, "data": data}}}
    assert data_of(post(body)) == {"x": data, "gaps": [False, True] * 20_000}
    assert unpack(post(content=pack(body), headers=MSGPACK))["outputs"]["x"]["data"] == data
    assert refused(post(body | {"save": {"x": "kept"}}))["code"] == "missing_value"


@pytest.mark.parametrize(
    "rows",
    [
        {"rows": [[5, 6], None, [7]]},
        {"lengths": [2, 0, 1], "data": [5, 6, 7]},
        {"dtype": "int64", "offsets": [0, 2, 2, 3], "data": [5, 6, 7]},
        {"dtype": "int64", "lengths": np.array([2, 0, 1], np.int32), "data": np.array([5, 6, 7])},
        {"dtype": "int64", "offsets": np.array([0, 2, 2, 3]), "data": np.array([5, 6, 7])},
    ],
)
def test_every_form_of_rows_keeps_its_lengths_through_an_elementwise_operator(http, rows):
    headers = MSGPACK | {"accept": "application/json"}
    response = http.post("/v1/ops/Less", content=pack({"inputs": {"x": rows, "y": 6}}), headers=headers)
    assert ok(response)["outputs"]["out"] == {"dtype": "bool", "lengths": [2, 0, 1], "data": [True, False, False]}


@pytest.mark.parametrize(
    "cuts",
    [
        *({"lengths": each} for each in ([2], [4, -1], [3, None], [[3]], 3, [2**32 + 3])),
        *({"offsets": each} for each in ([], [1, 3], [0, 4, 3], [0, 2], [0, -(2**63), 3], [[0, 3]])),
        {"lengths": [3], "offsets": [0, 3]},
    ],
)
def test_rows_must_be_cut_exactly(http, cuts):
    field = refused(call(http, "IsMissing", {"x": cuts | {"data": [1, 2, 3]}}))["field"]
    assert field.startswith(("inputs.x.lengths", "inputs.x.offsets"))


def test_rows_are_made_stored_gathered_and_survive_a_restart(own, tmp_path):
    server = own(Server(tmp_path))
    inputs = {"lengths": [2, 0, 1], "data": ["a", "é", "c"]}
    info = run(
        server.http,
        "MakeRows",
        {"lengths": inputs["lengths"], "values": inputs["data"]},
        session="s",
        save={"rows": "r"},
    )["rows"]
    assert (info["kind"], info["shape"], info["size"]) == ("rows", [3, None], 3)
    vectors = {"dtype": "uint64", "lengths": [0, 2], "shape": [2, 2], "data": [1, 2, 3, TOP]}
    ok(server.http.put(blob_path("s", "v"), json=vectors))
    server.stop()
    http = own(Server(tmp_path)).http
    assert ok(http.get(blob_path("s", "r"))) == {"dtype": "string"} | inputs
    assert ok(http.get(blob_path("s", "v"))) == vectors
    gathered = ok(call(http, "Gather", {"data": {"blob": "r"}, "indices": [2, 1, 0]}, session="s"))["outputs"]
    assert list(gathered.values()) == [{"dtype": "string", "lengths": [1, 0, 2], "data": ["c", "a", "é"]}]
    assert "no rows" in refused(http.get(blob_path("s", "r"), headers={"accept": "application/x-protobuf"}))["detail"]


def test_integer_keys_are_found_by_value_whatever_their_width_and_sign(http):
    unsigned, signed = {"key_dtype": "uint64", "keys": [TOP, 5], "values": [1, 2]}, {"keys": [-1, 5], "values": [1, 2]}
    for table, keys, expected in [
        (unsigned, [TOP, 5, 2**63], [1, 2, -1]),
        (unsigned, {"dtype": "int8", "data": [-1, 5]}, [-1, 2]),
        (signed, {"dtype": "uint64", "data": [TOP, 5]}, [-1, 2]),
        (signed, {"dtype": "uint32", "data": [2**32 - 1, 5]}, [-1, 2]),
        (signed | {"key_dtype": "int32"}, [2**32 + 5, 5], [-1, 2]),
    ]:
        assert run(http, "MapLookup", {"map": table, "keys": keys})["values"] == expected


def test_uint64_is_written_as_strings_on_request_and_refused_for_caffe2(http, session):
    ok(http.put(blob_path(session, "x"), json={"dtype": "uint64", "data": [str(TOP), 1]}))
    assert ok(http.get(blob_path(session, "x"), params={"int64": "string"}))["data"] == [str(TOP), "1"]
    response = http.get(blob_path(session, "x"), headers={"accept": "application/x-protobuf"})
    assert "no dtype uint64" in refused(response)["detail"]


def test_lists_of_strings_are_merged_in_order_of_code_points(http):
    merged = run(
        http, "MergeIdLists", {"values_0": {"rows": [["b", "é", "007"]]}, "values_1": {"rows": [["a", "b", "7"]]}}
    )
    assert merged["merged_values"] == ["007", "7", "a", "b", "é"]


def test_records_give_what_columns_give(stored):
    post = stored(RANK)
    columns = {"user": ["a", None, "b"], "age": [20, None, None], "tags": {"rows": [["b", "z", None], [], ["a"]]}}
    assert data_of(post({"inputs": columns})) == data_of(post({"records": RECORDS})) == RANKED
    headers = {"content-type": "application/vnd.msgpack", "accept": "application/json"}
    assert data_of(post(content=pack({"records": RECORDS}), headers=headers)) == RANKED
    assert data_of(post({"records": [{"user": "b"}], "inputs": {"age": [1]}})) == {
        "user_id": [2],
        "filled": [1],
        "padded": [],
    }
    assert data_of(post({"records": []})) == {"user_id": [], "filled": [], "padded": []}


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"records": [{"user": "a"}, {"usr": "a"}]}, "records[1].usr"),
        ({"records": [{"user": "a"}, {"age": "old"}]}, "records[1].age"),
        ({"records": [{"tags": []}, {"tags": ["a", 1]}]}, "records[1].tags[1]"),
        ({"records": [{"user": "a"}, 1]}, "records[1]"),
        ({"records": None}, "records"),
        ({"records": [{"user": "a"}], "inputs": {"user": ["a"]}}, "inputs.user"),
        ({"records": [], "outputs": ["paded"]}, "outputs[0]"),
    ],
)
def test_a_wrong_record_is_named(stored, body, field):
    assert refused(stored(RANK)(body))["field"] == field


def test_outputs_come_from_any_step_and_need_only_their_own_inputs(stored):
    reply = ok(stored(RANK)({"inputs": {"tags": {"rows": [["a"], []]}}, "outputs": ["tag_ids"]}))
    assert reply["outputs"] == {"tag_ids": {"dtype": "int64", "lengths": [1, 0], "data": [1]}}


def test_chosen_outputs_skip_other_steps_but_not_changes(http, session, stored):
    steps = [
        step("Cast", {"x": [300]}, {"out": "never"}, to="int8"),
        step("MapUpdate", {"map": {"blob": "tags"}, "keys": ["c"], "values": [3]}),
        step("Not", {"x": [True]}, {"out": "no"}),
    ]
    assert data_of(stored({"steps": steps, "outputs": ["never"]})({"outputs": ["no"]})) == {"no": [False]}
    assert ok(http.get(blob_path(session, "tags")))["keys"][-1] == "c"


def test_an_output_of_a_replaced_pipeline_can_be_chosen_at_once(stored):
    for name in ("first", "second"):
        post = stored({"steps": [step("Not", {"x": True}, {"out": name})]})
        assert data_of(post({"outputs": [name]})) == {name: [False]}


def test_like_steps_on_many_columns_keep_their_own_tables_lengths_and_faults(http, session, stored):
    names = [f"c{number}" for number in range(5)]
    for number, name in enumerate(names):
        ok(http.put(blob_path(session, name), json={"keys": ["a", name], "values": [number, 10 + number]}))
    steps = [step("MapLookup", {"map": {"blob": name}, "keys": name}, {"values": f"{name}_id"}) for name in names]
    steps += [step("Cast", {"x": f"{name}_id"}, {"out": f"{name}_byte"}, to="uint8") for name in names]
    post = stored({"inputs": names, "steps": steps, "outputs": [f"{name}_byte" for name in names]})
    inputs = {name: [name, "a"] for name in names}
    expected = {f"{name}_byte": [10 + number, number] for number, name in enumerate(names)}
    assert data_of(post({"inputs": inputs})) == expected
    assert refused(post({"inputs": inputs | {"c3": ["a", "c2"]}}))["field"] == "steps[8].inputs.x[1]"
    assert data_of(post({"inputs": inputs | {"c1": ["a"] * 3}})) == expected | {"c1_byte": [1, 1, 1]}
    ok(http.put(blob_path(session, "c4"), json={"keys": ["a", "c4"], "values": [7, 8]}))
    assert data_of(post({"inputs": inputs})) == expected | {"c4_byte": [8, 7]}
    ok(http.put(blob_path(session, "c4"), json={"keys": [1], "values": [7]}))
    problem = refused(post({"inputs": inputs}))
    assert (problem["field"], problem["detail"].startswith("In steps[4]")) == ("inputs.c4[0]", True)


def test_on_v2_a_floats_null_is_nan_and_rows_are_refused_before_any_change(http, session, stored):
    x = {"name": "x", "datatype": "FP32", "shape": [2], "data": [1, None]}
    assert ok(http.post("/v2/models/Equal/infer", json={"inputs": [x, x | {"name": "y"}]}))["outputs"][0]["data"] == [
        True,
        False,
    ]
    steps = [
        step("MapUpdate", {"map": {"blob": "tags"}, "keys": ["c"], "values": [3]}),
        step("MakeRows", {"lengths": [1], "values": [1]}, {"rows": "rows"}),
    ]
    stored({"steps": steps, "outputs": ["rows"]})
    assert "only tensors" in http.post(f"/v2/models/{session}.p/infer", json={"inputs": []}).json()["error"]
    assert ok(http.get(blob_path(session, "tags")))["keys"] == TAGS["keys"]


@pytest.mark.parametrize("frozen", [True, False])
def test_an_unwanted_look_up_runs_only_if_its_index_can_grow(http, session, stored, frozen):
    ok(http.put(blob_path(session, "i"), json={"keys": ["a"], "frozen": frozen}))
    steps = [step("IndexGet", {"index": {"blob": "i"}, "keys": name}, {"ids": f"{name}_id"}) for name in "xy"]
    post = stored({"inputs": ["x", "y", "z"], "steps": steps})
    body = {"inputs": {"x": ["a"], "y": ["b"], "z": 1}, "outputs": ["x_id"]}
    assert data_of(post(body)) == {"x_id": [1]}
    assert ok(http.get(blob_path(session, "i")))["keys"] == (["a"] if frozen else ["a", "b"])
    assert post(body | {"inputs": {"x": ["a"]}}).status_code == (200 if frozen else 422)
