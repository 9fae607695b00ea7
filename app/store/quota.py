"""A limit on the bytes that one tenant stores, across its sessions and on every replica."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from app.errors import Damaged, StoreFull
from app.store import layout, sessions
from app.store.backends.backend import Backend
from app.store.layout import USAGE
from app.store.leases import WriteLeases


class Quota:
    """The stored figure is an upper bound: growth adds to it, and a recount precedes any refusal."""

    def __init__(self, backend: Backend, leases: WriteLeases, limit: int | None) -> None:
        self._backend, self._leases, self._limit = backend, leases, limit
        # The figure may date from before a time without any limit, so each process counts once.
        self._counted: set[str] = set()

    @contextmanager
    def admit(self, session_key: str, growth: int) -> Iterator[None]:
        """Surround a commit. Under a limit, a tenant's growing commits take turns."""
        if self._limit is None or growth <= 0:
            yield
            return
        tenant = sessions.tenant_prefix(session_key)
        with self._leases.take(tenant):
            (stored,) = self._backend.get(tenant, [USAGE])
            usage = self._limit
            with suppress(Damaged):
                usage = layout.decode(stored, int) if stored and tenant in self._counted else usage
            if usage + growth > self._limit:
                usage = self._count(tenant)
            if usage + growth > self._limit:
                detail = f"A tenant may store {self._limit} bytes; this write would make it {usage + growth}."
                raise StoreFull(detail, code="quota_exceeded")
            self._backend.swap(tenant, {}, {USAGE: layout.encode(usage + growth)}, durable=False)
            self._counted.add(tenant)
            yield

    def _count(self, tenant: str) -> int:
        return sum(
            head.content_bytes
            for session_key, _ in sessions.list_sessions(self._backend, tenant)
            for head in sessions.all_heads(self._backend, session_key).values()
        )
