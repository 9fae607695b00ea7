"""Who is calling."""

from typing import NamedTuple

from app.errors import Forbidden


class Identity(NamedTuple):
    tenant: str
    may_write: bool

    def require_writer(self) -> None:
        if not self.may_write:
            raise Forbidden("This key may only read, and the request would change the session.", code="read_only_key")
