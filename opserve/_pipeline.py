"""Operators and pipelines in this process, through the engine that the server uses."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import cache, lru_cache, partial
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np

from ops.declare.operator import Operator
from ops.errors import Invalid, quote, unknown_name
from ops.loading import Plugin, load_registry
from ops.pipeline.inference import infer_declared
from ops.pipeline.plan import Plan, plan_call
from ops.pipeline.run import Blobs, Run
from ops.tables.keytable import KeyTable
from ops.tables.transaction import transaction_on
from ops.values.foreign import release
from ops.values.frames import Wanted
from ops.values.operands import BlobRef, Operand, Table, Value, require_complete, standalone
from ops.values.spec import ShapeLimits
from schemas.forms.pipelines import read_pipeline
from schemas.forms.values import read_operand
from schemas.reading import Limits

Result = TypeVar("Result")

_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
# Nobody else's requests need protecting here, so only what could never work is refused.
_SHAPES = ShapeLimits(max_rank=32, max_bytes=_BYTES)
_LIMITS = Limits(_SHAPES, _SHAPES, max_nesting=64, max_steps=sys.maxsize, max_inputs=sys.maxsize)
_installed_operators = cache(load_registry)
_UNDECLARED = Wanted(None, as_rows=False)


def run(
    operator: str | Operator,
    inputs: Any = None,
    /,
    *,
    args: Mapping[str, Any] | None = None,
    **named: Any,
) -> dict[str, Any]:
    """Run one operator, by name or as `op` declared it, on inputs given by keyword, in a mapping or in a frame.

    An operator that changes a map or an index changes the one that it is given.
    """
    if not isinstance(operator, Operator):
        if operator not in _installed_operators():
            raise unknown_name("operator", operator, _installed_operators(), None)
        operator = _installed_operators()[operator]
    given, frame = _merged(inputs, named)
    names = tuple(given)
    if frame is not None:
        from opserve._frames import names_in

        names += tuple(name for name in names_in(frame) if _takes(operator, name) and name not in given)
    return _run(plan_call(operator, names, operator.read_arguments(_plain(args or {}))), given, frame, {}, _released)


def _takes(operator: Operator, name: object) -> bool:
    stem, _, number = str(name).rpartition("_")
    return (number.isdecimal() and stem in operator.inputs) if operator.repeats else name in operator.inputs


class Pipeline:
    """Several operators as one function, from the document that the server takes. Threads may share it."""

    def __init__(self, definition: Mapping[str, Any], *, plugins: Iterable[Plugin] = ()) -> None:
        """`plugins` adds operators: modules, their names or paths, or the operators themselves."""
        self._definition, self._plugins = deepcopy(dict(definition)), tuple(plugins)
        operators = load_registry(self._plugins) if self._plugins else _installed_operators()
        self._plan = read_pipeline(self._definition, "", operators, _LIMITS)
        infer_declared(self._plan, dict.fromkeys(self._plan.blobs))

    @property
    def inputs(self) -> list[str]:
        return list(self._plan.inputs)

    @property
    def outputs(self) -> list[str]:
        return list(self._plan.outputs)

    def __call__(
        self,
        inputs: Any = None,
        /,
        *,
        blobs: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
        **named: Any,
    ) -> dict[str, Any]:
        """`inputs` is a mapping or a frame. `blobs` has each value that a step names as {"blob": NAME}."""
        return _run(self._giving(outputs), *_merged(inputs, named), blobs or {}, _released)

    def transform(
        self,
        frame: Any,
        /,
        *,
        blobs: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
        **named: Any,
    ) -> Any:
        """From a pandas, polars or Arrow frame to one of the same kind, with a column for each output."""
        from opserve._frames import as_frame, write_frame

        frame = as_frame(frame)
        return _run(self._giving(outputs), named, frame, blobs or {}, partial(write_frame, like=frame))

    def _giving(self, outputs: Sequence[str] | None) -> Plan:
        return self._plan if outputs is None else self._plan.selecting(outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        plugins = [each.__name__ if isinstance(each, ModuleType) else each for each in self._plugins]
        return partial(Pipeline, plugins=plugins), (self._definition,)

    def __repr__(self) -> str:
        return f"<Pipeline of {len(self._plan.steps)} steps, from {self.inputs} to {self.outputs}>"


def _merged(inputs: Any, named: dict[str, Any]) -> tuple[Mapping[str, Any], Any]:
    """The inputs that come by name, and the frame if there is one."""
    if inputs is None:
        return named, None
    if not isinstance(inputs, Mapping):
        from opserve._frames import as_frame

        return named, as_frame(inputs)
    if twice := named.keys() & inputs.keys():
        raise TypeError(f"The input {min(twice)!r} is given twice.")
    return {**inputs, **named}, None


def _plain(args: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments are read as JSON's are."""
    return {
        name: np.asarray(x, object).tolist()
        if isinstance(x, tuple)
        else x.tolist()
        if isinstance(x, np.ndarray | np.generic)
        else x
        for name, x in args.items()
    }


def _released(outputs: Mapping[str, Value]) -> dict[str, Any]:
    return {name: release(value) for name, value in outputs.items()}


def _run(
    plan: Plan,
    given: Mapping[str, Any],
    frame: Any,
    blobs: Mapping[str, Any],
    finish: Callable[[Mapping[str, Value]], Result],
) -> Result:
    """If `finish` refuses the outputs, no table has changed."""
    if frame is not None:
        from opserve._frames import read_frame

        frame = read_frame(frame, plan.wanted, _SHAPES)
    inputs: dict[str, Any] = {}
    held: dict[str, Any] = {}
    for name, value in given.items():
        field = f"inputs.{name}"
        if isinstance(value, Table):
            # The caller's table is what a stored blob is to the server.
            inputs[name], held[field] = BlobRef("", None, field), value
        else:
            inputs[name] = _read(value, plan.wanted.get(name, _UNDECLARED), field)
    references = plan.references(inputs)
    for reference in references.values():
        if reference.field not in held:
            if reference.name not in blobs:
                raise Invalid(f"Pass the blob {quote(reference.name)} in `blobs`.", reference.field, code="missing")
            blob = blobs[reference.name]
            held[reference.field] = blob if isinstance(blob, Table) else _read_blob(blob, reference.name)
    tables = [value for value in held.values() if isinstance(value, KeyTable)]
    changed = [held[references[each.key].field] for each in plan.in_place if each.key in references]
    with transaction_on(tables, changed):
        resolved = Blobs(plan, lambda reference: held[reference.field])
        return finish(Run(plan, inputs, _SHAPES, blobs=resolved, frame=frame).outputs())


@lru_cache(maxsize=64)
def _is_column(kind: type) -> bool:
    is_from_pandas = kind.__module__.partition(".")[0] == "pandas" and hasattr(kind, "dtype")
    return is_from_pandas or hasattr(kind, "__arrow_c_array__") or hasattr(kind, "__arrow_c_stream__")


def _read(value: object, wants: Wanted, field: str) -> Operand | BlobRef:
    kind: type = type(value)
    if not _is_column(kind):
        return read_operand(value, field, _SHAPES)
    from opserve._frames import read_column

    return read_column(value, wants, field, _SHAPES)


def _read_blob(written: object, name: str) -> Value:
    value = standalone(cast(Operand, _read(written, _UNDECLARED, f"blobs.{name}")))
    require_complete(value, f"blobs.{name}", "A blob")
    return value
