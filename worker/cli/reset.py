import click

from worker.cli.connection import connected
from worker.cli.options import with_settings
from worker.errors import UsageError
from worker.settings import Settings


@click.command(epilog="Example: shoal reset --name shoal")
@click.option("--yes", is_flag=True, help="Do not ask.")
@with_settings("kafka")
def reset(yes: bool, settings: Settings) -> None:
    """Drop the stored state, so that workers rebuild it. Forgets are kept."""
    from worker.kafka import reset as resetting

    with connected(settings, "resetting") as (clients, admin):
        resetting.require_stopped(clients, admin)
        question = (
            f"Drop the state of {settings.name} at {settings.bootstrap}? "
            "Forgets are kept. Inserts and deletes that the input topics no longer have are lost."
        )
        try:
            is_confirmed = yes or click.confirm(question, err=True)
        except click.Abort:
            is_confirmed = False
        if not is_confirmed:
            raise UsageError("nothing was reset: answer y, or give --yes")
        resetting.reset(clients, admin)
    click.echo(f"{settings.name} is reset. `shoal run` rebuilds it from the input topics.")
