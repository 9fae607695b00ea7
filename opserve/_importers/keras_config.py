"""The layers of a .keras file: what each is, what it is called on, and where its state lies."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ops.errors import Refusal, clip, quote
from ops.kernels.arrays import Array
from opserve._importers.common import unsupported
from opserve._importers.keras_file import KerasFile, damaged

State = TypeVar("State")

_TRAINED = re.compile(
    r"(Einsum)?Dense|(Reversible)?Embedding|(Depthwise|Separable)?Conv(LSTM)?\dD(Transpose)?|PReLU"
    r"|(Batch|Group|Layer|RMS|Spectral)Normalization|(Simple)?RNN|GRU|LSTM|Bidirectional|\w*Attention"
)
MODELS = ("Functional", "Sequential", "Pipeline")


class Reference(NamedTuple):
    """To a tensor in a graph."""

    layer: str
    call: int
    output: int


@dataclass(eq=False)
class Layer:
    # The class's name. An operation's starts with "ops.", and that of a class from outside Keras with "custom ".
    kind: str
    name: str
    config: dict[str, Any]
    file: KerasFile
    # Where the file has its state. A layer that several models share has it in one place only.
    places: list[str]
    calls: list[Any]
    # The shape of the first input that it met, which may be that of the data that it was adapted to.
    built_for: Any = None
    children: list["Layer"] = field(default_factory=list)

    @property
    def dtype(self) -> str:
        """That of its policy."""
        policy = self.config.get("dtype") or "float32"
        name: str = policy if isinstance(policy, str) else policy["config"]["name"]
        if name not in ("float32", "float64", "int32", "int64"):
            raise unsupported(f"It computes in {quote(name)}.")
        return name

    def state(self, read: Callable[[str], State | None], what: str) -> State:
        own, *namesakes = self.places
        if (state := read(own)) is not None:
            return state
        found = [state for state in map(read, namesakes) if state is not None]
        if len(found) > 1:
            raise unsupported("Models share it, and other layers have its name; give it a name of its own.")
        if not found:
            raise damaged(f"it lacks the layer's {what}")
        return found[0]

    def weight(self, name: str) -> Array:
        return self.state(lambda place: self.file.weight(place, name), "weights")


@contextmanager
def expecting_keras() -> Iterator[None]:
    """config.json has no schema, so a wrong type or an absent member shows only where it is used."""
    try:
        yield
    except Refusal:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise damaged(f"config.json is not as Keras writes it ({type(error).__name__}: {clip(str(error))})") from None


def read_model(file: KerasFile) -> Layer:
    if (version := file.document("metadata.json")["keras_version"]).split(".")[0] != "3":
        raise unsupported(f"Only files from Keras 3 can be imported; got one from {quote(version)}.")
    return _read_layer(_decoded(file.document("config.json")), "", file, defaultdict(list))


def _decoded(written: Any) -> Any:
    """Without the wrappers that Keras puts around what JSON lacks."""
    if isinstance(written, list):
        return [_decoded(each) if isinstance(each, list | dict) else each for each in written]
    if not isinstance(written, dict):
        return written
    match written.get("class_name"):
        case "__keras_tensor__":
            return Reference(*written["config"]["keras_history"])
        case "__tuple__" | "__numpy__" | "__tensor__":
            return _decoded(written["config"]["value"] if "value" in written["config"] else written["config"])
        case "__bytes__":
            return written["config"]["value"]
    return {name: _decoded(each) for name, each in written.items()}


def _kind_of(entry: dict[str, Any]) -> str:
    module, name = entry.get("module") or "", entry["class_name"]
    if module.partition(".")[0] != "keras":
        return f"custom {name}"
    return f"ops.{name}" if ".ops" in module else name


def _read_layer(entry: dict[str, Any], place: str, file: KerasFile, places: dict[Any, list[str]]) -> Layer:
    """`places` has those of the layers so far, by kind and name."""
    kind, config = _kind_of(entry), entry["config"]
    name = entry.get("name") or config.get("name") or _snake_case(kind)
    shared = places[kind, name] if "shared_object_id" in entry else []
    layer = Layer(kind, name, config, file, [place, *shared], entry.get("inbound_nodes", []))
    layer.built_for = entry.get("build_config", {}).get("input_shape")
    if not shared:
        places[kind, name].append(place)
    folder, children = "layers", config["layers"] if kind in MODELS else []
    if kind == "FeatureSpace":
        folder, children = "preprocessors", [each["config"]["preprocessor"] for each in config["features"].values()]
    counts: Counter[str] = Counter()
    for child in children:
        # A layer's state goes by its class and its number among those, and operations are not counted.
        stem = "" if _kind_of(child).startswith("ops.") else _snake_case(child["class_name"])
        slot = f"{stem}_{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1
        layer.children.append(_read_layer(child, f"{place}/{folder}/{slot}".lstrip("/"), file, places))
    return layer


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def is_trained(kind: str, config: dict[str, Any]) -> bool:
    if kind == "TimeDistributed":
        return is_trained(_kind_of(config["layer"]), config["layer"]["config"])
    return bool(_TRAINED.fullmatch(kind))
