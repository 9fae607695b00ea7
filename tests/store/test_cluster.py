"""Slots that move, and a primary that fails."""

import time
from contextlib import closing, contextmanager

import pytest
from redis.crc import key_slot

from app.errors import Unavailable
from app.store.backend import OutcomeUnknown
from app.store.connect import connect
from tests.calls import ok
from tests.servers import Redis, RedisCluster, Server, free_port, wait_until
from tests.store.helpers import look_up, meanwhile, put_map, update


@pytest.fixture
def cluster(own, tmp_path):
    return own(RedisCluster(tmp_path))


def command(node, *words):
    return node.client.execute_command("CLUSTER", *words)


def slot_of(space):
    return key_slot(space.encode())


def holder(cluster, space):
    return next(node for node in cluster.nodes if command(node, "COUNTKEYSINSLOT", slot_of(space)))


@contextmanager
def moving(cluster, space):
    """Move a space's slot to the next node, as redis-cli does. The body runs when one key has gone."""
    slot, source = slot_of(space), holder(cluster, space)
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


def test_slots_move_under_load_with_no_wrong_answer_and_no_error(own, cluster, tmp_path, session, space):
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
            with moving(cluster, space):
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


def test_a_failover_of_the_node_named_in_the_url(own, cluster, tmp_path):
    primary, bus = cluster.nodes[0], free_port()
    space = next(name for n in range(99) if slot_of(name := f"default/{n}") < 5000)
    standby = own(Redis(tmp_path / "standby", "--cluster-enabled", "yes", "--cluster-port", bus))
    primary.client.config_set("repl-diskless-sync-delay", 0)
    command(primary, "MEET", "127.0.0.1", standby.port, bus)
    wait_until(lambda: all(len(node.client.cluster("nodes")) == 4 for node in (*cluster.nodes, standby)))
    wait_until(lambda: command(primary, "MYID").decode() in str(command(standby, "NODES")))
    command(standby, "REPLICATE", command(primary, "MYID"))
    with closing(connect(cluster.url, 20)) as backend:
        backend.swap(space, {}, {"key": b"replicated"})
        wait_until(lambda: command(standby, "COUNTKEYSINSLOT", slot_of(space)))
        primary.stop()
        command(standby, "FAILOVER", "TAKEOVER")
        assert backend.swap(space, {"key": b"replicated"}, {"key": b"on the standby"})
        backend.ping()
