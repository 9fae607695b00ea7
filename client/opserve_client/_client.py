"""The public classes: each joins the operations to a driver."""

import ssl
from collections.abc import Callable, Mapping
from typing import Generic, Self, TypeVar

import httpx

from opserve_client._async_transport import AsyncTransport
from opserve_client._drivers import Awaiting, Blocking
from opserve_client._exchange import Endpoint
from opserve_client._operations import ClientOperations, SessionOperations
from opserve_client._proxy import AsyncProxyTransport, ProxyTransport, proxy_for
from opserve_client._transport import Transport

AnyTransport = TypeVar("AnyTransport")


class Session(SessionOperations, Blocking):
    """A session's blobs and pipelines, and calls that use them."""


class AsyncSession(SessionOperations, Awaiting):
    """A Session whose calls are awaited."""


class _BaseClient(ClientOperations, Generic[AnyTransport]):
    _new_transport: Callable[[ssl.SSLContext | None], AnyTransport]
    _new_proxy_transport: Callable[[str, ssl.SSLContext | None], AnyTransport]

    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        timeout: float | httpx.Timeout | None = 60,
        *,
        retries: int = 3,
        headers: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
        transport: AnyTransport | None = None,
    ) -> None:
        """
        `timeout` is the longest silence, in seconds, while connecting, sending or receiving.
        `tls` replaces httpx's default context for an https URL.
        `transport` replaces the built-in one, and its use of the proxy variables, with any of httpx's.
        """
        self._endpoint = Endpoint(url, api_key, timeout, retries, headers or {})
        secure = self._endpoint.url.scheme == "https"
        if tls and (transport or not secure):
            raise ValueError("tls needs an https URL and the built-in transport.")
        self._transport = transport or self._built_in_transport((tls or httpx.create_ssl_context()) if secure else None)

    def _built_in_transport(self, tls: ssl.SSLContext | None) -> AnyTransport:
        url = self._endpoint.url
        proxy = proxy_for(url)
        if proxy is None:
            return self._new_transport(tls)
        try:
            return self._new_proxy_transport(proxy, tls)
        except (ValueError, ImportError, httpx.InvalidURL):
            # httpx's message may quote the proxy's password.
            raise ValueError(
                f"{url.scheme.upper()}_PROXY or ALL_PROXY must be an http:// or https:// URL, or "
                f"socks5:// with httpx[socks] installed. To connect directly, add {url.host} to NO_PROXY."
            ) from None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self._endpoint.url}>"


class Client(_BaseClient[httpx.BaseTransport], Blocking):
    """A connection pool for one server. Threads may share it."""

    _new_transport = Transport
    _new_proxy_transport = ProxyTransport

    def session(self, name: str) -> Session:
        """A handle on a session. This sends nothing; the first write creates the session."""
        return Session(self._endpoint, self._transport, name)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(_BaseClient[httpx.AsyncBaseTransport], Awaiting):
    """A Client for asyncio, whose calls are awaited."""

    _new_transport = AsyncTransport
    _new_proxy_transport = AsyncProxyTransport

    def session(self, name: str) -> AsyncSession:
        """A handle on a session. This sends nothing; the first write creates the session."""
        return AsyncSession(self._endpoint, self._transport, name)

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
