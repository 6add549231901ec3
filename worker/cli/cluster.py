"""The commands that work on a file: `cluster` and `suggest`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click
import orjson
from click.core import ParameterSource

from worker.cli.compiling import announce_compiling
from worker.cli.options import OPTIONS, command, connected
from worker.cli.tables import print_records, printing_options, select_group
from worker.config.settings import Settings
from worker.errors import UsageError
from worker.logs import say

_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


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
    import orjson

    from worker.cli import clustering

    for output in filter(None, (labels, plot)):
        if not os.access(output.parent, os.W_OK):
            raise UsageError(f"cannot write {output}: its folder is missing or read-only")
        if output.exists() and Path(file).exists() and output.samefile(file):
            raise UsageError(f"{output} is the input file, and would be overwritten")
    if plot:
        from worker.plot import plot_snapshot, require_plottable

        require_plottable(plot)
    announce_compiling(say)
    pipeline, status = clustering.cluster_file(file, settings)
    merged = pipeline.publish()
    records = select_group(merged.snapshots, group)
    # Files first, because a reader that closes the pipe ends the command.
    if labels:
        has_groups = settings.mapping().group_field is not None
        clustering.save_labels(labels, pipeline, merged.solutions, has_groups)
    if plot:
        if len(records) > 1:
            raise UsageError("--plot draws one group: name it with --group")
        ((name, record),) = records.items()
        points = clustering.points_to_plot(pipeline, merged.solutions, name)
        plot_snapshot(plot, orjson.loads(record), *points)
    print_records(records, as_json, as_list=group is None, sort=sort)
    return status


if TYPE_CHECKING:
    from worker.tuning.sample import Sample
    from worker.tuning.suggest import Suggestion


@command(
    "Kafka", "Input", "Points", "Fields", "Files", example="shoal suggest pickups.csv > shoal.toml"
)
@click.argument("file", required=False)
def suggest(file: str | None, settings: Settings) -> None:
    """Print settings, as TOML, that suit FILE (- is stdin), or else --topics."""
    from worker.tuning.suggest import suggestions

    if file is None and settings.topics is None:
        raise UsageError("give a FILE, or --topics and --metric to sample Kafka")
    announce_compiling(say)
    sample, has_times = _of_file(file, settings) if file else _of_topics(settings)
    context = click.get_current_context()
    given = {
        key: text
        for key, text in context.meta.get("texts", {}).items()
        if key in OPTIONS and context.get_parameter_source(key) != ParameterSource.DEFAULT
    }
    found = suggestions(sample, settings, has_times)
    config = context.params["config"]
    secret = [key for key, text in given.items() if _may_hold_secret(key, text)]
    _print_suggested(found.settings, given)
    _print_given({key: text for key, text in given.items() if key not in secret})
    if found.near_duplicates:
        where = "above and in the tables" if found.by_group else "above"
        click.echo(
            f"\n# For near-duplicates instead of topics, use these in place of those {where}:"
        )
        for key, value, reason in found.near_duplicates:
            click.echo(f"# {key} = {_toml(value)}  # {reason}")
    for name, table in config.topic.items():
        click.echo(f"\n[topic.{_toml(name)}]")
        _print_given(table)
    for name in found.by_group | config.group:
        table = config.group.get(name, {})
        click.echo(f"\n[group.{_toml(name)}]")
        _print_suggested(found.by_group.get(name, []), given | table)
        _print_given(table)
    secret += [f"[{kind}]" for kind in ("kafka", "registry") if getattr(config, kind)]
    if secret:
        say(f"not printed, as they may hold secrets: {', '.join(secret)}")


def _may_hold_secret(key: str, text: str) -> bool:
    """A URL may hold a password or an API key."""
    return key in ("token", "basemap") or (
        key == "schema_registry" and ("@" in text or "?" in text)
    )


def _print_suggested(suggestions: list["Suggestion"], given: dict[str, str]) -> None:
    for key, value, reason in suggestions:
        if key not in given:
            click.echo(f"# {reason}\n{key} = {_toml(value)}")


def _print_given(given: dict[str, str]) -> None:
    for key, text in given.items():
        click.echo(f"# as given\n{key} = {_toml(text)}")


def _toml(value: object) -> str:
    """A value or a quoted key. A group's name is users' text, so no control character is left."""
    text = orjson.dumps(value).decode()
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)


def _of_file(path: str, settings: Settings) -> tuple["Sample", bool]:
    from worker.cli.files import FilePass, timed_settings
    from worker.files import EventFile
    from worker.tuning.sample import Sample

    with EventFile(path, settings) as file:
        sample = Sample(file.metric, settings.seed or 0, settings.window)
        sample.add_all(FilePass(file, "sampling"))
        if not file.has_times and (needing := timed_settings(settings)):
            say(f"no time column was found, so these settings ignore {needing}: set time-field")
        return sample, file.has_times


def _of_topics(settings: Settings) -> tuple["Sample", bool]:
    from worker.operations.sampling import sample_topics

    with connected(settings, "sampling") as (clients, admin):
        sample, causes = sample_topics(settings, clients, admin)
    for cause, count in causes.most_common():
        say(f"{count:,} sampled record(s) would be rejected: {cause}")
    return sample, True
