"""Maps of any values in the store: on other replicas, after failures, compacted, copied and counted."""

import random

import numpy as np
import pytest

from app.errors import StoreFull
from app.store import layout
from app.store.backends.connect import connect
from app.store.copying import copy_sessions
from app.store.housekeeping import Housekeeper
from app.store.view import Access
from ops.errors import TooLarge
from ops.tables.tables import Map
from tests.app.store.helpers import change, contents, head_of, new_store, put
from tests.ops.map_models import LIST, pairs_of, random_change, same_pairs, size_of


def held(store, session_key):
    return store.run(session_key, Access(["b/m"]), lambda view: view.value("b/m").copy())


def compact(store, session_key):
    def rewrite(transaction):
        if (head := transaction.heads["b/m"]).last > head.first:
            transaction.compact("b/m", head, transaction.load("b/m"))
            transaction.commit()

    store.run(session_key, Access(touch=["b/m"], writes=True), rewrite)


@pytest.mark.parametrize(
    ("dtype", "shape"), [("float16", ()), ("string", ()), ("string", (2,)), ("int64", LIST), ("string", LIST)], ids=str
)
def test_every_replica_has_the_same_map_through_failures_restarts_and_compaction(backend, session_key, dtype, shape):
    chance, types, model = random.Random(f"{dtype} {shape}"), ("string", dtype, shape), {}
    stores, pool = [new_store(backend) for _ in range(2)], list(map(str, range(60)))
    put(stores[0], session_key, "b/m", Map(*types))
    for _ in range(25):
        draft = dict(model)
        edit, _ = random_change(chance, draft, pool, *types)
        if chance.random() < 0.2:
            with pytest.raises(ZeroDivisionError):
                change(chance.choice(stores), session_key, "b/m", lambda table, edit=edit: edit(table) / 0)
        else:
            change(chance.choice(stores), session_key, "b/m", edit)
            model = draft
        if chance.random() < 0.2:
            compact(chance.choice(stores), session_key)
        tables = [held(store, session_key) for store in (*stores, new_store(backend))]
        assert same_pairs(tables[0], model)
        assert pairs_of(tables[0]) == pairs_of(tables[1]) == pairs_of(tables[2])
        assert head_of(backend, session_key, "b/m").content_bytes == size_of(model, *types)


def test_a_copy_of_the_store_has_the_lists_and_their_log(sqlite, tmp_path):
    store, keys = new_store(sqlite), np.arange(2000)
    put(store, "one/s", "b/m", Map.of(keys, np.zeros((2000, 20), np.float32), value_shape=LIST))
    change(store, "one/s", "b/m", lambda table: table.append(keys[:2], np.array([1, 2], np.float32), 2))
    target = connect(f"sqlite:///{tmp_path}/copy.db", 10)
    assert len(list(copy_sessions(sqlite, target))) == 1
    copied = held(new_store(target), "one/s")
    target.close()
    assert pairs_of(copied)[:3] == [(0, "[0.0, 1.0]"), (1, "[0.0, 2.0]"), (2, repr([0.0] * 20))]


def stored_bytes(backend, session_key):
    return sum(len(value) for key, value in contents(backend, session_key).items() if key.startswith(layout.DATA))


def test_an_append_stores_only_its_batch_and_dropped_items_leave_the_store(sqlite, session_key):
    store, keys = new_store(sqlite), np.arange(100)
    put(store, session_key, "b/m", Map.of(keys, np.zeros((100, 2000), np.int64), value_shape=LIST))
    before = stored_bytes(sqlite, session_key)
    change(store, session_key, "b/m", lambda table: table.append(keys, keys, 3))
    assert stored_bytes(sqlite, session_key) - before < 2 * 16 * len(keys)
    Housekeeper(store, 1).sweep()
    assert max(stored_bytes(sqlite, session_key), store.cache.bytes) < before / 100
    assert pairs_of(held(new_store(sqlite), session_key))[5] == (5, "[0, 0, 5]")


@pytest.mark.parametrize(("limit", "refusal"), [({"quota": 50_000}, StoreFull), ({"cache_bytes": 50_000}, TooLarge)])
def test_items_count_against_the_quota_and_the_cache(sqlite, session_key, limit, refusal):
    store, user = new_store(sqlite, **limit), np.zeros(4000, np.int64)
    put(store, session_key, "b/m", Map("int64", "int64", LIST))
    change(store, session_key, "b/m", lambda table: table.append(user, user))
    with pytest.raises(refusal):
        change(store, session_key, "b/m", lambda table: table.append(user, user + 1))
    assert pairs_of(held(store, session_key)) == [(0, repr([0] * 4000))]
