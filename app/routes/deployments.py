"""Stored pipelines: deploying them, reading them back, and their history."""

import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from fastapi import Body

from app.http.conditions import Guarded
from app.http.exchange import Exchange, Reply
from app.http.openapi import sample
from app.http.route import Routes
from app.http.signature import Caller, Writer
from app.routes.common import SESSION_FIRST, check_write_conditions, etag, heads_after, page, transact
from app.routes.parameters import DEFAULT_PAGE, Cursor, DigestQuery, PageSize, PipelineName, SessionName
from app.routes.pipelines import EXAMPLE, ONE_PIPELINE, PUT_FIRST, known_types
from app.serving.calls import export
from app.serving.capacity import Job, Lane, finish
from app.serving.history import History, definition_of, deployed_now, deployment_of, is_bundle
from app.serving.plans import Built, keys_read
from app.settings import Settings
from app.store.deployments import is_whole, keys_of, set_history
from app.store.layout import PIPELINES, Deployment, Head
from app.store.transaction import Transaction
from app.store.view import Access, View
from ops.errors import Invalid, TooLarge
from ops.pipeline.plan import Plan
from ops.values.columns import Masked, Rows
from ops.values.operands import Table
from ops.values.strings import Strings
from schemas.codecs.bundle.codec import read_bundle, write_bundle
from schemas.codecs.bundle.digest import digest_of
from schemas.codecs.table import BUNDLE, JSON, PIPELINE_FORMATS, PIPELINE_REPLY_FORMATS, ZipBody
from schemas.documents import replies, requests
from schemas.documents.elements import ShownAs
from schemas.documents.replies import PipelineInfo
from schemas.forms.pipelines import read_pipeline
from schemas.forms.plain import to_plain
from schemas.forms.values import write_spec

Result = TypeVar("Result")

routes = Routes("Pipelines")
_VALUES = (np.ndarray, Strings, Masked, Rows, Table)
_ROLLBACK = sample("to the example", {"digest": digest_of(EXAMPLE, Settings.model_validate({}).limits)}, PUT_FIRST)


def _describe(name: str, head: Head) -> PipelineInfo:
    assert head.deployment is not None
    return PipelineInfo(pipeline=name, version=head.version, digest=head.deployment.digest, bytes=head.content_bytes)


def _read_history(exchange: Exchange, session: str, name: str, work: Callable[[View, History], Result]) -> Job[Result]:
    def read(view: View) -> Result:
        exchange.claim.start_attempt()
        return work(view, History(view, name, exchange.service.limits))

    return transact(exchange, session, Access(touch=keys_of(name)), read)


def _changing(name: str, plan: Plan | None = None) -> Access:
    return Access(touch=[*keys_of(name), *keys_read(plan.blobs.values() if plan else ())], writes=True)


def _make_current(transaction: Transaction, name: str, head: Head, others: Iterable[Head]) -> None:
    """If it is the current one already, the commit changes nothing, but makes sure that the store has it safe."""
    current = transaction.find(PIPELINES + name)
    set_history(transaction, name, [head if current and current.id == head.id else deployed_now(head), *others])
    transaction.commit()


def _read_upload(exchange: Exchange, body: Any) -> tuple[Any, Built]:
    """The bytes to store, and what they stand for."""
    service = exchange.service
    registry, limits, reserve = service.registry, service.limits, exchange.claim.reserve
    if type(body) is not ZipBody:
        plan = read_pipeline(body, "", registry, limits)
        # As Python lists, a definition's literals are far larger than their text.
        reserve(32 * exchange.body_size)
        definition = to_plain(body)
        return msgspec.msgpack.encode(definition), Built(plan, digest_of(definition, limits))
    bundle = read_bundle(body.data, limits, reserve, operators=registry)
    built = Built(read_pipeline(bundle.definition, "", registry, limits), bundle.digest)
    if built.memory_bytes > service.store.cache.budget:
        rule = f"A bundle must fit the cache of {service.store.cache.budget} bytes (--cache-bytes)"
        raise TooLarge(f"{rule}; got {built.memory_bytes}.")
    return body.data, built


