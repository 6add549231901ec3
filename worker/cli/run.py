from functools import partial

from worker import logs
from worker.cli.compiling import announce_compiling, compile_on_all_cores
from worker.cli.connection import connected
from worker.cli.options import WORKER_SECTIONS, command
from worker.cli.signals import exit_on_signals, stop_on_signals
from worker.config.settings import Settings


@command(
    *WORKER_SECTIONS,
    example="shoal run --topics posts --metric geo --radius 500m --half-life 2h",
)
def run(settings: Settings) -> None:
    """Run a worker. Start more of the same to scale out."""
    exit_on_signals()
    from worker.kafka.errors import with_retries
    from worker.metrics import Metrics
    from worker.operations.provision import check_settings, provision, take_up
    from worker.pipeline.warm_up import warm_up
    from worker.probes import Health, serve_probes
    from worker.runtime.intake import registry_of
    from worker.runtime.worker import Worker

    check_settings(settings)
    registry_of(settings)
    announce_compiling(logs.info)
    metrics, health = Metrics(), Health()
    port = serve_probes(settings.http, metrics.registry, health)
    with connected(settings, "setting up") as (clients, admin):
        deployment = with_retries(lambda: provision(settings, clients, admin))
        compile_on_all_cores(deployment.state.static, deployment.dynamic, logs.info)
        warm_up(deployment.state.static, deployment.dynamic)
        worker = Worker(
            settings, deployment, clients, admin, metrics, partial(take_up, settings, admin)
        )
        stop = stop_on_signals()
        logs.info("started", name=settings.name, http=f"http://{settings.http[0]}:{port}")
        worker.run(stop, health)
    logs.info("stopped")
