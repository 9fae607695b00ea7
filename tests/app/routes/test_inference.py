"""/v2 over raw HTTP. tests/interop does the same with the stock clients."""

import gzip
import json
import random
import struct
import zlib

import numpy as np
import pytest

from tests.calls import blob_path, map_of, ok
from tests.servers import Server

HEADER_LENGTH = "inference-header-content-length"
LARGE_ID = 2**53 + 1
BINARY_REPLY = {"binary_data_output": True}
LOOKUP = {
    "inputs": {"ids": {"dtype": "int64", "shape": [None]}},
    "steps": [
        {
            "op": "MapLookup",
            "inputs": {"map": {"blob": "vocab"}, "keys": "ids"},
            "outputs": {"values": "rows", "found": "known"},
        }
    ],
    "outputs": ["rows", "known"],
}
GROW = {
    "inputs": ["tags"],
    "steps": [{"op": "IndexGet", "inputs": {"index": {"blob": "tags"}, "keys": "tags"}, "outputs": {"ids": "ids"}}],
    "outputs": ["ids"],
}


def tensor(name, datatype, data, shape=None):
    return {"name": name, "datatype": datatype, "shape": [len(data)] if shape is None else shape, "data": data}


def raw(name, datatype, shape, size):
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": {"binary_data_size": size}}


def framed(*strings):
    return b"".join(struct.pack("<I", len(string)) + string for string in strings)


def post(http, model, content, headers=None):
    return http.post(f"/v2/models/{model}/infer", content=content, headers=headers)


def infer(http, model, *inputs, tail=None, headers=None, **fields):
    header = json.dumps({"inputs": inputs, **fields}).encode()
    length = {} if tail is None else {HEADER_LENGTH: str(len(header))}
    return post(http, model, header + (tail or b""), length | (headers or {}))


def data_of(response):
    return {output["name"]: output["data"] for output in ok(response)["outputs"]}


def split(response):
    assert response.headers["content-type"] == "application/octet-stream", response.text
    length = int(response.headers[HEADER_LENGTH])
    return json.loads(response.content[:length])["outputs"], response.content[length:]


def error(response, status=422):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    assert response.json().keys() == {"error"}
    return response.json()["error"]


def store(http, session, name, pipeline, headers=None):
    ok(http.put(f"/v1/sessions/{session}/pipelines/{name}", json=pipeline, headers=headers))
    return f"{session}.{name}"


def test_json_reply(http):
    response = infer(http, "Less", tensor("x", "FP32", [[1, 3]], [1, 2]), tensor("y", "FP32", [2], []), id="r1")
    assert HEADER_LENGTH not in response.headers
    assert ok(response) == {
        "model_name": "Less",
        "model_version": "1",
        "id": "r1",
        "outputs": [tensor("out", "BOOL", [True, False], [1, 2])],
    }


@pytest.mark.parametrize(
    ("datatype", "data", "content"),
    [
        ("BOOL", [True, False], b"\1\0"),
        ("INT8", [-128, 127], b"\x80\x7f"),
        ("UINT8", [0, 255], b"\0\xff"),
        ("INT16", [-2, 258], struct.pack("<2h", -2, 258)),
        ("UINT16", [1, 65535], struct.pack("<2H", 1, 65535)),
        ("UINT32", [1, 2**32 - 1], struct.pack("<2I", 1, 2**32 - 1)),
        ("UINT64", [1, 2**64 - 1], struct.pack("<2Q", 1, 2**64 - 1)),
        ("INT32", [-(2**31), 1], struct.pack("<2i", -(2**31), 1)),
        ("INT64", [LARGE_ID, -(2**63)], struct.pack("<2q", LARGE_ID, -(2**63))),
        ("FP16", [0.5, -65504.0], struct.pack("<2e", 0.5, -65504)),
        ("FP32", [1.5, "Infinity"], struct.pack("<2f", 1.5, np.inf)),
        ("FP64", [0.1, "-Infinity"], struct.pack("<2d", 0.1, -np.inf)),
        ("BYTES", ["é\0", ""], framed(b"\xc3\xa9\0", b"")),
    ],
)
def test_each_datatype_crosses_between_json_and_binary(http, datatype, data, content):
    both = tensor("indices", "INT32", [0, 1])
    as_json = infer(http, "Gather", raw("data", datatype, [2], len(content)), both, tail=content)
    assert ok(as_json)["outputs"] == [tensor("out", datatype, data)]
    as_binary = infer(http, "Gather", tensor("data", datatype, data), both, parameters=BINARY_REPLY)
    assert split(as_binary) == ([raw("out", datatype, [2], len(content))], content)


