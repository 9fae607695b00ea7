"""Columns as click logs have them: 26 of 8-digit hex strings, with a map each, of 10 to 50,000 keys. Keys are drawn
with a skew, and one in twenty is unknown. One stored pipeline looks them all up. The peer is a FastAPI route with
orjson and a dict for each column; it validates nothing, stores nothing, and always takes JSON columns.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from benchmarks import servers
from benchmarks.bench import Bench, Contender, check
from benchmarks.environments import PEERS
from benchmarks.inprocess import run_operator
from benchmarks.load import latency
from benchmarks.peer_servers import FASTAPI
from benchmarks.results import OURS, Figure, Score, figures_of, speedup, times
from benchmarks.sockets import Connection, Reply, Request
from benchmarks.wire import JSON, MSGPACK, PLAIN, V2_BINARY, Call, Protocol, to_json
from benchmarks.workloads import Work, step
from ops.kernels.arrays import Array
from ops.tables.tables import Index, Map
from ops.values.columns import Lengths, Rows
from ops.values.strings import Strings

NAMES = [f"C{number}" for number in range(1, 27)]
PIPELINE = {
    "inputs": {name: {"dtype": "string", "shape": [None]} for name in NAMES},
    "steps": [
        step("MapLookup", {"map": {"blob": name}, "keys": name}, {"values": f"{name}_id"}, default=0) for name in NAMES
    ],
    "outputs": [f"{name}_id" for name in NAMES],
}
# By the number of rows.
_GOALS = {1: 1, 200: 2, 4096: 4}


def _hex(numbers: Array) -> Array:
    return np.array([f"{number * 2654435761 % 2**32:08x}" for number in numbers.tolist()], object)


SIZES = dict(zip(NAMES, np.geomspace(10, 50_000, len(NAMES)).astype(int).tolist(), strict=True))


def vocabulary(name: str) -> dict[str, Array]:
    return {"keys": _hex(np.arange(SIZES[name])), "values": np.arange(1, SIZES[name] + 1)}


def batch(seed: int, rows: int) -> Work:
    generator, inputs, expected = np.random.default_rng(seed), {}, []
    for name, size in SIZES.items():
        ranks, known = (size * generator.random(rows) ** 3).astype(int), generator.random(rows) > 0.05
        inputs[name] = _hex(np.where(known, ranks, ranks + size))
        expected.append(np.where(known, ranks + 1, 0))
    return Work(inputs, expected)


def _in_json(body: Callable[[dict[str, list[str]]], Any]) -> Protocol:
    def encode(call: Call) -> Request:
        columns = {name: column.tolist() for name, column in call.inputs.items()}
        return JSON.encode(call._replace(inputs={}))._replace(body=to_json(body(columns)))

    return Protocol(encode, JSON.decode)


def _arrow(call: Call) -> Request:
    table, sink = pa.table(dict(call.inputs)), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    path = JSON.encode(call._replace(inputs={})).path
    return Request(path, sink.getvalue().to_pybytes(), {"Content-Type": "application/vnd.apache.arrow.stream"})


def _arrow_columns(reply: Reply) -> list[Array]:
    return [column.to_numpy() for column in pa.ipc.open_stream(reply.body).read_all().columns]


PROTOCOLS = {
    "JSON": _in_json(lambda columns: {"inputs": columns}),
    "JSON records": _in_json(
        lambda columns: {
            "records": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        }
    ),
    "MessagePack": MSGPACK,
    "Arrow": Protocol(_arrow, _arrow_columns),
    "/v2 binary": V2_BINARY,
}


def _peer(bench: Bench) -> servers.Server:
    path = bench.scratch / "maps.json"
    pairs = {name: dict(zip(*(each.tolist() for each in vocabulary(name).values()), strict=True)) for name in NAMES}
    path.write_bytes(orjson.dumps(pairs))
    command = [bench.python_of("fastapi"), *servers.UVICORN, "lookups_peer:app", "--port"]
    environment = {"PYTHONPATH": str(PEERS), "BENCH_MAPS": str(path)}
    return servers.Server(bench, lambda port: [*command, port], "/ready", environment=environment)


def _look_ups(bench: Bench, ours: servers.Opserve) -> None:
    for name in NAMES:
        ours.put_blob(name, {"key_dtype": "string", "value_dtype": "int64"} | vocabulary(name))
    call, peer = Call(ours.put_pipeline("lookups", PIPELINE), {}), _peer(bench) if bench.peers else None
    for rows, goal in _GOALS.items():
        names = {way: name for way in PROTOCOLS if bench.wants(name := f"26 look-ups, batch of {rows:,}, {way}")}
        works = [batch(seed, rows) for seed in range(min(200, 20_000 // rows))] if names else []

        def served(server: servers.Server, protocol: Protocol, call: Call, works: list[Work] = works) -> Contender:
            return lambda _: latency(server, protocol, call, works)

        contenders = {way: served(ours, PROTOCOLS[way], call) for way in names}
        if peer and names:
            contenders[FASTAPI] = served(peer, PLAIN, Call("lookups", {}))
        figures = figures_of(bench.alternate(contenders, 7), 1e3) if names else {}
        for way, name in names.items():
            row = {OURS: figures[way]} | ({FASTAPI: figures[FASTAPI]} if peer else {})
            score = speedup(row, [FASTAPI], goal if way == "JSON" else None)
            bench.add("Beside FastAPI with orjson and dicts", name, "ms", row, score)


def _health(bench: Bench, name: str, ours: servers.Opserve) -> None:
    strings = _hex(np.arange(bench.size(2_000_000)))
    large, live = (
        MSGPACK.encode(Call("Unique", {"data": strings})).encoded(),
        Request("/health/live", method="GET").encoded(),
    )

    def turn(_: int) -> float:
        with Connection(ours.port) as other, ours.connect() as probe, ThreadPoolExecutor(1) as pool:
            pending, waits = pool.submit(other.exchange_lazily, large), [0.0]
            while not pending.done():
                waits.append(probe.exchange(live).seconds)
        check(MSGPACK.decode(pending.result()())[:1], [np.sort(strings)], name)
        return max(waits)

    figures = figures_of(bench.alternate({OURS: turn}, 3, warm_up=False), 1e3)
    bench.add("Limits", name, "ms", figures, Score(figures[OURS].median, " ms", at_most=50))


def _memory(bench: Bench, name: str) -> None:
    keys = Strings.of(_hex(np.arange(bench.size(1_000_000))).tolist())
    table = Map.of(keys, np.arange(len(keys))) if "map" in name else Index.of(keys)
    beyond = (table.memory_bytes - keys.text_bytes) / len(keys)
    bench.add("Limits", name, "bytes", {OURS: Figure(beyond)}, Score(beyond, " bytes", at_most=32))


def _gather(bench: Bench, name: str) -> None:
    def from_stored(count: int) -> Contender:
        rows = Rows(Lengths(np.full(count, 5, np.int32), ""), np.arange(5 * count))

        def once(picked: Array) -> float:
            seconds, outputs = run_operator("LengthsGather", {"items": rows, "indices": picked})
            check(outputs, [picked[:, None] * 5 + np.arange(5)], name)
            return seconds

        return lambda seed: median(map(once, np.random.default_rng(seed).integers(count, size=(200, 200))))

    contenders = {OURS: from_stored(bench.size(10_000_000)), "from 10,000": from_stored(10_000)}
    figures = figures_of(bench.alternate(contenders, 7), 1e6)
    bench.add("Limits", name, "µs", figures, times(figures, OURS, "from 10,000", at_most=2))


def run(bench: Bench) -> None:
    ours = servers.Opserve(bench)
    _look_ups(bench, ours)
    cases: dict[str, Callable[[Bench, str], None]] = {
        "The slowest /health/live during Unique of 2M strings": partial(_health, ours=ours),
        "A string key in a map, beyond its text": _memory,
        "A string key in an index, beyond its text": _memory,
        "LengthsGather of 200 rows from 10M, in process": _gather,
    }
    for name, case in cases.items():
        if bench.wants(name):
            case(bench, name)
