"""The command line, shutting down, metrics and logs."""

import json
import re
import socket
import subprocess
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.calls import blob_path, call, map_of, ok, run
from tests.servers import ROOT, Server, clean_environment, opserve, wait_until


def samples(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


@pytest.mark.parametrize(
    ("flags", "environment", "words"),
    [
        (["--port", "http"], {}, "--port"),
        ([], {"OPSERVE_MAX_BODY_BYTES": "-1"}, "OPSERVE_MAX_BODY_BYTES"),
        (["--prot", "1"], {}, "--help"),
        (["--store", "postgres://user:hunter2@127.0.0.1/db"], {}, "sqlite:///"),
        (["--store", "sqlite:////dev/null/x.db"], {}, "cannot open"),
        ([], {"OPSERVE_API_KEYS": "a:b,hunter2"}, "entry 2"),
    ],
)
def test_a_bad_setting_gives_one_clear_line(flags, environment, words):
    result = opserve(*flags, **{"OPSERVE_PORT": "0"} | environment)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, words in line, "hunter2" in line) == (1, True, False), line


def test_a_busy_port_gives_one_clear_line(server):
    (line,) = opserve("--port", server.port, "--store", server.store).stderr.splitlines()
    assert "already in use" in line


def test_the_default_store_is_in_the_data_folder_and_an_unread_log_stops_nothing(tmp_path):
    environment = clean_environment(XDG_DATA_HOME=str(tmp_path), HOME=str(tmp_path))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-m", "opserve", "--port", "0"], cwd=ROOT, env=environment, **pipes
    ) as process:
        try:
            url = next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))
            assert str(tmp_path) in process.stdout.readline()
            with httpx.Client(trust_env=False, timeout=30) as http:
                assert {http.get(f"{url}/health/live").status_code for _ in range(1000)} == {200}
        finally:
            process.kill()


@pytest.mark.parametrize("workers", [1, 2])
def test_on_sigterm_a_request_in_flight_finishes(own, tmp_path, workers):
    server = own(Server(tmp_path, "--workers", workers))
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(
            b"PUT /v1/sessions/s/blobs/x HTTP/1.1\r\nhost: localhost\r\n"
            b"expect: 100-continue\r\ncontent-length: 3\r\n\r\n"
        )
        assert b"100 Continue" in connection.recv(4096)
        server.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(1.5)
        connection.sendall(b"[7]")
        assert connection.recv(4096).startswith(b"HTTP/1.1 201")
    server.process.wait(30)
    server.start()
    assert ok(server.http.get(blob_path("s", "x")))["data"] == [7]


def test_metrics_count_by_operator_with_bounded_labels(own, tmp_path):
    http = own(Server(tmp_path)).http
    ok(http.put(blob_path("s", "m"), json=map_of([1], [2])))
    for _ in range(3):
        run(http, "MapLookup", {"map": {"blob": "m"}, "keys": [1]}, session="s")
    call(http, "Not", {"x": 2})
    for path in ("/made-up", "/v1/ops/made-up", "/v2/models/made-up", "/v1/sessions/made-up"):
        http.get(path)
    found = samples(http)
    assert (
        found["opserve_requests_total", "MapLookup", "200"] == found["opserve_request_seconds_count", "MapLookup"] == 3
    )
    assert found["opserve_errors_total", "invalid_value", "Not"] == 1
    assert (found["opserve_cache_hits_total",], found["opserve_inflight_bytes",]) == (3, 0)
    assert found["opserve_cache_bytes",] > 0 < found["opserve_store_seconds_count", "swap"]
    assert "made-up" not in str(found)


def test_request_ids_and_timings(server, session):
    given = server.http.post("/v1/ops/Not", json={"inputs": {"x": True}}, headers={"x-request-id": session})
    assert given.headers["x-request-id"] == session
    assert re.fullmatch(r"decode;dur=[\d.]+, compute;dur=[\d.]+, encode;dur=[\d.]+", given.headers["server-timing"])
    replaced = server.http.get("/v1/nothing", headers={"x-request-id": '","level":"forged'}).headers["x-request-id"]
    wait_until(lambda: f'"{replaced}"' in server.log.read_text())
    lines = [json.loads(line) for line in server.log.read_text().splitlines() if line.startswith("{")]
    by_id = {line.get("request_id"): line for line in lines}
    assert (by_id[session]["operation"], by_id[replaced]["status"], by_id[replaced]["level"]) == ("Not", 404, "info")
