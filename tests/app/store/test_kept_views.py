"""Reading many blobs of a session that has not changed, and noticing every way in which it can."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

from app.store import cache
from app.store.housekeeping import Housekeeper
from app.store.layout import GENERATION, SESSION
from app.store.view import Access
from tests.app.store.helpers import change, commit, contents, filled_map, meanwhile, new_store, put, put_map, run_steps
from tests.calls import blob_path, ok, refused
from tests.servers import wait_until

KEYS = [f"b/m{number}" for number in range(26)]
FEW = KEYS[:4]
ONE_SMALL_READ = [[SESSION, GENERATION]]


def fill(store, session_key, keys, value, size=1):
    def stage(transaction):
        for key in keys:
            transaction.put(key, filled_map(size, value))

    commit(store, session_key, Access(touch=keys), stage)


def values_in(view, keys):
    return [int(view.value(key).export()[1][0]) if view.find(key) else None for key in keys]


def values(store, session_key, keys=FEW):
    return store.run(session_key, Access(keys), lambda view: values_in(view, keys))


def set_to(value):
    return lambda table: table.upsert(np.array([0]), np.array([value]))


@pytest.fixture
def reads_for(monkeypatch):
    """The keys of each read that one more view takes."""

    def count(store, session_key, keys=FEW):
        get, reads = store.backend.get, []
        with monkeypatch.context() as patch:
            patch.setattr(store.backend, "get", lambda space, wanted: reads.append(list(wanted)) or get(space, wanted))
            values(store, session_key, keys)
        return reads

    return count


@pytest.fixture
def store(backend, session_key):
    """It has kept a view of four maps, whose value is 1."""
    store = new_store(backend)
    fill(store, session_key, FEW, 1)
    assert values(store, session_key) == [1] * 4
    return store


def test_many_unchanged_blobs_take_one_small_read_and_no_lock_of_their_own(backend, session_key, reads_for):
    fill(new_store(backend), session_key, KEYS, 1)
    store = new_store(backend)
    assert values(store, session_key, KEYS) == [1] * 26
    Housekeeper(store, 30).sweep()
    for blob_id in store.cache.ids_by_session()[session_key]:
        store.cache.entry(session_key, blob_id).lock = None
    assert reads_for(store, session_key, KEYS) == ONE_SMALL_READ
    assert (store.cache.misses, store.cache.hits) == (26, 26)
    if backend.local:
        view = store.view_at_once(session_key, Access(KEYS))
        assert values_in(view, KEYS) == [1] * 26
        view.close()


@pytest.mark.parametrize("by_another_server", [False, True])
def test_the_next_read_sees_every_kind_of_write(store, session_key, reads_for, by_another_server):
    writer = new_store(store.backend) if by_another_server else store

    def edit(stage):
        commit(writer, session_key, Access(touch=FEW), stage)

    for write, expected in (
        (lambda: change(writer, session_key, FEW[0], set_to(2)), [2, 1, 1, 1]),
        (lambda: fill(writer, session_key, FEW[1:2], 3), [2, 3, 1, 1]),
        (lambda: edit(lambda each: each.move({FEW[0]: FEW[1], FEW[1]: FEW[0]})), [3, 2, 1, 1]),
        (lambda: edit(lambda each: each.delete(FEW[2])), [3, 2, None, 1]),
        (lambda: fill(writer, session_key, FEW[2:3], 4), [3, 2, 4, 1]),
        (lambda: (writer.delete_session(session_key), fill(writer, session_key, FEW[1:], 5)), [None, 5, 5, 5]),
    ):
        write()
        assert values(store, session_key) == expected
        assert reads_for(store, session_key) == ONE_SMALL_READ
    writer.delete_session(session_key)
    assert values(store, session_key) == [None] * 4


def test_a_store_that_goes_back_is_followed(store, session_key):
    earlier = contents(store.backend, session_key)
    change(store, session_key, FEW[0], set_to(2))
    store.backend.swap(session_key, {}, dict.fromkeys(contents(store.backend, session_key)) | earlier)
    assert values(store, session_key) == [1] * 4


def test_reads_renew_a_session_and_do_not_outlast_it(store, session_key, monkeypatch):
    commit(store, session_key, Access(), lambda each: each.edit_session(lambda old: replace(old, ttl_seconds=100)))
    now = time.time
    for seconds, expected in ((0, 1), (80, 1), (160, 1), (160, 1), (280, None)):
        monkeypatch.setattr(time, "time", lambda seconds=seconds: now() + seconds)
        assert values(store, session_key) == [expected] * 4


@pytest.mark.parametrize("damaged", [None, b"not a generation"])
def test_a_damaged_generation_hides_no_write_and_the_sweep_replaces_it(store, session_key, reads_for, damaged):
    for value in (2, 3):
        fill(new_store(store.backend), session_key, FEW, value)
        store.backend.swap(session_key, {}, {GENERATION: damaged})
        assert values(store, session_key) == [value] * 4
    Housekeeper(store, 30).sweep()
    values(store, session_key)
    assert reads_for(store, session_key) == ONE_SMALL_READ


def test_writers_of_different_blobs_do_not_collide(store, session_key, monkeypatch):
    swap, outcomes = store.backend.swap, []

    def stage(transaction):
        set_to(2)(transaction.value(FEW[0]))
        change(new_store(store.backend), session_key, FEW[1], set_to(3))

    monkeypatch.setattr(
        store.backend, "swap", lambda *all, **named: outcomes.append(swap(*all, **named)) or outcomes[-1]
    )
    commit(store, session_key, Access(FEW[:1], FEW[:1]), stage)
    assert (outcomes, values(store, session_key)) == ([True, True], [2, 3, 1, 1])


@pytest.mark.parametrize("replaced", [False, True])
def test_a_writer_waits_for_the_readers_of_a_kept_view(sqlite, session_key, replaced):
    store, changing = new_store(sqlite), threading.Event()
    fill(store, session_key, FEW, 1)
    values(store, session_key)
    view = store.view_at_once(session_key, Access(FEW))
    if replaced:
        put(store, session_key, "b/other", np.arange(1))
        values(store, session_key)
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(change, store, session_key, FEW[0], lambda table: (changing.set(), set_to(2)(table)))
        try:
            assert not changing.wait(0.2)
            assert values_in(view, FEW) == [1] * 4
        finally:
            view.close()
        write.result()
    assert values(store, session_key) == [2, 1, 1, 1]


def test_no_reader_gets_a_table_that_is_being_changed(sqlite, session_key):
    store, views = new_store(sqlite), []
    fill(store, session_key, FEW, 1)
    values(store, session_key)
    change(store, session_key, FEW[0], lambda _: views.append(store.view_at_once(session_key, Access(FEW))))
    assert views == [None]


def test_reading_counts_as_use_and_eviction_frees_the_values(sqlite, session_key, reads_for):
    store = new_store(sqlite, cache_bytes=450_000)
    fill(store, session_key, FEW, 1)
    table = store.run(session_key, Access(FEW), lambda view: weakref.ref(view.value(FEW[0])))
    for number in range(8):
        put(store, "other/session", f"b/{number}", np.arange(10_000))
        assert reads_for(store, session_key) == ONE_SMALL_READ
    for number in range(8):
        put(store, "other/session", f"b/more{number}", np.arange(10_000))
    assert table() is None
    assert (values(store, session_key), store.cache.misses) == ([1] * 4, 4)


def test_blobs_that_do_not_fit_together_are_not_kept(sqlite, session_key):
    store = new_store(sqlite, cache_bytes=200_000)
    for key in FEW:
        put(store, session_key, key, np.arange(10_000))
    arrays = store.run(session_key, Access(FEW), lambda view: [weakref.ref(view.value(key)) for key in FEW])
    assert sum(array() is not None for array in arrays) == 2


def test_only_so_many_views_are_kept(sqlite, session_key, reads_for, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_KEPT_NAMES", 8)
    store = new_store(sqlite)
    fill(store, session_key, KEYS, 1)
    first, second, third = ([KEYS[0], *KEYS[start : start + 3]] for start in (1, 4, 7))
    for keys in (first, second, first, third):
        values(store, session_key, keys)
    assert (
        max(len(store.cache.entry(session_key, each).views) for each in store.cache.ids_by_session()[session_key]) == 2
    )
    small = [reads_for(store, session_key, keys) == ONE_SMALL_READ for keys in (first, third, second)]
    assert small == [True, True, False]


def test_readers_among_writers_see_one_committed_state(store, session_key):
    stores, acknowledged = [store, new_store(store.backend)], [1]

    def reader(own):
        def check(_):
            at_least = acknowledged[0]
            (value,) = set(own.run(session_key, Access(FEW), lambda view: values_in(view, FEW * 3)))
            assert value >= at_least

        return check

    def set_all(transaction, value):
        for key in FEW:
            set_to(value)(transaction.value(key))
            time.sleep(0)

    with meanwhile(*map(reader, stores * 2)):
        for value in range(2, 20):
            writer = stores[value % 2]
            # Never committed, so no reader may see it.
            writer.run(session_key, Access(FEW, FEW, writes=True), lambda each: set_all(each, -1))
            commit(writer, session_key, Access(FEW, FEW), lambda each, value=value: set_all(each, value))
            acknowledged[0] = value
            enough = writer.cache.hits + 40
            wait_until(lambda writer=writer, enough=enough: writer.cache.hits > enough)


def test_two_servers_run_a_wide_pipeline_on_what_either_wrote(replicas, session):
    pair, names = [replica.http for replica in replicas], [key[2:] for key in FEW]
    path = f"/v1/sessions/{session}/pipelines/wide"
    steps = [
        {"op": "MapLookup", "inputs": {"map": {"blob": name}, "keys": [0]}, "outputs": {"values": name}}
        for name in names
    ]
    for name in names:
        ok(put_map(pair[0], session, 1, 0, name))
    ok(pair[0].put(path, json={"steps": steps, "outputs": names}))
    expected = dict.fromkeys(names, 0)
    for number, name in enumerate(names, 1):
        update = {"op": "MapUpdate", "inputs": {"map": {"blob": name}, "keys": [0], "values": [number]}, "outputs": {}}
        ok(run_steps(pair[number % 2], session, [update]))
        expected[name] = number
        for http in pair * 2:
            outputs = ok(http.post(f"{path}/run", json={}))["outputs"]
            assert {name: output["data"][0] for name, output in outputs.items()} == expected
    ok(pair[0].delete(blob_path(session, names[0])))
    for http in pair:
        assert refused(http.post(f"{path}/run", json={}), 404)["code"] == "blob_not_found"
