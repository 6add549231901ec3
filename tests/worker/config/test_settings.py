import math

import pytest

from worker.cli.options import settings_of
from worker.config import values
from worker.errors import UsageError


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load_with(toml="", environment=None, **flags):
        (tmp_path / "shoal.toml").write_text(toml)
        for name, text in (environment or {}).items():
            monkeypatch.setenv(name, text)
        return settings_of(**flags, config=tmp_path / "shoal.toml")

    return load_with


def test_a_flag_beats_a_variable_which_beats_the_file(load):
    toml = 'k = 1\nshards = 1\nhalf_life = "2h"\ntopics = ["a", "b"]'
    settings = load(toml, {"SHOAL_K": "2", "SHOAL_SHARDS": "2"}, k="3")

    assert (
        settings.model_settings["k"],
        settings.shards,
        settings.model_settings["half_life"],
    ) == (3, 2, 7200)
    assert (settings.topics, settings.model_settings["epsilon"]) == (("a", "b"), 0.1)


def test_kafka_properties_come_from_the_table_and_from_variables(load):
    toml = '[kafka]\nsasl.username = "a"\n"sasl.password" = "old"\nenable.ssl.x = false'
    settings = load(toml, {"SHOAL_KAFKA_SASL_PASSWORD": "hunter2"})

    assert settings.kafka == {
        "sasl.username": "a",
        "sasl.password": "hunter2",
        "enable.ssl.x": "false",
    }
    assert "hunter2" not in repr(settings)


def test_a_topics_table_adds_to_the_shared_mapping(load):
    toml = 'id_field = "key"\npoint_field = "at"\n[topic.app.v1]\nlon_field = "x"\nlat_field = "y"'
    settings = load(toml)
    own = settings.mapping("app.v1")
    shared = settings.mapping("other")

    assert (own.id_field, own.point_field, own.lon_field) == ("key", None, "x")
    assert (shared.point_field, shared.lon_field) == ("at", None)


def test_a_config_saved_on_windows_reads_alike(load):
    assert load("\ufeffk = 4\r\nshards = 2\r\n").model_settings["k"] == 4


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ('half-life = "2h"', "did you mean half_life"),
        ("k = ", "not valid TOML"),
        ("k = 2.5", "k: '2.5' is not a valid integer"),
        ('kafka = "x"', "must be a table"),
        ("[topic.a]\nk = 3", "unknown setting k"),
        ('window = "0s"', "window: it must be longer than 0"),
        ('window = "6M"', "window: '6M' is not a duration"),
        ('[topic]\nholds = "deletes"', "needs the name of a topic"),
        ('epsilon = "nan"', "epsilon: 'nan' is not a number"),
    ],
)
def test_a_wrong_config_names_the_cause(load, toml, cause):
    with pytest.raises(UsageError, match=cause):
        load(toml)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("1.5m", 90), ("2h", 7200), ("7d", 604800), ("250ms", 0.25), ("none", math.inf)],
)
def test_durations(text, seconds):
    assert values.duration_or_none(text) == seconds
    assert values.duration_or_none(values.spell_duration(seconds)) == seconds


def test_lengths():
    assert list(map(values.length, ["500m", "25km", "0.5"])) == [
        (500, True),
        (25_000, True),
        (0.5, False),
    ]


@pytest.mark.parametrize("name", ["bootstrap.servers", "metadata.broker.list"])
def test_the_brokers_property_is_a_source_of_bootstrap(load, name):
    toml = f'[kafka]\n{name} = "file:1"'
    variable = f"SHOAL_KAFKA_{name.upper().replace('.', '_')}"
    loaded = [
        load(toml),
        load(toml, bootstrap="flag:1"),
        load(toml, {"SHOAL_BOOTSTRAP": "variable:1"}),
        load(toml, {variable: "property:1"}),
        load(toml, bootstrap="flag:2"),
    ]

    expected = ["file:1", "flag:1", "variable:1", "property:1", "flag:2"]
    assert [each.bootstrap for each in loaded] == expected
    assert not any(each.kafka for each in loaded)
