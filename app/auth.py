"""Who is calling: API keys and tenants, or the guards that stand in for them on loopback."""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from app.errors import Forbidden, StartupError, Unauthorized
from ops.errors import quote

KEYS_VARIABLE = "OPSERVE_API_KEYS"
_ENTRY = re.compile(r"([A-Za-z0-9_-]{1,64}):([!-9;-~]+)(:read)?")
_PORT = re.compile(r":[0-9]*$")


class Identity(NamedTuple):
    tenant: str
    may_write: bool


_KEYLESS = Identity("default", may_write=True)


def parse_keys(text: str) -> dict[bytes, Identity]:
    """Keys are held by their hashes, so the time that a look-up takes says nothing about them."""
    identities: dict[bytes, Identity] = {}
    for number, entry in enumerate(filter(None, map(str.strip, text.split(","))), 1):
        parts = _ENTRY.fullmatch(entry)
        if not parts:
            raise StartupError(f"entry {number} of {KEYS_VARIABLE} must be tenant:key or tenant:key:read")
        digest = hashlib.sha256(parts[2].encode()).digest()
        if digest in identities:
            raise StartupError(f"entry {number} of {KEYS_VARIABLE} repeats an earlier key")
        identities[digest] = Identity(parts[1], may_write=not parts[3])
    return identities


class Guard:
    def __init__(self, identities: dict[bytes, Identity], allowed_hosts: str) -> None:
        self._identities = identities
        self._hosts = {host.strip().lower() for host in allowed_hosts.split(",")}
        self._allows = lru_cache(maxsize=256)(self._allows_host)

    def identify(self, headers: Mapping[bytes, bytes]) -> Identity:
        if self._identities:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            identity = self._identities.get(hashlib.sha256(key.strip()).digest())
            if identity is None or scheme.lower() != b"bearer":
                raise Unauthorized("A valid API key is needed, as the header Authorization: Bearer KEY.")
            return identity
        host = headers.get(b"host", b"")
        if not self._allows(host):
            detail = f"Without API keys, the Host must be among --allowed-hosts; got {quote(host.decode('latin-1'))}."
            raise Forbidden(detail, code="host_not_allowed")
        origin = headers.get(b"origin")
        if origin is not None and origin.partition(b"://")[2].lower() != host.lower():
            detail = (
                f"Without API keys, other web pages may not call; got the Origin {quote(origin.decode('latin-1'))}."
            )
            raise Forbidden(detail, code="origin_not_allowed")
        return _KEYLESS

    def _allows_host(self, header: bytes) -> bool:
        host = header.decode("latin-1").lower()
        return not self._hosts.isdisjoint(("*", host, _PORT.sub("", host)))
