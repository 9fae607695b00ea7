"""One step of a compiled plan: size up its operands, make them safe for kernels, and call the operator."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, cast

import numpy as np

from ops.errors import Invalid
from ops.kernels.segments import check_positions
from ops.pipeline.account import Account
from ops.pipeline.binding import Binding
from ops.pipeline.dictionaries import on_entries
from ops.pipeline.inference import TypedStep
from ops.pipeline.lifting import items_of, lift, repeated_bytes, repeated_text
from ops.pipeline.ordering import requiring_one_order
from ops.pipeline.plugins import as_built_in
from ops.pipeline.tally import Tally
from ops.values.casting import convert
from ops.values.columns import Lengths, Masked, Rows, place_of
from ops.values.dtypes import IDS
from ops.values.foreign import release
from ops.values.operands import Table, spec_of
from ops.values.spec import LIST, Shape, ShapeLimits, Spec
from ops.values.strings import Strings

_SCRATCH_BYTES = 16
_REMEMBERED_SHAPES = 16
_FLAT_POSITION = re.compile(r"inputs\.(\w+)\[(\d+)\]")
_shape_of = attrgetter("shape")


class Cost(NamedTuple):
    """In bytes, for operands of certain shapes."""

    work: int
    made: int
    claimed: int
    # The outputs whose sizes depend on the data.
    open_ended: list[Spec]


def fetcher(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


class Call:
    def __init__(
        self,
        group: Sequence[TypedStep],
        sources: Sequence[int],
        targets: Sequence[int],
        limits: ShapeLimits,
        *,
        ambiguous: bool,
    ) -> None:
        """A `group` of several is stacked. `sources` has a slot for each of the binding's inputs.

        `ambiguous` is for ordering untyped digits.
        """
        step, settled, outputs = typed = group[0]
        self._binding = binding = step.binding
        self._args, self._lifted, self._split, self._limits = step.args, settled.lifted, settled.split, limits
        self._fetch, self._targets = fetcher(sources), targets
        self._target = targets[0] if len(targets) == 1 else None
        self._function = _function_of(typed, ambiguous=ambiguous)
        self._costs: dict[tuple[Shape, ...], Cost] = {}
        specs, operator = cast(dict[str, Spec], settled.specs), binding.operator
        # The lengths of rows were checked when the rows were made, so they cost nothing unless the items do.
        unread = {name for name, declared, _ in binding.inputs if declared.reads_part}
        unread |= {lengths for name, lengths in settled.split.items() if name in unread}
        self._read = [(at, bound) for at, bound in enumerate(binding.inputs) if bound.name not in unread]
        self._texts = [at for at, (name, _, _) in self._read if specs[name].dtype == "string"]
        self._position = position = {bound.name: at for at, bound in enumerate(binding.inputs)}
        counting = [bound for bound in binding.inputs if bound.declared.counts or bound.declared.picks]
        self._widened = [(position[name], field) for name, _, field in counting if specs[name].dtype not in IDS]
        self._cutting = [
            (position[name], name, field, [(position[cut], cut) for cut in binding.cuts[name]])
            for name, declared, field in counting
            if declared.cuts is not None
        ]
        self._picking = [(position[name], position[each.picks], field) for name, each, field in counting if each.picks]
        self._checks = bool(self._widened or self._cutting or self._picking)
        self._makes_text = any(spec and spec.dtype == "string" for spec in outputs)
        self._steps, self._misses = [each.step for each in group], operator.misses
        self._extent, self._text_extent = operator.extent, operator.text_extent

    def run(self, values: list[Any], account: Account) -> bool:
        """False, with nothing done, if it would take more than the account allows for now."""
        operands = self._fetch(values)
        shapes = tuple(map(_shape_of, operands))
        work, made, claimed, open_ended = self._costs.get(shapes) or self._measure(operands, shapes)
        for at in self._texts:
            work += text_bytes(operands[at])
        if self._lifted and self._texts:
            work += repeated_text(operands)
        if self._checks or self._text_extent or (open_ended and self._extent):
            if account.worked + work > account.quiet and not account.admit(work, made, 0):
                return False
            try:
                operands = self._made_safe(operands, account)
                more = self._foreseen(open_ended, operands) if self._text_extent or (open_ended and self._extent) else 0
            except Invalid as refusal:
                raise self._placed(refusal, operands) from None
            work, made, claimed = work + more, made + more, claimed + more
        if account.worked + work > account.quiet and not account.admit(work, made, claimed):
            return False
        try:
            results = self._function(*operands)
        except Invalid as refusal:
            raise self._placed(refusal, operands) from None
        if self._misses and account.tally is not None:
            self._count(account.tally, operands[-1], results)
        account.worked += work
        account.made += made
        if self._target is not None:
            values[self._target] = results
        elif results:
            for target, result in zip(self._targets, results, strict=True):
                values[target] = result
        if self._makes_text or (open_ended and not self._extent):
            size = 0
            for target in self._targets:
                size += _size_of(values[target])
            account.add_unforeseen(size - made, claimed - made)
        return True

    def _count(self, tally: Tally, keys: Any, results: Any) -> None:
        assert self._misses
        items = (
            each.values if type(each) is Rows else each for each in (results if type(results) is tuple else [results])
        )
        tally.count(self._steps, keys, np.asarray(self._misses(*items, **self._args)))

    def _placed(self, refusal: Invalid, operands: Sequence[Any]) -> Invalid:
        """Kernels name an element by its flat position, and callers by its place in what they sent."""
        match = _FLAT_POSITION.fullmatch(refusal.field or "")
        if not match or match[1] not in self._position:
            return refusal
        name, operand = match[1], operands[self._position[match[1]]]
        shape, lengths = operand.shape, None
        if type(operand) is Rows:
            shape, lengths = shape[1:], operand.lengths.counts
        elif name in self._split:
            lengths = operands[self._position[self._split[name]]].counts
        elif self._lifted:
            shape = ()
        refusal.field = f"inputs.{name}{place_of(int(match[2]), shape, lengths) if shape else ''}"
        return refusal

    def _measure(self, operands: Sequence[Any], shapes: tuple[Shape, ...]) -> Cost:
        specs = [spec_of(operand) for operand in operands]
        promised = [spec for spec in self._binding.infer(specs, self._args, lifted=self._lifted) if spec]
        reads, scratch = 0, repeated_bytes(operands) if self._lifted else 0
        for at, (_, declared, _) in self._read:
            reads += specs[at].weight
            scratch += _SCRATCH_BYTES * (specs[at].size or 0) * (declared.needs_scratch or self._lifted)
            if declared.picks:
                picked = specs[self._position[declared.picks]]
                reads += (specs[at].size or 0) * picked.with_shape(picked.shape[1:]).weight
        if rereads := self._binding.operator.rereads:
            reads += rereads(*self._binding.grouped(specs), **self._args)
        if allocates := self._binding.operator.scratch:
            scratch += allocates(*self._binding.grouped(specs), **self._args)
        made = sum(self._limits.check(spec, None) for spec in promised if None not in spec.shape)
        open_ended = [spec for spec in promised if None in spec.shape]
        # A result whose size only the kernel can tell is at most about that of the inputs.
        unforeseen = reads if open_ended and not self._extent else 0
        if len(self._costs) >= _REMEMBERED_SHAPES:
            self._costs.clear()
        cost = self._costs[shapes] = Cost(reads + made + scratch, made, made + unforeseen + scratch, open_ended)
        return cost

    def _foreseen(self, open_ended: list[Spec], operands: Sequence[Any]) -> int:
        binding = self._binding
        if self._lifted:
            operands = list(items_of(operands, [bound.field for bound in binding.inputs])[1])
        given = binding.grouped(operands if binding.operator.built_in else list(map(release, operands)))
        text = int(self._text_extent(*given, **self._args)) if self._text_extent else 0
        if not (open_ended and self._extent):
            return text
        extent = int(self._extent(*given, **self._args))
        shapes = (
            spec.with_shape(tuple(extent if size is None else size for size in spec.shape)) for spec in open_ended
        )
        return text + sum(self._limits.check(spec, None) for spec in shapes)

    def _made_safe(self, operands: Sequence[Any], account: Account) -> Sequence[Any]:
        """Kernels check no bounds."""
        safe = list(operands)
        for at, field in self._widened:
            operand = safe[at]
            account.meter.reserve(8 * (operand.values if type(operand) is Rows else operand).size)
            if type(operand) is Rows:
                safe[at] = Rows(operand.lengths, convert(operand.values, "int64", field))
            else:
                safe[at] = convert(operand, "int64", field)
        for at, name, field, cuts in self._cutting:
            lengths = safe[at]
            if type(lengths) is not Lengths:
                lengths = safe[at] = account.lengths_of(lengths, field)
            for cut, cut_name in cuts:
                if lengths.total != safe[cut].shape[0]:
                    lengths.require_total(len(safe[cut]), name, cut_name, field)
        for at, picked, field in self._picking:
            check_positions(safe[at], len(safe[picked]), field)
        return safe


def _function_of(typed: TypedStep, *, ambiguous: bool) -> Callable[..., Any]:
    """It takes one operand for each of the binding's inputs."""
    binding, args = typed.step.binding, typed.step.args
    operator, fields = binding.operator, [bound.field for bound in binding.inputs]
    function: Callable[..., Any] = partial(operator.kernel, **args) if args else operator.kernel
    if not operator.built_in:
        function = as_built_in(operator, args)
    if operator.repeats:
        function = partial(_in_groups, function, binding)
    varying = [
        (at, spec)
        for at, spec in enumerate(typed.settled.specs.values())
        if spec and spec.shape and spec.kind in ("tensor", "rows")
    ]
    # The size of a map's lists is foreseen for the keys that are asked for, not for all the entries.
    has_lists = any(spec and spec.value_shape == LIST for spec in typed.settled.specs.values())
    if (
        operator.elementwise
        and not (typed.step.changed or has_lists)
        and [spec.dtype for _, spec in varying] == ["string"]
    ):
        function = on_entries(function, varying[0][0], is_costly=bool(operator.misses))
    if ambiguous:
        function = requiring_one_order(function, fields[0])
    return lift(function, fields) if typed.settled.lifted else function


def _in_groups(function: Callable[..., Any], binding: Binding, *operands: Any) -> Any:
    return function(*binding.grouped(operands))


def text_bytes(value: Any) -> int:
    while type(value) in (Rows, Masked):
        value = value.values
    return int(value.text_bytes) if type(value) is Strings else value.content_bytes


def _size_of(result: Any) -> int:
    if type(result) is np.ndarray:
        return result.nbytes
    return 0 if result is None else result.content_bytes if isinstance(result, Table) else int(result.nbytes)
