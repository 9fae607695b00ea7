"""From numpy to numpy, through the Python client, on maps of 1M int64 keys. Both servers sync their log on every write,
and share one core; the caller has the other. A vector has 64 float32, and a history 20 int64 ids; before the appends,
each is filled to its limit of 50. Redis holds keys, ids and vectors as raw bytes. redis-py pipelines its commands and
parses with hiredis. Beside it, numpy frames the same commands for redis-py's connection, which spares Python's work for
each, as few users would. A batch of appends is one MULTI, so that it is atomic and takes one sync.

Single appends are sent on raw sockets, so that the callers cost little. Memory is the growth of the server's resident
size, beyond the bytes of the keys and values. Vectors arrive in batches of 20,000, and histories as events in random
order, 100,000 a batch.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property, partial
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import psutil

from benchmarks.bench import Bench, check, timed
from benchmarks.load import exchange_all
from benchmarks.redis_hash import bulk_strings
from benchmarks.results import OURS, Figure, Score, figures_of, speedup
from benchmarks.servers import Opserve, Redis, Server
from benchmarks.wire import MSGPACK, SESSION, Call
from benchmarks.workloads import ids_of
from ops.kernels.arrays import Array
from opserve_client import Blob, Client, Session

_REDIS_PY, _FRAMED = "redis-py", "framed by numpy"
_WIDTH, _HISTORY, _LIMIT, _ASKED, _EVENTS = 64, 20, 50, 200, 1000
_REQUESTS, _LOAD_KEYS, _LOAD_EVENTS = 20, 20_000, 100_000


def _vectors_of(ranks: Array) -> Array:
    return (ranks[:, None] + np.arange(_WIDTH) / _WIDTH).astype(np.float32)


def _histories_of(ranks: Array, length: int = _HISTORY) -> Array:
    return ids_of(ranks[:, None] * _LIMIT + np.arange(length))


def _raw(array: Array) -> list[bytes]:
    """The bytes of each item along the first axis."""
    items: list[bytes] = array.reshape(len(array), -1).view(f"V{array.nbytes // len(array)}").ravel().tolist()
    return items


def _framed(*commands: Sequence[bytes | Array]) -> bytes:
    """The commands, once for each row of their arrays. An array gives one argument."""
    parts: list[bytes | Array] = []
    for command in commands:
        parts.append(b"*%d\r\n" % len(command))
        for word in command:
            size = len(word) if isinstance(word, bytes) else word.nbytes // len(word)
            parts += [b"$%d\r\n" % size, word, b"\r\n"]
    count = next(len(part) for part in parts if not isinstance(part, bytes))
    columns = [
        np.broadcast_to(np.frombuffer(part, np.uint8), (count, len(part)))
        if isinstance(part, bytes)
        else np.ascontiguousarray(part).reshape(count, -1).view(np.uint8)
        for part in parts
    ]
    return np.hstack(columns).tobytes()


def _as_rows(lists: list[list[bytes]]) -> list[Array]:
    return [np.fromiter(map(len, lists), np.int32), np.frombuffer(b"".join(map(b"".join, lists)), np.int64)]


class Rig:
    """A new opserve and a new Redis, for one case."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.size, self.server = bench, bench.size(1_000_000), Opserve(bench)
        self.session: Session = bench.cleanup.enter_context(Client(self.server.url)).session(SESSION)

    @cached_property
    def redis(self) -> Redis:
        # A rewrite of the log would take the core in the midst of a measurement.
        return Redis(self.bench, "--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0")

    @cached_property
    def _connection(self) -> Any:
        return self.redis.client.connection_pool.get_connection()

    def close(self) -> None:
        for server in (self.server, *([self.redis] if "redis" in vars(self) else [])):
            server.__exit__()

    def exchange(self, commands: bytes, count: int) -> list[Any]:
        self._connection.send_packed_command([commands], check_health=False)
        return [self._connection.read_response() for _ in range(count)]

    def batches(self) -> Iterator[Array]:
        return (np.arange(start, min(start + _LOAD_KEYS, self.size)) for start in range(0, self.size, _LOAD_KEYS))

    def create(self, dtype: str, size: int | None) -> None:
        args = {"key_dtype": "int64", "value_dtype": dtype, "value_shape": [size]}
        self.session.run("CreateMap", args=args, save={"map": "m"})

    def fill(self, values_of: Callable[[Array], Array]) -> None:
        for ranks in self.batches():
            self.session.run("MapUpdate", map=Blob("m"), keys=ids_of(ranks), values=values_of(ranks))

    def stream_histories(self) -> None:
        random = np.random.default_rng(0)
        for turn in range(_HISTORY):
            for ranks in np.array_split(random.permutation(self.size), max(self.size // _LOAD_EVENTS, 1)):
                self.append(ids_of(ranks), ids_of(ranks * _LIMIT + turn))

    def fill_redis_with_vectors(self) -> None:
        for ranks in self.batches():
            self.exchange(_framed([b"SET", ids_of(ranks), _vectors_of(ranks)]), len(ranks))

    def fill_redis_with_histories(self, length: int = _HISTORY) -> None:
        for ranks in self.batches():
            self.exchange(_framed([b"RPUSH", ids_of(ranks), *_histories_of(ranks, length).T]), len(ranks))

    def look_up(self, keys: Array) -> list[Array]:
        values = self.session.run("MapLookup", map=Blob("m"), keys=keys)["values"]
        return [values] if isinstance(values, np.ndarray) else [values.lengths, values.values]

    def append(self, keys: Array, items: Array) -> None:
        self.session.run("MapAppend", map=Blob("m"), keys=keys, values=items, args={"max_length": _LIMIT})

    def mget(self, keys: Array) -> list[Array]:
        return [np.frombuffer(b"".join(self.redis.client.mget(_raw(keys))), np.float32).reshape(len(keys), -1)]

    def mget_framed(self, keys: Array) -> list[Array]:
        (vectors,) = self.exchange(b"*%d\r\n$4\r\nMGET\r\n" % (len(keys) + 1) + bulk_strings(keys), 1)
        return [np.frombuffer(b"".join(vectors), np.float32).reshape(len(keys), -1)]

    def lrange(self, keys: Array) -> list[Array]:
        pipeline = self.redis.client.pipeline(transaction=False)
        for key in _raw(keys):
            pipeline.lrange(key, 0, -1)
        return _as_rows(pipeline.execute())

    def lrange_framed(self, keys: Array) -> list[Array]:
        return _as_rows(self.exchange(_framed([b"LRANGE", keys, b"0", b"-1"]), len(keys)))

    def rpush(self, keys: Array, items: Array) -> None:
        pipeline = self.redis.client.pipeline()
        for key, item in zip(_raw(keys), _raw(items), strict=True):
            pipeline.rpush(key, item).ltrim(key, -_LIMIT, -1)
        pipeline.execute()

    def rpush_framed(self, keys: Array, items: Array) -> None:
        commands = _framed([b"RPUSH", keys, items], [b"LTRIM", keys, b"-%d" % _LIMIT, b"-1"])
        self.exchange(b"*1\r\n$5\r\nMULTI\r\n%b*1\r\n$4\r\nEXEC\r\n" % commands, 2 * len(keys) + 2)

    def compare(self, name: str, turns: Mapping[str, Callable[[int], float]], goal: float) -> None:
        wanted = {who: turn for who, turn in turns.items() if who == OURS or self.bench.peers}
        figures = figures_of(self.bench.alternate(wanted, 9), 1e3)
        for peer in (_REDIS_PY, _FRAMED):
            both = {who: figures[who] for who in (OURS, peer) if who in figures}
            title = "Beside Redis" if peer == _REDIS_PY else "Beside Redis, with commands framed by numpy"
            self.bench.add(title, name, "ms", both, speedup(both, [peer], goal if peer == _REDIS_PY else None))

    def reads(
        self, look_up: Callable[[Array], list[Array]], expected: Callable[[Array], list[Array]], seed: int
    ) -> float:
        seconds = []
        for ranks in np.random.default_rng(seed).integers(self.size, size=(_REQUESTS, _ASKED)):
            took, answer = timed(look_up, ids_of(ranks))
            check(answer, expected(ranks), look_up.__name__)
            seconds.append(took)
        return median(seconds)

    def weigh(self, name: str, content_bytes: int, ours: Callable[[], None], theirs: Callable[[], None]) -> None:
        """Fills both servers."""

        def beyond_content(server: Server, fill: Callable[[], None]) -> Figure:
            empty = server.resident_bytes
            fill()
            return Figure(100 * ((_settled_bytes(server) - empty) / (content_bytes * self.size) - 1))

        figures = {OURS: beyond_content(self.server, ours)}
        if self.bench.peers:
            figures["Redis"] = beyond_content(self.redis, theirs)
        self.bench.add(
            "Memory beyond the keys and values", name, "%", figures, Score(figures[OURS].median, "%", at_most=50)
        )


def _settled_bytes(server: Server) -> int:
    """Compaction holds a second copy for a while, and the server has no way to say that it is done."""
    process, deadline = psutil.Process(server.process.pid), perf_counter() + 120
    while process.cpu_percent(2) > 2 and perf_counter() < deadline:
        pass
    return server.resident_bytes


def _vectors(rig: Rig, name: str) -> None:
    rig.create("float32", _WIDTH)
    rig.weigh("vectors", 8 + 4 * _WIDTH, partial(rig.fill, _vectors_of), rig.fill_redis_with_vectors)
    ways = {OURS: rig.look_up, _REDIS_PY: rig.mget, _FRAMED: rig.mget_framed}
    rig.compare(
        name, {who: partial(rig.reads, way, lambda ranks: [_vectors_of(ranks)]) for who, way in ways.items()}, 2
    )


def _histories(rig: Rig, name: str) -> None:
    def expected(ranks: Array) -> list[Array]:
        return [np.full(len(ranks), _HISTORY), _histories_of(ranks)]

    rig.create("int64", None)
    rig.weigh("histories of 20", 8 + 8 * _HISTORY, rig.stream_histories, rig.fill_redis_with_histories)
    ways = {OURS: rig.look_up, _REDIS_PY: rig.lrange, _FRAMED: rig.lrange_framed}
    rig.compare(name, {who: partial(rig.reads, way, expected) for who, way in ways.items()}, 3)


def _batches_of_appends(rig: Rig, name: str) -> None:
    rig.create("int64", None)
    rig.fill(partial(_histories_of, length=_LIMIT))
    if rig.bench.peers:
        rig.fill_redis_with_histories(_LIMIT)
    _settled_bytes(rig.server)

    def turn(append: Callable[[Array, Array], None], look_up: Callable[[Array], list[Array]], seed: int) -> float:
        random = np.random.default_rng(seed)
        keys, items = ids_of(random.integers(rig.size, size=(2, _REQUESTS, _EVENTS)))
        users = np.unique(keys[0])
        lists = dict(zip(users.tolist(), look_up(users)[1].reshape(-1, _LIMIT).tolist(), strict=True))
        seconds = [timed(append, *batch)[0] for batch in zip(keys, items, strict=True)]
        for key, item in zip(keys.ravel().tolist(), items.ravel().tolist(), strict=True):
            lists.get(key, []).append(item)
        check(look_up(users), [np.full(len(users), _LIMIT), [each[-_LIMIT:] for each in lists.values()]], name)
        return median(seconds)

    ways = {
        OURS: (rig.append, rig.look_up),
        _REDIS_PY: (rig.rpush, rig.lrange),
        _FRAMED: (rig.rpush_framed, rig.lrange),
    }
    rig.compare(name, {who: partial(turn, *way) for who, way in ways.items()}, 5)


def _single_appends(rig: Rig, name: str) -> None:
    rig.create("int64", None)
    rig.fill(_histories_of)
    _settled_bytes(rig.server)
    count = rig.bench.size(1280)

    def turn(callers: int, number: int) -> float:
        keys = ids_of(np.random.default_rng([callers, number]).choice(rig.size, count, replace=False))
        items, before = ids_of(np.arange(count)), rig.look_up(keys)[0]
        calls = (
            Call("MapAppend", {"map": {"blob": "m"}, "keys": key, "values": item}, {"max_length": _LIMIT})
            for key, item in zip(keys[:, None], items[:, None], strict=True)
        )
        requests = list(map(MSGPACK.encode, calls))
        with ThreadPoolExecutor(callers) as pool:
            shares = (requests[first::callers] for first in range(callers))
            seconds, _ = timed(lambda: list(pool.map(partial(exchange_all, rig.server), shares)))
        lengths, after = rig.look_up(keys)
        check([lengths, after[lengths.cumsum() - 1]], [before + 1, items], name)
        return count / seconds

    figures = figures_of(rig.bench.alternate({"1 caller": partial(turn, 1), "16 callers": partial(turn, 16)}, 3))
    gain = Score(figures["16 callers"].median / figures["1 caller"].median, "x", at_least=4)
    rig.bench.add("Durable single appends", name, "appends/s", figures, gain)


def run(bench: Bench) -> None:
    cases = {
        "200 vectors, beside MGET": _vectors,
        "200 histories, beside LRANGE": _histories,
        "1,000 appends, beside RPUSH and LTRIM": _batches_of_appends,
        "single appends": _single_appends,
    }
    for name, case in cases.items():
        if bench.wants(name):
            with closing(Rig(bench)) as rig:
                case(rig, name)
