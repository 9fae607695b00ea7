"""The built-in operators."""

from ops.loading import load_registry

OPERATORS = load_registry()
# Those that a server can run.
SERVED = {name: operator for name, operator in OPERATORS.items() if not operator.learns}
