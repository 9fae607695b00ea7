"""What one written element may become. These are the "nothing changes silently" rules."""

import math
import re

from ops.errors import Invalid, quote
from ops.values.dtypes import BOUNDS

Scalar = bool | int | float | str

EXACT_INTEGERS = 2**53
NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
# The smallest magnitudes that round to infinity.
OVERFLOWS_AT = {"float16": 2**16 - 2**4, "float32": 2**128 - 2**103, "float64": 2**1024 - 2**970}

_SURROGATE = re.compile("[\ud800-\udfff]")
# Only an integer's one plain spelling, or "007" and "7" would become one id.
DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,39}")


def name_non_finite(number: float) -> str:
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def read_scalar(written: object, dtype: str, field: str | None = None) -> Scalar:
    if dtype == "string":
        if type(written) is str:
            if _SURROGATE.search(written):
                raise Invalid("A string must be Unicode text; got a lone surrogate.", field)
            return written
        raise _refuse("A string is needed", written, field)
    if dtype == "bool":
        if isinstance(written, int | float) and written in (0, 1):
            return bool(written)
        raise _refuse("A bool is true, false, 0 or 1", written, field)
    return read_integer(written, dtype, field) if dtype in BOUNDS else _read_float(written, dtype, field)


def read_integer(written: object, dtype: str | None = None, field: str | None = None) -> int:
    if type(written) is float and written.is_integer():
        if abs(written) >= EXACT_INTEGERS:
            raise _refuse("An integer from 2^53 up loses digits when written as a float", written, field)
    elif type(written) is not int and not (type(written) is str and DECIMAL.fullmatch(written)):
        padded = type(written) is str and written.removeprefix("-").isdecimal()
        rule = f"An integer is needed{f' for {dtype}' if dtype else ''}"
        raise _refuse(f"{rule}, in plain digits with no leading zero" if padded else rule, written, field)
    number = int(written)
    if dtype:
        low, high = BOUNDS[dtype]
        if not low <= number <= high:
            raise _refuse(f"{dtype} holds {low} to {high}", written, field)
    return number


def _read_float(written: object, dtype: str, field: str | None) -> float:
    if type(written) is str and written in NON_FINITE:
        return NON_FINITE[written]
    if type(written) is not int and type(written) is not float:
        raise _refuse(f"A number is needed for {dtype}", written, field)
    magnitude = abs(written)
    # An integer is rounded to float64 first, which may be what carries it over the edge.
    if magnitude != math.inf and (magnitude >= OVERFLOWS_AT["float64"] or float(magnitude) >= OVERFLOWS_AT[dtype]):
        raise _refuse(f"The number is too large for {dtype}", written, field)
    return float(written)


def _refuse(rule: str, written: object, field: str | None) -> Invalid:
    return Invalid(f"{rule}; got {quote(written)}.", field)
