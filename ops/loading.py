"""Find operators: the built-in families, installed plug-ins, and those that a user names."""

import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType

from ops import families
from ops.declare.operator import Operator
from ops.declare.registry import Registry
from ops.errors import PluginError

ENTRY_POINT_GROUP = "opserve.operators"

# A module, its name, the path of its file, or one operator.
Plugin = str | Path | ModuleType | Operator


def load_registry(plugins: Iterable[Plugin] = ()) -> Registry:
    built_in = [f"{families.__name__}.{module.name}" for module in pkgutil.iter_modules(families.__path__)]
    added = map(_load, [*entry_points(group=ENTRY_POINT_GROUP), *plugins])
    return Registry([*map(importlib.import_module, built_in), *added])


def _load(plugin: Plugin | EntryPoint) -> ModuleType | Operator:
    if isinstance(plugin, ModuleType | Operator):
        return plugin
    try:
        if isinstance(plugin, EntryPoint):
            loaded: ModuleType | Operator = plugin.load()
            return loaded
        name = str(plugin)
        return _load_file(Path(name).resolve()) if name.endswith(".py") else importlib.import_module(name)
    except Exception as error:
        name = plugin.value if isinstance(plugin, EntryPoint) else str(plugin)
        raise PluginError(f"cannot load the plug-in {name}: {type(error).__name__}: {error}") from error


@cache
def _load_file(path: Path) -> ModuleType:
    # Under a name of its own, so that a file called json.py replaces nothing.
    spec = importlib.util.spec_from_file_location(f"opserve_plugins.{path.stem}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
