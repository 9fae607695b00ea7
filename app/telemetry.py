"""Prometheus metrics and JSON logs. A request only leaves a note; notes are worked off in batches."""

import logging
import os
import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import orjson
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from app.capacity import Budget
from app.store.backend import Backend
from app.store.cache import Cache

# Where workers keep their metrics for each other to sum. prometheus-client reads it on import.
SHARED_METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_MOST_LOG_BATCHES = 256

# The end time, request id, operation, tenant, status, error code and seconds. None of it is free text.
Note = tuple[float, str, str, str, int, str, float]


class LogWriter(logging.Handler):
    """Writes from a thread, and drops lines rather than let a stuck reader of the log stop the server."""

    def __init__(self) -> None:
        super().__init__()
        self._batches: queue.Queue[str | None] = queue.Queue(_MOST_LOG_BATCHES)
        self._thread = threading.Thread(target=self._drain, name="log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        line = {"time": _timestamp(record.created), "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info and record.exc_info[0]:
            # Without the exception's own text, which may quote a payload.
            line["error"] = "".join([*traceback.format_tb(record.exc_info[2]), record.exc_info[0].__name__])
        self.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE).decode())

    def write(self, lines: str | None) -> None:
        with suppress(queue.Full):
            self._batches.put_nowait(lines)

    def _drain(self) -> None:
        while (lines := self._batches.get()) is not None:
            rest = memoryview(lines.encode())
            with suppress(OSError):
                while rest:
                    # Whole lines within a pipe's atomic size, so that workers' lines never mix.
                    end = bytes(rest[:4096]).rfind(b"\n") + 1 or len(rest)
                    rest = rest[os.write(sys.stderr.fileno(), rest[:end]) :]

    def finish(self) -> None:
        self.write(None)
        self._thread.join(timeout=1)


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


class Telemetry:
    def __init__(self, log_level: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.notes: list[Note] = []
        self._logs_requests = log_level == "info"
        self._log = LogWriter()
        logging.basicConfig(
            level=max(logging.WARNING, logging.getLevelNamesMapping()[log_level.upper()]),
            handlers=[self._log],
            force=True,
        )
        logging.captureWarnings(True)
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

    def flush(self, budget: Budget, blobs: Cache) -> None:
        """Runs on the event loop."""
        notes, self.notes = self.notes, []
        groups: dict[tuple[str, int, str], list[float]] = {}
        for _, _, operation, _, status, code, seconds in notes:
            groups.setdefault((operation, status, code), []).append(seconds)
        for (operation, status, code), durations in groups.items():
            self._requests.labels(operation, status).inc(len(durations))
            if code:
                self._errors.labels(operation, code).inc(len(durations))
            observe = self._latency(operation).observe
            for seconds in durations:
                observe(seconds)
        self._inflight.set(budget.used)
        self._cached.set(blobs.bytes)
        hits, misses = blobs.hits, blobs.misses
        self._hits.inc(max(hits - self._counted_hits, 0))
        self._misses.inc(max(misses - self._counted_misses, 0))
        self._counted_hits, self._counted_misses = hits, misses
        if notes and self._logs_requests:
            self._log.write(_log_lines(notes))

    def render(self) -> bytes:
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

    def close(self) -> None:
        self._log.finish()


def _log_lines(notes: list[Note]) -> str:
    to_wall_clock = time.time() - time.perf_counter()
    lines = []
    millisecond, stamp = 0, ""
    for ended, request_id, operation, tenant, status, code, seconds in notes:
        if int(ended * 1000) != millisecond:
            millisecond, stamp = int(ended * 1000), _timestamp(ended + to_wall_clock)
        lines.append(
            f'{{"time":"{stamp}","level":"info","request_id":"{request_id}","operation":"{operation}",'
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
