"""HTTP/1.1 as clients other than httpx speak it."""

import json
import socket
from http.client import HTTPResponse

import pytest

from tests.servers import Server

BODY = b'{"inputs": {"x": true}}'
ANSWER = {"outputs": {"out": {"dtype": "bool", "shape": [], "data": [False]}}}


def request(extra=b"", body=BODY, version=b"1.1", path=b"/v1/ops/Not"):
    return b"POST %b HTTP/%b\r\nHost: localhost\r\n%bContent-Length: %d\r\n\r\n%b" % (
        path,
        version,
        extra,
        len(body),
        body,
    )


class Wire:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.send = self.socket.sendall

    def makefile(self, mode):
        # Unbuffered, so that reading one reply takes nothing of the next.
        return self.socket.makefile(mode, buffering=0)

    def reply(self, method="POST"):
        response = HTTPResponse(self, method=method)
        response.begin()
        body = b"".join(iter(lambda: response.read(65536), b""))
        return response.status, json.loads(body) if body.startswith(b"{") else body or None

    def is_closed(self):
        return self.socket.recv(1) == b""


@pytest.fixture
def wire(server):
    connection = Wire(server.port)
    yield connection
    connection.socket.close()


def test_pipelined_requests_are_answered_in_order(wire):
    slow = request(body=BODY.ljust(600_000))
    wire.send(slow + b"HEAD /health/live HTTP/1.1\r\n\r\n" + request(body=b"{") + request() * 40)
    assert [wire.reply(), wire.reply("HEAD"), wire.reply()[0]] == [(200, ANSWER), (200, None), 400]
    assert [wire.reply() for _ in range(40)] == [(200, ANSWER)] * 40


def test_a_body_of_many_reads_ends_where_the_next_request_starts(wire):
    wire.send(request(body=BODY.rjust(7_000_001)) + request(body=BODY.rjust(300_000)) + request())
    assert [wire.reply() for _ in range(3)] == [(200, ANSWER)] * 3


def test_a_request_that_comes_byte_by_byte(wire):
    wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in request():
        wire.send(bytes([byte]))
    assert wire.reply() == (200, ANSWER)


def test_a_chunked_body_with_a_trailer(wire):
    head = b"POST /v1/ops/Not HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    wire.send(head + b"%x\r\n%b\r\n0\r\nOrigin: http://page.example\r\n\r\n" % (len(BODY), BODY) + request())
    assert [wire.reply(), wire.reply()] == [(200, ANSWER)] * 2


def test_connect_opens_no_tunnel(wire):
    wire.send(b"CONNECT /v1/ops/Not HTTP/1.1\r\n\r\n")
    assert wire.reply()[0] == 405


def test_an_offer_of_http2_is_declined_and_the_body_still_read(wire):
    wire.send(
        request(b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n") + request()
    )
    assert [wire.reply(), wire.reply()] == [(200, ANSWER)] * 2


def test_the_connection_survives_a_body_that_was_refused_unread(wire):
    wire.send(request(body=bytes(5_000_000), path=b"/v1/ops/Nothing") + request())
    assert [wire.reply()[0], wire.reply()] == [404, (200, ANSWER)]


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (request(version=b"1.0"), 200),
        (request(b"Connection: close\r\n") + request(), 200),
        (request(b"Expect: 100-continue\r\n", path=b"/v1/ops/Nothing").removesuffix(BODY), 404),
        (b"nonsense\r\n\r\n", 400),
        (request(b"Content-Length: 1\r\n"), 400),
        (b"POST /v1/ops/Not HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (b"GET / HTTP/1.1\r\nCookie: ".ljust(64 * 1024 + 1, b"x"), 400),
        (request(b"Connection: close\r\n", bytes(20_000_000), path=b"/v1/ops/Nothing"), 404),
        (request(b"Connection: close\r\n").replace(b"Length: ", b"Length: " + b"0" * 5000), 200),
    ],
    ids=range(9),
)
def test_the_last_reply_of_a_connection(wire, sent, status):
    wire.send(sent)
    assert (wire.reply()[0], wire.is_closed()) == (status, True)


def test_endless_trailers_are_refused(wire):
    wire.send(
        b"POST /v1/ops/Not HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n"
    )
    assert wire.socket.recv(100).startswith(b"HTTP/1.1 100")
    wire.send(b"0\r\n" + b"a: b\r\n" * 10_923)
    assert wire.reply() == (400, b"A request's line, headers and trailers are limited to 65536 bytes.")


def test_a_client_that_stalls_where_no_route_is_waiting_is_dropped(own, tmp_path):
    port = own(Server(tmp_path, "--client-timeout", 0.5)).port
    in_headers, after_a_reply, in_a_refused_body, idle = (Wire(port) for _ in range(4))
    for each in (idle, after_a_reply):
        each.send(request())
        assert each.reply() == (200, ANSWER)
    in_a_refused_body.send(request(path=b"/v1/ops/Nothing")[:-5])
    assert in_a_refused_body.reply()[0] == 404
    for each in (in_headers, after_a_reply, in_a_refused_body):
        each.send(b"GET")
        assert each.is_closed()
    idle.send(request())
    assert idle.reply() == (200, ANSWER)
