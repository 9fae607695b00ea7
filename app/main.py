"""The FastAPI application: its routes, its docs, and a worker's life."""

import asyncio
import multiprocessing
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote_to_bytes

from fastapi import FastAPI
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from app.auth import KEYS_VARIABLE, parse_keys
from app.docs import add_docs
from app.endpoint import Endpoint
from app.errors import NotFound, WrongMethod
from app.gateway import Gateway
from app.openapi import build_openapi
from app.request import Reply, Request
from app.routes import blobs, inference, operations, operators, pipelines, sessions
from app.runtime import tune_process
from app.service import Service
from app.settings import Settings
from ops.errors import Invalid, Refusal, listing, quote
from ops.jit import warm_kernels
from ops.registry import OPERATORS

Resolution = tuple[Gateway, dict[str, str]]

ENDPOINTS = [
    endpoint for module in (operators, sessions, blobs, pipelines, inference, operations) for endpoint in module.routes
]
_FLUSH_SECONDS = 0.05
_REMEMBERED_PATHS = 4096
_LONGEST_PATH = 4096


class Application(FastAPI):
    """Remembers where each path led, since trying a hundred routes in turn costs more than a tiny request."""

    def __init__(self, service: Service) -> None:
        super().__init__(title="opserve", docs_url=None, redoc_url=None, redirect_slashes=False, lifespan=_lifespan)
        self.service = service
        self.router.routes += [
            Route(each.path, Gateway(service, each), methods=[each.method], name=each.operation) for each in ENDPOINTS
        ]
        self._resolved: dict[tuple[str, bytes], Resolution] = {}
        add_docs(self)

    def openapi(self) -> dict[str, Any]:
        self.openapi_schema = self.openapi_schema or build_openapi(ENDPOINTS)
        return self.openapi_schema

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = scope["type"] == "http" and (
            self._resolved.get((scope["method"], scope["raw_path"])) or self._resolve(scope)
        )
        if found:
            gateway, scope["path_params"] = found
            await gateway(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)

    def _resolve(self, scope: Scope) -> Resolution | None:
        """None leaves the request to FastAPI: the docs and the OpenAPI document."""
        if not _is_printable(scope["raw_path"]):
            return self._refusing(
                Invalid("A path must be printable UTF-8 text, of at most 4096 bytes.", code="invalid_name")
            )
        allowed: set[str] = set()
        for route in self.router.routes:
            match, details = route.matches(scope)
            if match == Match.FULL:
                if not isinstance(details["endpoint"], Gateway):
                    return None
                if len(self._resolved) >= _REMEMBERED_PATHS:
                    self._resolved.clear()
                found = self._resolved[scope["method"], scope["raw_path"]] = (
                    details["endpoint"],
                    details["path_params"],
                )
                return found
            if match == Match.PARTIAL and isinstance(route, Route):
                allowed |= route.methods or set()
        return self._refusing(_no_route(scope["method"], scope["path"], sorted(allowed)))

    def _refusing(self, refusal: Refusal) -> Resolution:
        def handle(_: Request) -> Reply:
            raise refusal

        return Gateway(self.service, Endpoint("", "", "unknown", handle, "", "", query=None, public=True)), {}


def _is_printable(raw_path: bytes) -> bool:
    """Routing would drop a final newline, and merge all broken UTF-8 into one name."""
    try:
        return len(raw_path) <= _LONGEST_PATH and unquote_to_bytes(raw_path).decode().isprintable()
    except UnicodeDecodeError:
        return False


def _no_route(method: str, path: str, allowed: list[str]) -> Refusal:
    name = path.removeprefix("/v1/ops/")
    if "/" not in name and name not in OPERATORS:
        return operators.unknown_operator(name)
    if allowed:
        return WrongMethod(f"This path takes {listing(allowed)}; got {quote(method)}.", allowed)
    return NotFound(f"There is no route {quote(path)}; /docs lists them.")


@asynccontextmanager
async def _lifespan(application: Any) -> AsyncIterator[None]:
    ticker = asyncio.create_task(_tick(application.service))
    yield
    ticker.cancel()
    application.service.close()


async def _tick(service: Service) -> None:
    supervisor = multiprocessing.parent_process()
    while supervisor is None or supervisor.is_alive():
        await asyncio.sleep(_FLUSH_SECONDS)
        service.flush_telemetry()
    # An orphaned worker would keep the port from the next start.
    signal.raise_signal(signal.SIGTERM)


def create_app(settings: Settings) -> Application:
    warm_kernels()
    application = Application(Service(settings, parse_keys(os.environ.get(KEYS_VARIABLE, ""))))
    tune_process()
    return application
