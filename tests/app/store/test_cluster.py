"""Slots that move, and a primary that fails."""

import time
from contextlib import closing, contextmanager

import pytest
from redis.crc import key_slot

from app.errors import StartupError, Unavailable
from app.store.backends.backend import OutcomeUnknown
from app.store.backends.connect import connect
from tests.app.store.helpers import look_up, meanwhile, put_map, update
from tests.calls import ok
from tests.servers import RedisCluster, Server, wait_until


@pytest.fixture
def cluster(own, tmp_path):
    return own(RedisCluster(tmp_path))


def command(node, *words):
    return node.client.execute_command("CLUSTER", *words)


def slot_of(session_key):
    return key_slot(session_key.encode())


ON_FIRST_NODE = next(name for n in range(99) if slot_of(name := f"default/{n}") < 5000)


def holder(cluster, session_key):
    return next(node for node in cluster.nodes if command(node, "COUNTKEYSINSLOT", slot_of(session_key)))


@contextmanager
def moving(cluster, session_key):
    """Move a space's slot to the next node, as redis-cli does. The body runs when one key has gone."""
    slot, source = slot_of(session_key), holder(cluster, session_key)
    target = cluster.nodes[cluster.nodes.index(source) - 1]

    def move(count):
        keys = command(source, "GETKEYSINSLOT", slot, count)
        return keys and source.client.migrate("127.0.0.1", target.port, keys, 0, 5000)

    command(target, "SETSLOT", slot, "IMPORTING", command(source, "MYID"))
    command(source, "SETSLOT", slot, "MIGRATING", command(target, "MYID"))
    move(1)
    yield
    while move(20):
        pass
    for node in (target, source):
        command(node, "SETSLOT", slot, "NODE", command(target, "MYID"))
    wait_until(
        lambda: (
            len({str(sorted(each[:2] + each[2][:2] for each in command(node, "SLOTS"))) for node in cluster.nodes}) == 1
        )
    )


def test_slots_move_under_load_with_no_wrong_answer_and_no_error(own, cluster, tmp_path, session, session_key):
    http = own(Server(tmp_path, "--store-timeout", 20, store=cluster.url)).http
    ok(put_map(http, session, 200_000, 0))
    written = [0]

    def write(count):
        assert ok(update(http, session, [0, 1, -1 - count], [count] * 3))["outputs"]["added"]["data"] == [1]
        written[0] = count

    def check(_):
        at_least = written[0]
        first, second, untouched = look_up(http, session, [0, 1, 199_999])
        assert first == second >= at_least
        assert untouched == 0

    with meanwhile(write, check, check):
        for _ in range(3):
            enough = written[0] + 10
            wait_until(lambda enough=enough: written[0] > enough)
            with moving(cluster, session_key):
                time.sleep(0.2)


def test_a_slot_stuck_in_a_move_changes_nothing_and_stops_no_other(cluster):
    stuck = "default/stuck"
    neighbour = next(name for n in range(99_999) if 0 < abs(slot_of(name := f"default/{n}") - slot_of(stuck)) < 3)
    with closing(connect(cluster.url, 0.5)) as backend:
        backend.swap(stuck, {}, {"key": b"as it was"})
        with moving(cluster, stuck):
            with pytest.raises(Unavailable) as raised:
                backend.swap(stuck, {}, {"key": b"never written"})
            assert not isinstance(raised.value, OutcomeUnknown)
            assert backend.get(neighbour, ["key"]) == [None]
        assert backend.get(stuck, ["key"]) == [b"as it was"]


def test_a_failover_of_the_node_named_in_the_url(cluster):
    primary, session_key = cluster.nodes[0], ON_FIRST_NODE
    standby = cluster.add_replica(primary)
    with closing(connect(cluster.url, 20)) as backend:
        backend.swap(session_key, {}, {"key": b"replicated"})
        primary.stop()
        command(standby, "FAILOVER", "TAKEOVER")
        assert backend.swap(session_key, {"key": b"replicated"}, {"key": b"on the standby"})
        backend.ping()


def test_a_reader_leaves_a_demoted_node_and_checks_its_successor(cluster):
    primary, session_key = cluster.nodes[0], ON_FIRST_NODE
    standby = cluster.add_replica(primary)
    with closing(connect(cluster.url, 20)) as reader:
        reader.swap(session_key, {}, {"key": b"before the failover"})
        standby.client.config_set("appendfsync", "everysec")
        command(standby, "FAILOVER", "TAKEOVER")
        wait_until(lambda: primary.client.info("replication")["role"] == "slave")
        with pytest.raises(Unavailable, match="appendfsync everysec"):
            reader.get(session_key, ["key"])
        standby.client.config_set("appendfsync", "always")
        standby.client.set(f"opserve:{{{session_key}}}:key", b"after the failover")
        assert reader.get(session_key, ["key"]) == [b"after the failover"]


def test_a_write_waits_for_the_replicas_of_its_own_node(cluster):
    standby = cluster.add_replica(cluster.nodes[0])
    elsewhere = next(name for n in range(99) if slot_of(name := f"default/{n}") > 6000)
    with closing(connect(cluster.url, 2)) as backend, standby.frozen():
        assert backend.swap(elsewhere, {}, {"key": b"has no replica"})
        with pytest.raises(OutcomeUnknown, match="replicas"):
            backend.swap(ON_FIRST_NODE, {}, {"key": b"unconfirmed"})


def test_every_primary_is_checked_at_start_up(cluster):
    for node in cluster.nodes:
        node.client.config_set("appendfsync", "everysec")
        with pytest.raises(StartupError, match="appendfsync everysec"):
            connect(cluster.url, 5)
        node.client.config_set("appendfsync", "always")
