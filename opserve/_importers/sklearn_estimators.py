"""scikit-learn's transformers as expressions. Each takes the fitted object and a matrix, and gives a matrix."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ops.errors import quote
from ops.families.floats import require_finite
from ops.kernels.arrays import Array
from ops.values.spelling import spell
from opserve import functions as f
from opserve._expressions import Expression
from opserve._importers.common import cast, dtype_of, index_of, is_float, is_input, shape_of, unsupported

_WIDEST_HASHED = 1 << 16


@dataclass
class Matrix:
    """Blocks side by side. Each is a column or a matrix, and has its own dtype, as in a frame."""

    blocks: list[Expression]
    # Whether scikit-learn would hold it as a sparse matrix, on which its scalers round differently.
    is_sparse: bool = False
    # Whether its one array would hold numbers as Python objects, which later steps take for float64.
    is_boxed: bool = False

    @property
    def dtype(self) -> Any:
        """That of one array for it all."""
        dtypes = set(map(dtype_of, self.blocks))
        return (
            "object"
            if "string" in dtypes
            else "float64"
            if self.is_boxed or not dtypes
            else np.result_type(*dtypes).name
        )

    def columns(self) -> list[Expression]:
        return [each for block in self.blocks for each in _columns_of(block)]

    def as_array(self) -> "Matrix":
        """An array of objects holds integers as they are, and floats as float64."""
        dtype = self.dtype
        if dtype == "object":
            return Matrix([as_dtype(each, "float64") if is_float(each) else each for each in self.blocks])
        return Matrix([as_dtype(each, dtype) for each in self.blocks], self.is_sparse)

    def joined(self) -> Expression:
        blocks = self.as_array().blocks
        if not blocks:
            raise unsupported("It is left with no column.")
        if len(set(map(dtype_of, blocks))) > 1:
            raise unsupported("Its matrix would hold both strings and numbers; encode or drop the strings.")
        if all(len(shape_of(each)) == 1 for each in blocks):
            return f.Stack(*blocks, axis=1)
        blocks = [f.Reshape(each, shape=[-1, 1]) if len(shape_of(each)) == 1 else each for each in blocks]
        return blocks[0] if len(blocks) == 1 else f.Concat(*blocks, axis=1)

    def numbers(self, *, allow_nan: bool, dtype: str | None = None) -> "Matrix":
        """As floats: float32 stays, and all else becomes float64."""
        if self.dtype == "object":
            raise unsupported("It needs numbers, and is given strings; state the columns' dtypes in `dtypes`.")
        dtype = dtype or ("float32" if self.dtype == "float32" else "float64")
        return Matrix([_finite(each, dtype, allow_nan=allow_nan) for each in self.blocks], self.is_sparse)


def _columns_of(block: Expression) -> list[Expression]:
    if len(shape_of(block)) == 1:
        return [block]
    if (width := shape_of(block)[1]) is None:
        # A column of lists.
        return [block]
    return [f.Reshape(f.Slice(block, start=at, stop=at + 1, axis=1), shape=[-1]) for at in range(width)]


def as_dtype(x: Expression, dtype: str) -> Expression:
    """Among floats, a missing element is NaN."""
    if not is_input(x) or dtype not in ("float32", "float64"):
        return cast(x, dtype)
    if is_float(x):
        return cast(f.FillMissing(x, np.array(np.nan, dtype_of(x))), dtype)
    return f.Where(f.IsMissing(x), np.array(np.nan, dtype), cast(f.FillMissing(x, np.zeros((), dtype_of(x))), dtype))


def _finite(x: Expression, dtype: str, *, allow_nan: bool) -> Expression:
    # An input is checked as it is, so that a refusal names it.
    return cast(f.call(require_finite, x if is_float(x) else as_dtype(x, dtype), allow_nan=allow_nan), dtype)


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _in_place(function: Callable[..., Expression], x: Expression, operand: Array) -> Expression:
    """As numpy's `x *= operand`: in the wider of the two dtypes, and then rounded."""
    wider = np.result_type(dtype_of(x), operand).name
    return cast(function(cast(x, wider), operand.astype(wider)), dtype_of(x))


