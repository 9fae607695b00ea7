"""The only code that differs between the sync and async clients: carrying out steps."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast, overload

import httpx

from opserve_client._exchange import Reply, Steps

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)


class Blocking:
    _transport: httpx.BaseTransport

    def _drive(self, steps: Steps[Result]) -> Result:
        try:
            step = next(steps)
            while True:
                if not isinstance(step, httpx.Request):
                    time.sleep(step)
                    step = next(steps)
                    continue
                try:
                    response = self._transport.handle_request(step)
                    stream = cast(httpx.SyncByteStream, response.stream)
                    try:
                        pieces = list(stream)
                    finally:
                        stream.close()
                except httpx.TransportError as failure:
                    step = steps.throw(failure)
                else:
                    step = steps.send(_reply(response, pieces))
        except StopIteration as stop:
            return cast(Result, stop.value)


class Awaiting:
    _transport: httpx.AsyncBaseTransport

    async def _drive(self, steps: Steps[Result]) -> Result:
        try:
            step = next(steps)
            while True:
                if not isinstance(step, httpx.Request):
                    await asyncio.sleep(step)
                    step = next(steps)
                    continue
                try:
                    response = await self._transport.handle_async_request(step)
                    stream = cast(httpx.AsyncByteStream, response.stream)
                    try:
                        pieces = [piece async for piece in stream]
                    finally:
                        await stream.aclose()
                except httpx.TransportError as failure:
                    step = steps.throw(failure)
                else:
                    step = steps.send(_reply(response, pieces))
        except StopIteration as stop:
            return cast(Result, stop.value)


def _reply(response: httpx.Response, pieces: list[bytes]) -> Reply:
    return Reply(response, memoryview(pieces[0] if len(pieces) == 1 else bytearray().join(pieces)))


class Operation(Protocol[Parameters, Result_co]):
    """Tells type checkers that a method gives its result on a sync class, and a coroutine on an async one."""

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(self, instance: Blocking, owner: type, /) -> Callable[Parameters, Result_co]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type, /) -> Callable[Parameters, Coroutine[Any, Any, Result_co]]: ...


def operation(steps: Callable[Concatenate[Any, Parameters], Steps[Result]]) -> Operation[Parameters, Result]:
    @wraps(steps)
    def method(self: Any, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        return self._drive(steps(self, *args, **kwargs))

    return cast("Operation[Parameters, Result]", method)
