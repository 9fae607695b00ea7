"""The primitives that a store is built on: namespaces of ordered keys, with compare-and-set."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol

from app.errors import StartupError, StoreFull, Unavailable

FORMAT_VERSION = 2
_OLDEST_FORMAT = 1
# After a timeout, calls fail at once for this long, so that no queue builds up.
REST_SECONDS = 0.5
_PAGE = 512

# None stands for an absent key. A value has at least eight bytes.
Entries = Mapping[str, bytes | None]
# For writes whose failure must not fail the request: it may have committed, and housekeeping makes up for them.
best_effort = suppress(Unavailable, StoreFull)


class OutcomeUnknown(Unavailable):
    """A write was sent, and the store may or may not have it."""


class Backend(Protocol):
    """Every call is atomic within its namespace, and safe from any thread."""

    # Whether a small read is quick enough for the event loop.
    local: bool
    # Where the data is, without any password.
    description: str

    def get(self, namespace: str, keys: Sequence[str]) -> list[bytes | None]: ...

    def scan(self, namespace: str, start: str, stop: str, limit: int) -> list[str]:
        """List keys from `start` up to but not including `stop`, in order."""

    def swap(
        self, namespace: str, expect: Entries, changes: Entries, *, durable: bool = True, grows: bool = True
    ) -> bool:
        """Make the changes if every expected value is still there.

        A write that is not `durable` may be lost in a power cut, until a durable one follows it.
        One that does not make the store `grow` is let through when the store is full.
        """

    def ping(self) -> None: ...

    def reclaim(self) -> None:
        """Give freed space back to the system."""

    def close(self) -> None: ...


@contextmanager
def committing() -> Iterator[None]:
    """Surround the one write that decides a request. Losing any other leaves nothing changed."""
    try:
        yield
    except OutcomeUnknown:
        detail = "The store went away during the commit, so the change may or may not have happened."
        raise Unavailable(detail, code="commit_unknown") from None


def out_of_memory_in_commit() -> Unavailable:
    detail = "The server ran out of memory, and the change may or may not have happened."
    return Unavailable(detail, code="commit_unknown")


def check_format(found: int, description: str) -> None:
    if not _OLDEST_FORMAT <= found <= FORMAT_VERSION:
        known = f"formats {_OLDEST_FORMAT} to {FORMAT_VERSION}"
        raise StartupError(f"{description} has store format {found}, and this opserve reads {known}; upgrade opserve")


def prefix_range(prefix: str) -> tuple[str, str]:
    return prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)


def scan_all(backend: Backend, namespace: str, start: str, stop: str) -> Iterator[str]:
    while True:
        keys = backend.scan(namespace, start, stop, _PAGE)
        yield from keys
        if len(keys) < _PAGE:
            return
        start = after(keys[-1])


def after(key: str) -> str:
    """The next possible key: no key holds a control character."""
    return key + "\x01"
