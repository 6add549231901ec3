"""The flags that all commands share. click takes a flag, else a variable, else the config file."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from worker import logs, models
from worker.config.mapping import Mapping
from worker.config.option import SECTIONS, Option, flag_name, options_of
from worker.config.settings import FileSettings, Settings
from worker.config.sources import (
    ConfigFile,
    pop_bootstrap,
    properties_from_variables,
    read_config_file,
    require_known,
)

_MODEL_SETTINGS = list(map(models.settings_class, models.MODEL_NAMES))
OPTIONS = options_of(Settings, Mapping, FileSettings, *_MODEL_SETTINGS)
# What may be published of a group's members holds for all groups.
WORKER_SECTIONS = ("Kafka", "Input", "Points", "Models", "Fields", "Worker")
_GROUP_OPTIONS = {
    key: option
    for key, option in options_of(*_MODEL_SETTINGS).items()
    if key not in ("examples", "min_subjects")
}


class SettingsCommand(click.Command):
    """Takes every setting, so that one file serves all commands."""

    listed: tuple[str, ...] = ()  # The sections, and the keys of other settings, that help shows.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A boolean flag takes the next word only if that is a boolean, as in `--append FILE`."""
        switches = {option.opts[0] for option in OPTIONS.values() if option.type is click.BOOL}
        for index, (word, following) in enumerate(pairwise(args)):
            if word in switches and click.BOOL.str_to_bool(following) is None:
                args[index] += "=true"
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title in ("Options", *(each for each in SECTIONS if each in self.listed)):
            params = (each for each in self.get_params(ctx) if self._heading(each) == title)
            with formatter.section(title):
                formatter.write_dl([row for each in params if (row := each.get_help_record(ctx))])

    def _heading(self, param: click.Parameter) -> str:
        if isinstance(param, Option) and param.key not in self.listed:
            return param.section
        return "Options"


def command(*listed: str, example: str) -> Callable[[Callable[..., Any]], click.Command]:
    """Make a command of a function, which gets the argument `settings`."""

    def decorate(function: Callable[..., Any]) -> click.Command:
        @functools.wraps(function)
        def with_settings(config: ConfigFile, **arguments: Any) -> Any:
            settings = _settings({key: arguments.pop(key) for key in OPTIONS}, config)
            logs.log_to_stderr(settings.log_format)
            return function(settings=settings, **arguments)

        made = click.command(cls=SettingsCommand, epilog=f"Example: {example}")(with_settings)
        made.listed = listed
        made.params += [_CONFIG, *OPTIONS.values()]
        return made

    return decorate


def settings_of(**flags: object) -> Settings:
    """The settings that a command would get from these flags."""
    parse = command(example="")(lambda settings: settings)
    arguments = [f"--{flag_name(key)}={value}" for key, value in flags.items()]
    return parse(arguments, standalone_mode=False)


def _load_config(context: click.Context, _: click.Parameter, path: Path | None) -> ConfigFile:
    config = read_config_file(path) if path else ConfigFile()
    require_known(config.settings, OPTIONS)
    context.default_map = config.settings
    return config


_CONFIG = click.Option(
    ["--config"],
    envvar="SHOAL_CONFIG",
    type=click.Path(path_type=Path),
    metavar="FILE",
    is_eager=True,
    callback=_load_config,
    help="A TOML file of settings.",
)


def _settings(values: dict[str, Any], config: ConfigFile) -> Settings:
    def values_of(*classes: type) -> dict[str, Any]:
        return {key: values[key] for key in options_of(*classes)}

    kafka = properties_from_variables("SHOAL_KAFKA_")
    bootstrap = pop_bootstrap(kafka)
    if click.get_current_context().get_parameter_source("bootstrap") != ParameterSource.COMMANDLINE:
        values = values | bootstrap
    mapping = Mapping(**values_of(Mapping))
    return Settings(
        **values_of(Settings),
        kafka=config.kafka | kafka,
        registry=config.registry | properties_from_variables("SHOAL_REGISTRY_"),
        file=FileSettings(**values_of(FileSettings)),
        default_mapping=mapping,
        topic_mappings={
            topic: mapping.overridden(_parsed(table, options_of(Mapping)))
            for topic, table in config.topic.items()
        },
        model_settings=values_of(*_MODEL_SETTINGS),
        group_settings={
            name: _parsed(table, _GROUP_OPTIONS) for name, table in config.group.items()
        },
    )


def _parsed(table: dict[str, str], options: dict[str, Option]) -> dict[str, Any]:
    require_known(table, options)
    return {key: options[key].parse(text) for key, text in table.items()}


# Connecting a command to Kafka.


if TYPE_CHECKING:
    from worker.kafka.admin import Admin
    from worker.kafka.clients import Clients


@contextmanager
def connected(settings: Settings, doing: str) -> Iterator[tuple["Clients", "Admin"]]:
    """Reach the cluster, and turn any Kafka fault of the body into one line."""
    from worker.kafka.admin import Admin
    from worker.kafka.clients import Clients
    from worker.kafka.errors import explained

    clients = Clients(settings)
    admin = Admin(clients)
    admin.brokers()
    with explained(doing):
        yield clients, admin
