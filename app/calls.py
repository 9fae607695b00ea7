"""A call from start to end: its stored blobs, its steps and what it saves, as one transaction."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

import msgspec
import numpy as np

from app import engine
from app.errors import Damaged, Forbidden, VersionMismatch, WouldBlock
from app.plan import Key, Plan, plan_pipeline, require_changeable
from app.store.layout import BLOBS, PIPELINES, Head
from app.store.store import Store
from app.store.transaction import Transaction
from app.store.view import Access, View
from ops.errors import Invalid, quote, unknown_name
from ops.keytable import SealedError
from ops.values import Value, standalone
from schemas.documents import check_blob_name, member
from schemas.reading import Limits
from schemas.values import BlobRef, write_value

_REMEMBERED_PIPELINES = 4096


class Caller(engine.Meter, Protocol):
    # On the event loop, where nothing may wait or take long.
    hurried: bool
    may_write: bool

    def start_attempt(self) -> None:
        """The work begins, or begins again."""

    def expect_reply(self, value: Value) -> None:
        """Claim what the value's encoding will take, while the request can still be refused."""


class Call(msgspec.Struct, frozen=True):
    # A plan, or the name of a stored pipeline.
    plan: Plan | str
    inputs: dict[str, Any]
    args: Mapping[str, Any]
    save: Mapping[str, str]
    space: str | None
    # For a protocol that carries only tensors: the outputs that it asks for, or none for all.
    tensors_wanted: Collection[str] | None = None
    # Given a stored pipeline's version, it raises unless that one may run.
    check_version: Callable[[str], None] | None = None


class _WiderAccess(Exception):
    """The stored pipeline uses blobs that this transaction did not ask for."""


def require_writer(caller: Caller) -> None:
    if not caller.may_write:
        raise Forbidden("This key may only read, and the request would change the session.", code="read_only_key")


def describe_blob(name: str, head: Head) -> dict[str, Any]:
    described = {
        "blob": name,
        "kind": head.kind,
        "version": head.version,
        "size": head.spec.size,
        "bytes": head.content_bytes,
    }
    if head.kind == "tensor":
        return described | {"dtype": head.dtype, "shape": head.shape}
    if head.kind == "map":
        return described | {"key_dtype": head.dtype, "value_dtype": head.value_dtype}
    return described | {"key_dtype": head.dtype, "frozen": head.frozen, "max_elements": head.max_elements}


def pinned_head(view: View, reference: BlobRef) -> Head:
    head = view.head(BLOBS + reference.name, reference.field)
    if reference.version not in (None, head.version):
        detail = (
            f"The blob {quote(reference.name)} is at version {quote(head.version)}; got {quote(reference.version)}."
        )
        raise VersionMismatch(detail, f"{reference.field}.version")
    return head


def require_space(space: str | None, field: str) -> str:
    if space is None:
        raise Invalid("Stored blobs live in a session; add ?session=NAME to the URL.", field, code="session_required")
    return space


