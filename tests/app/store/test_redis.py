"""What can go wrong with one Redis server, or on the way to it."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from app.errors import Damaged, StartupError, Unavailable
from app.store.backends.backend import OutcomeUnknown
from app.store.backends.connect import connect
from tests.app.store.helpers import (
    MAP,
    contents,
    filled_map,
    look_up,
    new_store,
    put,
    put_map,
    read,
    try_look_up,
    update,
)
from tests.app.store.proxy import Proxy
from tests.calls import blob_path, ok, refused, run
from tests.servers import Redis, Server, free_port, need_program, wait_until


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    redis = Redis(folder)
    proxy = Proxy(redis.port)
    server = Server(folder, "--store-timeout", 1, store=proxy.url)
    yield server.http, proxy, redis
    for part in (server, proxy, redis):
        part.stop()


@pytest.fixture
def redis(own, tmp_path):
    return own(Redis(tmp_path))


def wait_until_ready(http):
    wait_until(lambda: http.get("/health/ready").is_success)


@pytest.mark.parametrize("fault", ["frozen", "killed"])
def test_the_store_goes_away_and_comes_back(chain, session, fault):
    http, _, redis = chain
    ok(put_map(http, session, 2, 5))
    if fault == "frozen":
        redis.process.send_signal(signal.SIGSTOP)
        os.waitpid(redis.process.pid, os.WUNTRACED)
    else:
        redis.stop()
    try:
        with ThreadPoolExecutor(50) as pool:
            reads = [pool.submit(try_look_up, http, session, [0]) for _ in range(40)]
            writes = [pool.submit(update, http, session, [0], [6]) for _ in range(10)]
            assert list(run(http, "Not", {"x": [True]}).values()) == [[False]]
            ok(http.get("/health/live"))
            for future in reads + writes:
                assert refused(future.result(), 503)["code"] in ("store_unavailable", "overloaded")
                assert future.result().headers["retry-after"]
        refused(http.get("/health/ready"), 503)
    finally:
        if fault == "frozen":
            redis.process.send_signal(signal.SIGCONT)
        else:
            redis.start()
    wait_until_ready(http)
    ok(update(http, session, [1], [7]))
    assert look_up(http, session, [0, 1]) == [5, 7]


def test_a_lost_reply_to_a_commit_is_asked_for_again(chain, session):
    http, proxy, _ = chain
    ok(put_map(http, session, 2, 5))
    proxy.cut_after, proxy.stays_down = f"{session}}}:receipt/".encode(), False
    assert run(http, "MapErase", MAP | {"keys": [0]}, session=session) == {"erased": [1]}
    assert proxy.cut_after is None
    assert look_up(http, session, [0, 1]) == [-1, 5]


@pytest.mark.parametrize("request_kind", ["update", "delete the session"])
def test_a_commit_that_stays_unanswered_says_so(chain, session, request_kind):
    http, proxy, _ = chain
    ok(put_map(http, session, 1, 5))
    proxy.cut_after, proxy.stays_down = f"{session}}}:receipt/".encode(), True
    response = update(http, session, [0], [6]) if request_kind == "update" else http.delete(f"/v1/sessions/{session}")
    proxy.down = False
    wait_until_ready(http)
    assert refused(response, 503)["code"] == "commit_unknown"
    if request_kind == "update":
        assert look_up(http, session, [0]) == [6]
    else:
        refused(try_look_up(http, session, [0]), 404)


def test_a_full_server_refuses_growth_but_reads_and_deletes(chain, session):
    http, _, redis = chain
    ok(put_map(http, session, 300_000, 5))
    ok(put_map(http, session, 300_000, 5, "spare"))
    redis.client.config_set("maxmemory", redis.client.info()["used_memory"] - 1_500_000)
    try:
        assert refused(update(http, session, [0], [6]), 507)["code"] == "store_full"
        refused(put_map(http, session, 300_000, 6), 507)
        refused(put_map(http, f"{session}-new", 1, 6), 507)
        assert look_up(http, session, [0]) == [5]
        ok(http.get("/health/ready"))
        ok(http.delete(blob_path(session, "spare")))
        wait_until(lambda: update(http, session, [0], [7]).is_success)
    finally:
        redis.client.config_set("maxmemory", 0)


def test_an_evicted_head_is_damage_and_not_a_missing_blob(redis, session_key):
    with closing(connect(redis.url, 5)) as backend:
        store = new_store(backend)
        put(store, session_key, "b/m", filled_map(1, 5))
        assert redis.client.delete(f"opserve:{{{session_key}}}:b/m")
        with pytest.raises(Damaged):
            read(store, session_key, "b/m")
        assert store.delete_session(session_key)
        assert read(store, session_key, "b/m") is None


@pytest.mark.parametrize(
    ("setting", "value"), [("appendonly", "no"), ("appendfsync", "everysec"), ("no-appendfsync-on-rewrite", "yes")]
)
def test_a_server_that_does_not_sync_each_write_is_refused(redis, setting, value):
    redis.client.config_set(setting, value)
    with pytest.raises(StartupError, match=f"'{setting} {value}'.*--replicated-store.*--allow-volatile-store"):
        connect(redis.url, 5)
    connect(redis.url, 5, replicated=True).close()
    connect(redis.url, 5, allow_volatile=True).close()


def test_a_server_that_evicts_is_refused(redis):
    redis.client.config_set("maxmemory-policy", "volatile-lru")
    for options in ({}, {"replicated": True}):
        with pytest.raises(StartupError, match=r"volatile-lru.*--allow-volatile-store"):
            connect(redis.url, 5, **options)
    connect(redis.url, 5, allow_volatile=True).close()
    with pytest.raises(StartupError, match="only one"):
        connect(redis.url, 5, allow_volatile=True, replicated=True)


def limited_user(redis, *rules):
    redis.client.execute_command("ACL", "SETUSER", "limited", "on", ">secret", "~*", "+@all", *rules)
    return f"redis://limited:secret@127.0.0.1:{redis.port}"


@pytest.mark.parametrize("command", ["INFO", "CONFIG", "WAIT"])
def test_a_server_that_cannot_be_checked_is_refused(redis, session_key, command):
    url = limited_user(redis, f"-{command}")
    with pytest.raises(StartupError, match=f"refuses '{command}"):
        connect(url, 5)
    with closing(connect(url, 5, allow_volatile=True)) as backend:
        assert backend.swap(session_key, {}, {"key": b"unchecked"})
        assert backend.get(session_key, ["key"]) == [b"unchecked"]


def test_a_server_is_checked_again_on_reconnecting(redis, session_key):
    with closing(connect(redis.url, 5)) as backend:
        redis.client.config_set("appendfsync", "everysec")
        redis.client.client_kill_filter(_type="normal", skipme=True)
        for call in (backend.ping, lambda: backend.swap(session_key, {}, {"key": b"never written"})):
            with pytest.raises(Unavailable, match="appendfsync everysec"):
                call()
        redis.client.config_set("appendfsync", "always")
        assert backend.get(session_key, ["key"]) == [None]


def test_a_commit_without_replicas_is_one_command(redis, session_key):
    with closing(connect(redis.url, 5)) as backend:
        backend.swap(session_key, {}, {"key": b"loads the script"})
        redis.client.config_resetstat()
        backend.swap(session_key, {}, {"key": b"is counted"})
    counts = redis.client.info("commandstats")
    assert counts["cmdstat_evalsha"]["calls"] == 1
    assert not counts.keys() & {"cmdstat_wait", "cmdstat_pexpire", "cmdstat_eval"}


@pytest.mark.parametrize("command", ["UNLINK", "ZREM", "ZADD", "SET"])
def test_a_forbidden_command_changes_nothing(redis, session_key, command):
    before = {"kept": b"as it was", "dropped": b"as it was"}
    with closing(connect(limited_user(redis), 5)) as backend:
        backend.swap(session_key, {}, before)
        limited_user(redis, f"-{command}")
        with pytest.raises(Unavailable) as raised:
            backend.swap(session_key, before, {"kept": b"never written", "dropped": None})
        assert not isinstance(raised.value, OutcomeUnknown)
        assert contents(backend, session_key) == before


def test_a_write_that_fails_half_way_says_so(redis, session_key):
    if redis.client.info()["redis_version"].startswith("6."):
        pytest.skip("only Redis 7 can allow a command on some keys")
    with closing(connect(limited_user(redis, "-UNLINK", "(+UNLINK ~*receipt*)"), 5)) as backend:
        with pytest.raises(OutcomeUnknown):
            backend.swap(session_key, {}, {"first": b"is written", "second": None})
        assert contents(backend, session_key) == {"first": b"is written"}


def test_a_newer_format_is_refused_untouched(redis):
    redis.client.set("opserve:format", 3)
    with pytest.raises(StartupError, match="format 3"):
        connect(redis.url, 5)
    assert (redis.client.dbsize(), redis.client.get("opserve:format")) == (1, b"3")


def test_a_password_is_used_and_never_shown(redis):
    redis.client.config_set("requirepass", "hunter/2")
    address = f"127.0.0.1:{redis.port}"
    for url in (f"redis://:hunter%2F2@{address}", f"redis://{address}?password=hunter%2F2"):
        with closing(connect(url, 5)) as backend:
            assert backend.description == f"redis://{address}"
    for password in ("hunter3", "hunter/2", "hunter#2", "hunter?2", "[hunter]"):
        for scheme in ("redis", "redis+cluster"):
            with pytest.raises(StartupError) as raised:
                connect(f"{scheme}://:{password}@{address}", 5)
            assert "hunter" not in str(raised.value)


def test_a_changed_password_is_named_as_the_cause(redis):
    with closing(connect(redis.url, 5)) as backend:
        redis.client.config_set("requirepass", "changed")
        redis.client.client_kill_filter(_type="normal", skipme=True)
        with pytest.raises(Unavailable, match="password"):
            backend.ping()


def test_tls_checks_the_certificate(own, tmp_path, session_key):
    certificate, key, port = tmp_path / "certificate.pem", tmp_path / "key.pem", free_port()
    command = [need_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    files = ("--tls-cert-file", certificate, "--tls-key-file", key)
    own(Redis(tmp_path, "--tls-port", port, "--tls-auth-clients", "no", *files))
    with pytest.raises(StartupError, match="certificate"):
        connect(f"rediss://127.0.0.1:{port}", 5)
    with closing(connect(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}", 5)) as backend:
        put(new_store(backend), session_key, "b/m", filled_map(1, 5))
        assert read(new_store(backend), session_key, "b/m") == [[0], [5]]
