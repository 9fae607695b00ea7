"""Bundles to test with, and ways to take one apart."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np

from app.settings import Settings
from ops.tables.tables import Map
from schemas.codecs.bundle.codec import write_bundle
from schemas.codecs.bundle.digest import digest_of

LIMITS = Settings().limits
ZIP, ACCEPT_ZIP = {"content-type": "application/zip"}, {"accept": "application/zip"}

# It has every kind of constant. Never write it again: a new format gets a new file beside it.
FORMAT_1 = Path(__file__).with_name("format-1.opserve")
FORMAT_1_DIGEST = "bf2e94b48bbe8ed226b370ee749029cfa0cebe586edefe30c4680a8624748eae"
FORMAT_1_INPUTS = {"word": ["é😀", "new", "a"], "id": [2**63 - 1, 5, 7], "price": [0.5, 3, None]}
FORMAT_1_OUTPUTS = {
    "word_id": [2, 0, 1],
    "same_id": [2, 0, 1],
    "row": [1, 0, 2],
    "size": [-(2**63), -(2**63), 10],
    "vector": [2, 3, 0, 1, 4, 5],
    "label": ["b\0", "", "c"],
    "tags": [2**64 - 1, 1, 2],
    "filled": [0.5, 3, -1],
    "bucket": [1, 2, 1],
    "cheap": [True, False, True],
    "gaps": [False, True],
}


def step(op, inputs, outputs, **args):
    return {"op": op, "inputs": inputs, "args": args, "outputs": outputs}


def constant_map(value, size=3):
    """A definition that maps each of 0 to size - 1 to one value."""
    table = Map.of(np.arange(size), np.full(size, value))
    steps = [step("MapLookup", {"map": table, "keys": "ids"}, {"values": "out"})]
    return {"inputs": {"ids": {"dtype": "int64", "shape": [None]}}, "steps": steps, "outputs": ["out"]}


def bundle_of(definition, **notes):
    return write_bundle(definition, notes, LIMITS)


def digest(definition):
    return digest_of(definition, LIMITS)


def files_in(bundle):
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    written = io.BytesIO()
    with zipfile.ZipFile(written, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return written.getvalue()


def with_manifest(bundle, **members):
    files = files_in(bundle)
    return zipped(files | {"manifest.json": json.dumps(json.loads(files["manifest.json"]) | members)})


def with_constant(bundle, content):
    """Of a bundle that has one."""
    files = files_in(bundle)
    (name,) = files.keys() - {"manifest.json"}
    return zipped(files | {name: content})
