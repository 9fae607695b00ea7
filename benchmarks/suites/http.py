"""Each server has one core and the load another. Requests are encoded beforehand and sent over a raw socket, and the
clock stops at the reply's last byte. The peers have their logs, metrics and compression off, and run plain numpy
(`lexsort` for the merge, pandas for the look-up). The floor is a bare ASGI echo of the same bytes in and out, plus
opserve's kernel. Transport is all that is not kernel.

- **tiny**: Less on two float32[8], from wrk on 16 connections.
- **merge**: MergeIdLists of 4 lists, 256 rows of about 20 random 63-bit ids.
- **big**: Less of float32[1,000,000] against one number.
- **lookup**: 10,000 fresh keys in a map of 1M pairs. The peers give only the values; MapLookup also gives `found`.
- **pipeline**: that merge, then look up, drop unknown ids (two steps), keep the last 50, and pad with a mask.
- **stall**: the slowest tiny request during one big JSON request.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, lru_cache, partial
from statistics import median
from typing import Any, NamedTuple

from benchmarks import peer_servers, redis_hash, servers, workloads
from benchmarks.bench import Bench, Contender, check
from benchmarks.inprocess import plan_of, run_operator, run_plan
from benchmarks.load import echo_of, exchange_all, latency, rate
from benchmarks.peer_servers import FASTAPI, MLSERVER, PEER_SERVERS, TRITON
from benchmarks.peers.signatures import SIGNATURES
from benchmarks.redis_hash import REDIS
from benchmarks.results import OURS, Figure, Score, figures_of, speedup
from benchmarks.servers import Opserve, Server
from benchmarks.sockets import Connection, Request, send
from benchmarks.suites import resources
from benchmarks.wire import JSON, OUR_PROTOCOLS, PLAIN, V2_BINARY, V2_JSON, Call, Protocol, to_json
from benchmarks.worker import Worker
from benchmarks.workloads import FEATURES, Work, step
from ops.tables.tables import Map

TABLE = "Beside the best peer"
_JSON_PEERS = {FASTAPI: PLAIN, TRITON: V2_JSON, MLSERVER: V2_JSON}
_VOCAB = {"map": {"blob": "vocab"}}
_LOOKUP = {
    "inputs": ["keys"],
    "steps": [step("MapLookup", _VOCAB | {"keys": "keys"}, {"values": "values"})],
    "outputs": ["values"],
}


class Cell(NamedTuple):
    name: str
    # From a seed.
    work: Callable[[int], Work]
    call: Callable[[], Call]
    kernel: Callable[[dict[str, Any]], tuple[float, list[Any]]]
    requests_a_round: int
    json_goal: float
    binary_goal: float
    fastapi_goal: float | None = None


class Field:
    """The servers, each started when a cell first needs it."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.map_size = bench.size(workloads.MAP_SIZE)
        self.pairs = workloads.pairs(self.map_size)
        self.peer = cache(lambda name: PEER_SERVERS[name](bench, list(SIGNATURES)))
        self.json_peers = _JSON_PEERS if bench.peers else {}

    @cached_property
    def ours(self) -> Opserve:
        server = Opserve(self.bench)
        server.put_blob("vocab", servers.map_document(self.pairs))
        return server

    @cached_property
    def echo(self) -> Server:
        return servers.echo(self.bench)

    @cached_property
    def redis(self) -> servers.Redis:
        server = servers.Redis(self.bench)
        redis_hash.load(server, *self.pairs.values())
        return server

    @cached_property
    def numpy(self) -> Worker:
        return Worker(self.bench, "triton", "plain", peer_servers.environment(self.bench))


