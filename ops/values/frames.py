"""Inputs that come together, as the columns of a table or the members of records."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from ops.errors import member
from ops.values.columns import Column
from ops.values.operands import Operand
from ops.values.spec import Spec


class Wanted(NamedTuple):
    """What a plan says of one input."""

    declared: Spec | None
    # A step takes it as rows, with no lengths beside it.
    as_rows: bool
    # Otherwise it may be left out, since the outputs asked for do not depend on it.
    needed: bool = True

    def takes_rows(self, *, by_default: bool) -> bool:
        """Whether a column of lists is to be rows, and not a matrix."""
        shape = self.declared.shape if self.declared else ()
        return self.as_rows or (shape[1] is None if len(shape) > 1 else by_default)


class Frame(ABC):
    """Its columns can be read only once the plan is known."""

    # The member of a body that it came in, or stands for.
    member = "inputs"

    @abstractmethod
    def select(
        self, wanted: Mapping[str, Wanted], beside: Mapping[str, Any], reserve: Callable[[int], None]
    ) -> Mapping[str, Any]:
        """All the inputs: those that the frame has, and those given `beside` it."""

    def field_of(self, name: str, place: str) -> str:
        """Where the caller wrote the element of a column that is at `place`, such as `[3][0]`."""
        if self.member == "inputs":
            return member("inputs", name) + place
        row, _, within = place.partition("]")
        return member(f"records{row}]", name) + within if place else "records"


class Grid(Mapping[str, Any]):
    """Inputs of which many can be read in one go, with no work for each."""

    def __init__(self, columns: Collection[str], rows: int, beside: Mapping[str, Any], layout: Hashable) -> None:
        """`beside` has the inputs that are not among its columns.

        `layout` is equal for two grids whose inputs have the same names, kinds, ranks and given dtypes.
        """
        self.rows, self.beside, self.layout = rows, beside, layout
        self._names, self._read = columns, dict(beside)

    def __iter__(self) -> Iterator[str]:
        return iter({**dict.fromkeys(self._names), **self.beside})

    def __len__(self) -> int:
        return len({*self._names, *self.beside})

    def __contains__(self, name: object) -> bool:
        return name in self._names or name in self.beside

    def __getitem__(self, name: str) -> Any:
        if name not in self._read:
            self._read[name] = self._column(name)
        return self._read[name]

    @abstractmethod
    def _column(self, name: str) -> Operand: ...

    @abstractmethod
    def stacked(self, names: tuple[str, ...], dtype: str, *, declared: bool) -> Column | None:
        """The 1-D inputs as the rows of a matrix; None if they must be read one by one."""
