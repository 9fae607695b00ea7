"""Refuses a Redis that could lose acknowledged writes. Each new connection is checked, wherever it leads."""

from typing import Any

from redis import exceptions
from redis.connection import Connection

_NO_DISK = "pass --replicated-store to rely on replicas instead, or --allow-volatile-store to accept the risk"
_ANYWAY = "pass --allow-volatile-store to accept the risk"


class UnsafeServer(exceptions.ConnectionError):
    """A connection error, so that a Cluster client looks for another node."""


def check_connection(connection: Connection, *, needs_disk: bool) -> None:
    # redis-py leaves logging in to a function that replaces its own.
    connection.on_connect()  # type: ignore[no-untyped-call]
    lines = _ask(connection, "INFO", otherwise=_ANYWAY).decode(errors="replace").splitlines()
    facts = dict(line.split(":", 1) for line in lines if ":" in line)
    _require("maxmemory-policy", "noeviction", facts.get("maxmemory_policy"), _ANYWAY)
    if facts.get("role") == "master":
        _ask(connection, "WAIT 0 1", otherwise=_ANYWAY)
    if needs_disk:
        _require("appendonly", "yes", {"0": "no", "1": "yes"}.get(facts.get("aof_enabled", "")), _NO_DISK)
        for name, wanted in (("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")):
            reply = _ask(connection, f"CONFIG GET {name}", otherwise=_NO_DISK)
            _require(name, wanted, reply[1].decode() if reply else None, _NO_DISK)


def _ask(connection: Connection, command: str, *, otherwise: str) -> Any:
    connection.send_command(*command.split())  # type: ignore[no-untyped-call]
    try:
        return connection.read_response()
    except exceptions.ResponseError:
        raise UnsafeServer(f"it refuses '{command}', so it cannot be checked; allow that, or {otherwise}") from None


def _require(setting: str, wanted: str, found: str | None, otherwise: str) -> None:
    if found is None:
        raise UnsafeServer(f"it does not report {setting}, so it cannot be checked; {otherwise}")
    if found != wanted:
        raise UnsafeServer(
            f"it has '{setting} {found}', so it can lose acknowledged writes; set '{setting} {wanted}', or {otherwise}"
        )
