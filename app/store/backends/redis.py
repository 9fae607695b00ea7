"""The shared backend: Redis or Valkey, alone or as a Cluster.

Each entry is a string key. A sorted set lists the keys of a namespace, which gives `scan` its order
and tells a lost key from one that never was. All keys of a namespace share a hash tag.
"""

import math
import re
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from app.errors import StartupError, StoreFull, Unavailable
from app.store.backends.backend import FORMAT_VERSION, REST_SECONDS, Entries, OutcomeUnknown, check_format
from app.store.backends.redis_checks import UnsafeServer, check_connection
from app.store.backends.redis_scripts import APPLIED, GET, HALF_APPLIED, RAISE_FORMAT, SCAN, SWAP, Script
from app.store.layout import DATA
from ops.errors import Refusal

_FORMAT_KEY = "opserve:format"
_RECORD_KEY = re.compile(f"{DATA}[^/]+/[^/]+")
_RETRY_SECONDS = 0.02
# WAIT must give up before its socket does, or the primary would be taken for dead.
_WAIT_SHARE = 0.75
# A failover has made the server a replica.
_DEMOTED = (exceptions.ReadOnlyError, exceptions.MasterDownError)
# The server said "not now" and did nothing.
_DECLINED = (
    exceptions.BusyLoadingError,
    exceptions.ClusterDownError,
    exceptions.MaxConnectionsError,
    exceptions.SlotNotCoveredError,
)
# The same, of one slot. A plain ClusterError ends a long run of redirects.
_SLOT_MOVING = (exceptions.TryAgainError, exceptions.ClusterError)
_LOST = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.RedisClusterException)


