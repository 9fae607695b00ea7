"""Random typed pipelines with their data. Steps are found by trial and error, so a new operator needs nothing here."""

import math
import random
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import opserve.functions as F
from ops.pipeline.independence import require_independent_rows
from opserve import Pipeline, Refusal, Rows, column
from opserve._offline.work import Work
from opserve._recipe import installed_operators

OPERATORS = [each for each in installed_operators().values() if each.independent_rows and each.outputs]
_LEARNING = [each for each in OPERATORS if each.learns]
_TAKING_GAPS = [each for each in OPERATORS if any(declared.takes_missing for declared in each.inputs.values())]
ROWS = 11
# Each case is made to try this many operators in turn, and as many again by chance.
ASSIGNED = 5
_ATTEMPTS = 400
# Small numbers suit most steps, and would win every trial. So a step's first attempts have only harder data.
_HARD_ATTEMPTS = 25
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = [*_INTEGERS, "float16", "bool", *["int32", "float64"] * 2, *["int64", "float32", "string"] * 5]
_LARGE_IDS = [2**24 + 1, 2**31, 2**53 + 1, 2**63 - 1, 2**63 + 1, -(2**53) - 1, -1]
# The third and fourth would round another way if they were read straight into float32 and through it into float16.
_ROUNDING = [0.1, 1 / 3, 1 + 2**-24, 1 + 2**-11 + 2**-30, 2049.0, 1e-7, 1e-40, 5e-324, -0.0, 0.0, 0.5, 2.5, -1.5, 3]
_WORDS = [
    "a",
    "b",
    "A b",
    " a,b ",
    "007",
    "7",
    "1e3",
    "NaN",
    "null",
    "true",
    'a "b"',
    "é",
    "İß",
    "😀",
    "a\nb",
    "x" * 70,
]


class Column(NamedTuple):
    dtype: str
    # [None] for single values, [None, None] for lists, or [None, 3] for a matrix.
    shape: list
    # As they would be written in a file: floats are not yet rounded, and a list may be None.
    cells: list

    @property
    def is_rows(self):
        return self.shape == [None, None]

    @property
    def elements(self):
        return self.cells if len(self.shape) == 1 else [each for cell in self.cells for each in cell or ()]

    def to_numpy(self):
        if self.dtype == "string":
            flat = np.array(self.elements, object)
        else:
            gaps = [each is None for each in self.elements]
            flat = np.array([0 if each is None else each for each in self.elements], self.dtype)
            flat = np.ma.MaskedArray(flat, gaps) if any(gaps) else flat
        if self.is_rows:
            return Rows(np.array([len(cell or ()) for cell in self.cells], np.int32), flat)
        return flat.reshape(len(self.cells), *self.shape[1:])

    def to_arrow(self):
        """Floats stay float64, for the reader to round."""
        kind = pa.type_for_alias("float64" if "float" in self.dtype else self.dtype)
        return pa.array(self.cells, pa.list_(kind, self.shape[1] or -1) if self.shape[1:] else kind)


class Data(dict):
    """Columns by name."""

    def rows(self, start, stop):
        return Data({name: each._replace(cells=each.cells[start:stop]) for name, each in self.items()})

    def one_by_one(self):
        return [self.rows(row, row + 1) for row in range(ROWS)]

    def to_numpy(self):
        return {name: each.to_numpy() for name, each in self.items()}

    def to_arrow(self):
        return pa.table({name: each.to_arrow() for name, each in self.items()})

    def to_records(self):
        return [dict(zip(self, row, strict=True)) for row in zip(*(each.cells for each in self.values()), strict=True)]


class Case(NamedTuple):
    written: Pipeline
    data: Data


@dataclass(eq=False)
class _Value:
    """One expression, or one for each of several like columns."""

    expressions: list
    samples: list
    # Otherwise it is, say, the items of lists end to end.
    is_column: bool

    @property
    def dtype(self):
        return self.expressions[0]._spec.dtype

    @property
    def is_rows(self):
        return isinstance(self.samples[0], Rows)


@cache
def random_case(seed):
    return _Maker(seed).case()


