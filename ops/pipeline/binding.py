"""Match a call's inputs to an operator, and settle their types by the rules that operators share."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

from ops.declare.operator import Operator
from ops.declare.parts import Input
from ops.errors import Invalid, listing, quote, show_shape, unknown_name
from ops.pipeline.lifting import as_items, lifted_spec
from ops.values.dtypes import ANY_INTEGER, BOUNDS, DIGITS, IDS
from ops.values.spec import Spec

# Untyped inputs that must agree take the last of their dtypes in this order.
_BY_CONTENT = ("", "bool", "int64", "float64", DIGITS, "string")


class BoundInput(NamedTuple):
    name: str
    declared: Input
    field: str

    def in_call(self, specs: Mapping[str, Spec | None], args: Mapping[str, Any]) -> "BoundInput":
        other = self.declared.varies and self.declared.varies(specs, args)
        return self._replace(declared=other) if other else self


class Settled(NamedTuple):
    """What a step does with inputs of certain types."""

    # Each input as the function gets it; None where nothing is known.
    specs: dict[str, Spec | None]
    # The dtype that each untyped input takes.
    conversions: dict[str, str]
    # The inputs whose content chose that dtype.
    by_content: list[str]
    # From an input that came as rows to the lengths that it also stands for.
    split: dict[str, str]
    # Whether an elementwise operator is given rows.
    lifted: bool


class Binding:
    """An operator with a given set of input names."""

    def __init__(self, operator: Operator, names: tuple[str, ...]) -> None:
        self.operator = operator
        suffixes = _suffixes(operator, names)
        self.inputs = [
            BoundInput(name + suffix, declared, f"inputs.{name}{suffix}")
            for suffix in suffixes
            for name, declared in operator.inputs.items()
            if name in names or not declared.optional
        ]
        self.cuts = {
            name + suffix: [cut + suffix for cut in declared.cuts if cut in names or not operator.inputs[cut].optional]
            for suffix in suffixes
            for name, declared in operator.inputs.items()
            if declared.cuts is not None
        }
        self._lengths_of = {cut: lengths for lengths, cuts in self.cuts.items() for cut in cuts}
        self._check_names(names)
        # Inputs that only rows can stand for.
        self.need_rows = [cuts[0] for lengths, cuts in self.cuts.items() if lengths not in names]
        self.need_rows += [bound.name for bound in self.inputs if bound.declared.kinds == ("rows",)]

    def _check_names(self, names: tuple[str, ...]) -> None:
        valid = {bound.name for bound in self.inputs}
        valid.update(name for name, declared in self.operator.inputs.items() if declared.optional)
        for name in names:
            if name not in valid:
                hint = 'That is an argument, which goes in "args".' * (name in self.operator.arguments)
                raise unknown_name("input", name, valid, f"inputs.{name}", hint)
        given = set(names)
        for bound in self.inputs:
            if bound.name not in given and not self.cuts.get(bound.name):
                raise self._missing(bound.name)

    def _missing(self, name: str) -> Invalid:
        unless = f", unless {self.cuts[name][0]} comes as rows" if self.cuts.get(name) else ""
        return Invalid(f"{self.operator.name} needs the input {quote(name)}{unless}.", f"inputs.{name}", code="missing")

    def not_rows(self, name: str) -> Invalid:
        """The error for an input in `need_rows` that is something else."""
        if name in self._lengths_of:
            return self._missing(self._lengths_of[name])
        return _wrong_kind(next(bound for bound in self.inputs if bound.name == name), "tensor")

    def settle(self, given: Mapping[str, Spec | None], args: Mapping[str, Any] = {}) -> Settled:
        specs = dict(given)
        split = self._split_rows(specs)
        agreed: dict[str, tuple[str, str]] = {}
        untyped = []
        for bound in (each.in_call(specs, args) for each in self.inputs):
            if (spec := specs[bound.name]) and spec.untyped:
                untyped.append((bound, spec))
            elif spec:
                self._check(bound, spec, agreed)
        lifted = self.operator.elementwise and any(spec and spec.kind == "rows" for spec in specs.values())
        settled = Settled({bound.name: specs[bound.name] for bound in self.inputs}, {}, [], split, lifted)
        if untyped:
            self._type_untyped(untyped, settled, agreed)
        return settled

    def _split_rows(self, specs: dict[str, Spec | None]) -> dict[str, str]:
        split: dict[str, str] = {}
        for name, lengths in self._lengths_of.items():
            rows = specs[name]
            if rows and rows.kind == "rows":
                if lengths in specs and lengths not in split.values():
                    raise Invalid(f"Rows carry their own lengths; leave out {lengths}.", f"inputs.{lengths}")
                specs[lengths], specs[name], split[name] = Spec("int32", rows.shape[:1]), rows.items, lengths
        for lengths, cuts in self.cuts.items():
            if lengths not in specs and specs[cuts[0]]:
                raise self._missing(lengths)
            specs.setdefault(lengths, None)
        return split

    def _type_untyped(
        self, untyped: list[tuple[BoundInput, Spec]], settled: Settled, agreed: dict[str, tuple[str, str]]
    ) -> None:
        content: dict[str, str] = {}
        for (name, declared, _), spec in untyped:
            tag = declared.same or name
            content[tag] = max(content.get(tag, ""), spec.dtype, key=_BY_CONTENT.index)
        unknown = {
            tag
            for name, declared, _ in self.inputs
            if settled.specs[name] is None
            for tag in (declared.same, declared.values_same)
        }
        typed = set(agreed)
        for bound, spec in untyped:
            name, declared, _ = bound
            tag = declared.same or name
            if tag in typed:
                dtype = agreed[tag][0]
            elif tag in unknown and {"tensor", "rows"} & set(declared.kinds):
                settled.specs[name] = None
                continue
            else:
                dtype = _by_content(content[tag], declared)
                settled.by_content.append(name)
            by_value = declared.any_width and dtype in BOUNDS
            settled.conversions[name] = ANY_INTEGER if by_value else dtype
            settled.specs[name] = spec.with_dtype(dtype)
            self._check(bound, spec.with_dtype(dtype), agreed)

    def _check(self, bound: BoundInput, spec: Spec, agreed: dict[str, tuple[str, str]]) -> None:
        name, declared, field = bound
        dtype, shape, kind = spec.dtype, spec.written_shape, spec.kind
        if kind not in declared.kinds and not (
            kind == "rows" and "tensor" in declared.kinds and self.operator.elementwise
        ):
            raise _wrong_kind(bound, kind)
        if dtype not in declared.dtypes:
            raise Invalid(f"{name} must be {listing(declared.dtypes)}; got {dtype}.", field, code="wrong_dtype")
        if len(shape) < declared.min_rank or (declared.rank is not None and len(shape) != declared.rank):
            rank = f"{declared.rank}-D" if declared.rank is not None else f"at least {declared.min_rank}-D"
            raise Invalid(f"{name} must be {rank}; got shape {show_shape(shape)}.", field, code="wrong_rank")
        if declared.values_same and spec.value_dtype:
            agreed[declared.values_same] = (spec.value_dtype, f"the values of {name}")
        if declared.same:
            owner = f"the keys of {name}" if kind in ("map", "index") else name
            wanted, owner = agreed.setdefault(declared.same, (dtype, owner))
            if dtype != wanted and not (declared.any_width and dtype in BOUNDS and wanted in BOUNDS):
                detail = f"{name} must be {wanted}, like {owner}; got {dtype} (Cast converts between numeric dtypes)."
                raise Invalid(detail, field, code="dtype_mismatch")

    def infer(self, specs: Sequence[Spec | None], args: Mapping[str, Any], *, lifted: bool) -> tuple[Spec | None, ...]:
        """Give each output's Spec, or None where it is not made or an input is unknown."""
        if None in specs:
            return (None,) * len(self.operator.outputs)
        known, rows = cast(list[Spec], specs), None
        if lifted:
            known, rows = as_items(known, [bound.field for bound in self.inputs])
        known = [
            spec.with_dtype("int64") if bound.declared.counts and spec.dtype not in IDS else spec
            for bound, spec in zip(self.inputs, known, strict=True)
        ]
        inferred = self.operator.rule(*self.grouped(known), **args)
        outputs = (inferred,) if isinstance(inferred, Spec) else inferred
        return tuple(spec and lifted_spec(spec, rows) for spec in outputs) if lifted else outputs

    def grouped(self, items: Sequence[Any]) -> Sequence[Any]:
        """From one item for each input to one for each of the function's parameters."""
        width = len(self.operator.inputs)
        return [list(items[first::width]) for first in range(width)] if self.operator.repeats else items


@lru_cache(maxsize=512)
def bind(operator: Operator, names: tuple[str, ...]) -> Binding:
    return Binding(operator, names)


def _suffixes(operator: Operator, names: Iterable[str]) -> list[str]:
    if not operator.repeats:
        return [""]
    # Counting, not reading the highest number, makes values_999999999 an unknown name.
    numbers = {number for name in names if (number := name.rpartition("_")[2]).isdecimal()}
    return [f"_{number}" for number in range(max(len(numbers), 1))]


def _by_content(content: str, declared: Input) -> str:
    if content == DIGITS and not declared.prefers_integers:
        content = "string"
    return content if content in declared.dtypes else declared.usual


def _wrong_kind(bound: BoundInput, kind: str) -> Invalid:
    def with_article(name: str) -> str:
        return {"index": "an index", "rows": 'rows ({"rows": [[...], ...]})'}.get(name, f"a {name}")

    kinds = listing([with_article(name) for name in bound.declared.kinds])
    return Invalid(f"{bound.name} must be {kinds}; got {with_article(kind)}.", bound.field, code="wrong_kind")
