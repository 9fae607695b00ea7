"""Tensor operators for ranking and recommendation features, as a library and as an HTTP service."""
# ruff: noqa: F403, F405

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "Argument",
    "Choice",
    "DTypeName",
    "Example",
    "Expression",
    "Flag",
    "Index",
    "Input",
    "Integer",
    "Invalid",
    "Map",
    "Operator",
    "Output",
    "Pipeline",
    "Refusal",
    "Rows",
    "Spec",
    "TooLarge",
    "column",
    "create_app",
    "from_keras",
    "from_sklearn",
    "lengths_of",
    "load",
    "op",
    "run",
]

if TYPE_CHECKING:
    from opserve._names import *
    from opserve._service import create_app


def __getattr__(name: str) -> Any:
    """Names load when they are first used, so that only `create_app` pays for FastAPI."""
    if name not in __all__:
        raise AttributeError(f"module 'opserve' has no attribute {name!r}")
    globals()[name] = getattr(import_module("opserve._service" if name == "create_app" else "opserve._names"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
