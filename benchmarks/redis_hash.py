"""A map as a Redis hash at its best: keys and values of 8 raw bytes, and commands framed by numpy."""

from collections.abc import Iterator

import numpy as np

from benchmarks.servers import Redis
from benchmarks.sockets import Connection
from ops.kernels.arrays import Array

REDIS = "Redis"
HASH = b"vocab"
_BATCH = 10_000


def bulk_strings(numbers: Array) -> bytes:
    framed = np.empty(numbers.size, [("length", "S4"), ("number", "<i8"), ("end", "S2")])
    framed["length"], framed["number"], framed["end"] = b"$8\r\n", numbers.ravel(), b"\r\n"
    return framed.tobytes()


def command(name: bytes, numbers: Array) -> bytes:
    head = b"*%d\r\n$%d\r\n%b\r\n$%d\r\n%b\r\n" % (numbers.size + 2, len(name), name, len(HASH), HASH)
    return head + bulk_strings(numbers)


def batches(keys: Array, values: Array) -> Iterator[Array]:
    """Each is key, value, key, value and so on."""
    for start in range(0, len(keys), _BATCH):
        yield np.stack([keys[start : start + _BATCH], values[start : start + _BATCH]], axis=1).ravel()


def load(redis: Redis, keys: Array, values: Array) -> None:
    with Connection(redis.port) as connection:
        for batch in batches(keys, values):
            connection.exchange_raw(command(b"HSET", batch), len(b":%d\r\n" % (len(batch) // 2)))


def time_lookup(connection: Connection, keys: Array, expected: Array) -> float:
    answer = b"*%d\r\n" % len(expected) + bulk_strings(expected)
    reply = connection.exchange_raw(command(b"HMGET", keys), len(answer))
    if reply.body != answer:
        raise AssertionError("Redis gave a wrong answer")
    return reply.seconds
