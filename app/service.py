"""One worker's long-lived parts, put together from the settings."""

from app.auth import Guard, Identity
from app.calls import Runner
from app.capacity import Budget, Lanes
from app.settings import Settings
from app.store.backend import Backend
from app.store.connect import connect
from app.store.housekeeping import Housekeeper
from app.store.keeper import SessionKeeper
from app.store.store import Store
from app.telemetry import Telemetry, TimedBackend


def open_backend(settings: Settings) -> Backend:
    return connect(
        settings.store_url,
        settings.store_timeout,
        allow_volatile=settings.allow_volatile_store,
        replicated=settings.replicated_store,
    )


class Service:
    def __init__(self, settings: Settings, identities: dict[bytes, Identity]) -> None:
        self.settings = settings
        self.limits = settings.limits
        self.guard = Guard(identities, settings.allowed_hosts)
        self.telemetry = Telemetry(settings.log_level)
        self.budget = Budget(settings.max_inflight_bytes or settings.memory_share)
        self.lanes = Lanes()
        self.store = Store(
            TimedBackend(open_backend(settings), self.telemetry.store_latency),
            cache_bytes=settings.cache_bytes or settings.memory_share,
            max_blob_bytes=min(settings.max_blob_bytes, settings.max_body_bytes),
            tenant_quota=settings.max_tenant_bytes,
        )
        self.runner = Runner(self.store, self.limits)
        self._housekeeper = Housekeeper(self.store, settings.sweep_seconds)
        self._housekeeper.start()
        self.keeper = SessionKeeper(self.store.backend)
        self.keeper.start()

    def flush_telemetry(self) -> None:
        self.telemetry.flush(self.budget, self.store.cache)

    def close(self) -> None:
        self.lanes.close()
        self._housekeeper.stop()
        self.keeper.stop()
        self.store.backend.close()
        self.flush_telemetry()
        self.telemetry.close()
