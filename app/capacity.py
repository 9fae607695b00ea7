"""What requests share: a budget of memory, and threads for work that must leave the event loop."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from app.errors import Overloaded
from ops.errors import TooLarge

Result = TypeVar("Result")

_MOST_WAITING = 1024
_LONGEST_WAIT_SECONDS = 5.0
# Threads that use the store mostly wait, so there are more of them than cores.
_STORE_THREADS = 32


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._lock = threading.Lock()

    def take(self, size: int, already_held: int) -> None:
        if already_held + size > self.limit:
            rule = f"Requests in flight share {self.limit} bytes (--max-inflight-bytes)"
            raise TooLarge(f"{rule}; this one alone needs {already_held + size}.")
        with self._lock:
            if self.used + size > self.limit:
                raise Overloaded("The server has no memory to spare for this request; try again.")
            self.used += size

    def give_back(self, size: int) -> None:
        with self._lock:
            self.used -= size


class Lane:
    """A pool of threads with a bounded queue. Used from the event loop only."""

    def __init__(self, name: str, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, name)
        self._most = threads + _MOST_WAITING
        self._pending = 0

    async def run(self, work: Callable[..., Result], *arguments: object) -> Result:
        if self._pending >= self._most:
            raise _overloaded()
        self._pending += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._pool, _unless_stale, time.monotonic(), work, arguments)
        finally:
            self._pending -= 1

    def close(self) -> None:
        self._pool.shutdown()


def _unless_stale(queued_at: float, work: Callable[..., Result], arguments: tuple[object, ...]) -> Result:
    if time.monotonic() > queued_at + _LONGEST_WAIT_SECONDS:
        raise _overloaded()
    return work(*arguments)


def _overloaded() -> Overloaded:
    return Overloaded("The server has too many requests waiting; try again.")


class Lanes:
    """Apart, so that a silent store stops no stateless work, and queued writers stop no reader."""

    def __init__(self) -> None:
        self.compute = Lane("compute", max(os.cpu_count() or 1, 2))
        self.read = Lane("read", _STORE_THREADS)
        self.write = Lane("write", _STORE_THREADS)

    def close(self) -> None:
        for lane in (self.compute, self.read, self.write):
            lane.close()
