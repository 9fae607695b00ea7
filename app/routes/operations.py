"""Health and metrics. They need no key, and name no tenant, session or blob."""

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from app.endpoint import Routes
from app.request import JSON, Reply, Request
from app.routes.common import leave_event_loop

routes = Routes("Operations", public=True, query=None, replies={200: {"type": "object", "additionalProperties": True}})


@routes.add("GET", "/health/live", "getLive")
def live(request: Request) -> Reply:
    """Say that the process is serving."""
    return Reply(200, [b'{"live":true}'], JSON)


@routes.add("GET", "/health/ready", "getReady", lane="read")
def ready(request: Request) -> Reply:
    """Say that the store answers; 503 while it does not. Kernels are warm before the port opens."""
    backend = request.service.store.backend
    if not backend.local:
        leave_event_loop(request)
    backend.ping()
    return Reply(200, [b'{"ready":true}'], JSON)


@routes.add("GET", "/metrics", "getMetrics", replies={200: "text/plain"})
def metrics(request: Request) -> Reply:
    """Give Prometheus metrics, summed over all workers."""
    request.service.flush_telemetry()
    return Reply(200, [request.service.telemetry.render()], CONTENT_TYPE_PLAIN_0_0_4.encode())
