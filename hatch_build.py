"""Builds a wheel with the one import name `opserve`, so that it can stand beside a user's own `app` or `ops`.

The three folders go inside it, with their imports of each other prefixed. An editable install uses them as they are.
"""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_FOLDERS = ("app", "ops", "schemas")
_IMPORT = re.compile(rf"^(\s*)from ({'|'.join(_FOLDERS)})(?=[. ])", re.MULTILINE)


class OneImportName(BuildHookInterface[Any]):
    _staging: Path | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        self._staging = Path(tempfile.mkdtemp())
        package, caches = self._staging / "opserve", shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(self.root, "opserve"), package, ignore=caches)
        for folder in _FOLDERS:
            shutil.copytree(Path(self.root, folder), package / folder, ignore=caches)
        for source in package.rglob("*.py"):
            source.write_text(_IMPORT.sub(r"\1from opserve.\2", source.read_text("utf-8")), "utf-8")
        build_data["force_include"][str(package)] = "opserve"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._staging:
            shutil.rmtree(self._staging)
