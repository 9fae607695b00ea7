"""The shared backend: Redis or Valkey, alone or as a Cluster.

Each entry is a string key. A sorted set lists the keys of a space, which gives `scan` its order
and tells a lost key from one that never was. All keys of a space share a hash tag.
"""

import hashlib
import re
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from app.errors import StartupError, StoreFull, Unavailable
from app.store.backend import FORMAT_VERSION, REST_SECONDS, Entries, OutcomeUnknown, check_format
from ops.errors import Refusal

_FORMAT_KEY = "opserve:format"
_RETRY_SECONDS = 0.02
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

# KEYS[1] is the sorted set. A listed key with no value reads as empty, which fails its checksum.
_READ = """
local function read(key)
  return redis.call('GET', key) or (redis.call('ZSCORE', KEYS[1], key:sub(#KEYS[1] + 1)) and '')
end
"""
_GET = (
    _READ
    + """
local values = {}
for i = 2, #KEYS do values[i - 1] = read(KEYS[i]) or 0 end
return values
"""
)
# KEYS[2] is a receipt, which makes it safe to send the call again. ARGV has three settings, then
# one value for each further key: first those expected, then those to set. '-' means absent.
_SWAP = (
    _READ
    + """
local receipt = redis.call('GET', KEYS[2])
if receipt then return tonumber(receipt) end
local last_expected, outcome = 2 + tonumber(ARGV[1]), 1
for i = 3, last_expected do
  if (read(KEYS[i]) or '-') ~= ARGV[i + 1] then outcome = 0 end
end
-- A full server refuses only a script's first write, and never a DEL.
if ARGV[2] == '0' then redis.call('DEL', KEYS[2]) end
redis.call('SET', KEYS[2], outcome, 'PX', ARGV[3])
if outcome == 0 then return 0 end
for i = last_expected + 1, #KEYS do
  local name = KEYS[i]:sub(#KEYS[1] + 1)
  if ARGV[i + 1] == '-' then
    redis.call('UNLINK', KEYS[i])
    redis.call('ZREM', KEYS[1], name)
  else
    redis.call('SET', KEYS[i], ARGV[i + 1])
    redis.call('ZADD', KEYS[1], 0, name)
  end
end
return 1
"""
)
_DIGESTS = {script: hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest() for script in (_GET, _SWAP)}


class RedisBackend:
    local = False

    def __init__(self, url: str, timeout: float, *, allow_volatile: bool) -> None:
        self.description = _describe(url)
        self._timeout = timeout
        self._cluster = url.partition("://")[0].endswith("+cluster")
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
        try:
            if self._cluster:
                url = url.replace("+cluster", "", 1)
                self._client: Any = redis.RedisCluster.from_url(url, dynamic_startup_nodes=False, **options)
            else:
                self._client = redis.Redis.from_url(url, **options)
            if not allow_volatile:
                self._require_durable()
            found = self._client.get(_FORMAT_KEY)
            if found is None:
                self._client.set(_FORMAT_KEY, FORMAT_VERSION, nx=True)
            check_format(int(found or FORMAT_VERSION), self.description)
        except (exceptions.RedisError, exceptions.RedisClusterException, ValueError, TypeError) as error:
            raise StartupError(f"cannot use {self.description}: {error}") from None

    def _require_durable(self) -> None:
        servers = [node.redis_connection for node in self._client.get_primaries()] if self._cluster else [self._client]
        for server in servers:
            # INFO, since hosted services forbid CONFIG. Some forbid this too, and then nothing is seen.
            try:
                facts = server.info()
            except exceptions.ResponseError:
                continue
            if facts.get("role") == "slave":
                raise StartupError(f"{self.description} is a replica, so its answers may be stale; name its primary")
            policy = facts.get("maxmemory_policy", "noeviction")
            if facts.get("aof_enabled") == 0 or policy != "noeviction":
                fault = "has appendonly off" if policy == "noeviction" else f"evicts keys (maxmemory-policy {policy})"
                raise StartupError(
                    f"{self.description} {fault}, so it can lose acknowledged writes; set 'appendonly yes' and "
                    "'maxmemory-policy noeviction', or pass --allow-volatile-store"
                )

    def get(self, space: str, keys: Sequence[str]) -> list[bytes | None]:
        prefix = _prefix(space)
        values = self._call(prefix, lambda: self._evaluate(_GET, [prefix, *(prefix + key for key in keys)], ()))
        return [None if value == 0 else value for value in values]

    def scan(self, space: str, start: str, stop: str, limit: int) -> list[str]:
        prefix = _prefix(space)
        keys = self._call(prefix, lambda: self._client.zrangebylex(prefix, f"[{start}", f"({stop}", 0, limit))
        return [key.decode() for key in keys]

    def swap(self, space: str, expect: Entries, changes: Entries, *, durable: bool = True, grows: bool = True) -> bool:
        prefix = _prefix(space)
        keys = [prefix, f"{prefix}receipt/{secrets.token_hex(12)}", *(prefix + key for key in (*expect, *changes))]
        # A receipt outlasts the last attempt that could ask for it.
        settings = (len(expect), int(grows), int(self._timeout * 5000))
        values = (b"-" if value is None else value for value in (*expect.values(), *changes.values()))
        arguments = (*settings, *values)
        return bool(self._call(prefix, lambda: self._evaluate(_SWAP, keys, arguments)))

    def ping(self) -> None:
        self._call(_FORMAT_KEY, lambda: self._client.get(_FORMAT_KEY))
        if self._cluster:
            self._call(_FORMAT_KEY, lambda: self._client.ping(target_nodes=redis.RedisCluster.PRIMARIES), rests=False)

    def reclaim(self) -> None:
        """Redis frees memory as keys go."""

    def close(self) -> None:
        self._client.close()

    def _evaluate(self, script: str, keys: list[str], arguments: Sequence[object]) -> Any:
        try:
            return self._client.evalsha(_DIGESTS[script], len(keys), *keys, *arguments)
        except exceptions.NoScriptError:
            return self._client.eval(script, len(keys), *keys, *arguments)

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
            except exceptions.ReadOnlyError:
                # A failover has demoted this server. A new connection may find the primary under the same name.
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


def _prefix(space: str) -> str:
    # Redis hashes what is inside the first braces, so braces in a blob's name come too late to count.
    return f"opserve:{{{space or '/'}}}:"


def _refusal(error: exceptions.RedisError, otherwise: type[Refusal]) -> Refusal:
    text = str(error)
    full = isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in text or "No space left" in text
    # An earlier attempt that got no answer may yet arrive.
    if full and otherwise is not OutcomeUnknown:
        return StoreFull("The store is full; nothing was changed.")
    return otherwise(f"The store refused a command ({text.split(maxsplit=1)[0] if text else 'no reason'}); try again.")
