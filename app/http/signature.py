"""Fills an endpoint's parameters from a request, as its signature declares them for FastAPI.

FastAPI's own solver takes longer than most of our requests do, and knows only JSON bodies.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, NamedTuple, get_args
from urllib.parse import parse_qsl

from fastapi import Depends, Query, params
from fastapi.security import HTTPBearer
from pydantic import TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from app.http.conditions import Conditions
from app.http.exchange import Exchange
from ops.declare.validation import explain
from ops.errors import Invalid, clip, quote, unknown_name
from schemas.documents.reader import Reader

_bearer = HTTPBearer(scheme_name="apiKey", description="A key from OPSERVE_API_KEYS.")


class Needs(NamedTuple):
    key: bool
    may_write: bool


def _public() -> None: ...


def _int64_form(
    int64: Annotated[
        Literal["number", "string"], Query(description="With `string`, 64-bit integers are written as decimal strings.")
    ] = "number",
) -> None: ...


# An endpoint's first parameter says who may call it.
Anyone = Annotated[Exchange, Needs(key=False, may_write=False), Depends(_public)]
Caller = Annotated[Exchange, Needs(key=True, may_write=False), Depends(_bearer)]
Writer = Annotated[Exchange, Needs(key=True, may_write=True), Depends(_bearer)]
# Every route takes ?int64=, and those that answer with data show it.
GIVES_DATA = [Depends(_int64_form)]


class CheckedAs(NamedTuple):
    """The outline that a body is checked against, where a fuller model describes it."""

    model: Any


@cache
def _reader_of(model: Any) -> Callable[[Any], Any]:
    return Reader(model) if is_typeddict(model) else lambda document: document


class Signature:
    def __init__(self, endpoint: Callable[..., Any], *, ignores_query: bool) -> None:
        self.body: str | None = None
        self.body_required = self.conditional = False
        self.samples: Mapping[str, Any] = {}
        self.headers: dict[bytes, str] = {}
        self._ignores_query = ignores_query
        self._path: dict[str, Any] = {}
        self._query: dict[str, inspect.Parameter] = {}
        first, *others = inspect.signature(endpoint).parameters.values()
        self.needs: Needs = get_args(first.annotation)[1]
        for parameter in others:
            kind, *marks = get_args(parameter.annotation)
            place = next(mark for mark in marks if isinstance(mark, params.Param | params.Body))
            if isinstance(place, params.Path):
                self._path[parameter.name] = parameter.annotation
            elif isinstance(place, params.Query):
                self._query[place.alias or parameter.name] = parameter
            elif kind is Conditions:
                self.conditional = True
            elif isinstance(place, params.Header):
                self.headers[str(place.alias).lower().encode()] = parameter.name
            else:
                self.body, self.body_required = parameter.name, parameter.default is parameter.empty
                self.samples = place.openapi_examples or {}
                self.read_body = _reader_of(next((mark.model for mark in marks if isinstance(mark, CheckedAs)), kind))
        self.read_url = lru_cache(maxsize=256)(self._read_url)

    def _read_url(self, path: tuple[tuple[str, str], ...], query_string: bytes) -> tuple[dict[str, Any], bool]:
        """The checked parameters, and whether int64 is to be written as strings."""
        query = {} if self._ignores_query else _read_query(query_string)
        form = query.pop("int64", "number")
        if form not in ("string", "number"):
            raise Invalid(f'int64 must be "string" or "number"; got {quote(form)}.', "int64")
        arguments = {}
        for name, value in query.items():
            if name not in self._query:
                raise unknown_name("query parameter", name, (*self._query, "int64"), None)
            arguments[self._query[name].name] = _checked(self._query[name].annotation, value, name)
        arguments |= {name: _checked(self._path[name], value, "") for name, value in path if name in self._path}
        return arguments, form == "string"


def _read_query(query_string: bytes) -> dict[str, str]:
    try:
        pairs = parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise Invalid("A query must be UTF-8 text.", code="invalid_name") from None
    query: dict[str, str] = {}
    for name, value in pairs:
        if query.setdefault(name, value) != value:
            raise Invalid(f"A query parameter comes once; got {quote(name)} twice.", clip(name))
    return query


_adapter_of: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _checked(annotation: Any, value: str, field: str) -> Any:
    try:
        return _adapter_of(annotation).validate_python(value)
    except ValidationError as error:
        raise explain(error, field) from None
