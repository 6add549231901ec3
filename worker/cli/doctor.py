import click

from worker.cli.connection import connected
from worker.cli.options import with_settings
from worker.settings import Settings


@click.command(epilog="Example: shoal doctor --config shoal.toml")
@with_settings("kafka", "input")
def doctor(settings: Settings) -> int:
    """Check broker, topics and rights against the settings, and say what to change."""
    from worker.kafka.doctor import FAULT, Doctor

    faults = 0
    with connected(settings, "checking") as (clients, admin):
        for verdict, subject, text in Doctor(settings, clients, admin).findings():
            click.echo(f"{verdict:<6}{subject}: {text}")
            faults += verdict == FAULT
    return 1 if faults else 0