def test_outputs_come_in_the_order_and_encoding_asked_for(http):
    data = tensor("data", "INT16", [7, 5, 7])
    outputs = [{"name": "remapping"}, {"name": "unique"}]
    described, tail = split(infer(http, "Unique", data, outputs=outputs, parameters=BINARY_REPLY))
    assert [output["name"] for output in described] == ["remapping", "unique"]
    assert tail == struct.pack("<3i2h", 1, 0, 1, 5, 7)
    outputs[0]["parameters"] = {"binary_data": False}
    described, tail = split(infer(http, "Unique", data, outputs=outputs, parameters=BINARY_REPLY))
    assert (described[0]["data"], tail) == ([1, 0, 1], struct.pack("<2h", 5, 7))
    assert data_of(infer(http, "Unique", data, outputs=outputs[1:])) == {"unique": [5, 7]}


@pytest.mark.parametrize("datatype", ["INT64", "BYTES"])
@pytest.mark.parametrize("data", [{}, {"data": None}, {"data": []}])
def test_an_empty_binary_tensor_needs_no_length_header(http, datatype, data):
    empty = raw("data", datatype, [0, 3], 0) | data
    response = infer(http, "BooleanMask", empty, tensor("mask", "BOOL", []), parameters=BINARY_REPLY)
    assert split(response) == ([raw("masked_data", datatype, [0, 3], 0)], b"")


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_large_compressed_body(http, encoding, compress):
    ids = np.arange(300_000)
    document = {"inputs": [raw("x", "INT64", [len(ids)], ids.nbytes)], "parameters": {"to": "int32"} | BINARY_REPLY}
    header = json.dumps(document).encode()
    headers = {HEADER_LENGTH: str(len(header)), "content-encoding": encoding}
    response = post(http, "Cast", compress(header + ids.tobytes()), headers)
    assert "content-encoding" not in response.headers
    assert split(response)[1] == ids.astype("<i4").tobytes()


def test_parameters_are_arguments(http):
    x = tensor("x", "INT32", [300])
    noise = {"sequence_id": 1, "sequence_start": True, "sequence_end": False, "priority": 1, "timeout": 5}
    assert data_of(infer(http, "Cast", x, parameters={"to": "int8", "overflow": "wrap"} | noise)) == {"out": [44]}
    assert error(infer(http, "Cast", x)) == "parameters.to: parameters.to is required."
    assert "overflow" in error(infer(http, "Cast", x, parameters={"to": "int8", "overflw": "wrap"}))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (tensor("x", "INT32", [1, 3000000000]), "inputs[0].data[1]"),
        (tensor("x", "INT64", [1, 1.5]), "inputs[0].data[1]"),
        (tensor("x", "INT64", [1, True]), "inputs[0].data[1]"),
        (tensor("x", "UINT8", [1, -1]), "inputs[0].data[1]"),
        (tensor("x", "FP32", [1, 1e40]), "inputs[0].data[1]"),
        (tensor("x", "FP16", [1, 70000]), "inputs[0].data[1]"),
        (tensor("x", "INT64", [1, None]), "inputs.x[1]"),
        (tensor("x", "BYTES", ["a", 1]), "inputs[0].data[1]"),
        (tensor("x", "INT64", [[1, 2], [3]], [3]), "inputs[0].data"),
        (tensor("x", "INT64", [1, 2], [3]), "inputs[0].data"),
        (tensor("x", "INT64", [1], [-1]), "inputs[0].shape[0]"),
        (tensor("x", "BF16", [1]), "inputs[0].datatype"),
        (tensor("x", "int64", [1]), "inputs[0].datatype"),
        (tensor("x", "INT64", None, [1]), "either data or"),
        (tensor("x", "INT64", [1]) | {"parameters": {"binary_data_size": 0}}, "either data or"),
        (tensor("x", "INT64", [1]) | {"parameters": {"shared_memory_region": "r"}}, "not supported"),
        (tensor("x", "INT64", [1]) | {"dtype": "int64"}, "inputs[0].dtype"),
        (tensor("y", "INT64", [1]), "inputs.y"),
    ],
)
def test_wrong_inputs(http, x, message):
    assert message in error(infer(http, "IsEmpty", x))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"outputs": [{"name": "pakced"}]}, "packed"),
        ({"outputs": [{"name": "presence_mask"}]}, "return_presence_mask"),
        ({"outputs": [{"name": "packed"}, {"name": "packed"}]}, "outputs[1].name"),
        ({"outputs": [{"name": "packed", "parameters": {"binary_data": "yes"}}]}, "binary_data"),
        ({"outputs": [{"name": "packed", "parameters": {"classification": 3}}]}, "not supported"),
        ({"parameters": {"binary_data_output": 1}}, "binary_data_output"),
        ({"id": 7}, "id"),
    ],
)
def test_wrong_requests(http, fields, message):
    inputs = tensor("lengths", "INT32", [1]), tensor("data", "INT64", [5])
    assert message in error(infer(http, "PackSegments", *inputs, **fields))


