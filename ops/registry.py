"""Every operator, found by importing each file in `ops/families`."""

import importlib
import inspect
import pkgutil

from ops import families
from ops.operator import declared

_modules = {
    module.name: importlib.import_module(f"{families.__name__}.{module.name}")
    for module in pkgutil.iter_modules(families.__path__)
}

FAMILIES = {name.capitalize(): inspect.getdoc(module) or "" for name, module in _modules.items()}
OPERATORS = dict(sorted(declared.items(), key=lambda item: item[1].family))
