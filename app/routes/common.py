"""What several routes share: operands, pages, and stored things by name."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from time import perf_counter
from typing import Any, TypeVar

from app.http.conditions import Conditions
from app.http.exchange import Exchange, Headers, Reply
from app.serving.calls import Call, export, read_store
from app.serving.capacity import Job, Lane
from app.store import sessions
from app.store.layout import Head
from app.store.transaction import Transaction
from app.store.view import Access, View
from ops.errors import Invalid, quote
from ops.values.frames import Frame
from schemas.forms.records import RecordList
from schemas.forms.values import read_operand

Result = TypeVar("Result")

# The example that /docs needs before any that reads a session.
SESSION_FIRST = ("putSession", "kept until deleted")


def read_inputs(exchange: Exchange, written: Mapping[str, Any]) -> dict[str, Any]:
    limits = exchange.service.limits
    limits.check_inputs(len(written))
    inputs = {name: read_operand(value, f"inputs.{name}", limits.values) for name, value in written.items()}
    exchange.decoded_at = perf_counter()
    return inputs


def read_run(
    exchange: Exchange, body: Mapping[str, Any], session_key: str | None, guard: Callable[[str], None] | None = None
) -> Call:
    frame = body.get("records")
    if "records" in body and not isinstance(frame, Frame):
        frame = RecordList(frame)
    if outputs := body.get("outputs"):
        exchange.service.limits.check_inputs(len(outputs), "outputs")
    inputs = read_inputs(exchange, body.get("inputs", {}))
    return Call(inputs, body.get("save", {}), session_key, frame, outputs, check_version=guard)


def transact(exchange: Exchange, session: str, access: Access, work: Callable[[Transaction], Result]) -> Job[Result]:
    yield Lane.WRITE if access.writes else Lane.READ
    exchange.decoded_at = perf_counter()
    return exchange.service.store.run(exchange.session_key(session), access, work)


def look(exchange: Exchange, session: str, access: Access, work: Callable[[View], Result]) -> Job[Result]:
    """For a read that takes no time."""

    def at_once(view: View) -> Job[Result]:
        yield from ()
        return work(view)

    return read_store(exchange.service.store, exchange.session_key(session), access, at_once)


def page(name: str, limit: int, cursor: str, items_after: Callable[[str], Iterator[tuple[str, Any]]]) -> dict[str, Any]:
    try:
        last = bytes.fromhex(cursor).decode()
    except ValueError:
        raise Invalid(f"A cursor is the `next` of an earlier page; got {quote(cursor)}.", "cursor") from None
    found = list(islice(items_after(last), limit + 1))
    following = found[limit - 1][0].encode().hex() if len(found) > limit else None
    return {name: [item for _, item in found[:limit]], "next": following}


def heads_after(
    exchange: Exchange, session: str, prefix: str, describe: Callable[[str, Head], Any], last: str
) -> Iterator[tuple[str, Any]]:
    store, session_key = exchange.service.store, exchange.session_key(session)
    store.run(session_key, Access(), View.require_session)
    for key, head in sessions.list_heads(store.backend, session_key, prefix, last):
        yield key.removeprefix(prefix), describe(key.removeprefix(prefix), head)


def etag(head: Head) -> Headers:
    """The tag is the version in every encoding, so a cache that revalidated by it would mix them up."""
    return [(b"etag", f'"{head.version}"'.encode()), (b"cache-control", b"no-store")]


def check_write_conditions(conditions: Conditions, view: View, key: str) -> None:
    # Not even looking lets a plain write go ahead whatever happens to the old value meanwhile.
    if conditions:
        head = view.find(key)
        conditions.require(head.version if head else None)


def read_stored(
    exchange: Exchange,
    session: str,
    key: str,
    conditions: Conditions,
    write: Callable[[dict[str, Any], Headers], Reply],
) -> Job[Reply]:
    """Answer a GET. `write` is given the value's document once the value is no longer locked."""

    def read(view: View) -> Job[tuple[dict[str, Any], Headers]]:
        head = view.head(key)
        conditions.is_unmodified(head.version)
        exchange.claim.start_attempt()
        return (yield from export({key: view.value(key)}, exchange))[key], etag(head)

    if conditions.if_none_match is not None:
        head = yield from look(exchange, session, Access(touch=[key]), lambda view: view.head(key))
        if conditions.is_unmodified(head.version):
            return Reply(304, headers=etag(head))
    return write(*(yield from read_store(exchange.service.store, exchange.session_key(session), Access([key]), read)))


def delete_stored(exchange: Exchange, session: str, key: str, conditions: Conditions) -> Job[Reply]:
    def delete(transaction: Transaction) -> None:
        check_write_conditions(conditions, transaction, key)
        transaction.head(key)
        transaction.delete(key)
        transaction.commit()

    yield from transact(exchange, session, Access(touch=[key], writes=True), delete)
    return Reply(204)
