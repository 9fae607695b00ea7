# Written by `make docs`. Change the operators, not this file.
# ruff: noqa: E501
# fmt: off
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opserve._names import Expression, Index, Map, Operator, Rows

# A mapping is a value as JSON has it, such as {"blob": "vocab"}.
_Value: TypeAlias = (
    Expression | float | str | Sequence[Any] | Mapping[str, Any] | np.generic | NDArray[Any] | Rows | Map | Index
)

def call(operator: Operator, /, *positional: _Value, **named: Any) -> Any: ...

def Add(x: _Value, y: _Value) -> Expression:
    """Add y to x."""

def Sub(x: _Value, y: _Value) -> Expression:
    """Subtract y from x."""

def Mul(x: _Value, y: _Value) -> Expression:
    """Multiply x by y."""

def Div(x: _Value, y: _Value) -> Expression:
    """Divide floats. For integers, use FloorDiv or Cast."""

def FloorDiv(x: _Value, y: _Value) -> Expression:
    """Divide x by y, and round down."""

def Mod(x: _Value, y: _Value) -> Expression:
    """Give the remainder of FloorDiv, which has the sign of y."""

def Pow(x: _Value, y: _Value) -> Expression:
    """Raise x to the power y."""

def Min(x: _Value, y: _Value) -> Expression:
    """Take the lesser of x and y, or NaN if either is."""

def Max(x: _Value, y: _Value) -> Expression:
    """Take the greater of x and y, or NaN if either is."""

def Neg(x: _Value) -> Expression:
    """Change the sign."""

def Abs(x: _Value) -> Expression:
    """Drop the sign."""

def Log(x: _Value) -> Expression:
    """Take the natural logarithm."""

def Log1p(x: _Value) -> Expression:
    """Take the natural logarithm of 1 + x."""

def Exp(x: _Value) -> Expression:
    """Raise e to the power x."""

def Sqrt(x: _Value) -> Expression:
    """Take the square root."""

def Floor(x: _Value) -> Expression:
    """Round down."""

def Ceil(x: _Value) -> Expression:
    """Round up."""

def Round(x: _Value) -> Expression:
    """Round to a whole number. A half goes to the even one."""

def Sigmoid(x: _Value) -> Expression:
    """Compute 1 / (1 + exp(-x))."""

def Clip(
    x: _Value,
    *,
    min: int | float | bool | str | None = ...,
    max: int | float | bool | str | None = ...,
) -> Expression:
    """Keep values within bounds. NaN stays NaN."""

def Cross(
    *x: _Value,
    buckets: int,
    like: Literal["keras.HashedCrossing", "tf.ragged.cross_hashed", "tf.sparse.cross_hashed"] = ...,
    hash_key: int | None = ...,
) -> Expression:
    """Hash each row's combination of values into a bucket, as Keras or TensorFlow does.

    The order of the inputs matters. An integer's dtype does not, but 5 and "5" differ: untyped digits in quotes
    are strings, so declare the dtype of integers that are sent that way.

    TensorFlow gives every combination of one item from each list, with the last input varying fastest.
    Its sparse function crosses the inputs that are rows before those that are tensors."""

def HashColumns(*x: _Value, like: Literal["spark.hash", "spark.xxhash64"]) -> Expression:
    """Give one hash for each row of the columns, as Spark's hash() or xxhash64() does.

    Missing elements are skipped. The dtype changes the hash, so declare that of the Spark column: int32 for int,
    int64 for bigint, float32 for float and float64 for double. Untyped integers are bigint, any other untyped
    numbers are double, and untyped digits in quotes are strings."""

def Equal(x: _Value, y: _Value) -> Expression:
    """Test whether x equals y.

    With NaN the answer is false. -0 equals 0, false is below true, and strings compare by code point."""

def NotEqual(x: _Value, y: _Value) -> Expression:
    """Test whether x differs from y.

    With NaN the answer is true. -0 equals 0, false is below true, and strings compare by code point."""

