"""Answers and bytes recorded from real Caffe2 and Paddle, and requests that broke other services."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest

from tests.calls import MSGPACK, array_of, binary, blob_path, contains, ok, pack, refused, unpack

RECORDS = Path(__file__).parents[2] / "records"
PROTOBUF = {"content-type": "application/x-protobuf", "accept": "application/x-protobuf"}


def load(pattern):
    return [json.loads(line) for path in sorted(RECORDS.glob(pattern)) for line in path.read_text().splitlines()]


def by_id(record):
    return record.get("id") or record["case"]


def pairs(table):
    keys, values = (
        array_of({"dtype": table[f"{name}_dtype"], "shape": [-1], "data": table[f"{name}s"]})
        for name in ("key", "value")
    )
    return sorted(zip(keys.tolist(), values.tolist(), strict=True))


def assert_same(got, wanted, rtol=None):
    if "keys" in wanted:
        assert (got["key_dtype"], got["value_dtype"]) == (wanted["key_dtype"], wanted["value_dtype"])
        assert pairs(got) == pairs(wanted)
        return
    assert (got["dtype"], got["shape"]) == (wanted["dtype"], wanted["shape"])
    if rtol:
        np.testing.assert_allclose(array_of(got), array_of(wanted), rtol=rtol)
    else:
        assert repr(array_of(got).tolist()) == repr(array_of(wanted).tolist())


def in_binary(value):
    return binary(array_of(value)) if value.get("dtype", "string") != "string" else value


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
@pytest.mark.parametrize("record", load("conformance/[A-Z]*.jsonl"), ids=by_id)
def test_operator_record(http, record, encoding):
    path = f"/v1/ops/{record['op']}"
    if encoding == "json":
        response = http.post(path, json={"inputs": record["inputs"], "args": record["args"]})
    else:
        inputs = {name: in_binary(value) for name, value in record["inputs"].items()}
        response = http.post(path, content=pack({"inputs": inputs, "args": record["args"]}), headers=MSGPACK)
    if "error" in record:
        assert refused(response)["detail"]
        return
    outputs = (ok if encoding == "json" else unpack)(response)["outputs"]
    assert outputs.keys() == record["outputs"].keys()
    if record["op"] == "MapToKeyValue":
        order = np.argsort(array_of(outputs["keys"]))
        outputs = {name: tensor | {"data": array_of(tensor)[order].tolist()} for name, tensor in outputs.items()}
    for name, wanted in record["outputs"].items():
        assert_same(outputs[name], wanted, record.get("rtol"))


@pytest.mark.parametrize("record", load("conformance/blobs.jsonl"), ids=by_id)
def test_blob_record(http, session, record):
    path, recorded = blob_path(session, record["name"]), base64.b64decode(record["blob_base64"])
    ok(http.put(path, content=recorded, headers=PROTOBUF))
    assert_same(ok(http.get(path)), record["value"])
    assert http.get(path, headers=PROTOBUF).content == recorded
    if "data" in record["value"]:
        ok(http.put(path, json=record["value"]))
        assert http.get(path, headers=PROTOBUF).content == recorded


@pytest.mark.parametrize("case", load("requests.jsonl"), ids=by_id)
def test_case(http, case):
    for step in case["steps"]:
        response = http.request(step["method"], step["path"], json=step.get("body"), content=step.get("text"))
        assert response.status_code in step["status"], response.text
        assert contains(response.json(), step.get("reply_has", {})), response.text
