"""What the build makes of the source. .ci/packages installs the real wheel and uses it."""

import ast
import re
import shutil
import sys
import tarfile
from zipfile import ZipFile

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

from tests.servers import ROOT

READER = {path.name: path.read_bytes() for path in (ROOT / "schemas/files").glob("*.py")}


def wheel_of(project, folder):
    [path] = WheelBuilder(str(project)).build(directory=str(folder), versions=["standard"])
    with ZipFile(path) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name}


@pytest.fixture
def built(tmp_path):
    """The wheel's copy of a module, in a project that has no other."""

    def build(code):
        for name in ("pyproject.toml", "hatch_build.py", "README.md"):
            shutil.copy(ROOT / name, tmp_path)
        for name in ("opserve", "app", "ops", "schemas"):
            (tmp_path / name).mkdir()
        (tmp_path / "ops/module.py").write_text(code)
        return wheel_of(tmp_path, tmp_path / "dist")["opserve/ops/module.py"].decode()

    return build


def test_the_wheel_has_one_name_and_the_image_s_files_make_it(tmp_path):
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = re.findall(r"^COPY (.+) /src/", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    copied = " ".join(copies).split()
    assert sorted(copied) == sorted(allowed)
    (tmp_path / "src").mkdir()
    for name in copied:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / "src" / name)
    files = wheel_of(tmp_path / "src", tmp_path)
    assert {name.partition("/")[0] for name in files} == {"opserve"}
    assert {"opserve/py.typed", "opserve/app/http/docs/page.html"} <= files.keys()
    assert files_in("opserve/schemas/files/", files) == READER


def files_in(folder, files):
    return {name.removeprefix(folder): content for name, content in files.items() if name.startswith(folder)}


def sdist_of(project, folder):
    [path] = SdistBuilder(str(project)).build(directory=str(folder), versions=["standard"])
    with tarfile.open(path) as sdist:
        sdist.extractall(folder / "unpacked", filter="data")
    [unpacked] = (folder / "unpacked").iterdir()
    return unpacked


@pytest.mark.parametrize(
    ("project", "folder"), [(".", "opserve/schemas/files/"), ("client", "opserve_client/_reader/")]
)
def test_each_wheel_has_the_file_reader_also_from_its_sdist(tmp_path, project, folder):
    files = wheel_of(ROOT / project, tmp_path)
    assert files_in(folder, files) == READER
    assert wheel_of(sdist_of(ROOT / project, tmp_path), tmp_path / "again") == files


def test_the_client_builds_where_git_makes_no_links(tmp_path):
    for name in ("client", "schemas/files"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    link = tmp_path / "client/opserve_client/_reader"
    target = str(link.readlink())
    link.unlink()
    link.write_text(target)
    assert wheel_of(tmp_path / "client", tmp_path / "dist") == wheel_of(ROOT / "client", tmp_path / "usual")


def test_the_file_reader_imports_only_what_both_distributions_have():
    imported = set()
    for node in (node for code in READER.values() for node in ast.walk(ast.parse(code))):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level != 1:
            imported.add("." * node.level + (node.module or ""))
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"numpy", "pyarrow"}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("from ops import errors", "from opserve.ops import errors"),
        ("def f():\n    from app.cli import (\nmain)", "def f():\n    from opserve.app.cli import (\nmain)"),
        ("from schemas_of_mine import x\nimport application, os.path", None),
        ("from .ops import x\nfrom opserve import op", None),
        ('"""Text\nfrom ops and\nimport app\n"""', None),
        ('import_module(f"{families.__name__}.maps")', None),
    ],
)
def test_only_imports_of_the_three_folders_change(built, code, expected):
    assert built(code) == (expected or code)


@pytest.mark.parametrize(
    "code",
    [
        "import app",
        "import os, app.cli",
        "import schemas.reading as reading",
        "if x: from ops import errors",
        "from os import path; from ops import errors",
        "from \\\n ops import errors",
        'importlib.import_module("ops.errors")',
        'import_module(f"ops.families.{name}")',
        'import_module(".errors", package="ops")',
        '__import__("app")',
    ],
)
def test_an_import_that_cannot_be_prefixed_stops_the_build(built, code):
    with pytest.raises(ValueError, match=r"ops/module\.py:2: .* Write `from MODULE import NAME`"):
        built(f"x = 1\n{code}\n")
