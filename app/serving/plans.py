"""The plans of pipelines, kept from one call to the next."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, cast
from weakref import WeakValueDictionary

import msgspec

from app.store.layout import BLOBS, PIPELINES
from app.store.store import Store
from app.store.view import Access, View
from ops.declare.registry import Registry
from ops.pipeline.plan import Plan
from ops.values.operands import BlobRef
from schemas.forms.pipelines import read_pipeline
from schemas.reading import Limits

_KEPT_PLANS, _LARGEST_KEPT_BYTES = 16, 16384


@dataclass(frozen=True)
class StoredPlan:
    key: str
    version: str
    plan: Plan

    @cached_property
    def reading(self) -> tuple[str, ...]:
        return keys_read(self.plan.blobs.values(), self)


def keys_read(references: Iterable[BlobRef], stored: StoredPlan | None = None) -> tuple[str, ...]:
    return tuple(dict.fromkeys([BLOBS + reference.name for reference in references] + ([stored.key] if stored else [])))


class Plans:
    def __init__(self, store: Store, registry: Registry, limits: Limits) -> None:
        self._store, self._registry, self._limits = store, registry, limits
        # Each stored pipeline as last seen, for as long as the cache holds it. It says which blobs to read.
        self._plans: WeakValueDictionary[tuple[str, str], StoredPlan] = WeakValueDictionary()
        self._recent_plan = lru_cache(_KEPT_PLANS)(lambda packed: self._read_plan(msgspec.msgpack.decode(packed)))

    def ad_hoc(self, definition: object) -> Plan:
        """Callers send the same ad hoc pipeline again and again, so small ones keep their compiled plans."""
        try:
            packed = msgspec.msgpack.encode(definition)
        except (TypeError, ValueError, OverflowError):
            # It holds a scanned array, or something that reading it will refuse.
            packed = b""
        return self._recent_plan(packed) if 0 < len(packed) <= _LARGEST_KEPT_BYTES else self._read_plan(definition)

    def _read_plan(self, definition: object) -> Plan:
        return read_pipeline(definition, "pipeline", self._registry, self._limits)

    def last_seen(self, session_key: str, name: str) -> StoredPlan | None:
        """It may have been replaced since."""
        return self._plans.get((session_key, name))

    def stored(self, session_key: str, name: str) -> StoredPlan:
        key = PIPELINES + name

        def read(view: View) -> StoredPlan:
            def work_out(definition: Any) -> StoredPlan:
                plan = read_pipeline(msgspec.msgpack.decode(definition.data), "", self._registry, self._limits)
                return StoredPlan(key, version, plan)

            version = view.head(key).version
            return cast(StoredPlan, view.derive(key, work_out))

        stored = self._plans[session_key, name] = self._store.run(session_key, Access(read=(key,)), read)
        return stored