def Less(x: _Value, y: _Value) -> Expression:
    """Test whether x is below y.

    With NaN the answer is false. -0 equals 0, false is below true, and strings compare by code point."""

def LessEqual(x: _Value, y: _Value) -> Expression:
    """Test whether x is at most y.

    With NaN the answer is false. -0 equals 0, false is below true, and strings compare by code point."""

def Greater(x: _Value, y: _Value) -> Expression:
    """Test whether x is above y.

    With NaN the answer is false. -0 equals 0, false is below true, and strings compare by code point."""

def GreaterEqual(x: _Value, y: _Value) -> Expression:
    """Test whether x is at least y.

    With NaN the answer is false. -0 equals 0, false is below true, and strings compare by code point."""

def And(x: _Value, y: _Value) -> Expression:
    """Test whether x and y are both true."""

def Or(x: _Value, y: _Value) -> Expression:
    """Test whether x or y is true."""

def Xor(x: _Value, y: _Value) -> Expression:
    """Test whether exactly one of x and y is true."""

def Not(x: _Value) -> Expression:
    """Turn true into false, and false into true."""

def Where(condition: _Value, x: _Value, y: _Value) -> Expression:
    """Choose between x and y, element by element."""

def IsEmpty(x: _Value) -> Expression:
    """Test whether a tensor or rows have no elements, or a map or index no keys."""

def Cast(
    x: _Value,
    *,
    to: Literal["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool", "string"],
    overflow: Literal["error", "wrap"] = ...,
) -> Expression:
    """Convert to another dtype.

    Floats lose their fraction on the way to integers, conversion to a float rounds to the nearest,
    and bool means "not zero". A value outside the target's range is refused; only integers can wrap.
    A string must spell a value of the target's kind, with no spaces. A float is read as float64 and
    then rounded, and is written with the fewest digits that read back as it."""

def Bucketize(
    data: _Value,
    *,
    boundaries: Sequence[float] | NDArray[Any] = ...,
    like: Literal["caffe2", "keras.Discretization"] = ...,
    on_boundary: Literal["lower", "upper", None] = ...,
    nan: Literal["first", "last", "error", None] = ...,
) -> Expression:
    """Count the boundaries below each value.

    By default a value on a boundary takes the lower bucket, and NaN gives 0. For float32 data, the boundaries
    are rounded to float32 first.

    In Keras, a value on a boundary takes the upper bucket, and NaN the last. Data of any dtype and the boundaries
    are rounded to float32, and subnormal numbers count as zero."""

def IndexHash(indices: _Value, *, seed: int = ..., modulo: int) -> Expression:
    """Hash ids into buckets, bit for bit as Caffe2 does.

    The same id hashes differently as int32 and as int64, and untyped ids are int64."""

def StringHash(x: _Value, *, modulo: int, seed: int = ...) -> Expression:
    """Hash strings into buckets: the unsigned XXH64 of their UTF-8 bytes, modulo `modulo`."""

def Rescale(x: _Value, scale: _Value, offset: _Value, *, invert: bool = ...) -> Expression:
    """Compute x * scale + offset, as Keras's Rescaling and Normalization do on a CPU.

    Each input and each of the two results is rounded to float32, and subnormal numbers count as zero."""

def RequireFinite(x: _Value, *, allow_nan: bool = ...) -> Expression:
    """Refuse infinities and NaN, as scikit-learn does."""

class _HashOutputs(NamedTuple):
    out: Expression
    signs: Expression

def Hash(
    x: _Value,
    *,
    like: Literal["keras.Hashing", "sklearn.FeatureHasher", "sklearn.murmurhash3_32", "spark.HashingTF"] = ...,
    buckets: int | None = ...,
    salt: int | Sequence[int] | NDArray[Any] | None = ...,
    mask: int | float | bool | str | None = ...,
    return_signs: bool = ...,
    seed: int | None = ...,
    positive: bool = ...,
) -> _HashOutputs:
    """Hash each string or integer into a bucket, as Keras, scikit-learn or Spark does.

    Keras needs `buckets`. It hashes an integer's digits, so 5 and "5" agree. FeatureHasher takes only strings, and
    has 2^20 buckets by default. murmurhash3_32 takes strings, and integers that fit int32.

    HashingTF has 2^18 buckets by default, and it alone takes missing elements. It hashes int64 (Spark's bigint)
    unlike the narrower integers (its int). Untyped integers are int64, and untyped digits in quotes are strings."""

