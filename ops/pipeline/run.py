"""The one checked way to run anything. The server, the library, the tests and the benchmarks all come here."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from ops.errors import Invalid, Refusal, member, quote
from ops.pipeline.account import UNMETERED, Account, Meter
from ops.pipeline.compiler import Program, compile_plan, specs_of_roots
from ops.pipeline.inference import infer_steps
from ops.pipeline.inputs import content_of, size_class, type_key
from ops.pipeline.plan import Plan, Step, require_changeable
from ops.pipeline.stacking import Unstackable
from ops.pipeline.tally import Tally
from ops.values.dtypes import NUMPY
from ops.values.foreign import PlainRows, adopt
from ops.values.frames import Frame, Grid
from ops.values.operands import BlobRef, Value
from ops.values.spec import ShapeLimits

# A plan keeps compiled forms for about this many steps in all.
_REMEMBERED_STEPS = 4096
_NUMERIC = frozenset(NUMPY.values()) - {NUMPY["string"]}


class Blobs:
    """The values of the blobs that a plan's steps name. It serves many runs, as long as their types stay."""

    def __init__(self, plan: Plan, resolve: Callable[[BlobRef], Value]) -> None:
        self.values = [resolve(reference) for reference in plan.blobs.values()]
        self.resolve = resolve
        # As one string, which keeps its hash.
        self.types = (
            repr(list(map(type_key, self.values))) if len(self.values) > 3 else tuple(map(type_key, self.values))
        )


def _no_session(reference: BlobRef) -> Value:
    raise Invalid(f"There is nowhere to find the blob {quote(reference.name)}.", reference.field, code="missing")


class _Programs(NamedTuple):
    """For one set of types: the inputs whose content matters, and a program for each content."""

    by_content: tuple[str, ...]
    programs: dict[tuple[str, ...], Program]


class Run:
    """One run of a plan. It can stop before a costly step, and go on from there in another thread."""

    def __init__(
        self,
        plan: Plan,
        inputs: Mapping[str, Any],
        limits: ShapeLimits,
        meter: Meter = UNMETERED,
        blobs: Blobs | None = None,
        frame: Frame | None = None,
        tally: Tally | None = None,
    ) -> None:
        self._plan, self._limits, self._frame, self._beside = plan, limits, frame, inputs
        blobs = blobs or Blobs(plan, _no_session)
        self._blobs = blobs.values
        given = self._resolved(inputs, blobs.resolve) if inputs else inputs
        self._inputs = given = frame.select(plan.wanted, given, meter.reserve) if frame else given
        if type(given) is dict:
            self._key = (limits, blobs.types, *given, *map(type_key, given.values()))
        else:
            grid = cast(Grid, given)
            self._key = (limits, blobs.types, grid.layout, size_class(grid.rows), *map(type_key, grid.beside.values()))
        # Only where others wait for the machine is it worth refusing a run before its first steps have run.
        looks_ahead = len(plan.steps) > 1 and meter is not UNMETERED
        foresee = partial(_foresee, plan, given, blobs.values, limits) if looks_ahead else None
        self.account = Account(limits, meter, foresee)
        self.account.tally = tally
        self._start(self._remembered() or self._compile(stacking=True, remember=True))

    def _resolved(self, inputs: Mapping[str, Any], resolve: Callable[[BlobRef], Value]) -> dict[str, Any]:
        given = dict(inputs)
        for change in self._plan.in_place:
            if (value := inputs.get(cast(str, change.key))) is not None:
                require_changeable(change, value)
                if change.always and type(value) is not BlobRef:
                    given[str(change.key)] = value.copy()
        for name, value in inputs.items():
            kind = type(value)
            if kind is np.ndarray:
                flags = value.flags
                if not (flags.c_contiguous and flags.aligned and value.dtype in _NUMERIC):
                    given[name] = adopt(value, f"inputs.{name}")
            elif kind is BlobRef:
                given[name] = resolve(value) if name in self._plan.inputs else np.empty(0)
            elif kind is PlainRows:
                given[name] = adopt(value, f"inputs.{name}")
        return given

    def _remembered(self) -> Program | None:
        known: _Programs | None = self._plan.programs.get(self._key)
        if known is None:
            return None
        return known.programs.get(self._contents(known.by_content) if known.by_content else ())

    def _contents(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(content_of(self._inputs[name]) for name in names)

    def _compile(self, *, stacking: bool, remember: bool) -> Program:
        plan = self._plan
        try:
            program = compile_plan(plan, self._inputs, self._blobs, self._limits, stacking=stacking)
        except Refusal as refusal:
            raise self._located(refusal, None) from None
        if remember:
            kept = sum(len(each.programs) for each in list(plan.programs.values()))
            if kept > min(4 + _REMEMBERED_STEPS // len(plan.steps or [None]), 64):
                plan.programs.clear()
            known = plan.programs.setdefault(self._key, _Programs(program.by_content, {}))
            if known.by_content == program.by_content:
                known.programs[self._contents(program.by_content)] = program
        return program

    def _start(self, program: Program) -> None:
        self._program, self._done = program, 0
        self._values = [self._inputs, *self._blobs, *program.slots]

    # Infinity and NaN are answers, not causes for a warning.
    @np.errstate(all="ignore")
    def advance(self, allowance: float = math.inf) -> bool:
        """Run steps for as long as the bytes read and written stay within the allowance. True when all have run."""
        values, account, step = self._values, self.account, None
        account.allowance = allowance
        try:
            for done, (act, step, frees) in enumerate(self._program.instructions[self._done :], self._done):  # noqa: B007
                if not act(values, account):
                    self._done = done
                    return False
                if account.worked > account.quiet:
                    for slot in frees:
                        values[slot] = None
        except (Invalid, Unstackable) as error:
            if not self._program.stacks:
                raise self._located(cast(Invalid, error), step) from None
            # Stacked steps change nothing. One by one, they take columns of any lengths, and say whose fault it is.
            account.made = 0
            if account.tally:
                account.tally.clear()
            self._start(self._compile(stacking=False, remember=isinstance(error, Unstackable)))
            return self.advance(allowance)
        except Refusal as refusal:
            raise self._located(refusal, step) from None
        self._done = len(self._program.instructions)
        return True

    def _located(self, refusal: Refusal, step: Step | None) -> Refusal:
        """Make an error name its step, and point to the caller's own data if that is at fault."""
        name, place = (step.locate(refusal) if step else refusal).value or ("", "")
        steps_were_sent = (refusal.field or "").startswith("pipeline.")
        if name in self._plan.inputs and (place or not steps_were_sent):
            frame = None if name in self._beside else self._frame
            refusal.field = frame.field_of(name, place) if frame else member("inputs", name) + place
        return refusal

    def outputs(self) -> dict[str, Value]:
        if self._done < len(self._program.instructions):
            self.advance()
        return dict(zip(self._plan.outputs, self._program.fetch_outputs(self._values), strict=True))


def _foresee(plan: Plan, inputs: Mapping[str, Any], blobs: Sequence[Value], limits: ShapeLimits) -> int:
    typed = infer_steps(plan, specs_of_roots(plan, inputs, blobs), plan.literals)
    return sum(limits.check(spec, None) for each in typed for spec in each.outputs if spec)
