"""Where settings come from: flag, then variable, then file, then default."""

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from worker.errors import UsageError
from worker.settings import CATALOGUE, MAPPING_KEYS, Settings, flag_name


def load_settings(
    flags: dict[str, str | None], environment: dict[str, str], config: Path | None
) -> Settings:
    file = _read_toml(config) if config else {}
    tables = {name: _table(file.pop(name, {}), name) for name in ("kafka", "registry", "topic")}
    texts = _texts(file, CATALOGUE)
    texts |= {key: text for key in CATALOGUE if (text := environment.get(f"SHOAL_{key.upper()}"))}
    texts |= {key: text for key, text in flags.items() if text is not None}
    return Settings(
        **{key: _parse(key, text) for key, text in texts.items()},
        kafka=_properties(tables["kafka"], environment, "SHOAL_KAFKA_"),
        registry=_properties(tables["registry"], environment, "SHOAL_REGISTRY_"),
        by_topic=_by_topic(tables["topic"]),
    )


def _read_toml(config: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(config.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {config}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{config} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{config} is not valid TOML: {error}") from None


def _table(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{name} in the config file must be a table, as in [{name}]")
    return value


def _texts(table: dict[str, Any], known: Iterable[str]) -> dict[str, str]:
    for key in table.keys() - set(known):
        similar = difflib.get_close_matches(key, known, 1)
        hint = f": did you mean {similar[0]}?" if similar else ""
        raise UsageError(f"the config file has an unknown setting {key}{hint}")
    return {key: _text(value) for key, value in table.items()}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parse(key: str, text: str) -> Any:
    try:
        return CATALOGUE[key]["parse"](text.strip())
    except ValueError as error:
        raise UsageError(f"{flag_name(key)} must be {error}, not {text!r}") from None


def _by_topic(table: dict[str, Any]) -> dict[str, dict[str, str]]:
    by_topic: dict[str, dict[str, str]] = {}
    for path, text in _flattened(table).items():
        topic, _, key = path.rpartition(".")
        if not topic:
            raise UsageError("[topic] needs the name of a topic, as in [topic.posts]")
        by_topic.setdefault(topic, {}).update(_texts({key: text}, MAPPING_KEYS))
    return by_topic


def _properties(table: dict[str, Any], environment: dict[str, str], prefix: str) -> dict[str, str]:
    from_variables = {
        name.removeprefix(prefix).lower().replace("_", "."): text
        for name, text in environment.items()
        if name.startswith(prefix)
    }
    return _flattened(table) | from_variables


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """TOML reads an unquoted name with dots, such as `sasl.username`, as a table within a table."""
    flat: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = _text(value)
    return flat