def _tiny(field: Field, name: str) -> None:
    bench, work = field.bench, workloads.less(8, 8)
    answer, seconds = to_json(work.expected[0]), 1 if bench.quick else 2
    request = JSON.encode(Call("Less", work.inputs))
    loads: dict[str, tuple[Server, Request, bytes]] = {OURS: (field.ours, request, answer)}
    for peer, protocol in field.json_peers.items():
        loads[peer] = (field.peer(peer), protocol.encode(Call("tiny", work.inputs)), answer)
    loads["floor"] = (field.echo, echo_of(request, send(field.ours.port, request)), b"x")
    for server, each, _ in loads.values():
        exchange_all(server, [each] * 200)

    def turn(who: str, _: int) -> float:
        return rate(*loads[who], seconds)

    samples = bench.alternate({who: partial(turn, who) for who in loads}, 3, warm_up=False)
    kernel = median(run_operator("Less", work.inputs)[0] for _ in range(1000))
    samples["floor"] = [1 / (1 / echoes + kernel) for echoes in samples["floor"]]
    figures = figures_of(samples)
    if bench.wants(name):
        bench.add(TABLE, name, "requests/s", figures, speedup(figures, list(_JSON_PEERS), None, rate=True))
        if FASTAPI in figures:
            both = {who: figures[who] for who in (OURS, FASTAPI)}
            bench.add("Beside plain FastAPI", name, "requests/s", both, speedup(both, [FASTAPI], 1.3, rate=True))
    resources.telemetry(bench, 1 / figures[OURS].median)


def _cell(field: Field, cell: Cell, encoding: str) -> None:
    bench, name, protocol = field.bench, f"{cell.name}, {encoding}", OUR_PROTOCOLS[encoding]
    call, count = cell.call(), cell.requests_a_round
    our_outputs, their_outputs = None, len(SIGNATURES[cell.name][1])
    if cell.name == "lookup" and protocol is V2_BINARY:
        call, our_outputs = Call(field.ours.put_pipeline("lookup", _LOOKUP), {}), 1
    peers = field.json_peers if protocol is JSON else {TRITON: V2_BINARY} if bench.peers else {}
    first_seed = list(OUR_PROTOCOLS).index(encoding) * 1000

    @lru_cache(1)
    def works(number: int) -> list[Work]:
        return [cell.work(first_seed + number * count + each) for each in range(count)]

    def served(server: Server, protocol: Protocol, call: Call, outputs: int | None) -> Contender:
        return lambda number: latency(server, protocol, call, works(number), outputs)

    def computed(kernel: Callable[[dict[str, Any]], tuple[float, list[Any]]]) -> Contender:
        def turn(number: int) -> float:
            runs = [kernel(work.inputs) for work in works(number)]
            for work, (_, outputs) in zip(works(number), runs, strict=True):
                check(outputs[:their_outputs], work.expected[:their_outputs], name)
            return median(seconds for seconds, _ in runs)

        return turn

    def hmget(number: int) -> float:
        with Connection(field.redis.port) as connection:
            return median(
                redis_hash.time_lookup(connection, inputs["keys"], expected[0]) for inputs, expected in works(number)
            )

    request = protocol.encode(call._replace(inputs={**call.inputs, **works(0)[0].inputs}))
    echoes = [echo_of(request, send(field.ours.port, request))] * count
    contenders = {OURS: served(field.ours, protocol, call, our_outputs)}
    for peer, spoken in peers.items():
        contenders[peer] = served(field.peer(peer), spoken, Call(cell.name, {}), their_outputs)
    if peers and cell.name == "lookup" and protocol is not JSON:
        contenders[REDIS] = hmget
    rivals = list(contenders)[1:]
    contenders["floor"] = lambda _: median(reply.seconds for reply in exchange_all(field.echo, echoes))
    contenders["kernel"] = computed(cell.kernel)
    if peers:
        contenders["peer's kernel"] = computed(partial(field.numpy.timed, cell.name))
    samples = bench.alternate(contenders, 7 if count > 3 else 5)
    samples["floor"] = [echo + kernel for echo, kernel in zip(samples["floor"], samples["kernel"], strict=True)]
    figures = figures_of(samples, 1e3)
    kernel, their_kernel = figures.pop("kernel"), figures.pop("peer's kernel", None)
    goal = cell.json_goal if protocol is JSON else cell.binary_goal
    bench.add(TABLE, name, "ms", figures, speedup(figures, rivals, goal))
    if FASTAPI in peers and cell.fastapi_goal:
        both = {who: figures[who] for who in (OURS, FASTAPI)}
        bench.add("Beside plain FastAPI", name, "ms", both, speedup(both, [FASTAPI], cell.fastapi_goal))
    transport = figures[OURS].median - kernel.median
    split, gains = {"kernel": kernel, "transport": Figure(transport)}, None
    if their_kernel:
        their_transport = min(figures[peer].median for peer in peers) - their_kernel.median
        split |= {"peer's kernel": their_kernel, "peer's transport": Figure(their_transport)}
        gains = Score(their_kernel.median / kernel.median, f"x kernel, {their_transport / transport:.1f}x transport")
    bench.add("Kernel and transport", name, "ms", split, gains)


