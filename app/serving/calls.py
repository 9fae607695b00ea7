"""A call from start to end: its stored blobs, its steps and what it saves, as one transaction."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from msgspec import Struct

from app.errors import Damaged, Forbidden, VersionMismatch
from app.identity import Identity
from app.serving.capacity import EVENT_LOOP_BYTES, Batched, Claim, Job, Lane, finish
from app.serving.plans import Plans, StoredPlan, keys_read
from app.store.groups import Write
from app.store.layout import BLOBS, Head
from app.store.store import Store
from app.store.transaction import Transaction
from app.store.view import Access, View
from ops.declare.registry import Registry
from ops.errors import Invalid, member, quote, unknown_name
from ops.pipeline.plan import Key, Plan
from ops.pipeline.run import Blobs, Run
from ops.tables.keytable import SealedError
from ops.values.frames import Frame
from ops.values.operands import BlobRef, Value, require_complete
from schemas.codecs.table import Codec, reply_cost
from schemas.documents.names import check_blob_name
from schemas.forms.values import write_spec, write_value
from schemas.reading import Limits

Result = TypeVar("Result")
# Named, since an inner function's annotations are worked out at each call.
_Answer = Job[dict[str, Any]]
_Found = tuple[Blobs, dict[str, str]]

# Outputs this small are not worth weighing one by one.
_FEW_ELEMENTS, _MOST_ELEMENT_BYTES = 512, 25


class Client(Protocol):
    """Whoever makes the call."""

    identity: Identity
    claim: Claim
    codec: Codec
    committed: bool


class Call(Struct, frozen=True):
    inputs: Mapping[str, Any]
    save: Mapping[str, str]
    session_key: str | None
    # More inputs, as the columns of a table.
    frame: Frame | None = None
    # The values to give in place of the plan's outputs.
    outputs: Sequence[str] | None = None
    # Raises for outputs that the protocol cannot carry.
    check_outputs: Callable[[Mapping[str, Value]], None] | None = None
    # Given a stored pipeline's version, it raises unless that one may run.
    check_version: Callable[[str], None] | None = None


class _Replaced(Exception):
    """The deployment that the call was prepared for is no longer under its key."""


def describe_blob(name: str, head: Head) -> dict[str, Any]:
    described = {
        "blob": name,
        "kind": head.kind,
        "version": head.version,
        "size": head.spec.size,
        "bytes": head.content_bytes,
    }
    settings = {"frozen": head.frozen, "max_elements": head.max_elements} if head.kind == "index" else {}
    return described | write_spec(head.spec) | settings


def pinned_head(view: View, reference: BlobRef) -> Head:
    head = view.head(BLOBS + reference.name, reference.field)
    if reference.version not in (None, head.version):
        detail = (
            f"The blob {quote(reference.name)} is at version {quote(head.version)}; got {quote(reference.version)}."
        )
        raise VersionMismatch(detail, f"{reference.field}.version")
    return head


def require_session_key(session_key: str | None, field: str) -> str:
    if session_key is None:
        raise Invalid("Stored blobs live in a session; add ?session=NAME to the URL.", field, code="session_required")
    return session_key


def read_store(store: Store, session_key: str, access: Access, work: Callable[[View], Job[Result]]) -> Job[Result]:
    """On the event loop if nothing has to be waited for. `work` may ask for no lane but that for computing."""
    view = store.view_at_once(session_key, access)
    if view is None:
        yield Lane.READ
        return store.run(session_key, access, lambda view: finish(work(view)))
    try:
        return (yield from work(view))
    finally:
        view.close()


def write_store(store: Store, session_key: str, access: Access, work: Callable[[View], Job[Result]]) -> Job[Result]:
    """Work that only changes tables shares a commit with all that is waiting to use the same keys in the same way."""
    if access.touch:
        yield Lane.WRITE
        return store.run(session_key, access, lambda transaction: finish(work(transaction)))
    lanes: list[Lane | Batched] = []
    write = Write(lambda transaction: finish(work(transaction), lanes))
    alike = (session_key, frozenset(access.read), frozenset(access.change))
    yield Batched(alike, write, partial(store.run_together, session_key, access))
    result = write.outcome()
    # A reply that is too large for the event loop.
    yield from lanes[:1]
    return result


def export(values: Mapping[str, Value], client: Client, worked: int = 0) -> Job[dict[str, Any]]:
    """Each value's document. What its encoding will take is claimed now, while the request can still be refused."""
    few = 0
    for value in values.values():
        if type(value) is np.ndarray and value.size < _FEW_ELEMENTS:
            few += value.size
        else:
            reads, allocates = reply_cost(value, binary=client.codec.binary)
            client.claim.reserve(allocates)
            worked += reads
    client.claim.reserve(few * _MOST_ELEMENT_BYTES)
    if worked > EVENT_LOOP_BYTES:
        yield Lane.COMPUTE
    return {name: write_value(value) for name, value in values.items()}


