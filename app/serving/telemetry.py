"""Metrics and the request log. Requests queue their figures, which are recorded in batches."""

import itertools
import os
import re
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from app.serving.capacity import Budget
from app.serving.logs import LogWriter, timestamp
from app.store.backends.backend import Backend
from app.store.cache import Cache

# Where workers keep their metrics for each other to sum. prometheus-client reads it on import.
SHARED_METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_FLUSH_SECONDS = 0.05
_REQUEST_ID = re.compile(rb"[\w.:/+=@-]{1,128}")

# The end time, request id, operation, tenant, status, error code and seconds. None of it is free text.
Answered = tuple[float, bytes, str, str, int, str, float]


class Telemetry:
    def __init__(self, budget: Budget, blobs: Cache, *, log_requests: bool) -> None:
        self._budget, self._blobs = budget, blobs
        self._queued: deque[Answered] = deque()
        self.record = self._queued.append
        self._log = LogWriter() if log_requests else None
        self._id_prefix, self._id_numbers = secrets.token_hex(6).encode(), itertools.count(1)
        self._flushing, self._stopping = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="telemetry", daemon=True)
        registry = self._registry = CollectorRegistry()
        self._requests = Counter("opserve_requests", "Requests answered.", ["operation", "status"], registry=registry)
        self._errors = Counter("opserve_errors", "Requests refused.", ["operation", "code"], registry=registry)
        latency = Histogram(
            "opserve_request_seconds", "Time to answer.", ["operation"], buckets=_BUCKETS, registry=registry
        )
        self._latency = cache(latency.labels)
        self.store_latency = Histogram(
            "opserve_store_seconds", "Time of each store round trip.", ["call"], buckets=_BUCKETS, registry=registry
        )
        self._hits = Counter("opserve_cache_hits", "Blobs found current in the cache.", registry=registry)
        self._misses = Counter("opserve_cache_misses", "Blobs loaded or brought up to date.", registry=registry)
        self._inflight, self._cached = (
            Gauge(name, description, registry=registry, multiprocess_mode="livesum")
            for name, description in (
                ("opserve_inflight_bytes", "Memory held by requests in flight."),
                ("opserve_cache_bytes", "Memory held by cached blobs."),
            )
        )
        self._counted_hits = self._counted_misses = 0

    def request_id(self, given: bytes | None) -> bytes:
        return given if given and _REQUEST_ID.fullmatch(given) else b"%b-%x" % (self._id_prefix, next(self._id_numbers))

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self.flush()
        if self._log:
            self._log.close()

    def _run(self) -> None:
        while not self._stopping.wait(_FLUSH_SECONDS):
            self.flush()

    def flush(self) -> None:
        with self._flushing:
            self._count([self._queued.popleft() for _ in range(len(self._queued))])

    def _count(self, answered: list[Answered]) -> None:
        groups: dict[tuple[str, int, str], list[float]] = {}
        for _, _, operation, _, status, code, seconds in answered:
            groups.setdefault((operation, status, code), []).append(seconds)
        for (operation, status, code), durations in groups.items():
            self._requests.labels(operation, status).inc(len(durations))
            if code:
                self._errors.labels(operation, code).inc(len(durations))
            observe = self._latency(operation).observe
            for seconds in durations:
                observe(seconds)
        self._inflight.set(self._budget.used)
        self._cached.set(self._blobs.bytes)
        hits, misses = self._blobs.hits, self._blobs.misses
        self._hits.inc(max(hits - self._counted_hits, 0))
        self._misses.inc(max(misses - self._counted_misses, 0))
        self._counted_hits, self._counted_misses = hits, misses
        if answered and self._log:
            self._log.write(_log_lines(answered))

    def render(self) -> bytes:
        self.flush()
        shared = os.environ.get(SHARED_METRICS_VARIABLE)
        if not shared:
            return generate_latest(self._registry)
        for path in Path(shared).glob("gauge_livesum_*.db"):
            pid = int(path.stem.rpartition("_")[2])
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                mark_process_dead(pid)  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


def _log_lines(answered: list[Answered]) -> str:
    to_wall_clock = time.time() - time.perf_counter()
    lines = []
    millisecond, stamp = 0, ""
    for ended, request_id, operation, tenant, status, code, seconds in answered:
        if int(ended * 1000) != millisecond:
            millisecond, stamp = int(ended * 1000), timestamp(ended + to_wall_clock)
        lines.append(
            f'{{"time":"{stamp}","level":"info","request_id":"{request_id.decode()}","operation":"{operation}",'
            f'"tenant":"{tenant}","status":{status},"code":"{code}","microseconds":{int(seconds * 1e6)}}}\n'
        )
    return "".join(lines)


class TimedBackend:
    """A backend whose round trips are measured."""

    def __init__(self, backend: Backend, latency: Histogram) -> None:
        self.local, self.description = backend.local, backend.description
        self.ping, self.reclaim, self.close = backend.ping, backend.reclaim, backend.close
        self.get = _timed(backend.get, latency.labels("get"))
        self.scan = _timed(backend.scan, latency.labels("scan"))
        self.swap = _timed(backend.swap, latency.labels("swap"))


def _timed(call: Callable[..., Any], latency: Histogram) -> Callable[..., Any]:
    def timed(*arguments: Any, **options: Any) -> Any:
        started = time.perf_counter()
        try:
            return call(*arguments, **options)
        finally:
            latency.observe(time.perf_counter() - started)

    return timed
