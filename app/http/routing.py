"""Finding a request's route, and the answer when there is none."""

from collections.abc import Coroutine
from time import perf_counter
from typing import Any, NoReturn
from urllib.parse import unquote_to_bytes

from starlette.routing import BaseRoute, Match, NoMatchFound, Router
from starlette.types import Receive, Scope, Send

from app.errors import NotFound, WrongMethod, unknown_operator
from app.http.exchange import Exchange
from app.http.host import host_of
from app.http.problems import refuse
from app.http.route import Route, answer
from ops.declare.registry import Registry
from ops.errors import Invalid, Refusal, listing, quote

_REMEMBERED_PATHS = 4096
_LONGEST_PATH = 4096


class RouteIndex(BaseRoute):
    """Stands first, and remembers where each path led: trying a hundred routes costs more than a tiny request."""

    # For tracing, which reads it as soon as a route has matched.
    path_format: str | None = None

    def __init__(self, router: Router) -> None:
        self._router = router
        self._found: dict[tuple[str, str, str], Scope] = {}

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if scope["type"] != "http":
            return Match.NONE, {}
        key = (scope["method"], scope.get("root_path", ""), scope["path"])
        found = self._found.get(key)
        if found is None:
            if _route_path(scope).startswith(("/v1/", "/v2/")) and not _is_printable(scope):
                self.path_format = None
                return Match.FULL, {"route": None}
            if (found := self._search(scope)) is None:
                return Match.NONE, {}
            # Broken UTF-8 decodes to this character too.
            if "\ufffd" not in scope["path"]:
                if len(self._found) >= _REMEMBERED_PATHS:
                    self._found.clear()
                self._found[key] = found
        self.path_format = found["route"].path_format
        return Match.FULL, {**found, "path_params": scope.get("path_params", {}) | found["path_params"]}

    def _search(self, scope: Scope) -> Scope | None:
        for route in self._router.routes[self._router.routes.index(self) + 1 :]:
            match, found = route.matches({**scope, "path_params": {}})
            if match == Match.FULL:
                return found if isinstance(route, Route) else None
        return None

    def handle(self, scope: Scope, receive: Receive, send: Send) -> Coroutine[Any, Any, None]:
        route: Route | None = scope["route"]
        return route.handle(scope, receive, send) if route else refuse_unrouted(scope, receive, send)

    def url_path_for(self, name: str, /, **path_params: Any) -> NoReturn:
        raise NoMatchFound(name, path_params)


def _route_path(scope: Scope) -> str:
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def _is_printable(scope: Scope) -> bool:
    """Routing would drop a final newline, and merge all broken UTF-8 into one name."""
    raw_path = scope.get("raw_path") or scope["path"].encode()
    try:
        return len(raw_path) <= _LONGEST_PATH and (unquote_to_bytes(raw_path).decode() + scope["path"]).isprintable()
    except UnicodeDecodeError:
        return False


async def refuse_unrouted(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        await scope["app"].router.not_found(scope, receive, send)
        return
    started, host = perf_counter(), host_of(scope)
    exchange = Exchange(host.service or await host.start(), scope, "unknown")
    refusal = _reason(scope, exchange.service.registry)
    await answer(exchange, refuse(refusal, _route_path(scope)), refusal.code, started, send, receive)


def _reason(scope: Scope, registry: Registry) -> Refusal:
    if not _is_printable(scope):
        return Invalid(f"A path must be printable UTF-8 text, of at most {_LONGEST_PATH} bytes.", code="invalid_name")
    path = _route_path(scope)
    name = path.removeprefix("/v1/ops/")
    if "/" not in name and name not in registry:
        return unknown_operator(name, registry)
    routes = [route for route in scope["app"].routes if isinstance(route, Route) and route.path_regex.match(path)]
    allowed = {route.method for route in routes}
    if methods := sorted(allowed | {"HEAD"} if "GET" in allowed else allowed):
        return WrongMethod(f"This path takes {listing(methods)}; got {quote(scope['method'])}.", methods)
    return NotFound(f"There is no route {quote(path)}; /docs lists them.")
