"""HTTP_PROXY and its like, with a forward proxy on loopback."""

import asyncio
import gc
import os
import socket

import httpx
import numpy as np
import pytest

from opserve_client import AsyncClient, Client, ConnectionFailed, TimedOut
from opserve_client._proxy import proxy_for
from tests.client.forward_proxy import HOST
from tests.client.test_network import OK, SILENCE, Scripted, read


def by_name(server):
    return server.url.replace("127.0.0.1", HOST)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"])
def test_calls_go_through_the_proxy(connect, server, session, proxy, monkeypatch, variable):
    monkeypatch.setenv(variable, proxy.url)
    shop, sent = connect(by_name(server)).session(session), np.arange(500_000)
    stored = shop.put("a", sent)
    value, version = shop.get_versioned("a")
    assert np.array_equal(value, sent)
    assert (value.flags.writeable, version) == (True, stored.version)
    assert proxy.requests == [f"{method} /v1/sessions/{session}/blobs/a" for method in ("PUT", "GET")]
    assert len(proxy.clients) == 1


def test_a_proxy_may_have_a_password_and_no_scheme(connect, server, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("http://", "me:secret@"))
    connect(by_name(server)).run("Not", x=True)
    assert proxy.credentials == {"Basic bWU6c2VjcmV0"}


def test_https_is_tunnelled_and_verified(connect, own, certified, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    serving, trusting = certified
    url = by_name(own(Scripted(OK, tls=serving)))
    assert read(connect(url, tls=trusting))["out"].shape == (9000,)
    assert proxy.requests == [f"CONNECT {url.removeprefix('https://')}"]
    with pytest.raises(ConnectionFailed, match="CERTIFICATE_VERIFY_FAILED"):
        connect(url, retries=0).sessions()


def test_a_refused_tunnel_has_changed_nothing(connect, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    proxy.refuses_tunnels = True
    with pytest.raises(ConnectionFailed, match="403") as caught:
        connect(f"https://{HOST}", retries=0).session("s").put("a", 1)
    assert not caught.value.outcome_unknown


def test_a_write_whose_reply_is_lost_is_sent_once(connect, server, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    client = connect(by_name(server))
    client.run("Not", x=True)
    proxy.lose = 1
    with pytest.raises(ConnectionFailed) as caught:
        client.create_session()
    assert caught.value.outcome_unknown
    assert proxy.requests == ["POST /v1/ops/Not", "POST /v1/sessions"]


def test_a_silent_proxy_times_out(connect, own, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", own(Scripted(SILENCE)).url)
    with pytest.raises(TimedOut):
        connect(f"http://{HOST}", timeout=httpx.Timeout(30, read=0.1)).sessions()


@pytest.mark.parametrize(
    "variables",
    [{"NO_PROXY": HOST}, {"no_proxy": "other.test, .test"}, {"NO_PROXY": "*"}, {"http_proxy": ""}],
    ids=str,
)
def test_an_exempt_host_is_reached_directly(connect, own, proxy, monkeypatch, variables):
    for name, value in ({"HTTP_PROXY": proxy.url, "HTTPS_PROXY": proxy.url} | variables).items():
        monkeypatch.setenv(name, value)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **named: resolve("127.0.0.1", *rest, **named))
    server = own(Scripted(OK))
    read(connect(by_name(server)))
    assert (len(server.requests), proxy.requests) == (1, [])


def test_loopback_is_reached_directly(connect, server, proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy.url)
    assert connect(server.url).run("Not", x=False)["out"]
    assert proxy.requests == []


@pytest.mark.parametrize(
    ("host", "direct"),
    [
        *(
            (host, True)
            for host in ["localhost", "a.localhost.", "127.1.2.3", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"]
        ),
        *((host, False) for host in ["localhost.test", "127.0.0.1.test", "192.0.2.1"]),
        ("[2001:db8::1]", True),
        ("exempt.test:81", True),
        ("exempt.test:82", False),
    ],
)
def test_which_hosts_skip_the_proxy(proxy, monkeypatch, host, direct):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", "2001:db8::1,exempt.test:81")
    assert proxy_for(httpx.URL(f"http://{host}")) == (None if direct else proxy.url)


@pytest.mark.parametrize("value", ["ftp://me:secret@127.0.0.1", "http://me:secret"])
def test_a_bad_proxy_is_refused_without_quoting_it(connect, proxy, monkeypatch, value):
    monkeypatch.setenv("HTTP_PROXY", value)
    with pytest.raises(ValueError, match="HTTP_PROXY") as caught:
        connect(f"http://{HOST}")
    assert "secret" not in str(caught.value)


def test_a_forked_process_makes_its_own_connection(server, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    with Client(by_name(server)) as client:
        client.run("Not", x=True)
        with monkeypatch.context() as child:
            child.setattr(os, "getpid", lambda: -1)
            client.run("Not", x=True)
            client.close()
        client.run("Not", x=True)
    assert len(proxy.clients) == 2


# A closed loop can no longer close its connection, which is left to the collector.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_client_outlives_its_event_loop(server, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    client = AsyncClient(by_name(server), retries=0)
    assert [asyncio.run(client.run("Not", x=x))["out"] for x in (True, False)] == [False, True]
    asyncio.run(client.aclose())
    gc.collect()
