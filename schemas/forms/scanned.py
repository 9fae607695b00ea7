"""Large arrays that a scanner has read straight into numpy, and how they get past the document's parser."""

import secrets
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ops.errors import Invalid
from ops.kernels.arrays import Array
from schemas.forms.cells import Cells
from schemas.reading import Body

_PLACEHOLDER = secrets.token_hex(8)
# Members that hold settings, which are wanted as plain lists whatever their size.
_SETTINGS = frozenset({"args", "parameters", "shape", "value_shape"})
# These others may have tensors within, but are none themselves.
_NO_TENSOR = _SETTINGS | {"steps", "inputs", "outputs", "records"}


class ScannedArray(NamedTuple):
    """`shape` has the second axis as None where rows differ in length."""

    cells: Cells
    shape: tuple[int | None, ...]
    row_lengths: Array
    # The slow way, for the rules for single elements. It claims the memory that the list takes.
    as_list: Callable[[], list[Any]]


def lift_out(body: Body, spans: Iterable[tuple[int, int]], encode: Callable[[str], bytes]) -> tuple[bytes, list[str]]:
    """Give the body with a placeholder string for each span, and the placeholders."""
    pieces: list[Body] = []
    placeholders: list[str] = []
    done = 0
    for start, stop in spans:
        placeholders.append(f"{_PLACEHOLDER}{len(placeholders)}")
        pieces += (body[done:start], encode(placeholders[-1]))
        done = stop
    return b"".join([*pieces, body[done:]]), placeholders


def put_back(document: Any, lifted: dict[str, Any]) -> Any:
    restored = _restore(document, lifted, plain=False)
    # A placeholder that stayed in the document could be stored, or quoted in an error.
    if lifted:
        raise Invalid("An array of elements must hold no objects.")
    return restored


def _restore(node: Any, lifted: dict[str, Any], *, plain: bool) -> Any:
    if type(node) is str and node in lifted:
        content = lifted.pop(node)
        return content.as_list() if plain and type(content) is ScannedArray else content
    if type(node) is dict:
        return {
            name: _restore(member, lifted, plain=plain or name in (_NO_TENSOR if type(member) is str else _SETTINGS))
            for name, member in node.items()
        }
    if type(node) is list and node and type(node[0]) is dict:
        return [_restore(item, lifted, plain=plain) for item in node]
    return node
