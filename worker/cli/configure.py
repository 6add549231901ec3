import click

from worker.cli.confirmation import require_confirmation
from worker.cli.connection import connected
from worker.cli.options import WORKER_SECTIONS, command
from worker.cli.progress import progress_bar
from worker.config.settings import Settings
from worker.errors import ShoalError, UsageError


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
