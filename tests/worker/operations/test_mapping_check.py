import re

import orjson

from scripts.fleet import centres, flush, produce
from tests.worker.decode.test_debezium import change
from worker.config.mapping import Mapping
from worker.config.settings import Settings
from worker.operations.mapping_check import check_mapping


def check(fleet, **mapping):
    settings = Settings(topics=(fleet.input,), metric="geo", default_mapping=Mapping(**mapping))
    check_mapping(settings, fleet.clients, fleet.admin)


def posts(count):
    return [{"id": n, "point": [1, 2], "user": {"id": f"person-{n}"}} for n in range(count)]


def test_a_mistyped_subject_is_found_and_bad_records_at_both_ends_are_let_be(new_fleet):
    fleet = new_fleet()
    check(fleet, subject_field="user_id")  # The topic does not exist yet.
    fleet.create_input(3)
    check(fleet, subject_field="user_id")

    producer = fleet.producer()
    for events in posts(9000), []:
        for number in range(900):
            produce(producer, fleet.input, b"junk", None, partition=number % 3)
        flush(producer)
        fleet.send(events)

    check(fleet, subject_field="user.id")
    check(fleet, subject_field="user_id", check_mapping=False)
    stopped = fleet.command("run", subject_field="user_id")
    assert stopped.returncode == 2
    assert re.search(r"subject-field 'user_id'.* user\.id", stopped.stderr)
    assert "person" not in stopped.stderr


def test_two_tables_stay_apart_and_only_a_deleted_user_is_forgotten(new_fleet, tmp_path):
    config = tmp_path / "shoal.toml"
    fleet = new_fleet(config=config, format="debezium", subject_field="user_id")
    posts, photos, users = (fleet.create_input(1, name) for name in ("", "-photos", "-users"))
    text = f'[topic.{users}]\nholds = "forgets"\nsubject_field = "id"\n'
    # The topics are still empty, so no sample can show either fault.
    for refusal, remedy in (
        ("set remove-on", 'remove_on = "delete"\n'),
        ("id-prefix", f'[topic.{photos}]\nid_prefix = "photo-"\n'),
    ):
        config.write_text(text)
        stopped = fleet.command("run")
        assert (stopped.returncode, refusal in stopped.stderr) == (2, True)
        text += remedy
    config.write_text(text)

    producer = fleet.producer()
    for topic in posts, photos, users:
        for id_ in 1, 2, 3:
            row = {"id": id_, "user_id": id_, "point": [id_, 10 if topic == posts else 20]}
            producer.produce(topic, orjson.dumps(change("r", None, row)), b'{"id":%d}' % id_)
    for topic, id_ in (photos, 1), (users, 3):
        for value in orjson.dumps(change("d", {"id": id_})), None:
            producer.produce(topic, value, b'{"id":%d}' % id_)
    flush(producer)
    fleet.start()

    assert centres(fleet.caught_up()) == ["1", "2", "photo-2"]
    assert fleet.records(fleet.names.rejects) == []
