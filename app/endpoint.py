"""An endpoint's one declaration, which gives its route, its checks and its OpenAPI entry."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import parse_qsl

from app.request import Reply, Request
from ops.errors import Invalid, quote, unknown_name
from schemas.documents import check_name

Handler = Callable[[Request], Reply]
LARGEST_PAGE = 1000


@dataclass(frozen=True)
class Sample:
    """A request for /docs. `after` names the operation and sample that must have run first."""

    title: str
    body: Any = None
    after: tuple[str, str] | None = None


@dataclass(frozen=True, eq=False)
class Endpoint:
    method: str
    path: str
    operation: str
    handle: Handler
    tag: str
    doc: str
    # None means that the query string is ignored.
    query: tuple[str, ...] | None = ()
    # Component names, or whole schemas.
    body: str | Mapping[str, Any] | None = None
    body_required: bool = True
    replies: Mapping[int, str | Mapping[str, Any] | None] = field(default_factory=dict)
    samples: tuple[Sample, ...] = ()
    headers: tuple[str, ...] = ()
    path_examples: Mapping[str, str] = field(default_factory=dict)
    public: bool = False
    # Whether a body or reply may also be a Caffe2 BlobProto.
    protobuf: bool = False
    # Where it runs when it cannot run on the event loop; "write" also needs a key that may write.
    lane: Literal["compute", "read", "write"] = "compute"


class Routes(list[Endpoint]):
    def __init__(self, tag: str, **defaults: Any) -> None:
        self._defaults = {"tag": tag, **defaults}

    def add(self, method: str, path: str, operation: str, **options: Any) -> Callable[[Handler], Handler]:
        def declare(handle: Handler) -> Handler:
            options.setdefault("doc", inspect.getdoc(handle) or "")
            self.append(Endpoint(method, path, operation, handle, **(self._defaults | options)))
            return handle

        return declare


@lru_cache(maxsize=1024)
def read_query(query_string: bytes, allowed: tuple[str, ...]) -> dict[str, str]:
    query: dict[str, str] = {}
    try:
        pairs = parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise Invalid("A query must be UTF-8 text.", code="invalid_name") from None
    for name, value in pairs:
        if name not in allowed and name != "int64":
            raise unknown_name("query parameter", name, (*allowed, "int64"), None)
        if query.setdefault(name, value) != value:
            raise Invalid(f"A query parameter comes once; got {name} twice.", name)
    if "session" in query:
        check_name(query["session"], "session", "session")
    if query.get("int64", "string") not in ("string", "number"):
        raise Invalid(f'int64 must be "string" or "number"; got {quote(query["int64"])}.', "int64")
    limit = query.get("limit", "1")
    if not (len(limit) < 6 and limit.isascii() and limit.isdecimal() and 1 <= int(limit) <= LARGEST_PAGE):
        raise Invalid(f"limit runs from 1 to {LARGEST_PAGE}; got {quote(limit)}.", "limit")
    return query
