"""Arrow streams as the bodies and replies of runs and blobs."""

import json

import numpy as np
import pyarrow as pa
import pytest

from tests.app.routes.test_columns import RANK, RANKED, RECORDS, TAGS, data_of
from tests.app.routes.test_pipelines import step
from tests.arrow import ACCEPT_ARROW, ARROW, MEDIA_TYPE, stream, table_of
from tests.calls import blob_path, ok, refused
from tests.servers import Server

COLUMNS = pa.Table.from_pylist(RECORDS).append_column("when", pa.nulls(3, pa.date32()))
RANKED_COLUMNS = RANKED | {"padded": [[2, 0, 0], [0, 0, 0], [1, 0, 0]]}


@pytest.fixture
def stored(http, session):
    """Store a pipeline beside the map `tags`, and give a function that posts columns or JSON to it."""
    ok(http.put(blob_path(session, "tags"), json=TAGS))
    path = f"/v1/sessions/{session}/pipelines/p"

    def post(columns=None, headers=None, **options):
        body = {} if columns is None else {"content": stream(columns)}
        return http.post(f"{path}/run", headers=(ARROW if body else {}) | (headers or {}), **body, **options)

    def store(pipeline):
        ok(http.put(path, json=pipeline))
        return post

    return store


def test_a_run_answers_arrow_with_arrow_and_gives_the_versions(stored, http, session):
    reply = table_of(stored(RANK)(COLUMNS))
    assert reply.to_pydict() == RANKED_COLUMNS
    assert reply.schema.types == [pa.int64(), pa.float32(), pa.list_(pa.int64(), 3)]
    version = http.get(blob_path(session, "tags")).headers["etag"].strip('"')
    assert json.loads(reply.schema.metadata[b"versions"]) == {"tags": version}


def test_either_side_may_be_json(stored):
    post = stored(RANK)
    assert data_of(post(COLUMNS, {"accept": "application/json"})) == RANKED
    assert table_of(post(json={"records": RECORDS}, headers=ACCEPT_ARROW)).to_pydict() == RANKED_COLUMNS


def test_the_url_chooses_outputs_and_only_their_inputs_are_needed(stored):
    post = stored(RANK)
    reply = table_of(post(COLUMNS.select(["tags"]), params={"outputs": "tag_ids,tags"}))
    assert reply.to_pydict() == {"tag_ids": [[2, 0, 0], [], [1]], "tags": [["b", "z", None], [], ["a"]]}
    assert refused(post(COLUMNS.select(["tags"])))["field"] == "inputs.user"
    assert refused(post(COLUMNS, params={"outputs": "padde"}))["code"] == "unknown_name"
    assert refused(post(json={"outputs": ["tags"]}, params={"outputs": "tags"}))["field"] == "outputs"


def test_no_rows_give_no_rows(stored):
    assert table_of(stored(RANK)(COLUMNS[:0])).to_pydict() == {"user_id": [], "filled": [], "padded": []}


def test_a_null_in_a_dictionary_column_stays_missing(stored):
    keys = pa.array(["a", None, "b"]).dictionary_encode()
    look_up = step("MapLookup", {"map": {"blob": "tags"}, "keys": "k"}, {"values": "ids", "found": "found"})
    reply = table_of(stored({"inputs": ["k"], "steps": [look_up], "outputs": ["ids", "found"]})({"k": keys}))
    assert reply.to_pydict() == {"ids": [1, -1, 2], "found": [True, False, True]}


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("repeat", [1, 10_000])
def test_many_like_columns_keep_their_own_values_whatever_their_layouts(stored, declared, repeat):
    inputs = {name: {"dtype": "string", "shape": [None]} for name in "pqr"}
    steps = [step("MapLookup", {"map": {"blob": "tags"}, "keys": name}, {"values": name * 2}) for name in inputs]
    post = stored({"inputs": inputs if declared else list(inputs), "steps": steps, "outputs": ["pp", "qq", "rr"]})
    words = {"p": ["a", "b"], "q": [None, ""], "r": ["b", "z"]}
    coded = pa.dictionary(pa.int8(), pa.string())
    for types in (["string"] * 3, [pa.string_view()] * 3, [coded] * 3, ["string", "large_string", coded]):
        columns = {name: pa.array(words[name] * repeat, kind) for name, kind in zip("rqp", types, strict=True)}
        assert table_of(post(columns)).to_pydict() == {
            "pp": [1, 2] * repeat,
            "qq": [-1, 9] * repeat,
            "rr": [2, -1] * repeat,
        }


def test_a_misfit_among_like_columns_is_named(stored):
    inputs = {name: {"dtype": "int8", "shape": [None]} for name in "pqr"}
    steps = [step("Less", {"x": name, "y": 2}, {"out": name * 2}) for name in inputs]
    post = stored({"inputs": inputs, "steps": steps, "outputs": ["rr"]})
    assert table_of(post({"p": [1, 2], "q": [3, 4], "r": [5, 1]})).to_pydict() == {"rr": [False, True]}
    assert refused(post({"p": [1, 2], "q": [3, 400], "r": [5, 1]}))["field"].endswith("inputs.q[1]")
    assert refused(post({"p": [1], "q": [3], "r": ["5"]}))["code"] == "dtype_mismatch"