def OneHot(
    ids: _Value,
    *,
    size: int,
    skip: int = ...,
    out_of_range: Literal["error", "ignore"] = ...,
    dtype: Literal["float32", "float64", "int32", "int64"] = ...,
) -> Expression:
    """Give each id a row of zeros, with 1 in column id - skip."""

def MultiHot(
    ids: _Value,
    weights: _Value | None = ...,
    *,
    size: int,
    counts: bool = ...,
    skip: int = ...,
    out_of_range: Literal["error", "ignore"] = ...,
    dtype: Literal["float32", "float64", "int32", "int64"] = ...,
) -> Expression:
    """Give each list of ids a row of zeros, with 1 or a count in column id - skip for each of its ids.

    As in Keras, a 1-D input is one list; for a batch of single ids, use OneHot. Weights are summed in order."""

class _SparseMultiHotOutputs(NamedTuple):
    indices: Expression
    values: Expression

def SparseMultiHot(
    ids: _Value,
    weights: _Value | None = ...,
    *,
    counts: bool = ...,
    dtype: Literal["float32", "float64", "int32", "int64"] = ...,
) -> _SparseMultiHotOutputs:
    """Give only the columns of MultiHot that each row has, as in a CSR matrix or Spark's sparse vectors.

    There is no limit on the ids, so it suits a million hashed columns. A sum of 0 stays."""

def Concat(*x: _Value, axis: int = ...) -> Expression:
    """Join inputs along an axis that they have.

    On rows, axis 1 appends within each row and keeps repeats. Axis 0 puts all the rows of x_0 first, which is the
    layout of TorchRec's KeyedJaggedTensor."""

def Stack(*x: _Value, axis: int = ...) -> Expression:
    """Join inputs of one shape along a new axis.

    Rows of the same lengths stack their items, along axis 2 or later."""

def Categorify(
    x: _Value,
    *,
    min_count: int = ...,
    max_size: int | None = ...,
    unknown_buckets: int = ...,
    vocabulary: str = ...,
) -> Expression:
    """Give each key a small id, from a vocabulary of the keys in the data.

    0 is for missing keys and padding. Then come the unknown buckets, and then the keys: the commonest first, and
    ascending where they tie. It becomes a VocabularyLookup."""

def Standardize(x: _Value) -> Expression:
    """Subtract the mean, and divide by the population's standard deviation.

    A constant column is divided by 1. NaN stays NaN, and a null is refused, so use Impute or FillMissing first."""

def MinMaxScale(x: _Value) -> Expression:
    """Scale values so that the least in the data gives 0, and the greatest 1.

    Later values may fall outside that; Clip bounds them. Constant columns and gaps are as in Standardize."""

def QuantileBucketize(x: _Value, *, bins: int) -> Expression:
    """Put values into buckets that each hold an equal share of the data.

    It becomes a Bucketize whose boundaries are values from the data, so NaN gives 0 and a null is refused. Equal
    values share a bucket, which can leave fewer. Quantiles are exact for up to 65,536 distinct values. Beyond that,
    each is off by at most 0.1% of the values, which can take another pass over data that is tightly clustered."""

def Impute(x: _Value, *, strategy: Literal["mean", "median", "most_frequent"] = ...) -> Expression:
    """Replace each missing element, and NaN, with a value learnt from the column.

    Of equally frequent values, the least wins. The median is as exact as QuantileBucketize's boundaries."""

class _SplitRowsOutputs(NamedTuple):
    lengths: Expression
    values: Expression

def SplitRows(rows: _Value) -> _SplitRowsOutputs:
    """Turn rows into lengths and values, for the later steps of a pipeline."""

