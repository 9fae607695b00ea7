"""API keys, tenants and read-only keys; and the guards of a server without keys."""

import re

import httpx
import pytest

from app.http.route import Route
from app.main import app
from tests.calls import blob_path, call, map_of, ok, refused, run
from tests.servers import Server, opserve, wait_until

ENDPOINTS = [route for route in app.routes if isinstance(route, Route)]
KEYS = "shop:shop-secret, shop:shop-reader:read,news:news-secret"
GROW = {
    "inputs": ["keys"],
    "steps": [{"op": "IndexGet", "inputs": {"index": {"blob": "tags"}, "keys": "keys"}, "outputs": {"ids": "ids"}}],
    "outputs": ["ids"],
}
PUBLIC = ["/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready", "/metrics", "/docs", "/openapi.json"]


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("keyed"), OPSERVE_API_KEYS=KEYS)
    with holding(server, "shop-secret") as shop:
        ok(shop.put(blob_path("private", "vocab"), json=map_of([1], [2])))
        ok(shop.put(blob_path("private", "tags"), json={"keys": [5]}))
        ok(shop.put("/v1/sessions/private/pipelines/grow", json=GROW))
    yield server
    server.stop()


def holding(server, key):
    return httpx.Client(base_url=server.url, headers={"authorization": f"Bearer {key}"}, trust_env=False)


def uses_of_the_session(http, key):
    """Each way to run IndexGet on the stored index."""
    tensor = {"name": "keys", "datatype": "INT64", "shape": [1], "data": [key]}
    return [
        call(http, "IndexGet", {"index": {"blob": "tags"}, "keys": [key]}, session="private"),
        http.post("/v1/pipelines/run?session=private", json={"pipeline": GROW, "inputs": {"keys": [key]}}),
        http.post("/v1/sessions/private/pipelines/grow/run", json={"inputs": {"keys": [key]}}),
        http.post("/v2/models/private.grow/infer", json={"inputs": [tensor]}),
    ]


def session_routes():
    names = {"session": "private", "name:path": "vocab", "name": "grow"}
    return [
        (each.method, re.sub("{(.*?)}", lambda m: names[m[1]], each.path))
        for each in ENDPOINTS
        if "{session}" in each.path
    ]


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic shop-secret", "shop-secret"])
def test_every_route_but_the_public_ones_needs_a_key(keyed, header):
    for endpoint in ENDPOINTS:
        response = keyed.http.request(
            endpoint.method, re.sub("{.*?}", "x", endpoint.path), headers={"authorization": header}
        )
        if endpoint.path not in PUBLIC:
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), endpoint.path


def test_another_tenant_sees_nothing(keyed):
    with holding(keyed, "news-secret") as news, holding(keyed, "shop-secret") as shop:
        assert [response.status_code for response in uses_of_the_session(news, 5)] == [404] * 4
        for method, path in session_routes():
            if method != "PUT":
                bodies = {"rename": {"blobs": {"vocab": "stolen"}}, "rollback": {"digest": "0" * 64}}
                body = bodies.get(path.rpartition("/")[2], {})
                refused(news.request(method, path, json=body), 404)
        refused(news.post("/v1/ops/IsEmpty/shape?session=private", json={"inputs": {"x": {"blob": "vocab"}}}), 404)
        assert news.get("/v2/models/private.grow").status_code == 404
        assert "private" not in news.get("/v1/sessions").text + news.post("/v2/repository/index").text
        ok(news.put(blob_path("private", "vocab"), json=0))
        ok(news.delete("/v1/sessions/private"))
        assert ok(shop.get(blob_path("private", "vocab"))) == map_of([1], [2])


def test_a_read_key_reads_and_changes_nothing(keyed):
    with holding(keyed, "shop-reader") as reader:
        before = ok(reader.get("/v1/sessions/private/blobs"))
        assert run(reader, "MapLookup", {"map": {"blob": "vocab"}, "keys": [1]}, session="private")["values"] == [2]
        assert [response.status_code for response in uses_of_the_session(reader, 5)] == [200] * 4
        assert [response.status_code for response in uses_of_the_session(reader, 6)] == [403] * 4
        refused(call(reader, "MapErase", {"map": {"blob": "vocab"}, "keys": []}, session="private"), 403)
        refused(call(reader, "CreateMap", save={"map": "m"}, session="private"), 403)
        for method, path in [*session_routes(), ("POST", "/v1/sessions")]:
            if method != "GET" and not path.endswith("/run"):
                refused(reader.request(method, path, json={}), 403)
        assert ok(reader.get("/v1/sessions/private/blobs")) == before


def test_public_routes_and_the_log_give_nothing_away(keyed):
    with holding(keyed, "shop-secret") as shop:
        refused(call(shop, "Not", {"x": ["payload-text"]}, session="private"))
    wait_until(lambda: '"operation":"Not","tenant":"shop"' in keyed.log.read_text())
    assert not re.search("secret|shop-reader|payload-text", keyed.log.read_text())
    for path in PUBLIC:
        response = keyed.http.get(path, headers={"host": "probe.example"})
        assert (response.status_code, re.search(r'private|"shop"|"news"', response.text)) == (200, None), path


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "LOCALHOST:1"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 200),
        ({"host": "localhost:8000", "origin": "http://localhost:3000"}, 403),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 403),
        ({"host": "localhost.rebound.example"}, 403),
    ],
)
def test_without_keys_a_web_page_cannot_call(http, headers, status):
    assert [http.get(path, headers=headers).status_code for path in ("/v1/sessions", "/v2", "/health/ready")] == [
        status,
        status,
        200,
    ]


def test_allowed_hosts(own, tmp_path):
    http = own(Server(tmp_path, "--allowed-hosts", "ops.example")).http
    assert [http.get("/v1/dtypes", headers={"host": host}).status_code for host in ("ops.example:80", "localhost")] == [
        200,
        403,
    ]


def test_without_keys_the_server_stays_on_loopback(tmp_path):
    result = opserve("--host", "0.0.0.0", "--store", f"sqlite:///{tmp_path}/s.db")
    assert (result.returncode, "--no-auth" in result.stderr) == (1, True)