def _scaled(matrix: Matrix, center: Array | None, scale: Array | None) -> Expression:
    x = matrix.numbers(allow_nan=True).joined()
    x = x if center is None else _in_place(f.Sub, x, center)
    if scale is None:
        return x
    return _in_place(f.Mul, x, 1 / scale) if matrix.is_sparse else _in_place(f.Div, x, scale)


def release() -> tuple[int, ...]:
    """Of the scikit-learn whose `transform` the object has."""
    return tuple(map(int, sys.modules["sklearn"].__version__.split(".")[:2]))


def _standard_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    statistics = [scaler.mean_ if scaler.with_mean else None, scaler.scale_ if scaler.with_std else None]
    if release() >= (1, 8) and matrix.dtype == "float32" and not matrix.is_sparse:
        statistics = [None if each is None else each.astype(np.float32) for each in statistics]
    return Matrix([_scaled(matrix, *statistics)], matrix.is_sparse)


def _robust_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    center, scale = scaler.center_ if scaler.with_centering else None, scaler.scale_ if scaler.with_scaling else None
    return Matrix([_scaled(matrix, center, scale)], matrix.is_sparse)


def _max_abs_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    x = _scaled(matrix, None, scaler.scale_)
    return Matrix([_clipped(x, -1, 1) if getattr(scaler, "clip", False) else x], matrix.is_sparse)


def _min_max_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    x = _in_place(f.Add, _in_place(f.Mul, matrix.numbers(allow_nan=True).joined(), scaler.scale_), scaler.min_)
    return Matrix([_clipped(x, *scaler.feature_range) if scaler.clip else x])


def _clipped(x: Expression, low: float, high: float) -> Expression:
    return f.Clip(x, min=float(low), max=float(high))


def _binarizer(binarizer: Any, matrix: Matrix) -> Matrix:
    x = matrix.numbers(allow_nan=False).joined()
    compared_as = np.result_type(dtype_of(x), binarizer.threshold).name
    above = cast(x, compared_as) > np.array(binarizer.threshold, compared_as)
    return Matrix([cast(above, matrix.dtype)], matrix.is_sparse)


def _discretizer(discretizer: Any, matrix: Matrix) -> Matrix:
    floats = matrix.numbers(allow_nan=False, dtype=discretizer.dtype and np.dtype(discretizer.dtype).name)
    codes = [
        f.Bucketize(cast(x, "float64"), boundaries=edges[1:-1], on_boundary="upper")
        for x, edges in zip(floats.columns(), discretizer.bin_edges_, strict=True)
    ]
    if discretizer.encode == "ordinal":
        return Matrix([cast(each, floats.dtype) for each in codes])
    sizes = discretizer.n_bins_.tolist()
    blocks = [f.OneHot(each, size=size, dtype=floats.dtype) for each, size in zip(codes, sizes, strict=True)]
    return Matrix(blocks, discretizer.encode == "onehot")


def _imputer(imputer: Any, matrix: Matrix) -> Matrix:
    marker = imputer.missing_values
    is_nan = is_missing(marker)
    are_floats = imputer.strategy in ("mean", "median") or matrix.dtype.startswith("float")
    matrix = matrix.numbers(allow_nan=is_nan) if are_floats else matrix.as_array()
    columns = matrix.columns()
    gaps = [f.IsMissing(x) if is_nan else x == _element(marker, x) for x in columns]
    blocks = []
    for x, gap, fill in zip(columns, gaps, imputer.statistics_, strict=True):
        is_empty = fill is not None and is_missing(fill)
        keeps_all = imputer.keep_empty_features or (imputer.strategy == "constant" and release() < (1, 8))
        if is_empty and not keeps_all:
            continue
        # Newer releases round the fill to the dtype of the fit data first.
        value = _element(
            np.array(fill, imputer.statistics_.dtype).astype(getattr(imputer, "_fill_dtype", object))[()], x
        )
        blocks.append(f.FillMissing(x, value) if is_nan else f.Where(gap, value, x))
    if imputer.add_indicator:
        blocks += [gaps[at] for at in imputer.indicator_.features_]
    return Matrix(blocks, matrix.is_sparse).as_array()


