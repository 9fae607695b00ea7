"""Run by .ci/packages, against an installed opserve, in a project with its own app, ops and schemas."""

import pickle
import pkgutil
import sys
from importlib import import_module
from importlib.metadata import files

import opserve

assert opserve.__file__.startswith(sys.prefix), opserve.__file__
# ".." leads to the command.
installed = {path.parts[0] for path in files("opserve") if not path.parts[0].endswith(".dist-info")}
assert installed == {"opserve", ".."}, installed

for module in pkgutil.walk_packages(opserve.__path__, "opserve."):
    # That one needs its extra.
    if module.name != "opserve._offline.ray":
        import_module(module.name)
assert "opserve.app.store.copying" in sys.modules

vocab = pickle.loads(pickle.dumps(opserve.run("KeyValueToMap", keys=[5, 9], values=[1, 2])["map"]))
assert opserve.run("MapLookup", map=vocab, keys=[9, 5])["values"].tolist() == [2, 1]

for name in ("app", "ops", "schemas"):
    assert name not in sys.modules, f"opserve imported the user's {name}"
    assert import_module(name).OWNER == "the user"
