"""What an application's routes find in its state."""

import asyncio
import threading
from collections.abc import Callable
from typing import cast

from starlette.types import Scope

from app.http.auth import Authenticator
from app.serving.service import Service


class Host:
    """A mounted application gets no lifespan events, so the first request starts the service if nothing else has."""

    def __init__(self, make_service: Callable[[], Service], authenticator: Authenticator) -> None:
        self.authenticator = authenticator
        self.service: Service | None = None
        self._make_service = make_service
        self._starting = threading.Lock()

    async def start(self) -> Service:
        return await asyncio.to_thread(self._start)

    def _start(self) -> Service:
        with self._starting:
            self.service = self.service or self._make_service()
            return self.service

    def stop(self) -> None:
        service, self.service = self.service, None
        if service:
            service.close()


def host_of(scope: Scope) -> Host:
    try:
        return cast(Host, scope["app"].state["opserve"])
    except KeyError:
        raise RuntimeError("Mount the opserve application; its routes do not work in another router.") from None
