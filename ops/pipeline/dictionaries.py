"""Strings that came as a dictionary: a step that takes each one alone need only run on the entries."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ops.errors import Invalid
from ops.values.columns import Masked
from ops.values.strings import Strings


def on_entries(function: Callable[..., Any], position: int) -> Callable[..., Any]:
    """For an elementwise function that changes nothing, whose other operands are tables or scalars."""

    def run(*operands: Any) -> Any:
        column = operands[position]
        strings = column.values if type(column) is Masked else column
        if type(strings) is Strings and strings.coded and len(strings.coded[0]) < len(strings):
            entries, codes = strings.coded
            # An entry that no row uses may be refused, and an error must name a row.
            with suppress(Invalid):
                results = function(*operands[:position], entries, *operands[position + 1 :])
                if type(results) is tuple:
                    return tuple(each if each is None else each.take(codes, 0) for each in results)
                return results.take(codes, 0)
        return function(*operands)

    return run
