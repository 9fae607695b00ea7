"""A definition's one canonical form, and its digest. Models are pinned to digests, so neither may ever change."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from ops.errors import Invalid, Refusal, member
from ops.pipeline.plan import locate
from ops.values.columns import Masked, masked, unmasked
from ops.values.operands import BlobRef, Value, spec_of
from ops.values.strings import Strings
from schemas.documents import requests
from schemas.documents.reader import Reader
from schemas.forms.plain import to_plain
from schemas.forms.values import read_operand, read_spec, write_spec, write_value
from schemas.reading import Limits

# A definition as plain JSON, with {"constant": NAME} in place of each typed constant.
Outline = dict[str, Any]

_read_pipeline, _read_step = Reader(requests.Pipeline), Reader(requests.Step)


def digest_of(definition: Mapping[str, Any], limits: Limits) -> str:
    return digest_of_outline(take_apart(definition, limits)[0])


def digest_of_outline(outline: Outline) -> str:
    # Members are sorted, but the order of the inputs and of the outputs counts.
    listed = {name: list(outline[name].items()) for name in ("inputs", "outputs") if isinstance(outline[name], dict)}
    return hashlib.sha256(_canonical(outline | listed)).hexdigest()


def name_of(constant: Value) -> str:
    """The SHA-256 of its description, and then of each of its arrays."""
    document = write_value(constant)
    arrays = {name: part for name, part in sorted(document.items()) if isinstance(part, np.ndarray | Strings | Masked)}
    hashed = hashlib.sha256()

    def add(part: Any) -> None:
        hashed.update(memoryview(part).nbytes.to_bytes(8, "little"))
        hashed.update(part)

    add(_canonical(document | {name: len(array) for name, array in arrays.items()}))
    for array in arrays.values():
        values, valid = unmasked(masked(*unmasked(array)))
        add(b"" if valid is None else valid)
        for part in values.packed() if isinstance(values, Strings) else [values]:
            add(part)
    return hashed.hexdigest()


def take_apart(definition: Mapping[str, Any], limits: Limits) -> tuple[Outline, dict[str, Value]]:
    """The outline, and each distinct constant by its name."""
    constants: dict[str, Value] = {}
    # By identity, so that a table which many steps share is hashed once.
    seen: dict[int, Any] = {}

    def outline_source(written: Any, field: str) -> Any:
        if id(written) not in seen:
            operand = read_operand(written, field, limits.values)
            if isinstance(operand, BlobRef) or spec_of(operand).untyped:
                return plain(written)
            limits.values.check(spec_of(operand), field)
            seen[id(written)] = name = name_of(cast(Value, operand))
            constants.setdefault(name, cast(Value, operand))
        return {"constant": seen[id(written)]}

    return outline_of(dict(definition), limits, outline_source), constants


def outline_of(definition: object, limits: Limits, outline_source: Callable[[Any, str], Any]) -> Outline:
    """`outline_source` is given each input of a step that is not a name, and its field.

    No operator is looked at, so an argument that was left out stays out, whatever its default.
    """
    document, steps = _read_pipeline(definition), []
    for number, written in enumerate(document["steps"]):
        try:
            step = _read_step(written)
            sources = {
                name: source if type(source) is str else outline_source(source, member("inputs", name))
                for name, source in step.get("inputs", {}).items()
            }
            args = plain(step.get("args", {}))
        except Refusal as refusal:
            raise locate(refusal, f"steps[{number}]", None) from None
        steps.append({"op": step["op"], "inputs": sources, "args": args, "outputs": step.get("outputs", {})})
    inputs: Any = document.get("inputs", [])
    if isinstance(inputs, dict):
        declared = {name: read_spec(spec, member("inputs", name), limits.values) for name, spec in inputs.items()}
        inputs = {name: write_spec(spec) for name, spec in declared.items()} or []
    return {"inputs": plain(inputs), "steps": steps, "outputs": document.get("outputs", [])}


def plain(node: Any) -> Any:
    """As `to_plain`, of a document that a program made, with tuples and numpy's types in it."""
    return to_plain(_as_lists(node))


def _as_lists(node: Any) -> Any:
    if isinstance(node, np.ndarray | np.generic):
        return node.tolist()
    if type(node) is dict:
        return {name: _as_lists(part) for name, part in node.items()}
    return list(map(_as_lists, node)) if type(node) in (list, tuple) else node


def as_json(document: Any, **layout: Any) -> bytes:
    """Python's own writer spells NaN and the infinities, and keeps 1.0 apart from 1."""
    try:
        return json.dumps(document, ensure_ascii=False, **layout).encode()
    except UnicodeEncodeError:
        raise Invalid("A string must be Unicode text; got a lone surrogate.") from None


def _canonical(document: Any) -> bytes:
    return as_json(document, sort_keys=True, separators=(",", ":"))
