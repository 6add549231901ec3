import click

from worker.cli.confirmation import require_confirmation
from worker.cli.connection import connected
from worker.cli.options import command
from worker.cli.progress import progress_bar
from worker.config.settings import Settings
from worker.errors import UsageError
from worker.logs import say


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
