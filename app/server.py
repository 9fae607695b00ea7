"""Start serving: check everything that can be wrong, open the port, and hand over to uvicorn."""

import errno
import gc
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from functools import partial

import uvicorn
from fastapi import FastAPI
from prometheus_client import disable_created_metrics
from uvicorn.supervisors import Multiprocess

from app.application import Application
from app.errors import StartupError
from app.http.auth import parse_keys
from app.serving.logs import log_as_json
from app.serving.protocol import GuardedProtocol
from app.serving.service import open_backend
from app.serving.telemetry import SHARED_METRICS_VARIABLE
from app.serving.tuning import tune_process
from app.settings import KEYS_VARIABLE, Settings, is_loopback, split_names
from ops.kernels.jit import warm_kernels
from ops.loading import load_registry

_SLOW_WARM_UP_SECONDS = 3
# Longer than the idle timeout of the usual load balancers and clients, so that they close first.
_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_SECONDS = 60


def serve(settings: Settings) -> None:
    tenants = {identity.tenant for identity in parse_keys(os.environ.get(KEYS_VARIABLE, "")).values()}
    listener = _bind(settings, has_keys=bool(tenants))
    backend = open_backend(settings)
    backend.close()
    warm_up(settings)
    config = uvicorn.Config(
        partial(_worker_app, settings),
        factory=True,
        loop="uvloop",
        http=partial(GuardedProtocol, settings.client_timeout),  # type: ignore[arg-type]
        ws="none",
        lifespan="on",
        workers=settings.workers,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        timeout_worker_healthcheck=_SHUTDOWN_SECONDS,
    )
    try:
        listener.listen(config.backlog)
    except OSError as error:
        raise _cannot_listen(settings, error) from None
    _announce(settings, listener, backend.description, len(tenants))
    if settings.workers == 1:
        uvicorn.Server(config).run([listener])
        return
    gc.enable()
    with tempfile.TemporaryDirectory(prefix="opserve-metrics-") as shared:
        os.environ[SHARED_METRICS_VARIABLE] = shared
        _Supervisor(config, [listener]).run()


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # While we hold a worker's end of its pipe, one that dies during a health check takes the whole timeout to miss.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()


def _worker_app(settings: Settings) -> FastAPI:
    """The application, in a process that is ours to set up."""
    # Unless OpenTelemetry is turned off, FastAPI looks for it anew at every request.
    telemetry = dict.fromkeys(("tracing", "metrics", "logs"), any("OTEL_" in name for name in os.environ))
    registry = load_registry(split_names(settings.plugins))
    application = Application(settings, os.environ.get(KEYS_VARIABLE, ""), registry, telemetry=telemetry)
    warm_kernels()
    log_as_json(settings.log_level)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    tune_process()
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_stop_after, args=(supervisor,), daemon=True).start()
    return application


def _stop_after(supervisor: multiprocessing.process.BaseProcess) -> None:
    """An orphaned worker would keep the port from the next start."""
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _bind(settings: Settings, *, has_keys: bool) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[
            0
        ]
        if not (has_keys or settings.no_auth or is_loopback(str(address[0]))):
            raise StartupError(
                f"{settings.host} is beyond loopback and there are no API keys; set {KEYS_VARIABLE}, or pass --no-auth"
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if sys.platform == "linux":
            # Connections inherit it: the kernel drops a client that stops reading its reply.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(settings.client_timeout * 1000))
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise _cannot_listen(settings, error) from None
    return listener


def _cannot_listen(settings: Settings, error: Exception) -> StartupError:
    busy = getattr(error, "errno", None) == errno.EADDRINUSE
    reason = "the port is already in use; choose another with --port" if busy else getattr(error, "strerror", error)
    return StartupError(f"cannot listen on {settings.host}:{settings.port}: {reason}")


def warm_up(settings: Settings) -> None:
    load_registry(split_names(settings.plugins))
    message = "Compiling kernels. Only the first start does this; it takes about 40 seconds."
    notice = threading.Timer(_SLOW_WARM_UP_SECONDS, print, [message], {"flush": True})
    notice.daemon = True
    notice.start()
    warm_kernels()
    notice.cancel()


def _announce(settings: Settings, listener: socket.socket, store: str, tenants: int) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    access = (
        f"API keys for {tenants} tenant(s)" if tenants else f"no API keys; accepts the hosts {settings.allowed_hosts}"
    )
    print(
        f"opserve is listening on {url} with {settings.workers} worker(s). Ctrl+C stops it.",
        f"  Store:  {store}",
        f"  Access: {access}",
        f"  Try it: {url}/docs",
        sep="\n",
        flush=True,
    )
