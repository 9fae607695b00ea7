"""Reading and working on batches on all cores, with only a few in memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_order(
    streams: Iterable[Iterator[Item]], work: Callable[[Item], Result], threads: int | None
) -> Iterator[Result]:
    """The results for the first stream's items, then those for the next. Several streams are read at once."""
    threads, waiting = threads or len(os.sched_getaffinity(0)), iter(streams)
    pool = ThreadPoolExecutor(threads, "opserve")

    def ask(stream: Iterator[Item]) -> tuple[Iterator[Item], Future[Item | None]]:
        return stream, pool.submit(lambda: next(stream, None))

    reading = deque(map(ask, islice(waiting, threads)))
    working: deque[Future[Result]] = deque()
    try:
        while reading:
            stream, asked = reading.popleft()
            if asked.exception():
                # An earlier item's fault comes first, however many threads there are.
                yield from (each.result() for each in working)
            if (item := asked.result()) is None:
                reading.extend(map(ask, islice(waiting, 1)))
                continue
            reading.appendleft(ask(stream))
            working.append(pool.submit(work, item))
            del item, asked
            while len(working) > threads:
                yield working.popleft().result()
        while working:
            yield working.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
