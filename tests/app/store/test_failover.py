"""One Redis primary and its replica: what is acknowledged, and what is read after a failover."""

from contextlib import closing

import pytest

from app.errors import StartupError, Unavailable
from app.store import sessions
from app.store.backends.backend import OutcomeUnknown
from app.store.backends.connect import connect
from tests.app.store.helpers import INDEX, create_index, filled_map, new_store, put, read
from tests.app.store.proxy import Proxy
from tests.calls import call, ok, refused, run
from tests.servers import Redis, Server, opserve, wait_until


@pytest.fixture
def primary(own, tmp_path):
    return own(Redis(tmp_path / "primary"))


@pytest.fixture
def replica(own, tmp_path, primary):
    return own(Redis(tmp_path / "replica")).follow(primary)


@pytest.fixture
def address(own, primary):
    """The name that follows the primary. Connections that are open stay where they are."""
    return own(Proxy(primary.port))


def test_no_id_is_handed_out_that_a_replica_lacks(own, tmp_path, primary, replica, address, session):
    http = own(Server(tmp_path, store=address.url)).http
    create_index(http, session)
    acknowledged = run(http, "IndexGet", INDEX | {"keys": [10]}, session=session)
    with replica.frozen():
        # The second call finds the key that the first added, and so writes nothing.
        for code in ("commit_unknown", "store_unavailable"):
            assert refused(call(http, "IndexGet", INDEX | {"keys": [20]}, session=session), 503)["code"] == code
        primary.stop()
    replica.client.replicaof("NO", "ONE")
    address.target_port = replica.port
    wait_until(lambda: http.get("/health/ready").is_success)
    assert run(http, "IndexGet", INDEX | {"keys": [10]}, session=session) == acknowledged


def test_a_stalled_replica_does_not_stop_reads_of_cached_blobs(primary, replica, session_key):
    with closing(connect(primary.url, 5)) as backend:
        store = new_store(backend)
        put(store, session_key, "b/m", filled_map(1, 5))
        assert read(new_store(backend), session_key, "b/m") == [[0], [5]]
        with replica.frozen():
            assert read(store, session_key, "b/m") == [[0], [5]]


@pytest.mark.parametrize("lost_reply", [b":receipt/", b"PEXPIRE\r\n"], ids=["of the swap", "of the wait"])
def test_a_commit_learned_from_its_receipt_waits_too(replica, address, session_key, lost_reply):
    with closing(connect(address.url, 2)) as backend:
        backend.swap(session_key, {}, {"key": b"loads the script"})
        address.cut_after = lost_reply
        assert backend.swap(session_key, {"key": b"loads the script"}, {"key": b"confirmed"})
        assert (address.cut_after, replica.client.get(f"opserve:{{{session_key}}}:key")) == (None, b"confirmed")
        address.cut_after = lost_reply
        with replica.frozen(), pytest.raises(OutcomeUnknown):
            backend.swap(session_key, {}, {"key": b"unconfirmed"})
        assert address.cut_after is None


def test_the_listing_of_a_new_session_waits_for_replicas(primary, replica, session_key):
    with closing(connect(primary.url, 1)) as backend, replica.frozen(), pytest.raises(OutcomeUnknown):
        sessions.enlist(backend, session_key)


def test_a_volatile_store_waits_for_no_replica_and_may_be_one(primary, replica, session_key):
    with closing(connect(primary.url, 5, allow_volatile=True)) as backend, replica.frozen():
        assert backend.swap(session_key, {}, {"key": b"unconfirmed"})
    with closing(connect(replica.url, 5, allow_volatile=True)) as backend:
        wait_until(lambda: backend.get(session_key, ["key"]) == [b"unconfirmed"])


def test_a_replicated_store_needs_a_replica_but_no_disk(own, tmp_path, session_key):
    primary = own(Redis(tmp_path / "managed", "--appendonly", "no", "--rename-command", "CONFIG", ""))
    with closing(connect(primary.url, 5, replicated=True)) as backend:
        with pytest.raises(Unavailable, match="too few replicas") as raised:
            backend.swap(session_key, {}, {"key": b"never written"})
        assert not isinstance(raised.value, OutcomeUnknown)
        replica = own(Redis(tmp_path / "replica")).follow(primary)
        assert backend.swap(session_key, {"key": None}, {"key": b"confirmed"})
    assert replica.client.get(f"opserve:{{{session_key}}}:key") == b"confirmed"


def test_copying_and_serving_take_a_replicated_store(own, tmp_path, primary, replica, sqlite, session_key, session):
    primary.client.config_set("appendonly", "no")
    put(new_store(sqlite), session_key, "b/m", filled_map(1, 5))
    copied = opserve("copy", f"sqlite:///{tmp_path}/own.db", primary.url, "--replicated-store")
    assert copied.returncode == 0, copied.stderr
    assert replica.client.exists(f"opserve:{{{session_key}}}:b/m")
    ok(own(Server(tmp_path, "--replicated-store", store=primary.url)).http.get(f"/v1/sessions/{session}"))


@pytest.mark.parametrize("options", [{}, {"replicated": True}])
def test_a_replica_is_refused(replica, options):
    with pytest.raises(StartupError, match="is a replica"):
        connect(replica.url, 5, **options)


@pytest.mark.parametrize("options", [{}, {"replicated": True}, {"allow_volatile": True}], ids=str)
def test_a_demoted_server_is_neither_read_nor_ready(own, tmp_path, primary, session_key, options):
    successor = own(Redis(tmp_path / "successor"))
    backends = [connect(primary.url, 0.5, **options) for _ in range(3)]
    primary.client.replicaof("127.0.0.1", successor.port)
    for use in (
        backends[0].ping,
        lambda: backends[1].get(session_key, ["key"]),
        lambda: backends[2].scan(session_key, "a", "z", 1),
    ):
        with pytest.raises(Unavailable):
            use()
    for backend in backends:
        backend.close()


@pytest.mark.parametrize(
    "setting", [("replica-read-only", "yes"), ("replica-read-only", "no"), ("replica-serve-stale-data", "no")], ids=str
)
def test_readers_and_writers_leave_a_demoted_server(own, tmp_path, primary, address, session_key, setting):
    successor, unreachable = own(Redis(tmp_path / "successor")), own(Proxy(primary.port))
    unreachable.down = True
    with closing(connect(address.url, 5)) as reader, closing(connect(address.url, 5)) as writer:
        writer.swap(session_key, {}, {"key": b"on the old primary"})
        primary.client.config_set(*setting)
        # It never catches up, so it keeps its old data.
        primary.client.replicaof("127.0.0.1", unreachable.url.rpartition(":")[2])
        address.target_port = successor.port
        assert writer.swap(session_key, {}, {"key": b"on the new primary"})
        assert reader.get(session_key, ["key"]) == [b"on the new primary"]
    assert successor.client.get(f"opserve:{{{session_key}}}:key") == b"on the new primary"
