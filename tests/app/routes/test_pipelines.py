"""Pipelines, ad hoc and stored."""

import numpy as np
import pytest

from tests.calls import MSGPACK, binary, blob_path, map_of, ok, pack, refused, unpack

VOCAB = {"blob": "vocab"}


def step(op, inputs, outputs=None, **args):
    return {"op": op, "inputs": inputs, "outputs": outputs or {}, "args": args}


FEATURES = {
    "inputs": ["lengths", "ids"],
    "steps": [
        step("MapLookup", {"map": VOCAB, "keys": "ids"}, {"values": "rows", "found": "known"}),
        step("BooleanMask", {"data": "rows", "mask": "known"}, {"masked_data": "kept"}),
        step("BooleanMaskLengths", {"lengths": "lengths", "mask": "known"}, {"masked_lengths": "n"}),
        step(
            "PackSegments",
            {"lengths": "n", "data": "kept"},
            {"packed": "batch", "presence_mask": "mask"},
            max_length=2,
            return_presence_mask=True,
        ),
    ],
    "outputs": ["batch", "mask"],
}


@pytest.fixture
def shop(http, session):
    """The path of a session that holds a vocabulary."""
    ok(http.put(blob_path(session, "vocab"), json=map_of([7, 8], [1, 2])))
    return f"/v1/sessions/{session}"


@pytest.fixture(params=["ad hoc", "stored"])
def run_pipeline(request, http, session, shop):
    def run(pipeline, inputs=None, **body):
        body["inputs"] = inputs or {}
        if request.param == "ad hoc":
            return http.post(f"/v1/pipelines/run?session={session}", json={"pipeline": pipeline, **body})
        stored = http.put(f"{shop}/pipelines/p", json=pipeline)
        return http.post(f"{shop}/pipelines/p/run", json=body) if stored.is_success else stored

    return run


def data(response):
    return {name: output.get("data", output) for name, output in ok(response)["outputs"].items()}


def test_steps_feed_each_other(run_pipeline):
    response = run_pipeline(FEATURES, {"lengths": [3, 1], "ids": [8, 9, 7, 5]})
    assert data(response) == {"batch": [2, 1, 0, 0], "mask": [True, True, False, False]}
    assert list(response.json()["versions"]) == ["vocab"]


def test_a_later_step_sees_an_earlier_change_and_an_earlier_export_does_not(run_pipeline, http, shop):
    steps = [
        step("MapToKeyValue", {"map": VOCAB}, {"values": "before"}),
        step("MapUpdate", {"map": "table", "keys": [7, 9], "values": [5, 6]}),
        step("MapLookup", {"map": VOCAB, "keys": [7, 9]}, {"values": "after"}),
    ]
    pipeline = {"inputs": ["table"], "steps": steps, "outputs": ["before", "after", "table"]}
    outputs = data(run_pipeline(pipeline, {"table": VOCAB}, save={"table": "copy"}))
    assert (outputs["before"], outputs["after"]) == ([1, 2], [5, 6])
    assert ok(http.get(f"{shop}/blobs/copy")) == ok(http.get(f"{shop}/blobs/vocab")) == map_of([7, 8, 9], [5, 2, 6])
    assert refused(run_pipeline(pipeline, {"table": map_of([], [])}))["code"] == "not_stored"


def test_a_failure_in_the_last_step_leaves_no_trace(run_pipeline, http, shop):
    before = ok(http.get(f"{shop}/blobs"))
    steps = [
        step("MapErase", {"map": VOCAB, "keys": [7]}, {"erased": "n"}),
        step("Gather", {"data": [0], "indices": "n"}),
    ]
    problem = refused(run_pipeline({"steps": steps, "outputs": ["n"]}, save={"n": "count"}))
    assert problem["detail"].startswith("In steps[1] (Gather): ")
    assert problem["field"].endswith("steps[1].inputs.indices")
    assert (ok(http.get(f"{shop}/blobs")), ok(http.get(f"{shop}/blobs/vocab"))) == (before, map_of([7, 8], [1, 2]))


def test_a_value_made_in_the_pipeline_may_change(run_pipeline):
    steps = [
        step("IndexCreate", {}, {"index": "i"}),
        step("IndexGet", {"index": "i", "keys": [5, 3, 5]}, {"ids": "ids"}),
    ]
    for _ in range(2):
        assert data(run_pipeline({"steps": steps, "outputs": ["ids"]})) == {"ids": [1, 2, 1]}


@pytest.mark.parametrize("inputs", [["history"], {"history": {"dtype": "int32", "shape": [None, None]}}])
def test_rows_as_an_input(run_pipeline, inputs):
    steps = [
        step("SplitRows", {"rows": "history"}, {"lengths": "n"}),
        step("LengthsMax", {"data": "history"}, {"out": "top"}),
    ]
    pipeline = {"inputs": inputs, "steps": steps, "outputs": ["n", "top"]}
    assert data(run_pipeline(pipeline, {"history": {"rows": [[1, 4], []]}})) == {"n": [2, 0], "top": [4, 0]}


