"""Every operator in the registry, on inputs made from its declaration, through JSON, MessagePack, `/v2` and the client,
from 10 to 10M elements. JSON stops at 1M, since 10M ids pass its body limit, and so do rows and strings, which are
lists in any encoding. Tables are stored beforehand, and `/v2` reaches them through a one-step pipeline. Each answer is
checked against the same operator run in process. The floor is a bare ASGI echo of the same bytes, plus the kernel.

Variations run at 100,000 elements (one NaN: 1M) wherever they apply, beside the plain case: int32, strings, Zipf ids,
skewed rows, mostly missing keys, a map after heavy erasing, one NaN, 400 lists, and in JSON nested data, rows, untyped
data and ids as decimal strings. Scaling compares the two largest sizes, of which one is ten times the other.
`python -m benchmarks wide --only NAME` prints every case of one operator.
"""

from collections.abc import Sequence
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np
from msgspec.structs import replace

import opserve_client
from benchmarks import servers
from benchmarks.bench import Bench, Contender, check, timed
from benchmarks.inprocess import OPERATORS, run_operator
from benchmarks.load import echo_of
from benchmarks.results import Figure, Row, figures_of, times
from benchmarks.sockets import send
from benchmarks.suites.wide_inputs import VARIATIONS, Inputs, Variation
from benchmarks.wire import MSGPACK, OUR_PROTOCOLS, SESSION, V2_BINARY, Call
from benchmarks.workloads import step
from ops.declare.operator import Operator
from ops.errors import Refusal
from ops.kernels.arrays import Array
from ops.tables.tables import Index, Map
from ops.values.foreign import PlainRows, adopt, release

_CLIENT = "client"
_WAYS = (*OUR_PROTOCOLS, _CLIENT)
_OVER_FLOOR, _OVER_PLAIN, _SCALING = "Time over floor", "Time over the plain case", "Ten times the input"
_WORST = 8
_TRIAL_SIZE = 2000