def _stall(field: Field, name: str) -> None:
    tiny, big = workloads.less(8, 8), workloads.less(field.bench.size(1_000_000), 1)

    def behind(server: Server, protocol: Protocol, tiny_model: str, big_model: str) -> Contender:
        small, large = (protocol.encode(Call(*each)) for each in ((tiny_model, tiny.inputs), (big_model, big.inputs)))
        small_bytes, large_bytes = small.encoded(), large.encoded()

        def turn(_: int) -> float:
            with Connection(server.port) as one, Connection(server.port) as other, ThreadPoolExecutor(1) as pool:
                one.exchange(small_bytes)
                pending = pool.submit(other.exchange, large_bytes)
                replies = [one.exchange(small_bytes)]
                while not pending.done():
                    replies.append(one.exchange(small_bytes))
            check(protocol.decode(pending.result()), big.expected, name)
            for reply in replies:
                check(protocol.decode(reply), tiny.expected, name)
            return max(reply.seconds for reply in replies)

        return turn

    contenders = {OURS: behind(field.ours, JSON, "Less", "Less")}
    contenders |= {peer: behind(field.peer(peer), each, "tiny", "big") for peer, each in field.json_peers.items()}
    figures = figures_of(field.bench.alternate(contenders, 7), 1e3)
    field.bench.add(TABLE, name, "ms", figures, speedup(figures, list(_JSON_PEERS), 4))


def _cells(field: Field) -> list[Cell]:
    keys, values = field.pairs.values()
    vocab = cache(lambda: Map.of(keys, values))
    plain_vocab = cache(lambda: dict(zip(keys.tolist(), values.tolist(), strict=True)))
    plan, lengths = plan_of(FEATURES), workloads.poisson_lengths(256, 20)
    big = workloads.less(field.bench.size(1_000_000), 1)
    merge = cache(partial(workloads.merge, lengths))
    return [
        Cell(
            "merge",
            lambda seed: merge(seed % 20),
            lambda: Call("MergeIdLists", {}),
            partial(run_operator, "MergeIdLists"),
            20,
            4,
            5,
            4,
        ),
        Cell("big", lambda _: big, lambda: Call("Less", {}), partial(run_operator, "Less"), 3, 3, 2, 7),
        Cell(
            "lookup",
            partial(workloads.lookup, size=field.map_size),
            lambda: Call("MapLookup", _VOCAB),
            lambda inputs: run_operator("MapLookup", {"map": vocab(), **inputs}),
            requests_a_round=30,
            json_goal=2,
            binary_goal=2,
        ),
        Cell(
            "pipeline",
            lambda seed: workloads.features(seed, 256, 20, plain_vocab()),
            lambda: Call(field.ours.put_pipeline("features", FEATURES), {}),
            lambda inputs: run_plan(plan, inputs, blobs={"vocab": vocab()}),
            requests_a_round=10,
            json_goal=3,
            binary_goal=3,
        ),
    ]


def run(bench: Bench) -> None:
    resources.start_up(bench)
    field = Field(bench)
    if bench.wants("tiny, JSON", resources.TELEMETRY):
        _tiny(field, "tiny, JSON")
    for cell in _cells(field):
        for encoding in OUR_PROTOCOLS:
            if bench.wants(f"{cell.name}, {encoding}"):
                _cell(field, cell, encoding)
    if bench.wants("stall"):
        _stall(field, "stall")
    resources.two_at_once(bench)
    resources.peak_memory(bench)
