"""The FastAPI application. Making one changes nothing in the process; its service starts with it."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from app.http.auth import Authenticator, parse_keys
from app.http.docs import add_docs
from app.http.host import Host
from app.http.openapi import DESCRIPTION, TAGS, complete_document
from app.http.route import Route
from app.http.routing import RouteIndex, refuse_unrouted
from app.routes import blobs, deployments, health, inference, operators, pipelines, sessions
from app.serving.service import Service
from app.settings import KEYS_VARIABLE, Settings, read_settings, split_names
from ops.declare.registry import Registry
from ops.loading import Plugin, load_registry


class Application(FastAPI):
    def __init__(self, settings: Settings, api_keys: str, registry: Registry, **options: Any) -> None:
        routes = [
            *operators.routes,
            *operators.routes_for(registry),
            *(
                route
                for module in (sessions, blobs, deployments, pipelines, inference, health)
                for route in module.routes
            ),
        ]
        served = {operator.family for operator in registry.values() if not operator.learns}
        families = {name: text for name, text in registry.families.items() if name in served}
        super().__init__(
            title="opserve",
            version=version("opserve"),
            description=DESCRIPTION,
            openapi_tags=[{"name": name, "description": text} for name, text in (families | TAGS).items()],
            separate_input_output_schemas=False,
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            lifespan=_lifespan,
            **options,
        )
        self.state.opserve = Host(partial(Service, settings, registry), Authenticator(parse_keys(api_keys), settings))
        self.router.routes[:0] = [RouteIndex(self.router), *routes]
        self.router.default = refuse_unrouted
        add_docs(self)

    def openapi(self) -> dict[str, Any]:
        before = self.openapi_schema
        document = super().openapi()
        if document is not before:
            complete_document(
                document, [each for each in self.routes if isinstance(each, Route) and each.include_in_schema]
            )
        return document


@asynccontextmanager
async def _lifespan(application: Any) -> AsyncIterator[None]:
    host: Host = application.state.opserve
    await host.start()
    try:
        yield
    finally:
        host.stop()


def create_app(
    *, api_keys: str | None = None, plugins: str | Iterable[Plugin] | None = None, **settings: Any
) -> FastAPI:
    """Make an application. Each setting is a flag's name with underscores, and by default its OPSERVE_ variable.

    `api_keys` is written as OPSERVE_API_KEYS is. `plugins` may hold modules, their names or paths, and operators.
    """
    chosen = read_settings(settings)
    plugins = chosen.plugins if plugins is None else plugins
    registry = load_registry(split_names(plugins) if isinstance(plugins, str | None) else plugins)
    return Application(chosen, os.environ.get(KEYS_VARIABLE, "") if api_keys is None else api_keys, registry)
