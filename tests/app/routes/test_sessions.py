"""Sessions and blobs, as one caller sees them."""

from urllib.parse import quote

import pytest

from tests.app.routes.test_conformance import PROTOBUF
from tests.calls import MSGPACK, blob_path, call, map_of, ok, refused, run, unpack


def test_a_session_from_start_to_end(http, session):
    path = f"/v1/sessions/{session}"
    assert refused(http.get(path), 404)["code"] == "session_not_found"
    assert http.put(path, json={"ttl_seconds": 600}).status_code == 201
    again = http.put(path)
    assert (again.status_code, again.json()["ttl_seconds"]) == (200, 600)
    assert ok(http.put(path, json={"ttl_seconds": None}))["ttl_seconds"] is None
    ok(http.put(blob_path(session, "x"), json=1))
    assert http.delete(path).status_code == 204
    refused(http.delete(path), 404)
    refused(http.get(f"{path}/blobs"), 404)
    ok(http.put(path))
    assert ok(http.get(f"{path}/blobs")) == {"blobs": [], "next": None}


def test_a_generated_name_is_new_each_time(http):
    first, second = http.post("/v1/sessions"), http.post("/v1/sessions", content="null")
    assert (first.status_code, first.json() != second.json()) == (201, True)
    assert ok(http.get(first.headers["location"])) == first.json()


def test_a_refused_write_creates_no_session(http, session):
    refused(call(http, "KeyValueToMap", {"keys": [1], "values": []}, save={"map": "m"}, session=session))
    refused(http.get(f"/v1/sessions/{session}"), 404)


NAMES = [
    "a/b/c",
    'it\'s "quoted"',
    "{tag}",
    "100%",
    "%2F",
    "..",
    "a/../b",
    "日本😀",
    "a b?#",
    "x" * 256,
    "'; DROP TABLE entries;--",
    "~~",
    "/",
]


def test_odd_names_stay_text_and_are_paged_in_order(http, session):
    for number, name in enumerate(NAMES):
        assert ok(http.put(blob_path(session, quote(name, safe="").replace(".", "%2E")), json=number))["blob"] == name
    listed, cursor = [], ""
    while cursor is not None:
        page = ok(http.get(f"/v1/sessions/{session}/blobs", params={"limit": 5, "cursor": cursor}))
        listed, cursor = listed + [blob["blob"] for blob in page["blobs"]], page["next"]
    assert listed == sorted(NAMES)
    for number, name in enumerate(NAMES):
        assert run(http, "Equal", {"x": {"blob": name}, "y": number}, session=session)["out"] == [True]


@pytest.mark.parametrize(
    "path", ["s/blobs/x%0A", "s/blobs/%FF", "s/blobs/%00", "s/blobs/", "s/blobs/" + "x" * 257, "a.b/blobs/x", "s%0A"]
)
def test_bad_names_are_refused(http, path):
    assert (
        refused(http.put(f"/v1/sessions/{path}", json={"data": 1} if "blobs" in path else {}))["code"] == "invalid_name"
    )


@pytest.mark.parametrize("query", ["limit=0", "limit=1001", "limit=x", "cursor=zz"])
def test_bad_paging_is_refused(http, query):
    assert refused(http.get(f"/v1/sessions?{query}"))["field"] == query.partition("=")[0]


def test_conditional_requests(http, session):
    path = blob_path(session, "x")
    refused(http.put(path, json=0, headers={"if-match": "*"}), 412)
    created = http.put(path, json=1, headers={"if-none-match": "*"})
    tag = created.headers["etag"]
    assert (created.status_code, tag) == (201, f'"{created.json()["version"]}"')
    refused(http.put(path, json=2, headers={"if-none-match": "*"}), 412)
    assert http.get(path, headers={"if-none-match": f'"other", {tag}'}).status_code == 304
    assert http.put(path, json=1, headers={"if-match": tag}).headers["etag"] != tag
    for method in ("GET", "PUT", "DELETE"):
        refused(http.request(method, path, json=3, headers={"if-match": tag}), 412)
    assert ok(http.get(path, headers={"if-none-match": tag}))["data"] == [1]


def test_repeated_and_weak_tags(http, session):
    path = blob_path(session, "x")
    tag = http.put(path, json=1).headers["etag"]
    refused(http.put(path, json=2, headers=[("if-none-match", tag), ("if-none-match", '"other"')]), 412)
    refused(http.put(path, json=2, headers={"if-none-match": f"W/{tag}"}), 412)
    assert "weak" in refused(http.delete(path, headers={"if-match": f"W/{tag}"}), 412)["detail"]
    assert http.get(path, headers={"if-none-match": f"W/{tag}"}).status_code == 304
    assert http.delete(path, headers=[("if-match", tag), ("if-match", '"other"')]).status_code == 204


