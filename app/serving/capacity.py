"""What requests share: a budget of memory, and threads for work that must leave the event loop."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar, cast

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
# A turn of the event loop sends a reply, the next reads the caller's new request, and the third starts it.
_TURNS_TO_ARRIVE = 3
_LONGEST_GATHERING_SECONDS = 0.003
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


class Batched(NamedTuple):
    """Work for the write lane that is done in one call with whatever else is waiting under the same key."""

    key: Hashable
    item: Any
    # Given the items that wait, it deals with one or more from the start, and says how many.
    run: Callable[[list[Any]], int]


class _Waiter(NamedTuple):
    batched: Batched
    since: float
    done: asyncio.Future[None]


# A request's work. It starts on the event loop, and yields the lane that it needs before it waits or takes long.
# After yielding something batched, it goes on in the event loop once that has been dealt with.
Job = Generator[Lane | Batched, None, Result]


def finish(job: Job[Result], asked: list[Lane | Batched] | None = None) -> Result:
    """Run a job to its end in this thread, whatever lanes it asks for."""
    try:
        while True:
            wanted = next(job)
            if asked is not None:
                asked.append(wanted)
    except StopIteration as stop:
        return cast(Result, stop.value)


class Lanes:
    def __init__(self) -> None:
        self._threads = {lane: max(os.cpu_count() or 1, 2) if lane is Lane.COMPUTE else _STORE_THREADS for lane in Lane}
        self._pools = {lane: ThreadPoolExecutor(count, lane.name.lower()) for lane, count in self._threads.items()}
        self._pending = dict.fromkeys(Lane, 0)
        # Each with the task that serves it, which the event loop holds only weakly.
        self._queues: dict[Hashable, tuple[list[_Waiter], asyncio.Task[None]]] = {}

    async def resume(self, job: Job[Result], wanted: Lane | Batched) -> Result:
        """Take over a job that has asked for something."""
        loop, may_have_written = asyncio.get_running_loop(), False
        while True:
            lane = wanted if isinstance(wanted, Lane) else Lane.WRITE
            # `overloaded` tells the caller that nothing has changed.
            patient = may_have_written and isinstance(wanted, Lane)
            self._pending[lane] += 1
            try:
                if self._pending[lane] > self._threads[lane] + _MOST_WAITING and not patient:
                    raise _overloaded()
                if isinstance(wanted, Lane):
                    deadline = math.inf if patient else time.monotonic() + _LONGEST_WAIT_SECONDS
                    outcome = await loop.run_in_executor(self._pools[lane], _advance, job, lane, deadline)
                else:
                    await self._join(loop, wanted)
                    may_have_written = True
                    outcome = _advance(job, 0, math.inf)
            except Overloaded:
                job.close()
                raise
            finally:
                self._pending[lane] -= 1
            if not isinstance(outcome, Lane | Batched):
                return outcome
            wanted = outcome

    def _join(self, loop: asyncio.AbstractEventLoop, batched: Batched) -> asyncio.Future[None]:
        key, now = (loop, batched.key), time.monotonic()
        if key not in self._queues:
            self._queues[key] = [], loop.create_task(self._serve(loop, key))
        queue, _ = self._queues[key]
        if queue and now > queue[0].since + _LONGEST_WAIT_SECONDS:
            raise _overloaded()
        queue.append(_Waiter(batched, now, loop.create_future()))
        return queue[-1].done

    async def _serve(self, loop: asyncio.AbstractEventLoop, key: Hashable) -> None:
        """One batch at a time, so that whatever arrives during one is in the next."""
        queue, _ = self._queues[key]
        try:
            while queue:
                items = [waiter.batched.item for waiter in queue]
                count = await loop.run_in_executor(self._pools[Lane.WRITE], queue[0].batched.run, items)
                for waiter in queue[:count]:
                    if not waiter.done.cancelled():
                        waiter.done.set_result(None)
                del queue[:count]
                if count > 1 or queue:
                    await _gather(queue)
        except Exception as error:
            for waiter in queue:
                if not waiter.done.done():
                    waiter.done.set_exception(error)
        finally:
            del self._queues[key]

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown()


async def _gather(queue: list[_Waiter]) -> None:
    """Let the event loop send a batch's replies and take in the requests that follow them, but never leave it idle."""
    deadline, quiet_turns = time.monotonic() + _LONGEST_GATHERING_SECONDS, 0
    while quiet_turns < _TURNS_TO_ARRIVE and time.monotonic() < deadline:
        before = len(queue)
        await asyncio.sleep(0)
        quiet_turns = quiet_turns + 1 if len(queue) == before else 0


def _advance(job: Job[Result], lane: int, deadline: float) -> Result | Lane | Batched:
    """Go on for as long as this lane will do. The event loop counts as lane 0."""
    if time.monotonic() > deadline:
        raise _overloaded()
    try:
        while isinstance(wanted := next(job), Lane) and wanted <= lane:
            pass
    except StopIteration as stop:
        return cast(Result, stop.value)
    return wanted


def _overloaded() -> Overloaded:
    return Overloaded("The server has too many requests waiting; try again.")