class _Maker:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.data, self.values, self.may_be_tame = Data(), [], False
        # Some formats carry no gaps, lists or empty strings, so some cases have none.
        self.has_gaps, self.has_empty_strings = seed % 3 > 0, seed % 4 == 3
        self.width = self.random.choice([1, 3, 4])

    def chance(self, share):
        return self.random.random() < share

    def case(self):
        assigned = [OPERATORS[(self.seed * ASSIGNED + at) % len(OPERATORS)] for at in range(ASSIGNED)]
        operators = assigned + self.random.sample(OPERATORS, ASSIGNED)
        operators += [self.random.choice(_LEARNING), self.random.choice(_TAKING_GAPS)]
        self.random.shuffle(operators)
        made = [value for operator in operators for value in self.add_step(operator)]
        # Parquet has no form for a matrix of width 0.
        outputs = [each for value in made if value.is_column for each in value.expressions if 0 not in each._spec.shape]
        written = Pipeline.of({f"out{number}": each for number, each in enumerate(outputs)})
        return Case(written, Data({name: self.data[name] for name in written.inputs}))

    def element_maker(self, dtype):
        choose, is_tame = self.random.choice, self.may_be_tame and self.chance(0.6)
        if dtype == "string":
            words = ["1", "20", "-3"] if is_tame or self.chance(0.1) else _WORDS + [""] * 3 * self.has_empty_strings
            return lambda: choose(words)
        if dtype == "bool":
            return lambda: self.chance(0.5)
        if "float" in dtype:
            edges = _ROUNDING + [math.nan, math.inf, -math.inf] * self.chance(0.25)
            edges += [2**24 + 1, 1e30] * (dtype != "float16")
            return lambda: self.random.uniform(-2, 9) if is_tame or self.chance(0.5) else choose(edges)
        limits, least = np.iinfo(dtype), choose([0, 1])
        ids = [each for each in [*_LARGE_IDS, limits.min, limits.max] if limits.min <= each <= limits.max]
        return lambda: self.random.randint(least, 2) if is_tame or self.chance(0.5) else choose(ids)

    def new_columns(self, declared, beside):
        """Lists are often as long as those of another input of the step, since many operators need that."""
        dtype = self.random.choice([each for each in _DTYPES if each in declared.dtypes])
        shape = self.random.choice([[None], [None], [None, None], [None, self.random.choice([1, 2, 3, 9])]])
        lengths = [self.random.randint(self.chance(0.5), 4) for _ in range(ROWS)]
        for other in beside if self.chance(0.7) else ():
            if isinstance(other, _Value) and other.is_column:
                if other.is_rows:
                    shape, lengths = [None, None], other.samples[0].lengths.tolist()
                dtype = other.dtype if declared.same else dtype
        element, gaps = self.element_maker(dtype), 0.25 * (self.has_gaps and declared.takes_missing)

        def cell(length):
            items = [None if self.chance(gaps) else element() for _ in range(shape[-1] or length)]
            return None if not items and self.has_gaps and self.chance(0.5) else items

        def cells():
            return [cell(length) for length in lengths] if shape[1:] else [cell(1)[0] for _ in lengths]

        names = [f"c{len(self.data) + at}" for at in range(self.random.choice([1, self.width, self.width]))]
        self.data |= {name: Column(dtype, shape, cells()) for name in names}
        return _Value([column(name, dtype, shape) for name in names], [self.data[n].to_numpy() for n in names], True)

    def table_for(self, declared, keys):
        """With some of the keys that it will be asked for."""
        found = _flat(keys.samples[0]).tolist() if isinstance(keys, _Value) else []
        known = [each for each in dict.fromkeys(found) if type(each) in (int, str) and self.chance(0.7)]
        if not known or self.chance(0.2):
            known = self.random.sample(_WORDS, 4)
        dtype = "string" if isinstance(known[0], str) else "uint64" if max(known) >= 2**63 else "int64"
        if "index" in declared.kinds:
            return {"key_dtype": dtype, "keys": known, "frozen": True}
        value = self.element_maker("int64")
        return {"key_dtype": dtype, "keys": known, "values": [value() for _ in known]}

    def constant_for(self, declared, beside):
        dtypes = [each.dtype for each in beside if isinstance(each, _Value) and declared.same]
        dtype = self.random.choice(dtypes or [each for each in _DTYPES if each in declared.dtypes])
        element, shape = self.element_maker(dtype), self.random.choice([[], [], [3], [3, 2], [9, 4]])
        data = [spelt(element()) for _ in range(math.prod(shape))]
        return {"shape": shape, "data": data} | ({"dtype": dtype} if self.chance(0.5) else {})

    def input_for(self, declared, beside):
        suitable = [each for each in self.values if each.dtype in declared.dtypes]
        if suitable and self.chance(0.55):
            return self.random.choice(suitable[-6:])
        return self.constant_for(declared, beside) if self.chance(0.3) else self.new_columns(declared, beside)

    def inputs_for(self, operator):
        tables = {name: each for name, each in operator.inputs.items() if {"map", "index"} >= set(each.kinds)}
        inputs = {}
        for name, declared in operator.inputs.items():
            # Rows carry their own lengths.
            if name not in tables and not (declared.cuts and self.chance(0.85)):
                if operator.repeats:
                    inputs[name] = []
                    for _ in range(self.random.randint(1, 3)):
                        inputs[name].append(self.input_for(declared, inputs[name]))
                elif not (declared.optional and self.chance(0.5)):
                    inputs[name] = self.input_for(declared, list(inputs.values()))
        return inputs | {name: self.table_for(each, next(iter(inputs.values()))) for name, each in tables.items()}

    def arguments_for(self, operator):
        """Those of an example, with a few changed to whatever their schemas allow."""
        args = dict(self.random.choice(operator.examples).args)
        for name, parameter in operator.arguments.items():
            schema = parameter.annotation.__metadata__[0].schema()
            options = schema.get("enum") or {"boolean": [True, False], "array": [[-1], [-1, 1], [0, 2, 1]]}.get(
                str(schema.get("type")), [-1, 0, 1, 1, 2, 3, 7] * ("integer" in schema.get("type", ""))
            )
            if options and self.chance(0.3):
                args[name] = self.random.choice(options)
        return args

    def add_step(self, operator):
        for attempt in range(_ATTEMPTS):
            self.may_be_tame = attempt >= _HARD_ATTEMPTS
            inputs = self.inputs_for(operator)
            with suppress(Refusal, _Unsuitable):
                results = self.apply(operator, inputs, self.arguments_for(operator))
                results += [rows for each in results if not each.is_column for rows in self.cut(each, results, inputs)]
                if any(each.is_column for each in results):
                    self.values += [*(each for each in _given(inputs) if each not in self.values), *results]
                    return results
        return []

    def cut(self, items, results, inputs):
        """Items end to end become a column again, with lengths that the step gave or took."""
        operators = installed_operators()
        for value in (each for each in [*results, *_given(inputs)] if each.is_column):
            with suppress(Refusal, _Unsuitable):
                lengths = self.apply(operators["SplitRows"], {"rows": value}, {})[0] if value.is_rows else value
                return self.apply(operators["MakeRows"], {"lengths": lengths, "values": items}, {})
        return []

    def apply(self, operator, inputs, args):
        given = _given(inputs)
        cut = _given({name: inputs[name] for each in operator.inputs.values() for name in each.cuts or ()})
        # Lengths cut the items of lists. Cutting a plain column would move values from one row to another.
        if not given or any(each.is_column and not each.is_rows for each in cut):
            raise _Unsuitable

        def member(value, at):
            if isinstance(value, list):
                return [member(each, at) for each in value]
            return value.expressions[at % len(value.expressions)] if isinstance(value, _Value) else value

        made = []
        for at in range(max(len(each.expressions) for each in given)):
            result = F.call(operator, **{name: member(each, at) for name, each in inputs.items()}, **args)
            made.append([each for each in (result if isinstance(result, tuple) else [result]) if each._spec])
        # Lengths that are apart from their items may fit them in sum, by chance, and not row by row.
        is_loose = any(not each.is_column for each in given) or any(operator.inputs[name].cuts for name in inputs)
        return [self.tried(list(expressions), is_loose) for expressions in zip(*made, strict=True)]

    def tried(self, expressions, is_loose):
        written = Pipeline.of({f"out{at}": each for at, each in enumerate(expressions)})
        table = Data({name: self.data[name] for name in written.inputs}).to_arrow()
        fitted = written.fit(table)
        known = Work(fitted._recipe, {name: name for name in fitted.outputs}, {}, {}).check(table[:0])
        plan = fitted._recipe.plan
        by_row = require_independent_rows(plan, {name: known[name] for name in plan.inputs}, plan.inputs)
        samples = list(fitted(table).values())
        # Lists of one item each have as many items as rows, by chance.
        is_column = {len(each) for each in samples} == {ROWS} and by_row >= set(fitted.outputs)
        for row in range(ROWS) if is_column or is_loose else ():
            try:
                is_column &= {len(each) for each in fitted(table[row : row + 1]).values()} == {1}
            except Refusal:
                # Any other step must take a row alone, and the test will say that it does not.
                if is_loose:
                    raise
        return _Value(expressions, samples, is_column)


class _Unsuitable(Exception):
    pass


def _given(inputs):
    flat = [each for value in inputs.values() for each in (value if isinstance(value, list) else [value])]
    return [each for each in flat if isinstance(each, _Value)]


def _flat(sample):
    return (sample.values if isinstance(sample, Rows) else sample).ravel()


def spelt(element):
    """As strict JSON has it."""
    if isinstance(element, float) and not math.isfinite(element):
        return "NaN" if math.isnan(element) else "Infinity" if element > 0 else "-Infinity"
    return element
