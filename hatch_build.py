"""Builds a wheel with the one import name `opserve`, so that it can stand beside a user's own `app` or `ops`.

The three folders go inside it, with their imports of each other prefixed. An editable install uses them as they are.
"""

import ast
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_FOLDERS = ("app", "ops", "schemas")
_FROM_A_FOLDER = re.compile(rf"^(\s*)from ({'|'.join(_FOLDERS)})(?=[. ])")
_IMPORTERS = ("import_module", "__import__")


class OneImportName(BuildHookInterface[Any]):
    _staging: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        self._staging = tempfile.TemporaryDirectory()
        package, caches = Path(self._staging.name, "opserve"), shutil.ignore_patterns("__pycache__")
        for folder in ("opserve", *_FOLDERS):
            copy = package if folder == "opserve" else package / folder
            shutil.copytree(Path(self.root, folder), copy, ignore=caches)
            for source in list(copy.rglob("*.py")):
                name = f"{folder}/{source.relative_to(copy)}"
                source.write_text(_with_prefix(source.read_text("utf-8"), name), "utf-8")
        build_data["force_include"][str(package)] = "opserve"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._staging:
            self._staging.cleanup()


def _with_prefix(code: str, name: str) -> str:
    lines = code.split("\n")
    for node in ast.walk(ast.parse(code, name)):
        if isinstance(node, ast.ImportFrom):
            lines[node.lineno - 1] = _FROM_A_FOLDER.sub(r"\1from opserve.\2", lines[node.lineno - 1])
    code = "\n".join(lines)
    for node in ast.walk(ast.parse(code, name)):
        if isinstance(node, ast.stmt | ast.expr) and any(
            module.partition(".")[0] in _FOLDERS for module in _modules_named_by(node)
        ):
            raise ValueError(
                f"{name}:{node.lineno}: in the wheel, `{ast.unparse(node)}` would look for a user's package. "
                "Write `from MODULE import NAME` at the start of a line, or take the name from a module's `__name__`."
            )
    return code


def _modules_named_by(node: ast.AST) -> list[str]:
    """Any string in a call that imports may be the start of a name."""
    match node:
        case ast.Import(names=names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module=str(module), level=0):
            return [module]
        case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function)) if function in _IMPORTERS:
            return [
                each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)
            ]
    return []
