"""Health and metrics. They need no key, and name no tenant, session or blob."""

from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from app.http.exchange import Reply
from app.http.route import Routes
from app.http.signature import Anyone
from app.serving.capacity import Job, Lane
from schemas.codecs.table import JSON

routes = Routes("Operations", writes=(JSON,))


@routes.add("GET", "/health/live", "getLive", reply=dict[str, bool])
def live(exchange: Anyone) -> Reply:
    """Say that the process is serving."""
    return Reply(200, [b'{"live":true}'], JSON.media_types[0])


@routes.add("GET", "/health/ready", "getReady", reply=dict[str, bool])
def ready(exchange: Anyone) -> Job[Reply]:
    """Say that the store answers; 503 while it does not. Kernels are warm before the first request is served."""
    backend = exchange.service.store.backend
    if not backend.local:
        yield Lane.READ
    backend.ping()
    return Reply(200, [b'{"ready":true}'], JSON.media_types[0])


@routes.add("GET", "/metrics", "getMetrics", response_class=PlainTextResponse)
def metrics(exchange: Anyone) -> Reply:
    """Give Prometheus metrics, summed over all workers."""
    return Reply(200, [exchange.service.telemetry.render()], CONTENT_TYPE_PLAIN_0_0_4.encode())
