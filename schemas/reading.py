"""What every reader shares: the limits, and the error for a body that cannot be read."""

from collections.abc import Callable
from typing import NamedTuple

from ops.errors import Refusal, TooLarge
from ops.values.spec import ShapeLimits

Body = bytes | memoryview
# Called with the bytes about to be allocated; raises if they cannot be had.
Reserve = Callable[[int], None]


class Unreadable(Refusal):
    """The body is not in the format that it claims."""

    code = "unreadable_body"


class Limits(NamedTuple):
    # For what a caller sends, and for what operators make.
    values: ShapeLimits
    results: ShapeLimits
    max_nesting: int
    max_steps: int
    max_inputs: int

    def check_inputs(self, count: int, field: str = "inputs") -> None:
        if count > self.max_inputs:
            raise TooLarge(f"At most {self.max_inputs} values may be named here (--max-inputs); got {count}.", field)

    def check_nesting(self, depth: int) -> None:
        if depth > self.max_nesting:
            raise TooLarge(f"A body nests at most {self.max_nesting} levels deep (--max-nesting); got more.")
