"""What an operator that learns gives to fitting."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ops.summaries.summary import Summary


class Result(NamedTuple):
    """Of one of a replacement's steps, by its number. -1 is the input of the step that is replaced."""

    step: int


class Replacement:
    """The plain steps that stand for a step once it has learnt. The last of them gives its result."""

    source = Result(-1)

    def __init__(self, facts: Mapping[str, int] = {}) -> None:
        """`facts` are about the data, for reports."""
        self.facts = facts
        self._steps: list[tuple[str, Mapping[str, Any], str, dict[str, Any]]] = []

    def add(self, operator: str, args: Mapping[str, Any] = {}, output: str = "out", /, **inputs: Any) -> Result:
        self._steps.append((operator, args, output, inputs))
        return Result(len(self._steps) - 1)

    def written(self, source: str, names: Callable[[], str], result: str) -> list[dict[str, Any]]:
        """As a pipeline's document has them. `names` makes up one for each value on the way."""
        named = [*(names() for _ in self._steps[1:]), result, source]
        return [
            {
                "op": operator,
                "inputs": {name: named[x.step] if isinstance(x, Result) else x for name, x in inputs.items()},
                **({"args": dict(args)} if args else {}),
                "outputs": {output: name},
            }
            for name, (operator, args, output, inputs) in zip(named, self._steps, strict=False)
        ]


class Learner(NamedTuple):
    # Empty, to be given the step's input a batch at a time.
    summary: Summary
    # It takes the summary. That of a vocabulary may also be given an earlier Index to extend.
    learn: Callable[..., Replacement]
    # Set for a vocabulary.
    key_dtype: str = ""
