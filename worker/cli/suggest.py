from typing import TYPE_CHECKING, Any

import click

from worker.cli.compiling import announce_compiling
from worker.cli.connection import connected
from worker.cli.options import with_file_flags, with_settings
from worker.errors import UsageError
from worker.logs import say
from worker.settings import MAPPING_KEYS, Settings

if TYPE_CHECKING:
    from worker.pipeline.sample import Sample


@click.command(epilog="Example: shoal suggest pickups.csv > shoal.toml")
@click.argument("file", required=False)
@with_file_flags
@with_settings("kafka", "input", "space", "mapping")
def suggest(file: str | None, file_flags: dict[str, Any], settings: Settings) -> None:
    """Print settings, as TOML, that suit FILE (- is stdin), or else --topics."""
    import orjson

    from worker.pipeline.advice import Suggestion, suggestions

    if file is None and settings.topics is None:
        raise UsageError("give a FILE, or --topics and --metric to sample Kafka")
    announce_compiling(say)
    sample, has_times = _of_file(file, settings, file_flags) if file else _of_topics(settings)
    given = [
        Suggestion(key, ",".join(value) if key == "topics" else value, "as given")
        for key in ("topics", *MAPPING_KEYS)
        if (value := getattr(settings, key)) != getattr(Settings(), key)
    ]
    for key, value, reason in [*suggestions(sample, settings, has_times), *given]:
        click.echo(f"# {reason}\n{key} = {orjson.dumps(value).decode()}")


def _of_file(path: str, settings: Settings, file_flags: dict[str, Any]) -> tuple["Sample", bool]:
    from worker.cli.files import Reading, open_events
    from worker.pipeline.sample import Sample

    with open_events(path, settings, file_flags) as file:
        say(file.description)
        sample = Sample(file.metric, settings.seed or 0)
        sample.add_all(Reading(file, "sampling"))
        return sample, file.has_times


def _of_topics(settings: Settings) -> tuple["Sample", bool]:
    from worker.kafka.sampling import sample_topics

    with connected(settings, "sampling") as (clients, admin):
        sample, causes = sample_topics(settings, clients, admin)
    for cause, count in causes.most_common():
        say(f"{count:,} sampled record(s) would be rejected: {cause}")
    return sample, True
