"""The examples check their own answers against plain Python."""

import subprocess
import sys

import pytest

from tests.servers import ROOT


@pytest.mark.parametrize("name", ["clicks.py", "top_ten.py"])
def test_an_example_agrees_with_plain_python(server, name):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / name, server.url], capture_output=True, text=True, check=False
    )
    assert (done.returncode, "equal the plain computation" in done.stdout) == (0, True), done.stderr