class Runner:
    def __init__(self, store: Store, limits: Limits) -> None:
        self._store, self._limits = store, limits
        # Each stored pipeline's last plan, as a guess at which blobs to read along with it.
        self._last_blobs: dict[tuple[str, str], Access] = {}

    def run(self, call: Call, caller: Caller) -> dict[str, Any]:
        """Give the reply's document."""
        plan = call.plan
        if isinstance(plan, Plan) and not (call.save or _references(plan, call)):
            return {"outputs": self._compute(plan, call, self._operands(plan, call, caller, None), caller, None)}
        try:
            return self._transact(call, caller, eager=False)
        except SealedError:
            # A step that seldom writes has found that it must.
            return self._transact(call, caller, eager=True)

    def stored_plan(self, view: View, name: str, *, hurried: bool = False) -> Plan:
        def work_out(stored: Any) -> Plan:
            if hurried:
                raise WouldBlock
            return plan_pipeline(msgspec.msgpack.decode(stored.data), "", self._limits)

        view.head(PIPELINES + name)
        plan: Plan = view.derive(PIPELINES + name, work_out)
        return plan

    def _transact(self, call: Call, caller: Caller, *, eager: bool) -> dict[str, Any]:
        if isinstance(call.plan, Plan):
            plan = call.plan
            space = call.space or require_space(None, _first_stored_field(plan, call))
            return self._in_store(
                space, _access(plan, call, eager), caller, lambda tx: self._apply(plan, call, caller, tx)
            )
        name, space = call.plan, require_space(call.space, "pipeline")
        access = self._last_blobs.get((space, name)) or Access(read=(PIPELINES + name,))

        def work(transaction: Transaction) -> dict[str, Any]:
            nonlocal access
            plan = self.stored_plan(transaction, name, hurried=caller.hurried)
            if call.check_version:
                call.check_version(transaction.head(PIPELINES + name).version)
            needed = _access(plan, call, eager, PIPELINES + name)
            if needed != access:
                access = needed
                raise _WiderAccess
            return self._apply(plan, call, caller, transaction)

        while True:
            try:
                return self._in_store(space, access, caller, work)
            except Damaged:
                # The damaged blob may be one that the pipeline no longer uses; the next call finds out.
                self._last_blobs.pop((space, name), None)
                raise
            except _WiderAccess:
                if len(self._last_blobs) >= _REMEMBERED_PIPELINES:
                    self._last_blobs.clear()
                if not access.writes:
                    self._last_blobs[space, name] = access

    def _in_store(
        self, space: str, access: Access, caller: Caller, work: Callable[[Transaction], Any]
    ) -> dict[str, Any]:
        if access.writes:
            require_writer(caller)
        reply: dict[str, Any] = self._store.run(space, access, work, hurried=caller.hurried)
        return reply

    def _apply(self, plan: Plan, call: Call, caller: Caller, transaction: Transaction) -> dict[str, Any]:
        caller.start_attempt()
        outputs = self._compute(plan, call, self._operands(plan, call, caller, transaction), caller, transaction)
        if transaction.access.writes:
            transaction.commit()
        for output, name in call.save.items():
            outputs[output] = describe_blob(name, transaction.heads[BLOBS + name])
        versions = {key[2:]: head.version for key, head in transaction.heads.items() if key.startswith(BLOBS)}
        return {"outputs": outputs, "versions": versions} if versions else {"outputs": outputs}

    def _operands(self, plan: Plan, call: Call, caller: Caller, view: View | None) -> dict[Key, Any]:
        engine.check_input_names(plan, call.inputs)
        values: dict[Key, Any] = plan.constants | call.inputs
        for change in plan.in_place:
            value = values[change.key]
            require_changeable(change, value)
            if change.always and not isinstance(value, BlobRef):
                values[change.key] = value.copy()
        if view:
            for key, reference in _references(plan, call).items():
                head = pinned_head(view, reference)
                if head.dtype == "string" and head.kind == "tensor":
                    # Shapes say nothing of how long strings are.
                    caller.work(head.content_bytes)
                values[key] = view.value(BLOBS + reference.name)
        for name, declared in plan.inputs.items():
            if declared:
                values[name] = engine.conform(values[name], declared, f"inputs.{name}")
        return values

    def _compute(
        self, plan: Plan, call: Call, values: dict[Key, Any], caller: Caller, transaction: Transaction | None
    ) -> dict[str, Any]:
        engine.run(plan, values, call.args, self._limits.results, caller)
        outputs: dict[str, Any] = {}
        for name in call.tensors_wanted or plan.outputs:
            if name not in plan.outputs:
                raise unknown_name("output", name, plan.outputs, "outputs")
            if name not in values:
                continue
            value = values[name]
            if type(value) is not np.ndarray:
                value = standalone(value, f"inputs.{name}")
                if call.tensors_wanted is not None and not isinstance(value, np.ndarray):
                    raise Invalid(f"This protocol carries only tensors; {quote(name)} is not one.", code="wrong_kind")
            if transaction and name in call.save:
                transaction.put(BLOBS + call.save[name], value)
                outputs[name] = None
            else:
                caller.expect_reply(value)
                outputs[name] = write_value(value)
        return outputs


def _references(plan: Plan, call: Call) -> dict[Key, BlobRef]:
    references = plan.blobs
    for name, operand in call.inputs.items():
        if type(operand) is BlobRef:
            references = references | {name: operand}
    return references


def _first_stored_field(plan: Plan, call: Call) -> str:
    return next((reference.field for reference in _references(plan, call).values()), "save")


def _access(plan: Plan, call: Call, eager: bool, *also_read: str) -> Access:
    """With `eager`, lock even what the steps seldom change."""
    keys = {key: BLOBS + reference.name for key, reference in _references(plan, call).items()}
    if not plan.in_place and not call.save:
        return Access({*keys.values(), *also_read})
    change = {keys[each.key] for each in plan.in_place if (each.always or eager) and each.key in keys}
    touch: set[str] = set()
    for output, name in call.save.items():
        place = member("save", output)
        if output not in plan.outputs:
            raise unknown_name("output", output, plan.outputs, place)
        if BLOBS + check_blob_name(name, place) in touch:
            raise Invalid(
                f"Each output needs a blob of its own; got {quote(name)} again.", place, code="duplicate_name"
            )
        touch.add(BLOBS + name)
    return Access({*keys.values(), *also_read}, change, touch, writes=bool(change or touch))
