"""Deployments in each kind of store: on replicas, through kills and copies, and what they cost a worker."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

import opserve
from app.serving import history
from app.store import layout
from app.store.copying import copy_sessions
from tests.app.routes.test_deployments import Deployed
from tests.app.store.format_1 import OldSqlite
from tests.app.store.helpers import keys_in, meanwhile
from tests.bundles import ACCEPT_ZIP, bundle_of, constant_map, digest
from tests.calls import ok, refused
from tests.servers import Server, wait_until
from tests.servers import opserve as command

# Enough for several chunks.
SIZE = 80_000


def test_requests_during_deploys_see_the_old_or_the_new(replicas, session):
    writer, reader = (Deployed(each.http, session) for each in replicas)
    value_of = {digest(constant_map(value, SIZE)): value for value in range(8)}
    first = writer.deploy(0, SIZE)["digest"]

    def run(pipeline):
        reply = ok(pipeline.http.post(f"{pipeline.path}/run", json={"inputs": {"ids": [0, SIZE - 1]}}))
        assert reply["outputs"]["out"]["data"] == [value_of[reply["pipeline"]["digest"]]] * 2

    def run_pinned(_):
        assert reader.answer(digest=first) == 0

    with meanwhile(lambda _: run(writer), lambda _: run(reader), run_pinned):
        for value in range(1, 8):
            writer.deploy(value, SIZE)
            assert reader.answer() == value
            ok(reader.roll_back(first))
            assert writer.answer() == 0


def test_racing_deploys_are_all_kept_and_deleting_frees_everything(replicas, backend, session, session_key):
    pipelines = [Deployed(each.http, session) for each in replicas]
    with ThreadPoolExecutor(10) as pool:
        infos = list(pool.map(lambda value: pipelines[value % 2].deploy(value), range(10)))
    assert sorted(pipelines[0].digests()) == sorted(info["digest"] for info in infos)
    pipelines[1].deploy(10)
    wait_until(lambda: len(keys_in(backend, session_key, layout.DATA)) == 10)
    ok(replicas[0].http.delete(pipelines[0].path))
    wait_until(lambda: keys_in(backend, session_key) == [layout.GENERATION, layout.SESSION])


def test_deployments_survive_a_kill_and_travel_with_a_copy(own, tmp_path, session):
    server = own(Server(tmp_path / "source"))
    pipeline = Deployed(server.http, session)
    digests = [pipeline.deploy(value, SIZE)["digest"] for value in range(3)]
    ok(pipeline.roll_back(digests[1]))
    before = pipeline.history()
    server.kill()
    target = f"sqlite:///{tmp_path}/copy.db"
    assert command("copy", server.store, target).returncode == 0
    for store in (server.store, target):
        with TestClient(opserve.create_app(store=store, allowed_hosts="*", no_auth=True)) as http:
            pipeline = Deployed(http, session)
            assert (pipeline.history(), pipeline.answer()) == (before, 1)
            assert [pipeline.answer(digest=each) for each in digests] == [0, 1, 2]
            assert http.get(pipeline.path, headers=ACCEPT_ZIP).content == bundle_of(constant_map(1, SIZE))


@pytest.fixture
def start(request):
    """Gives a new worker in this process, and its service."""

    def make(store, **settings):
        application = opserve.create_app(store=store, allowed_hosts="*", no_auth=True, log_level="error", **settings)
        http = TestClient(application, raise_server_exceptions=False).__enter__()
        request.addfinalizer(lambda: http.__exit__(None, None, None))
        return http, application.state.opserve.service

    return make


def test_a_history_is_copied_into_each_kind_of_store(start, sqlite, tmp_path, store_url, backend, session):
    source = Deployed(start(f"sqlite:///{tmp_path}/own.db")[0], session)
    digests = [source.deploy(value, SIZE)["digest"] for value in range(3)]
    assert len(list(copy_sessions(sqlite, backend))) == 1
    copy = Deployed(start(store_url)[0], session)
    assert (copy.history(), [copy.answer(digest=each) for each in digests]) == (source.history(), [0, 1, 2])


def test_a_deploy_that_stops_at_any_write_leaves_the_old_one(start, store_url, session, monkeypatch):
    (http, service), (other, _) = start(store_url), start(store_url)
    writer, reader = Deployed(http, session), Deployed(other, session)
    old, swap, bundle = writer.deploy(1)["digest"], service.store.backend.swap, bundle_of(constant_map(2, SIZE))
    for allowed in itertools.count():
        writes = itertools.count()

        def failing(*arguments, allowed=allowed, writes=writes, **options):
            if next(writes) >= allowed:
                raise OSError("gone")
            return swap(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(service.store.backend, "swap", failing)
            if writer.put(bundle).is_success:
                break
        assert (reader.answer(), reader.digests()) == (1, [old])
    assert (allowed > 3, reader.answer(), reader.answer(digest=old)) == (True, 2, 1)


def test_tables_are_built_once_off_the_event_loop_and_count_against_the_cache(start, tmp_path, session, monkeypatch):
    built_in, read_bundle = [], history.read_bundle

    def counted(*arguments, **options):
        built_in.append(threading.current_thread().name.partition("_")[0])
        return read_bundle(*arguments, **options)

    monkeypatch.setattr(history, "read_bundle", counted)
    (http, _), (other, service) = (start(f"sqlite:///{tmp_path}/store.db") for _ in range(2))
    writer, reader = Deployed(http, session), Deployed(other, session)
    first = writer.deploy(1, SIZE)["digest"]
    assert (writer.answer(), built_in) == (1, [])
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: reader.answer(), range(8))) == [1] * 8
    # The table alone, without the bundle's 16 bytes for each pair.
    assert 20 * SIZE < service.store.cache.bytes < 34 * SIZE
    writer.deploy(2, SIZE)
    assert (reader.answer(), reader.answer(digest=first)) == (2, 1)
    ok(writer.roll_back(first))
    assert (reader.answer(), writer.answer(), built_in) == (1, 1, ["read", "read"])


def test_bundles_that_do_not_fit_the_cache_together_take_turns(start, tmp_path, session):
    http, service = start(f"sqlite:///{tmp_path}/store.db", cache_bytes=40 * SIZE)
    pipeline = Deployed(http, session)
    digests = [pipeline.deploy(value, SIZE)["digest"] for value in range(3)]
    assert [pipeline.answer(digest=each) for each in digests * 2] == [0, 1, 2] * 2
    assert service.store.cache.bytes <= 40 * SIZE


def test_a_warm_run_reads_the_store_once(start, store_url, session, monkeypatch):
    http, service = start(store_url, sweep_seconds=3600)
    pipeline = Deployed(http, session)
    queries = [{"digest": pipeline.deploy(value)["digest"]} for value in (1, 2)] + [{}]
    assert [pipeline.answer(**query) for query in queries] == [1, 2, 2]
    reads, get = [], service.store.backend.get

    def counted(namespace, keys):
        if threading.current_thread().name not in ("housekeeping", "session-keeper"):
            reads.append(len(keys))
        return get(namespace, keys)

    monkeypatch.setattr(service.store.backend, "get", counted)
    assert ([pipeline.answer(**query) for query in queries], reads) == ([1, 2, 2], [2, 2, 2])


def test_deploying_again_mends_a_damaged_copy(start, sqlite, tmp_path, session, session_key):
    Deployed(start(f"sqlite:///{tmp_path}/own.db")[0], session).deploy(1, SIZE)
    sqlite.swap(session_key, {}, {keys_in(sqlite, session_key, layout.DATA)[-1]: None})
    pipeline = Deployed(start(f"sqlite:///{tmp_path}/own.db")[0], session)
    assert refused(pipeline.run(), 503)["code"] == "store_damaged"
    pipeline.deploy(1, SIZE)
    assert (Deployed(start(f"sqlite:///{tmp_path}/own.db")[0], session).answer(), len(pipeline.history())) == (1, 1)


def test_a_pipeline_of_format_1_joins_the_history(start, tmp_path):
    old = OldSqlite(tmp_path)
    old.restore()
    http, _ = start(old.url)
    pipeline = Deployed(http, "kept")
    pipeline.path = "/v1/sessions/kept/pipelines/remap"
    definition = ok(http.get(pipeline.path))
    (listed,), (kept,) = ok(http.get("/v1/sessions/kept/pipelines"))["pipelines"], pipeline.history()
    assert (listed["digest"], kept["digest"], kept["time"]) == (digest(definition), digest(definition), None)
    used = {"version": kept["version"], "digest": kept["digest"]}
    assert ok(pipeline.run())["pipeline"] == ok(pipeline.run(digest=kept["digest"]))["pipeline"] == used
    pipeline.deploy(1)
    assert (pipeline.history()[1], ok(pipeline.run(digest=kept["digest"]))["pipeline"]) == (kept, used)
    assert ok(pipeline.roll_back(kept["digest"])) == ok(http.put(pipeline.path, json=definition)) == listed
    assert ok(http.get(pipeline.path)) == definition
