"""A pipeline's document, with all that another process needs to plan it."""

import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from ops.loading import Plugin, load_registry
from ops.pipeline.inference import infer_declared
from ops.values.spec import ShapeLimits
from schemas.forms.pipelines import read_pipeline
from schemas.reading import Limits

_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
# Nobody else's requests need protecting here, so only what could never work is refused.
SHAPES = ShapeLimits(max_rank=32, max_bytes=_BYTES)
LIMITS = Limits(SHAPES, SHAPES, max_nesting=64, max_steps=sys.maxsize, max_inputs=sys.maxsize)
installed_operators = cache(load_registry)


class Recipe:
    """Nothing may change the definition afterwards. `notes` say how it was fitted."""

    def __init__(self, definition: Mapping[str, Any], plugins: tuple[Plugin, ...], notes: Mapping[str, Any]) -> None:
        self.definition, self.plugins, self.notes = definition, plugins, notes
        operators = load_registry(plugins) if plugins else installed_operators()
        self.plan = read_pipeline(definition, "", operators, LIMITS)
        self.types = infer_declared(self.plan, dict.fromkeys(self.plan.blobs))

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe, (self.definition, tuple(map(_from_anywhere, self.plugins)), self.notes)


def _from_anywhere(plugin: Plugin) -> Plugin:
    if isinstance(plugin, ModuleType):
        return plugin.__name__
    return Path(plugin).resolve() if isinstance(plugin, str | Path) and str(plugin).endswith(".py") else plugin
