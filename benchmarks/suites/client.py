"""From numpy to numpy, with each library's encoding and decoding on the clock: 10,000 fresh keys in a map of 1M pairs.
The server has one core and the client another. Redis keeps nothing on disk, and holds keys and values as 8 raw bytes;
redis-py has hiredis. The Parquet file has 10M rows, and `opserve-client load` is timed as a whole command. Redis is
loaded in batches of 10,000 pairs, both through redis-py and with commands framed by numpy on a raw socket.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped, unused-ignore]
import pyarrow.parquet as pq  # type: ignore[import-untyped, unused-ignore]

from benchmarks import peer_servers, redis_hash, servers, workloads
from benchmarks.bench import Bench, Contender, check, timed
from benchmarks.redis_hash import HASH
from benchmarks.results import OURS, figures_of, speedup
from benchmarks.servers import Opserve, Redis
from benchmarks.sockets import HOST
from benchmarks.wire import SESSION
from benchmarks.worker import Worker
from ops.kernels.arrays import Array
from opserve_client import Blob, Client

TABLE = "Look-up"
_REDIS_PY, _TRITONCLIENT, _RAW = "redis-py", "tritonclient", "Redis on a raw socket"
_REQUESTS = 20


def _hmget(redis: Redis, keys: Array) -> Array:
    return np.frombuffer(b"".join(redis.client.hmget(HASH, keys.view("V8").tolist())), np.int64)


def _lookups(bench: Bench) -> None:
    size = bench.size(workloads.MAP_SIZE)
    pairs, server = workloads.pairs(size), Opserve(bench)
    server.put_blob("vocab", servers.map_document(pairs))
    session = bench.cleanup.enter_context(Client(server.url)).session(SESSION)

    def turn(look_up: Callable[[Array], tuple[float, Any]], number: int) -> float:
        times = []
        for seed in range(number * _REQUESTS, (number + 1) * _REQUESTS):
            inputs, expected = workloads.lookup(seed, size)
            seconds, values = look_up(inputs["keys"])
            check([values], expected[:1], "A client's look-up")
            times.append(seconds)
        return median(times)

    clients = {OURS: partial(timed, lambda keys: session.run("MapLookup", map=Blob("vocab"), keys=keys)["values"])}
    if bench.peers:
        redis, triton = Redis(bench), peer_servers.triton(bench, ["lookup"])
        redis_hash.load(redis, *pairs.values())
        clients[_REDIS_PY] = partial(timed, _hmget, redis)
        worker = Worker(bench, "tritonclient", "triton_client")
        clients[_TRITONCLIENT] = partial(worker.timed, "lookup", f"{HOST}:{triton.port}")
    figures = figures_of(bench.alternate({name: partial(turn, each) for name, each in clients.items()}, 7), 1e3)
    for peer, goal in ((_REDIS_PY, 15), (_TRITONCLIENT, 2)):
        both = {name: figures[name] for name in (OURS, peer) if name in figures}
        bench.add(TABLE, f"lookup, beside {peer}", "ms", both, speedup(both, [peer], goal))


def _load_with_redis_py(redis: Redis, keys: Array, values: Array) -> None:
    for batch in redis_hash.batches(keys, values):
        redis.client.execute_command("HSET", HASH, *batch.view("V8").tolist())


def _loading(bench: Bench) -> None:
    size, path = bench.size(10_000_000), bench.scratch / "pairs.parquet"
    pq.write_table(pa.table(workloads.pairs(size)), path)
    asked, expected = workloads.lookup(0, size)

    def ours(_: int) -> float:
        with Opserve(bench) as server, Client(server.url) as client:
            command = [str(Path(sys.executable).with_name("opserve-client")), "load", SESSION, "vocab", str(path)]
            command += ["--key", "keys", "--value", "values", "--url", server.url]
            seconds, _output = timed(subprocess.check_output, command, stderr=subprocess.STDOUT)
            loaded = client.session(SESSION).run("MapToKeyValue", map=Blob("vocab"))
            check(list(loaded.values()), list(workloads.pairs(size).values()), "opserve-client load")
            return seconds

    def theirs(load: Callable[[Redis, Array, Array], None], _: int) -> float:
        with Redis(bench) as redis:
            seconds = timed(lambda: load(redis, *(column.to_numpy() for column in pq.read_table(path).columns)))[0]
            check([redis.client.hlen(HASH), _hmget(redis, asked["keys"])], [size, expected[0]], "Redis")
            return seconds

    samples = bench.alternate({OURS: ours}, 2, warm_up=False)
    if bench.peers:
        # Redis gets one turn each way, between opserve's, as they take most of a minute.
        peers: dict[str, Contender] = {_REDIS_PY: partial(theirs, _load_with_redis_py)}
        samples |= bench.alternate(peers | {_RAW: partial(theirs, redis_hash.load)}, 1, warm_up=False)
    samples[OURS].append(ours(2))
    figures = figures_of(samples)
    bench.add("Loading a file", "load, 10M rows", "s", figures, speedup(figures, [_REDIS_PY, _RAW], 5))


def run(bench: Bench) -> None:
    if bench.wants(f"lookup, beside {_REDIS_PY}", f"lookup, beside {_TRITONCLIENT}"):
        _lookups(bench)
    if bench.wants("load, 10M rows"):
        _loading(bench)
