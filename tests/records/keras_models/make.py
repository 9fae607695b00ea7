"""Makes the models in this folder, and records Keras's answers. Run it where TensorFlow and Keras 3 are installed."""

import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import Input, layers, ops
from keras.utils import FeatureSpace

HERE = Path(__file__).parent
DATA = {
    "city": tf.constant([["oslo"], ["007"], [""], ["a\u2028b"], ["new"]]),
    "home": tf.constant([["007"], ["oslo"], ["oslo"], ["é"], [""]]),
    "item": tf.constant([[7], [-3], [0], [2**62], [7]], "int64"),
    "price": tf.constant([[1.5], [-0.0], [1e-40], [99.1], [3.0]]),
    "pair": tf.constant([[0.1, 7], [1e-40, -2], [5, 0], [3.3, 1e9], [-1, 2]], "float64"),
    "tags": tf.ragged.constant([["a", "b", "a"], [], ["", "z"], ["b"], ["c"]]),
}


def inputs(*names):
    return {
        name: Input(DATA[name].shape[1:], dtype=DATA[name].dtype.name, name=name, ragged=name == "tags")
        for name in names
    }


def adapted(layer, data):
    layer.adapt(data)
    return layer


def wide_and_deep():
    x = inputs("city", "home", "item", "price")
    places = adapted(layers.StringLookup(num_oov_indices=2, name="places"), ["oslo", "oslo", "a\u2028b", "007", ""])
    city, home = places(x["city"]), places(x["home"])
    cross = layers.HashedCrossing(5, output_mode="one_hot", name="cross")([city, x["item"]])
    price = adapted(layers.Normalization(name="scaled"), np.array([[1.0], [4.5], [9]]))(x["price"])
    embedding = layers.Embedding(6, 2)
    deep = [layers.Flatten()(embedding(each)) for each in (city, home)]
    deep = layers.Lambda(ops.square)(layers.Dense(2)(layers.Concatenate()([*deep, price])))
    model = keras.Model(x, layers.Add()([layers.Dense(1)(deep), layers.Dense(1)(cross)]))
    return model, keras.Model(x, {"places": city, "places.2": home, "cross": cross, "scaled": price})


def nested():
    x, within = inputs("city", "tags", "pair"), inputs("city", "pair")
    words = adapted(layers.StringLookup(mask_token="", name="words"), ["a", "b", "b", "oslo"])
    scaling = [adapted(layers.Normalization(), np.array([[1.0, 2], [4, 9]])), layers.Rescaling([0.1, 3], -1)]
    scaled = keras.Sequential(scaling)(within["pair"])
    prepared = keras.Model(within, {"word": words(within["city"]), "numbers": scaled})({k: x[k] for k in within})
    bag = layers.CategoryEncoding(4, output_mode="count", name="bag")(words(x["tags"]))
    body = keras.Sequential([layers.Dropout(0.5, name="dropped"), layers.Dense(1)])
    model = keras.Model(x, [body(prepared["numbers"]), layers.Embedding(5, 1)(prepared["word"]), layers.Dense(1)(bag)])
    return model, keras.Model(x, {"dropped": prepared["numbers"], "word": prepared["word"], "bag": bag})


def sequential():
    x = inputs("item")
    lookup = adapted(layers.IntegerLookup(output_mode="tf_idf", name="weights"), np.array([[7, 7], [0, 7], [5, 0]]))
    return keras.Sequential([x["item"], lookup, layers.Dense(1)]), keras.Model(x, {"weights": lookup(x["item"])})


def untrained():
    x = inputs("item", "price", "tags")
    ids = layers.IntegerLookup(vocabulary=[-1, 7, 0], output_mode="one_hot")(x["item"])
    outputs = {
        "joined": layers.Concatenate()([ids, x["price"] / 3, layers.Subtract()([x["price"], 1 - x["price"]])]),
        "tags": layers.Hashing(9, mask_value="", salt=3)(x["tags"]),
        "hashed": layers.Hashing(9, mask_value=0)(x["price"]),
        "bucket": ops.squeeze(layers.Discretization([0.0, 3.0])(x["price"]), 1),
        "name": layers.StringLookup(vocabulary=list("abcdefg"), invert=True)(x["item"]),
        "stray": layers.CategoryEncoding(3, output_mode="one_hot")(x["item"]),
        # Its axis counts in the rank that it was adapted to.
        "deeper": adapted(layers.Normalization(axis=1), np.array([[1.0, 2, 0], [4, 9, 3]]))(ops.expand_dims(ids, 1)),
        "column": layers.Reshape((-1, 1))(ops.cast(ids, "float32")),
    }
    return (keras.Model(x, outputs),) * 2


def feature_space():
    features = {
        "home": FeatureSpace.string_categorical(),
        "city": FeatureSpace.string_categorical(max_tokens=3),
        "price": FeatureSpace.float_normalized(),
        "item": FeatureSpace.integer_hashed(4),
    }
    space = FeatureSpace(features, crosses=[("home", "item")], crossing_dim=3)
    space.adapt(tf.data.Dataset.from_tensor_slices({name: DATA[name][:3] for name in features}).batch(3))
    return space, lambda given: {"feature_space": space(given)}


class Doubling(layers.Layer):
    def call(self, x):
        return 2 * x


def refused():
    text = adapted(layers.TextVectorization(name="refused"), ["a b"])
    for name, source, layer in (
        ("lambda", "price", layers.Lambda(ops.square, name="refused")),
        ("custom", "price", Doubling(name="refused")),
        ("text", "city", text),
        ("line_break", "city", adapted(layers.StringLookup(name="refused"), ["a\nb", "c"])),
        ("half", "price", layers.Rescaling(2.0, dtype="mixed_float16", name="refused")),
        ("random", "price", layers.Pipeline([layers.Dropout(0.5, name="refused")])),
    ):
        x = inputs(source)
        keras.Model(x, layer(x[source])).save(HERE / f"refused_{name}.keras")


def written(name, tensor):
    data = tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy().tolist()
    return {"name": name, "dtype": tensor.dtype.name, "shape": list(tensor.shape), "data": data}


with (HERE / "answers.jsonl").open("w") as answers:
    for make in (wide_and_deep, nested, sequential, untrained, feature_space):
        model, preprocessing = make()
        model.save(HERE / f"{make.__name__}.keras")
        given = {name: DATA[name] for name in getattr(preprocessing, "input", None) or model.features}
        record = {
            "source": f"keras {keras.__version__}, tensorflow {tf.__version__}",
            "config": {"file": f"{make.__name__}.keras"},
            "input": [written(*each) for each in given.items()],
            "output": [written(*each) for each in preprocessing(given).items()],
        }
        print(json.dumps(record, default=bytes.decode), file=answers)
refused()
