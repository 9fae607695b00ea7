"""Follow a Keras model's graph from its inputs, as far as its trained layers."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from ops.errors import Refusal, TooLarge, quote
from ops.pipeline.plan import free_name
from opserve import functions as f
from opserve._expressions import Expression, column
from opserve._importers.common import dtype_of, is_input, shape_of, unsupported
from opserve._importers.keras_config import MODELS, Layer, Reference, expecting_keras, is_trained, read_model
from opserve._importers.keras_file import KerasFile
from opserve._importers.keras_layers import (
    LAYERS,
    RANDOM_IN_TRAINING,
    autocast,
    category_encoding,
    concatenated,
    converted,
    reshaped,
)
from opserve._pipeline import Pipeline

# A few nested models that each call the next twice would otherwise take for ever.
_MOST_CALLS = 20_000


class _Tensor(NamedTuple):
    name: str
    # None if it depends on a trained layer.
    value: Expression | None


def from_keras(path: str | os.PathLike[str]) -> Pipeline:
    """The preprocessing in a .keras file, as a fitted pipeline. Nothing in the file is executed.

    Its outputs are the tensors that enter the trained part of the model, or with no such part, the model's own.
    """
    with Path(path).open("rb") as opened, ExitStack() as stack, expecting_keras():
        model = read_model(KerasFile(opened, stack))
        return Pipeline.of(_feature_space(model) if model.kind == "FeatureSpace" else _Walk().outputs_of(model))


@contextmanager
def _naming(layer: Layer) -> Iterator[None]:
    try:
        with expecting_keras():
            yield
    except Refusal as refusal:
        detail = f"The layer {quote(layer.name)} ({quote(layer.kind)[1:-1]}) cannot be imported. {refusal.detail}"
        raise type(refusal)(detail, code=refusal.code) from None


def _leaves(nest: Any, kind: type, *, in_keras_order: bool = False) -> Iterator[Any]:
    if isinstance(nest, kind):
        yield nest
    elif isinstance(nest, dict):
        values = [nest[key] for key in (sorted(nest) if in_keras_order else nest)]
        yield from _leaves(values, kind, in_keras_order=in_keras_order)
    elif isinstance(nest, list):
        for each in nest:
            yield from _leaves(each, kind, in_keras_order=in_keras_order)


def _mapped(nest: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(nest, kind):
        return change(nest)
    if isinstance(nest, dict):
        return {key: _mapped(each, kind, change) for key, each in nest.items()}
    return [_mapped(each, kind, change) for each in nest] if isinstance(nest, list) else nest


def _ends(nest: Any) -> Any:
    """A model's inputs or outputs, as references. Older releases put a single one in a list."""
    if isinstance(nest, dict):
        return {key: _ends(each) for key, each in nest.items()}
    if isinstance(nest[0], str):
        return Reference(*nest)
    return [_ends(each) for each in nest] if len(nest) > 1 else _ends(nest[0])


def _named_by_keys(nest: Any) -> Any:
    if isinstance(nest, dict):
        return {
            key: each._replace(name=key) if isinstance(each, _Tensor) else _named_by_keys(each)
            for key, each in nest.items()
        }
    return list(map(_named_by_keys, nest)) if isinstance(nest, list) else nest


def _input_column(name: str, layer: Layer) -> _Tensor:
    with _naming(layer):
        if layer.config["sparse"]:
            raise unsupported("It is sparse; a ragged Input can be imported.")
        return _Tensor(name, _column(name, layer.config["dtype"], layer.config["batch_shape"][1:]))


def _column(name: str, dtype: str, row: list[int | None]) -> Expression:
    x = column(name, dtype, [None, *row])
    # A file's empty cell is missing here, and the empty string in TensorFlow.
    return f.FillMissing(x, "") if dtype == "string" else x