def _element(value: Any, x: Expression) -> Any:
    """As a constant of the dtype of x."""
    dtype = dtype_of(x)
    if value is not None and isinstance(value, str) == (dtype == "string"):
        if dtype == "string":
            return {"dtype": "string", "data": str(value)}
        if is_float(x) or float(value).is_integer():
            return np.array(value).astype(dtype)
    raise unsupported(f"A column of {dtype} cannot hold its value {quote(value)}; see `dtypes`.")


def dtype_for(values: Array) -> str:
    """Of a column that has these values."""
    if values.dtype.kind not in "OU":
        return str(values.dtype.name)
    present = [each for each in values.tolist() if not is_missing(each)]
    kinds = {np.asarray(each).dtype.kind for each in {type(each): each for each in present}.values()}
    for allowed, dtype in (("U", "string"), ("b", "bool"), ("iu", "int64"), ("biuf", "float64")):
        if kinds <= set(allowed):
            return dtype
    raise unsupported("A column's values must be all strings or all numbers.")


def _looked_up(x: Expression, categories: Array, codes: Array, unknown: Any) -> Expression:
    """Give each category its code. With None for `unknown`, any other value is refused."""
    gaps = np.array([is_missing(each) for each in categories.tolist()], bool)
    keys, kind = categories[~gaps].tolist(), dtype_for(categories)
    if keys and (kind == "string") != (dtype_of(x) == "string"):
        raise unsupported(f"Its categories are {kind}, and the column is {dtype_of(x)}; state its dtype in `dtypes`.")
    if gaps.sum() > 1:
        raise unsupported("It has both None and NaN as categories, which are one missing value here.")
    is_text = dtype_of(x) == "string"
    if not is_text and not all("int" in each for each in (kind, dtype_of(x))):
        # An index holds no floats, but each float has one shortest spelling. Adding 0 takes the sign off -0.
        x = _finite(x, "float64", allow_nan=True) if np.isfinite(keys).all() else as_dtype(x, "float64")
        x, is_text = cast(x + 0.0, "string"), True
        keys = spell(np.array(keys + [np.nan] * int(gaps.sum()), np.float64) + 0.0).tolist()
        codes, gaps = np.concatenate([codes[~gaps], codes[gaps]]), np.zeros(len(gaps), bool)
    index = index_of(keys, "string" if is_text else "uint64" if kind == "uint64" else "int64")
    ids = f.VocabularyLookup(index, x, padding=bool(gaps.any()), unknown_buckets=int(unknown is not None))
    table = np.concatenate([codes[gaps], np.array([] if unknown is None else [unknown], codes.dtype), codes[~gaps]])
    return f.Gather(table, ids)


def _grouped(encoder: Any, position: int) -> tuple[Array, int | None]:
    """Each category's number, and the one that the infrequent ones share."""
    categories = encoder.categories_[position]
    rare = getattr(encoder, "infrequent_categories_", [None] * (position + 1))[position]
    if rare is None:
        return np.arange(len(categories)), None
    known = {None if is_missing(each) else each for each in rare.tolist()}
    is_rare = np.array([(None if is_missing(each) else each) in known for each in categories.tolist()])
    shared = int(np.count_nonzero(~is_rare))
    return np.where(is_rare, shared, np.cumsum(~is_rare) - 1), shared


def _ordinal_encoder(encoder: Any, matrix: Matrix) -> Matrix:
    blocks = []
    for position, (x, categories) in enumerate(zip(matrix.columns(), encoder.categories_, strict=True)):
        codes, shared = _grouped(encoder, position)
        # NaN comes last, is never infrequent, and takes no number.
        has_nan = isinstance(categories[-1], float | np.floating) and is_missing(categories[-1])
        codes = (codes if shared is None else codes - (codes == shared) * has_nan).astype(encoder.dtype)
        if has_nan:
            codes[-1] = encoder.encoded_missing_value
        unknown = encoder.unknown_value if encoder.handle_unknown == "use_encoded_value" else None
        blocks.append(_looked_up(x, categories, codes, unknown))
    return Matrix(blocks)


