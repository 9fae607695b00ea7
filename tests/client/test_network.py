"""Retries, timeouts and connections, against a scripted server on loopback."""

import asyncio
import json
import os
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import msgspec
import numpy as np
import pyarrow as pa
import pytest

from opserve_client import (
    AsyncClient,
    Blob,
    Client,
    ConnectionFailed,
    OpserveError,
    Rows,
    TimedOut,
    Unavailable,
    _drivers,
)

BODY = msgspec.msgpack.encode({"outputs": {"out": {"dtype": "uint8", "shape": [9000], "data": bytes(9000)}}})
HANG_UP, SILENCE = object(), object()


def reply(status, body, *headers):
    return b"\r\n".join([b"HTTP/1.1 %d X" % status, b"Content-Length: %d" % len(body), *headers, b"", body])


def problem(code, retry_after=b"0"):
    return reply(503, json.dumps({"detail": "Not now.", "code": code}).encode(), b"Retry-After: " + retry_after)


def catalogue(**writes):
    ops = [{"name": name, "inputs": [{"changed_in_place": changed}]} for name, changed in writes.items()]
    return reply(200, msgspec.msgpack.encode({"ops": ops}))


OK = reply(200, BODY)
CATALOGUE = catalogue(Not=False, MapLookup=False, MapErase=True, IndexGet=True)


