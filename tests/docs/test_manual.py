"""The manual's commands run as written, its generated pages are current, and its links lead somewhere."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pyarrow.json
import pyarrow.parquet as pq
import pytest

import opserve
from tests.servers import ROOT, Server, need_program

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, server):
    text = re.sub(r"(localhost|127\.0\.0\.1):8000", f"127.0.0.1:{server.port}", (ROOT / page).read_text())
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def shows(shown, actual):
    if isinstance(shown, dict):
        return all(name in actual and shows(shown[name], actual[name]) for name in shown)
    return shown in ("...", actual)


@pytest.fixture
def clone(tmp_path):
    """What the pages use of a clone, and a made-up MovieLens."""
    folder = tmp_path / "clone"
    (movies := folder / "ml-latest-small").mkdir(parents=True)
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / ".venv").symlink_to(sys.prefix)
    (movies / "movies.csv").write_text('movieId,title,genres\n1,"One, the (1995)",Comedy|Drama\n2,Two,Drama\n')
    ratings = (f"{user},{1 + user % 3},3.5,{10**9 + user}" for user in range(30))
    (movies / "ratings.csv").write_text("\n".join(["userId,movieId,rating,timestamp", *ratings]))
    return folder


def run_commands(page, server, folder, *, python):
    need_program("curl")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "OPSERVE_URL": server.url,
    }
    printed, compared = None, 0
    for language, code in blocks(page, server):
        if language == "sh" and not code.startswith("make"):
            printed = subprocess.check_output(["sh", "-ec", code], cwd=folder, env=environment, text=True)
            assert "about:blank" not in printed or page == "docs/api.md", printed
        elif language == "python" and python:
            subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
        elif language == "json":
            assert shows(json.loads(code), json.loads(printed[printed.index("{") :])), printed
            compared += 1
    assert compared
    return printed


@pytest.mark.parametrize("page", ["tutorial", "api", "sessions", "maps", "deploying"])
def test_commands_give_the_replies_shown(own, tmp_path, clone, page):
    run_commands(f"docs/{page}.md", own(Server(tmp_path)), clone, python=page == "tutorial")


def test_the_readme_does_the_whole_job_and_its_python_is_the_same_pipeline(own, tmp_path, clone):
    printed = run_commands("README.md", own(Server(tmp_path)), clone, python=True)
    bundle = opserve.load(clone / "shop.opserve")
    assert json.loads(printed.splitlines()[-1])["pipeline"]["digest"] == bundle.digest
    orders = pyarrow.json.read_json(ROOT / "examples/shop.jsonl")
    assert (
        pq.read_table(clone / "features.parquet").to_pylist() == bundle.transform(orders, keep=["clicked"]).to_pylist()
    )


def test_the_plug_in_is_shown_as_it_is():
    assert (ROOT / "examples/counting.py").read_text() in (ROOT / "docs/library.md").read_text()


@pytest.mark.parametrize("page", ["arrow", "client", "deploying", "fitting", "frameworks", "library"])
def test_a_page_of_python_runs(own, tmp_path, page):
    script = "\n".join(
        code for language, code in blocks(f"docs/{page}.md", own(Server(tmp_path))) if language == "python"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (bool(script), result.returncode) == (True, 0), result.stderr


def test_generated_pages_are_current():
    for name, write in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text() == write(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_guarantees_name_tests_that_exist():
    named = re.findall(r"(?:`|ARGS=tests/)(\w+/[\w/.]*)`", (ROOT / "docs/guarantees.md").read_text())
    assert named
    assert [name for name in named if not (ROOT / "tests" / name).exists()] == []
