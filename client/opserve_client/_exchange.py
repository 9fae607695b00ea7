"""One request, with its retries, as steps that a sync or async driver carries out."""

import random
import re
import time
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from typing import NamedTuple, TypeAlias, TypeVar

import httpx
import msgspec

from opserve_client._encoding import Encoded, pack
from opserve_client._errors import ERROR_OF_STATUS, ConnectionFailed, OpserveError, TimedOut, Unavailable
from opserve_client._http import Pieces

Result = TypeVar("Result")

_MSGPACK = b"application/msgpack"
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_NOTHING_CHANGED = ("overloaded", "store_unavailable")
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 30


class Reply(NamedTuple):
    """A status of success proves nothing by itself, since a proxy's login page has one too."""

    response: httpx.Response
    body: memoryview
    to_a_write: bool = False

    def read(self, decode: Callable[[memoryview], Result]) -> Result:
        try:
            return decode(self.body)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self._unexpected(str(error)) from None

    def read_as(self, kind: type[Result]) -> Result:
        return self.read(lambda body: msgspec.msgpack.decode(body, type=kind))

    def read_bundle(self) -> bytes:
        if bytes(self.body[:2]) != b"PK":
            raise self._unexpected("it is not a zip file")
        return bytes(self.body)

    def confirm_deletion(self) -> None:
        if self.response.status_code != 204:
            raise self._unexpected(f"a deletion gives 204; got {self.response.status_code}")

    @property
    def version(self) -> str:
        if "etag" not in self.response.headers:
            raise self._unexpected("it has no ETag")
        return self.response.headers["etag"].removeprefix("W/").strip('"')

    def _unexpected(self, reason: str) -> OpserveError:
        detail = f"The reply is not one of opserve's ({reason}); check the URL, and any proxy on the way."
        error = OpserveError(detail, "unexpected_reply", status=self.response.status_code)
        error.outcome_unknown = self.to_a_write
        return error


# A step is a request to send, which gives a Reply or throws httpx's error, or a number of seconds to sleep.
Steps: TypeAlias = Generator[httpx.Request | float, Reply | None, Result]


class _Problem(msgspec.Struct):
    detail: str
    code: str
    field: str | None = None


class _Input(msgspec.Struct):
    changed_in_place: bool


class _Operator(msgspec.Struct):
    name: str
    inputs: list[_Input]


class _Catalogue(msgspec.Struct):
    ops: list[_Operator]