def test_a_repeated_input_is_refused(http):
    assert "inputs[1].name" in error(infer(http, "Not", *[tensor("x", "BOOL", [True])] * 2))


@pytest.mark.parametrize(
    ("x", "tail", "status", "message"),
    [
        (raw("x", "INT32", [2], 8), bytes(4), 400, "4 bytes that are left"),
        (raw("x", "INT32", [2], 8), bytes(9), 400, "1 bytes beyond"),
        (raw("x", "INT32", [2], 8), None, 400, "0 bytes that are left"),
        (raw("x", "INT32", [2], -8), bytes(8), 400, "binary_data_size"),
        (raw("x", "INT32", [2], "8"), bytes(8), 400, "binary_data_size"),
        (raw("x", "INT32", [2], 7), bytes(7), 422, "4 bytes an element"),
        (raw("x", "INT32", [2], 12), bytes(12), 422, "inputs[0].data"),
        (raw("x", "BOOL", [2], 2), b"\1\2", 422, "inputs[0].data[1]"),
        (raw("x", "BYTES", [2], 5), framed(b"a"), 422, "inputs[0].data"),
        (raw("x", "BYTES", [1], 10), framed(b"a", b"b"), 422, "take 5 bytes"),
        (raw("x", "BYTES", [1], 5), b"\xff\xff\xff\xffa", 422, "by their lengths"),
        (raw("x", "BYTES", [2], 10), framed(b"a", b"\xff"), 422, "inputs[0].data[1]"),
        (raw("x", "BYTES", [2**62], 0), b"", 413, "limited to"),
        (raw("x", "INT8", [0, 2**70], 0), b"", 413, "limited to"),
    ],
)
def test_wrong_framing(http, x, tail, status, message):
    assert message in error(infer(http, "IsEmpty", x, tail=tail), status)


@pytest.mark.parametrize("length", ["0", "3", "15", "-1", "1.5", "many", "9" * 19, "9" * 5000])
def test_a_wrong_header_length(http, length):
    assert error(post(http, "IsEmpty", b'{"inputs": []}', {HEADER_LENGTH: length}), 400)


