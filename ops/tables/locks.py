"""Kernels release the GIL, so a table that changes needs a lock."""

import threading


class SharedLock:
    """Many readers or one writer. All pass one gate, so neither kind starves the other."""

    def __init__(self) -> None:
        self._gate = threading.Lock()
        self._count_lock = threading.Lock()
        self._no_readers = threading.Condition(self._count_lock)
        self._readers = 0
        self._writer_waits = False

    def acquire_shared(self, *, wait: bool) -> bool:
        if not self._gate.acquire(wait):
            return False
        self.downgrade()
        return True

    def release_shared(self) -> None:
        with self._count_lock:
            self._readers -= 1
            if self._writer_waits and not self._readers:
                self._no_readers.notify()

    def acquire_exclusive(self) -> None:
        self._gate.acquire()
        with self._count_lock:
            self._writer_waits = True
            self._no_readers.wait_for(lambda: not self._readers)
            self._writer_waits = False

    def release_exclusive(self) -> None:
        self._gate.release()

    def downgrade(self) -> None:
        with self._count_lock:
            self._readers += 1
        self._gate.release()
