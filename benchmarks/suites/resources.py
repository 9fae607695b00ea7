"""What a server costs beside the time of a request: start-up, memory, telemetry and cores."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

from app.serving.capacity import Budget
from app.serving.telemetry import Telemetry
from app.store.cache import Cache
from benchmarks import workloads
from benchmarks.bench import ALL_CORES, Bench, check, pinned, timed
from benchmarks.peer_servers import PEER_SERVERS
from benchmarks.results import OURS, Figure, Score, figures_of, times
from benchmarks.servers import Opserve, Server
from benchmarks.sockets import Connection, send
from benchmarks.wire import MSGPACK, Call
from benchmarks.workloads import Work

TELEMETRY = "metrics and logs of a tiny request"
_TABLE = "Start-up and memory"
_FLUSH_SECONDS = 0.05
_MB = 1e6


def start_up(bench: Bench) -> None:
    if not bench.wants("start-up", "idle memory"):
        return
    starters: dict[str, Callable[[], Server]] = {OURS: partial(Opserve, bench)}
    starters |= {peer: partial(start, bench, ["tiny"]) for peer, start in PEER_SERVERS.items() if bench.peers}
    memory: dict[str, list[float]] = {name: [] for name in starters}

    def start(name: str, _: int) -> float:
        with starters[name]() as server:
            sleep(0.2)
            memory[name].append(server.resident_bytes / _MB)
            return server.start_seconds

    figures = figures_of(bench.alternate({name: partial(start, name) for name in starters}, 3, warm_up=False))
    bench.add(_TABLE, "start-up", "s", figures, Score(figures[OURS].median, " s", at_most=3))
    bench.add(_TABLE, "idle memory", "MB", figures_of(memory))


def telemetry(bench: Bench, request_seconds: float) -> None:
    """Telemetry has no switch, so its work is timed alone: recording, flushes at the server's pace, and the log."""
    if not bench.wants(TELEMETRY):
        return
    batch, batches = int(_FLUSH_SECONDS / request_seconds) + 1, 20

    def turn(_: int) -> float:
        with (bench.scratch / "telemetry.log").open("w") as log, redirect_stderr(log):
            recorder = Telemetry(Budget(1, 1), Cache(1), log_requests=True)
            recorder.start()
            started = perf_counter()
            for _ in range(batches):
                for number in range(batch):
                    ended = perf_counter() + number * request_seconds
                    recorder.record((ended, recorder.request_id(None), "Less", "default", 200, "", 1e-4))
                recorder.flush()
            recorder.stop()
            return (perf_counter() - started) / (batch * batches)

    figures = figures_of(bench.alternate({"telemetry": turn}, 9) | {"whole request": [request_seconds]}, 1e6)
    share = 100 * times(figures, "telemetry", "whole request").value
    bench.add("Telemetry", TELEMETRY, "µs", figures, Score(share, "%", at_most=10))


def _large_merge(count: int) -> Work:
    """One batch many times over, since the plain model is slow."""
    inputs, expected = workloads.merge(workloads.poisson_lengths(125, 20))
    repeat = partial(np.tile, reps=count // 10_000)
    return Work({name: repeat(array) for name, array in inputs.items()}, [repeat(array) for array in expected])


def two_at_once(bench: Bench) -> None:
    if not bench.wants(name := "two merges of 4M ids at once, unpinned"):
        return
    work = _large_merge(bench.size(4_000_000))
    request = MSGPACK.encode(Call("MergeIdLists", work.inputs)).encoded()
    with (
        pinned(ALL_CORES),
        Opserve(bench, cores=ALL_CORES) as server,
        Connection(server.port) as first,
        Connection(server.port) as second,
        ThreadPoolExecutor(2) as pool,
    ):

        def turn(connections: list[Connection], _: int) -> float:
            seconds, replies = timed(lambda: list(pool.map(lambda each: each.exchange_lazily(request), connections)))
            for reply in replies:
                check(MSGPACK.decode(reply()), work.expected, name)
            return seconds

        samples = bench.alternate({"two": partial(turn, [first, second]), "one": partial(turn, [first])}, 7)
    figures = figures_of(samples, 1e3)
    # On one core it would be 2. The client's copying shares the cores, so 1 is out of reach.
    bench.add("Cores", name, "ms", figures, times(figures, "two", "one", at_most=1.5))


def peak_memory(bench: Bench) -> None:
    def mapping(count: int) -> Work:
        pairs = workloads.pairs(count)
        return Work(pairs, list(pairs.values()))

    makers: dict[str, Callable[[int], Work]] = {
        "Less": partial(workloads.less, others=1),
        "MergeIdLists": _large_merge,
        "KeyValueToMap": mapping,
    }
    for operator, make in makers.items():
        for label, count in (("1M", 1_000_000), ("10M", 10_000_000)):
            if bench.wants(name := f"peak memory, {operator} of {label}"):
                _peak(bench, name, operator, make(bench.size(count)))


def _peak(bench: Bench, name: str, operator: str, work: Work) -> None:
    request = MSGPACK.encode(Call(operator, work.inputs))
    # A new server, since an older one would reuse memory that it has freed.
    with Opserve(bench) as server:
        process, before = Path(f"/proc/{server.process.pid}"), server.resident_bytes
        (process / "clear_refs").write_text("5")  # Resets the high-water mark.
        reply = send(server.port, request)
        peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())[0])
    check(MSGPACK.decode(reply), work.expected, name)
    sizes = {"growth": peak - before, "input plus output": len(request.body) + len(reply.body)}
    figures = {label: Figure(size / _MB) for label, size in sizes.items()}
    bench.add(
        "Peak memory of a MessagePack request",
        name,
        "MB",
        figures,
        times(figures, "growth", "input plus output", at_most=3),
    )
