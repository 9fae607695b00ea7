"""Each peer's own virtual environment, installed on first use under the user's cache folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

PEERS = Path(__file__).parent / "peers"
_CACHE = platformdirs.user_cache_path("opserve") / "peers"
# Caffe2's last wheels are for Python 3.9, and Triton's wheel has a Python backend for 3.11.
_OLDER_PYTHON, _USUAL_PYTHON = {"caffe2": "3.9"}, "3.11"


def python_of(peer: str) -> Path:
    """The interpreter of the peer's environment, which is made anew whenever its pins have changed."""
    folder, pins = _CACHE / peer, PEERS / "requirements" / f"{peer}.txt"
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"Installing {peer} into {folder}", file=sys.stderr)
        subprocess.run(
            [_find_python(_OLDER_PYTHON.get(peer, _USUAL_PYTHON)), "-m", "venv", "--clear", folder], check=True
        )
        subprocess.run([python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-r", pins], check=True)
        shutil.copy(pins, installed)
    return python


def pins_of(peer: str) -> str:
    """The pins above the first blank line, which are those that bear on speed."""
    pins = (PEERS / "requirements" / f"{peer}.txt").read_text().partition("\n\n")[0]
    return ", ".join(pins.split()).replace("==", " ")


def _find_python(version: str) -> Path:
    name = f"python{version}"
    on_path = [Path(folder) / name for folder in os.get_exec_path()]
    in_pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(f"versions/{version}.*/bin/{name}")
    for python in (*on_path, *in_pyenv):
        # A pyenv shim is on PATH even for a version that is not selected, and then fails.
        if python.exists() and subprocess.run([python, "-V"], capture_output=True, check=False).returncode == 0:
            return python
    raise SystemExit(f"The peers need {name} on PATH or in pyenv. Install it, or pass --no-peers.")
