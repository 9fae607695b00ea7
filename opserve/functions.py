"""Every operator as a function on expressions. functions.pyi has the built-in ones' signatures, for editors."""

from functools import partial
from typing import Any

from ops.errors import suggest
from opserve._expressions import call
from opserve._recipe import installed_operators

__all__ = ["call"]


def __getattr__(name: str) -> Any:
    if name not in __dir__():
        raise AttributeError(f"There is no operator {name}; {suggest(name, __dir__())}")
    function = partial(call, installed_operators()[name])
    function.__doc__ = installed_operators()[name].doc
    return function


def __dir__() -> list[str]:
    return [name for name, operator in installed_operators().items() if operator.outputs]
