"""From a store URL to a backend."""

from pathlib import Path

from app.errors import StartupError
from app.store.backends.backend import Backend
from app.store.backends.sqlite import SqliteBackend

_REDIS_SCHEMES = ("redis", "rediss", "redis+cluster", "rediss+cluster")


def connect(
    url: str, timeout: float, *, allow_volatile: bool = False, replicated: bool = False, as_source: bool = False
) -> Backend:
    """A store of an older format is upgraded, unless it is opened `as_source` of a copy."""
    if url.startswith("sqlite:///") and (location := url.removeprefix("sqlite:///")) not in ("", ":memory:"):
        path = Path(location).expanduser().resolve()
        if as_source and not path.is_file():
            raise StartupError(f"there is no store at {path}")
        return SqliteBackend(path, timeout, upgrade=not as_source)
    if url.partition("://")[0] in _REDIS_SCHEMES:
        if allow_volatile and replicated:
            raise StartupError("--allow-volatile-store turns off what --replicated-store relies on; pass only one")
        # Imported here, since it would add to the start-up time of every SQLite user.
        from app.store.backends.redis import RedisBackend

        return RedisBackend(url, timeout, allow_volatile=allow_volatile, replicated=replicated, upgrade=not as_source)
    raise StartupError(
        "a store is sqlite:///relative.db, sqlite:////absolute.db, redis://, rediss:// or redis+cluster://"
    )
