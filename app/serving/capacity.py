"""What requests share: a budget of memory, and threads for work that must leave the event loop."""

import asyncio
import os
import threading
import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from typing import TypeVar, cast

from app.errors import Overloaded
from ops.errors import TooLarge
from ops.pipeline.account import Meter

Result = TypeVar("Result")

# Reading and writing this much takes a millisecond or two. More leaves the event loop.
EVENT_LOOP_BYTES = 1 << 22
# Up to this much is not counted against the budget, so that large requests never crowd out tiny ones.
_FREE_BYTES = 1 << 17
_MOST_WAITING = 1024
_LONGEST_WAIT_SECONDS = 5.0
# Threads that use the store mostly wait, so there are more of them than cores.
_STORE_THREADS = 32


class Budget:
    def __init__(self, limit: int, most_work: int) -> None:
        self.limit, self.most_work = limit, most_work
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


class Claim(Meter):
    """One request's part of the budget."""

    _needed = _held = 0
    _checkpoint: int | None = None

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def check_work(self, size: int) -> None:
        # Nothing can stop a kernel once it runs, and pooling can read far more than it is given.
        if size > self._budget.most_work:
            raise TooLarge(f"One request may read {self._budget.most_work} bytes in all; this one would read {size}.")

    def reserve(self, size: int) -> None:
        self._needed += size
        if self._needed > _FREE_BYTES and self._needed > self._held:
            self._budget.take(self._needed - self._held, self._held)
            self._held = self._needed

    def start_attempt(self) -> None:
        """What an earlier attempt reserved is free for this one."""
        if self._checkpoint is None:
            self._checkpoint = self._needed
        self._needed = self._checkpoint

    def release(self) -> None:
        if self._held:
            self._budget.give_back(self._held)
            self._held = 0


class Lane(IntEnum):
    """Pools of threads, apart so that a silent store stops no stateless work, and queued writers stop no reader.

    Each also does the work of those before it.
    """

    COMPUTE = 1
    READ = 2
    WRITE = 3


# A request's work. It starts on the event loop, and yields the lane that it needs before it waits or takes long.
Job = Generator[Lane, None, Result]


def finish(job: Job[Result]) -> Result:
    """Run a job to its end in this thread."""
    try:
        while True:
            next(job)
    except StopIteration as stop:
        return cast(Result, stop.value)


class Lanes:
    def __init__(self) -> None:
        self._threads = {lane: max(os.cpu_count() or 1, 2) if lane is Lane.COMPUTE else _STORE_THREADS for lane in Lane}
        self._pools = {lane: ThreadPoolExecutor(count, lane.name.lower()) for lane, count in self._threads.items()}
        self._pending = dict.fromkeys(Lane, 0)

    async def resume(self, job: Job[Result], lane: Lane) -> Result:
        """Take over a job that has asked for a lane."""
        loop = asyncio.get_running_loop()
        while True:
            if self._pending[lane] >= self._threads[lane] + _MOST_WAITING:
                job.close()
                raise _overloaded()
            self._pending[lane] += 1
            try:
                outcome = await loop.run_in_executor(self._pools[lane], _advance, job, lane, time.monotonic())
            finally:
                self._pending[lane] -= 1
            if not isinstance(outcome, Lane):
                return outcome
            lane = outcome

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown()


def _advance(job: Job[Result], lane: Lane, queued_at: float) -> Result | Lane:
    if time.monotonic() > queued_at + _LONGEST_WAIT_SECONDS:
        job.close()
        raise _overloaded()
    try:
        while (wanted := next(job)) <= lane:
            pass
    except StopIteration as stop:
        return cast(Result, stop.value)
    return wanted


def _overloaded() -> Overloaded:
    return Overloaded("The server has too many requests waiting; try again.")