def test_inputs_are_held_to_their_declared_types(run_pipeline):
    pipeline = {
        "inputs": {"x": {"dtype": "int8", "shape": [None, 2]}},
        "steps": [step("IsEmpty", {"x": "x"})],
        "outputs": ["x"],
    }
    assert ok(run_pipeline(pipeline, {"x": [[1, 2]]}))["outputs"]["x"]["dtype"] == "int8"
    for wrong, code in [
        ([[1, 300]], "invalid_value"),
        ([1, 2], "shape_mismatch"),
        ({"dtype": "int16", "data": [[1, 200]]}, "out_of_range"),
        ({"dtype": "float32", "data": [[1, 2]]}, "dtype_mismatch"),
    ]:
        assert refused(run_pipeline(pipeline, {"x": wrong}))["code"] == code
    assert refused(run_pipeline(pipeline))["field"] == "inputs.x"
    assert refused(run_pipeline(pipeline, {"x": [[1, 2]], "y": 1}))["field"] == "inputs.y"


@pytest.mark.parametrize(
    ("last", "field", "words"),
    [
        (step("Not", {"x": "smal"}), "steps[1].inputs.x", '"small"'),
        (step("Nott", {"x": "small"}), "steps[1].op", '"Not"'),
        (step("Cast", {"x": "small"}, to="text"), "steps[1].args.to", "Unknown dtype"),
        (step("Cast", {"x": "small"}), "steps[1].args.to", "required"),
        (step("Not", {"x": "small"}, {"out": "ids"}), "steps[1].outputs.out", "again"),
        (step("Not", {"x": "small"}, {"output": "y"}), "steps[1].outputs.output", '"out"'),
        (step("Equal", {"x": "small", "y": "ids"}), "steps[1].inputs.y", "Cast"),
        (step("Equal", {"x": "ids", "y": [0.5]}), "steps[1].inputs.y[0]", "integer"),
        (step("MapLookup", {"map": VOCAB, "keys": {"dtype": "string", "data": "a"}}), "steps[1].inputs.keys", "int64"),
        (step("MapErase", {"map": map_of([], []), "keys": "ids"}), "steps[1].inputs.map", "stored blob"),
        (step("LengthsSum", {"data": "small"}), "steps[1].inputs.lengths", "rows"),
        (
            step("PackSegments", {"lengths": [1], "data": "ids"}, {"presence_mask": "m"}),
            "steps[1].outputs.presence_mask",
            "only when",
        ),
    ],
)
def test_a_faulty_pipeline_is_refused_when_stored(http, shop, last, field, words):
    steps = [step("Less", {"x": "ids", "y": 5}, {"out": "small"}), last]
    problem = refused(
        http.put(f"{shop}/pipelines/p", json={"inputs": {"ids": {"dtype": "int64", "shape": [None]}}, "steps": steps})
    )
    assert (problem["field"], words in problem["detail"], "steps[1]" in problem["detail"]) == (field, True, True), (
        problem
    )
    refused(http.get(f"{shop}/pipelines/p"), 404)


def test_a_stored_pipeline_is_read_replaced_and_deleted(http, shop):
    path = f"{shop}/pipelines/p"
    assert http.put(path, json=FEATURES).status_code == 201
    assert ok(http.get(path)) == FEATURES
    ok(http.post(f"{path}/run", json={"inputs": {"lengths": [], "ids": []}}))
    literal = {"steps": [step("Unique", {"data": binary(np.array([3, 1], "i2"))}, {"unique": "u"})], "outputs": ["u"]}
    version = unpack(http.put(path, content=pack(literal), headers=MSGPACK))["version"]
    assert data(http.post(f"{path}/run")) == {"u": [1, 3]}
    assert ok(http.get(path))["steps"][0]["inputs"]["data"]["data"] == [3, 1]
    assert [(each["pipeline"], each["version"]) for each in ok(http.get(f"{shop}/pipelines"))["pipelines"]] == [
        ("p", version)
    ]
    assert http.delete(path).status_code == 204
    assert refused(http.post(f"{path}/run"), 404)["code"] == "pipeline_not_found"


@pytest.mark.parametrize("headers", [{}, MSGPACK])
def test_a_pipeline_with_an_infinite_literal_can_be_put_back(http, shop, headers):
    pipeline = {"steps": [step("Less", {"x": binary(np.ones(1)), "y": np.inf}, {"out": "out"})], "outputs": ["out"]}
    unpack(http.put(f"{shop}/pipelines/p", content=pack(pipeline), headers=MSGPACK))
    http.put(f"{shop}/pipelines/q", content=http.get(f"{shop}/pipelines/p", headers=headers).content, headers=headers)
    assert data(http.post(f"{shop}/pipelines/q/run")) == {"out": [True]}


def test_ad_hoc_pipelines_that_differ_in_one_literal_keep_their_own_answers(http):
    for literal, dtype in [(1, "int64"), (1.0, "float64"), (True, "bool"), ([1] * 2000, "int64")] * 2:
        pipeline = {
            "steps": [step("Where", {"condition": True, "x": literal, "y": literal}, {"out": "out"})],
            "outputs": ["out"],
        }
        assert ok(http.post("/v1/pipelines/run", json={"pipeline": pipeline}))["outputs"]["out"]["dtype"] == dtype
