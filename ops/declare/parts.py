"""The parts that an operator is declared with."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from ops.values.dtypes import ALL, INTEGERS
from ops.values.spec import Kind, Spec


@dataclass(frozen=True)
class Input:
    """An input, with the rules that many operators share. The engine enforces them."""

    doc: str
    dtypes: tuple[str, ...] = ALL
    _: KW_ONLY
    kinds: tuple[Kind, ...] = ("tensor",)
    rank: int | None = None
    min_rank: int = 0
    # Inputs with one tag share a dtype. A map's keys carry `same`, its values `values_same`.
    same: str | None = None
    values_same: str | None = None
    # These are keys for a table, which takes integers of any dtype by value.
    any_width: bool = False
    # For lengths: the inputs whose first axis they cut. Any of those may come as rows.
    cuts: tuple[str, ...] | None = None
    # For indices: the input whose first axis they pick from.
    picks: str | None = None
    # The operator reads only a part of it, so its size says nothing of the work.
    reads_part: bool = False
    # The kernel may keep a couple of 8-byte numbers for each element, however narrow its dtype.
    needs_scratch: bool = False
    # It holds positions, so it may have any integer dtype. The function gets int32 or int64.
    counts: bool = False
    # The function gets a masked tensor if an element is missing. Other inputs refuse one.
    takes_missing: bool = False
    # Untyped strings that all spell integers are taken for integers.
    prefers_integers: bool = False
    # The answer depends on how its elements are ordered.
    ordered: bool = False
    # For a table: the function also works on Tables, with keys that have a row for each.
    # For numbered inputs: it also takes one matrix of numbers in place of the list, and gives a result of that size.
    stacks: bool = False
    # It may be left out. Such an input comes last, and its parameter has the default None.
    optional: bool = False
    # The operator changes it in place; "seldom" tries without a writer's lock first.
    changes: Literal["always", "seldom"] | None = None
    # Given the inputs' Specs and the arguments, it gives other rules to use for that call, or None.
    varies: Callable[[Mapping[str, Spec | None], Mapping[str, Any]], "Input | None"] | None = None

    @property
    def usual(self) -> str:
        """The dtype of empty untyped data, and of data whose own dtype is not taken."""
        if self.cuts is not None:
            return "int32"
        return next((dtype for dtype in ("int64", "float64") if dtype in self.dtypes), self.dtypes[0])


TENSOR_OR_ROWS: tuple[Kind, ...] = ("tensor", "rows")


def lengths_of(*cuts: str, doc: str | None = None) -> Input:
    return Input(doc or f"How many items of {cuts[0]} each row has.", INTEGERS, rank=1, cuts=cuts, counts=True)


def positions(doc: str, **rules: Any) -> Input:
    return Input(doc, INTEGERS, counts=True, **rules)


@dataclass(frozen=True)
class Output:
    doc: str
    kind: Kind = "tensor"
    # The boolean argument without which the output is not made.
    only_if: str | None = None
    # Whether a tensor can be rows, where that does not follow from the inputs being rows.
    may_be_rows: bool | None = None


@dataclass(frozen=True)
class Example:
    """A request as JSON, with its answer written by hand. Tests and /docs both replay it."""

    title: str
    inputs: Mapping[str, Any]
    gives: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    args: Mapping[str, Any] = field(default_factory=dict)
    save: Mapping[str, str] = field(default_factory=dict)
    # The operator whose saving example stores the blob that this one needs.
    after: str | None = None
    # Part of the `detail` that the request is refused with.
    fails: str | None = None

    @property
    def body(self) -> dict[str, Any]:
        parts = {"inputs": self.inputs, "args": self.args, "save": self.save}
        return {name: part for name, part in parts.items() if part}


def typed(dtype: str, data: Any) -> dict[str, Any]:
    return {"dtype": dtype, "data": data}


def in_rows(*rows: list[Any]) -> dict[str, Any]:
    """Rows of single elements, in the form that both a request and a reply have."""
    return {"lengths": [len(row) for row in rows], "data": [item for row in rows for item in row]}