def MakeRows(values: _Value, *, lengths: _Value = ...) -> Expression:
    """Turn lengths and values into rows, which a blob or a reply can hold as one value."""

def LengthsToRanges(lengths: _Value) -> Expression:
    """Give each row's start and length."""

def LengthsToSegmentIds(lengths: _Value) -> Expression:
    """Give the row number of each item."""

def SegmentIdsToLengths(segment_ids: _Value) -> Expression:
    """Count the items of each row, from the items' row numbers."""

def LengthsGather(items: _Value, indices: _Value, *, lengths: _Value = ...) -> Expression:
    """Join chosen rows of a list."""

class _LengthsTruncateOutputs(NamedTuple):
    truncated_lengths: Expression
    truncated_data: Expression

def LengthsTruncate(
    data: _Value,
    *,
    lengths: _Value = ...,
    max_length: int,
    keep: Literal["first", "last"] = ...,
) -> _LengthsTruncateOutputs:
    """Cut every row to a greatest length."""

def BooleanMask(data: _Value, mask: _Value) -> Expression:
    """Keep the items where a mask is true."""

def BooleanMaskLengths(mask: _Value, *, lengths: _Value = ...) -> Expression:
    """Count the true values in each row: the lengths that go with BooleanMask."""

def CreateMap(
    *,
    key_dtype: Literal["int32", "int64", "uint64", "string"] = ...,
    value_dtype: Literal["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool", "string"] = ...,
    value_shape: Sequence[int | None] | NDArray[Any] | None = ...,
) -> Expression:
    """Make an empty map, to be filled by MapUpdate or MapAppend."""

def KeyValueToMap(
    keys: _Value,
    values: _Value,
    *,
    on_duplicate: Literal["first", "last", "error"] = ...,
    value_shape: Sequence[int | None] | NDArray[Any] | None = ...,
) -> Expression:
    """Build a map from keys and values."""

class _MapToKeyValueOutputs(NamedTuple):
    keys: Expression
    values: Expression

def MapToKeyValue(map: _Value) -> _MapToKeyValueOutputs:
    """List a map's keys and values.

    They come in order of first insertion. After MapErase the order is unspecified, but the same
    on every replica and after a restart."""

class _MapLookupOutputs(NamedTuple):
    values: Expression
    found: Expression

def MapLookup(
    map: _Value,
    keys: _Value,
    *,
    missing: Literal["default", "error"] = ...,
    default: int | float | bool | str | None = ...,
) -> _MapLookupOutputs:
    """Look keys up in a map. A missing key is not found.

    An absent key gives `default` in every place of its value, or an empty list. Where keys are rows or a matrix,
    the lists of each row's keys are joined into one row. A scalar key gives its list as a 1-D tensor."""

def MapUpdate(
    map: _Value,
    keys: _Value,
    values: _Value,
    *,
    on_duplicate: Literal["first", "last", "error"] = ...,
) -> Expression:
    """Add keys to a map, or change their values, in order."""

def MapAppend(map: _Value, keys: _Value, values: _Value, *, max_length: int | None = ...) -> Expression:
    """Add values to the ends of a map's lists, in order. Keys may repeat, or be new."""

def MapErase(map: _Value, keys: _Value) -> Expression:
    """Remove keys from a map. Absent keys are ignored."""

class _MergeIdListsOutputs(NamedTuple):
    merged_lengths: Expression
    merged_values: Expression

def MergeIdLists(
    *values: _Value,
    lengths: Sequence[_Value] = ...,
    order: Literal["ascending", "first_seen", "last_seen"] = ...,
) -> _MergeIdListsOutputs:
    """Give each row's union over one or more id lists, without repeats.

    List 0 is read first. "first_seen" keeps each id where it first appears and "last_seen" where
    it last does, so that a merged history can be cut to its newest ids. Strings ascend by code point."""

def LengthsIsIn(
    values: _Value,
    other_values: _Value,
    *,
    lengths: _Value = ...,
    other_lengths: _Value = ...,
) -> Expression:
    """Test whether each value is in the same row of another list.

    Floats compare as in Equal: NaN is never found, and -0 equals 0."""

