"""A request in flight is use of its session, however long its upload, its work or its reply takes."""

import threading

from app.store import sessions
from app.store.backends.backend import Backend, best_effort
from app.store.layout import SESSION

_TICK_SECONDS = 0.04


class SessionKeeper:
    """Renews the TTLs under slow requests. A quick one renews its own, in its transaction."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # From each request in flight to its session's key.
        self.in_flight: dict[object, str] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="session-keeper", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        before: dict[object, str] = {}
        while not self._stopping.wait(_TICK_SECONDS):
            now = self.in_flight.copy()
            for session_key in {now[request] for request in now.keys() & before.keys()}:
                with best_effort:
                    sessions.renew(self._backend, session_key, self._backend.get(session_key, [SESSION])[0])
            before = now
