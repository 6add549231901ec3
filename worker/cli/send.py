import time

import click

from worker.cli.connection import connected
from worker.cli.options import command
from worker.config.settings import Settings
from worker.errors import UsageError
from worker.logs import say


@command(
    "Kafka",
    "Input",
    "Points",
    "Fields",
    "Files",
    example="shoal send earthquakes.csv --topics quakes",
)
@click.argument("file")
def send(file: str, settings: Settings) -> int:
    """Send FILE's rows or events (- is stdin) to the first of --topics.

    With --holds, they are removals, and go to the Shoal that --name names.
    """
    from worker.cli.files import FilePass
    from worker.files import EventFile
    from worker.operations.export_file import export_settings, is_export
    from worker.operations.send import RemovalSender, Sender, read_secret

    has_removals = settings.mapping().holds != "events"
    if not has_removals:
        settings.input_topics()
    if is_exported := is_export(file):
        say("the file is an export, so its own columns are read, whatever the mapping")
    with EventFile(file, export_settings(settings) if is_exported else settings) as opened:
        if not opened.schema.has_ids and not settings.mapping().id_prefix:
            raise UsageError(
                "the rows have no ids: give --id-prefix, so that their numbers don't replace "
                "those of another file"
            )
        rows = FilePass(opened, "sending")
        with connected(settings, "sending") as (clients, admin):
            sender: Sender | RemovalSender
            if has_removals:
                sender = RemovalSender(clients, read_secret(settings, clients, admin))
            else:
                sender = Sender(settings, clients, admin)
            try:
                for events in rows:
                    if isinstance(sender, RemovalSender):
                        sender.send_events(events)
                    elif is_exported and settings.mapping().append:
                        sender.send_vertices(events, opened.metric)
                    else:
                        sender.send_events(events, opened.metric, opened.has_times)
            finally:
                sender.flush()
                say(f"sent {sender.sent:,} events to {sender.topic}")
    if settings.mapping().holds == "deletes":
        time.sleep(settings.clock_skew)  # Or they would beat the inserts that are sent next.
    return rows.exit_status()
