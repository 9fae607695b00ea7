"""Lines of JSON on standard error."""

import logging
import os
import queue
import sys
import threading
import traceback
from contextlib import suppress
from datetime import UTC, datetime

import orjson

_MOST_BATCHES = 256


class LogWriter(logging.Handler):
    """Writes from a thread, and drops lines rather than let a stuck reader of the log stop the server."""

    def __init__(self) -> None:
        super().__init__()
        self._batches: queue.Queue[str | None] = queue.Queue(_MOST_BATCHES)
        self._thread = threading.Thread(target=self._drain, name="log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        line = {"time": timestamp(record.created), "level": record.levelname.lower(), "message": record.getMessage()}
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

    def close(self) -> None:
        self.write(None)
        self._thread.join(timeout=1)
        super().close()


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def log_as_json(level: str) -> None:
    """For the whole process."""
    threshold = max(logging.WARNING, logging.getLevelNamesMapping()[level.upper()])
    logging.basicConfig(level=threshold, handlers=[LogWriter()], force=True)
    logging.captureWarnings(True)
