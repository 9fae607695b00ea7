"""A long change to a table keeps none of its readers waiting, on any worker."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from app.errors import Unavailable
from app.store import layout, notices, records, transaction
from app.store.backends.connect import connect
from app.store.housekeeping import Housekeeper
from app.store.view import Access
from ops.errors import Invalid
from ops.tables.tables import Map
from tests.app.store.grouping import die_in_a_long_change, holding, is_commit, setting, together
from tests.app.store.helpers import change, filled_map, head_of, keys_in, new_store, put, read
from tests.app.store.test_crashes import was_killed
from tests.servers import Redis, wait_until

# Just enough pairs for a long change.
SIZE = 70_000


def overwrite(store, session_key, value, size=SIZE):
    change(store, session_key, "b/m", lambda table: table.upsert(np.arange(size), np.full(size, value)))


def ends(store, session_key, others=()):
    """The values of the first key and the last."""

    def look(view):
        return view.value("b/m").lookup(np.array([0, SIZE - 1]), -1)[0].tolist()

    return store.run(session_key, Access(["b/m", *others]), look)


def preparing():
    return any(thread.name == "preparing" for thread in threading.enumerate())


@pytest.fixture
def pool():
    with ThreadPoolExecutor(3) as threads:
        yield threads


@pytest.fixture
def store(backend, session_key):
    store = new_store(backend)
    put(store, session_key, "b/m", filled_map(SIZE, 1))
    return store


@pytest.fixture
def other(store, session_key):
    """Another worker, which has the map."""
    other = new_store(store.backend)
    assert ends(other, session_key) == [1, 1]
    return other


@pytest.mark.parametrize("point", ["copying", "applying", "uploading", "committing"])
def test_readers_get_the_last_committed_version_meanwhile(store, other, session_key, pool, point):
    put(store, session_key, "b/t", np.arange(1))
    held_at = {
        "copying": holding(Map, "copy"),
        "applying": holding(Map, "upsert", after=True),
        "uploading": holding(records.Upload, "write"),
        "committing": holding(store.backend, "swap", is_commit),
    }
    before = store.cache.bytes
    with held_at[point] as reached:
        write = pool.submit(overwrite, store, session_key, 2)
        assert reached.wait(20)
        assert store.cache.bytes > 1.9 * before, "the copy is counted"
        # So that the reader has another blob to load first.
        store.cache.drop([head_of(store.backend, session_key, "b/t").id])
        for reader in (store, other):
            assert pool.submit(ends, reader, session_key, ["b/t"]).result(20) == [1, 1]
    write.result()
    assert store.cache.bytes < 1.1 * before
    assert [ends(each, session_key) for each in (store, other, new_store(store.backend))] == [[2, 2]] * 3


def test_a_reader_that_learns_of_the_commit_before_the_writer_takes_its_copy(store, session_key, pool, monkeypatch):
    with holding(store.backend, "swap", is_commit, after=True) as committed:
        write = pool.submit(overwrite, store, session_key, 2)
        assert committed.wait(20)
        monkeypatch.setattr(records, "read_chunks", None)
        assert pool.submit(ends, store, session_key).result(20) == [2, 2]
    write.result()


@pytest.mark.parametrize("others", [(), ("b/x", "b/y", "b/z")], ids=["alone", "in a kept view"])
def test_another_worker_gets_ready_before_the_commit(store, other, session_key, pool, monkeypatch, others):
    monkeypatch.setattr(notices, "_PREPARING_SHARE", 1e6)
    monkeypatch.setattr(notices, "_POLLS_PER_SIGN_OF_LIFE", 1)
    assert ends(other, session_key, others) == [1, 1]
    before = other.cache.bytes
    with holding(records, "replay_ahead", after=True) as prepared:
        with holding(notices, "_wait_for_workers") as posted:
            write = pool.submit(overwrite, store, session_key, 2)
            assert posted.wait(20)
            assert ends(other, session_key, others) == [1, 1]
            assert prepared.wait(20)
        with pytest.raises(TimeoutError):
            write.result(0.1)
        assert (ends(other, session_key, others), other.cache.bytes > 1.9 * before) == ([1, 1], True)
    write.result()
    overwrite(store, session_key, 3, size=1)
    with monkeypatch.context() as patch:
        patch.setattr(records, "read_chunks", None)
        assert ends(other, session_key, others) == [3, 2]
    assert other.cache.bytes < 1.1 * before
    assert not keys_in(store.backend, session_key, layout.NOTICE)


def test_a_worker_that_is_slow_to_get_ready_stops_no_commit_and_gives_no_old_answer(store, other, session_key, pool):
    before = other.cache.bytes
    with holding(records, "replay_ahead") as started:
        with holding(notices, "_wait_for_workers") as posted:
            write = pool.submit(overwrite, store, session_key, 2)
            assert posted.wait(20)
            ends(other, session_key)
            assert started.wait(20)
        write.result(20)
        assert ends(other, session_key) == [2, 2]
    wait_until(lambda: not preparing())
    assert (ends(other, session_key), other.cache.bytes < 1.1 * before) == ([2, 2], True)


def test_a_version_that_was_prepared_but_lost_the_race_is_never_read(store, other, session_key, pool):
    attempts = itertools.count()

    def once(table):
        table.upsert(np.arange(SIZE), np.full(SIZE, 2))
        if next(attempts):
            raise Invalid("It fails.")

    before = store.cache.bytes
    with holding(notices, "_wait_for_workers") as posted:
        write = pool.submit(change, store, session_key, "b/m", once)
        assert posted.wait(20)
        ends(other, session_key)
        wait_until(lambda: not preparing())
        overwrite(new_store(store.backend), session_key, 3, size=1)
        assert [ends(each, session_key) for each in (store, other)] == [[3, 1]] * 2
    assert isinstance(write.exception(), Invalid)
    assert [ends(each, session_key) for each in (store, other)] == [[3, 1]] * 2
    assert store.cache.bytes == other.cache.bytes == before


def test_a_small_write_waits_for_a_long_one_out_of_the_readers_way(store, session_key, pool):
    with holding(records.Upload, "write") as uploading:
        long = pool.submit(overwrite, store, session_key, 2)
        assert uploading.wait(20)
        small = pool.submit(overwrite, store, session_key, 3, size=1)
        with pytest.raises(TimeoutError):
            small.result(0.1)
        assert pool.submit(ends, store, session_key).result(20) == [1, 1]
    assert (long.result(), small.result(), ends(store, session_key)) == (None, None, [3, 2])


def test_a_long_member_leaves_its_group_and_keeps_its_place(store, session_key):
    outcomes = together(store, session_key, ["b/m"], setting([0, -1], 2), setting(range(SIZE), 3), setting([0], 4))
    assert [added for added, _ in outcomes] == [1, 0, 0]
    assert ends(store, session_key) == ends(new_store(store.backend), session_key) == [4, 3]


@pytest.mark.parametrize("reason", ["a small batch", "a far larger map", "no room in the cache"])
def test_no_copy_is_made_for(sqlite, session_key, monkeypatch, reason):
    store = new_store(sqlite, cache_bytes=3_000_000 if reason == "no room in the cache" else 1 << 30)
    put(store, session_key, "b/m", filled_map(SIZE, 1))
    monkeypatch.setattr(Map, "copy", None)
    if reason == "a far larger map":
        monkeypatch.setattr(transaction, "_LONG_BYTES", 16)
    overwrite(store, session_key, 2, size={"a small batch": 60_000, "a far larger map": 1000}.get(reason, SIZE))
    assert ends(store, session_key)[0] == 2


def test_a_copy_that_cannot_be_made_changes_nothing(sqlite, session_key, monkeypatch):
    store = new_store(sqlite)
    put(store, session_key, "b/m", filled_map(SIZE, 1))
    before = store.cache.bytes
    monkeypatch.setattr(Map, "copy", lambda _: np.empty(1 << 60, np.uint8))
    with pytest.raises(MemoryError):
        overwrite(store, session_key, 2)
    overwrite(store, session_key, 3, size=1)
    assert (ends(store, session_key), store.cache.bytes) == ([3, 1], before)


def test_a_copy_is_not_read_while_a_redis_replica_lacks_its_commit(own, tmp_path, session_key, pool):
    primary = own(Redis(tmp_path / "primary"))
    replica, backend = own(Redis(tmp_path / "replica")).follow(primary), connect(primary.url, 0.5)
    store = new_store(backend)
    put(store, session_key, "b/m", filled_map(SIZE, 1))
    with holding(backend, "_await_replicas", lambda *_: head_of(backend, session_key, "b/m").last) as committed:
        write = pool.submit(overwrite, store, session_key, 2)
        assert committed.wait(20)
        with replica.frozen(), pytest.raises(Unavailable):
            ends(store, session_key)
    write.result()
    backend.close()


def test_a_kill_at_any_write_leaves_a_whole_map_and_no_notice(store_url, store, other, session_key):
    values, noticed = [], False
    for fatal_point in itertools.count(step=2):
        killed = was_killed(die_in_a_long_change, store_url, session_key, fatal_point, SIZE)
        noticed |= bool(keys_in(store.backend, session_key, layout.NOTICE))
        values += {*read(other, session_key, "b/m")[1]}
        wait_until(lambda: not preparing())
        if not killed:
            break
        housekeeper = Housekeeper(store, 30)
        housekeeper._silence = 0
        housekeeper.tidy(session_key, set())
        assert not keys_in(store.backend, session_key, layout.NOTICE)
    assert (noticed, values) == (True, [1] * (len(values) - 1) + [2])