@pytest.mark.parametrize("other", ["size", "distinct", "table"])
def test_outputs_that_are_no_table_are_refused_before_anything_changes(stored, http, session, other):
    ok(http.put(blob_path(session, "seen"), json={"key_dtype": "string", "keys": []}))
    steps = [
        step("IndexGet", {"index": {"blob": "seen"}, "keys": "k"}, {"ids": "ids"}),
        step("IndexSize", {"index": {"blob": "seen"}}, {"size": "size"}),
        step("Unique", {"data": "k"}, {"unique": "distinct"}),
        step("CreateMap", {}, {"map": "table"}),
    ]
    problem = refused(stored({"inputs": ["k"], "steps": steps, "outputs": ["ids", other]})({"k": ["a", "a"]}))
    assert (problem["code"], problem["field"]) == ("not_a_table", f"outputs.{other}")
    assert ok(http.get(blob_path(session, "seen")))["keys"] == []


def test_a_saved_output_is_described_in_the_metadata(stored):
    reply = table_of(stored(RANK)(json={"records": RECORDS, "save": {"padded": "kept"}}, headers=ACCEPT_ARROW))
    assert reply.column_names == ["user_id", "filled"]
    assert json.loads(reply.schema.metadata[b"saved"])["padded"]["blob"] == "kept"


def test_a_body_that_is_not_arrow_is_a_400(stored):
    assert refused(stored(RANK)(headers=ARROW, content=b"{}"), 400)["code"] == "unreadable_body"


@pytest.mark.parametrize(
    ("columns", "document"),
    [
        ({"value": [7, 8], "key": pa.array(["é", ""]).dictionary_encode()}, ("string", ["é", ""], "int64")),
        (
            {"key": pa.array([2**64 - 1, 0], "uint64"), "value": pa.array([7, 8], "uint8")},
            ("uint64", [2**64 - 1, 0], "int32"),
        ),
        (
            {"key": pa.array([2**32 - 1, 0], "uint32"), "value": pa.array([7, 8], "int32")},
            ("int64", [2**32 - 1, 0], "int32"),
        ),
    ],
)
def test_a_map_goes_in_and_out(http, session, columns, document):
    path, (key_dtype, keys, value_dtype) = blob_path(session, "m"), document
    assert ok(http.put(path, content=stream(columns, 1, compression="zstd"), headers=ARROW))["kind"] == "map"
    assert ok(http.get(path)) == {"key_dtype": key_dtype, "value_dtype": value_dtype, "keys": keys, "values": [7, 8]}
    expected = pa.table({"key": pa.array(keys, key_dtype), "value": pa.array([7, 8], value_dtype)})
    assert table_of(http.get(path, headers=ACCEPT_ARROW)) == expected


@pytest.mark.parametrize("keys", [[], ["b", "a"]])
def test_an_index_keeps_its_settings(http, session, keys):
    index = {"key_dtype": "string", "keys": keys, "frozen": True, "max_elements": 9}
    ok(http.put(blob_path(session, "i"), json=index))
    reply = http.get(blob_path(session, "i"), headers=ACCEPT_ARROW)
    assert table_of(reply).schema.metadata == {b"frozen": b"true", b"max_elements": b"9"}
    described = ok(http.put(blob_path(session, "copy"), content=reply.content, headers=ARROW))
    assert (described["frozen"], described["max_elements"]) == (True, 9)
    assert ok(http.get(blob_path(session, "copy"))) == index


@pytest.mark.parametrize(
    ("columns", "code"),
    [
        ({"key": [1], "values": [1]}, "missing"),
        ({"key": ["a", None]}, "missing_value"),
        ({"key": ["a", "a"], "value": [1, 2]}, "duplicate_key"),
        ({"key": [1.5]}, "dtype_mismatch"),
        ({"key": [[1]]}, "wrong_rank"),
        ({"key": [1], "value": pa.array([2**63], "uint64")}, "out_of_range"),
        (pa.table({"key": [1]}, metadata={"frozen": "yes"}), "invalid_value"),
    ],
)
def test_a_table_that_is_no_map_or_index_is_refused(http, session, columns, code):
    assert refused(http.put(blob_path(session, "m"), content=stream(columns), headers=ARROW))["code"] == code


def test_a_tensor_does_not_come_as_arrow(http, session):
    ok(http.put(blob_path(session, "t"), json=[1]))
    assert refused(http.get(blob_path(session, "t"), headers=ACCEPT_ARROW))["code"] == "not_a_table"


def test_expansion_is_held_to_the_memory_for_requests(own, tmp_path):
    http = own(Server(tmp_path, "--max-inflight-bytes", 8 << 20)).http
    ok(http.put("/v1/sessions/s/pipelines/p", json={"inputs": ["x"], "steps": [step("IsEmpty", {"x": "x"})]}))
    for body in (stream({"x": np.zeros(2 << 20)}, compression="zstd"), stream({"x": pa.nulls(2 << 20)})):
        problem = refused(http.post("/v1/sessions/s/pipelines/p/run", content=body, headers=ARROW), 413)
        assert "--max-inflight-bytes" in problem["detail"]


def test_the_openapi_document_lists_arrow(http):
    run = ok(http.get("/openapi.json"))["paths"]["/v1/sessions/{session}/pipelines/{name}/run"]["post"]
    assert MEDIA_TYPE in run["requestBody"]["content"].keys() & run["responses"]["200"]["content"].keys()
