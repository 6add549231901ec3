"""The commands of `shoal`: their arguments, their help, and what they tell the user.

The work itself is in `files.py`, `tour.py` and `worker/operations/`. A command imports it only when
it runs, so that help is quick.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import orjson
from click.core import ParameterSource

from worker import logs
from worker.cli.compiling import announce_compiling, compile_on_all_cores
from worker.cli.options import command
from worker.cli.tables import print_records, printing_options, select_group
from worker.cli.terminal import exit_on_signals, progress_bar, stop_on_signals
from worker.config import values
from worker.config.settings import Settings
from worker.errors import ShoalError, UsageError
from worker.logs import say

if TYPE_CHECKING:
    from worker.kafka.admin import Admin
    from worker.kafka.clients import Clients

_WORKER_SECTIONS = ("Kafka", "Input", "Points", "Models", "Fields", "Worker")
_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)
_YES = click.option("--yes", is_flag=True, help="Do not ask.")


@command(
    *_WORKER_SECTIONS,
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
    with _connected(settings, "setting up") as (clients, admin):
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


@command(
    "Points",
    "Models",
    "Fields",
    "Files",
    example="shoal cluster earthquakes.csv --k 10 --labels labels.csv",
)
@click.argument("file")
@printing_options
@click.option("--labels", type=_OUTPUT, help="Write each live point's clusters to this CSV file.")
@click.option("--plot", type=_OUTPUT, help="Draw the clusters into this PNG file.")
def cluster(
    file: str,
    as_json: bool,
    group: str | None,
    sort: str,
    labels: Path | None,
    plot: Path | None,
    settings: Settings,
) -> int:
    """Cluster FILE (- is stdin) as a worker would, with no broker."""
    from worker.cli import files

    for output in filter(None, (labels, plot)):
        if not os.access(output.parent, os.W_OK):
            raise UsageError(f"cannot write {output}: its folder is missing or read-only")
        if output.exists() and Path(file).exists() and output.samefile(file):
            raise UsageError(f"{output} is the input file, and would be overwritten")
    if plot:
        from worker.plot import plot_snapshot, require_plottable

        require_plottable(plot)
    announce_compiling(say)
    pipeline, status = files.cluster_file(file, settings)
    merged = pipeline.publish()
    records = select_group(merged.snapshots, group)
    # Files first, because a reader that closes the pipe ends the command.
    if labels:
        has_groups = settings.mapping().group_field is not None
        files.save_labels(labels, pipeline, merged.solutions, has_groups)
    if plot:
        if len(records) > 1:
            raise UsageError("--plot draws one group: name it with --group")
        ((name, record),) = records.items()
        points = files.points_to_plot(pipeline, merged.solutions, name)
        plot_snapshot(plot, orjson.loads(record), *points)
    print_records(records, as_json, as_list=group is None, sort=sort)
    return status


@command(
    "Kafka", "Input", "Points", "Fields", "Files", example="shoal suggest pickups.csv > shoal.toml"
)
@click.argument("file", required=False)
def suggest(file: str | None, settings: Settings) -> None:
    """Print settings, as TOML, that suit FILE (- is stdin), or else --topics."""
    from worker.cli import files

    if file is None and settings.topics is None:
        raise UsageError("give a FILE, or --topics and --metric to sample Kafka")
    announce_compiling(say)
    if file:
        sample, has_times = files.sample_file(file, settings)
    else:
        from worker.operations.sampling import sample_topics

        with _connected(settings, "sampling") as (clients, admin):
            sample, causes = sample_topics(settings, clients, admin)
        for cause, count in causes.most_common():
            say(f"{count:,} sampled record(s) would be rejected: {cause}")
        has_times = True
    files.print_suggestions(sample, settings, has_times)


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
        with _connected(settings, "sending") as (clients, admin):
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
                sender.producer.flush()
                say(f"sent {sender.producer.sent:,} events to {sender.topic}")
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
    from worker.operations.send import RemovalSender, await_first_start, read_secret, require_texts
    from worker.operations.snapshots import await_receipt, receipts_end
    from worker.operations.stored_state import report_unowned

    if not (id_ or subject):
        raise UsageError("give --id, --subject or both")
    request = request or f"forget-{secrets.token_hex(8)}"
    require_texts(id_, subject, request)
    with _connected(settings, "forgetting") as (clients, admin):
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
    with _connected(settings, "exporting") as (clients, admin), progress_bar("exporting") as report:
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
    from worker.kafka.errors import with_retries
    from worker.operations.snapshots import follow_snapshots, read_snapshots

    with _connected(settings, "reading snapshots") as (clients, admin):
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
        _connected(settings, "reading snapshots") as (clients, admin),
        in_thread(lambda: changes.follow(clients, admin, stop), stop),
        feed.following(clients, admin, stop),
    ):
        logs.info("serving", url=site.url)
        site.serve(stop)


@command(*_WORKER_SECTIONS, example="shoal doctor --config shoal.toml")
def doctor(settings: Settings) -> int:
    """Check broker, topics and rights against the settings, and say what to change."""
    from worker.operations.doctor import FAULT, Doctor

    faults = 0
    with _connected(settings, "checking") as (clients, admin):
        for status, check, text, commands in Doctor(settings, clients, admin).results():
            click.echo("\n      ".join([f"{status:<6}{check}: {text}", *commands]))
            faults += status == FAULT
    return 1 if faults else 0


@command(*_WORKER_SECTIONS, example="shoal configure --config shoal.toml")
@_YES
def configure(yes: bool, settings: Settings) -> None:
    """Store settings that drop points or reveal more. Running workers take them up.

    Give it all of the workers' settings, since one that is left out goes back to its default.
    """
    from worker.operations import provision, stored_settings
    from worker.operations.mapping_check import check_mapping
    from worker.storage.config_log import read_config

    provision.check_settings(settings)
    with _connected(settings, "configuring") as (clients, admin):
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
        _confirm(
            yes, f"Store these settings for {settings.name} at {settings.bootstrap}?", "stored"
        )
        stored_settings.store(clients, admin, wanted, kept)
        if read_config(clients, admin).last_dynamic != wanted:
            raise ShoalError("other settings were stored meanwhile: run `shoal configure` again")
    click.echo(f"{settings.name} has the new settings. Give workers the same for their next start.")


@command("Kafka", "shards", example="shoal reshard --shards 4")
@_YES
def reshard(yes: bool, settings: Settings) -> None:
    """Spread the stored state over --shards shards. Stop the workers first."""
    from worker.operations import reshard as operation
    from worker.operations.stored_state import require_stopped

    if click.get_current_context().get_parameter_source("shards") is ParameterSource.DEFAULT:
        raise UsageError("give the new number of shards, as in --shards 4")
    with _connected(settings, "resharding") as (clients, admin):
        require_stopped(clients, admin)
        question = f"Reshard {settings.name} at {settings.bootstrap} to {settings.shards}?"
        _confirm(yes, question, "resharded")
        with progress_bar("resharding") as report:
            operation.reshard(settings, clients, admin, report)
    click.echo(f"{settings.name} has {settings.shards} shard(s). Give workers the same setting.")


@command("Kafka", "topics", example="shoal reset --name shoal")
@_YES
@click.option("--lose-points", is_flag=True, help="Also if the input no longer has all points.")
def reset(yes: bool, lose_points: bool, settings: Settings) -> None:
    """Drop the stored state, so that workers rebuild it from the input. Removals hold."""
    from worker.operations import reset as operation
    from worker.operations.stored_state import require_stopped
    from worker.pipeline.store.tombstones import NEVER
    from worker.storage.config_log import read_config

    with _connected(settings, "resetting") as (clients, admin):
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
        question = f"Drop the state of {settings.name} at {settings.bootstrap}?"
        _confirm(yes, f"{question} What was removed stays removed.", "reset")
        operation.reset(clients, admin, plan)
    click.echo(f"{settings.name} is reset. `shoal run` rebuilds it from the input topics.")


@contextmanager
def _connected(settings: Settings, doing: str) -> Iterator[tuple["Clients", "Admin"]]:
    """Reach the cluster, and turn any Kafka fault of the body into one line."""
    from worker.kafka.admin import Admin
    from worker.kafka.clients import Clients
    from worker.kafka.errors import explained

    clients = Clients(settings)
    admin = Admin(clients)
    admin.brokers()
    with explained(doing):
        yield clients, admin


def _confirm(yes: bool, question: str, nothing_was: str) -> None:
    """Ask before the stored state changes, unless --yes was given. Raises UsageError on a no."""
    with suppress(click.Abort):
        if yes or click.confirm(question, err=True):
            return
    raise UsageError(f"nothing was {nothing_was}: answer y, or give --yes")
