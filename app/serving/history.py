"""A stored pipeline's kept deployments, by digest, and what each of them holds."""

import time
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec.structs import replace

from app.errors import Damaged, NotFound
from app.store.deployments import KEPT, keys_of
from app.store.layout import PIPELINES, Deployment, Head
from app.store.view import View
from ops.errors import TooLarge, quote
from schemas.codecs.bundle.codec import read_bundle
from schemas.codecs.bundle.digest import digest_of
from schemas.reading import Limits, Reserve


def is_bundle(head: Head) -> bool:
    return head.deployment is not None and head.deployment.is_bundle


def definition_of(
    view: View, key: str, limits: Limits, operators: Collection[str] | None = None, reserve: Reserve = lambda size: None
) -> tuple[dict[str, Any], str]:
    """With its digest."""
    head = view.head(key)
    reserve(head.content_bytes * (1 if is_bundle(head) else 32))
    stored = view.load(key).data
    if is_bundle(head):
        definition, _, digest = read_bundle(stored, limits, reserve, operators=operators)
        return definition, digest
    definition = msgspec.msgpack.decode(stored)
    return definition, head.deployment.digest if head.deployment else digest_of(definition, limits)


def deployment_of(view: View, key: str, limits: Limits) -> Deployment:
    """A pipeline from before there were deployments has its digest worked out, and no time."""
    return view.head(key).deployment or Deployment(definition_of(view, key, limits)[1], None, is_bundle=False)


def deployed_now(head: Head) -> Head:
    assert head.deployment is not None
    return replace(head, deployment=replace(head.deployment, time=time.time()))


class History:
    """Of a view that has the pipeline's keys."""

    def __init__(self, view: View, name: str, limits: Limits) -> None:
        self._view, self._name, self._limits = view, name, limits

    def kept(self, *, repairing: bool = False) -> dict[str, tuple[str, Head]]:
        """Each digest's key and head, newest first. To a write that is `repairing`, an unreadable one is absent."""
        found = {}
        for key in keys_of(self._name):
            if head := self._view.find(key):
                try:
                    deployment = deployment_of(self._view, key, self._limits)
                except (Damaged, TooLarge):
                    if repairing:
                        continue
                    raise
                found[deployment.digest] = key, replace(head, deployment=deployment)
        return found

    def besides(self, key: str) -> list[Head]:
        return [head for place, head in self.kept().values() if place != key]

    def find(self, digest: str | None) -> tuple[str, Head]:
        """With no digest, the current one."""
        current = self._view.head(PIPELINES + self._name)
        if digest is None:
            return PIPELINES + self._name, current
        if not (found := self.kept().get(digest)):
            detail = f"The pipeline {quote(self._name)} keeps its last {KEPT} deployments; none is {quote(digest)}."
            raise NotFound(detail, code="digest_not_found")
        return found
