"""The compose file's nginx configuration, in a real nginx before two replicas."""

import json
import socket
import socketserver
import threading
from contextlib import suppress

import pytest
import yaml

from tests.calls import blob_path, ok
from tests.servers import ROOT, Nginx, Server, free_port


class LossyLink(socketserver.ThreadingTCPServer):
    """Leads to a server. While `losing` is set, it hangs up in place of a reply, and counts that in `lost`."""

    daemon_threads = True

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.target = self.server_address[1], ("127.0.0.1", server.port)
        self.losing, self.lost, self.connections = False, 0, 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, caller, _):
        self.connections += 1
        with socket.create_connection(self.target) as server, suppress(OSError):
            threading.Thread(target=self._pass_requests, args=[caller, server], daemon=True).start()
            while reply := server.recv(1 << 16):
                if self.losing:
                    self.lost += 1
                    return
                caller.sendall(reply)

    def _pass_requests(self, caller, server):
        with suppress(OSError):
            while request := caller.recv(1 << 16):
                server.sendall(request)
            server.shutdown(socket.SHUT_WR)

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture(scope="module")
def pair(server, tmp_path_factory):
    second = Server(tmp_path_factory.mktemp("replica"), store=server.store)
    yield server, second
    second.stop()


@pytest.fixture
def links(own, pair):
    return [own(LossyLink(replica)) for replica in pair]


@pytest.fixture
def balancer(own, tmp_path, links):
    """A new balancer, whose first choice is the first link."""
    compose = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
    directives, port = compose["configs"]["balancer"]["content"], free_port()
    for written, here in {
        "$$": "$",
        "127.0.0.1:8081": f"127.0.0.1:{free_port()}",
        "listen 8080": f"listen 127.0.0.1:{port}",
        "replica-1:8000": f"127.0.0.1:{links[0].port}",
        "replica-2:8000": f"127.0.0.1:{links[1].port}",
    }.items():
        directives = directives.replace(written, here)
    return own(Nginx(tmp_path, port, directives))


def stored(http, session):
    reply = http.get(blob_path(session, "count"))
    return None if reply.status_code == 404 else ok(reply)["data"]


def change(balancer, method, session, *headers):
    """Take the blob `count` from [0] to CHANGED[method], and give the status."""
    path, body = blob_path(session, "count"), "[1]" if method == "PUT" else ""
    if method == "POST":
        path = f"/v1/ops/Cast?session={session}"
        body = json.dumps({"inputs": {"x": [1]}, "args": {"to": "int32"}, "save": {"out": "count"}})
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers, "", body]
    with socket.create_connection(("127.0.0.1", balancer.port), timeout=60) as connection:
        # In one write: nginx can repeat only a body that came together with its head.
        connection.sendall("\r\n".join(lines).encode())
        with connection.makefile() as reply:
            return int(reply.readline().split()[1])


CHANGED = {"PUT": [1], "POST": [1], "DELETE": None}


@pytest.mark.parametrize("kept_alive", [False, True], ids=["new connection", "kept-alive connection"])
@pytest.mark.parametrize("method", CHANGED)
def test_a_change_whose_reply_is_lost_is_not_sent_again(balancer, links, http, session, method, kept_alive):
    ok(http.put(blob_path(session, "count"), json=[0]))
    for link in links:
        if kept_alive:
            ok(balancer.http.get("/health/live"))
        link.losing = True
    assert change(balancer, method, session) == 502
    assert sum(link.lost for link in links) == 1
    assert sum(link.connections for link in links) == (2 if kept_alive else 1)
    assert stored(http, session) == CHANGED[method]


def test_a_compare_and_set_that_took_effect_is_not_reported_as_a_conflict(balancer, links, http, session):
    # After a 412, the caller would read the count again and add to it a second time.
    version = http.put(blob_path(session, "count"), json=[0]).headers["etag"]
    links[0].losing = True
    assert change(balancer, "PUT", session, f"If-Match: {version}") == 502
    assert stored(http, session) == [1]


def test_a_read_whose_reply_is_lost_goes_to_the_other_replica(balancer, links, http, session):
    ok(http.put(blob_path(session, "count"), json=[0]))
    links[0].losing = True
    assert stored(balancer.http, session) == [0]
    assert links[0].lost == 1


@pytest.mark.parametrize("method", CHANGED)
def test_a_change_that_was_never_sent_goes_to_the_other_replica(balancer, links, http, session, method):
    ok(http.put(blob_path(session, "count"), json=[0]))
    links[0].stop()
    assert change(balancer, method, session) in (200, 204)
    assert stored(http, session) == CHANGED[method]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_upload_reaches_the_other_replica_whole_and_under_its_own_name(balancer, links, http, session, chunked):
    path, numbers = blob_path(session, "s3://bucket/a%3Fb"), list(range(300_000))
    body = str(numbers).encode()
    links[0].stop()
    ok(balancer.http.put(path, content=iter([body]) if chunked else body))
    assert ok(http.get(path))["data"] == numbers
