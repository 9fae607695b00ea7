"""The rest of the error tree, and the status that each branch answers with."""

from collections.abc import Iterable

from ops.errors import Invalid, Refusal, TooLarge, quote, suggest
from schemas.reading import Unreadable


class Unauthorized(Refusal):
    code = "unauthorized"


class Forbidden(Refusal):
    code = "forbidden"


class NotFound(Refusal):
    code = "not_found"


class WrongMethod(Refusal):
    code = "method_not_allowed"

    def __init__(self, detail: str, allowed: list[str]) -> None:
        super().__init__(detail)
        self.allowed = allowed


class TooSlow(Refusal):
    code = "body_timeout"


class VersionMismatch(Refusal):
    code = "version_mismatch"


class Unavailable(Refusal):
    """Worth trying again. Nothing was changed, unless the code is `commit_unknown`."""

    code = "store_unavailable"


class Overloaded(Unavailable):
    code = "overloaded"


class Damaged(Unavailable):
    code = "store_damaged"


class StoreFull(Refusal):
    code = "store_full"


class StartupError(Exception):
    """A reason not to start, in one line."""


STATUSES: dict[type[Refusal], int] = {
    Unreadable: 400,
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    WrongMethod: 405,
    TooSlow: 408,
    VersionMismatch: 412,
    TooLarge: 413,
    Invalid: 422,
    Refusal: 500,
    Unavailable: 503,
    StoreFull: 507,
}


def status_of(refusal: Refusal) -> int:
    return next(STATUSES[kind] for kind in type(refusal).__mro__ if kind in STATUSES)


def unknown_operator(name: str, valid: Iterable[str]) -> NotFound:
    return NotFound(f"Unknown operator {quote(name)}; {suggest(name, valid)}", code="unknown_operator")
