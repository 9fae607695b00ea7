"""Over MessagePack, with opserve on one core, and the load and Redis on the other. Redis syncs its log on every write,
as SQLite does. A look-up has 10,000 keys and an update 100, or 1 if it is single. A new replica is timed from ready to
its first answer.
Stored bytes are SQLite's files or Redis's memory, once half the values have been overwritten and compacted. The swap
loads 10M pairs in batches under another name and renames them in, while one caller looks up without a pause; every
reply is checked to be all old or all new. In the unpinned swap, opserve may use both cores. The long update changes
every value of a 5M map in one request, while one caller looks up in the same way, on the same server or on a replica.
Those servers may use both cores.
"""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from itertools import cycle
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

from benchmarks import workloads
from benchmarks.bench import ALL_CORES, LOAD_CORE, SERVER_CORE, Bench, Contender, check
from benchmarks.load import exchange_all, latency
from benchmarks.results import OURS, Figure, Score, figures_of, times
from benchmarks.servers import Opserve, Redis, blob_upload, map_document
from benchmarks.sockets import Connection, Request, send
from benchmarks.wire import MSGPACK, SESSION, Call, to_json
from benchmarks.workloads import Work

_SQLITE, _REDIS = "SQLite", "Redis"
_BATCH = 500_000


def _on(operator: str, blob: str, **inputs: object) -> Call:
    return Call(operator, {"map": {"blob": blob}, **inputs})


def _update(seed: int, size: int, key_count: int = 100) -> Work:
    """New values for keys that are there."""
    random = np.random.default_rng(seed)
    keys = workloads.ids_of(random.integers(size, size=key_count))
    return Work({"keys": keys, "values": random.integers(2**40, size=key_count)}, [np.array(0)])


