"""Ways to put load on a server."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchmarks.bench import check
from benchmarks.servers import Server
from benchmarks.sockets import Reply, Request
from benchmarks.wire import Call, Protocol
from benchmarks.workloads import Work

_WRK_SCRIPT = Path(__file__).parent / "post.lua"


def exchange_all(server: Server, requests: Sequence[Request]) -> list[Reply]:
    encoded = [request.encoded() for request in requests]
    with server.connect() as connection:
        return [connection.exchange(request) for request in encoded]


def latency(server: Server, protocol: Protocol, call: Call, works: Sequence[Work], outputs: int | None = None) -> float:
    """Send the call with each work's inputs added, one after another; then check the first `outputs` of each answer."""
    requests = [protocol.encode(call._replace(inputs={**call.inputs, **work.inputs})) for work in works]
    replies = exchange_all(server, requests)
    for work, reply in zip(works, replies, strict=True):
        check(protocol.decode(reply), work.expected[:outputs], call.model)
    return median(reply.seconds for reply in replies)


def echo_of(request: Request, reply: Reply) -> Request:
    """The same bytes in and out, for the echo server."""
    return request._replace(path=f"/{len(reply.body)}")


def rate(server: Server, request: Request, answer: bytes, seconds: int) -> float:
    """Requests a second from wrk on 16 connections. Every reply must contain `answer`."""
    command = ["wrk", "-t1", "-c16", f"-d{seconds}s", "-s", str(_WRK_SCRIPT), server.url + request.path]
    report = subprocess.check_output([*command, "--", request.body.decode(), answer.decode()], text=True)
    measured = re.search(r"Requests/sec:\s*([\d.]+)", report)
    if not measured or "Wrong answers: 0" not in report or "Socket errors" in report:
        raise AssertionError(f"{request.path} failed under wrk:\n{report}")
    return float(measured[1])
