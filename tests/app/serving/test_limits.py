"""Each limit, just under and just over, on a server whose memory is capped. The next request always works."""

import gzip
import json
import socket
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest

from tests.app.serving.test_command import samples
from tests.calls import MSGPACK, binary, blob_path, call, map_of, ok, pack, refused, run, unpack
from tests.servers import Server, wait_until

MIB, GIB = 2**20, 2**30
SMALL = {
    "--max-body-bytes": 300_000,
    "--max-json-bytes": 200_000,
    "--max-blob-bytes": 100_000,
    "--max-value-bytes": 250_000,
}


def capped(server):
    if sys.platform == "linux":
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 2 * GIB,) * 2)
    return server


def checked_afterwards(server):
    yield server.http
    assert run(server.http, "Not", {"x": True}) == {"out": [False]}
    wait_until(lambda: samples(server.http)["opserve_inflight_bytes",] == 0)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    flags = [part for pair in SMALL.items() for part in pair]
    pair = [
        capped(Server(tmp_path_factory.mktemp("limits"), *each))
        for each in (["--max-inflight-bytes", "1536MiB"], flags)
    ]
    yield pair
    for server in pair:
        server.stop()


@pytest.fixture
def usual(servers):
    yield from checked_afterwards(servers[0])


@pytest.fixture
def small(servers):
    yield from checked_afterwards(servers[1])


def json_of_size(size):
    return b'{"inputs": {"x": true}}'.ljust(size)


def msgpack_of_size(size):
    def body(count):
        half = binary(np.zeros(100_000, "u1"))
        return pack({"inputs": {"condition": True, "x": half, "y": half | {"shape": [count], "data": bytes(count)}}})

    return body(100_000 + size - len(body(100_000)))


def head(server, length):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(
        b"POST /v1/ops/IsEmpty HTTP/1.1\r\nhost: localhost\r\n"
        b"content-type: application/msgpack\r\ncontent-length: %d\r\n\r\n" % length
    )
    return connection


@pytest.mark.parametrize("way", ["plain", "chunked", "gzip"])
def test_the_json_limit(small, way):
    for size, status in ((200_000, 200), (200_001, 413)):
        body = json_of_size(size)
        content = {"plain": body, "chunked": iter([body[:999], body[999:]]), "gzip": gzip.compress(body)}[way]
        response = small.post(
            "/v1/ops/Not", content=content, headers={"content-encoding": "gzip"} if way == "gzip" else {}
        )
        assert response.status_code == status, response.text


def test_the_default_json_limit(usual):
    ok(usual.post("/v1/ops/Not", content=json_of_size(64 * MIB)))
    refused(usual.post("/v1/ops/Not", content=json_of_size(64 * MIB + 1)), 413)


def test_the_binary_limit(small):
    # At the limit it is read, and found to have shapes that do not broadcast.
    assert (
        refused(small.post("/v1/ops/Where", content=msgpack_of_size(300_000), headers=MSGPACK))["code"]
        == "shape_mismatch"
    )
    assert (
        "--max-body-bytes"
        in refused(small.post("/v1/ops/Where", content=msgpack_of_size(300_001), headers=MSGPACK), 413)["detail"]
    )


def test_a_false_content_length(servers, usual):
    with head(servers[0], GIB + 1) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
    with head(servers[0], 3) as connection:
        connection.sendall(pack({"inputs": {"x": 1}}))
        assert connection.recv(4096).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("headers", [{}, MSGPACK])
def test_a_small_gzip_that_inflates_hugely(usual, headers):
    deflater = zlib.compressobj(wbits=31)
    start = deflater.compress(bytes(16 * MIB)) + deflater.flush(zlib.Z_FULL_FLUSH)
    again = deflater.compress(bytes(16 * MIB)) + deflater.flush(zlib.Z_FULL_FLUSH)
    bomb = start + again * 191 + b"\x03\x00" + bytes(4) + (3 * GIB).to_bytes(4, "little")
    refused(usual.post("/v1/ops/Not", content=bomb, headers=headers | {"content-encoding": "gzip"}), 413)


