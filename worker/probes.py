"""The worker's HTTP endpoint: /metrics, /healthz and /readyz. It serves no point data."""

import socket
import threading
import time
from collections.abc import Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from worker.errors import UsageError

_STUCK_AFTER_S = 300
_STARTING = "starting"


class Health:
    """Whether the worker is ready. The loop reports at each turn, or else counts as stuck."""

    def __init__(self) -> None:
        self.report(_STARTING)

    def report(self, not_ready_reason: str | None) -> None:
        self._reported_at = time.monotonic()
        self.not_ready_reason = not_ready_reason

    @property
    def is_stuck(self) -> bool:
        # Before the loop runs, a worker may be compiling on a slow machine.
        has_started = self.not_ready_reason != _STARTING
        return has_started and time.monotonic() - self._reported_at > _STUCK_AFTER_S


def serve_probes(address: tuple[str, int], registry: CollectorRegistry, health: Health) -> int:
    """Serve from a background thread until the process ends, and return the port."""
    metrics_app = make_wsgi_app(registry)

    def app(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if path == "/metrics":
            return metrics_app(request, respond)
        stuck = "the loop is stuck" if health.is_stuck else None
        faults = {"/healthz": stuck, "/readyz": stuck or health.not_ready_reason}
        fault = faults.get(path, "not found")
        status = "503 Service Unavailable" if fault else "200 OK"
        respond(
            status if path in faults else "404 Not Found",
            [("Content-Type", "text/plain; charset=utf-8")],
        )
        return [f"{fault or 'ok'}\n".encode()]

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

    try:
        server = Server(address, _QuietHandler)
    except OSError as error:
        raise UsageError(
            f"cannot listen on {address[0]}:{address[1]} ({error.strerror}): "
            "set http to another address, or to port 0 for a free one"
        ) from None
    server.set_app(app)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


class _QuietHandler(WSGIRequestHandler):
    """A request handler that logs nothing, since probes come every few seconds."""

    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        pass