@pytest.mark.parametrize(
    "guard", [{"if-match": '"stale"'}, {"if-none-match": "*"}, {"if-unmodified-since": "Sat, 01 Jan 2000 00:00:00 GMT"}]
)
def test_no_write_ignores_a_guard_that_fails(http, session, guard):
    path, update = f"/v1/sessions/{session}", {"map": {"blob": "m"}, "keys": [1], "values": [2]}
    pipeline = {"steps": [{"op": "MapUpdate", "inputs": update}]}
    ok(http.put(blob_path(session, "m"), json=map_of([1], [1])))
    ok(http.put(f"{path}/pipelines/p", json=pipeline))
    before = [ok(http.get(each)) for each in (path, f"{path}/blobs", f"{path}/pipelines")]
    for method, target, body in [
        ("DELETE", path, None),
        ("PUT", path, {"ttl_seconds": 5}),
        ("POST", f"{path}/rename", {"blobs": {"m": "n"}}),
        ("POST", f"{path}/pipelines/p/run", {}),
        ("POST", f"/v2/models/{session}.p/infer", {"inputs": []}),
        ("POST", f"/v1/pipelines/run?session={session}", {"pipeline": pipeline}),
        ("POST", f"/v1/ops/MapUpdate?session={session}", {"inputs": update}),
        ("PUT", blob_path(session, "m"), 1),
        ("DELETE", f"{path}/pipelines/p", None),
    ]:
        assert http.request(method, target, json=body, headers=guard).status_code == 412, target
    assert [ok(http.get(each)) for each in (path, f"{path}/blobs", f"{path}/pipelines")] == before


def test_guards_that_hold_let_sessions_and_runs_through(http, session):
    path = f"/v1/sessions/{session}"
    refused(http.put(path, headers={"if-match": "*"}), 412)
    assert http.put(path, headers={"if-none-match": "*"}).status_code == 201
    stored = http.put(f"{path}/pipelines/p", json={"steps": [{"op": "Not", "inputs": {"x": True}}]})
    ok(http.post(f"{path}/pipelines/p/run", headers={"if-match": stored.headers["etag"]}))
    assert http.delete(path, headers={"if-match": "*"}).status_code == 204


def test_a_part_of_a_body_does_not_replace_the_whole(http, session):
    path = blob_path(session, "x")
    ok(http.put(path, json=[1, 2, 3]))
    problem = refused(http.put(path, content=b"[9]", headers={"content-range": "bytes 0-2/9"}), 400)
    assert ("Content-Range" in problem["detail"], ok(http.get(path))["data"]) == (True, [1, 2, 3])


def test_a_name_may_come_in_the_query(http, session):
    path = blob_path(session, "-")
    for name in NAMES:
        assert ok(http.put(path, params={"name": name}, json=[name]))["blob"] == name
        assert ok(http.get(path, params={"name": name}))["data"] == [name]
    assert http.delete(path, params={"name": ".."}).status_code == 204
    refused(http.get(path), 404)
    assert refused(http.get(blob_path(session, "other"), params={"name": "/"}))["field"] == "name"
    assert refused(http.put(f"{path}?name=%FF", json=1))["code"] == "invalid_name"


def test_versions_pin_a_request_and_follow_a_rename(http, session):
    old, new = (
        ok(http.put(blob_path(session, name), json=map_of([1], [value])))["version"]
        for name, value in (("vocab", 1), ("staged", 2))
    )
    pinned = {"map": {"blob": "vocab", "version": old}, "keys": [1]}
    assert ok(call(http, "MapLookup", pinned, session=session))["versions"] == {"vocab": old}
    rename = f"/v1/sessions/{session}/rename"
    refused(http.post(rename, json={"blobs": {"staged": "vocab", "absent": "x"}}), 404)
    refused(http.post(rename, json={"blobs": {"staged": "x", "vocab": "x"}}))
    swap = {"blobs": {"staged": "vocab", "vocab": "previous"}}
    refused(http.post(rename, json=swap | {"versions": {"vocab": new}}), 412)
    refused(http.post(rename, json=swap | {"versions": {"other": old}}))
    assert ok(http.post(rename, json=swap | {"versions": {"vocab": old}}))["versions"] == {
        "vocab": new,
        "previous": old,
    }
    assert refused(call(http, "MapLookup", pinned, session=session), 412)["field"] == "inputs.map.version"
    ok(http.post(rename, json={"blobs": {"previous": "vocab", "vocab": "previous"}}))
    assert run(http, "MapLookup", pinned, session=session)["values"] == [1]
    refused(http.get(blob_path(session, "staged")), 404)


