"""Stores that opserve 0.1.0 wrote. Never write their files again: a new format gets new ones beside them."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec

KEPT = "default/kept"
NUMBER_DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "float16", "float32", "float64"]
# What the session has on both stores, besides the pipeline "remap".
BLOBS = {
    **{dtype: {"dtype": dtype, "shape": [2, 1], "data": [1, 0]} for dtype in NUMBER_DTYPES},
    "string": {"dtype": "string", "shape": [3], "data": ["", "a\0b", "é😀"]},
    "scalar": {"dtype": "float64", "shape": [], "data": [0.5]},
    "empty": {"dtype": "int32", "shape": [0, 3], "data": []},
    "chunked": {"dtype": "int64", "shape": [300_000], "data": [7] * 300_000},
    "logged": {"key_dtype": "int64", "value_dtype": "int32", "keys": [4, 2, 3], "values": [40, 21, 30]},
    "compacted": {"key_dtype": "int32", "value_dtype": "int64", "keys": [1], "values": [79]},
    "by/name": {"key_dtype": "string", "value_dtype": "int64", "keys": ["b"], "values": [2]},
    "words": {"key_dtype": "string", "keys": ["x", "y", "z"], "frozen": True, "max_elements": 10},
    "reloaded": {"key_dtype": "int64", "keys": [9, 8], "frozen": False},
}


def _unpacked(name):
    return gzip.decompress(Path(__file__).with_name(name).read_bytes())


class OldSqlite:
    def __init__(self, folder):
        self._path = folder / "old.db"
        self.url = f"sqlite:///{self._path}"

    def restore(self):
        for suffix in ("-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self._path.write_bytes(_unpacked("format-1.sqlite.gz"))

    def format(self):
        return self._ask("PRAGMA user_version")[0][0]

    def entries(self):
        return dict(self._ask("SELECT key, value FROM entries WHERE space = ?", KEPT))

    def _ask(self, query, *values):
        with closing(sqlite3.connect(self._path)) as connection:
            return connection.execute(query, values).fetchall()


class OldRedis:
    """Its file maps each key to a string, or to a sorted set's members. It also has a session with a TTL, "timed"."""

    def __init__(self, server):
        self.client, self.url = server.client, server.url

    def restore(self):
        pipeline = self.client.pipeline().flushall()
        for key, value in msgspec.msgpack.decode(_unpacked("format-1.redis.gz")).items():
            if isinstance(value, list):
                pipeline.zadd(key, dict.fromkeys(value, 0))
            else:
                pipeline.set(key, value)
        pipeline.execute()

    def format(self):
        return int(self.client.get("opserve:format"))

    def entries(self):
        prefix = f"opserve:{{{KEPT}}}:"
        keys = [key.decode() for key in self.client.zrange(prefix, 0, -1)]
        return dict(zip(keys, self.client.mget([prefix + key for key in keys]), strict=True))
