"""Match a call's inputs to an operator, and enforce the rules that operators share."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ops.declare.operator import Operator
from ops.declare.parts import Input
from ops.errors import Invalid, listing, quote, show_shape, unknown_name
from ops.kernels.segments import check_positions, checked_total
from ops.values.dtypes import IDS, NAME_OF
from ops.values.operands import Operand, Rows, Table, Untyped, Value, spec_of
from ops.values.spec import Spec
from ops.values.strings import STRING_OVERHEAD

# Untyped inputs that must agree take the last of their dtypes in this order.
_BY_CONTENT = (None, "bool", "int64", "float64", "string")
_SCRATCH_BYTES = 16


class BoundInput(NamedTuple):
    name: str
    declared: Input
    field: str


class Binding:
    """An operator with a given set of input names. Built once, and used for many calls."""

    def __init__(self, operator: Operator, names: tuple[str, ...]) -> None:
        self.operator = operator
        suffixes = _suffixes(operator, names)
        self.inputs = [
            BoundInput(name + suffix, declared, f"inputs.{name}{suffix}")
            for suffix in suffixes
            for name, declared in operator.inputs.items()
        ]
        self.cuts = {
            name + suffix: [cut + suffix for cut in declared.cuts]
            for suffix in suffixes
            for name, declared in operator.inputs.items()
            if declared.cuts is not None
        }
        self._lengths_of = {cut: lengths for lengths, cuts in self.cuts.items() for cut in cuts}
        self._picking = [bound for bound in self.inputs if bound.declared.picks]
        self.ordered = [bound.name for bound in self.inputs if bound.declared.ordered]
        self._read_whole = [bound for bound in self.inputs if not bound.declared.reads_part]
        self._names = [bound.name for bound in self.inputs]
        self._accepted: tuple[object, ...] | None = None
        self._check_names(names)
        # Inputs that only rows can stand for, since their lengths are left out.
        self.need_rows = [cuts[0] for lengths, cuts in self.cuts.items() if lengths not in names]
        self.need_rows += [bound.name for bound in self.inputs if "rows" in bound.declared.kinds]

    def _check_names(self, names: tuple[str, ...]) -> None:
        valid = {bound.name for bound in self.inputs}
        for name in names:
            if name not in valid:
                raise unknown_name("input", name, sorted(valid), f"inputs.{name}")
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

    def settle(self, operands: dict[str, Any]) -> list[Spec | None]:
        """Split rows and type untyped data, in place; check each input, and give its Spec."""
        specs: list[Spec | None] = []
        types: tuple[object, ...] = ()
        for name in self._names:
            operand = operands.get(name)
            if type(operand) is np.ndarray:
                spec = Spec(NAME_OF[operand.dtype], operand.shape)
                types += (spec.dtype, operand.ndim)
            elif isinstance(operand, Table):
                spec = spec_of(operand)
                types += (spec.dtype, spec.kind, spec.value_dtype)
            else:
                return self._settle(operands)
            specs.append(spec)
        # With nothing left to split or convert, the verdict depends only on kinds, dtypes and ranks.
        if types != self._accepted:
            self._settle(operands)
            self._accepted = types
        return specs

    def _settle(self, operands: dict[str, Any]) -> list[Spec | None]:
        if self.cuts:
            self._split_rows(operands)
        agreed: dict[str, tuple[str, str]] = {}
        specs: list[Spec | None] = []
        untyped = []
        for bound in self.inputs:
            operand = operands[bound.name]
            if type(operand) is Rows and "rows" in bound.declared.kinds:
                operand = operands[bound.name] = _typed_rows(operand)
                specs.append(_rows_spec(operand))
            elif operand is None:
                specs.append(None)
            elif type(operand) is not np.ndarray and isinstance(operand, Untyped):
                untyped.append(len(specs))
                specs.append(None)
            else:
                specs.append(_checked_spec(bound, operand, agreed))
        if untyped:
            self._type_untyped(untyped, operands, specs, agreed)
        return specs

    def _split_rows(self, operands: dict[str, Any]) -> None:
        from_rows = set()
        for name, lengths in self._lengths_of.items():
            rows = operands[name]
            if type(rows) is not Rows:
                continue
            if lengths in from_rows:
                both: tuple[Any, Any] = (rows.lengths, operands[lengths])
                if not any(isinstance(each, Spec) for each in both) and not np.array_equal(*both):
                    detail = f"{name} must have the same row lengths as {self.cuts[lengths][0]}."
                    raise Invalid(detail, f"inputs.{name}", code="shape_mismatch")
            elif lengths in operands:
                raise Invalid(f"Rows carry their own lengths; leave out {lengths}.", f"inputs.{lengths}")
            operands[lengths], operands[name] = rows
            from_rows.add(lengths)
        for lengths in self.cuts:
            if lengths not in operands:
                raise self._missing(lengths)

    def _type_untyped(
        self, untyped: list[int], operands: dict[str, Any], specs: list[Spec | None], agreed: dict[str, tuple[str, str]]
    ) -> None:
        content: dict[str, str | None] = {}
        for position in untyped:
            name, declared, _ = self.inputs[position]
            tag = declared.same or name
            content[tag] = max(content.get(tag), operands[name].content, key=_BY_CONTENT.index)
        unknown = {
            tag
            for name, declared, _ in self.inputs
            if operands[name] is None
            for tag in (declared.same, declared.values_same)
        }
        for position in untyped:
            name, declared, _ = bound = self.inputs[position]
            tag = declared.same or name
            if "tensor" not in declared.kinds:
                raise _wrong_kind(bound, "tensor")
            if tag in agreed:
                dtype = "int64" if declared.any_width and agreed[tag][0] in IDS else agreed[tag][0]
            elif tag in unknown:
                continue
            else:
                dtype = content[tag] or declared.usual
                dtype = dtype if dtype in declared.dtypes else declared.usual
            operands[name] = operands[name].to(dtype)
            specs[position] = _checked_spec(bound, operands[name], agreed)

    def infer(self, specs: list[Spec | None], args: Mapping[str, Any]) -> tuple[Spec | None, ...]:
        """Give each output's Spec, or None where it is not made or an input is unknown."""
        if None in specs:
            return (None,) * len(self.operator.outputs)
        inferred = self.operator.rule(*(self._grouped(specs) if self.operator.repeats else specs), **args)
        return (inferred,) if isinstance(inferred, Spec) else inferred

    def work(self, operands: Mapping[str, Any]) -> tuple[int, int]:
        """Estimate the bytes that the kernel reads, and those of its scratch space."""
        reads = scratch = 0
        for name, declared, _ in self._read_whole:
            operand = operands[name]
            if type(operand) is not np.ndarray:
                reads += operand.content_bytes
                continue
            reads += (
                operand.size * STRING_OVERHEAD if operand.dtype.hasobject else operand.nbytes or spec_of(operand).weight
            )
            if declared.needs_scratch:
                scratch += _SCRATCH_BYTES * operand.size
            if declared.picks:
                reads += operand.size * operands[declared.picks][:1].nbytes
        return reads, scratch

    def check_data(self, operands: Mapping[str, Any]) -> list[Any]:
        """Make the data safe for kernels, which check no bounds; give their parameters."""
        for lengths, cuts in self.cuts.items():
            total = checked_total(operands[lengths], f"inputs.{lengths}")
            for cut in cuts:
                if total != len(operands[cut]):
                    detail = f"{lengths} must add up to {len(operands[cut])}, the length of {cut}; got {total}."
                    raise Invalid(detail, f"inputs.{lengths}", code="shape_mismatch")
        for name, declared, field in self._picking:
            check_positions(operands[name], len(operands[str(declared.picks)]), field)
        parameters = list(map(operands.__getitem__, self._names))
        return self._grouped(parameters) if self.operator.repeats else parameters

    def compute(self, parameters: list[Any], args: Mapping[str, Any]) -> tuple[Value | None, ...]:
        results = self.operator.kernel(*parameters, **args)
        if type(results) is tuple:
            return results
        return () if results is None else (results,)

    def _grouped(self, items: list[Any]) -> list[Any]:
        width = len(self.operator.inputs)
        return [items[first::width] for first in range(width)]


