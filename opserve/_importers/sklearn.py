"""Follow the columns through a fitted scikit-learn object. It is only read, and none of its code is called."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ops.errors import Invalid, quote, unknown_name
from ops.values.dtypes import ALL
from opserve._expressions import column, document_of
from opserve._importers.common import dtype_of, is_float, unsupported
from opserve._importers.sklearn_estimators import IMPORTERS, Matrix, as_dtype, release, weighted
from opserve._pipeline import Pipeline

_OLDEST_RELEASE = (1, 5)
# In place of a dtype: a list of strings in each row.
_LISTS = "lists"


def from_sklearn(fitted: Any, *, dtypes: str | Mapping[str, str] | None = None) -> Pipeline:
    """A fitted transformer, Pipeline or ColumnTransformer, as a pipeline whose output `features` is its matrix.

    A column has the dtype that it was fitted with, where the object tells, and otherwise float64. `dtypes` states
    others: by column name, or one for all the columns of numbers.
    """
    first = _first(fitted)
    if _kind_of(first) == "passthrough":
        raise unsupported("It only passes its columns through, so there is nothing to import.")
    if release() < _OLDEST_RELEASE:
        raise unsupported(f"scikit-learn must be {'.'.join(map(str, _OLDEST_RELEASE))} or later.")
    count = getattr(first, "n_features_in_", 1)
    names = [str(name) for name in getattr(first, "feature_names_in_", [f"x{at}" for at in range(count)])]
    told: dict[str, str | None] = {}
    for name, dtype in _dtypes_told(fitted, names):
        told[name] = told.get(name) or dtype
    stated = _stated(dtypes, names, told)
    declared = {name: _declaration(name, stated.get(name) or told.get(name) or "float64") for name in names}
    matrix = _transform(fitted, Matrix([column(name, **declared[name]) for name in names]))
    with _naming(fitted):
        features = matrix.blocks[0] if _kind_of(fitted) == "LabelEncoder" else matrix.joined()
    document, _ = document_of({"features": features})
    # An imputer takes a column that it has learnt nothing of, and gives nothing for it.
    return Pipeline(document | {"inputs": {name: declared[name] for name in names if name in told}})


def _stated(dtypes: Any, names: list[str], told: Mapping[str, str | None]) -> dict[str, str]:
    if not isinstance(dtypes, Mapping):
        dtypes = {name: dtypes for name in names if dtypes is not None and told.get(name) not in ("string", _LISTS)}
    for name in dtypes:
        if name not in names:
            raise unknown_name("column", str(name), names, "dtypes")
    return {name: dtype if isinstance(dtype, str) else np.dtype(dtype).name for name, dtype in dtypes.items()}


def _declaration(name: str, dtype: str) -> dict[str, Any]:
    if dtype == _LISTS:
        return {"dtype": "string", "shape": [None, None]}
    if dtype not in ALL or dtype == "float16":
        raise unsupported(
            f"The column {quote(name)} must be bool, string, an integer, float32 or float64; got {dtype}."
        )
    return {"dtype": dtype, "shape": [None]}


def _kind_of(estimator: Any) -> str:
    """A subclass, or another library's class of the same name, may transform in any way."""
    if isinstance(estimator, str) and estimator == "passthrough":
        return "passthrough"
    module, name = type(estimator).__module__, type(estimator).__name__
    is_known = name in (*IMPORTERS, "Pipeline", "ColumnTransformer")
    if module.startswith("sklearn.") and name == "FunctionTransformer":
        if estimator.func is None and not estimator.validate:
            return "passthrough"
    elif module.startswith("sklearn.") and is_known:
        learns = IMPORTERS[name].learns if name in IMPORTERS else "steps" if name == "Pipeline" else "transformers_"
        if not hasattr(estimator, learns):
            raise unsupported(f"The {name} is not fitted.")
        return name
    hint = " To leave out a Pipeline's last step, import pipeline[:-1]." if hasattr(type(estimator), "predict") else ""
    known = ", ".join(IMPORTERS)
    raise unsupported(f"{module}.{name} cannot be imported. Only scikit-learn's own {known} can.{hint}")


@contextmanager
def _naming(estimator: Any) -> Iterator[None]:
    try:
        yield
    except Invalid as refusal:
        raise unsupported(f"The {type(estimator).__name__} cannot be imported. {refusal.detail}") from None


def _steps(pipeline: Any) -> list[Any]:
    return [step for _, step in pipeline.steps if step is not None and _kind_of(step) != "passthrough"]


def _first(estimator: Any) -> Any:
    """The one that meets the columns as they are."""
    if _kind_of(estimator) != "Pipeline":
        return estimator
    steps = _steps(estimator)
    return _first(steps[0]) if steps else "passthrough"


def _parts(transformer: Any) -> Iterator[tuple[Any, list[int], Any]]:
    """Of a ColumnTransformer: each part, the positions of its columns, and its weight."""
    for name, part, _ in transformer.transformers_:
        # Its public list has the columns as they were written: names, masks, slices or positions.
        positions = transformer._transformer_to_input_indices[name]
        if len(positions) and not (isinstance(part, str) and part == "drop"):
            yield part, positions, (transformer.transformer_weights or {}).get(name)


def _dtypes_told(estimator: Any, names: list[str]) -> Iterator[tuple[str, str | None]]:
    """For each column that it reads."""
    estimator = _first(estimator)
    kind = _kind_of(estimator)
    if kind == "ColumnTransformer":
        for part, positions, _ in _parts(estimator):
            yield from _dtypes_told(part, [names[at] for at in positions])
    elif kind == "FeatureHasher":
        yield from dict.fromkeys(names, _LISTS if len(names) == 1 else "string").items()
    elif kind == "passthrough":
        yield from dict.fromkeys(names).items()
    else:
        with _naming(estimator):
            dtypes = IMPORTERS[kind].dtypes(estimator)
        yield from zip(names, dtypes, strict=True)


def _transform(estimator: Any, matrix: Matrix) -> Matrix:
    kind = _kind_of(estimator)
    if kind == "Pipeline":
        for number, step in enumerate(_steps(estimator)):
            # A step knows its columns' names only if it is given a frame, where each keeps its dtype.
            is_array = number and not hasattr(_first(step), "feature_names_in_")
            matrix = _transform(step, matrix.as_array() if is_array else Matrix(matrix.blocks, matrix.is_sparse))
    elif kind == "ColumnTransformer":
        matrix = _side_by_side(estimator, matrix)
    elif kind != "passthrough":
        with _naming(estimator):
            matrix = IMPORTERS[kind].transform(estimator, matrix)
    return matrix


def _side_by_side(transformer: Any, matrix: Matrix) -> Matrix:
    columns, blocks, is_boxed = matrix.columns(), [], False
    for part, positions, weight in _parts(transformer):
        result = _transform(part, Matrix([columns[at] for at in positions], matrix.is_sparse))
        made = result.blocks if weight is None else [weighted(each, weight) for each in result.blocks]
        # pandas makes objects of booleans beside numbers.
        dtypes = set(map(dtype_of, made))
        is_boxed |= result.is_boxed or ("bool" in dtypes and len(dtypes) > 1)
        # A sparse matrix stores no zeros, so they lose their sign.
        loses_signs = transformer.sparse_output_ and not result.is_sparse
        blocks += [as_dtype(each, dtype_of(each)) + 0.0 if loses_signs and is_float(each) else each for each in made]
    is_sparse = bool(blocks) and transformer.sparse_output_
    return Matrix(blocks, is_sparse, is_boxed and not is_sparse)
