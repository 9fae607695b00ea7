"""API keys and tenants, or the guards that stand in for them on loopback."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from app.errors import Forbidden, StartupError, Unauthorized
from app.identity import Identity
from app.settings import KEYS_VARIABLE, Settings, is_loopback
from ops.errors import quote

_ENTRY = re.compile(r"([A-Za-z0-9_-]{1,64}):([!-9;-~]+)(:read)?")
_PORT = re.compile(r":[0-9]*$")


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


class Authenticator:
    def __init__(self, identities: dict[bytes, Identity], settings: Settings) -> None:
        self._identities = identities
        self._hosts = {host.strip().lower() for host in settings.allowed_hosts.split(",")}
        self._beyond_loopback = settings.no_auth
        self._check_host = lru_cache(maxsize=256)(self._require_host)

    def identify(self, headers: Mapping[bytes, bytes], server: Sequence[Any] | None) -> Identity:
        """`server` is the address that the request came to."""
        if self._identities:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            identity = self._identities.get(hashlib.sha256(key.strip()).digest())
            if identity is None or scheme.lower() != b"bearer":
                raise Unauthorized("A valid API key is needed, as the header Authorization: Bearer KEY.")
            return identity
        host = headers.get(b"host", b"")
        self._check_host(host, server[0] if server else "")
        origin = headers.get(b"origin")
        if origin is not None and origin.partition(b"://")[2].lower() != host.lower():
            detail = (
                f"Without API keys, other web pages may not call; got the Origin {quote(origin.decode('latin-1'))}."
            )
            raise Forbidden(detail, code="origin_not_allowed")
        return _KEYLESS

    def _require_host(self, header: bytes, server: str) -> None:
        host = header.decode("latin-1").lower()
        name = _PORT.sub("", host)
        try:
            exposed = not is_loopback(server)
        except ValueError:
            # A test client in this process gives a name, where a socket has an address.
            if name and name == server.lower():
                return
            exposed = False
        if exposed and not self._beyond_loopback:
            # Another server program may have opened the port, so the check at start-up is not enough.
            detail = (
                f"Without API keys, only calls on loopback are served; set {KEYS_VARIABLE}, or the setting no_auth."
            )
            raise Forbidden(detail, code="host_not_allowed")
        if self._hosts.isdisjoint(("*", host, name)):
            detail = f"Without API keys, the Host must be among --allowed-hosts; got {quote(header.decode('latin-1'))}."
            raise Forbidden(detail, code="host_not_allowed")