def _one_hot_encoder(encoder: Any, matrix: Matrix) -> Matrix:
    blocks, dtype = [], np.dtype(encoder.dtype).name
    as_infrequent = ("infrequent_if_exist", "warn") if release() >= (1, 8) else ("infrequent_if_exist",)
    for position, (x, categories) in enumerate(zip(matrix.columns(), encoder.categories_, strict=True)):
        groups, shared = _grouped(encoder, position)
        has_column = np.ones(groups.max() + 1, bool)
        if encoder.drop_idx_ is not None and encoder.drop_idx_[position] is not None:
            has_column[groups[encoder.drop_idx_[position]]] = False
        # From 1, with 0 for no column.
        numbers, size = np.cumsum(has_column) * has_column, int(has_column.sum())
        unknown = numbers[shared] if shared is not None and encoder.handle_unknown in as_infrequent else 0
        ids = _looked_up(x, categories, numbers[groups], None if encoder.handle_unknown == "error" else unknown)
        block = f.OneHot(ids, size=size or 1, skip=1, dtype="float64" if dtype == "float64" else "float32")
        blocks.append(cast(block if size else f.Slice(block, stop=0, axis=1), dtype))
    return Matrix(blocks, encoder.sparse_output)


def _label_encoder(encoder: Any, matrix: Matrix) -> Matrix:
    (x,), classes = matrix.columns(), encoder.classes_
    x = as_dtype(x, classes.dtype.name) if is_float(x) and classes.dtype.kind == "f" else x
    return Matrix([_looked_up(x, classes, np.arange(len(classes)), None)])


def _feature_hasher(hasher: Any, matrix: Matrix) -> Matrix:
    if hasher.input_type != "string":
        raise unsupported(f'Its input_type must be "string"; got {quote(hasher.input_type)}.')
    if hasher.n_features > _WIDEST_HASHED:
        raise unsupported(f"Over {_WIDEST_HASHED} columns are too many for a matrix; use Hash and SparseMultiHot.")
    size = int(hasher.n_features)
    ids, signs = f.Hash(matrix.joined(), like="sklearn.FeatureHasher", buckets=size, return_signs=True)
    weights: Any = signs if hasher.alternate_sign else None
    sums = f.MultiHot(ids, weights=weights, size=size, counts=True, dtype="float64")
    return Matrix([cast(sums, np.dtype(hasher.dtype).name)], is_sparse=True)


def weighted(x: Expression, weight: Any) -> Expression:
    dtype = np.result_type(dtype_of(x), weight).name
    return as_dtype(x, dtype) * np.array(weight, dtype)


def _alike(attribute: str, estimator: Any) -> list[str | None]:
    """A statistic is float32 only if the data was."""
    statistic = getattr(estimator, attribute)
    statistic = statistic[0] if attribute == "bin_edges_" else statistic
    return ["float32" if statistic is not None and statistic.dtype == np.float32 else None] * estimator.n_features_in_


def _imputed_dtypes(imputer: Any) -> list[str | None]:
    if imputer._fit_dtype.kind != "O":
        return [None if imputer._fit_dtype == np.float64 else imputer._fit_dtype.name] * imputer.n_features_in_
    return [dtype_for(np.array([each], object)) for each in imputer.statistics_]


def _category_dtypes(encoder: Any) -> list[str | None]:
    return list(map(dtype_for, encoder.categories_))


@dataclass
class Importer:
    transform: Callable[[Any, Matrix], Matrix]
    # For each column that it was fitted on, the dtype, if it tells.
    dtypes: Callable[[Any], list[str | None]] = lambda estimator: [None] * estimator.n_features_in_
    # An attribute that fitting sets.
    learns: str = "n_features_in_"


IMPORTERS = {
    "Binarizer": Importer(_binarizer),
    "FeatureHasher": Importer(_feature_hasher, lambda _: [], "n_features"),
    "KBinsDiscretizer": Importer(_discretizer, partial(_alike, "bin_edges_")),
    "LabelEncoder": Importer(_label_encoder, lambda encoder: [dtype_for(encoder.classes_)], "classes_"),
    "MaxAbsScaler": Importer(_max_abs_scaler, partial(_alike, "max_abs_")),
    "MinMaxScaler": Importer(_min_max_scaler, partial(_alike, "data_min_")),
    "OneHotEncoder": Importer(_one_hot_encoder, _category_dtypes),
    "OrdinalEncoder": Importer(_ordinal_encoder, _category_dtypes),
    "RobustScaler": Importer(_robust_scaler, partial(_alike, "center_")),
    "SimpleImputer": Importer(_imputer, _imputed_dtypes),
    "StandardScaler": Importer(_standard_scaler),
}
