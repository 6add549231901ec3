"""The commands that run workers, check their cluster, and change what they have stored."""

from functools import partial

import click

from worker import logs
from worker.cli.compiling import announce_compiling, compile_on_all_cores
from worker.cli.options import WORKER_SECTIONS, command, connected
from worker.cli.terminal import exit_on_signals, progress_bar, require_confirmation, stop_on_signals
from worker.config.settings import Settings
from worker.errors import ShoalError, UsageError
from worker.logs import say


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
    from worker.pipeline.local import warm_up
    from worker.probes import Health, serve_probes
    from worker.runtime.intake import registry_of
    from worker.runtime.worker import Worker

    check_settings(settings)
    registry_of(settings)
    announce_compiling(logs.info)
    metrics = Metrics()
    health = Health()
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


@command("Map", example="shoal demo --serve")
@click.option("--serve", is_flag=True, help="Then serve a live map that can forget points.")
def demo(serve: bool, settings: Settings) -> None:
    """Watch a worker cluster earthquakes and forget one. Needs no Kafka."""
    from worker.cli.tour import tour

    tour(settings, serve)


@command(*WORKER_SECTIONS, example="shoal doctor --config shoal.toml")
def doctor(settings: Settings) -> int:
    """Check broker, topics and rights against the settings, and say what to change."""
    from worker.operations.doctor import FAULT, Doctor

    faults = 0
    with connected(settings, "checking") as (clients, admin):
        for status, check, text, commands in Doctor(settings, clients, admin).results():
            click.echo("\n      ".join([f"{status:<6}{check}: {text}", *commands]))
            faults += status == FAULT
    return 1 if faults else 0


@command(*WORKER_SECTIONS, example="shoal configure --config shoal.toml")
@click.option("--yes", is_flag=True, help="Do not ask.")
def configure(yes: bool, settings: Settings) -> None:
    """Store settings that drop points or reveal more. Running workers take them up.

    Give it all of the workers' settings, since one that is left out goes back to its default.
    """
    from worker.operations import provision, stored_settings
    from worker.operations.mapping_check import check_mapping
    from worker.storage.config_log import read_config

    provision.check_settings(settings)
    with connected(settings, "configuring") as (clients, admin):
        stored = stored_settings.read_checked(clients, admin)
        if not (kept := stored.last_dynamic):
            raise UsageError(
                f"nothing is stored under the name {settings.name}: "
                "its first worker stores its own settings"
            )
        stored_settings.require_compatible(settings, stored, admin.ids(settings.input_topics()))
        wanted = stored_settings.given_config(settings, stored)
        # Settings that a worker would refuse must not reach those that run.
        check_mapping(settings, clients, admin)
        provision.plan_topics(settings, wanted, admin)
        with progress_bar("counting points") as report:
            lines = stored_settings.describe_changes(settings, clients, admin, stored, report)
        if not lines and kept.worker:
            click.echo(f"{settings.name} has these settings already.")
            return
        click.echo("\n".join(lines))
        if not yes:
            question = f"Store these settings for {settings.name} at {settings.bootstrap}?"
            require_confirmation(question, "stored")
        stored_settings.store(clients, admin, wanted, kept)
        if read_config(clients, admin).last_dynamic != wanted:
            raise ShoalError("other settings were stored meanwhile: run `shoal configure` again")
    click.echo(f"{settings.name} has the new settings. Give workers the same for their next start.")


@command("Kafka", "shards", example="shoal reshard --shards 4")
@click.option("--yes", is_flag=True, help="Do not ask.")
def reshard(yes: bool, settings: Settings) -> None:
    """Spread the stored state over --shards shards. Stop the workers first."""
    from worker.operations import reshard as operation
    from worker.operations.stored_state import require_stopped

    if (
        click.get_current_context().get_parameter_source("shards")
        is click.core.ParameterSource.DEFAULT
    ):
        raise UsageError("give the new number of shards, as in --shards 4")
    with connected(settings, "resharding") as (clients, admin):
        require_stopped(clients, admin)
        if not yes:
            question = f"Reshard {settings.name} at {settings.bootstrap} to {settings.shards}?"
            require_confirmation(question, "resharded")
        with progress_bar("resharding") as report:
            operation.reshard(settings, clients, admin, report)
    click.echo(f"{settings.name} has {settings.shards} shard(s). Give workers the same setting.")


@command("Kafka", "topics", example="shoal reset --name shoal")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--lose-points", is_flag=True, help="Also if the input no longer has all points.")
def reset(yes: bool, lose_points: bool, settings: Settings) -> None:
    """Drop the stored state, so that workers rebuild it from the input. Removals hold."""
    from worker.operations import reset as operation
    from worker.operations.stored_state import require_stopped
    from worker.pipeline.store.tombstones import NEVER
    from worker.storage.config_log import read_config

    with connected(settings, "resetting") as (clients, admin):
        require_stopped(clients, admin)
        stored = read_config(clients, admin)
        if not stored.secret:  # An earlier reset leaves the secret, and may be run again.
            stored.require_state(settings.name)
        with progress_bar("checking the input") as report:
            plan = operation.plan_reset(settings, clients, admin, stored, report)
        if plan.losses and not lose_points:
            raise UsageError(
                f"a reset would {', and '.join(plan.losses)}. To change settings or shards, no "
                "reset is needed. Give --lose-points to reset anyway"
            )
        if plan.reread.complete_from_ms > NEVER:
            say("points may have expired or lost their deletes, so only live ones return")
        if not yes:
            question = (
                f"Drop the state of {settings.name} at {settings.bootstrap}? "
                "What was removed stays removed."
            )
            require_confirmation(question, "reset")
        operation.reset(clients, admin, plan)
    click.echo(f"{settings.name} is reset. `shoal run` rebuilds it from the input topics.")
