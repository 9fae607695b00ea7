"""Operators and pipelines in this process, through the engine that the server uses."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from ops.declare.operator import Operator
from ops.errors import Refusal, unknown_name
from ops.loading import Plugin
from ops.pipeline.plan import Plan, plan_call
from opserve._expressions import Expression, document_of
from opserve._recipe import LIMITS, Recipe, installed_operators
from opserve._running import merged, plain_arguments, released, run_plan
from opserve._saving import replacing
from schemas.codecs.bundle.codec import read_bundle, write_bundle
from schemas.codecs.bundle.digest import digest_of

# A shorter frame is not worth cutting up among threads.
_LONG_FRAME_ROWS = 1 << 16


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
        if operator not in installed_operators():
            raise unknown_name("operator", operator, installed_operators(), None)
        operator = installed_operators()[operator]
    given, frame = merged(inputs, named)
    names = tuple(given)
    if frame is not None:
        from opserve._frames import names_in

        names += tuple(name for name in names_in(frame) if _takes(operator, name) and name not in given)
    plan = plan_call(operator, names, operator.read_arguments(plain_arguments(args) if args else {}))
    return run_plan(plan, given, frame, {}, released)


def _takes(operator: Operator, name: object) -> bool:
    stem, _, number = str(name).rpartition("_")
    return (number.isdecimal() and stem in operator.inputs) if operator.repeats else name in operator.inputs


class Pipeline:
    """Several operators as one function, from the document that the server takes. Threads may share it."""

    def __init__(self, definition: Mapping[str, Any], *, plugins: Iterable[Plugin] = ()) -> None:
        """`plugins` adds operators: modules, their names or paths, or the operators themselves."""
        self._recipe = Recipe(deepcopy(dict(definition)), tuple(plugins), {})

    @classmethod
    def of(cls, outputs: Mapping[str, Expression] = {}, /, **named: Expression) -> Self:
        """From an expression for each output. Its inputs are the columns that those use."""
        definition, plugins = document_of({**outputs, **named})
        return cls(definition, plugins=plugins)

    @classmethod
    def _from_recipe(cls, recipe: Recipe) -> Self:
        pipeline = cls.__new__(cls)
        pipeline._recipe = recipe
        return pipeline

    @property
    def inputs(self) -> list[str]:
        return list(self._recipe.plan.inputs)

    @property
    def outputs(self) -> list[str]:
        return list(self._recipe.plan.outputs)

    @property
    def definition(self) -> dict[str, Any]:
        """A copy of its document. Constants that were learnt, or given as arrays or tables, stay objects."""
        return deepcopy(dict(self._recipe.definition))

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of its steps and constants, which a server gives too."""
        return digest_of(self._recipe.definition, LIMITS)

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
        return run_plan(self._giving(outputs), *merged(inputs, named), blobs or {}, released)

    def transform(
        self,
        frame: Any,
        /,
        *,
        blobs: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
        keep: Sequence[str] = (),
        **named: Any,
    ) -> Any:
        """From a pandas, polars or Arrow frame, or a Ray dataset, to one of its kind, with a column for each output.

        The columns in `keep` follow, unchanged. A long frame is shared among the cores if its rows are independent.
        """
        from opserve._frames import as_frame, columns_of, is_ray_dataset, names_in, write_frame, write_outputs

        plan = self._giving(outputs)
        if is_ray_dataset(frame):
            from opserve._offline.ray import transform_dataset
            from opserve._offline.work import Work

            return transform_dataset(frame, Work(self._recipe, plan.outputs, blobs or {}, named), keep)
        frame = as_frame(frame)
        if len(frame) > _LONG_FRAME_ROWS:
            from opserve._offline.transforming import on_all_cores
            from opserve._offline.work import Work

            # On the whole frame, rows may depend on each other, and an error has its right place.
            with suppress(Refusal):
                columns = columns_of(frame, [name for name in names_in(frame) if name in plan.inputs], plan.wanted)
                return write_frame(
                    on_all_cores(Work(self._recipe, plan.outputs, blobs or {}, named), columns), frame, keep
                )
        return run_plan(plan, named, frame, blobs or {}, partial(write_outputs, like=frame, keep=keep))

    def fit(
        self, data: Any, /, *, extend: "Pipeline | None" = None, blobs: Mapping[str, Any] | None = None, **named: Any
    ) -> Self:
        """Give the pipeline with what its steps learn from a frame, a Ray dataset, or files, folders and globs.

        With `extend`, every id and statistic of that earlier pipeline stays, and only new keys are added.
        """
        from opserve._frames import is_ray_dataset
        from opserve._offline.fitting import Fitting

        how = Fitting(extend._recipe if extend else None, blobs or {}, named)
        if is_ray_dataset(data):
            from opserve._offline.ray import OnDataset, no_rows_of

            how.workers, data = OnDataset(data), no_rows_of(data)
        return self._from_recipe(how.fit(self._recipe, data))

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a bundle: the one file that `load`, `opserve transform` and a server take."""
        self._recipe.plan.require_fitted()
        bundle = write_bundle(self._recipe.definition, self._recipe.notes, LIMITS)
        with replacing(Path(path)) as staged:
            staged.write_bytes(bundle)

    def _giving(self, outputs: Sequence[str] | None) -> Plan:
        return self._recipe.plan if outputs is None else self._recipe.plan.selecting(outputs)

    def __repr__(self) -> str:
        return f"<Pipeline of {len(self._recipe.plan.steps)} steps, from {self.inputs} to {self.outputs}>"


def load(path: str | os.PathLike[str], *, plugins: Iterable[Plugin] = ()) -> Pipeline:
    """Read a bundle. Nothing in it is executed."""
    bundle = read_bundle(Path(path).read_bytes(), LIMITS)
    return Pipeline._from_recipe(Recipe(bundle.definition, tuple(plugins), bundle.notes))