class Endpoint:
    """A server, and what every request to it has in common."""

    def __init__(
        self,
        url: str,
        api_key: str | None,
        timeout: float | httpx.Timeout | None,
        retries: int,
        headers: Mapping[str, str],
    ) -> None:
        self.url = _check_url(url)
        prefix = str(self.url).rstrip("/")
        # Parsing a URL takes longer than all the rest of a small call.
        self._url_of = lru_cache(maxsize=1024)(lambda target: httpx.URL(prefix + target))
        self._headers = httpx.Headers({"host": self.url.netloc.decode(), "user-agent": "opserve-client"})
        self._headers.update(headers)
        self._headers.update({b"accept": _MSGPACK, b"content-type": _MSGPACK, b"accept-encoding": b"identity"})
        if api_key:
            self._headers["authorization"] = f"Bearer {api_key}"
        _check_headers(self._headers)
        self._extensions = {"timeout": httpx.Timeout(timeout).as_dict()}
        self._retries = retries
        self._operator_writes: dict[str, bool] = {}

    def exchange(
        self,
        method: str,
        target: str,
        document: object = None,
        *,
        repeatable: bool,
        operators: Collection[str] = (),
        headers: httpx.Headers | None = None,
    ) -> Steps[Reply]:
        """`repeatable` says that it does no harm if the server runs the request twice, unless one of
        `operators`, which it runs in a session, changes a blob.
        """
        pieces = document.pieces if isinstance(document, Encoded) else [] if document is None else pack(document)
        request = httpx.Request(
            method, self._url_of(target), headers=self._headers, stream=Pieces(pieces), extensions=self._extensions
        )
        request.headers["content-length"] = str(sum(map(len, pieces)))
        if isinstance(document, Encoded):
            request.headers.update({"content-type": document.media_type, "accept": document.accept})
        if headers:
            request.headers.update(_check_headers(headers))
        attempt = 0
        while True:
            try:
                reply = yield request
            except httpx.TransportError as failure:
                error = self._no_reply(failure)
                may_have_run = not isinstance(failure, _NEVER_SENT)
                # A caller who set a timeout does not mean to wait several times as long.
                may_pass = not isinstance(error, TimedOut)
            else:
                assert reply is not None
                status = reply.response.status_code
                if status < 300 or status == 304:
                    return Reply(reply.response, reply.body, to_a_write=not repeatable or self._may_write(operators))
                error = _refusal(reply)
                may_have_run = status >= 500 and status != 507 and error.code not in _NOTHING_CHANGED
                may_pass = isinstance(error, Unavailable) and error.code != "store_damaged"
            # After a timeout, the catalogue would likely keep the caller waiting as long again.
            if may_have_run and repeatable and not isinstance(error, TimedOut):
                yield from self._learn_about(operators)
            error.outcome_unknown = may_have_run and (not repeatable or self._may_write(operators))
            too_long = (error.retry_after or 0) > _LONGEST_PAUSE_SECONDS
            if error.outcome_unknown or not may_pass or too_long or attempt >= self._retries:
                raise error
            backoff = min(_FIRST_PAUSE_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS)
            yield (error.retry_after or 0) + backoff * random.uniform(0.5, 1)
            attempt += 1

    def fetch_catalogue(self) -> Steps[Reply]:
        """Also remembers which operators write."""
        reply = yield from self.exchange("GET", "/v1/ops", repeatable=True)
        self._operator_writes = {
            operator.name: any(each.changed_in_place for each in operator.inputs)
            for operator in reply.read_as(_Catalogue).ops
        }
        return reply

    def _learn_about(self, operators: Collection[str]) -> Steps[None]:
        if any(name not in self._operator_writes for name in operators):
            # The caller needs its own call's error. The operators stay unknown, and so count as writes.
            with suppress(OpserveError):
                yield from self.fetch_catalogue()

    def _may_write(self, operators: Collection[str]) -> bool:
        return any(self._operator_writes.get(name, True) for name in operators)

    def _no_reply(self, failure: httpx.TransportError) -> OpserveError:
        timed_out = isinstance(failure, httpx.TimeoutException)
        kind, code = (TimedOut, "timed_out") if timed_out else (ConnectionFailed, "connection_failed")
        error = kind(f"The call to {self.url} failed: {str(failure) or type(failure).__name__}.", code)
        error.__cause__ = failure
        return error


def _check_url(url: str) -> httpx.URL:
    rule = "A URL is http:// or https://, a host, and perhaps a port and path, such as http://127.0.0.1:8000."
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        raise ValueError(rule) from None
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise ValueError(rule)
    if parsed.userinfo or parsed.query or parsed.fragment:
        raise ValueError(f"{rule} Give a key as api_key.")
    return parsed


def _check_headers(headers: httpx.Headers) -> httpx.Headers:
    for name, value in headers.raw:
        if not (re.fullmatch(rb"[\w.-]+", name) and re.fullmatch(rb"[ -~]*", value)):
            raise ValueError(f"The header {name.decode(errors='replace')!r} must be printable ASCII on one line.")
    return headers


def _refusal(reply: Reply) -> OpserveError:
    status, headers = reply.response.status_code, reply.response.headers
    try:
        problem = msgspec.json.decode(reply.body, type=_Problem)
    except (msgspec.DecodeError, UnicodeDecodeError):
        detail = f"The reply is {status} {reply.response.reason_phrase}, from a proxy or a server other than opserve."
        problem = _Problem(detail, "unexpected_reply")
    return ERROR_OF_STATUS.get(status, OpserveError)(
        problem.detail,
        problem.code,
        problem.field,
        status=status,
        request_id=headers.get("x-request-id"),
        retry_after=_seconds(headers.get("retry-after", "")),
    )


def _seconds(retry_after: str) -> float | None:
    if retry_after.isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return max(0, mktime_tz(date) - time.time()) if date else None