class Scripted(socketserver.ThreadingTCPServer):
    """Answers each request with the next entry of its script. A HANG_UP follows the entry before it at once."""

    daemon_threads = True

    def __init__(self, *script, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.script, self.requests, self.connections = list(script), [], 0
        self.hung_up = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        server = self.server
        server.connections += 1
        while line := self.rfile.readline():
            headers = dict(header.lower().strip().split(b": ") for header in iter(self.rfile.readline, b"\r\n"))
            self.rfile.read(int(headers[b"content-length"]))
            server.requests.append((line.split()[1], headers))
            if (answer := server.script.pop(0)) is not SILENCE:
                self.wfile.write(answer)
            if server.script[:1] == [HANG_UP]:
                server.script.pop(0)
                self.connection.shutdown(socket.SHUT_RDWR)
                server.hung_up.set()
                return


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the client would have slept."""
    asked, sleep = [], asyncio.sleep
    monkeypatch.setattr(_drivers, "time", type("Clock", (), {"sleep": asked.append}))
    monkeypatch.setattr(_drivers, "asyncio", type("Clock", (), {"sleep": lambda s: asked.append(s) or sleep(0)}))
    return asked


def read(client):
    return client.session("s").run("MapLookup", map=Blob("m"), keys=[1])


def write(client):
    return client.session("s").run("IndexGet", index=Blob("i"), keys=[1])


@pytest.mark.parametrize("refusal", [problem("overloaded", b"2"), problem("store_unavailable", b"2")])
def test_even_a_write_is_repeated_when_nothing_changed(connect, own, pauses, refusal):
    server = own(Scripted(refusal, refusal, OK))
    assert write(connect(server.url))["out"].shape == (9000,)
    assert len(pauses) == 2
    assert all(2 <= pause < 3 for pause in pauses)


def test_retries_end(connect, own, pauses):
    server = own(Scripted(*[problem("overloaded")] * 3))
    with pytest.raises(Unavailable) as caught:
        write(connect(server.url, retries=2))
    assert (len(server.requests), caught.value.outcome_unknown) == (3, False)


@pytest.mark.parametrize(
    "refusal",
    [problem("store_damaged"), problem("overloaded", b"3600"), problem("overloaded", b"Fri, 01 Jan 2100 00:00:00 GMT")],
)
def test_what_will_not_pass_soon_is_not_repeated(connect, own, pauses, refusal):
    with pytest.raises(Unavailable):
        read(connect(own(Scripted(refusal, CATALOGUE)).url))
    assert pauses == []


@pytest.mark.parametrize(
    "failure",
    [[b"", HANG_UP], [OK[:-1], HANG_UP], [OK[:20], HANG_UP], [problem("commit_unknown")], [reply(502, b"<html>")]],
    ids=["no reply", "half a body", "half a head", "commit_unknown", "a proxy's error"],
)
def test_when_the_outcome_is_unknown_only_reads_are_repeated(connect, own, pauses, failure):
    server = own(Scripted(*failure, CATALOGUE, OK, *failure))
    client = connect(server.url)
    read(client)
    with pytest.raises(Unavailable, match="may or may not") as caught:
        write(client)
    assert caught.value.outcome_unknown
    lookup, index_get = b"/v1/ops/MapLookup?session=s", b"/v1/ops/IndexGet?session=s"
    assert [target for target, _ in server.requests] == [lookup, b"/v1/ops", lookup, index_get]


@pytest.mark.parametrize(
    "answer",
    [[catalogue(Not=False)], [reply(200, b"<html>")], [reply(403, b"")], [b"", HANG_UP] * 2],
    ids=["not listed", "a proxy's page", "refused", "unreachable"],
)
def test_an_operator_that_stays_unknown_is_a_write(connect, own, pauses, answer):
    server = own(Scripted(problem("commit_unknown"), *answer, problem("commit_unknown"), CATALOGUE, OK))
    client = connect(server.url, retries=1)
    with pytest.raises(Unavailable) as caught:
        read(client)
    assert (caught.value.code, caught.value.outcome_unknown) == ("commit_unknown", True)
    assert read(client)["out"].shape == (9000,)


def test_a_read_outlives_a_restart_that_the_catalogue_must_wait_for(connect, own, pauses):
    server = own(Scripted(b"", HANG_UP, b"", HANG_UP, CATALOGUE, OK))
    assert read(connect(server.url))["out"].shape == (9000,)


def test_a_timeout_uses_only_what_is_known_already(connect, own):
    server = own(Scripted(SILENCE, CATALOGUE, SILENCE))
    client = connect(server.url, timeout=httpx.Timeout(30, read=0.5))
    with pytest.raises(TimedOut) as before:
        read(client)
    client.operators()
    with pytest.raises(TimedOut) as after:
        read(client)
    assert (before.value.outcome_unknown, after.value.outcome_unknown) == (True, False)


@pytest.mark.parametrize(
    ("call", "repeated"),
    [
        (lambda session: session.run("Not", x=True, save={"out": "b"}), False),
        (lambda session: session.put("b", 1), False),
        (lambda session: session.rename({"a": "b"}), False),
        (lambda session: session.delete("b"), False),
        (lambda session: session.run_pipeline("p"), False),
        (lambda session: session.run_pipeline("p", idempotent=True), True),
        (lambda session: session.run_pipeline({"steps": [{"op": "Not"}, {"op": "MapErase"}]}), False),
        (lambda session: session.run_pipeline({"steps": [{"op": "MapLookup"}]}), True),
        (lambda session: session.run_pipeline({"steps": [{"op": "MapErase"}]}, idempotent=True), True),
        (lambda session: session.get("b"), True),
    ],
)
def test_what_counts_as_a_read(own, pauses, call, repeated):
    server = own(Scripted(CATALOGUE, b"", HANG_UP, b"", HANG_UP))
    with Client(server.url, retries=1) as client:
        client.operators()
        with pytest.raises(ConnectionFailed) as caught:
            call(client.session("s"))
    assert (len(server.requests[1:]), caught.value.outcome_unknown) == (1 + repeated, not repeated)


def test_a_write_that_was_never_sent_is_repeated(connect, pauses):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionFailed) as caught:
            write(connect(f"http://127.0.0.1:{not_listening.getsockname()[1]}"))
    assert (len(pauses), caught.value.outcome_unknown) == (3, False)


def test_a_timeout_is_not_repeated_and_its_connection_is_dropped(connect, own):
    server = own(Scripted(SILENCE, OK))
    client = connect(server.url, timeout=httpx.Timeout(30, read=0.5))
    with pytest.raises(TimedOut):
        read(client)
    read(client)
    assert (len(server.requests), server.connections) == (2, 2)


def test_an_upload_that_nobody_reads_times_out(connect):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        client = connect(f"http://127.0.0.1:{deaf.getsockname()[1]}", timeout=httpx.Timeout(30, write=0.1))
        with pytest.raises(TimedOut):
            client.session("s").put("b", np.zeros(8_000_000))


def test_a_connection_is_reused_until_the_server_closes_it(connect, own):
    server = own(Scripted(OK, OK, HANG_UP, OK))
    client = connect(server.url, retries=0)
    write(client)
    write(client)
    assert server.hung_up.wait(20)
    write(client)
    assert server.connections == 2


@pytest.mark.parametrize(
    "answer",
    [
        [
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n%b\r\n%x\r\n%b\r\n0\r\n\r\n"
            % (BODY[:2], len(BODY) - 2, BODY[2:])
        ],
        [b"HTTP/1.0 200 OK\r\n\r\n" + BODY, HANG_UP],
        [b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK],
        [reply(200, BODY, b"X-Long: " + b"x" * 10_000)],
    ],
    ids=["chunked", "until closed", "after an interim reply", "long head"],
)
def test_replies_as_proxies_frame_them(connect, own, answer):
    assert read(connect(own(Scripted(*answer)).url, retries=0))["out"].tolist() == [0] * 9000


@pytest.mark.parametrize("answer", [reply(200, b"<html>"), reply(301, b""), b"-ERR unknown command\r\n"])
def test_another_kind_of_server_gives_our_own_error(connect, own, answer):
    with pytest.raises(OpserveError, match=r"opserve|not HTTP"):
        read(connect(own(Scripted(answer, answer)).url, retries=0))


READS = {
    "run": lambda client: client.run("Not", x=True),
    "infer": lambda client: client.infer("Not", x=True),
    "operators": lambda client: client.operators(),
    "sessions": lambda client: client.sessions(),
    "get": lambda client: client.session("s").get("b"),
    "get_if_changed": lambda client: client.session("s").get_if_changed("b", "0" * 24),
    "get_pipeline": lambda client: client.session("s").get_pipeline("p"),
    "info": lambda client: client.session("s").info(),
}
WRITES = {
    "IndexGet": write,
    "create_session": lambda client: client.create_session(),
    "put": lambda client: client.session("s").put("b", 1),
    "put_pipeline": lambda client: client.session("s").put_pipeline("p", {}),
    "run_pipeline": lambda client: client.session("s").run_pipeline("p"),
    "rename": lambda client: client.session("s").rename({"a": "b"}),
    "delete": lambda client: client.session("s").delete("b"),
    "delete_pipeline": lambda client: client.session("s").delete_pipeline("p"),
    "drop": lambda client: client.session("s").drop(),
}


@pytest.mark.parametrize("call", READS | WRITES)
def test_a_proxy_s_own_page_is_no_success(connect, own, call):
    pages = [reply(200, b"<html>Sign in</html>"), reply(200, b""), reply(200, b"{}"), reply(202, b"")]
    client = connect(own(Scripted(*pages)).url)
    for _ in pages:
        with pytest.raises(OpserveError) as caught:
            (READS | WRITES)[call](client)
        assert (caught.value.code, caught.value.outcome_unknown) == ("unexpected_reply", call in WRITES)


def test_a_page_in_place_of_a_frame_is_no_success(connect, own):
    signature = msgspec.msgpack.encode({"digest": "0" * 64, "inputs": {"x": None}})
    server = own(Scripted(reply(200, signature), reply(200, b"<html>Log in</html>")))
    with pytest.raises(OpserveError) as caught:
        connect(server.url).session("s").transform("p", pa.table({"x": [1]}))
    assert (caught.value.code, caught.value.outcome_unknown) == ("unexpected_reply", True)


def test_a_version_is_the_etag_even_if_a_proxy_has_weakened_it(connect, own):
    body = msgspec.msgpack.encode({"dtype": "uint8", "shape": [1], "data": b"\1"})
    tags = [b'"0af3"', b'W/"0af3"']
    server = own(Scripted(*(reply(200, body, b"ETag: " + tag) for tag in tags), reply(200, body)))
    session = connect(server.url).session("s")
    assert [session.get_versioned("b").version for _ in tags] == ["0af3"] * 2
    with pytest.raises(OpserveError, match="no ETag"):
        session.get_versioned("b")


def test_a_path_prefix_and_headers_are_sent(connect, own):
    server = own(Scripted(OK))
    connect(f"{server.url}/behind/proxy/", "key", headers={"X-Team": "ads"}).run("Not", x=True)
    ((target, headers),) = server.requests
    assert (target, headers[b"authorization"], headers[b"x-team"]) == (
        b"/behind/proxy/v1/ops/Not",
        b"bearer key",
        b"ads",
    )


@pytest.mark.parametrize(
    "arguments",
    [["127.0.0.1:8000"], ["ftp://127.0.0.1"], ["http://me:secret@127.0.0.1"], ["http://127.0.0.1", "secret\n"]],
)
def test_bad_settings_are_refused_without_quoting_secrets(arguments):
    with pytest.raises(ValueError, match=r"URL|header") as caught:
        Client(*arguments)
    assert "secret" not in str(caught.value)


def test_tls_is_verified(connect, own, certified):
    serving, trusting = certified
    server = own(Scripted(OK, OK, tls=serving))
    with pytest.raises(ConnectionFailed, match="CERTIFICATE_VERIFY_FAILED"):
        read(connect(server.url, retries=0))
    client = connect(server.url, tls=trusting)
    read(client)
    assert client.run("Not", x=np.zeros(300_000))["out"].shape == (9000,)
    assert server.connections == 1


def test_httpx_s_own_transports_work(server, session):
    sent = np.arange(100_000)
    with Client(server.url, transport=httpx.HTTPTransport()) as client:
        client.session(session).put("../a", sent)
        assert np.array_equal(client.session(session).get("../a"), sent)

    async def copy():
        async with AsyncClient(server.url, transport=httpx.AsyncHTTPTransport()) as client:
            await client.session(session).put("b", await client.session(session).get("../a"))
            return await client.session(session).get("b")

    assert np.array_equal(asyncio.run(copy()), sent)


def test_threads_get_their_own_replies(stored):
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda n: stored.run("SplitRows", rows=Rows([[n]]))["values"].item(), range(200))
    assert list(replies) == list(range(200))


def test_tasks_get_their_own_replies_though_others_are_cancelled(server):
    async def main():
        async with AsyncClient(server.url) as client:
            await client.run("Not", x=True)
            tasks = [asyncio.create_task(client.run("SplitRows", rows=Rows([[n]]))) for n in range(300)]
            await asyncio.sleep(0)
            for task in tasks[::2]:
                task.cancel()
            return [outputs["values"].item() for outputs in await asyncio.gather(*tasks[1::2])]

    assert asyncio.run(main()) == list(range(1, 300, 2))


def test_a_forked_process_makes_its_own_connection(own, monkeypatch):
    server = own(Scripted(OK, OK))
    with Client(server.url) as client:
        read(client)
        monkeypatch.setattr(os, "getpid", lambda: -1)
        read(client)
        monkeypatch.undo()
    assert server.connections == 2
