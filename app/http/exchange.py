"""What a route has of its request, beside its parameters, and the reply that it gives."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from msgspec import Struct
from starlette.types import Scope

from app.identity import Identity
from app.serving.capacity import Claim
from app.serving.service import Service
from app.store.sessions import session_key_of
from schemas.codecs.table import Codec, Writing
from schemas.reading import Body

Headers = Sequence[tuple[bytes, bytes]]


class Reply(Struct, frozen=True):
    status: int = 200
    pieces: Sequence[Body] = ()
    media_type: bytes | None = None
    headers: Headers = ()


class Exchange:
    # Defaults live on the class, since most requests never change them.
    identity = Identity("", may_write=False)
    body_size = 0
    int64_as_string = committed = False
    received_at = decoded_at = computed_at = 0.0
    codec: Codec

    def __init__(self, service: Service, scope: Scope, operation: str) -> None:
        self.service, self.scope = service, scope
        self.headers = _joined(scope["headers"])
        self.claim = Claim(service.budget)
        # The label in metrics and logs, so always one of a fixed set.
        self.operation = operation

    def session_key(self, session: str) -> str:
        return session_key_of(self.identity.tenant, session)

    def reply(self, document: Any, status: int = 200, headers: Headers = (), blob_name: str = "") -> Reply:
        """In the encoding that the caller asked for."""
        self.computed_at = perf_counter()
        pieces = self.codec.write(document, Writing(self.int64_as_string, blob_name))
        return Reply(status, pieces, self.codec.media_types[0], headers)


# Headers whose repeated lines make one list.
_LISTS = frozenset({b"accept", b"content-encoding", b"if-match", b"if-none-match"})


def _joined(lines: Sequence[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    headers = dict(lines)
    if len(headers) < len(lines):
        for name in _LISTS.intersection(headers):
            headers[name] = b", ".join(value for each, value in lines if each == name)
    return headers
