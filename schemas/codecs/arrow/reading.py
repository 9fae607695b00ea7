"""A body in Arrow, as a run's inputs or as a table to store."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

from ops.errors import Refusal
from ops.values.frames import Frame, Wanted
from ops.values.operands import Table
from ops.values.spec import ShapeLimits
from schemas.codecs.arrow.survey import Survey, broken, survey
from schemas.reading import Body, Limits, Reserve

Result = TypeVar("Result")

_LONGEST_REASON = 200
# A body may be nothing but headers, which are read in Python.
_QUICKLY_SURVEYED_BYTES = 1 << 17


class ArrowBody(Frame):
    """Not yet read, since that may take far longer than its length suggests."""

    def __init__(self, body: Body, limits: Limits) -> None:
        self._body, self._limits = body, limits.values

    @cached_property
    def _survey(self) -> Survey:
        return survey(self._body, self._limits.max_bytes)

    def may_exceed(self, work: int) -> bool:
        return len(self._body) > _QUICKLY_SURVEYED_BYTES or self._survey.has_views or self._survey.work > work

    def select(
        self, wanted: Mapping[str, Wanted], beside: Mapping[str, Any], reserve: Callable[[int], None]
    ) -> Mapping[str, Any]:
        from ops.values.arrow.frame import ArrowFrame

        reserve(self._survey.allocates)
        with _refusing_broken_streams():
            whole = self._open([])
            names = whole.schema.names

            def fetch(positions: list[int]) -> Any:
                return (whole if len(positions) == len(names) else self._open(positions)).read_all()

            return ArrowFrame(names, fetch, self._limits).select(wanted, beside, reserve)

    def as_table(self, reserve: Reserve) -> Table:
        from ops.tables.arrow import read_table

        return self.read_whole(read_table, reserve)

    def read_whole(self, read: Callable[[Any, ShapeLimits, Reserve], Result], reserve: Reserve) -> Result:
        """`read` is given a table whose content is not yet validated."""
        reserve(self._survey.allocates)
        with _refusing_broken_streams():
            return read(self._open([]).read_all(), self._limits, reserve)

    def _open(self, positions: list[int]) -> Any:
        """With no positions, it reads every column."""
        import pyarrow as pa

        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=positions)
        return pa.ipc.open_stream(pa.py_buffer(self._body), options=options)


@contextmanager
def _refusing_broken_streams() -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (Refusal, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise broken(str(error).partition("\n")[0][:_LONGEST_REASON]) from None
