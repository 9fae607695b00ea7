"""A checked document as plain lists and scalars, which any encoding can carry."""

import math
from typing import Any

from ops.errors import Invalid, quote
from ops.values.dtypes import parse_dtype
from ops.values.scalars import name_non_finite
from schemas.forms.elements import from_bytes
from schemas.forms.scanned import ScannedArray

_DTYPE_OF = {"data": "dtype", "keys": "key_dtype", "values": "value_dtype"}
_CUTS = {"lengths": "int32", "offsets": "int64"}


def to_plain(node: Any, *, spell_non_finite: bool = False) -> Any:
    if isinstance(node, ScannedArray):
        node = node.as_list()
    if isinstance(node, dict):
        return {name: to_plain(_unpacked(node, name), spell_non_finite=spell_non_finite) for name in node}
    if isinstance(node, list):
        return [to_plain(item, spell_non_finite=spell_non_finite) for item in node]
    if isinstance(node, float) and spell_non_finite and not math.isfinite(node):
        return name_non_finite(node)
    if node is None or isinstance(node, float | str) or (isinstance(node, int) and -(2**63) <= node < 2**64):
        return node
    raise Invalid(f"A stored document holds strings, booleans and numbers of up to 64 bits; got {quote(node)}.")


def _unpacked(document: dict[Any, Any], name: object) -> Any:
    if not isinstance(name, str):
        raise Invalid(f"The names in an object are strings; got {quote(name)}.")
    member = document[name]
    if isinstance(member, bytes | memoryview) and name in _CUTS:
        return from_bytes(member, _CUTS[name], None, name).tolist()
    if isinstance(member, bytes | memoryview) and _DTYPE_OF.get(name) in document:
        return from_bytes(member, parse_dtype(document[_DTYPE_OF[name]]), None, name).tolist()
    return member
