"""Steps that learn from data. Fitting a pipeline replaces each with plain steps and constants; none runs before that.

Statistics are for each column (over axis 0, or over all the items of rows), in float64, and skip missing elements and
NaN. An example shows what its input gives once the step has been fitted on that input.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, cast

import numpy as np

from ops.declare.arguments import Choice, Integer, IntegerOrNull, Text
from ops.declare.learners import Learner, Replacement
from ops.declare.operator import op
from ops.declare.parts import Example, Input
from ops.errors import Invalid
from ops.kernels.arrays import INT32_MAX, Array
from ops.summaries.counts import Counts, Mode
from ops.summaries.moments import Moments, Range
from ops.summaries.quantiles import Quantiles
from ops.summaries.summary import Each, PerColumn
from ops.tables.tables import Index
from ops.values.dtypes import FLOATS, NUMBERS, NUMPY, QUERIES
from ops.values.foreign import adopt
from ops.values.spec import Spec
from ops.values.strings import concatenate

Numbers = Annotated[Spec, Input("A column, a matrix of columns, or rows.", NUMBERS, min_rank=1, takes_missing=True)]
_SCALED = {"out": "The shape of x, and its dtype, but float64 for integers."}


@op(
    outputs={"out": "int64, in the shape of x."},
    rule=lambda x, **_: Spec("int64", x.shape),
    elementwise=True,
    learns=True,
    examples=[
        Example("with a gap", {"x": ["b", "c", None, "a", "c"]}, {"out": [4, 2, 0, 3, 2]}),
        Example("rare keys are unknown", {"x": [7, 8, 7]}, {"out": [2, 1, 2]}, args={"min_count": 2}),
    ],
)
def categorify(
    x: Annotated[Spec, Input("Integer or string keys, in any shape.", QUERIES, min_rank=1, takes_missing=True)],
    *,
    min_count: Annotated[int, Integer("How often a key must come to get an id of its own.", low=1)] = 1,
    max_size: Annotated[
        int | None, IntegerOrNull("The most keys to keep, not counting the ids before them.", low=0)
    ] = None,
    unknown_buckets: Annotated[int, Integer("How many ids the unknown keys share.", low=0, high=INT32_MAX)] = 1,
    vocabulary: Annotated[str, Text("Steps that give the same name here share one vocabulary.", longest=256)] = "",
) -> Learner:
    """Give each key a small id, from a vocabulary of the keys in the data.

    0 is for missing keys and padding. Then come the unknown buckets, and then the keys: the commonest first, and
    ascending where they tie. It becomes a VocabularyLookup.
    """
    key_dtype = x.dtype if x.dtype in ("string", "uint64") else "int64"

    def learn(counts: Counts, earlier: Index | None = None) -> Replacement:
        keys, _ = counts.ranked(min_count)
        if earlier is None:
            keys = keys[:max_size]
        else:
            room = None if max_size is None else max(max_size - len(earlier), 0)
            keys = concatenate([earlier.export()[0], keys[earlier.find(keys) < 0][:room]])
        facts = {"keys": len(keys), "values": counts.present, "unknown": counts.present - counts.times(keys)}
        steps = Replacement(facts)
        args = {"padding": True, "unknown_buckets": unknown_buckets}
        steps.add("VocabularyLookup", args, "ids", index=Index.of(keys, frozen=True), keys=steps.source)
        return steps

    return Learner(Counts(key_dtype), learn, key_dtype=key_dtype)


def _per_column(x: Spec, make: Callable[[], Each], learn: Callable[[list[Each]], Replacement]) -> Learner:
    if None in x.shape[1:]:
        raise Invalid("Each row of x must have one fixed shape, or x must be rows.", "inputs.x", code="shape_mismatch")

    def learn_from_columns(summary: PerColumn[Each]) -> Replacement:
        for number, column in enumerate(summary.columns):
            if not column.total:
                which = f"Column {number} of x" if x.shape[1:] else "x"
                raise Invalid(f"{which} is missing in every row, so there is nothing to learn from.", "inputs.x")
        return learn(summary.columns)

    return Learner(PerColumn(cast(tuple[int, ...], x.shape[1:]), make), learn_from_columns)


def _float_dtype(x: Spec) -> str:
    return x.dtype if x.dtype in FLOATS else "float64"


def _constant(x: Spec, numbers: Sequence[float]) -> Array:
    """One number for each column."""
    exact = np.array(numbers).reshape(cast(tuple[int, ...], x.shape[1:]))
    if not (np.abs(exact) <= np.finfo(_float_dtype(x)).max).all():
        raise Invalid(f"The values are too far apart for {_float_dtype(x)}.", "inputs.x", code="out_of_range")
    return exact.astype(_float_dtype(x))


def _scaling(x: Spec, origins: Sequence[float], units: Sequence[float]) -> Replacement:
    # A difference of two float16s often overflows.
    wide = x.with_dtype("float32" if x.dtype == "float16" else _float_dtype(x))
    steps, divisors = Replacement(), _constant(wide, units)
    floats = steps.source if x.dtype == wide.dtype else steps.add("Cast", {"to": wide.dtype}, x=steps.source)
    moved = steps.add("Sub", x=floats, y=_constant(wide, origins))
    scaled = steps.add("Div", x=moved, y=np.where(divisors == 0, divisors.dtype.type(1), divisors))
    if x.dtype == "float16":
        steps.add("Cast", {"to": x.dtype}, x=scaled)
    return steps


@op(
    outputs=_SCALED,
    rule=lambda x: Spec(_float_dtype(x), x.shape),
    elementwise=True,
    learns=True,
    examples=[Example("two columns, one constant", {"x": [[1, 5], [3, 5]]}, {"out": [[-1, 0], [1, 0]]})],
)
def standardize(x: Numbers) -> Learner:
    """Subtract the mean, and divide by the population's standard deviation.

    A constant column is divided by 1. NaN stays NaN, and a null is refused, so use Impute or FillMissing first.
    """
    return _per_column(
        x, Moments, lambda columns: _scaling(x, [each.mean for each in columns], [each.deviation for each in columns])
    )


@op(
    outputs=_SCALED,
    rule=lambda x: Spec(_float_dtype(x), x.shape),
    elementwise=True,
    learns=True,
    examples=[Example("one column", {"x": [2, 10, 4]}, {"out": [0, 1, 0.25]})],
)
def min_max_scale(x: Numbers) -> Learner:
    """Scale values so that the least in the data gives 0, and the greatest 1.

    Later values may fall outside that; Clip bounds them. Constant columns and gaps are as in Standardize.
    """

    def learn(columns: list[Range]) -> Replacement:
        return _scaling(x, [each.least for each in columns], [each.greatest - each.least for each in columns])

    return _per_column(x, Range, learn)


def _last_of_each_bin(bins: int, count: int) -> list[int]:
    return [(number * count - 1) // bins for number in range(1, bins)]


@op(
    outputs={"out": "int32, in the shape of x, from 0 to at most bins - 1."},
    rule=lambda x, *, bins: Spec("int32", x.shape),
    elementwise=True,
    learns=True,
    examples=[Example("halves", {"x": [9, 1, 500, 2]}, {"out": [1, 0, 1, 0]}, args={"bins": 2})],
)
def quantile_bucketize(
    x: Numbers, *, bins: Annotated[int, Integer("How many buckets.", low=1, high=10_000)]
) -> Learner:
    """Put values into buckets that each hold an equal share of the data.

    It becomes a Bucketize whose boundaries are values from the data, so NaN gives 0 and a null is refused. Equal
    values share a bucket, which can leave fewer. Quantiles are exact for up to 65,536 distinct values. Beyond that,
    each is off by at most 0.1% of the values, which can take another pass over data that is tightly clustered.
    """
    if len(x.shape) > 2 or x.shape[1:] == (0,):
        raise Invalid(
            "x must be a column, a matrix of columns, or rows of numbers or vectors.", "inputs.x", code="wrong_rank"
        )

    def learn(columns: list[Quantiles]) -> Replacement:
        steps, buckets = Replacement(), {}
        # The boundaries have been rounded to float64, so the values must be too.
        wide = x.dtype in ("int64", "uint64")
        values = steps.add("Cast", {"to": "float64"}, x=steps.source) if wide else steps.source
        for number, column in enumerate(columns):
            part = {"axis": -1, "start": number, "stop": number + 1}
            data = steps.add("Slice", part, x=values) if len(columns) > 1 else values
            buckets[f"x_{number}"] = steps.add(
                "Bucketize", {"boundaries": np.unique(column.values).tolist()}, data=data
            )
        if len(columns) > 1:
            steps.add("Concat", {"axis": -1}, **buckets)
        return steps

    return _per_column(x, partial(Quantiles, partial(_last_of_each_bin, bins)), learn)


def _middle(count: int) -> list[int]:
    return [(count - 1) // 2, count // 2]


def _impute_rule(x: Spec, *, strategy: str) -> Spec:
    if strategy == "most_frequent":
        return x
    if x.dtype not in NUMBERS:
        raise Invalid(f'{x.dtype} has no {strategy}; use "most_frequent".', "args.strategy", code="wrong_dtype")
    return Spec(_float_dtype(x), x.shape)


def _filling(x: Spec, value: Any) -> Replacement:
    steps = Replacement()
    if value.dtype == NUMPY[x.dtype]:
        steps.add("FillMissing", x=steps.source, value=value)
    else:
        floats = steps.add("Cast", {"to": "float64"}, x=steps.add("FillMissing", x=steps.source, value=0))
        steps.add("Where", condition=steps.add("IsMissing", x=steps.source), x=value, y=floats)
    return steps


@op(
    outputs={"out": "The dtype and shape of x. A mean or median turns integers into float64."},
    rule=_impute_rule,
    elementwise=True,
    learns=True,
    examples=[
        Example("the mean", {"x": [1, None, 2]}, {"out": [1, 1.5, 2]}),
        Example(
            "strings", {"x": ["b", None, "a", "b"]}, {"out": ["b", "b", "a", "b"]}, args={"strategy": "most_frequent"}
        ),
    ],
)
def impute(
    x: Annotated[Spec, Input("A column, a matrix of columns, or rows.", min_rank=1, takes_missing=True)],
    *,
    strategy: Annotated[str, Choice("What a gap becomes.", ("mean", "median", "most_frequent"))] = "mean",
) -> Learner:
    """Replace each missing element, and NaN, with a value learnt from the column.

    Of equally frequent values, the least wins. The median is as exact as QuantileBucketize's boundaries.
    """

    def with_means(columns: list[Moments]) -> Replacement:
        return _filling(x, _constant(x, [each.mean for each in columns]))

    def with_medians(columns: list[Quantiles]) -> Replacement:
        return _filling(x, _constant(x, [(each.values / 2).sum() for each in columns]))

    def with_modes(columns: list[Mode]) -> Replacement:
        modes = np.array([each.value for each in columns], NUMPY[x.dtype])
        return _filling(x, adopt(modes.reshape(cast(tuple[int, ...], x.shape[1:])), "inputs.x"))

    if strategy == "most_frequent":
        return _per_column(x, partial(Mode, x.dtype), with_modes)
    if strategy == "median":
        return _per_column(x, partial(Quantiles, _middle), with_medians)
    return _per_column(x, Moments, with_means)
