"""Ways to use a store in this process, and to load a server from several threads."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from app.store import layout
from app.store.backends.backend import scan_all
from app.store.cache import Cache
from app.store.store import Store
from app.store.view import Access
from ops.tables.tables import Map
from tests.calls import MSGPACK, blob_path, call, ok, pack, run

MAP, INDEX = {"map": {"blob": "m"}}, {"index": {"blob": "i"}}


def new_store(backend, cache_bytes=1 << 30, quota=None):
    """What a newly started replica has: an empty cache, and no housekeeping so far."""
    return Store(backend, Cache(cache_bytes), max_blob_bytes=1 << 30, tenant_quota=quota)


def filled_map(size, value):
    return Map.of(np.arange(size), np.full(size, value))


def commit(store, session_key, access, stage):
    def work(transaction):
        stage(transaction)
        transaction.commit()

    store.run(session_key, access._replace(writes=True), work)


def put(store, session_key, key, value):
    commit(store, session_key, Access(touch=[key]), lambda transaction: transaction.put(key, value))


def change(store, session_key, key, edit):
    commit(store, session_key, Access([key], [key]), lambda transaction: edit(transaction.value(key)))


def read(store, session_key, key):
    """A blob's columns as lists, or None."""

    def work(view):
        if not view.find(key):
            return None
        value = view.value(key)
        return [column.tolist() for column in ([value] if isinstance(value, np.ndarray) else value.export())]

    return store.run(session_key, Access([key]), work)


def keys_in(backend, session_key, prefix=""):
    return [key for key in scan_all(backend, session_key, *layout.EVERY_KEY) if key.startswith(prefix)]


def contents(backend, session_key):
    keys = keys_in(backend, session_key)
    return dict(zip(keys, backend.get(session_key, keys), strict=True))


def head_of(backend, session_key, key):
    return layout.decode(backend.get(session_key, [key])[0], layout.Head)


def put_map(http, session, size, value, name="m"):
    """Map each of 0 to size - 1 to one value."""
    body = {"key_dtype": "int64", "value_dtype": "int64", "keys": np.arange(size), "values": np.full(size, value)}
    return http.put(blob_path(session, name), content=pack(body), headers=MSGPACK | {"accept": "application/json"})


def update(http, session, keys, values):
    return call(http, "MapUpdate", MAP | {"keys": keys, "values": values}, session=session)


def try_look_up(http, session, keys):
    return call(http, "MapLookup", MAP | {"keys": keys}, session=session)


def look_up(http, session, keys):
    return run(http, "MapLookup", MAP | {"keys": keys}, session=session)["values"]


def create_index(http, session):
    ok(call(http, "IndexCreate", session=session, save={"index": "i"}))


def step(op, inputs, *outputs, **args):
    return {"op": op, "inputs": inputs, "args": args, "outputs": {name: name for name in outputs}}


def run_steps(http, session, steps, **body):
    pipeline = {"inputs": [], "steps": steps, "outputs": [name for each in steps for name in each["outputs"]]}
    return http.post("/v1/pipelines/run", params={"session": session}, json={"pipeline": pipeline, **body})


def metric(http, name):
    return sum(map(float, re.findall(rf"^{re.escape(name)}\S* (\S+)$", http.get("/metrics").text, re.MULTILINE)))


@contextmanager
def meanwhile(*actions):
    """Repeat each action in a thread of its own, giving it the count so far. Their failures fail the test."""
    done = threading.Event()

    def repeat(action):
        count = 0
        while not (count and done.is_set()):
            action(count)
            count += 1

    with ThreadPoolExecutor(len(actions)) as pool:
        futures = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            done.set()
            for future in futures:
                future.result()
