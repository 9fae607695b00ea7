"""Compiled kernels are kept, but never past a change to what they were made from."""

import subprocess
import sys

from tests.servers import ROOT, clean_environment

FILES = {
    "steps.py": "STEP = 1\n",
    "helpers.py": """
from ops.kernels.jit import helper
from steps import STEP

@helper
def advance(number):
    return number + STEP
""",
    "main.py": """
import numpy as np
from helpers import advance
from ops.kernels.jit import Longs, kernel, warm_kernels

@kernel
def first(numbers: Longs) -> int:
    return advance(numbers[0])

warm_kernels()
print(first(np.array([10])), "loaded" if first.stats.cache_hits else "compiled")
""",
}


def test_an_upgrade_of_a_helper_or_its_constants_compiles_the_kernel_again(tmp_path):
    def run(**changed):
        for name, text in changed.items():
            (tmp_path / f"{name}.py").write_text(text)
        environment = clean_environment(PYTHONPATH=str(ROOT), NUMBA_CACHE_DIR=str(tmp_path / "cache"))
        return subprocess.check_output([sys.executable, "-B", "main.py"], cwd=tmp_path, env=environment, text=True)

    assert run(**{name.removesuffix(".py"): text for name, text in FILES.items()}) == "11 compiled\n"
    assert run() == "11 loaded\n"
    assert run(steps="STEP = 2\n") == "12 compiled\n"
    assert run(helpers=FILES["helpers.py"].replace("+", "-")) == "8 compiled\n"
    assert len(list((tmp_path / "cache").rglob("*.nbc"))) == 1
