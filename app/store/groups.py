"""Writes to the same tables that share one commit, each of them still all or nothing."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from app.errors import Unavailable
from app.store.records import Conflict
from app.store.transaction import Transaction
from ops.tables.keytable import LongChange

Result = TypeVar("Result")

# A group takes no more members after this long, since readers of its tables are waiting.
_LONGEST_SECONDS = 0.02
# What each further member of a record counts for towards compaction, since it takes time to replay however small.
_MEMBER_BYTES = 1024


class Write(Generic[Result]):
    """Work that only changes tables, and what came of it. Its caller may learn that only once its group has ended."""

    _result: Result
    _error: Exception | None = None
    # Whether the group's commit holds a change of this one's.
    changed = False
    # Set if it cannot share a commit.
    alone = False

    def __init__(self, work: Callable[[Transaction], Result]) -> None:
        self.work = work

    def succeed(self, result: Result) -> None:
        self._result, self._error = result, None

    def fail(self, error: Exception) -> None:
        self._error = error

    def fail_with_group(self, error: Exception) -> None:
        """Even a refusal is withdrawn, since it may rest on a change that was not committed."""
        if isinstance(error, Unavailable) and error.code == "commit_unknown" and not self.changed:
            error = Unavailable("The store went away, and this request changed nothing; try again.")
        self._error = error

    def outcome(self) -> Result:
        if self._error is None:
            return self._result
        try:
            raise self._error
        finally:
            # Its frames lead back here.
            self._error = None


class Group(Transaction):
    """Its members run in turn on the same open tables. The store gets one record for each table, of all their changes.

    So only the last version of a table is ever stored. The others are out of date by the time that anyone hears of
    them, as they would be if the next write had come just after.
    """

    def run(self, writes: Sequence[Write[Any]]) -> int:
        """Run some of the writes, from the first on, and commit. Say how many."""
        stored, deadline = self.heads, time.monotonic() + _LONGEST_SECONDS
        self._members: Counter[str] = Counter()
        for write in writes:
            write.changed = False
        done = 0
        for write in writes:
            if write.alone or (done and time.monotonic() > deadline) or not self._run_member(write):
                break
            done += 1
        newest, self.heads = self.heads, stored
        # Whatever any member saw must still hold at the commit.
        for key in self.access.read:
            self.find(key)
        for key, members in self._members.items():
            self._stage_journal(key, replace(newest[key], last=stored[key].last + 1), (members - 1) * _MEMBER_BYTES)
        self._commit_staged()
        return done

    def _run_member(self, write: Write[Any]) -> bool:
        before = self.heads
        self._logged = {key: len(changes) for key, changes in self._journals.items()}
        savepoints = [self.value(key).savepoint() for key in self._journals]
        try:
            write.succeed(write.work(self))
        except Conflict:
            raise
        except LongChange:
            write.alone = True
        except Exception as error:
            write.fail(error)
            self.heads = before
        changed = [key for key in self._journals if self.heads[key] is not before[key]]
        if not changed:
            for go_back in savepoints:
                go_back()
            return not write.alone
        write.changed = True
        self._members.update(changed)
        # Room that this member frees was not there for those before it.
        self._passing_growth += max(
            sum(before[key].content_bytes - self.heads[key].content_bytes for key in changed), 0
        )
        return True

    def commit(self) -> bool:
        """A member's commit, which gives its tables new versions. It holds if the group's does."""
        changed = {
            key: self._changed_head(key) for key, changes in self._journals.items() if len(changes) > self._logged[key]
        }
        self.heads = self.heads | changed
        return bool(changed)