@pytest.mark.parametrize(
    "value",
    [
        {"key_dtype": "string", "value_dtype": "int32", "keys": ["b", "a\0"], "values": [1, 2]},
        {"key_dtype": "int32", "keys": [9, 3], "frozen": True, "max_elements": 3},
        {"dtype": "string", "shape": [1, 2], "data": ["", "é"]},
    ],
)
def test_what_is_stored_can_be_put_back_or_copied(http, session, value):
    ok(http.put(blob_path(session, "a"), json=value))
    unpack(
        http.put(
            blob_path(session, "b"), content=http.get(blob_path(session, "a"), headers=MSGPACK).content, headers=MSGPACK
        )
    )
    ok(http.put(blob_path(session, "c"), json={"blob": "b"}))
    exported = http.get(blob_path(session, "c"), headers=PROTOBUF)
    if "values" in value:
        assert "string keys" in refused(exported)["detail"]
    else:
        ok(http.put(blob_path(session, "c"), content=exported.content, headers=PROTOBUF))
    assert ok(http.get(blob_path(session, "c"))) == value


def test_a_copy_changes_apart_from_its_source(http, session):
    ok(http.put(blob_path(session, "a"), json=map_of([1], [1])))
    ok(http.put(blob_path(session, "b"), json={"blob": "a"}))
    run(http, "MapErase", {"map": {"blob": "b"}, "keys": [1]}, session=session)
    assert [ok(http.get(blob_path(session, name)))["keys"] for name in "ab"] == [[1], []]


def test_an_index_that_would_overflow_adds_nothing(http, session):
    run(http, "IndexCreate", args={"max_elements": 3}, save={"index": "i"}, session=session)
    index = {"index": {"blob": "i"}}
    assert refused(call(http, "IndexGet", index | {"keys": [7, 8, 9]}, session=session))["code"] == "index_full"
    assert run(http, "IndexGet", index | {"keys": [9, 8, 9]}, session=session)["ids"] == [1, 2, 1]
    run(http, "IndexFreeze", index, session=session)
    refused(call(http, "IndexLoad", index | {"items": [4, 4]}, session=session))
    assert run(http, "IndexStore", index, session=session)["items"] == [9, 8]
    run(http, "IndexLoad", index | {"items": [0, 4]}, args={"skip_first_entry": True}, session=session)
    assert run(http, "IndexGet", index | {"keys": [4, 9]}, session=session)["ids"] == [1, 0]


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        ("0802 100a 5001 5002", {"dtype": "int64", "shape": [2], "data": [1, 2]}),
        ("0a0102 1003 2a0201ff", {"dtype": "uint8", "shape": [2], "data": [1, 255]}),
        ("0802 1006 2a0201ff", {"dtype": "uint8", "shape": [2], "data": [1, 255]}),
        ("0801 5001", "data_type"),
        ("0803 100a 5001", "3 elements; got 1"),
        ("0801 1007 20ac02", "int8 cannot hold 300"),
        ("0801 1006 6a0101", "raw_data"),
        ("0802 100a 5001 5a0408001001", "whole"),
        ("0801 1004 3201ff", "UTF-8"),
    ],
    ids=["unpacked", "BYTE", "byte_data", "no dtype", "count", "too wide", "raw", "a chunk", "not text"],
)
def test_blobprotos_written_by_hand(http, session, tensor, expected):
    encoded = bytes.fromhex(tensor)
    response = http.put(
        blob_path(session, "t"), content=b"\x12\x06Tensor\x1a%c%b" % (len(encoded), encoded), headers=PROTOBUF
    )
    if isinstance(expected, str):
        assert expected in refused(response)["detail"]
    else:
        assert ok(http.get(blob_path(session, "t"))) == expected


def test_unknown_routes_and_methods(http):
    assert refused(http.get("/v1/nothing"), 404)["code"] == "not_found"
    wrong = http.patch("/v1/sessions")
    assert (refused(wrong, 405)["code"], wrong.headers["allow"]) == ("method_not_allowed", "GET, HEAD, POST")
    assert http.get("/", follow_redirects=True).url.path == "/docs"
