"""The built-in operators."""

from ops.loading import load_registry

OPERATORS = load_registry()