class Deployment:
    """opserve on one kind of store, with its maps stored on first use."""

    def __init__(self, bench: Bench, kind: str, cores: Sequence[int] = SERVER_CORE) -> None:
        self.bench, self.kind, self.cores = bench, kind, cores
        self.sizes = {"1,000": 1000, **{f"{count}M": bench.size(count * 1_000_000) for count in (1, 5, 10)}}
        self.stored = cache(self._store)

    @cached_property
    def redis(self) -> Redis:
        return Redis(self.bench, "--appendonly", "yes", "--appendfsync", "always", cores=LOAD_CORE)

    @cached_property
    def server(self) -> Opserve:
        return Opserve(self.bench, self.redis.url if self.kind == _REDIS else None, self.cores)

    def _store(self, label: str, purpose: str) -> str:
        name = f"{purpose}-{self.sizes[label]}"
        self.server.put_blob(name, map_document(workloads.pairs(self.sizes[label])))
        return name

    def lookups(self, number: int, count: int = 50) -> float:
        works = [workloads.lookup(number * count + each, self.sizes["1M"]) for each in range(count)]
        return latency(self.server, MSGPACK, _on("MapLookup", self.stored("1M", "read")), works)

    def updates(self, label: str, number: int, count: int = 30) -> float:
        works = [_update(number * count + each, self.sizes[label]) for each in range(count)]
        return latency(self.server, MSGPACK, _on("MapUpdate", self.stored(label, "written")), works)

    def update_cost(self, name: str) -> None:
        labels = {f"map of {label}": label for label in ("10M", "1,000")}
        samples = self.bench.alternate({title: partial(self.updates, label) for title, label in labels.items()}, 7)
        figures = figures_of(samples, 1e3)
        self.bench.add(
            "The cost of an update", name, "ms", figures, times(figures, "map of 10M", "map of 1,000", at_most=1.5)
        )

    def update_rate(self, name: str, key_count: int = 100) -> None:
        blob, count = self.stored("1M", "written"), self.bench.size(1600)

        def turn(callers: int, number: int) -> float:
            first_seed = (callers * 100 + number) * count
            works = [_update(first_seed + each, self.sizes["1M"], key_count) for each in range(count)]
            requests = [MSGPACK.encode(_on("MapUpdate", blob, **work.inputs)) for work in works]
            with ThreadPoolExecutor(callers) as pool:
                started = perf_counter()
                shares = list(
                    pool.map(partial(exchange_all, self.server), (requests[n::callers] for n in range(callers)))
                )
                seconds = perf_counter() - started
            check([[MSGPACK.decode(reply) for share in shares for reply in share]], [np.zeros(count, int)], name)
            return count / seconds

        samples = self.bench.alternate({"1 caller": partial(turn, 1), "16 callers": partial(turn, 16)}, 3)
        figures = figures_of(samples)
        score = times(figures, "16 callers", "1 caller")
        score.at_least = 4 if key_count == 1 else None
        self.bench.add("Durable updates", name, "updates/s", figures, score)

    def _round_trips_so_far(self) -> float:
        metrics = send(self.server.port, Request("/metrics", method="GET")).body
        return sum(map(float, re.findall(rb"\nopserve_store_seconds_count\S* (\S+)", metrics)))

    def round_trips(self, name: str) -> None:
        figures = {}
        for title, requests in (("look-up", self.lookups), ("update", partial(self.updates, "1M"))):
            requests(100, 1)
            before = self._round_trips_so_far()
            requests(101, 50)
            figures[title] = Figure((self._round_trips_so_far() - before) / 50)
        self.bench.add("Round trips to the store", name, "a request", figures)

    def new_replica(self, name: str) -> None:
        call, starts = _on("MapLookup", self.stored("10M", "read")), []

        def turn(number: int) -> float:
            with Opserve(self.bench, self.server.store) as replica:
                starts.append(replica.start_seconds)
                return latency(replica, MSGPACK, call, [workloads.lookup(number, self.sizes["10M"])])

        samples = self.bench.alternate({"first answer": turn}, 3, warm_up=False)
        figures = figures_of({"start": starts} | samples)
        self.bench.add("A new replica", name, "s", figures, Score(figures["first answer"].median, " s", at_most=2))

    def _bytes_held(self) -> int:
        if self.kind == _REDIS:
            return int(self.redis.client.info("memory")["used_memory"])
        return sum(path.stat().st_size for path in Path(self.server.store.removeprefix("sqlite:///")).parent.iterdir())

    def stored_bytes(self, name: str) -> None:
        """On a deployment of its own, so that nothing else is counted."""
        fresh, size = Deployment(self.bench, self.kind), self.sizes["10M"]
        with fresh.server as server:
            empty, blob, ranks = fresh._bytes_held(), fresh.stored("10M", "written"), np.arange(size // 2)
            send(server.port, MSGPACK.encode(_on("MapUpdate", blob, keys=workloads.ids_of(ranks), values=-ranks)))
            # The server has no way to say that it is done, but it sweeps within half a minute.
            deadline = perf_counter() + 40
            while (held := (fresh._bytes_held() - empty) / size) > 20 and perf_counter() < deadline:
                sleep(0.5)
        self.bench.add("Stored bytes", name, "bytes", {OURS: Figure(held)}, Score(held, " bytes", at_most=20))


def _swap(deployment: Deployment, name: str) -> None:
    server, size, live = deployment.server, deployment.sizes["10M"], deployment.stored("10M", "read")
    keys, values = workloads.pairs(size).values()
    batch = deployment.bench.size(_BATCH)
    loading = [blob_upload("staged", map_document({"keys": keys[:0], "values": values[:0]}))]
    for span in (slice(start, start + batch) for start in range(0, size, batch)):
        loading.append(MSGPACK.encode(_on("MapUpdate", "staged", keys=keys[span], values=-values[span])))
    loading.append(Request(f"/v1/sessions/{SESSION}/rename", to_json({"blobs": {"staged": live}})))
    figures = _look_ups_during(deployment, loading, server, live, size)
    deployment.bench.add("Look-ups during a swap", name, "ms", figures, times(figures, "p99", "usual", at_most=3))


def _long_update(deployment: Deployment, name: str, *, on_replica: bool) -> None:
    size, live = deployment.sizes["5M"], deployment.stored("5M", "read")
    keys, values = workloads.pairs(size).values()
    update = MSGPACK.encode(_on("MapUpdate", live, keys=keys, values=-values))
    with deployment.server as server, Opserve(deployment.bench, server.store, deployment.cores) as replica:
        figures = _look_ups_during(deployment, [update], replica if on_replica else server, live, size)
    deployment.bench.add("Look-ups during a long update", name, "ms", figures)


def _look_ups_during(
    deployment: Deployment, writes: Sequence[Request], asked: Opserve, live: str, size: int
) -> dict[str, Figure]:
    """The writes negate all the values of a map, at one moment."""
    encoded = [request.encoded() for request in writes]
    works = [workloads.lookup(seed, size) for seed in range(500)]
    asking = cycle([(MSGPACK.encode(_on("MapLookup", live, **inputs)).encoded(), old[0]) for inputs, old in works])
    swapped = False

    def look_up(connection: Connection) -> float:
        nonlocal swapped
        request, old = next(asking)
        reply = connection.exchange(request)
        got = MSGPACK.decode(reply)[0]
        swapped = swapped or bool(got[0] < 0)
        check([got], [-old if swapped else old], "A look-up during the writes")
        return reply.seconds

    with Connection(asked.port) as reader, Connection(deployment.server.port) as writer, ThreadPoolExecutor(1) as pool:
        look_up(reader)
        usual = [look_up(reader) for _ in range(deployment.bench.size(2000))]
        loaded, during = pool.submit(lambda: [writer.exchange(request) for request in encoded]), []
        while not loaded.done():
            during.append(look_up(reader))
        loaded.result()
        # The old map is dropped just after the commit, which is part of the change too.
        during += [look_up(reader) for _ in range(len(usual) // 10)]
    check([swapped], [True], "The writes")
    figures = {
        title: Figure(1e3 * float(np.percentile(each, 99))) for title, each in (("p99", during), ("usual", usual))
    }
    return figures | {"slowest": Figure(1e3 * max(during))}


def run(bench: Bench) -> None:
    deployments = [Deployment(bench, kind) for kind in (_SQLITE, _REDIS)]
    if bench.wants(name := "look-up on each store"):
        contenders: dict[str, Contender] = {each.kind: each.lookups for each in deployments}
        figures = figures_of(bench.alternate(contenders, 9), 1e3)
        more = figures[_REDIS].median - figures[_SQLITE].median
        bench.add("Look-up", name, "ms", figures, Score(more, " ms more on Redis", at_most=0.3))
    cases: dict[str, Callable[[Deployment, str], None]] = {
        "100-key update": Deployment.update_cost,
        "updates a second": Deployment.update_rate,
        "single updates a second": partial(Deployment.update_rate, key_count=1),
        "round trips": Deployment.round_trips,
        "new replica with a 10M map": Deployment.new_replica,
        "bytes a pair": Deployment.stored_bytes,
        # Last, as it changes the map that the others read.
        "swap of a 10M map": _swap,
    }
    for title, case in cases.items():
        for deployment in deployments:
            if bench.wants(name := f"{title}, {deployment.kind}"):
                case(deployment, name)
    for kind in (_SQLITE, _REDIS):
        if bench.wants(name := f"swap of a 10M map, {kind}, unpinned"):
            _swap(Deployment(bench, kind, ALL_CORES), name)
        for place in ("the writer", "a replica"):
            if bench.wants(name := f"update of 5M keys, {kind}, read on {place}"):
                _long_update(Deployment(bench, kind, ALL_CORES), name, on_replica=place == "a replica")
