"""Writes that share a commit are each still a transaction of their own."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from msgspec.structs import replace

import opserve
from app.errors import NotFound, StoreFull, Unavailable
from app.serving import calls, capacity
from app.store import groups
from app.store.backends import sqlite as sqlite_module
from app.store.backends.connect import connect
from app.store.leases import WriteLease
from app.store.view import Access
from ops.errors import Invalid, TooLarge
from ops.tables.tables import Index
from tests.app.store.grouping import die_in_a_group, erasing, holding, is_commit, numbering, setting, together
from tests.app.store.helpers import (
    INDEX,
    MAP,
    change,
    commit,
    contents,
    create_index,
    filled_map,
    head_of,
    look_up,
    meanwhile,
    new_store,
    put,
    put_map,
    read,
    run_steps,
    step,
    update,
)
from tests.app.store.proxy import Proxy
from tests.app.store.test_crashes import was_killed
from tests.calls import blob_path, call, ok, refused
from tests.faults import failing_line
from tests.servers import ROOT, Redis, wait_until

M, I = ["b/m"], ["b/i"]  # noqa: E741


@pytest.fixture(autouse=True)
def _groups_take_all_that_wait(monkeypatch):
    monkeypatch.setattr(groups, "_LONGEST_SECONDS", 60)


def failing_after(*edits):
    def edit(transaction):
        for each in edits:
            each(transaction)
        raise Invalid("It fails.")

    return edit


def kinds(outcomes):
    return [each[0] if isinstance(each, tuple) else getattr(each, "code", type(each)) for each in outcomes]


def agreed(store, session_key, key):
    """What the writer has cached, which must be what a new replica loads."""
    cached = read(store, session_key, key)
    assert cached == read(new_store(store.backend), session_key, key)
    return cached


def test_members_see_those_before_them_and_one_that_fails_leaves_no_trace(backend, session_key):
    store = new_store(backend)
    put(store, session_key, "b/m", filled_map(2, 0))
    put(store, session_key, "b/i", Index("int64"))
    spoiler = failing_after(erasing([0, 5]), setting(range(100), 9), numbering(66))
    outcomes = together(
        store, session_key, M + I, setting([5], 1), numbering(7), spoiler, numbering(8, 7), erasing([9]), erasing([5])
    )
    assert kinds(outcomes) == [1, [1], "invalid_value", [2, 1], 0, 1]
    maps, indices = zip(*(each[1] for each in outcomes if isinstance(each, tuple)), strict=True)
    assert [maps.index(each) for each in maps] == [0, 0, 0, 0, 4]
    assert [indices.index(each) for each in indices] == [0, 1, 2, 2, 2]
    heads = [head_of(backend, session_key, key) for key in M + I]
    assert [(head.version, head.last) for head in heads] == [(maps[-1], 1), (indices[-1], 1)]
    assert [agreed(store, session_key, key) for key in M + I] == [[[0, 1], [0, 0]], [[7, 8]]]


def test_random_groups_agree_with_a_dict(sqlite, session_key):
    chance, model, stores = random.Random(5), {0: 0}, [new_store(sqlite), new_store(sqlite)]
    put(stores[0], session_key, "b/m", filled_map(1, 0))
    for _ in range(60):
        edits, expected = [], []
        for _ in range(chance.randint(1, 8)):
            keys, value, erases = chance.sample(range(60), chance.randint(1, 30)), chance.randrange(99), chance.random()
            edit = erasing(keys) if erases < 0.5 else setting(keys, value)
            if chance.random() < 0.3:
                edits.append(failing_after(edit))
                expected.append("invalid_value")
                continue
            before = len(model)
            model = {key: model[key] for key in model if key not in keys}
            model |= {} if erases < 0.5 else dict.fromkeys(keys, value)
            edits.append(edit)
            expected.append(abs(len(model) - before))
        assert kinds(together(chance.choice(stores), session_key, M, *edits)) == expected
        assert dict(zip(*agreed(chance.choice(stores), session_key, "b/m"), strict=True)) == model


def test_a_group_that_changes_nothing_writes_nothing(sqlite, session_key):
    store = new_store(sqlite)
    put(store, session_key, "b/m", filled_map(2, 0))
    before = contents(sqlite, session_key)
    assert kinds(together(store, session_key, M, erasing([9]), failing_after(erasing([0])))) == [0, "invalid_value"]
    assert contents(sqlite, session_key) == before


def test_a_group_ends_when_it_has_held_its_tables_for_long_enough(sqlite, session_key, monkeypatch):
    monkeypatch.setattr(groups, "_LONGEST_SECONDS", -1)
    store = new_store(sqlite)
    put(store, session_key, "b/i", Index("int64"))
    assert kinds(together(store, session_key, I, *map(numbering, (5, 6, 7)))) == [[1], [2], [3]]
    assert head_of(sqlite, session_key, "b/i").last == 3


@pytest.mark.parametrize("rival_changes", ["b/i", "b/other"])
def test_another_worker_commits_during_a_group(backend, session_key, rival_changes):
    store, rival, attempts = new_store(backend), new_store(backend), itertools.count()
    for key in ("b/i", "b/other"):
        put(store, session_key, key, Index("int64"))

    def interrupted(transaction):
        if not next(attempts):
            change(rival, session_key, rival_changes, lambda index: index.ids(np.array([30, 20])))
            commit(rival, session_key, Access(), lambda each: each.edit_session(lambda session: session))
        return numbering(20)(transaction)

    outcomes = kinds(together(store, session_key, I, numbering(10), interrupted, numbering(10, 30)))
    if rival_changes == "b/i":
        assert (outcomes, agreed(store, session_key, "b/i")) == ([[3], [2], [3, 1]], [[30, 20, 10]])
    else:
        assert (outcomes, agreed(store, session_key, "b/i"), next(attempts)) == ([[1], [2], [1, 3]], [[10, 20, 30]], 1)


def test_a_session_that_is_deleted_during_a_group_refuses_every_member(backend, session_key):
    store = new_store(backend)
    put(store, session_key, "b/m", filled_map(1, 0))

    def member(transaction):
        transaction.head("b/m")
        new_store(backend).delete_session(session_key)
        setting([1], 1)(transaction)

    assert [type(each) for each in together(store, session_key, M, member, member)] == [NotFound] * 2
    assert read(store, session_key, "b/m") is None


def test_a_group_is_use_of_its_session(sqlite, session_key, monkeypatch):
    store, now = new_store(sqlite), time.time
    put(store, session_key, "b/m", filled_map(1, 0))
    commit(store, session_key, Access(), lambda each: each.edit_session(lambda old: replace(old, ttl_seconds=60)))

    def take_an_hour(_):
        monkeypatch.setattr(time, "time", lambda: now() + 3600)

    assert kinds(together(store, session_key, M, setting([1], 1), take_an_hour)) == [1, None]
    assert agreed(store, session_key, "b/m") == [[0, 1], [0, 1]]


def test_each_member_is_held_to_the_quota_in_its_place(backend, session):
    store, session_key, full = new_store(backend, quota=5 * 16), f"{session}/s", "quota_exceeded"
    put(store, session_key, "b/m", filled_map(2, 0))
    growing = (setting([2, 3], 1), setting([4, 5], 1), setting([0], 1), setting([6], 1))
    assert kinds(together(store, session_key, M, *growing)) == [2, full, 0, 1]
    # Taken together these add nothing, but there is room only after the erasing.
    assert kinds(together(store, session_key, M, setting([7], 1), erasing([0, 1]), setting([8], 1))) == [full, 2, 1]
    assert sorted(agreed(store, session_key, "b/m")[0]) == [2, 3, 6, 8]


def test_a_member_that_outgrows_the_cache_fails_alone(sqlite, session_key):
    store = new_store(sqlite, cache_bytes=100_000)
    put(store, session_key, "b/m", filled_map(1, 0))
    outcomes = together(store, session_key, M, setting([1], 1), setting(range(20_000), 2), setting([2], 3))
    assert isinstance(outcomes[1], TooLarge)
    assert agreed(store, session_key, "b/m") == [[0, 1, 2], [0, 1, 3]]


def test_running_out_of_memory_anywhere_keeps_every_answer_true(sqlite, session_key):
    store, batches = new_store(sqlite), [range(10, 14), range(20, 40), range(50, 52)]
    for countdown in itertools.count(step=3):
        put(store, session_key, "b/i", Index("int64"))
        with failing_line(countdown, ROOT / "ops", for_good=countdown % 2) as failed:
            outcomes = together(store, session_key, I, *(numbering(*keys) for keys in batches))
        (stored,) = agreed(store, session_key, "b/i")
        for keys, outcome in zip(batches, kinds(outcomes), strict=True):
            if outcome is MemoryError:
                assert not {*keys} & {*stored}
            elif outcome != "commit_unknown":
                assert [stored[number - 1] for number in outcome] == [*keys]
        if not failed:
            break
    assert countdown > 100


def test_running_out_of_memory_after_the_commit_runs_no_member_again(sqlite, session_key, monkeypatch):
    store = new_store(sqlite)
    put(store, session_key, "b/m", filled_map(2, 0))
    with monkeypatch.context() as patch:
        patch.setattr(WriteLease, "give_up", lambda _: np.empty(1 << 60, np.uint8))
        assert kinds(together(store, session_key, M, erasing([0]), setting([0], 1))) == ["commit_unknown"] * 2
    assert (agreed(store, session_key, "b/m"), head_of(sqlite, session_key, "b/m").last) == ([[1, 0], [0, 1]], 1)


def test_an_unanswered_commit_is_unknown_only_to_those_that_changed_something(own, tmp_path, session_key):
    proxy = own(Proxy(own(Redis(tmp_path)).port))
    with closing(connect(proxy.url, 0.3)) as backend:
        store = new_store(backend)
        put(store, session_key, "b/i", Index("int64"))
        proxy.cut_after, proxy.stays_down = b":receipt/", True
        outcomes = together(store, session_key, I, numbering(5), numbering(5), failing_after(), numbering(6))
        assert kinds(outcomes) == ["commit_unknown", "store_unavailable", "store_unavailable", "commit_unknown"]
        proxy.down = False

        def stored():
            with suppress(Unavailable):
                return agreed(store, session_key, "b/i")

        assert wait_until(stored) == [[5, 6]]


def test_a_kill_at_any_write_of_a_group_leaves_all_of_it_or_none(store_url, backend, session_key):
    sizes = []
    for fatal_point in itertools.count():
        put(new_store(backend), session_key, "b/m", filled_map(0, 0))
        killed = was_killed(die_in_a_group, store_url, session_key, fatal_point)
        keys, values = read(new_store(backend), session_key, "b/m")
        assert (keys, values) == (list(range(len(keys))), [key // 5000 for key in keys])
        sizes.append(len(keys))
        if not killed:
            break
    # Around the one chunk, around the commit, and with no kill.
    assert sizes == [0, 0, 0, 15_000, 15_000]
    new_store(backend).delete_session(session_key)


def test_callers_of_two_servers_lose_nothing_acknowledged_to_a_kill(replicas, backend, session, session_key):
    create_index(replicas[0].http, session)
    numbers, given = itertools.count(), {}

    def caller(replica):
        def act(_):
            key = next(numbers)
            try:
                reply = ok(call(replica.http, "IndexGet", INDEX | {"keys": [key]}, session=session))
            except httpx.TransportError:
                time.sleep(0.2)
            else:
                given[key] = reply["outputs"]["ids"]["data"][0], reply["versions"]["i"]

        return act

    with meanwhile(*map(caller, replicas * 8)):
        wait_until(lambda: len(given) > 300)
        replicas[0].kill()
    replicas[0].start()
    (keys,) = read(new_store(backend), session_key, "b/i")
    assert all(keys[number - 1] == key for key, (number, _) in given.items())
    assert len({version for _, version in given.values()}) == len(given)
    assert head_of(backend, session_key, "b/i").last < len(keys), "some must have shared a commit"


@pytest.fixture
def served(tmp_path, session):
    """A client of an application in this process, which has a map, and its service."""
    application = opserve.create_app(store=f"sqlite:///{tmp_path}/store.db", allowed_hosts="*", no_auth=True)
    with TestClient(application) as http:
        ok(put_map(http, session, 1, 0))
        yield http, application.state.opserve.service


def queued_up(pool, service, requests):
    """Send each once the one before is waiting for its commit."""
    futures = []
    for request in requests:
        before = service.lanes._pending[capacity.Lane.WRITE]
        futures.append(pool.submit(request))
        wait_until(lambda before=before: service.lanes._pending[capacity.Lane.WRITE] > before)
    return futures


def test_waiting_requests_share_a_commit_and_none_is_answered_before_it(served, session, session_key):
    http, service = served
    backend = service.store.backend

    def pinned(version, key):
        return call(
            http, "MapUpdate", {"map": {"blob": "m", "version": version}, "keys": [key], "values": [2]}, session=session
        )

    start = head_of(backend, session_key, "b/m").version
    absent = step("MapLookup", MAP | {"keys": [-1]}, missing="error")
    requests = [
        lambda: call(http, "MapErase", MAP | {"keys": [99]}, session=session),
        lambda: pinned(start, 1),
        lambda: pinned(start, 2),
        lambda: run_steps(http, session, [step("MapUpdate", MAP | {"keys": [0, 3], "values": [3, 3]}), absent]),
        lambda: call(http, "MapErase", MAP | {"keys": [3]}, session=session),
        lambda: update(http, session, [4], [4]),
    ]
    with ThreadPoolExecutor(8) as pool, holding(backend, "swap", is_commit) as committing:
        with holding(service.store, "run") as started:
            (idle,) = queued_up(pool, service, requests[:1])
            assert started.wait(20)
            members = queued_up(pool, service, requests[1:])
        assert committing.wait(20)
        assert ok(idle.result())["versions"] == {"m": start}
        assert not wait(members, 0.2).done
    first, second, failed, unchanged, last = (each.result() for each in members)
    assert ok(first)["versions"]["m"] in refused(second, 412)["detail"]
    assert refused(failed)["code"] == "missing_key"
    assert (ok(unchanged)["outputs"]["erased"]["data"], ok(unchanged)["versions"]) == ([0], ok(first)["versions"])
    assert look_up(http, session, [0, 1, 2, 3, 4]) == [0, 2, -1, -1, 4]
    assert head_of(backend, session_key, "b/m").last == 1
    outdated, newest = (ok(each)["versions"]["m"] for each in (first, last))
    refused(pinned(outdated, 5), 412)
    refused(http.delete(blob_path(session, "m"), headers={"if-match": f'"{outdated}"'}), 412)
    ok(http.delete(blob_path(session, "m"), headers={"if-match": f'"{newest}"'}))


def test_runs_of_a_stored_pipeline_share_a_commit_and_follow_a_deploy(served, session, session_key):
    http, service = served
    path = f"/v1/sessions/{session}/pipelines/note"

    def deploy(value):
        steps = [step("MapUpdate", MAP | {"keys": "keys", "values": [value]}, "added")]
        ok(http.put(path, json={"inputs": ["keys"], "steps": steps, "outputs": ["added"]}))

    def note(key):
        return lambda: ok(http.post(f"{path}/run", json={"inputs": {"keys": [key]}}))["versions"]["m"]

    deploy(1)
    note(0)()
    for value in (1, 2):
        with ThreadPoolExecutor(4) as pool, holding(service.store, "run_together"):
            runs = queued_up(pool, service, map(note, range(4)))
            if value == 2:
                deploy(2)
        assert len({each.result() for each in runs}) == 4
        assert look_up(http, session, [0, 1, 2, 3]) == [value] * 4
        assert value == 2 or head_of(service.store.backend, session_key, "b/m").last == 3


def test_a_queue_that_has_stalled_refuses_newcomers_and_holds_up_no_other_map(served, session, monkeypatch):
    http, service = served
    ok(put_map(http, session, 1, 0, "other"))
    with ThreadPoolExecutor(1) as pool, holding(service.store.backend, "swap", is_commit) as committing:
        stalled = pool.submit(update, http, session, [1], [1])
        assert committing.wait(20)
        ok(call(http, "MapErase", {"map": {"blob": "other"}, "keys": [0]}, session=session))
        with monkeypatch.context() as patch:
            patch.setattr(capacity, "_LONGEST_WAIT_SECONDS", 0)
            assert refused(update(http, session, [2], [2]), 503)["code"] == "overloaded"
    ok(stalled.result())
    assert look_up(http, session, [1, 2]) == [1, -1]


def test_a_write_whose_reply_needs_a_thread_is_not_refused_after_its_commit(served, session, monkeypatch):
    http, _ = served
    monkeypatch.setattr(calls, "EVENT_LOOP_BYTES", 0)
    monkeypatch.setattr(capacity, "_LONGEST_WAIT_SECONDS", -1)
    assert ok(update(http, session, [1], [1]))["outputs"]["added"]["data"] == [1]


@pytest.mark.parametrize("full", [False, True])
def test_swaps_that_wait_for_sqlite_share_a_sync_and_keep_their_own_outcomes(sqlite, monkeypatch, full):
    statements = []
    sqlite._writer.set_trace_callback(statements.append)
    swaps = [
        ("first", {}, {"key": b"starts it"}, False),
        ("a", {"key": None}, {"key": b"the winner"}, False),
        ("a", {"key": None}, {"key": b"the loser"}, False),
        ("b", {}, {"key": b"makes it grow"}, True),
    ]
    futures = []
    with ThreadPoolExecutor(4) as pool, holding(sqlite_module, "_apply") as applying:
        for waiting, (*arguments, grows) in enumerate(swaps):
            futures.append(pool.submit(sqlite.swap, *arguments, grows=grows, durable=grows))
            wait_until(lambda waiting=waiting: applying.is_set() and len(sqlite._waiting) == waiting)
        if full:
            monkeypatch.setattr(sqlite_module, "_SPARE_BYTES", 1 << 60)
    assert [each.result() for each in futures[:3]] == [True, True, False]
    assert sqlite.get("a", ["key"]) == [b"the winner"]
    if full:
        assert (type(futures[3].exception()), sqlite.get("b", ["key"])) == (StoreFull, [None])
    else:
        assert (futures[3].result(), sqlite.get("b", ["key"])) == (True, [b"makes it grow"])
        syncing = [each.split()[-1] for each in statements if each == "COMMIT" or "synchronous" in each]
        assert syncing == ["NORMAL", "COMMIT", "FULL", "COMMIT"]
