"""The application as its users host it: under stock uvicorn, in test clients, mounted, and with their own parts."""

import asyncio
import json
import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import PlainTextResponse
from fastapi.testclient import TestClient
from openapi_spec_validator import validate

from app.errors import StartupError
from opserve import create_app
from tests.calls import blob_path, call, map_of, ok, refused, run
from tests.servers import ROOT, clean_environment, free_port, wait_until


@pytest.fixture
def application(tmp_path):
    return create_app(store=f"sqlite:///{tmp_path}/s.db", log_level="warning")


def store_and_look_up(http):
    keys = list(range(100_000))
    ok(http.put(blob_path("s", "a/b"), json=map_of(keys, keys[::-1])))
    assert run(http, "MapLookup", {"map": {"blob": "a/b"}, "keys": keys}, session="s")["values"] == keys[::-1]
    assert refused(call(http, "Nott"), 404)["code"] == "unknown_operator"
    assert refused(http.patch("/v1/sessions"), 405)["code"] == "method_not_allowed"
    assert list(http.get("/v2/nothing").json()) == ["error"]


def test_a_test_client_can_start_it_again_and_again(application):
    for _ in range(2):
        with TestClient(application) as http:
            store_and_look_up(http)


def test_it_starts_without_a_lifespan(application):
    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(application), base_url="http://test") as http:
            return await asyncio.gather(*(http.put(blob_path("s", str(n)), json=[n]) for n in range(4)))

    assert [reply.status_code for reply in asyncio.run(ask())] == [201] * 4
    with TestClient(application) as http:
        assert ok(http.get(blob_path("s", "3")))["data"] == [3]


def test_mounted_and_behind_a_root_path(application):
    site = FastAPI(lifespan=lambda _: application.router.lifespan_context(application))
    site.mount("/teams/{team}/features", application)
    with TestClient(site, base_url="http://testserver/teams/ads/features", root_path="") as http:
        store_and_look_up(http)
        assert http.post("/v1/sessions").headers["location"].startswith("/teams/ads/features/v1/sessions/")
    with TestClient(application, base_url="http://testserver/api", root_path="/api") as http:
        store_and_look_up(http)
        assert ok(http.get("/openapi.json"))["servers"] == [{"url": "/api"}]


def test_a_users_middleware_and_routes_take_part(application):
    @application.middleware("http")
    async def authenticate(request: Request, call_next):
        return await call_next(request) if "x-team" in request.headers else PlainTextResponse("Who?", 401)

    @application.get("/v1/double/{number}")
    def double(number: int) -> int:
        return 2 * number

    application.add_middleware(GZipMiddleware)
    with TestClient(application) as http:
        for method, path in [
            ("POST", "/v1/ops/Not"),
            ("DELETE", "/v1/sessions/s"),
            ("GET", "/v2"),
            ("GET", "/nothing"),
        ]:
            assert http.request(method, path).text == "Who?"
        http.headers["x-team"] = "ads"
        store_and_look_up(http)
        assert http.get(blob_path("s", "a/b")).headers["content-encoding"] == "gzip"
        assert (http.get("/v1/double/4").json(), http.get("/v1/double/x").status_code) == (8, 422)
        document = ok(http.get("/openapi.json"))
        validate(document)
        assert {"/v1/double/{number}", "/v1/ops/Not"} <= document["paths"].keys()


@pytest.mark.parametrize("length", [b"2", b"500000"], ids=["shorter", "longer"])
def test_middleware_may_change_a_body_without_its_length(application, length):
    async def in_pieces(scope, receive, send):
        pieces = [b"[1,", b"2,", b"3]"]

        async def next_piece():
            return {"type": "http.request", "body": pieces.pop(0), "more_body": bool(pieces)}

        if scope.get("method") == "PUT":
            scope, receive = scope | {"headers": [(b"host", b"localhost"), (b"content-length", length)]}, next_piece
        await application(scope, receive, send)

    with TestClient(in_pieces) as http:
        ok(http.put(blob_path("s", "x")))
        assert ok(http.get(blob_path("s", "x")))["data"] == [1, 2, 3]


def test_its_routes_do_not_run_in_a_router_whose_dependencies_they_would_skip(application):
    site = FastAPI()
    site.include_router(application.router)
    with pytest.raises(RuntimeError, match="Mount"):
        TestClient(site).get("/v1/dtypes")


@pytest.mark.parametrize(
    ("settings", "status"), [({}, 403), ({"no_auth": True}, 200), ({"api_keys": "shop:secret"}, 200)]
)
def test_without_keys_it_serves_only_loopback_whoever_opened_the_port(tmp_path, settings, status):
    application = create_app(store=f"sqlite:///{tmp_path}/s.db", **settings)
    # Nothing is sent anywhere: the client only tells the application that this is its address.
    with TestClient(application, base_url="http://192.0.2.1") as http:
        headers = {"host": "localhost", "authorization": "Bearer secret"}
        assert http.get("/v1/dtypes", headers=headers).status_code == status


def test_a_wrong_setting_is_named():
    with pytest.raises(StartupError, match="max_steps"):
        create_app(max_step=1)
    with pytest.raises(StartupError, match="max_steps is 0"):
        create_app(max_steps=0)


def test_making_one_changes_nothing_in_the_process(tmp_path):
    program = """
import gc, json, logging, os, signal, sys, threading
def state():
    return [gc.get_threshold(), gc.isenabled(), gc.get_freeze_count(), sys.getswitchinterval(),
            threading.active_count(),
            len(logging.root.handlers), logging.root.level, str(signal.getsignal(signal.SIGTERM)), dict(os.environ)]
before = state()
import opserve
opserve.run, opserve.Pipeline, opserve.op
light = "fastapi" not in sys.modules
opserve.create_app(store="sqlite:///s.db")
print(json.dumps([light, state() == before, os.listdir()]))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)) == [True, True, []]


def test_under_stock_uvicorn(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "app.main:app", "--host", "127.0.0.1", "--port", str(port)]
    environment = clean_environment(OPSERVE_STORE=f"sqlite:///{tmp_path}/s.db", OPSERVE_API_KEYS="shop:secret")
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):
        try:
            wait_until(lambda: "Uvicorn running" in (tmp_path / "log").read_text(), seconds=180)
            refused(http.get("/v1/dtypes"), 401)
            http.headers["authorization"] = "Bearer secret"
            store_and_look_up(http)
            offering = {"connection": "Upgrade", "upgrade": "h2c"}
            assert (
                "Upgrade"
                in refused(http.post("/v1/sessions", json={"ttl_seconds": 5}, headers=offering), 400)["detail"]
            )
        finally:
            process.terminate()
    assert "Application shutdown complete" in (tmp_path / "log").read_text()
