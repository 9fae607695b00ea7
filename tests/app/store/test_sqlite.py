"""Workers on one file, and what can go wrong with the file."""

import fcntl
import random
import re
import sqlite3
import subprocess
import time
from contextlib import closing, suppress

import httpx
import numpy as np
import psutil
import pytest

from app.errors import Damaged, StartupError, Unavailable
from app.store import sessions
from app.store.backends.backend import REST_SECONDS
from app.store.backends.connect import connect
from tests.app.store.helpers import (
    INDEX,
    change,
    create_index,
    filled_map,
    look_up,
    meanwhile,
    metric,
    new_store,
    put,
    put_map,
    read,
    update,
)
from tests.calls import blob_path, ok, refused, run
from tests.servers import Server, need_program, wait_until


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_workers_share_sessions_sum_their_metrics_and_outlive_a_kill(own, tmp_path, session):
    server = own(Server(tmp_path, "--workers", 2))
    children = psutil.Process(server.process.pid).children
    wait_until(lambda: sum("store.db" in str(child.open_files()) for child in children()) == 2, seconds=60)
    workers = [child for child in children() if "store.db" in str(child.open_files())]
    given = {}
    with httpx.Client(base_url=server.url, headers={"connection": "close"}, timeout=60, trust_env=False) as http:

        def add(key):
            (given[key],) = run(http, "IndexGet", INDEX | {"keys": [key]}, session=session)["ids"]

        create_index(http, session)
        ok(put_map(http, session, 1, 5))
        # Only the worker that is awake can accept a connection.
        for worker in workers:
            worker.suspend()
            for _ in range(3):
                assert look_up(http, session, [0]) == [5]
            worker.resume()
        wait_until(lambda: metric(http, 'opserve_requests_total{operation="MapLookup"') == 6)

        def writer(first_key):
            def act(count):
                with suppress(httpx.TransportError):
                    add(first_key + count)

            return act

        with meanwhile(*map(writer, range(0, 4_000_000, 1_000_000))):
            wait_until(lambda: len(given) > 40)
            # Frozen first, so that it dies while the supervisor is waiting for it to answer a health check.
            workers[0].suspend()
            time.sleep(1)
            workers[0].kill()
            enough = len(given) + 40
            wait_until(lambda: len(given) > enough)
        wait_until(
            lambda: any("spawn_main" in str(child.cmdline()) for child in {*children()} - {*workers}), seconds=40
        )
        keys = ok(http.get(blob_path(session, "i")))["keys"]
        assert all(keys[number - 1] == key for key, number in given.items())
        assert metric(http, 'opserve_requests_total{operation="MapLookup"') == 6


@pytest.mark.parametrize("holder", ["worker", "another program"])
def test_a_frozen_writer_stops_other_writes_only_until_their_deadline(tmp_path, session_key, holder):
    with closing(connect(f"sqlite:///{tmp_path}/s.db", 0.2)) as backend:
        with (tmp_path / "s.db-lock").open() as lock, closing(sqlite3.connect(tmp_path / "s.db")) as other:
            if holder == "worker":
                fcntl.flock(lock, fcntl.LOCK_EX)
            else:
                other.execute("BEGIN IMMEDIATE")
            with pytest.raises(Unavailable, match=r"busy|locked"):
                backend.swap(session_key, {}, {"key": b"too early"})
            assert backend.get(session_key, ["key"]) == [None]
        time.sleep(REST_SECONDS)
        assert backend.swap(session_key, {"key": None}, {"key": b"and now it works"})


def test_a_full_disk_refuses_growth_but_reads_and_deletes(own, tmp_path, session):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = 'mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@"'
    wrapper = [need_program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, str(disk)]
    if subprocess.run([*wrapper, "true"], check=False).returncode:
        pytest.skip("this machine allows no private mounts")
    http = own(Server(tmp_path, store=f"sqlite:///{disk}/store.db", wrapper=wrapper)).http
    ok(put_map(http, session, 1, 5))
    for size in (400_000, 8000, 1000):
        for number in range(500):
            if not (response := put_map(http, f"full{size}", size, 1, str(number))).is_success:
                break
        assert refused(response, 507)["code"] == "store_full"
    assert look_up(http, session, [0]) == [5]
    ok(http.get("/health/ready"))
    ok(http.delete("/v1/sessions/full400000"))
    wait_until(lambda: put_map(http, "again", 400_000, 1).is_success)
    ok(update(http, session, [0], [6]))


@pytest.mark.parametrize(
    ("script", "complaint"), [("PRAGMA user_version = 3", "format 3"), ("PRAGMA application_id = 1", "other program")]
)
def test_a_newer_or_foreign_file_is_refused_untouched(tmp_path, script, complaint):
    path = tmp_path / "s.db"
    connect(f"sqlite:///{path}", 5).close()
    execute(path, script)
    before = path.read_bytes()
    with pytest.raises(StartupError, match=complaint):
        connect(f"sqlite:///{path}", 5)
    assert path.read_bytes() == before


def test_a_file_that_other_tools_have_rewritten_still_works(tmp_path, session_key):
    path = tmp_path / "s.db"
    connect(f"sqlite:///{path}", 5).close()
    execute(path, "PRAGMA journal_mode = DELETE; PRAGMA auto_vacuum = NONE; VACUUM")
    with closing(connect(f"sqlite:///{path}", 5)) as backend:
        for value in (bytes(1 << 20), None):
            assert backend.swap(session_key, {}, {"key": value})
        backend.reclaim()


def test_a_damaged_file_gives_errors_and_never_other_data(tmp_path, session_key):
    path, keys = tmp_path / "s.db", [f"b/{number}" for number in range(6)]
    with closing(connect(f"sqlite:///{path}", 5)) as backend:
        store = new_store(backend)
        for number, key in enumerate(keys):
            put(store, session_key, key, filled_map(3, number))
            change(store, session_key, key, lambda table: table.erase(np.array([2])))
    whole, outcomes = path.read_bytes(), set()
    # Each index entry ends in its row's number; send one name to every other row.
    ends = [found.end() for found in re.finditer(f"{session_key}b/0".encode(), whole)]
    chance, used = random.Random(3), [position for position, byte in enumerate(whole) if byte]
    faults = (
        [(end, row) for end in ends for row in range(30)]
        + [(end - 1, ord("1")) for end in ends]
        + [(chance.choice(used), chance.randrange(256)) for _ in range(250)]
    )
    for position, byte in faults:
        path.write_bytes(whole[:position] + bytes([byte]) + whole[position + 1 :])
        try:
            with closing(connect(f"sqlite:///{path}", 5)) as backend:
                for number, key in enumerate(keys):
                    assert read(new_store(backend), session_key, key) == [[0, 1], [number, number]]
                assert list(sessions.all_heads(backend, session_key)) == keys
        except (StartupError, Unavailable) as error:
            outcomes.add(type(error))
    assert Damaged in outcomes


@pytest.mark.parametrize("keep", [0.01, 0.5])
def test_a_truncated_file_is_refused(tmp_path, keep):
    path = tmp_path / "s.db"
    connect(f"sqlite:///{path}", 5).close()
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])
    with pytest.raises(StartupError, match="damaged"):
        connect(f"sqlite:///{path}", 5)
