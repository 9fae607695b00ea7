"""The code in docs/other-clients.md, and the TypeScript client that it generates."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from target import KEY, KEYED_URL, URL

HERE = Path(__file__).parent
PAGE = (HERE.parent.parent / "docs/other-clients.md").read_text().replace("127.0.0.1:8000", URL.removeprefix("http://"))
# The Go section needs Java and a Go toolchain.
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", PAGE.partition("\n### Go\n")[0], re.MULTILINE | re.DOTALL)
COMMANDS = {
    "sh": ["bash", "-euo", "pipefail", "-c"],
    "js": ["node", "--input-type=module", "--eval"],
    "python": [sys.executable, "-c"],
}


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_typescript(folder, source, *arguments):
    (folder / "main.ts").write_text(source)
    run(folder, "node_modules/.bin/tsc")
    return run(folder, "node", "main.js", *arguments)


@pytest.fixture
def project(tmp_path):
    for name in ("package.json", "tsconfig.json"):
        shutil.copy(HERE / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(HERE / "node_modules", target_is_directory=True)
    return tmp_path


def test_each_block_prints_what_the_page_says(project):
    assert {language for language, _ in BLOCKS} == {*COMMANDS, "ts", "text"}
    printed = None
    for language, code in BLOCKS:
        if language == "text":
            assert printed.strip() == code.strip()
        else:
            printed = run_typescript(project, code) if language == "ts" else run(project, *COMMANDS[language], code)


def test_generated_typescript_client(project):
    run(project, "node_modules/.bin/openapi-typescript", f"{KEYED_URL}/openapi.json", "-o", "opserve.d.ts")
    run_typescript(project, (HERE / "calls.ts").read_text(), KEYED_URL, KEY)
