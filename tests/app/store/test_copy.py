"""`opserve copy`."""

from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from app.errors import StartupError
from app.store import layout, sessions
from app.store.backends.connect import connect
from app.store.copying import copy_sessions
from app.store.housekeeping import Housekeeper
from app.store.view import Access
from tests.app.store.helpers import (
    MAP,
    change,
    commit,
    filled_map,
    head_of,
    keys_in,
    meanwhile,
    new_store,
    put,
    put_map,
    read,
    run_steps,
    step,
)
from tests.calls import ok
from tests.servers import Redis, RedisCluster, Server, opserve, wait_until


def test_sessions_go_through_every_kind_of_store_and_keep_their_versions(own, tmp_path, sqlite):
    store = new_store(sqlite)
    put(store, "one/s", "b/m", filled_map(140_000, 1))
    change(store, "one/s", "b/m", lambda table: table.erase(np.array([3])))
    put(store, "two/s", "p/p", np.arange(5, dtype=np.uint8))
    commit(store, "two/empty", Access(), lambda transaction: transaction.edit_session(lambda session: session))
    source = sqlite
    for url in (own(Redis(tmp_path)).url, own(RedisCluster(tmp_path)).url, f"sqlite:///{tmp_path}/last.db"):
        target = connect(url, 10)
        assert len(list(copy_sessions(source, target))) == 3
        source = target
    with closing(source):
        copied, original = (
            [(session_key, s.id, s.created) for session_key, s in sessions.list_sessions(b)] for b in (source, sqlite)
        )
        assert copied == original
        for session_key, key in (("one/s", "b/m"), ("two/s", "p/p")):
            assert read(new_store(source), session_key, key) == read(store, session_key, key)
            assert head_of(source, session_key, key).version == head_of(sqlite, session_key, key).version
        with pytest.raises(StartupError, match="already has"):
            list(copy_sessions(sqlite, source))


def test_a_backup_under_writes_is_of_one_moment(own, tmp_path):
    server, written = own(Server(tmp_path)), [0]
    ok(put_map(server.http, "live", 140_000, 0))

    def write(count):
        pair = {"keys": [0], "values": [count]}
        steps = [step("MapUpdate", MAP | pair), step("KeyValueToMap", pair, "map")]
        ok(run_steps(server.http, "live", steps, save={"map": "twin"}))
        written[0] = count

    with meanwhile(write):
        at_least = wait_until(lambda: written[0])
        result = opserve("copy", server.store, f"sqlite:///{tmp_path}/backup.db")
    assert "Copied and verified 1 session" in result.stdout, result.stderr
    assert not (tmp_path / "backup.db-wal").exists()
    with closing(connect(f"sqlite:///{tmp_path}/backup.db", 5)) as backup:
        first, twin = (read(new_store(backup), "default/live", key)[1][0] for key in ("b/m", "b/twin"))
    assert first == twin >= at_least


def test_a_damaged_session_is_not_copied_in_part(tmp_path, sqlite, session_key):
    for key in ("b/a", "b/b"):
        put(new_store(sqlite), session_key, key, filled_map(20_000, 1))
    sqlite.swap(
        session_key, {}, {keys_in(sqlite, session_key, f"d/{head_of(sqlite, session_key, 'b/b').id}")[-1]: None}
    )
    with closing(connect(f"sqlite:///{tmp_path}/target.db", 5)) as target:
        with pytest.raises(StartupError, match="damaged"):
            list(copy_sessions(sqlite, target))
        Housekeeper(new_store(target), 30).sweep()
        assert keys_in(target, session_key) == []


def test_a_restored_session_gets_its_whole_ttl_anew(tmp_path, sqlite, session_key):
    put(new_store(sqlite), session_key, "b/m", filled_map(1, 5))
    session = layout.decode(sqlite.get(session_key, [layout.SESSION])[0], layout.Session)
    last_week = replace(session, ttl_seconds=3600, used=session.used - 7 * 86400)
    sqlite.swap(session_key, {}, {layout.SESSION: layout.encode(last_week)})
    with closing(connect(f"sqlite:///{tmp_path}/restored.db", 5)) as restored:
        assert [name for name, _ in copy_sessions(sqlite, restored)] == [session_key]
        ((_, copied),) = sessions.list_sessions(restored)
        assert (copied.ttl_seconds, copied.used >= session.used) == (3600, True)
        assert read(new_store(restored), session_key, "b/m") == [[0], [5]]
