"""Stores of format 1: opening them, being killed meanwhile, and servers of that format that are still running."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import numpy as np
import pytest

from app.errors import StartupError
from app.store import layout, sessions
from app.store.backends.connect import connect
from app.store.housekeeping import Housekeeper
from app.store.layout import GENERATION, SESSION, Format1Session
from app.store.view import Access
from tests.app.store import crashing
from tests.app.store.format_1 import BLOBS, KEPT, OldRedis, OldSqlite
from tests.app.store.helpers import contents, new_store, put, read
from tests.app.store.test_crashes import was_killed
from tests.calls import blob_path, contains, ok
from tests.servers import Redis, Server, opserve, wait_until


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("old"))
    yield server
    server.stop()


@pytest.fixture
def old_redis(redis):
    store = OldRedis(redis)
    store.restore()
    return store


@pytest.fixture(params=["sqlite", "redis"])
def old(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("old_redis")
    store = OldSqlite(tmp_path)
    store.restore()
    return store


def payload(stored):
    return msgspec.msgpack.decode(stored[8:])


def versions_in(entries, prefix):
    return {key[2:]: payload(value)["version"] for key, value in entries.items() if key.startswith(prefix)}


def is_upgraded(entries):
    """Format 1 reads a session only from a map."""
    upgraded = isinstance(payload(entries[SESSION]), list)
    assert (GENERATION in entries) == upgraded
    return upgraded


def data_of(entries):
    data = {key: value for key, value in entries.items() if key != GENERATION}
    return data | {SESSION: layout.decode_session(entries[SESSION]).upgraded()}


def test_a_store_opens_whole_with_its_versions(old, own, tmp_path):
    before = old.entries()
    assert old.format() == 1
    http = own(Server(tmp_path, store=old.url)).http
    assert old.format() == 2
    for kind, prefix in (("blob", layout.BLOBS), ("pipeline", layout.PIPELINES)):
        listed = ok(http.get(f"/v1/sessions/kept/{kind}s"))[f"{kind}s"]
        assert {each[kind]: each["version"] for each in listed} == versions_in(before, prefix)
    assert versions_in(before, layout.BLOBS).keys() == BLOBS.keys()
    wait_until(lambda: is_upgraded(old.entries()))
    for name, expected in BLOBS.items():
        assert contains(ok(http.get(blob_path("kept", name))), expected), name
    reply = ok(http.post("/v1/sessions/kept/pipelines/remap/run", json={"inputs": {"ids": [2, 1]}}))
    assert reply["outputs"]["rows"]["data"] == [21, -1]
    assert data_of(old.entries()) == data_of(before)


def test_an_upgraded_session_expires_when_it_would_have(old_redis, monkeypatch):
    with closing(connect(old_redis.url, 10)) as backend:
        before = payload(contents(backend, "default/timed")[SESSION])
        assert before["ttl_seconds"] == 3600
        monkeypatch.setattr(time, "time", lambda: before["used"] + 3500)
        Housekeeper(new_store(backend), 30).sweep()
        assert payload(contents(backend, "default/timed")[SESSION]) == list(before.values())
        monkeypatch.setattr(time, "time", lambda: before["used"] + 4000)
        assert read(new_store(backend), "default/timed", "b/t") is None


def test_a_kill_at_any_step_leaves_a_whole_store_that_the_next_start_finishes(old):
    before, stages = old.entries(), set()
    for fatal_command in itertools.count():
        old.restore()
        if not was_killed(crashing.upgrade, old.url, fatal_command):
            break
        stages.add((old.format(), is_upgraded(old.entries())))
        assert data_of(old.entries()) == data_of(before)
        with closing(connect(old.url, 10)) as backend:
            Housekeeper(new_store(backend), 30).sweep()
            assert read(new_store(backend), KEPT, "b/logged") == [[4, 2, 3], [40, 21, 30]]
        assert (old.format(), is_upgraded(old.entries())) == (2, True)
    assert stages == {(1, False), (2, False), (2, True)}


def test_servers_that_start_at_once_all_open_it(old):
    before, together = old.entries(), threading.Barrier(4)

    def start(_):
        together.wait()
        with closing(connect(old.url, 10)) as backend:
            Housekeeper(new_store(backend), 30).sweep()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))
    assert (old.format(), is_upgraded(old.entries()), data_of(old.entries())) == (2, True, data_of(before))


def test_a_newer_format_that_arrives_during_the_start_is_not_lowered(old_redis, monkeypatch):
    get = type(old_redis.client).get

    def get_then_overtake(client, key):
        found = get(client, key)
        old_redis.client.set(key, 3)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(type(old_redis.client), "get", get_then_overtake)
        with pytest.raises(StartupError, match="format 3"):
            connect(old_redis.url, 10)
    assert old_redis.format() == 3


def test_a_full_redis_is_upgraded(old_redis, request):
    request.addfinalizer(lambda: old_redis.client.config_set("maxmemory", 0))
    old_redis.client.config_set("maxmemory", 1)
    with closing(connect(old_redis.url, 10)) as backend:
        Housekeeper(new_store(backend), 30).sweep()
    assert (old_redis.format(), is_upgraded(old_redis.entries())) == (2, True)


def test_a_copy_upgrades_its_target_and_not_its_source(old, tmp_path):
    before, target = old.entries(), f"sqlite:///{tmp_path}/copy.db"
    result = opserve("copy", old.url, target)
    assert result.returncode == 0, result.stderr
    assert (old.format(), old.entries()) == (1, before)
    with closing(connect(target, 10)) as backend:
        copied = contents(backend, KEPT)
    assert is_upgraded(copied)
    assert versions_in(copied, layout.BLOBS) == versions_in(before, layout.BLOBS)


def test_a_write_shuts_old_servers_out_of_its_session_and_a_read_does_not(old):
    with closing(connect(old.url, 10)) as backend:
        store = new_store(backend)
        assert read(store, KEPT, "b/int8") == [[[1], [0]]]
        assert not is_upgraded(old.entries())
        for session_key in (KEPT, "default/new"):
            put(store, session_key, "b/t", np.arange(2))
            assert is_upgraded(contents(backend, session_key))


@pytest.mark.parametrize("leftover", [{}, layout.new_generation()], ids=["plain", "after half an upgrade"])
def test_an_old_servers_writes_are_seen_until_it_is_shut_out(old, leftover):
    keys = ["b/int8", "b/int16", "b/int32", "b/int64"]
    with closing(connect(old.url, 10)) as backend:
        store = new_store(backend)
        (seen_by_old,) = backend.get(KEPT, [SESSION])
        assert isinstance(sessions.live_session(seen_by_old), Format1Session)
        backend.swap(KEPT, {}, leftover)

        def present():
            return store.run(KEPT, Access(keys), lambda view: list(view.heads))

        def old_server_deletes(key):
            return backend.swap(KEPT, {SESSION: seen_by_old}, {key: None})

        assert present() == keys
        assert old_server_deletes(keys[0])
        assert present() == keys[1:]
        Housekeeper(store, 30).sweep()
        assert not old_server_deletes(keys[1])
        assert present() == keys[1:]
