"""The commands' connection to Ray: to a cluster, or to one that is started here and reaches nothing else."""

import io
import logging
import os
import re
import secrets
import signal
import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from urllib.parse import urlsplit

from app.errors import StartupError

_CONNECT_SECONDS = 10
_SILENT = logging.CRITICAL
# Ray reads these when it is imported, and its processes inherit them.
_LOCAL = {
    # On any system, this is what keeps Ray to loopback. Given that address, it would look up the public one instead.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Even then Ray asks the clouds' metadata services where it runs. With a proxy that has no host, nothing is sent.
    "http_proxy": "http://:0",
    "no_proxy": "",
    "NO_PROXY": "",
    # Whoever can connect to Ray can run code, and other users of this machine can reach loopback.
    "RAY_AUTH_MODE": "token",
}


@contextmanager
def connected(address: str, cores: int | None) -> Iterator[None]:
    if not (find_spec("ray") and find_spec("pandas")):
        raise StartupError("--ray needs the extra `ray`. In opserve's folder, run: pip install '.[ray]'")
    if address == "local":
        os.environ.update(_LOCAL, RAY_AUTH_TOKEN=secrets.token_hex())
    elif cores:
        raise StartupError("--threads goes with `--ray local`; on a cluster, Ray decides how many cores to use.")
    elif address != "auto":
        _require_listening(address)
    import ray.data
    from ray.data.exceptions import ExecutionTimeoutError
    from ray.exceptions import RayError

    # Its log files keep what it has to say.
    for name in ("ray", "ray.data"):
        for handler in logging.getLogger(name).handlers:
            if isinstance(handler, logging.StreamHandler):
                handler.setLevel(_SILENT)
    warnings.filterwarnings("ignore", module=r"ray\b")
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        # Whatever it is told, Ray prints there when a worker dies.
        with redirect_stdout(io.StringIO()):
            ray.init(address, num_cpus=cores, include_dashboard=False, log_to_driver=False, logging_level=_SILENT)
            # Ray's own handler prints a stack.
            signal.signal(signal.SIGTERM, on_terminate)
            yield
    except (RayError, ExecutionTimeoutError) as error:
        raise StartupError(f"Ray failed: {_cause_of(error)}") from None
    finally:
        ray.shutdown()


def _require_listening(address: str) -> None:
    """Ray would go on trying for minutes."""
    try:
        head = urlsplit(f"//{address}")
        host, port = head.hostname, head.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise StartupError(f"--ray takes `local`, `auto`, or the HOST:PORT of a cluster's head; got {address!r}")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise StartupError(f"No Ray answers at {address}: {error}") from None


def _cause_of(error: Exception) -> str:
    """A task's error holds tracebacks, and the first of them ends with the cause. Ray's own errors start with it."""
    after_frames = re.search(r"^  File .*\n(?: .*\n)*(\S.*)", str(error), re.MULTILINE)
    return after_frames[1] if after_frames else str(error).strip().partition("\n")[0] or type(error).__name__
