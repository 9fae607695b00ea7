"""What several routes share: operands, pages and conditional requests."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from time import perf_counter
from typing import Any, TypeVar

from app.calls import Call
from app.errors import WouldBlock
from app.request import Reply, Request
from app.routes.conditions import is_conditional, is_unmodified, require_conditions
from app.store import spaces
from app.store.layout import Head
from app.store.transaction import Transaction
from app.store.view import Access, View
from ops.errors import Invalid, quote
from schemas.values import read_operand

Result = TypeVar("Result")

PAGED = ("limit", "cursor")
DEFAULT_PAGE = 100


def read_inputs(request: Request, written: Mapping[str, Any]) -> dict[str, Any]:
    limits = request.service.limits
    limits.check_inputs(len(written))
    return {name: read_operand(value, f"inputs.{name}", limits.values) for name, value in written.items()}


def run_call(request: Request, call: Call) -> dict[str, Any]:
    request.decoded_at = perf_counter()
    return request.service.runner.run(call, request)


def transact(request: Request, access: Access, work: Callable[[Transaction], Result]) -> Result:
    request.decoded_at = perf_counter()
    return request.service.store.run(request.space(), access, work, hurried=request.hurried)


def leave_event_loop(request: Request) -> None:
    if request.hurried:
        raise WouldBlock


def page(request: Request, name: str, items_after: Callable[[str], Iterator[tuple[str, Any]]]) -> Reply:
    leave_event_loop(request)
    cursor, limit = request.query.get("cursor", ""), int(request.query.get("limit", DEFAULT_PAGE))
    try:
        last = bytes.fromhex(cursor).decode()
    except ValueError:
        raise Invalid(f"A cursor is the `next` of an earlier page; got {quote(cursor)}.", "cursor") from None
    found = list(islice(items_after(last), limit + 1))
    following = found[limit - 1][0].encode().hex() if len(found) > limit else None
    return request.reply({name: [item for _, item in found[:limit]], "next": following})


def page_of_heads(request: Request, name: str, prefix: str, describe: Callable[[str, Head], Any]) -> Reply:
    def items_after(last: str) -> Iterator[tuple[str, Any]]:
        transact(request, Access(), View.require_session)
        for key, head in spaces.list_heads(request.service.store.backend, request.space(), prefix, last):
            yield key.removeprefix(prefix), describe(key.removeprefix(prefix), head)

    return page(request, name, items_after)


def etag(head: Head) -> list[tuple[bytes, bytes]]:
    """The tag is the version in every encoding, so a cache that revalidated by it would mix them up."""
    return [(b"etag", f'"{head.version}"'.encode()), (b"cache-control", b"no-store")]


def check_write_conditions(request: Request, view: View, key: str) -> None:
    # Not even looking lets a plain write go ahead whatever happens to the old value meanwhile.
    if is_conditional(request.headers):
        head = view.find(key)
        require_conditions(request.headers, head.version if head else None)


def read_stored(
    request: Request, key: str, export: Callable[[Any], Result], write: Callable[[Result, Head], Reply]
) -> Reply:
    """Answer a GET. `export` runs while the value is locked, and `write` afterwards."""

    def unless_modified(view: View) -> Head | None:
        head = view.head(key)
        return head if is_unmodified(request.headers, head.version) else None

    def read(view: View) -> tuple[Result, Head]:
        head = view.head(key)
        is_unmodified(request.headers, head.version)
        request.start_attempt()
        request.expect_reply(view.value(key))
        return export(view.value(key)), head

    if b"if-none-match" in request.headers and (head := transact(request, Access(touch=[key]), unless_modified)):
        return Reply(304, headers=etag(head))
    return write(*transact(request, Access(read=[key]), read))


def delete_stored(request: Request, key: str) -> Reply:
    def delete(transaction: Transaction) -> None:
        check_write_conditions(request, transaction, key)
        transaction.head(key)
        transaction.delete(key)
        transaction.commit()

    transact(request, Access(touch=[key], writes=True), delete)
    return Reply(204)
