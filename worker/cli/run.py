import click

from worker import logs
from worker.cli.compiling import announce_compiling
from worker.cli.connection import connected
from worker.cli.options import with_settings
from worker.cli.signals import exit_on_signals, stop_on_signals
from worker.settings import Settings


@click.command(epilog="Example: shoal run --topics posts --metric geo --radius 500m --half-life 2h")
@with_settings("kafka", "input", "space", "model", "mapping", "worker")
def run(settings: Settings) -> None:
    """Run a worker. Start more of the same to scale out."""
    exit_on_signals()
    from worker.kafka.faults import patiently
    from worker.kafka.intake import registry_of
    from worker.kafka.provision import checked_snapshot_bytes, provision
    from worker.kafka.worker import Worker
    from worker.metrics import Metrics
    from worker.pipeline.rehearsal import rehearse
    from worker.probes import Health, serve_probes

    checked_snapshot_bytes(settings)
    registry_of(settings)
    metrics, health = Metrics(), Health()
    port = serve_probes(settings.http, metrics.registry, health)
    with connected(settings, "setting up") as (clients, admin):
        footing = patiently(lambda: provision(settings, clients, admin))
        announce_compiling(logs.info)
        rehearse(footing.plan)
        worker = Worker(settings, footing, clients, admin, metrics)
        stop = stop_on_signals()
        logs.info("started", name=settings.name, http=f"http://{settings.http[0]}:{port}")
        worker.run(stop, health)
    logs.info("stopped")
