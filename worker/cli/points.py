"""The commands that send points to a Shoal, remove them, and show what it holds."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

import click

from worker import logs
from worker.cli.compiling import announce_compiling
from worker.cli.options import command, connected
from worker.cli.tables import print_records, printing_options, select_group
from worker.cli.terminal import progress_bar, stop_on_signals
from worker.config import values
from worker.config.settings import Settings
from worker.errors import ShoalError, UsageError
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
    from worker.operations.send import (
        RemovalSender,
        Sender,
        export_settings,
        is_export,
        read_secret,
    )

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


@command("Kafka", example="shoal forget --name shoal --subject u7 --request dsr-981 --wait")
@click.option("--id", "id_", help="The point to forget.")
@click.option("--subject", help="The subject whose points to forget.")
@click.option("--request", help="Your reference, which the receipt repeats. Else one is made up.")
@click.option("--wait", is_flag=True, help="Wait for the receipt, and print it.")
@click.option(
    "--timeout", type=values.duration, default="60s", show_default=True, help="How long to wait."
)
def forget(
    id_: str | None,
    subject: str | None,
    request: str | None,
    wait: bool,
    timeout: float,
    settings: Settings,
) -> None:
    """Remove an id or a subject for good, from the Shoal that --name names."""
    import orjson

    from worker.operations.send import RemovalSender, await_first_start, read_secret, require_texts
    from worker.operations.snapshots import await_receipt, receipts_end
    from worker.operations.stored_state import report_unowned

    if not (id_ or subject):
        raise UsageError("give --id, --subject or both")
    request = request or f"forget-{secrets.token_hex(8)}"
    require_texts(id_, subject, request)
    with connected(settings, "forgetting") as (clients, admin):
        if wait:
            await_first_start(clients, admin, timeout)
        sender = RemovalSender(clients, read_secret(settings, clients, admin))
        start = receipts_end(clients, admin)
        removal = sender.forget(id_ or "", subject or "", request)
        if not wait:
            click.echo(
                f"sent to the Shoal named {settings.name}; "
                f"the receipt for {request} will be on {clients.names.receipts}"
            )
        elif receipt := await_receipt(clients, admin, request, removal, start, timeout):
            click.echo(orjson.dumps(receipt))
            say(f"the receipt is from the Shoal named {settings.name}, and holds for no other")
            report_unowned(receipt.get("unowned", 0), receipt["removed"] > 0, "removed")
        else:
            raise ShoalError(
                f"no receipt for {request} within {values.spell_duration(timeout)}. The forget "
                f"is on {sender.topic}, and takes effect when workers read it: are they running?"
            )


@command("Kafka", example="shoal export held.csv --subject u7")
@click.argument("out")
@click.option("--id", "id_", help="Only the point with this id.")
@click.option("--subject", help="Only this subject's points.")
@click.option("--group", help="Only this group's points.")
@click.option("--hotspot", type=click.IntRange(0), metavar="LABEL", help="Only this hotspot's.")
def export(
    out: str,
    id_: str | None,
    subject: str | None,
    group: str | None,
    hotspot: int | None,
    settings: Settings,
) -> None:
    """Write the live points to OUT: .csv, .jsonl, .parquet, or - for JSON Lines on stdout."""
    from worker.files.export import write_export, writer_for
    from worker.models import model_class
    from worker.operations.export import ExportFilter, export_points
    from worker.storage.config_log import read_config

    writer_for(out)
    if "" in (id_, subject):
        raise UsageError("--id and --subject must not be empty")
    announce_compiling(say)
    count = 0
    with connected(settings, "exporting") as (clients, admin), progress_bar("exporting") as report:
        stored = read_config(clients, admin)
        stored.require_usable()
        state, dynamic = stored.require_state(settings.name)

        def counted() -> Iterator[Any]:
            nonlocal count
            only = ExportFilter(id_, subject, group, hotspot)
            for batch in export_points(clients, admin, stored, only, report):
                count += batch.ids.size
                yield batch

        label_types = {name: model_class(name).label_type for name in dynamic.models}
        write_export(out, counted(), state.static.metric, label_types)
    say(f"exported {count:,} point(s)")


@command("Kafka", example="shoal show --sort growth")
@printing_options
@click.option("--follow", is_flag=True, help="Go on to print each new snapshot.")
def show(as_json: bool, group: str | None, sort: str, follow: bool, settings: Settings) -> None:
    """Print the newest snapshot, or with groups a list of them."""
    import orjson

    from worker.kafka.errors import with_retries
    from worker.operations.snapshots import follow_snapshots, read_snapshots

    with connected(settings, "reading snapshots") as (clients, admin):
        if follow:
            for record in follow_snapshots(clients, admin, stop_on_signals()):
                if group is None or group == orjson.loads(record).get("group", ""):
                    print_records({"": record}, as_json, as_list=False, sort=sort)
            return
        snapshots, _ = with_retries(lambda: read_snapshots(clients, admin))
        if snapshots.last is None:
            raise ShoalError(f"{clients.names.snapshots} has no snapshot yet: is a worker running?")
        records = select_group(snapshots.by_group or {"": snapshots.last}, group)
        print_records(records, as_json, as_list=group is None, sort=sort)


@command("Kafka", "Map", example="shoal serve --listen 127.0.0.1:8080")
def serve(settings: Settings) -> None:
    """Serve a live map and a read-only API of the newest snapshots."""
    stop = stop_on_signals()
    from worker.operations.snapshots import ChangeFeed, SnapshotFeed, in_thread
    from worker.web import Site, Source

    feed = SnapshotFeed()
    changes = ChangeFeed()
    description = f"Follows {settings.name}.snapshots on {settings.bootstrap.split(',')[0]}"
    source = Source(settings.name, description, lambda: feed.snapshots, changes.of_group)
    site = Site(source, settings)
    with (
        connected(settings, "reading snapshots") as (clients, admin),
        in_thread(lambda: changes.follow(clients, admin, stop), stop),
        feed.following(clients, admin, stop),
    ):
        logs.info("serving", url=site.url)
        site.serve(stop)
