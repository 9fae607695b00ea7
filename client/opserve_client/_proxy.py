"""Calls through the forward proxy that the environment names. httpx's own transports carry them."""

import asyncio
import os
import ssl
from functools import partial
from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

import httpx

from opserve_client._http import IDLE_SECONDS, MAX_CONNECTIONS, Pieces, address_of, slices_of

_LIMITS = httpx.Limits(max_connections=MAX_CONNECTIONS, keepalive_expiry=IDLE_SECONDS)


def proxy_for(url: httpx.URL) -> str | None:
    host, port = address_of(url)
    if _is_this_machine(host):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{host}:{port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_this_machine(host: str) -> bool:
    try:
        address = ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


class ProxyTransport(httpx.BaseTransport):
    """A pool for each process, since httpx's would share its connections across a fork."""

    def __init__(self, proxy: str, tls: ssl.SSLContext | None) -> None:
        self._new_pool = partial(httpx.HTTPTransport, proxy=proxy, verify=tls or True, limits=_LIMITS)
        self._pools = {os.getpid(): self._new_pool()}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        pool = self._pools.get(os.getpid()) or self._pools.setdefault(os.getpid(), self._new_pool())
        return pool.handle_request(request)

    def close(self) -> None:
        if pool := self._pools.get(os.getpid()):
            pool.close()


class AsyncProxyTransport(httpx.AsyncBaseTransport):
    """A new pool for each event loop, since connections belong to the loop that made them."""

    def __init__(self, proxy: str, tls: ssl.SSLContext | None) -> None:
        self._new_pool = partial(httpx.AsyncHTTPTransport, proxy=proxy, verify=tls or True, limits=_LIMITS)
        self._pool = self._new_pool()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        assert isinstance(request.stream, Pieces)
        # httpx times the sending of each piece as a whole.
        request.stream = Pieces(slices_of(request.stream.pieces))
        return await self._pool_of_this_loop().handle_async_request(request)

    def _pool_of_this_loop(self) -> httpx.AsyncHTTPTransport:
        loop = asyncio.get_running_loop()
        if self._loop not in (None, loop):
            self._pool = self._new_pool()
        self._loop = loop
        return self._pool

    async def aclose(self) -> None:
        await self._pool_of_this_loop().aclose()
