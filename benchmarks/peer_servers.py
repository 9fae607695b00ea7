"""The peers that serve HTTP, each with its fastest settings. Their models are in peers/plain.py."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from benchmarks.environments import PEERS
from benchmarks.peers.signatures import SIGNATURES
from benchmarks.servers import UVICORN, Server, free_port
from benchmarks.sockets import HOST
from benchmarks.workloads import MAP_SIZE, pairs

FASTAPI, TRITON, MLSERVER = "FastAPI", "Triton", "MLServer"


def environment(bench: Bench) -> dict[str, str]:
    """Where a peer finds its code, and the map, which it loads on first use."""
    path = bench.scratch / "map.npz"
    if not path.exists():
        keys, values = pairs(bench.size(MAP_SIZE)).values()
        np.savez(path, keys=keys, values=values)
    return {"PYTHONPATH": str(PEERS), "BENCH_MAP": str(path)}


def fastapi(bench: Bench, models: Sequence[str]) -> Server:
    command = [bench.python_of("fastapi"), *UVICORN, "fastapi_peer:app", "--port"]
    return Server(bench, lambda port: [*command, port], "/ready", environment=environment(bench))


def mlserver(bench: Bench, models: Sequence[str]) -> Server:
    program, folder = bench.python_of("mlserver").with_name("mlserver"), bench.folder()
    for model in models:
        (folder / model).mkdir()
        described = {"name": model, "implementation": "mlserver_peer.Model"}
        (folder / model / "model-settings.json").write_text(json.dumps(described))

    def command(port: int) -> list[object]:
        settings = {"host": HOST, "http_port": port, "grpc_port": free_port(), "parallel_workers": 0, "debug": False}
        settings |= {"gzip_enabled": False, "metrics_endpoint": None}
        settings |= {"metrics_dir": str(folder / ".metrics"), "environments_dir": str(folder / ".envs")}
        (folder / "settings.json").write_text(json.dumps(settings))
        return [program, "start", folder]

    return Server(bench, command, f"/v2/models/{models[-1]}/ready", environment=environment(bench))


def triton(bench: Bench, models: Sequence[str]) -> Server:
    """The wheel's own tritonserver, run directly: PyTriton's proxy in front of it is ten times slower."""
    python, folder = bench.python_of("triton"), bench.folder()
    packages = python.parent.parent / "lib" / "python3.11" / "site-packages"
    home = packages / "pytriton" / "tritonserver"
    shutil.copytree(home / "backends", folder / "backends")
    shutil.copy(home / "python_backend_stubs" / "3.11" / "triton_python_backend_stub", folder / "backends" / "python")
    for model in models:
        _write_triton_model(folder / "models" / model)
    prefix = subprocess.check_output([python, "-c", "import sys; print(sys.base_prefix)"], text=True).strip()
    variables = environment(bench) | {"LD_LIBRARY_PATH": f"{prefix}/lib:{packages / 'nvidia_pytriton.libs'}"}
    # The backend finds its environment by the first Python on PATH.
    variables["PATH"] = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    command = [home / "bin" / "tritonserver", f"--model-repository={folder / 'models'}", f"--http-address={HOST}"]
    command += [f"--backend-directory={folder / 'backends'}", "--allow-grpc=false", "--allow-metrics=false"]
    command += ["--disable-auto-complete-config"]
    return Server(bench, lambda port: [*command, f"--http-port={port}"], "/v2/health/ready", environment=variables)


def _write_triton_model(folder: Path) -> None:
    (folder / "1").mkdir(parents=True)
    for source, target in (("triton_peer", "model"), ("plain", "plain"), ("signatures", "signatures")):
        shutil.copy(PEERS / f"{source}.py", folder / "1" / f"{target}.py")
    lines = ['backend: "python"', "instance_group { kind: KIND_CPU }"]
    for side, tensors in zip(("input", "output"), SIGNATURES[folder.name], strict=True):
        lines += [f'{side} {{ name: "{name}" data_type: TYPE_{kind} dims: -1 }}' for name, kind in tensors.items()]
    (folder / "config.pbtxt").write_text("\n".join(lines))


PEER_SERVERS = {FASTAPI: fastapi, TRITON: triton, MLSERVER: mlserver}