def test_the_blob_limit_also_holds_for_a_growing_map(small, session):
    keys = list(range((100_000 - 128) // 16))
    ok(small.put(blob_path(session, "m"), json=map_of(keys, keys)))
    refused(call(small, "MapUpdate", {"map": {"blob": "m"}, "keys": [0, -1], "values": [9, 9]}, session=session), 413)
    stored = small.get(blob_path(session, "m"), headers=MSGPACK)
    assert unpack(stored)["values"] == np.array(keys).tobytes()
    unpack(small.put(blob_path(session, "again"), content=stored.content, headers=MSGPACK))


def test_the_limit_on_values(small):
    for columns, status in ((500, 200), (501, 413)):
        assert call(small, "Less", {"x": [[0]] * 500, "y": [0] * columns}).status_code == status


@pytest.mark.parametrize(
    ("op", "inputs", "args"),
    [
        ("Less", {"x": [[0]] * 40_000, "y": [0] * 40_000}, {}),
        ("PackSegments", {"lengths": [1], "data": [1]}, {"max_length": 2**62}),
        ("PackSegments", {"lengths": [20_000] + [0] * 20_000, "data": [1] * 20_000}, {}),
        ("SegmentIdsToLengths", {"segment_ids": [2**63 - 1]}, {}),
        ("LengthsGather", {"items": [0] * 20_000, "lengths": [20_000], "indices": [0] * 20_000}, {}),
        ("Gather", {"data": ["x" * 100_000], "indices": [0] * 100_000}, {}),
        ("LengthsSum", {"data": {"dtype": "int8", "shape": [0, 2**29], "data": []}, "lengths": [0] * 9}, {}),
        ("IsEmpty", {"x": {"shape": [1] * 1_000_000, "data": [0]}}, {}),
        ("IsEmpty", {"x": {"shape": [0, 10**400], "data": []}}, {}),
    ],
    ids=range(9),
)
def test_a_result_that_would_explode_is_refused(usual, op, inputs, args):
    assert len(refused(call(usual, op, inputs, args=args), 413)["detail"]) < 200


def test_a_pipeline_that_doubles_its_data(usual):
    steps = [
        {"op": "Gather", "inputs": {"data": f"v{n}", "indices": [[0, 0]]}, "outputs": {"out": f"v{n + 1}"}}
        for n in range(30)
    ]
    body = {"pipeline": {"inputs": ["v0"], "steps": steps, "outputs": ["v30"]}, "inputs": {"v0": [[0] * 100]}}
    refused(usual.post("/v1/pipelines/run", json=body), 413)


def test_a_small_body_of_many_objects(usual):
    count = 40_000_000
    refused(usual.post("/v1/ops/Not", content=b"\xdd" + count.to_bytes(4) + b"\x80" * count, headers=MSGPACK), 413)
    refused(usual.post("/v1/ops/Not", content=b"[" + b"{}," * (count // 2) + b"0]"), 413)


def test_a_small_request_that_would_compute_for_days(usual):
    count = 10_000_000
    steps = [
        {
            "op": "PackSegments",
            "inputs": {"lengths": [1], "data": [1]},
            "args": {"max_length": count},
            "outputs": {"packed": "table"},
        },
        {"op": "LengthsToSegmentIds", "inputs": {"lengths": [count]}, "outputs": {"segment_ids": "zeros"}},
        {"op": "SparseLengthsSum", "inputs": {"data": "table", "indices": "zeros", "lengths": [count]}},
    ]
    assert "would read" in refused(usual.post("/v1/pipelines/run", json={"pipeline": {"steps": steps}}), 413)["detail"]


@pytest.mark.parametrize(
    ("data", "padding", "width"), [("a", "\1" * 40_000, 10_000), (True, False, 300_000_000)], ids=["text", "bool"]
)
def test_a_reply_that_would_not_fit_the_budget(usual, data, padding, width):
    body = {"inputs": {"lengths": [1], "data": [data]}, "args": {"max_length": width, "pad_value": padding}}
    response = usual.post("/v1/ops/PackSegments", content=pack(body), headers=MSGPACK | {"accept": "application/json"})
    assert "--max-inflight-bytes" in refused(response, 413)["detail"]


def nested(depth):
    return 0 if depth == 0 else [nested(depth - 1)]


def test_rank_nesting_steps_and_inputs(usual):
    def statuses(limit, send):
        return [send(count).status_code for count in (limit, limit + 1)]

    def pipeline(count):
        return usual.post(
            "/v1/pipelines/run", json={"pipeline": {"steps": [{"op": "Not", "inputs": {"x": True}}] * count}}
        )

    def merge(count):
        return call(usual, "MergeIdLists", {f"values_{n}": {"rows": [[n]]} for n in range(count)})

    assert statuses(32, lambda rank: call(usual, "Equal", {"x": nested(rank), "y": 0})) == [200, 413]
    assert statuses(64, lambda depth: usual.post("/v1/ops/Not", json=nested(depth))) == [422, 413]
    assert statuses(64, lambda depth: usual.post("/v1/ops/Not", content=pack(nested(depth)), headers=MSGPACK)) == [
        422,
        413,
    ]
    assert statuses(4096, pipeline) == statuses(1024, merge) == [200, 413]
    refused(usual.post("/v1/ops/Not", content=b"[" * 10**6), 413)


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": {"x": {"dtype": "int8", "data": [300] * 10_000}}},
        {"inputs": {"x": {"dtype": "int8", "data": ["x" * 100] * 10_000}}},
        {"inputs": {"x": {"shape": ["x"] * 10_000, "data": []}}},
        {"inputs": {"x" * 10**6: 1}},
        {"save": dict.fromkeys(map(str, range(10_000)), 1)},
        dict.fromkeys(map(str, range(10_000))),
    ],
    ids=range(6),
)
def test_many_faults_give_one_short_error(usual, body):
    assert len(json.dumps(refused(usual.post("/v1/ops/IsEmpty", json=body)))) < 700


def test_clients_that_stall_or_hang_up_give_their_budget_back(own, tmp_path):
    server = own(Server(tmp_path, "--max-inflight-bytes", "16MiB", "--client-timeout", 2))
    large = pack({"inputs": {"x": binary(np.zeros(4 * MIB, "u1"))}})

    def held():
        return samples(server.http)["opserve_inflight_bytes",]

    with head(server, 14 * MIB) as stalled:
        wait_until(held)
        excess = server.http.post("/v1/ops/IsEmpty", content=large, headers=MSGPACK)
        assert (refused(excess, 503)["code"], excess.headers["retry-after"]) == ("overloaded", "1")
        assert run(server.http, "Not", {"x": True}) == {"out": [False]}
        assert stalled.recv(4096).startswith(b"HTTP/1.1 408")
    with head(server, 14 * MIB):
        wait_until(held)
    wait_until(lambda: not held(), seconds=1.5)
    unpack(server.http.post("/v1/ops/IsEmpty", content=large, headers=MSGPACK))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux drops a peer that stops reading")
def test_a_client_that_stops_reading_gives_its_budget_back(own, tmp_path):
    server = own(Server(tmp_path, "--client-timeout", 1))
    body = b'{"inputs": {"lengths": [20000000]}}'
    with socket.create_connection(("127.0.0.1", server.port)) as reader:
        reader.sendall(
            b"POST /v1/ops/LengthsToSegmentIds HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%b"
            % (len(body), body)
        )
        assert reader.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: samples(server.http)["opserve_inflight_bytes",] == 0)


def test_under_overload_the_excess_is_turned_away_and_memory_stays_bounded(own, tmp_path):
    server = own(Server(tmp_path, "--max-inflight-bytes", "64MiB"))
    process, values = psutil.Process(server.process.pid), np.random.default_rng(0).integers(0, 2**62, MIB)
    large = pack({"inputs": {"lengths_0": [len(values)], "values_0": binary(values)}})
    idle = peak = process.memory_info().rss

    def flood(_):
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
            return [http.post("/v1/ops/MergeIdLists", content=large, headers=MSGPACK).status_code for _ in range(4)]

    with ThreadPoolExecutor(40) as pool:
        floods = [pool.submit(flood, number) for number in range(40)]
        while not all(each.done() for each in floods):
            assert run(server.http, "Not", {"x": True}) == {"out": [False]}
            assert server.http.get("/health/live").status_code == 200
            peak = max(peak, process.memory_info().rss)
    assert {status for each in floods for status in each.result()} == {200, 503}
    # The budget, and as much again for the allocator's spare pages and the kernels' scratch space.
    assert peak - idle < 128 * MIB