class Runner:
    def __init__(self, store: Store, registry: Registry, limits: Limits) -> None:
        self._store, self._limits = store, limits
        self.plans = Plans(store, registry, limits)

    def run(self, plan: Plan, call: Call, client: Client) -> Job[dict[str, Any]]:
        """Give the reply's document."""
        plan = _selected(plan, call)
        references = plan.references(call.inputs)
        if not (references or call.save):
            return self._compute(plan, call, client, None)
        field = next((reference.field for reference in references.values()), "save")
        return self._transact(plan, call, client, require_session_key(call.session_key, field), None)

    def run_stored(self, name: str, digest: str | None, call: Call, client: Client) -> Job[dict[str, Any]]:
        """With no digest, the current deployment."""
        session_key = require_session_key(call.session_key, "pipeline")
        stored = self.plans.last_seen(session_key, name, digest)
        while True:
            if stored is None:
                yield Lane.READ
                stored = self.plans.stored(session_key, name, digest)
            try:
                reply = yield from self._transact(_selected(stored.plan, call), call, client, session_key, stored)
            except _Replaced:
                stored = None
            except (Forbidden, Damaged, Invalid) as refusal:
                if isinstance(refusal, Invalid) and not (refusal.field or "").startswith("outputs["):
                    raise
                # These come before the pipeline's version has been seen, and may not hold for the present one.
                yield Lane.READ
                remembered, stored = stored, self.plans.stored(session_key, name, digest)
                if stored.version == remembered.version:
                    raise
            else:
                reply["pipeline"] = stored.described
                return reply

    def _transact(
        self, plan: Plan, call: Call, client: Client, session_key: str, stored: StoredPlan | None
    ) -> Job[dict[str, Any]]:
        def apply(view: View) -> _Answer:
            if stored:
                head = view.find(stored.key)
                if head is None or head.version != stored.version:
                    raise _Replaced
                if call.check_version:
                    call.check_version(stored.version)
            client.claim.start_attempt()
            return self._compute(plan, call, client, view)

        def attempt(access: Access) -> _Answer:
            if not access.writes:
                return (yield from read_store(self._store, session_key, access, apply))
            client.identity.require_writer()
            return (yield from write_store(self._store, session_key, access, apply))

        try:
            return (yield from attempt(_access(plan, call, stored, expect_changes=False)))
        except SealedError:
            # A step that seldom writes has found that it must, which conflicts with the other readers of its table.
            return (yield from attempt(_access(plan, call, stored, expect_changes=True)))

    def _compute(self, plan: Plan, call: Call, client: Client, view: View | None) -> Job[dict[str, Any]]:
        for name in call.save:
            if name not in plan.outputs:
                raise unknown_name("output", name, plan.outputs, member("save", name))
        if view and plan.in_place and call.outputs is not None:
            plan = plan.selecting(plan.outputs, _frozen(plan, view))
        blobs, versions = _blobs_of(plan, call, view) if view else (None, None)
        run = Run(plan, call.inputs, self._limits.results, client.claim, blobs, call.frame)
        if not run.advance(EVENT_LOOP_BYTES):
            yield Lane.COMPUTE
        sent = values = run.outputs()
        if call.save:
            sent = {name: value for name, value in values.items() if name not in call.save}
            for name in call.save:
                require_complete(values[name], member("save", name), "A blob")
        if check := call.check_outputs or client.codec.check:
            check(sent)
        outputs = yield from export(sent, client, run.account.worked)
        if view is None:
            return {"outputs": outputs}
        if isinstance(view, Transaction) and view.access.writes:
            for output, name in call.save.items():
                view.put(BLOBS + name, values[output])
            client.committed = view.commit()
            saved = {output: describe_blob(name, view.heads[BLOBS + name]) for output, name in call.save.items()}
            outputs = {name: saved.get(name) or outputs[name] for name in values}
            versions = _versions(view)
        return {"outputs": outputs, "versions": versions} if versions else {"outputs": outputs}


def _frozen(plan: Plan, view: View) -> frozenset[Key]:
    heads = {key: view.find(BLOBS + reference.name) for key, reference in plan.blobs.items()}
    return frozenset(key for key, head in heads.items() if head and head.frozen)


def _blobs_of(plan: Plan, call: Call, view: View) -> _Found:
    """With their versions. A plan's own blobs are found once for as long as the session stays the same."""

    def find() -> _Found:
        return Blobs(plan, partial(_resolve, view)), _versions(view)

    return view.remembered(plan, find) if plan.references(call.inputs) is plan.blobs else find()


def _versions(view: View) -> dict[str, str]:
    return {key[2:]: head.version for key, head in view.heads.items() if key.startswith(BLOBS)}


def _resolve(view: View, reference: BlobRef) -> Value:
    pinned_head(view, reference)
    return cast(Value, view.value(BLOBS + reference.name))


def _selected(plan: Plan, call: Call) -> Plan:
    return plan if call.outputs is None else plan.selecting([*call.outputs, *call.save])


def _access(plan: Plan, call: Call, stored: StoredPlan | None, *, expect_changes: bool) -> Access:
    """With `expect_changes`, lock even what the steps seldom change."""
    references = plan.references(call.inputs)
    read = stored.reading if stored and references is stored.plan.blobs else keys_read(references.values(), stored)
    if not (call.save or (plan.in_place and (expect_changes or any(each.always for each in plan.in_place)))):
        return Access(read)
    keys = {key: BLOBS + reference.name for key, reference in references.items()}
    change = {keys[each.key] for each in plan.in_place if (each.always or expect_changes) and each.key in keys}
    touch: set[str] = set()
    for output, name in call.save.items():
        place = member("save", output)
        if BLOBS + check_blob_name(name, place) in touch:
            detail = f"Each output needs a blob of its own; got {quote(name)} again."
            raise Invalid(detail, place, code="duplicate_name")
        touch.add(BLOBS + name)
    return Access(read, change, touch, writes=bool(change or touch))
