"""Operators and pipelines in this process, through the engine that the server uses."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import cache, partial
from types import ModuleType
from typing import Any, cast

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
from ops.values.operands import BlobRef, Operand, Table, Value, require_complete, standalone
from ops.values.spec import ShapeLimits
from schemas.forms.pipelines import read_pipeline
from schemas.forms.values import read_operand
from schemas.reading import Limits

_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
# Nobody else's requests need protecting here, so only what could never work is refused.
_SHAPES = ShapeLimits(max_rank=32, max_bytes=_BYTES)
_LIMITS = Limits(_SHAPES, _SHAPES, max_nesting=64, max_steps=sys.maxsize, max_inputs=sys.maxsize)
_installed_operators = cache(load_registry)


def run(
    operator: str | Operator,
    inputs: Mapping[str, Any] | None = None,
    /,
    *,
    args: Mapping[str, Any] | None = None,
    **named: Any,
) -> dict[str, Any]:
    """Run one operator, by name or as `op` declared it, on inputs given by keyword or in a mapping.

    An operator that changes a map or an index changes the one that it is given.
    """
    if not isinstance(operator, Operator):
        if operator not in _installed_operators():
            raise unknown_name("operator", operator, _installed_operators(), None)
        operator = _installed_operators()[operator]
    given = _merged(inputs, named)
    return _run(plan_call(operator, tuple(given), operator.read_arguments(_plain(args or {}))), given, {})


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
        inputs: Mapping[str, Any] | None = None,
        /,
        *,
        blobs: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
        **named: Any,
    ) -> dict[str, Any]:
        """`blobs` stands for the session: it has each value that a step names as {"blob": NAME}."""
        return _run(
            self._plan if outputs is None else self._plan.selecting(outputs), _merged(inputs, named), blobs or {}
        )

    def __reduce__(self) -> tuple[Any, ...]:
        plugins = [each.__name__ if isinstance(each, ModuleType) else each for each in self._plugins]
        return partial(Pipeline, plugins=plugins), (self._definition,)

    def __repr__(self) -> str:
        return f"<Pipeline of {len(self._plan.steps)} steps, from {self.inputs} to {self.outputs}>"


def _merged(inputs: Mapping[str, Any] | None, named: dict[str, Any]) -> Mapping[str, Any]:
    if inputs is None:
        return named
    if not isinstance(inputs, Mapping):
        raise TypeError(f"Inputs go by name, as keywords or in a mapping; got a bare {type(inputs).__name__}.")
    if twice := named.keys() & inputs.keys():
        raise TypeError(f"The input {min(twice)!r} is given twice.")
    return {**inputs, **named}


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


def _run(plan: Plan, given: Mapping[str, Any], blobs: Mapping[str, Any]) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    held: dict[str, Any] = {}
    for name, value in given.items():
        field = f"inputs.{name}"
        if isinstance(value, Table):
            # The caller's table is what a stored blob is to the server.
            inputs[name], held[field] = BlobRef("", None, field), value
        else:
            inputs[name] = read_operand(value, field, _SHAPES)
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
        outputs = Run(plan, inputs, _SHAPES, blobs=Blobs(plan, lambda reference: held[reference.field])).outputs()
    return {name: release(value) for name, value in outputs.items()}


def _read_blob(written: object, name: str) -> Value:
    value = standalone(cast(Operand, read_operand(written, f"blobs.{name}", _SHAPES)))
    require_complete(value, f"blobs.{name}", "A blob")
    return value