def _entering(layer: Layer, tensor: _Tensor) -> _Tensor:
    """A model converts what it is given to its Input's dtype, and adds or drops a last axis of 1."""
    if tensor.value is None:
        return tensor
    with _naming(layer):
        x, wanted = converted(tensor.value, layer.config["dtype"]), layer.config["batch_shape"]
        row = shape_of(x)[1:]
        x = x if len(wanted) == len(row) + 1 else reshaped(x, (*row, 1) if len(wanted) > len(row) else row[:-1])
    return _Tensor(tensor.name, x)


def _apply(layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Expression:
    with _naming(layer):
        if layer.kind == "Lambda" or layer.kind.startswith("custom "):
            raise unsupported("It is code, and nothing in a model file is executed.")
        if layer.kind not in LAYERS:
            raise unsupported("No steps are known to give its exact results.")
        if kwargs.pop("training", None) and layer.kind in RANDOM_IN_TRAINING:
            raise unsupported("It is random, since it is called with training=True, as all layers of a Pipeline are.")
        first = [kwargs.pop("inputs")] if "inputs" in kwargs else []
        return LAYERS[layer.kind](layer, *first, *args, **kwargs)


class _Walk:
    def __init__(self) -> None:
        self._outputs: dict[tuple[str, int], Expression] = {}
        self._calls = 0

    def outputs_of(self, model: Layer) -> dict[str, Expression]:
        results = self._run(model, _inputs_of(model), training=False)
        self._keep(results)
        taken: set[str] = set()
        # A pipeline needs a step, so an input that is used as it is gets one that changes nothing.
        return {
            free_name(name, taken): f.Cast(value, to=dtype_of(value)) if is_input(value) else value
            for (name, _), value in self._outputs.items()
        }

    def _keep(self, nest: Any) -> None:
        for name, value in _leaves(nest, _Tensor):
            if value is not None:
                self._outputs[name, id(value)] = value

    def _call(self, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Any:
        self._calls += 1
        if self._calls > _MOST_CALLS:
            raise TooLarge(f"A model may call layers at most {_MOST_CALLS} times.")
        if layer.kind in MODELS:
            training = bool(kwargs["training"]) or layer.kind == "Pipeline"
            results = self._run(layer, args[0] if args else kwargs["inputs"], training=training)
            return results._replace(name=layer.name) if isinstance(results, _Tensor) else results
        tensors = list(_leaves([args, kwargs], _Tensor))
        if is_trained(layer.kind, layer.config) or any(each.value is None for each in tensors):
            self._keep(tensors)
            return _Tensor(layer.name, None)
        return _Tensor(layer.name, _apply(layer, *_mapped([args, kwargs], _Tensor, lambda each: each.value)))

    def _run(self, model: Layer, given: Any, *, training: bool) -> Any:
        if model.kind == "Functional":
            return self._run_graph(model, given, training=training)
        if model.kind == "Sequential" and isinstance(given, _Tensor) and given.value is not None:
            with _naming(model):
                given = _Tensor(given.name, autocast(model, given.value))
        for layer in model.children:
            if layer.kind == "InputLayer":
                given = _entering(layer, given)
            else:
                given = self._call(layer, [given], {"training": training})
        return given

    def _run_graph(self, model: Layer, given: Any, *, training: bool) -> Any:
        layers = {layer.name: layer for layer in model.children}
        inputs = _ends(model.config["input_layers"])
        ends = list(_leaves(inputs, Reference, in_keras_order=True))
        if isinstance(given, dict):
            given = [given[key] for key in (sorted(inputs) if isinstance(inputs, dict) else [e.layer for e in ends])]
        results: dict[tuple[str, int], list[_Tensor]] = {
            end[:2]: [_entering(layers[end.layer], tensor)]
            for end, tensor in zip(ends, _leaves(given, _Tensor, in_keras_order=True), strict=True)
        }
        # Among the outputs, and only there, the calls of a nested graph count from 1.
        outputs = _mapped(
            _ends(model.config["output_layers"]),
            Reference,
            lambda end: end._replace(call=end.call - (layers[end.layer].kind == "Functional")),
        )

        def resolved(nest: Any) -> Any:
            def tensor_at(reference: Reference) -> _Tensor:
                found = results[reference[:2]]
                # A trained layer has one stand-in for all its outputs.
                return found[0] if len(found) == 1 else found[reference.output]

            return _mapped(nest, Reference, tensor_at)

        for name, call in _in_order(layers, outputs):
            if (name, call) not in results:
                args, kwargs = resolved(_arguments(layers[name], call))
                result = self._call(layers[name], args, kwargs | {"training": training or kwargs.get("training")})
                results[name, call] = list(_leaves(result, _Tensor, in_keras_order=True))
        return _named_by_keys(resolved(outputs))


def _arguments(layer: Layer, call: int) -> list[Any]:
    """Masks are left out, since the model makes them from the tensors that they go with."""
    if layer.kind == "InputLayer":
        return []
    args, kwargs = layer.calls[call]["args"], layer.calls[call]["kwargs"]
    return [args, {name: each for name, each in kwargs.items() if name not in ("mask", "query_mask", "value_mask")}]


def _in_order(layers: dict[str, Layer], outputs: Any) -> Iterable[tuple[str, int]]:
    """The calls that the outputs depend on, each after its sources."""
    sources: dict[tuple[str, int], list[tuple[str, int]]] = {}
    waiting = [each[:2] for each in _leaves(outputs, Reference)][::-1]
    while waiting:
        name, call = waiting.pop()
        if (name, call) not in sources:
            sources[name, call] = [each[:2] for each in _leaves(_arguments(layers[name], call), Reference)]
            waiting += sources[name, call][::-1]
    return TopologicalSorter(sources).static_order()


def _inputs_of(model: Layer) -> Any:
    if model.kind == "Sequential" and model.children and model.children[0].kind == "InputLayer":
        return _input_column(model.children[0].name, model.children[0])
    if model.kind == "Sequential":
        raise unsupported("The model does not say what it takes; start it with a keras.Input, and save it again.")
    if model.kind != "Functional":
        raise unsupported(f"Only a Functional, Sequential or FeatureSpace can be imported; got {quote(model.kind)}.")
    layers, ends = {layer.name: layer for layer in model.children}, _ends(model.config["input_layers"])
    names = _named_by_keys(_mapped(ends, Reference, lambda end: _Tensor(end.layer, None)))
    columns: dict[str, _Tensor] = {}
    for end, (name, _) in zip(_leaves(ends, Reference), _leaves(names, _Tensor), strict=True):
        if name in columns:
            raise unsupported(f"Two inputs are named {quote(name)}.")
        columns[name] = _input_column(name, layers[end.layer])
    return _mapped(names, _Tensor, lambda each: columns[each.name])


def _feature_space(space: Layer) -> dict[str, Expression]:
    """One that was saved by itself. In a model, it has become plain layers."""
    values, encoded = {}, {}
    for (name, feature), layer in zip(space.config["features"].items(), space.children, strict=True):
        # It does not convert its inputs, so integers keep all their bits.
        dtype = "int64" if (stated := feature["config"]["dtype"]).startswith("int") else stated
        values[name] = encoded[name] = _apply(layer, [_column(name, dtype, [1])], {})
        if feature["config"]["output_mode"] == "one_hot":
            size = layer.config.get("vocabulary_size") or layer.config.get("num_tokens") or layer.config["num_bins"]
            encoded[name] = category_encoding(values[name], "multi_hot", size, "float32")
    crossed = {}
    for cross in (each["config"] for each in space.config["crosses"]):
        names, size = cross["feature_names"], cross["crossing_dim"]
        config = {"num_bins": size, "output_mode": cross["output_mode"]}
        config["dtype"] = "int64" if cross["output_mode"] == "int" else "float32"
        layer = Layer("HashedCrossing", "_X_".join(names), config, space.file, [], [])
        crossed[layer.name] = _apply(layer, [[values[name] for name in names]], {})
    outputs = {name: part[name] for part in (encoded, crossed) for name in sorted(part)}
    return outputs if space.config["output_mode"] == "dict" else {space.name: concatenated([*outputs.values()], -1)}
