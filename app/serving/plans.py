"""The plans of pipelines, kept from one call to the next."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from typing import Any, cast
from weakref import WeakValueDictionary

import msgspec

from app.serving.history import History, definition_of
from app.store.deployments import keys_of
from app.store.layout import BLOBS, Head
from app.store.store import Store
from app.store.view import Access, View
from ops.declare.registry import Registry
from ops.pipeline.plan import Plan
from ops.tables.keytable import KeyTable
from ops.values.operands import BlobRef, spec_of
from schemas.documents.replies import PipelineUsed
from schemas.forms.pipelines import read_pipeline
from schemas.reading import Limits

_KEPT_PLANS, _LARGEST_KEPT_BYTES = 16, 16384
# About what these take as Python objects, with their compiled forms.
_STEP_BYTES, _UNTYPED_ELEMENT_BYTES, _ARGUMENT_GROWTH = 4096, 64, 8


@dataclass(frozen=True)
class StoredPlan:
    """A deployment, and the key that it was found under."""

    key: str
    version: str
    plan: Plan
    # For replies.
    described: PipelineUsed

    @cached_property
    def reading(self) -> tuple[str, ...]:
        return keys_read(self.plan.blobs.values(), self)


@dataclass(frozen=True)
class Built:
    """What the cache holds of a deployment. It stays there while the deployment moves from key to key."""

    plan: Plan
    digest: str
    _by_key: dict[str, StoredPlan] = field(default_factory=dict)

    def at(self, key: str, version: str) -> StoredPlan:
        described = PipelineUsed(version=version, digest=self.digest)
        return self._by_key.setdefault(key, StoredPlan(key, version, self.plan, described))

    @cached_property
    def memory_bytes(self) -> int:
        literals = {id(literal): literal for literal in self.plan.literals.values()}
        steps = (_STEP_BYTES + _ARGUMENT_GROWTH * len(repr(step.args)) for step in self.plan.steps)
        return sum(steps) + sum(map(_literal_bytes, literals.values()))


def _literal_bytes(literal: Any) -> int:
    if isinstance(literal, KeyTable):
        return literal.memory_bytes
    spec = spec_of(literal)
    return (
        _UNTYPED_ELEMENT_BYTES * ((spec.size or 0) + prod(literal.shape[:1])) if spec.untyped else int(literal.nbytes)
    )


def keys_read(references: Iterable[BlobRef], stored: StoredPlan | None = None) -> tuple[str, ...]:
    return tuple(dict.fromkeys([BLOBS + reference.name for reference in references] + ([stored.key] if stored else [])))


class Plans:
    def __init__(self, store: Store, registry: Registry, limits: Limits) -> None:
        self._store, self._registry, self._limits = store, registry, limits
        # Each stored pipeline as last seen, for as long as the cache holds it. It says which blobs to read.
        self._plans: WeakValueDictionary[tuple[str, str, str | None], StoredPlan] = WeakValueDictionary()
        self._offered: WeakValueDictionary[str, Built] = WeakValueDictionary()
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

    def last_seen(self, session_key: str, name: str, digest: str | None) -> StoredPlan | None:
        """It may have been replaced or moved since."""
        return self._plans.get((session_key, name, digest))

    def stored(self, session_key: str, name: str, digest: str | None = None) -> StoredPlan:
        """The current deployment, or the kept one with this digest."""

        def read(view: View) -> StoredPlan:
            key, head = History(view, name, self._limits).find(digest)
            built = view.cache.derive(session_key, head, lambda: self._offered.get(head.id) or self._build(view, key))
            return cast(Built, built).at(key, head.version)

        keys = keys_of(name)
        stored = self._store.run(session_key, Access(touch=keys[:1] if digest is None else keys), read)
        self._plans[session_key, name, digest] = stored
        return stored

    def _build(self, view: View, key: str) -> Built:
        definition, digest = definition_of(view, key, self._limits, self._registry)
        return Built(read_pipeline(definition, "", self._registry, self._limits), digest)

    def offer(self, head: Head, built: Built) -> None:
        """For as long as the caller holds `built`, nobody here builds the deployment again."""
        self._offered[head.id] = built
