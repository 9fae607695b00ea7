"""An error says what was probably meant, and points at something that the caller sent."""

import pytest

from tests.calls import blob_path, call, ok, refused

MAP = {"keys": [1], "values": [2]}


@pytest.mark.parametrize(("written", "meant"), [("log1p", "Log1p"), ("top_k", "TopK"), ("MapLokup", "MapLookup")])
def test_a_near_name_is_suggested(http, written, meant):
    assert refused(call(http, written), 404)["detail"].endswith(f'the nearest valid name is "{meant}".')


def test_a_far_name_gets_the_valid_ones(http):
    detail = refused(call(http, "Softplus"), 404)["detail"]
    assert ("nearest" in detail, "Log1p, " in detail, "TopK, " in detail) == (False, True, True)
    detail = refused(call(http, "IndexCreate", args={"value": 1}))["detail"]
    assert detail.endswith("the valid names are: key_dtype, max_elements.")


@pytest.mark.parametrize(
    ("op", "body", "field", "hint"),
    [
        ("Log1p", {"x": [1]}, "x", '{"inputs": {NAME: VALUE}}'),
        ("MapLookup", {"inputs": {"map": "vocab", "keys": [1]}}, "inputs.map", '{"blob": NAME}'),
        ("Gather", {"inputs": {"data": "table", "indices": [1]}}, "inputs.data", '{"blob": NAME}'),
        ("MatMul", {"inputs": {"x": [1], "y": "weights"}}, "inputs.y", '{"blob": NAME}'),
        ("MapLookup", {"inputs": {"map": {"a": 1}, "keys": ["a"]}}, "inputs.map.a", '{"keys": [...], "values": [...]}'),
        ("TopK", {"inputs": {"x": [1], "k": 1}}, "inputs.k", 'goes in "args"'),
        ("FillMissing", {"inputs": {"x": [1], "value": 0}, "args": {"value": 0}}, "args.value", 'goes in "inputs"'),
    ],
)
def test_a_wrong_form_is_pointed_to_the_right_one(http, op, body, field, hint):
    problem = refused(http.post(f"/v1/ops/{op}", json=body))
    assert (problem["field"], hint in problem["detail"]) == (field, True), problem


def test_the_right_form_of_a_stored_map_and_of_a_blob_in_a_step(http, session):
    assert '"values": [...]' in refused(http.put(blob_path(session, "vocab"), json={"ant": 1, "bee": 2}))["detail"]
    step = {"op": "MapLookup", "inputs": {"map": "vocab", "keys": [1]}}
    assert '{"blob": NAME}' in refused(http.post("/v1/pipelines/run", json={"pipeline": {"steps": [step]}}))["detail"]


@pytest.mark.parametrize(
    ("op", "inputs", "field"),
    [
        ("Gather", {"data": [1, 2], "indices": [[0, 1], [1, 5]]}, "inputs.indices[1][1]"),
        ("Gather", {"data": [1, 2], "indices": {"rows": [[0], [], [1, 5]]}}, "inputs.indices[2][1]"),
        ("SparseLengthsSum", {"data": [1, 2], "indices": {"rows": [[0], [5]]}}, "inputs.indices[1][0]"),
        ("FloorDiv", {"x": [1, 2], "y": 0}, "inputs.y"),
        ("MergeIdLists", {"values_0": {"rows": [[1]]}, "values_1": {"rows": [[1], [2]]}}, "inputs.values_1"),
    ],
)
def test_the_field_is_one_that_was_sent(http, op, inputs, field):
    assert refused(call(http, op, inputs))["field"] == field


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"inputs": {"age": [1, None]}}, "inputs.age[1]"),
        ({"inputs": {"age": [1, "old"]}}, "inputs.age[1]"),
        ({"inputs": {"age": [True]}}, "inputs.age[0]"),
        ({"records": [{"age": 1}, {}]}, "records[1].age"),
        ({"records": [{"age": [1]}, {"age": [2, None]}]}, "records[1].age[1]"),
        ({"records": [{"age": 1}] * 300 + [{"age": -(2**63)}]}, "records[300].age"),
    ],
)
def test_a_stored_pipeline_blames_the_data_of_the_run(http, session, body, field):
    path = f"/v1/sessions/{session}/pipelines/p"
    ok(
        http.put(
            path, json={"inputs": ["age"], "steps": [{"op": "Abs", "inputs": {"x": "age"}, "outputs": {"out": "y"}}]}
        )
    )
    problem = refused(http.post(f"{path}/run", json=body))
    assert (problem["field"], problem["detail"].startswith("In steps[0] (Abs): ")) == (field, True)