@routes.add("PUT", ONE_PIPELINE, "putPipeline", reads=PIPELINE_FORMATS, reply=PipelineInfo, statuses=(200, 201))
def put_pipeline(
    exchange: Writer,
    session: SessionName,
    name: PipelineName,
    conditions: Guarded,
    body: Annotated[Any, ShownAs(lambda: requests.Pipeline), Body(openapi_examples=sample(PUT_FIRST[1], EXAMPLE))],
) -> Job[Reply]:
    """Check a pipeline and deploy it: a definition, or a bundle as `application/zip`.

    With typed inputs, its steps are type-checked too. The same digest again changes nothing.
    """
    yield Lane.WRITE
    service, key, from_bundle = exchange.service, PIPELINES + name, type(body) is ZipBody
    stored, built = _read_upload(exchange, body)

    def put(transaction: Transaction) -> tuple[Head, bool]:
        check_write_conditions(conditions, transaction, key)
        known_types(built.plan, transaction)
        kept = History(transaction, name, service.limits).kept(repairing=True)
        place, head = kept.pop(built.digest, ("", None))
        # Deploying again is how a damaged copy is mended.
        if head is None or place != key or not is_whole(transaction, key):
            deployment = Deployment(built.digest, None, from_bundle)
            head = msgspec.structs.replace(transaction.stage(np.frombuffer(stored, np.uint8)), deployment=deployment)
        if from_bundle:
            service.runner.plans.offer(head, built)
        _make_current(transaction, name, head, (other for _, other in kept.values()))
        return head, key in transaction.replaced

    head, replaced = yield from transact(exchange, session, _changing(name, built.plan), put)
    if from_bundle:
        service.store.cache.derive(exchange.session_key(session), head, lambda: built)
    return exchange.reply(_describe(name, head), 200 if replaced else 201, etag(head))


@routes.add(
    "GET", "/v1/sessions/{session}/pipelines", "listPipelines", reply=replies.PipelinePage, run_first=SESSION_FIRST
)
def list_pipelines(
    exchange: Caller, session: SessionName, limit: PageSize = DEFAULT_PAGE, cursor: Cursor = ""
) -> Job[Reply]:
    """List a session's pipelines, by name."""

    def describe(name: str, head: Head) -> PipelineInfo:
        def with_digest(view: View, _: History) -> Head:
            deployment = deployment_of(view, PIPELINES + name, exchange.service.limits)
            return msgspec.structs.replace(view.head(PIPELINES + name), deployment=deployment)

        return _describe(name, head if head.deployment else finish(_read_history(exchange, session, name, with_digest)))

    yield Lane.READ
    return exchange.reply(
        page("pipelines", limit, cursor, partial(heads_after, exchange, session, PIPELINES, describe))
    )


def _written_out(exchange: Exchange, definition: dict[str, Any]) -> dict[str, Any]:
    """In a form that can be put back."""
    spell = partial(to_plain, spell_non_finite=exchange.codec is JSON)

    def write(source: Any) -> Any:
        if isinstance(source, _VALUES):
            return finish(export({"": source}, exchange))[""]
        # Spelt as a string, a bare Infinity would read as a name.
        is_bare = exchange.codec is JSON and type(source) is float and not math.isfinite(source)
        return spell({"data": source} if is_bare else source)

    for step in definition["steps"]:
        for name, member in step.items():
            step[name] = {each: write(source) for each, source in member.items()} if name == "inputs" else spell(member)
    return definition


@routes.add(
    "GET",
    ONE_PIPELINE,
    "getPipeline",
    writes=PIPELINE_REPLY_FORMATS,
    reply=requests.Pipeline,
    statuses=(200, 304),
    run_first=PUT_FIRST,
)
def get_pipeline(
    exchange: Caller, session: SessionName, name: PipelineName, conditions: Guarded, digest: DigestQuery = None
) -> Job[Reply]:
    """Read a pipeline's whole definition, or with `Accept: application/zip`, its bundle.

    Either can be put back, however the pipeline was deployed.
    """
    limits, reserve = exchange.service.limits, exchange.claim.reserve

    def read(view: View, history: History) -> Reply:
        key, head = history.find(digest)
        if conditions.is_unmodified(head.version):
            return Reply(304, headers=etag(head))
        if exchange.codec is BUNDLE and is_bundle(head):
            reserve(head.content_bytes)
            return exchange.reply(view.load(key).data, headers=etag(head))
        definition, _ = definition_of(view, key, limits, reserve=reserve)
        written = (
            write_bundle(definition, {}, limits) if exchange.codec is BUNDLE else _written_out(exchange, definition)
        )
        return exchange.reply(written, headers=etag(head))

    return _read_history(exchange, session, name, read)


