"""Servers on loopback, each pinned to its cores and stopped with the suite."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep
from typing import Any, Self

import orjson
import psutil
import redis

from benchmarks.bench import SERVER_CORE, Bench, pinned
from benchmarks.sockets import HOST, Connection, Refused, Request, send
from benchmarks.wire import MSGPACK_HEADERS, SESSION, document_of, to_msgpack

ROOT = Path(__file__).parent.parent
UVICORN = ["-m", "uvicorn", "--host", HOST, "--loop", "uvloop", "--http", "httptools", "--no-access-log"]
UVICORN += ["--no-proxy-headers", "--no-server-header", "--lifespan", "off"]
_START_SECONDS, _STOP_SECONDS = 300, 20


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    """`command` is given the port. The server is ready once `probe`, a path to GET, succeeds."""

    def __init__(
        self,
        bench: Bench,
        command: Callable[[int], Sequence[object]],
        probe: str,
        *,
        cores: Sequence[int] = SERVER_CORE,
        environment: Mapping[str, str] = {},
    ) -> None:
        self.port, log = free_port(), bench.folder() / "log"
        self.url, self._probe = f"http://{HOST}:{self.port}", Request(probe, method="GET")
        variables = {name: value for name, value in os.environ.items() if not name.startswith("OPSERVE_")}
        started = perf_counter()
        with pinned(cores), log.open("w") as output:
            self.process = subprocess.Popen(
                [str(part) for part in command(self.port)],
                cwd=ROOT,
                env=variables | dict(environment),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        bench.cleanup.enter_context(self)
        while not self._answers():
            if self.process.poll() is not None or perf_counter() > started + _START_SECONDS:
                raise SystemExit(f"{self.process.args!r} did not start:\n{log.read_text()}")
            sleep(0.01)
        self.start_seconds = perf_counter() - started

    def _answers(self) -> bool:
        with suppress(ConnectionError, Refused):
            return bool(send(self.port, self._probe))
        return False

    def connect(self) -> Connection:
        """A connection that the server has accepted already, so that no request is timed with that."""
        connection = Connection(self.port)
        connection.exchange(self._probe.encoded())
        return connection

    @property
    def resident_bytes(self) -> int:
        """Of the server and its children."""
        process = psutil.Process(self.process.pid)
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Asked first, since a Triton that is killed leaves its shared memory behind.
        self.process.terminate()
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Opserve(Server):
    def __init__(self, bench: Bench, store: str | None = None, cores: Sequence[int] = SERVER_CORE) -> None:
        self.store = store or f"sqlite:///{bench.folder()}/store.db"
        command = [sys.executable, "-m", "opserve", "--store", self.store, "--port"]
        super().__init__(bench, lambda port: [*command, port], "/health/ready", cores=cores)

    def put_blob(self, name: str, value: Any) -> None:
        send(self.port, blob_upload(name, value))

    def put_pipeline(self, name: str, pipeline: Mapping[str, Any]) -> str:
        """Give its name as a model."""
        send(self.port, Request(f"/v1/sessions/{SESSION}/pipelines/{name}", orjson.dumps(pipeline), method="PUT"))
        return f"{SESSION}.{name}"


def blob_upload(name: str, value: Any) -> Request:
    return Request(f"/v1/sessions/{SESSION}/blobs/{name}", to_msgpack(document_of(value)), MSGPACK_HEADERS, "PUT")


def map_document(pairs: Mapping[str, Any]) -> dict[str, Any]:
    return {"key_dtype": "int64", "value_dtype": "int64", **pairs}


def echo(bench: Bench) -> Server:
    return Server(bench, lambda port: [sys.executable, *UVICORN, "--port", port, "benchmarks.echo:app"], "/0")


class Redis(Server):
    def __init__(self, bench: Bench, *options: str, cores: Sequence[int] = SERVER_CORE) -> None:
        command = ["redis-server", "--bind", HOST, "--dir", bench.folder(), "--save", "", *options, "--port"]
        super().__init__(bench, lambda port: [*command, port], "", cores=cores)
        self.url = f"redis://{HOST}:{self.port}"
        self.client: Any = bench.cleanup.enter_context(redis.Redis(HOST, self.port, socket_timeout=120))
        bench.versions["Redis"] = self.client.info()["redis_version"]

    def _answers(self) -> bool:
        with suppress(ConnectionError), socket.create_connection((HOST, self.port)):
            return True
        return False