def FillMissing(x: _Value, value: _Value) -> Expression:
    """Replace each missing element."""

def IsMissing(x: _Value) -> Expression:
    """Test whether each element is missing."""

class _PackSegmentsOutputs(NamedTuple):
    packed: Expression
    presence_mask: Expression

def PackSegments(
    data: _Value,
    *,
    lengths: _Value = ...,
    max_length: int = ...,
    pad_minf: bool = ...,
    return_presence_mask: bool = ...,
    pad_value: int | float | bool | str | None = ...,
    pad_side: Literal["right", "left"] = ...,
) -> _PackSegmentsOutputs:
    """Pad the rows of a list to one width.

    A row longer than max_length loses its tail, whichever side is padded. To keep its newest
    items, use LengthsTruncate first."""

def UnpackSegments(lengths: _Value, packed: _Value) -> Expression:
    """Turn a padded batch back into a list."""

def LengthsSum(data: _Value, *, lengths: _Value = ...) -> Expression:
    """Add up the items of each row."""

def LengthsMean(data: _Value, *, lengths: _Value = ...) -> Expression:
    """Average the items of each row."""

def LengthsMax(data: _Value, *, lengths: _Value = ...) -> Expression:
    """Take the greatest item of each row. Any NaN makes the result NaN."""

def LengthsMin(data: _Value, *, lengths: _Value = ...) -> Expression:
    """Take the least item of each row. Any NaN makes the result NaN."""

def SparseLengthsSum(data: _Value, indices: _Value, *, lengths: _Value = ...) -> Expression:
    """Add up the table rows that each list row names."""

def SparseLengthsMean(data: _Value, indices: _Value, *, lengths: _Value = ...) -> Expression:
    """Average the table rows that each list row names."""

def SparseLengthsWeightedSum(data: _Value, weights: _Value, indices: _Value, *, lengths: _Value = ...) -> Expression:
    """Add up the table rows that each list row names, each scaled by its weight.

    Weights are rounded to the dtype of the sum. An integer table with float weights gives float64."""

def LengthsWeightedMean(data: _Value, weights: _Value, *, lengths: _Value = ...) -> Expression:
    """Add up each row's items times their weights, and divide by the weights' sum. If that is 0, so is the result."""

def SparseLengthsWeightedMean(data: _Value, weights: _Value, indices: _Value, *, lengths: _Value = ...) -> Expression:
    """Take the weighted mean of the table rows that each list row names. Weights that add up to 0 give 0."""

def ReduceSum(x: _Value, *, axis: int | None = ..., keepdims: bool = ...) -> Expression:
    """Add up along an axis."""

def ReduceMean(x: _Value, *, axis: int | None = ..., keepdims: bool = ...) -> Expression:
    """Average along an axis.

    Integers give float64. The mean of nothing is NaN, where LengthsMean gives 0."""

def ReduceMin(x: _Value, *, axis: int | None = ..., keepdims: bool = ...) -> Expression:
    """Take the least along an axis.

    Any NaN makes the result NaN. An empty axis or row is refused."""

def ReduceMax(x: _Value, *, axis: int | None = ..., keepdims: bool = ...) -> Expression:
    """Take the greatest along an axis.

    Any NaN makes the result NaN. An empty axis or row is refused."""

def MatMul(x: _Value, y: _Value) -> Expression:
    """Multiply matrices, as numpy's matmul does.

    Floats are added in order in float64 and then rounded, so a score does not depend on the batch or the processor.
    An integer result that does not fit is refused."""

class _TopKOutputs(NamedTuple):
    values: Expression
    indices: Expression

def TopK(x: _Value, *, k: int, largest: bool = ...) -> _TopKOutputs:
    """Find the k best values along the last axis, or within each row.

    Of equal values, the earlier comes first. NaN comes last either way. A row with fewer than k gives what it has."""

def Gather(data: _Value, indices: _Value, *, negative: Literal["error", "wrap"] = ...) -> Expression:
    """Pick rows by number.

    A negative index is refused by default, so that a look-up's -1 never reads the last row."""

