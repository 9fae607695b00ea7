"""TTLs, quotas, the cache, compaction and space."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

from app.errors import StoreFull
from app.store import layout, records
from app.store.housekeeping import Housekeeper
from app.store.leases import WriteLeases
from app.store.view import Access
from ops.errors import TooLarge
from tests.app.store.helpers import (
    change,
    commit,
    contents,
    filled_map,
    head_of,
    keys_in,
    look_up,
    metric,
    new_store,
    put,
    put_map,
    read,
)
from tests.calls import blob_path, ok, refused
from tests.servers import Server, wait_until


def overwrite(store, session_key, size, value):
    change(store, session_key, "b/m", lambda table: table.upsert(np.arange(size), np.full(size, value)))


def test_a_session_lasts_while_it_is_used_and_then_goes(replicas, session, backend, session_key):
    first, second = (replica.http for replica in replicas)
    ok(put_map(first, session, 1, 5))
    ok(first.put(f"/v1/sessions/{session}", json={"ttl_seconds": 2}))
    for _ in range(10):
        time.sleep(0.25)
        assert look_up(second, session, [0]) == [5]
    time.sleep(2.3)
    refused(first.get(blob_path(session, "m")), 404)
    ok(put_map(second, session, 1, 6, "other"))
    refused(first.get(blob_path(session, "m")), 404)
    assert len(keys_in(backend, session_key, layout.DATA)) == 1


def test_racing_replicas_stay_within_a_quota_and_deleting_frees_it(backend, session):
    stores = [new_store(backend, quota=5 * 800) for _ in range(2)]

    def fits(number, tenant=session):
        try:
            put(stores[number % 2], f"{tenant}/s{number}", "b/t", np.arange(100))
        except StoreFull:
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(fits, range(12)))
    assert sum(outcomes) == 5
    assert fits(0, tenant=f"{session}-other")
    assert fits(outcomes.index(True)), "replacing a blob adds nothing"
    stores[0].delete_session(f"{session}/s{outcomes.index(True)}")
    backend.swap(f"{session}/", {}, {layout.USAGE: b"damaged figure"})
    assert [fits(20), fits(21)] == [True, False]


def test_an_update_past_the_quota_is_undone(sqlite, session_key):
    store = new_store(sqlite, quota=100)
    put(store, session_key, "b/m", filled_map(2, 1))
    with pytest.raises(StoreFull):
        overwrite(store, session_key, 10, 2)
    assert read(store, session_key, "b/m") == [[0, 1], [1, 1]]


def test_a_rename_does_not_hide_a_blob_from_the_quota(sqlite, session_key, monkeypatch):
    other, get = new_store(sqlite), sqlite.get
    put(other, session_key, "b/old", np.arange(100))

    def rename_first(session_key, keys):
        if keys == ["b/old"]:
            commit(other, session_key, Access(touch=["b/old", "b/new"]), lambda each: each.move({"b/old": "b/new"}))
        return get(session_key, keys)

    monkeypatch.setattr(sqlite, "get", rename_first)
    with pytest.raises(StoreFull):
        put(new_store(sqlite, quota=1000), session_key, "b/more", np.arange(100))


def test_the_cache_keeps_the_recently_used_within_its_bytes(sqlite, session_key):
    store = new_store(sqlite, cache_bytes=250_000)
    for number in range(5):
        put(store, session_key, f"b/{number}", np.full(10_000, number))
        read(store, session_key, "b/0")
        assert store.cache.bytes <= 250_000
    assert store.cache.misses == 0
    assert read(store, session_key, "b/1") == [[1] * 10_000]
    assert store.cache.misses == 1
    with pytest.raises(TooLarge):
        put(store, session_key, "b/large", np.arange(40_000))
    new_store(sqlite).delete_session(session_key)
    Housekeeper(store, 30).sweep()
    assert store.cache.bytes == 0


def test_a_table_is_loaded_once_however_many_wait(sqlite, session_key):
    put(new_store(sqlite), session_key, "b/m", filled_map(300_000, 1))
    store = new_store(sqlite)
    with ThreadPoolExecutor(8) as pool:
        sizes = pool.map(
            lambda _: store.run(session_key, Access(["b/m"]), lambda view: view.value("b/m").size), range(8)
        )
        assert set(sizes) == {300_000}
    assert store.cache.misses == 1


def test_compaction_leaves_little_more_than_the_pairs(backend, session_key):
    store = new_store(backend)
    put(store, session_key, "b/m", filled_map(50_000, 0))
    for value in (1, 2, 3):
        overwrite(store, session_key, 50_000, value)
    version = head_of(backend, session_key, "b/m").version
    Housekeeper(store, 30).tidy(session_key, {"b/m"})
    wait_until(lambda: sum(map(len, filter(None, contents(backend, session_key).values()))) < 17 * 50_000)
    assert head_of(backend, session_key, "b/m").version == version
    assert read(new_store(backend), session_key, "b/m") == [list(range(50_000)), [3] * 50_000]


def test_compaction_holds_up_nobody_even_in_a_contended_session(sqlite, session_key, monkeypatch):
    store, loading, go_on = new_store(sqlite), threading.Event(), threading.Event()
    put(store, session_key, "b/m", filled_map(50_000, 0))
    overwrite(store, session_key, 50_000, 1)

    def slow_load(*arguments, load=records.load):
        loading.set()
        assert go_on.wait(20)
        return load(*arguments)

    monkeypatch.setattr(records, "load", slow_load)
    with ThreadPoolExecutor(1) as pool:
        with WriteLeases(sqlite).take(session_key):
            compaction = pool.submit(Housekeeper(store, 30).tidy, session_key, {"b/m"})
            assert loading.wait(20)
        overwrite(store, session_key, 1, 2)
        assert read(store, session_key, "b/m")[1][:2] == [2, 1]
        go_on.set()
        compaction.result()
    assert head_of(sqlite, session_key, "b/m").first == 1
    assert read(new_store(sqlite), session_key, "b/m")[1][:2] == [2, 1]


def test_a_failure_after_the_commit_does_not_fail_the_request(sqlite, session_key, monkeypatch):
    store, swap, committed = new_store(sqlite, quota=1000), sqlite.swap, []

    def full_after_commit(*arguments, durable=True, **options):
        if committed:
            raise StoreFull("Full.")
        committed.extend([True] * durable)
        return swap(*arguments, **options)

    monkeypatch.setattr(sqlite, "swap", full_after_commit)
    put(store, session_key, "b/m", filled_map(1, 5))
    assert read(store, session_key, "b/m") == [[0], [5]]
    committed.clear()
    assert store.delete_session(session_key)
    assert read(store, session_key, "b/m") is None


def test_a_server_gives_space_back_unaided(own, tmp_path):
    flags = ("--sweep-seconds", 0.2, "--max-tenant-bytes", "20MB", "--cache-bytes", "12MB")
    http = own(Server(tmp_path, *flags)).http

    def stored_bytes():
        return sum(file.stat().st_size for file in tmp_path.glob("store.db*"))

    for session in ("blob", "session", "expiring"):
        ok(put_map(http, session, 350_000, 1))
    assert refused(put_map(http, "refused", 350_000, 1), 507)["code"] == "quota_exceeded"
    assert stored_bytes() > 16e6
    assert 0 < metric(http, "opserve_cache_bytes") <= 12e6
    assert look_up(http, "blob", [7]) == [1]
    ok(http.delete(blob_path("blob", "m")))
    ok(http.delete("/v1/sessions/session"))
    ok(http.put("/v1/sessions/expiring", json={"ttl_seconds": 1}))
    wait_until(lambda: stored_bytes() < 500_000 and metric(http, "opserve_cache_bytes") == 0)


def test_a_stored_pipelines_plan_counts_against_the_cache(own, tmp_path):
    http, path = own(Server(tmp_path)).http, "/v1/sessions/s/pipelines/p"
    step = {"op": "IsEmpty", "inputs": {"x": [1] * 100_000}, "outputs": {"out": "empty"}}
    ok(http.put(path, json={"steps": [step], "outputs": ["empty"]}))
    ok(http.post(f"{path}/run", json={}))
    # The literal alone is a list of 100,000 pointers.
    assert metric(http, "opserve_cache_bytes") > 800_000


def test_an_upload_that_outlasts_the_ttl_keeps_its_session(replicas, session):
    first, second = (replica.http for replica in replicas)
    ok(put_map(first, session, 1, 5))
    ok(first.put(f"/v1/sessions/{session}", json={"ttl_seconds": 2}))

    def slowly():
        for piece in (b"[", b"1,", b"2", b"]"):
            yield piece
            time.sleep(0.7)

    assert first.put(blob_path(session, "slow"), content=slowly()).status_code == 201
    assert [blob["blob"] for blob in ok(second.get(f"/v1/sessions/{session}/blobs"))["blobs"]] == ["m", "slow"]


@pytest.mark.parametrize("disturbed", [False, True])
def test_a_commit_that_outlasts_the_ttl_renews_its_session(sqlite, session_key, monkeypatch, disturbed):
    store, now = new_store(sqlite), time.time
    put(store, session_key, "b/old", np.arange(1))
    commit(
        store, session_key, Access(), lambda each: each.edit_session(lambda session: replace(session, ttl_seconds=60))
    )

    def take_an_hour(transaction):
        if disturbed:
            put(store, session_key, "b/new", np.arange(3))
        transaction.put("b/new", np.arange(2))
        monkeypatch.setattr(time, "time", lambda: now() + 3600)

    commit(store, session_key, Access(touch=["b/new"]), take_an_hour)
    assert [read(store, session_key, key) for key in ("b/old", "b/new")] == [[[0]], [[0, 1]]]
