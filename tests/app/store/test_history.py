"""Random concurrent requests, with kills, against a dict.

Each write also adds its own number to an index, so the index tells which writes happened, and in what order.
"""

import itertools
import random
import time
from typing import NamedTuple

import httpx

from tests.app.store.helpers import INDEX, MAP, create_index, meanwhile, put_map, run_steps, step
from tests.calls import blob_path, ok
from tests.servers import wait_until

KEYS = list(range(12))
KINDS = ["read"] * 4 + ["update"] * 4 + ["erase"] * 2 + ["fail", "replace"]


class Request(NamedTuple):
    number: int
    kind: str
    keys: list

    def send(self, http, session):
        pairs = {"keys": self.keys, "values": [self.number] * len(self.keys)}
        steps = {
            "read": [],
            "update": [step("MapUpdate", MAP | pairs)],
            "erase": [step("MapErase", MAP | {"keys": self.keys})],
            "replace": [step("KeyValueToMap", pairs, "map")],
            "fail": [step("MapUpdate", MAP | pairs), step("MapLookup", MAP | {"keys": [-1]}, missing="error")],
        }[self.kind]
        before = [step("IndexSize", INDEX, "size"), step("MapLookup", MAP | {"keys": KEYS}, "values")]
        note = [] if self.kind == "read" else [step("IndexGet", INDEX | {"keys": [self.number]})]
        return run_steps(http, session, before + note + steps, save={"map": "m"} if self.kind == "replace" else {})

    def apply(self, model):
        if self.kind == "erase":
            return {key: value for key, value in model.items() if key not in self.keys}
        return (model if self.kind == "update" else {}) | dict.fromkeys(self.keys, self.number)


def test_a_random_history_with_kills_is_sequential(replicas, session):
    ok(put_map(replicas[0].http, session, 1, 0))
    create_index(replicas[0].http, session)
    numbers, sent, answered = itertools.count(1), {}, []

    def caller(seed):
        chance = random.Random(seed)

        def act(_):
            request = Request(next(numbers), chance.choice(KINDS), chance.sample(KEYS, 3))
            sent[request.number], started = request, time.monotonic()
            try:
                response = request.send(chance.choice(replicas).http, session)
            except httpx.TransportError:
                time.sleep(0.2)
                return
            assert response.status_code == (422 if request.kind == "fail" else 200), response.text
            if response.is_success:
                answered.append((request, started, time.monotonic(), response.json()["outputs"]))

        return act

    def let_run():
        enough = len(answered) + 120
        wait_until(lambda: len(answered) > enough, seconds=60)

    with meanwhile(*map(caller, range(6))):
        for replica in replicas:
            let_run()
            replica.restart()
        let_run()

    order = ok(replicas[0].http.get(blob_path(session, "i")))["keys"]
    assert {sent[number].kind for number in order} == {"update", "erase", "replace"}
    states = list(itertools.accumulate(order, lambda model, number: sent[number].apply(model), initial={0: 0}))
    spans = []
    for request, started, ended, outputs in answered:
        # The size counts the id 0 too.
        position = outputs["size"]["data"][0] - 1
        assert outputs["values"]["data"] == [states[position].get(key, -1) for key in KEYS]
        assert request.kind == "read" or order[position] == request.number
        spans.append((started, ended, position, position + (request.kind != "read")))
    for started, _, position, _ in spans:
        assert all(reached <= position for _, ended, _, reached in spans if ended < started)
    for replica in replicas:
        final = ok(replica.http.get(blob_path(session, "m")))
        assert dict(zip(final["keys"], final["values"], strict=True)) == states[-1]
