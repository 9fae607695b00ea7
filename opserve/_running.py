"""A plan run on what a program gives it, through the engine that the server uses."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar, cast

import numpy as np

from ops.errors import Invalid, quote
from ops.pipeline.plan import Plan
from ops.pipeline.run import Blobs, Run
from ops.pipeline.tally import Tally
from ops.tables.keytable import KeyTable
from ops.tables.transaction import transaction_on
from ops.values.foreign import release
from ops.values.frames import Frame, Wanted
from ops.values.operands import BlobRef, Operand, Table, Value, require_complete, standalone
from opserve._recipe import SHAPES
from schemas.forms.values import read_operand

Result = TypeVar("Result")

_UNDECLARED = Wanted(None, as_rows=False)


def merged(inputs: Any, named: dict[str, Any]) -> tuple[Mapping[str, Any], Any]:
    """The inputs that come by name, and the frame if there is one."""
    if inputs is None:
        return named, None
    if not isinstance(inputs, Mapping):
        from opserve._frames import as_frame

        return named, as_frame(inputs)
    if twice := named.keys() & inputs.keys():
        raise TypeError(f"The input {min(twice)!r} is given twice.")
    return {**inputs, **named}, None


def plain_arguments(args: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments are read as JSON's are."""
    return {
        name: np.asarray(x, object).tolist()
        if isinstance(x, tuple)
        else x.tolist()
        if isinstance(x, np.ndarray | np.generic)
        else x
        for name, x in args.items()
    }


def released(outputs: Mapping[str, Value]) -> dict[str, Any]:
    return {name: release(value) for name, value in outputs.items()}


def run_plan(
    plan: Plan,
    given: Mapping[str, Any],
    frame: Any,
    blobs: Mapping[str, Any],
    finish: Callable[[Mapping[str, Value]], Result],
    tally: Tally | None = None,
) -> Result:
    """If `finish` refuses the outputs, no table has changed."""
    if frame is not None and not isinstance(frame, Frame):
        from opserve._frames import read_frame

        frame = read_frame(frame, plan.wanted, SHAPES)
    inputs: dict[str, Any] = {}
    held: dict[str, Any] = {}
    for name, value in given.items():
        field = f"inputs.{name}"
        if isinstance(value, Table):
            # The caller's table is what a stored blob is to the server.
            inputs[name], held[field] = BlobRef("", None, field), value
        else:
            inputs[name] = read_input(value, plan, name)
    references = plan.references(inputs)
    for reference in references.values():
        if reference.field not in held:
            if reference.name not in blobs:
                raise Invalid(f"Pass the blob {quote(reference.name)} in `blobs`.", reference.field, code="missing")
            held[reference.field] = read_blob(blobs[reference.name], reference.name)
    tables = [value for value in held.values() if isinstance(value, KeyTable)]
    changed = [held[references[each.key].field] for each in plan.in_place if each.key in references]
    with transaction_on(tables, changed):
        resolved = Blobs(plan, lambda reference: held[reference.field])
        return finish(Run(plan, inputs, SHAPES, blobs=resolved, frame=frame, tally=tally).outputs())


def read_input(value: object, plan: Plan, name: str) -> Operand | BlobRef:
    return _read(value, plan.wanted.get(name, _UNDECLARED), f"inputs.{name}")


@lru_cache(maxsize=64)
def _is_column(kind: type) -> bool:
    is_from_pandas = kind.__module__.partition(".")[0] == "pandas" and hasattr(kind, "dtype")
    return is_from_pandas or hasattr(kind, "__arrow_c_array__") or hasattr(kind, "__arrow_c_stream__")


def _read(value: object, wants: Wanted, field: str) -> Operand | BlobRef:
    kind: type = type(value)
    if not _is_column(kind):
        return read_operand(value, field, SHAPES)
    from opserve._frames import read_column

    return read_column(value, wants, field, SHAPES)


def read_blob(written: object, name: str) -> Value:
    value = standalone(cast(Operand, _read(written, _UNDECLARED, f"blobs.{name}")))
    require_complete(value, f"blobs.{name}", "A blob")
    return value