def _in_process(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value
    if "rows" in value:
        return PlainRows(np.array([len(row) for row in value["rows"]], np.int32), _joined(value["rows"]))
    keys = adopt(value["keys"], "keys")
    if "lengths" in value:
        return Map.of(keys, PlainRows(value["lengths"], value["values"]), value_shape=value["value_shape"])
    return Map.of(keys, value["values"]) if "values" in value else Index.of(keys)


def _joined(rows: list[list[Any]]) -> Array:
    flat = [item for row in rows for item in row]
    return np.array(flat, object if isinstance(flat[0], str) else np.int64)


def _for_client(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value
    return opserve_client.Rows(value["rows"]) if "rows" in value else opserve_client.Blob(value["blob"])


def _columns(value: Any) -> Sequence[Array]:
    if isinstance(value, Map | Index):
        return list(map(release, value.export()))
    if hasattr(value, "lengths"):
        return [value.lengths, value.values]
    if isinstance(value, opserve_client.Map):
        return [value.keys, value.values]
    return [value.keys] if isinstance(value, opserve_client.Index) else [value]


class Rig:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    @cached_property
    def server(self) -> servers.Opserve:
        return servers.Opserve(self.bench)

    @cached_property
    def echo(self) -> servers.Server:
        return servers.echo(self.bench)

    @cached_property
    def session(self) -> opserve_client.Session:
        return self.bench.cleanup.enter_context(opserve_client.Client(self.server.url)).session(SESSION)


class Case:
    """One operator on one set of inputs. `prefix` keeps its blobs apart from those of a case that runs beside it."""

    def __init__(self, rig: Rig, inputs: Inputs, prefix: str = "") -> None:
        self.rig, self.inputs, self.operator, self.prefix = rig, inputs, inputs.operator, prefix
        self.written = inputs.written() | {name: {"blob": prefix + name} for name in inputs.stored}
        self.changes = any(each.changes == "always" for each in self.operator.inputs.values())
        self.changes |= inputs.variation.missing and any(each.changes for each in self.operator.inputs.values())
        self._is_stored = False

    def _erased_keys(self, name: str) -> Array:
        keys: Array = self.inputs.values[name]["keys"][self.inputs.table_size :]
        return keys

    def _operands(self) -> dict[str, Any]:
        operands = {name: _in_process(value) for name, value in self.inputs.values.items()}
        for name in self.inputs.stored if self.inputs.variation.erased else ():
            operands[name].erase(adopt(self._erased_keys(name), name))
        return operands

    def compute(self, rounds: int) -> None:
        """Work out the answer and the kernel's time."""
        operands, kernel_times = self._operands(), []
        for number in range(rounds):
            operands = self._operands() if number and self.changes else operands
            seconds, outputs = run_operator(self.operator.name, operands, self.inputs.args)
            kernel_times.append(seconds)
        self.expected = [column for output in outputs for column in _columns(output)]
        self.kernel_seconds = min(kernel_times)

    def _store(self) -> None:
        """Before the first request, and again after each that changes a table."""
        server = self.rig.server
        for name in self.inputs.stored if self.changes or not self._is_stored else ():
            server.put_blob(self.prefix + name, self.inputs.values[name])
            if self.inputs.variation.erased:
                erase = Call("MapErase", {"map": self.written[name], "keys": self._erased_keys(name)})
                send(server.port, MSGPACK.encode(erase))
        self._is_stored = True

    def suits(self, way: str) -> bool:
        has_rows = any(each.kinds == ("rows",) for each in self.operator.inputs.values())
        if way == "/v2 binary":
            return not has_rows and all(output.kind == "tensor" for output in self.operator.outputs.values())
        return way == "JSON" or not self.inputs.variation.form

    @cached_property
    def _pipeline(self) -> Call:
        """The call for /v2, which knows no blobs."""
        sent = {name: value for name, value in self.written.items() if name not in self.inputs.stored}
        outputs = {name: f"output_{name}" for name, each in self.operator.outputs.items() if not each.only_if}
        steps = [step(self.operator.name, self.written | {name: name for name in sent}, outputs, **self.inputs.args)]
        pipeline = {"inputs": list(sent), "steps": steps, "outputs": list(outputs.values())}
        return Call(self.rig.server.put_pipeline(f"{self.prefix}step", pipeline), sent)

    def contenders(self, way: str) -> tuple[Contender, Contender]:
        """The request and its floor."""
        protocol, call = OUR_PROTOCOLS.get(way, MSGPACK), Call(self.operator.name, self.written, self.inputs.args)
        if protocol is V2_BINARY and self.inputs.stored:
            self._store()
            call = self._pipeline
        request = protocol.encode(call)
        encoded, echo = request.encoded(), list[bytes]()
        server, floor = self.rig.server, self.rig.echo
        first_answer: list[bytes] = []

        def raw(_: int) -> float:
            self._store()
            with server.connect() as connection:
                reply = connection.exchange(encoded)
            # Decoding JSON takes far longer than the request, and equal bytes are an equal answer.
            if not first_answer or reply.body != first_answer[0]:
                check(protocol.decode(reply), self.expected, f"{call.model} over {way}")
                first_answer[:], echo[:] = [reply.body], [echo_of(request, reply).encoded()]
            return reply.seconds

        def through_client(_: int) -> float:
            self._store()
            inputs = {name: _for_client(value) for name, value in self.written.items()}
            seconds, outputs = timed(self.rig.session.run, call.model, args=call.args, **inputs)
            check([column for each in outputs.values() for column in _columns(each)], self.expected, call.model)
            return seconds

        def echoed(_: int) -> float:
            if not echo:
                raw(0)
            with floor.connect() as connection:
                return connection.exchange(echo[0]).seconds + self.kernel_seconds

        return through_client if way == _CLIENT else raw, echoed


def _rounds(size: int) -> int:
    return 7 if size <= 10_000 else 3 if size <= 100_000 else 2


def _runs(case: Case) -> bool:
    try:
        case.compute(1)
    except Refusal:
        return False
    return True


def _sizes(rig: Rig, operator: Operator) -> None:
    bench, earlier = rig.bench, dict[str, tuple[int, Figure]]()
    as_lists = any(each.kinds == ("rows",) or each.dtypes == ("string",) for each in operator.inputs.values())
    sizes = [10, 10_000, 100_000] if bench.quick else [10, 10_000, 100_000, 1_000_000, 10_000_000]
    plain = Variation(like_example=not _runs(Case(rig, Inputs(operator, _TRIAL_SIZE, Variation()))))
    for size in sizes if operator.inputs else sizes[:1]:
        names = {way: f"{operator.name}, {way}, {size:,}" for way in _WAYS}
        # Each way needs only its two largest sizes beside the small ones.
        largest = {way: min(sizes[-1], 1_000_000) if way == "JSON" or as_lists else sizes[-1] for way in _WAYS}
        ways = [way for way in _WAYS if size in (10, 10_000, largest[way] // 10, largest[way])]
        if not (ways := [way for way in ways if bench.wants(names[way])]):
            continue
        case = Case(rig, Inputs(operator, size, plain))
        case.compute(_rounds(size))
        for way in filter(case.suits, ways):
            contenders = dict(zip(("time", "floor"), case.contenders(way), strict=True))
            figures = figures_of(bench.alternate(contenders, _rounds(size), warm_up=size < 1_000_000), 1e3)
            bench.add(_OVER_FLOOR, names[way], "ms", figures, times(figures, "time", "floor"))
            if size == largest[way] and way in earlier and earlier[way][0] * 10 == size:
                both = {"time": figures["time"], "a tenth": earlier[way][1]}
                bench.add(_SCALING, names[way], "ms", both, times(both, "time", "a tenth", at_most=20))
            earlier[way] = size, figures["time"]


def _variation(rig: Rig, operator: Operator, variation: Variation) -> None:
    bench, size = rig.bench, rig.bench.size(variation.size)
    # JSON carries the forms and NaN's spelling; /v2 and the client differ from MessagePack only in their strings.
    ways = _WAYS if variation.dtype == "string" else ("JSON",) if variation.form or variation.nan else _WAYS[:2]
    names = {way: name for way in ways if bench.wants(name := f"{operator.name}, {way}, {variation.name}")}
    if not names:
        return
    # A small trial shows whether the variation applies, and whether the operator takes such input.
    trial = Case(rig, Inputs(operator, _TRIAL_SIZE, variation))
    if not (trial.inputs.varied and _runs(trial)):
        return
    plain_inputs = Inputs(operator, size, variation if variation.nan else Variation())
    if variation.nan:
        plain_inputs.values = {name: _without_nan(value) for name, value in plain_inputs.values.items()}
    cases = {"time": Case(rig, Inputs(operator, size, variation)), "plain": Case(rig, plain_inputs, "plain-")}
    for case in cases.values():
        case.compute(1)
    for way in filter(cases["time"].suits, names):
        contenders = {title: case.contenders(way)[0] for title, case in cases.items()}
        figures = figures_of(bench.alternate(contenders, _rounds(size), warm_up=False), 1e3)
        bench.add(_OVER_PLAIN, names[way], "ms", figures, times(figures, "time", "plain", at_most=3))


def _without_nan(value: Any) -> Any:
    return np.nan_to_num(value) if isinstance(value, np.ndarray) else value


def run(bench: Bench) -> None:
    rig = Rig(bench)
    for operator in (each for each in OPERATORS.values() if not each.learns):
        _sizes(rig, operator)
        for variation in VARIATIONS:
            _variation(rig, operator, variation)


def _value(row: Row) -> float:
    return row.score.value if row.score else 0


def summary(rows: Sequence[Row]) -> list[Row]:
    """The median and the worst of each group of cases, then the worst cases themselves."""
    overview, worst = [], []
    for table in (_OVER_FLOOR, _OVER_PLAIN, _SCALING):
        own = [row for row in rows if row.table == table]
        groups: dict[str, list[Row]] = {}
        for row in own:
            _, way, last = row.name.split(", ")
            groups.setdefault({_OVER_FLOOR: f"{way}, {last}", _OVER_PLAIN: last}.get(table, way), []).append(row)
        for group, members in groups.items():
            top = max(members, key=_value)
            figures = {"cases": Figure(len(members)), "median ratio": Figure(median(map(_value, members)))}
            suffix = f"x at worst ({top.name.partition(',')[0]})"
            overview.append(Row(table, group, "", figures, top.score and replace(top.score, suffix=suffix)))
        worst += [replace(row, table=f"{table}: the worst") for row in sorted(own, key=_value)[::-1][:_WORST]]
    return overview + worst