def GatherElements(
    data: _Value,
    indices: _Value,
    *,
    axis: int = ...,
    negative: Literal["error", "wrap"] = ...,
) -> Expression:
    """Pick elements along an axis, or within each row, as numpy's take_along_axis does. The other axes broadcast."""

class _UniqueOutputs(NamedTuple):
    unique: Expression
    remapping: Expression
    counts: Expression

def Unique(data: _Value, *, return_counts: bool = ...) -> _UniqueOutputs:
    """Find the distinct values, and where each value is among them.

    All NaNs count as one value, which comes last. Strings sort by code point."""

def Reshape(x: _Value, *, shape: Sequence[int] | NDArray[Any]) -> Expression:
    """Give the same elements another shape."""

def Transpose(x: _Value, *, axes: Sequence[int] | NDArray[Any] = ...) -> Expression:
    """Put a tensor's axes in another order."""

def Slice(
    x: _Value,
    *,
    start: int | None = ...,
    stop: int | None = ...,
    step: int = ...,
    axis: int = ...,
) -> Expression:
    """Take `start:stop:step` along one axis, as Python slices a list."""

def Shape(x: _Value) -> Expression:
    """Give a tensor's sizes. For the lengths of rows, use SplitRows."""

def StringSplit(x: _Value, *, separator: str) -> Expression:
    """Cut each string at a separator.

    Empty pieces stay, so "" gives one. A missing string gives an empty row."""

def StringJoin(*x: _Value, separator: str = ...) -> Expression:
    """Join strings element by element. Inputs broadcast, and Cast turns numbers into strings."""

def StringLower(x: _Value) -> Expression:
    """Put strings in lower case, by Unicode's rules."""

def StringStrip(x: _Value, *, characters: str = ...) -> Expression:
    """Remove characters from both ends of each string."""

def IndexCreate(
    *,
    key_dtype: Literal["int32", "int64", "uint64", "string"] = ...,
    max_elements: int = ...,
) -> Expression:
    """Make an empty index."""

def IndexGet(index: _Value, keys: _Value) -> Expression:
    """Give each key's id, adding the keys that are new.

    New keys get the next ids, from 1, in order of first appearance; in a frozen index they give 0.
    A missing key gives 0, and is not added.
    A call that would pass max_elements adds nothing, and one that adds nothing writes nothing."""

class _IndexKeysOutputs(NamedTuple):
    keys: Expression
    found: Expression

def IndexKeys(index: _Value, ids: _Value) -> _IndexKeysOutputs:
    """Give the key behind each id. An unknown id gives 0 or ""."""

def IndexStore(index: _Value) -> Expression:
    """List an index's keys in id order."""

def IndexSize(index: _Value) -> Expression:
    """Give the key count plus one: the rows that an embedding table needs."""

def VocabularyLookup(
    index: _Value,
    keys: _Value,
    *,
    padding: bool = ...,
    unknown_buckets: int = ...,
    mask: int | float | bool | str | None = ...,
    salt: int | Sequence[int] | NDArray[Any] | None = ...,
    hash_integers: bool = ...,
) -> Expression:
    """Give each key's id, as Keras's StringLookup and IntegerLookup do. The index never changes.

    Ids count from 0: the padding if there is any, then the unknown buckets, then the index's keys in order.
    An unknown string takes the bucket that Keras's Hashing gives it, and an unknown integer its value modulo
    the number of buckets. With no bucket, it is refused.

    The mask gives 0. So does a missing key, which is refused if 0 is a real key's id."""

class _VocabularyKeysOutputs(NamedTuple):
    keys: Expression
    found: Expression

def VocabularyKeys(
    index: _Value,
    ids: _Value,
    *,
    padding: bool = ...,
    unknown_buckets: int = ...,
    mask: int | float | bool | str | None = ...,
    default: int | float | bool | str | None = ...,
) -> _VocabularyKeysOutputs:
    """Give the key behind each id of VocabularyLookup, as Keras's look-ups do with invert=True."""