@lru_cache(maxsize=512)
def bind(operator: Operator, names: tuple[str, ...]) -> Binding:
    return Binding(operator, names)


def _suffixes(operator: Operator, names: Iterable[str]) -> list[str]:
    if not operator.repeats:
        return [""]
    # Counting, not reading the highest number, makes values_999999999 an unknown name.
    numbers = {number for name in names if (number := name.rpartition("_")[2]).isdecimal()}
    return [f"_{number}" for number in range(max(len(numbers), 1))]


def _typed_rows(rows: Rows) -> Rows:
    values = rows.values
    return Rows(rows.lengths, values.to(values.content or "int64")) if isinstance(values, Untyped) else rows


def _rows_spec(rows: Any) -> Spec | None:
    """Its shape is the row count, then the shape of the joined values."""
    if rows.values is None:
        return None
    return Spec(spec_of(rows.values).dtype, (*rows.lengths.shape, *rows.values.shape), "rows")


def _wrong_kind(bound: BoundInput, kind: str) -> Invalid:
    def with_article(name: str) -> str:
        return {"index": "an index", "rows": 'rows ({"rows": [[...], ...]})'}.get(name, f"a {name}")

    kinds = listing([with_article(name) for name in bound.declared.kinds])
    return Invalid(f"{bound.name} must be {kinds}; got {with_article(kind)}.", bound.field, code="wrong_kind")


def _checked_spec(bound: BoundInput, operand: Operand, agreed: dict[str, tuple[str, str]]) -> Spec:
    name, declared, field = bound
    if operand is None or isinstance(operand, Rows):
        raise _wrong_kind(bound, "rows")
    spec = spec_of(operand)  # type: ignore[arg-type]
    dtype, shape, kind, value_dtype = spec.dtype, spec.shape, spec.kind, spec.value_dtype
    if kind not in declared.kinds:
        raise _wrong_kind(bound, kind)
    if dtype not in declared.dtypes:
        raise Invalid(f"{name} must be {listing(declared.dtypes)}; got {dtype}.", field, code="wrong_dtype")
    if len(shape) < declared.min_rank or (declared.rank is not None and len(shape) != declared.rank):
        rank = f"{declared.rank}-D" if declared.rank else f"at least {declared.min_rank}-D"
        raise Invalid(f"{name} must be {rank}; got shape {show_shape(shape)}.", field, code="wrong_rank")
    if declared.values_same and value_dtype:
        agreed[declared.values_same] = (value_dtype, f"the values of {name}")
    if declared.same:
        wanted, owner = agreed.setdefault(declared.same, (dtype, name if kind == "tensor" else f"the keys of {name}"))
        if dtype != wanted and not (declared.any_width and dtype in IDS and wanted in IDS):
            detail = f"{name} must be {wanted}, like {owner}; got {dtype} (Cast converts between numeric dtypes)."
            raise Invalid(detail, field, code="dtype_mismatch")
    return spec
