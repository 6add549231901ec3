from typing import Any

import click

from worker.cli.connection import connected
from worker.cli.options import with_file_flags, with_settings
from worker.errors import UsageError
from worker.logs import say
from worker.settings import Settings


@click.command(epilog="Example: shoal send earthquakes.csv --topics quakes")
@click.argument("file")
@with_file_flags
@with_settings("kafka", "input", "space", "mapping")
def send(file: str, file_flags: dict[str, Any], settings: Settings) -> int:
    """Send FILE's rows or events (- is stdin) to the first of --topics."""
    from worker.cli.files import Reading, open_events
    from worker.kafka.sending import Sender

    settings.input_topics()
    with open_events(file, settings, file_flags) as opened:
        if not opened.has_ids and not file_flags["id_prefix"]:
            raise UsageError(
                "the rows have no ids: give --id-prefix, so that their numbers don't replace "
                "those of another file"
            )
        say(opened.description)
        reading = Reading(opened, "sending")
        with connected(settings, "sending") as (clients, admin):
            sender = Sender(settings, clients, admin)
            try:
                for events in reading:
                    sender.send_events(events, opened.metric, opened.has_times)
            finally:
                sender.flush()
                say(f"sent {reading.events:,} events to {sender.topic}")
    return reading.exit_status()