def test_damaged_requests_never_give_500(http):
    rng = random.Random(2)
    oddities = [None, True, -1, 0, 1, 2, 5, 2**31, 2**64, 1.5, "", "BYTES", "FP16", [], [0], [[1]], [2**40], {}]
    statuses = set()
    for _ in range(600):
        inputs = [raw("data", "BYTES", [2], 11), raw("indices", "INT32", [2], 8)]
        outputs = [{"name": "out", "parameters": {"binary_data": True}}]
        document = {"id": "r", "inputs": inputs, "outputs": outputs, "parameters": {}}
        if rng.random() < 0.6:
            part = rng.choice([document, *inputs, *outputs, *(each["parameters"] for each in inputs + outputs)])
            part[rng.choice([*part, "data"])] = rng.choice(oddities)
        header = json.dumps(document).encode()
        body = bytearray(header + framed(b"ab", b"c") + struct.pack("<2i", 1, 0))
        if rng.random() < 0.5:
            at = rng.randrange(rng.choice([0, len(header)]), len(body))
            body[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        length = len(header) + rng.choice([0] * 8 + [-1, 1, 100])
        response = post(http, "Gather", bytes(body), {HEADER_LENGTH: str(length)})
        assert response.status_code == 200 or response.json()["error"]
        assert response.status_code in (200, 400, 413, 422), (body, response.text)
        statuses.add(response.status_code)
    assert statuses >= {200, 400, 422}


def test_stored_pipeline(http, session):
    version = ok(http.put(blob_path(session, "vocab"), json=map_of([7, LARGE_ID], [1, 2])))["version"]
    model, ids = store(http, session, "lookup", LOOKUP), tensor("ids", "INT64", [LARGE_ID, 8])
    response = infer(http, model, ids)
    assert data_of(response) == {"rows": [2, -1], "known": [True, False]}
    (stored,) = ok(http.get(f"/v1/sessions/{session}/pipelines"))["pipelines"]
    used = {"pipeline.version": stored["version"], "pipeline.digest": stored["digest"]}
    assert response.json()["parameters"] == used | {"versions.vocab": version}
    ok(http.put(blob_path(session, "vocab"), json=map_of([8], [3])))
    assert data_of(infer(http, f"{model}/versions/1", ids, outputs=[{"name": "rows"}])) == {"rows": [-1, 3]}
    assert "rows" in error(infer(http, model, ids, outputs=[{"name": "row"}]))
    assert "no arguments" in error(infer(http, model, ids, parameters={"default": 0}))
    assert "declared as" in error(infer(http, model, tensor("ids", "FP32", [8])))
    ok(http.delete(blob_path(session, "vocab")))
    assert "vocab" in error(infer(http, model, ids), 404)


def test_a_refused_call_changes_nothing(http, session):
    ok(http.put(blob_path(session, "tags"), json={"key_dtype": "string", "keys": []}))
    with_map = GROW | {"steps": [*GROW["steps"], {"op": "CreateMap", "outputs": {"map": "m"}}], "outputs": ["ids", "m"]}
    model = store(http, session, "grow", with_map)
    assert "only tensors" in error(infer(http, model, tensor("tags", "BYTES", ["a"])))
    assert error(infer(http, model, tensor("tags", "BYTES", ["b"]), outputs=[{"name": "id"}]))
    assert data_of(infer(http, model, tensor("tags", "BYTES", ["c"]), outputs=[{"name": "ids"}])) == {"ids": [1]}


def test_pipeline_metadata(http, session):
    ok(http.put(blob_path(session, "vocab"), json=map_of([7], [1]) | {"value_dtype": "int32"}))
    model = store(http, session, "lookup", LOOKUP)
    assert ok(http.get(f"/v2/models/{model}")) == {
        "name": model,
        "versions": ["1"],
        "platform": "opserve",
        "inputs": [{"name": "ids", "datatype": "INT64", "shape": [-1]}],
        "outputs": [
            {"name": "rows", "datatype": "INT32", "shape": [-1]},
            {"name": "known", "datatype": "BOOL", "shape": [-1]},
        ],
    }
    untyped = ok(http.get(f"/v2/models/{store(http, session, 'grow', GROW)}/config"))
    assert untyped["input"] == [{"name": "tags", "data_type": "TYPE_INT64", "dims": [-1]}]


def test_every_operator_takes_and_gives_what_its_metadata_says(http):
    names = [entry["name"] for entry in ok(http.post("/v2/repository/index")) if "." not in entry["name"]]
    assert {"IsEmpty", "MergeIdLists", "PackSegments"} <= set(names)
    needed = {"PackSegments": {"return_presence_mask": True}, "Unique": {"return_counts": True}}
    for name in names:
        assert ok(http.get(f"/v2/models/{name}/versions/1/ready")) == {"name": name, "ready": True}
        described = ok(http.get(f"/v2/models/{name}"))
        assert len(ok(http.get(f"/v2/models/{name}/config"))["output"]) == len(described["outputs"])
        listed = ok(http.get(f"/v1/ops/{name}"))
        args = listed["examples"][0]["request"].get("args", {}) | needed.get(name, {})
        ones = [
            each
            | {
                "shape": [1] * len(each["shape"]),
                "data": ["1" if each["datatype"] == "BYTES" else int(each["name"] != "indices")],
            }
            for each in described["inputs"]
        ]
        outputs = ok(infer(http, name, *ones, parameters=args))["outputs"]
        assert list(map(outline, outputs)) == list(map(outline, described["outputs"])), name


def outline(described):
    return described["name"], described["datatype"], len(described["shape"])


@pytest.mark.parametrize(
    ("model", "message"),
    [("Les", "Less"), ("MapLookup", "stored pipeline"), ("Less/versions/2", "version"), ("nowhere.none", "nowhere")],
)
def test_unknown_models(http, model, message):
    assert message in error(infer(http, model), 404)
    for suffix in ("", "/ready", "/config"):
        assert message in error(http.get(f"/v2/models/{model}{suffix}"), 404)


def test_server_routes(http):
    assert ok(http.get("/v2/health/live")) == {"live": True}
    assert ok(http.get("/v2/health/ready")) == {"ready": True}
    assert "binary_tensor_data" in ok(http.get("/v2"))["extensions"]
    assert "POST" in error(http.get("/v2/models/Less/infer"), 405)
    assert "no route" in error(http.get("/v2/logging"), 404)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    limits = ("--max-json-bytes", 1000, "--max-body-bytes", 4000)
    running = Server(tmp_path_factory.mktemp("guarded"), *limits, OPSERVE_API_KEYS="a:write,a:look:read,b:other")
    yield running.http
    running.stop()


def key(secret):
    return {"authorization": f"Bearer {secret}"}


def test_tenants_and_read_keys(guarded, session):
    ok(guarded.put(blob_path(session, "tags"), json={"keys": ["a"]}, headers=key("write")))
    model = store(guarded, session, "grow", GROW, key("write"))
    known, new = tensor("tags", "BYTES", ["a"]), tensor("tags", "BYTES", ["b"])

    def listed(secret):
        return model in [entry["name"] for entry in ok(guarded.post("/v2/repository/index", headers=key(secret)))]

    assert (listed("write"), listed("look"), listed("other")) == (True, True, False)
    assert error(infer(guarded, model, known, headers=key("other")), 404)
    assert error(guarded.get(f"/v2/models/{model}", headers=key("other")), 404)
    assert data_of(infer(guarded, model, known, headers=key("look"))) == {"ids": [1]}
    assert "only read" in error(infer(guarded, model, new, headers=key("look")), 403)
    assert data_of(infer(guarded, model, tensor("tags", "BYTES", ["c"]), headers=key("write"))) == {"ids": [2]}
    for response in (infer(guarded, model, known), guarded.get("/v2"), guarded.post("/v2/repository/index")):
        assert "API key" in error(response, 401)
    ok(guarded.get("/v2/health/ready"))


def test_size_limits(guarded):
    def send(size, **fields):
        return infer(
            guarded, "IsEmpty", raw("x", "UINT8", [size], size), tail=bytes(size), headers=key("look"), **fields
        )

    assert data_of(send(3000)) == {"out": [False]}
    assert "--max-body-bytes" in error(send(4000), 413)
    assert "--max-json-bytes" in error(send(1, id="r" * 1000), 413)


@pytest.mark.parametrize(("content_type", "status"), [("str", 200), ("base64", 422), ("datetime", 422)])
def test_a_content_type_that_says_to_decode_is_not_ignored(http, content_type, status):
    hint = {"content_type": content_type}
    x = {"name": "x", "datatype": "BYTES", "shape": [1], "data": ["cmVk"]}
    for body in (
        {"inputs": [x | {"parameters": hint}]},
        {"inputs": [x], "parameters": hint},
        {"inputs": [x], "outputs": [{"name": "out", "parameters": hint}]},
    ):
        assert http.post("/v2/models/IsEmpty/infer", json=body).status_code == status
