"""The root of the error tree, and helpers that keep messages short."""

import difflib
import heapq
import json
from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np

QUOTED_LENGTH = 64
_LISTED_LENGTH = 1500
_NEAR = 0.72
BLOB_HINT = 'A stored blob is written {"blob": NAME}.'


class Refusal(Exception):
    """A request that cannot be served. `code` is stable; `field` points into the request."""

    code = "refused"
    # Set once `field` is final. Until then it counts from a step.
    is_placed = False
    # The name of the pipeline's value that is at fault, and the place within it.
    value: tuple[str, str] | None = None

    def __init__(self, detail: str, field: str | None = None, *, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.field = field
        self.code = code or self.code

    def __str__(self) -> str:
        return f"{self.field}: {self.detail}" if self.field else self.detail


class Invalid(Refusal, ValueError):
    """The request is readable but wrong."""

    code = "invalid_value"


class TooLarge(Refusal):
    """The request is past a size limit."""

    code = "too_large"


class PluginError(Exception):
    """Why an operator cannot be added, in one line."""


def member(field: str, name: object) -> str:
    return f"{field}.{clip(str(name))}" if field else clip(str(name))


def clip(text: str) -> str:
    return text if len(text) <= QUOTED_LENGTH else text[:QUOTED_LENGTH] + "..."


def quote(value: object) -> str:
    """Show a caller's value as they wrote it, but never a whole payload."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return json.dumps(clip(value), ensure_ascii=False)
    if value is None or isinstance(value, int | float):
        return clip(json.dumps(value))
    if isinstance(value, dict):
        return "an object"
    return "binary data" if isinstance(value, bytes | memoryview) else "an array"


def show_shape(shape: Sequence[int | None]) -> str:
    return clip(json.dumps(list(shape)))


def listing(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else "".join(names)


def subscript(flat_position: int, shape: Sequence[int]) -> str:
    """Turn a row-major position into `[1][0]`."""
    return "".join(f"[{axis}]" for axis in np.unravel_index(flat_position, shape or (1,))[: len(shape)])


def nearest(name: str, valid: Iterable[str]) -> str | None:
    """The valid name that this one may be a slip for."""
    by_spelling, wanted = {_spelling(candidate): candidate for candidate in valid}, _spelling(name)
    # The full comparison is slow on long names, so only the likeliest get it.
    likeliest = heapq.nlargest(
        8, by_spelling, key=lambda each: difflib.SequenceMatcher(None, each, wanted).quick_ratio()
    )
    near = difflib.get_close_matches(wanted, likeliest, n=1, cutoff=_NEAR)
    # Else it may be a part of a name, or a name with an ending.
    near = near or [
        each
        for each in by_spelling
        if (len(wanted) > 2 and wanted in each) or (wanted.startswith(each) and (len(each) > 2 or len(wanted) < 3))
    ]
    return by_spelling[near[0]] if len(near) == 1 else None


def _spelling(name: str) -> str:
    return clip(name).lower().replace("_", "").replace("-", "")


def suggest(name: str, valid: Iterable[str]) -> str:
    """End a sentence about an unknown name with a near one, or else with those that are valid."""
    names = sorted(valid)
    if near := nearest(name, names):
        return f"the nearest valid name is {quote(near)}."
    lengths = accumulate(len(clip(each)) + 2 for each in names)
    shown = [clip(each) for each, length in zip(names, lengths, strict=True) if length < _LISTED_LENGTH]
    more = f" and {len(names) - len(shown)} more" * (len(shown) < len(names))
    return f"the valid names are: {', '.join(shown)}{more}." if names else "there are none here."


def unknown_name(what: str, name: str, valid: Iterable[str], field: str | None, hint: str = "") -> Invalid:
    """`hint` is a sentence on what may have been meant, if no name is near."""
    names = list(valid)
    detail = f"Unknown {what} {quote(name)}; {suggest(name, names)}"
    return Invalid(f"{detail} {hint}" if hint and not nearest(name, names) else detail, field, code="unknown_name")
