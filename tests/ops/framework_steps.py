"""The frameworks' records as pipelines, by the recipes of docs/frameworks.md."""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "records" / "frameworks"


class Chain:
    """Steps that each take the last one's result."""

    def __init__(self, record):
        self.inputs = {f"x_{number}": written(tensor) for number, tensor in enumerate(record["input"])}
        self.shape, self.dtype = record["input"][0]["shape"], record["input"][0]["dtype"]
        self.steps, self.last = [], ["x_0"]

    def add(self, op, inputs, outputs=("out",), **args):
        """`inputs` is a mapping, or the name of the one input that takes the last result."""
        inputs = {inputs: self.last[0]} if isinstance(inputs, str) else inputs
        named = {output: f"{output}_{len(self.steps)}" for output in outputs}
        self.steps.append({"op": op, "inputs": inputs, "args": args, "outputs": named})
        self.last = list(named.values())

    def add_on_all(self, op, **args):
        self.add(op, {name: name for name in self.inputs}, **args)

    def truncate_floats(self):
        if self.dtype.startswith("float"):
            self.add("Cast", "x", to="int64")

    def encode(self, config, size, weights=None, **args):
        mode = config.get("output_mode", "int")
        # Keras's one_hot replaces a last axis of 1, as MultiHot does.
        if mode == "one_hot" and self.shape[1:][-1:] != [1]:
            self.add("OneHot", "ids", size=size, **args)
        elif mode != "int":
            inputs = {"ids": self.last[0]} | ({"weights": written(weights)} if weights else {})
            self.add("MultiHot", inputs, size=size, counts=mode == "count", **args)

    @property
    def definition(self):
        return {"inputs": list(self.inputs), "steps": self.steps, "outputs": self.last}


def written(tensor):
    if None in tensor["shape"]:
        return {"dtype": tensor["dtype"], "rows": tensor["data"]}
    return {"dtype": tensor["dtype"], "data": tensor["data"]}


def hashing(chain, config, record):
    chain.truncate_floats()
    chain.add("Hash", "x", buckets=config["num_bins"], salt=config.get("salt"), mask=config.get("mask_value"))
    chain.encode(config, config["num_bins"])


def lookup(chain, config, record):
    dtype, unknown = ("string", "[UNK]") if record["layer"] == "StringLookup" else ("int64", -1)
    mask, buckets, unknown = (
        config.get("mask_token"),
        config.get("num_oov_indices", 1),
        config.get("oov_token", unknown),
    )
    special, keys = [mask] * (mask is not None) + [unknown] * buckets, config["vocabulary"]
    keys = keys[len(special) :] if keys[: len(special)] == special else keys
    index = {"key_dtype": dtype, "keys": keys}
    if "max_tokens" in config:
        index["max_elements"] = config["max_tokens"] - len(special) + 1
    args = {"padding": mask is not None, "mask": mask, "unknown_buckets": buckets}
    if config.get("invert"):
        chain.add("VocabularyKeys", {"index": index, "ids": "x_0"}, ["keys"], default=unknown, **args)
        return
    args |= {"salt": config.get("salt"), "hash_integers": config.get("oov_method") == "farmhash"}
    chain.add("VocabularyLookup", {"index": index, "keys": "x_0"}, ["ids"], **args)
    size = config["max_tokens"] if config.get("pad_to_max_tokens") else buckets + len(keys)
    chain.encode(config, size, skip=int(mask is not None), dtype="int64")


def category_encoding(chain, config, record):
    chain.truncate_floats()
    chain.encode(config, config["num_tokens"], record.get("call", {}).get("count_weights"))


def discretization(chain, config, record):
    boundaries = (record["state"] if "fit" in record else config)["bin_boundaries"]
    chain.add("Bucketize", "data", boundaries=boundaries, like="keras.Discretization")
    chain.encode(config, len(boundaries) + 1)


def hashed_crossing(chain, config, record):
    chain.add_on_all("Cross", buckets=config["num_bins"])
    chain.encode(config, config["num_bins"])


def cross_hashed(chain, config, record):
    chain.add_on_all(
        "Cross", like=record["layer"], buckets=config.get("num_buckets", 0), hash_key=config.get("hash_key")
    )


def feature_hasher(chain, config, record):
    signs = config.get("alternate_sign", True)
    args = {"like": "sklearn.FeatureHasher", "buckets": config.get("n_features"), "return_signs": signs}
    chain.add("Hash", "x", ["out", "signs"][: 1 + signs], **args)
    inputs = dict(zip(("ids", "weights"), chain.last, strict=False))
    chain.add("SparseMultiHot", inputs, ["indices", "values"], counts=True, dtype=config.get("dtype", "float64"))


def hashing_tf(chain, config, record):
    chain.add("Hash", "x", like="spark.HashingTF", buckets=config.get("numFeatures"))
    chain.add("SparseMultiHot", "ids", ["indices", "values"], counts=not config.get("binary"), dtype="float64")


def spark_hash(chain, config, record):
    chain.add_on_all("HashColumns", like=f"spark.{record['layer']}")


RECIPES = {
    "Hashing": hashing,
    "StringLookup": lookup,
    "IntegerLookup": lookup,
    "CategoryEncoding": category_encoding,
    "Discretization": discretization,
    "HashedCrossing": hashed_crossing,
    "tf.ragged.cross_hashed": cross_hashed,
    "tf.sparse.cross_hashed": cross_hashed,
    "FeatureHasher": feature_hasher,
    "murmurhash3_32": lambda chain, config, _: chain.add("Hash", "x", like="sklearn.murmurhash3_32", **config),
    "HashingTF": hashing_tf,
    "hash": spark_hash,
    "xxhash64": spark_hash,
}
RECORDS = {
    record["id"]: record
    for path in sorted(FOLDER.glob("*.jsonl"))
    for record in map(json.loads, path.read_bytes().splitlines())
    # Adapted vocabularies are tested through from_keras.
    if record["layer"] in RECIPES and not path.stem.endswith("_adapt")
}


def chain_of(record):
    chain = Chain(record)
    RECIPES[record["layer"]](chain, record["config"], record)
    return chain
