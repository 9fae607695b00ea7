"""Tables that a program holds itself, used as a session's are."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from ops.tables.keytable import KeyTable


@contextmanager
def transaction_on(tables: Iterable[KeyTable], changed: Iterable[object]) -> Iterator[None]:
    """Lock the tables against other threads, and undo the changes to them if the block fails."""
    changing, opened = set(map(id, changed)), []
    with ExitStack() as locks:
        # In one order, so that no two threads wait for each other.
        for identity, table in sorted({id(table): table for table in tables}.items()):
            if identity in changing:
                table.lock.acquire_exclusive()
                locks.callback(table.lock.release_exclusive)
                opened.append(table)
            else:
                table.lock.acquire_shared(wait=True)
                locks.callback(table.lock.release_shared)
        try:
            for table in opened:
                table.begin()
            yield
        except BaseException:
            for table in opened:
                table.roll_back()
            raise
        for table in opened:
            table.seal()
