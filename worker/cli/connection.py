"""A command's way to the cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from worker.settings import Settings

if TYPE_CHECKING:
    from worker.kafka.admin import Admin
    from worker.kafka.clients import Clients


@contextmanager
def connected(settings: Settings, doing: str) -> Iterator[tuple["Clients", "Admin"]]:
    """Reach the cluster, and turn any Kafka fault of the body into one line."""
    from worker.kafka.admin import Admin
    from worker.kafka.clients import Clients
    from worker.kafka.faults import explained

    clients = Clients(settings)
    admin = Admin(clients)
    admin.brokers()
    with explained(doing):
        yield clients, admin