class RedisBackend:
    local = False

    def __init__(self, url: str, timeout: float, *, allow_volatile: bool, replicated: bool, upgrade: bool) -> None:
        self.description = _describe(url)
        self._timeout = timeout
        self._cluster = url.partition("://")[0].endswith("+cluster")
        self._volatile, self._replicated = allow_volatile, replicated
        self._needs_primary = True
        # A receipt outlasts the last attempt that could ask for it.
        self._receipt_milliseconds = int(timeout * 5000)
        self._resting_until: dict[str, float] = {}
        # Retries are ours, so that they share one deadline.
        options: dict[str, Any] = {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "socket_keepalive": True,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
            "max_connections": 1024,
        }
        if not allow_volatile:
            options["redis_connect_func"] = partial(check_connection, needs_disk=not replicated)
        try:
            if self._cluster:
                url = url.replace("+cluster", "", 1)
                self._client: Any = redis.RedisCluster.from_url(url, dynamic_startup_nodes=False, **options)
                if not allow_volatile:
                    self._client.ping(target_nodes=redis.RedisCluster.PRIMARIES)
            else:
                self._client = redis.Redis.from_url(url, **options)
            self._check_role()
            self._settle_format(upgrade=upgrade)
        except (exceptions.RedisError, exceptions.RedisClusterException, ValueError, TypeError) as error:
            raise StartupError(f"cannot use {self.description}: {error}") from None

    def _check_role(self) -> None:
        try:
            self._evaluate(GET, [_FORMAT_KEY])
        except exceptions.ResponseError as error:
            if self._volatile:
                # It was a replica from the start, or hides its role, so there is no demotion to notice.
                self._needs_primary = False
            elif isinstance(error, _DEMOTED):
                raise UnsafeServer("it is a replica, so its answers may be stale; name its primary") from None
            else:
                raise

    def _settle_format(self, *, upgrade: bool) -> None:
        found = self._client.get(_FORMAT_KEY)
        if found is not None:
            check_format(int(found), self.description)
        if upgrade and int(found or 0) < FORMAT_VERSION:
            now, _ = self._evaluate(RAISE_FORMAT, [_FORMAT_KEY], FORMAT_VERSION)
            check_format(now, self.description)

    def get(self, namespace: str, keys: Sequence[str]) -> list[bytes | None]:
        prefix = _prefix(namespace)
        names = [prefix, *(prefix + key for key in keys)]
        while True:
            found, replicas = self._call(prefix, lambda: self._evaluate(GET, names))
            values = [None if value == 0 else value for value in found]
            if not (self._replicas_to_await(replicas) and values and values[-1] and _RECORD_KEY.fullmatch(keys[-1])):
                return values
            # Records are how a worker learns what others wrote, perhaps before the replicas have it. An empty
            # swap waits for them, so that no cache holds an id that a failover could give to another key.
            if self.swap(namespace, {keys[-1]: values[-1]}, {}, grows=False):
                return values

    def scan(self, namespace: str, start: str, stop: str, limit: int) -> list[str]:
        prefix = _prefix(namespace)
        keys, _ = self._call(prefix, lambda: self._evaluate(SCAN, [prefix], start, stop, limit))
        return [key.decode() for key in keys]

    def swap(
        self, namespace: str, expect: Entries, changes: Entries, *, durable: bool = True, grows: bool = True
    ) -> bool:
        prefix = _prefix(namespace)
        receipt = f"{prefix}receipt/{secrets.token_hex(12)}"
        keys = [prefix, receipt, *(prefix + key for key in (*expect, *changes))]
        # A commit's wait does not cover what was written for it on another node, such as a new session's listing.
        awaited = durable or grows
        settings = (int(awaited and self._replicated), len(expect), int(grows), self._receipt_milliseconds)
        values = [b"-" if value is None else value for value in (*expect.values(), *changes.values())]

        def attempt() -> bool:
            outcome, replicas = self._evaluate(SWAP, keys, *settings, *values)
            if outcome == HALF_APPLIED:
                raise OutcomeUnknown("The store refused part of a write; check its user's permissions.")
            if outcome == APPLIED and awaited and (count := self._replicas_to_await(replicas)):
                self._await_replicas(receipt, count)
            return bool(outcome)

        return bool(self._call(prefix, attempt))

    def ping(self) -> None:
        self._call(_FORMAT_KEY, lambda: self._evaluate(GET, [_FORMAT_KEY]))
        if self._cluster:
            self._call(_FORMAT_KEY, lambda: self._client.ping(target_nodes=redis.RedisCluster.PRIMARIES), rests=False)

    def reclaim(self) -> None:
        """Redis frees memory as keys go."""

    def close(self) -> None:
        self._client.close()

    def _evaluate(self, script: Script, keys: list[str], *arguments: object) -> Any:
        operands = (len(keys), *keys, int(self._needs_primary), *arguments)
        try:
            return self._client.evalsha(script.digest, *operands)
        except exceptions.NoScriptError:
            return self._client.eval(script.text, *operands)

    def _replicas_to_await(self, connected: int) -> int:
        return 0 if self._volatile else max(connected, int(self._replicated))

    def _await_replicas(self, receipt: str, count: int) -> None:
        """WAIT covers only its own connection's writes, so that connection first renews the swap's receipt.

        Replicas get the renewal after the swap, and a server that has the receipt has the swap.
        """
        try:
            server = self._client
            if self._cluster:
                server = self._client.get_redis_connection(self._client.get_node_from_key(receipt))
            pipeline = server.pipeline(transaction=False)
            pipeline.pexpire(receipt, self._receipt_milliseconds)
            pipeline.wait(count, math.ceil(self._timeout * _WAIT_SHARE * 1000))
            renewed, confirmed = pipeline.execute()
        except (exceptions.RedisError, exceptions.RedisClusterException):
            renewed = confirmed = 0
        if not renewed:
            # As after a lost reply: the swap is sent again, to whichever server now has the namespace.
            raise exceptions.ConnectionError
        if confirmed < count:
            raise OutcomeUnknown("The store's replicas are not answering; try again.")

    def _server_of(self, key: str) -> str:
        try:
            return str(self._client.get_node_from_key(key).name) if self._cluster else ""
        except exceptions.SlotNotCoveredError:
            return ""

    def _call(self, key: str, command: Callable[[], Any], *, rests: bool = True) -> Any:
        """Run a command that is safe to repeat, trying until the deadline."""
        started = time.monotonic()
        if self._resting_until and started < self._resting_until.get(self._server_of(key), 0):
            raise Unavailable("The store is not answering; try again.")
        failure: type[Refusal] = Unavailable
        while True:
            try:
                result = command()
            except exceptions.AuthenticationError:
                raise failure("The store does not accept the server's password.") from None
            except UnsafeServer as error:
                raise failure(f"The store cannot be used: {error}.") from None
            except _DEMOTED:
                # A new connection may find the primary under the same name.
                if not self._cluster:
                    self._client.connection_pool.disconnect(inuse_connections=False)
            except _DECLINED:
                pass
            except _SLOT_MOVING:
                rests = False
            except _LOST:
                failure = OutcomeUnknown
            except exceptions.RedisError as error:
                raise _refusal(error, failure) from None
            else:
                if self._resting_until:
                    self._resting_until.pop(self._server_of(key), None)
                return result
            if time.monotonic() > started + self._timeout:
                if rests:
                    self._resting_until[self._server_of(key)] = time.monotonic() + REST_SECONDS
                raise failure("The store is not answering; try again.")
            time.sleep(_RETRY_SECONDS)


def _describe(url: str) -> str:
    """A password that is not escaped would pass for a port or a path, and so be printed."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.port != 0 and re.fullmatch(r"/?\d*", parts.path) and "@" not in parts.query + parts.fragment:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    raise StartupError("a Redis URL is redis://user:password@host:port/database, with the password percent-encoded")


def _prefix(namespace: str) -> str:
    # Redis hashes what is inside the first braces, so braces in a blob's name come too late to count.
    return f"opserve:{{{namespace or '/'}}}:"


def _refusal(error: exceptions.RedisError, otherwise: type[Refusal]) -> Refusal:
    text = str(error)
    full = isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in text or "No space left" in text
    # An earlier attempt that got no answer may yet arrive.
    if full and otherwise is not OutcomeUnknown:
        return StoreFull("The store is full; nothing was changed.")
    if text.startswith("NOREPLICAS"):
        return otherwise("The store has too few replicas connected; try again.")
    return otherwise(f"The store refused a command ({text.split(maxsplit=1)[0] if text else 'no reason'}); try again.")
