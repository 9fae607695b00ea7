"""Pydantic's errors, as one sentence about one field."""

from collections.abc import Collection, Iterable

from pydantic import ValidationError

from ops.errors import Invalid, Refusal, member, quote, unknown_name


def first_unknown(what: str, given: Iterable[object], valid: Collection[str], field: str, hint: str = "") -> Invalid:
    name = str(next(name for name in given if name not in valid))
    return unknown_name(what, name, valid, member(field, name), hint)


def explain(error: ValidationError, field: str) -> Refusal:
    first = error.errors(include_url=False)[0]
    for step in first["loc"]:
        field = f"{field}[{step}]" if isinstance(step, int) else member(field, step)
    if first["type"] == "missing":
        return Invalid(f"{field} is required.", field, code="missing")
    if first["type"] == "value_error":
        refusal: Refusal = first["ctx"]["error"]
        refusal.field = field or None
        return refusal
    rule = first["msg"].replace("Input", field, 1).replace("a valid dictionary", "an object")
    return Invalid(f"{rule}; got {quote(first['input'])}.", field, code="wrong_type")
