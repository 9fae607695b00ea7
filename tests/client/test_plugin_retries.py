"""A plug-in on a real server, behind a proxy that loses replies."""

from pathlib import Path

import pytest

from opserve_client import Blob, ConnectionFailed
from tests.client.forward_proxy import HOST
from tests.servers import Server


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    running = Server(tmp_path_factory.mktemp("extended"), "--plugins", Path(__file__).with_name("map_plugin.py"))
    yield running
    running.stop()


@pytest.fixture
def shop(connect, extended, proxy, session, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    shop = connect(f"http://{HOST}:{extended.port}").session(session)
    shop.put("m", {0: 0})
    proxy.requests.clear()
    return shop


def alone(shop, op):
    return shop.run(op, map=Blob("m"))["size"]


def in_a_pipeline(shop, op):
    step = {"op": op, "inputs": {"map": Blob("m")}, "outputs": {"size": "size"}}
    return shop.run_pipeline({"inputs": [], "steps": [step], "outputs": ["size"]})["size"]


def methods(proxy):
    return [request.split()[0] for request in proxy.requests]


@pytest.mark.parametrize("run", [alone, in_a_pipeline])
class TestPlugIns:
    def test_calls_that_succeed_ask_nothing(self, shop, proxy, run):
        assert (run(shop, "AddNextKey"), run(shop, "CountKeys")) == (2, 2)
        assert methods(proxy) == ["POST", "POST"]

    def test_one_that_writes_is_never_resent(self, shop, proxy, run):
        proxy.lose = 1
        with pytest.raises(ConnectionFailed) as caught:
            run(shop, "AddNextKey")
        assert caught.value.outcome_unknown
        assert methods(proxy) == ["POST", "GET"]
        assert len(shop.get("m")) == 2

    def test_one_that_reads_is_resent_and_remembered(self, shop, proxy, run):
        for _ in range(2):
            proxy.lose = 1
            assert run(shop, "CountKeys") == 1
        assert methods(proxy) == ["POST", "GET", "POST", "POST", "POST"]
