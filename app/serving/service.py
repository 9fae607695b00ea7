"""One worker's long-lived parts, put together from the settings."""

from app.serving.calls import Runner
from app.serving.capacity import Budget, Lanes
from app.serving.telemetry import Telemetry, TimedBackend
from app.settings import Settings
from app.store.backends.backend import Backend
from app.store.backends.connect import connect
from app.store.cache import Cache
from app.store.housekeeping import Housekeeper
from app.store.keeper import SessionKeeper
from app.store.store import Store
from ops.declare.registry import Registry
from ops.kernels.jit import warm_kernels

# What a request may read, in times the largest value.
_MOST_PASSES = 32


def open_backend(settings: Settings) -> Backend:
    return connect(
        settings.store_url,
        settings.store_timeout,
        allow_volatile=settings.allow_volatile_store,
        replicated=settings.replicated_store,
    )


class Service:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        warm_kernels()
        backend = open_backend(settings)
        self.settings, self.registry, self.limits = settings, registry, settings.limits
        self.budget = Budget(
            settings.max_inflight_bytes or settings.memory_share, _MOST_PASSES * settings.largest_value_bytes
        )
        self.lanes = Lanes()
        cache = Cache(settings.cache_bytes or settings.memory_share)
        self.telemetry = Telemetry(self.budget, cache, log_requests=settings.log_level == "info")
        self.store = Store(
            TimedBackend(backend, self.telemetry.store_latency),
            cache,
            max_blob_bytes=min(settings.max_blob_bytes, settings.max_body_bytes),
            tenant_quota=settings.max_tenant_bytes,
        )
        self.runner = Runner(self.store, registry, self.limits)
        self.keeper = SessionKeeper(self.store.backend)
        self._housekeeper = Housekeeper(self.store, settings.sweep_seconds)
        for part in (self.telemetry, self.keeper, self._housekeeper):
            part.start()

    def close(self) -> None:
        self.lanes.close()
        self._housekeeper.stop()
        self.keeper.stop()
        self.store.backend.close()
        self.telemetry.stop()
