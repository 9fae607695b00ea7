"""The error tree."""


class OpserveError(Exception):
    """A call that failed. Nothing was changed, unless `outcome_unknown` is true.

    `code` is stable, and `field` points to the part of the request at fault. `status` and
    `request_id` are None if no reply came.
    """

    def __init__(
        self,
        detail: str,
        code: str = "",
        field: str | None = None,
        *,
        status: int | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code
        self.field = field
        self.status = status
        self.request_id = request_id
        self.retry_after = retry_after
        self.outcome_unknown = False

    def __str__(self) -> str:
        place = f"{self.field}: " if self.field else ""
        return place + self.detail + (" The change may or may not have been made." if self.outcome_unknown else "")


class Invalid(OpserveError, ValueError):
    """400 or 422, or a value that cannot be sent as it is."""


class Unauthorized(OpserveError):
    """401: the API key is missing or wrong."""


class Forbidden(OpserveError):
    """403: the key may only read, or the server does not accept this host name."""


class NotFound(OpserveError):
    """404: no such operator, session, blob, pipeline or digest."""


class VersionMismatch(OpserveError):
    """412: a blob or pipeline is not at the version that the call requires."""


class TooLarge(OpserveError):
    """413: past one of the server's limits."""


class StoreFull(OpserveError):
    """507: the store, or the tenant's quota, is full."""


class Unavailable(OpserveError):
    """429, 502, 503 or 504, after any retries."""


class ConnectionFailed(Unavailable):
    """No whole reply came."""


class TimedOut(ConnectionFailed):
    """The server was silent for longer than the timeout."""


ERROR_OF_STATUS: dict[int, type[OpserveError]] = {
    400: Invalid,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    412: VersionMismatch,
    413: TooLarge,
    422: Invalid,
    507: StoreFull,
    **dict.fromkeys((429, 502, 503, 504), Unavailable),
}