@routes.add("DELETE", ONE_PIPELINE, "deletePipeline", statuses=(204,), run_first=PUT_FIRST)
def delete_pipeline(exchange: Writer, session: SessionName, name: PipelineName, conditions: Guarded) -> Job[Reply]:
    """Delete a pipeline, with its history."""

    def delete(transaction: Transaction) -> None:
        check_write_conditions(conditions, transaction, PIPELINES + name)
        transaction.head(PIPELINES + name)
        set_history(transaction, name, [])
        transaction.commit()

    yield from transact(exchange, session, _changing(name), delete)
    return Reply(204)


@routes.add(
    "GET", f"{ONE_PIPELINE}/signature", "getPipelineSignature", reply=replies.PipelineSignature, run_first=PUT_FIRST
)
def get_signature(exchange: Caller, session: SessionName, name: PipelineName, digest: DigestQuery = None) -> Job[Reply]:
    """Give a pipeline's inputs, outputs and digest, without its steps and constants."""
    yield Lane.READ
    stored = exchange.service.runner.plans.stored(exchange.session_key(session), name, digest)
    inputs = {each: declared and write_spec(declared) for each, declared in stored.plan.inputs.items()}
    return exchange.reply({**stored.described, "inputs": inputs, "outputs": list(stored.plan.outputs)})


@routes.add("GET", f"{ONE_PIPELINE}/history", "getPipelineHistory", reply=replies.PipelineHistory, run_first=PUT_FIRST)
def get_history(exchange: Caller, session: SessionName, name: PipelineName) -> Job[Reply]:
    """List a pipeline's last ten deployments, newest first. The first is the current one."""

    def describe(digest: str, head: Head) -> replies.Deployment:
        when = head.deployment and head.deployment.time
        time = datetime.fromtimestamp(when, UTC).isoformat(timespec="seconds") if when else None
        return replies.Deployment(digest=digest, time=time, version=head.version, bytes=head.content_bytes)

    def read(_: View, history: History) -> list[replies.Deployment]:
        history.find(None)
        return [describe(digest, head) for digest, (_, head) in history.kept().items()]

    return exchange.reply({"history": (yield from _read_history(exchange, session, name, read))})


@routes.add("DELETE", f"{ONE_PIPELINE}/history", "deletePipelineHistory", statuses=(204,), run_first=PUT_FIRST)
def delete_history(
    exchange: Writer, session: SessionName, name: PipelineName, conditions: Guarded, digest: DigestQuery = None
) -> Job[Reply]:
    """Free a pipeline's earlier deployments, or only the one with `digest`. The current one stays."""

    def delete(transaction: Transaction) -> None:
        check_write_conditions(conditions, transaction, PIPELINES + name)
        history = History(transaction, name, exchange.service.limits)
        key, head = history.find(digest)
        if digest is None:
            set_history(transaction, name, [head])
        elif key == PIPELINES + name:
            raise Invalid("That is the current deployment; deploy another first, or delete the pipeline.", "digest")
        else:
            set_history(transaction, name, history.besides(key))
        transaction.commit()

    yield from transact(exchange, session, _changing(name), delete)
    return Reply(204)


@routes.add("POST", f"{ONE_PIPELINE}/rollback", "rollBackPipeline", reply=PipelineInfo)
def roll_back(
    exchange: Writer,
    session: SessionName,
    name: PipelineName,
    conditions: Guarded,
    body: Annotated[requests.Rollback, Body(openapi_examples=_ROLLBACK)],
) -> Job[Reply]:
    """Make a kept deployment the current one again, with the version that it had. Repeating this changes nothing."""
    yield Lane.WRITE
    service, digest = exchange.service, body["digest"]
    # It is checked as a new deployment is, since operators and blobs may have changed meanwhile.
    plan = service.runner.plans.stored(exchange.session_key(session), name, digest).plan

    def roll(transaction: Transaction) -> Head:
        check_write_conditions(conditions, transaction, PIPELINES + name)
        known_types(plan, transaction)
        history = History(transaction, name, service.limits)
        key, head = history.find(digest)
        _make_current(transaction, name, head, history.besides(key))
        return head

    head = yield from transact(exchange, session, _changing(name, plan), roll)
    return exchange.reply(_describe(name, head), headers=etag(head))
