"""Which outputs can be the columns of one table."""

from collections.abc import Mapping

from ops.errors import Invalid, member, quote
from ops.values.operands import Table, Value


def require_table(outputs: Mapping[str, Value]) -> None:
    first = next(iter(outputs), "")
    for name, value in outputs.items():
        if isinstance(value, Table):
            problem = "is a map or an index"
        elif not value.shape:
            problem = "is a scalar"
        elif value.shape[0] != outputs[first].shape[0]:
            problem = f"has {value.shape[0]} rows, and {quote(first)} has {outputs[first].shape[0]}"
        else:
            continue
        detail = f"A table's columns have one length, but {quote(name)} {problem}; choose others with `outputs`."
        raise Invalid(detail, member("outputs", name), code="not_a_table")
