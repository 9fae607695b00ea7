"""What a caller's type checker sees."""

import re
import subprocess
import sys

from tests.servers import ROOT

PROGRAM = """
from opserve_client import AsyncClient, Client

reveal_type(Client("").session("s").put("b", 1).version)
Client("").session("s").put("b", 1, if_version=3)

async def main() -> None:
    reveal_type((await AsyncClient("").run("Not", x=True)).versions)
    AsyncClient("").session("s").delete("b")
"""


def test_sync_methods_give_results_and_async_ones_coroutines(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "program.py"]
    command += ["--cache-dir", ROOT / ".mypy_cache" / "client"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    report = checked.stdout.replace("builtins.", "")
    assert re.findall(r'Revealed type is "(.*)"', report) == ["str", "dict[str, str]"]
    assert re.findall(r"error: .*\[([a-z-]+)\]", report) == ["arg-type", "unused-coroutine"]
