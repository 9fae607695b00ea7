"""Puts the file reader, which the server has too, into the client's wheel and sdist.

In a checkout `_reader` is a link to it, which git on Windows writes as a file that holds the link's target.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_READER = "opserve_client/_reader"


class WithTheReader(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            reader = Path(self.root, _READER)
            folder = reader.parent / reader.read_text() if reader.is_file() else reader
            build_data["force_include"][str(folder.resolve())] = _READER
