from scripts.fleet import centres, flush
from tests.events import insert
from tests.worker.decode.registry_server import running_registry
from tests.worker.decode.test_registry import encrypted_avro

POINT = {"name": "point", "type": {"type": "array", "items": "double"}}
POST = {"type": "record", "name": "Post", "fields": [{"name": "id", "type": "string"}, POINT]}


def test_a_worker_waits_for_a_registry_that_is_down_and_rejects_nothing(fleet):
    with running_registry() as registry:
        producer = fleet.producer()
        producer.produce(fleet.input, registry.serialized(POST, insert("avro", (1, 1))))
        flush(producer)
        fleet.send([insert("plain", (2, 2))])
        registry.outage = (503, b"down")
        worker = fleet.start(schema_registry=registry.config["url"])
        waiting = (503, "waiting for the Schema Registry\n")
        fleet.wait_for(lambda: worker.get("/readyz") == waiting and fleet.snapshot(), "the wait")
        assert fleet.snapshot()["points"] == 0

        registry.outage = None

        assert centres(fleet.caught_up()) == ["avro", "plain"]
        assert fleet.records(fleet.names.rejects) == []


def test_a_tombstone_whose_key_has_its_schema_id_in_a_header(fleet):
    with running_registry() as registry:
        producer = fleet.producer()
        for id_, is_tombstone in (42, False), (43, False), (42, True):
            headers = []
            key = registry.serialized("long", id_, headers=headers, field="key")
            post = insert(str(id_), (id_, 1))
            value = None if is_tombstone else registry.serialized(POST, post, headers=headers)
            producer.produce(fleet.input, value, key, headers=headers)
        flush(producer)
        stopped = fleet.command("run")
        assert (stopped.returncode, "set schema-registry" in stopped.stderr) == (2, True)

        fleet.start(schema_registry=registry.config["url"])

        assert centres(fleet.caught_up()) == ["43"]
        assert fleet.records(fleet.names.rejects) == []


def test_a_schema_that_encrypts_the_subject_stops_a_worker_at_its_start(fleet):
    with running_registry() as registry:
        producer = fleet.producer()
        producer.produce(fleet.input, encrypted_avro(registry, inline=True))
        flush(producer)
        url = registry.config["url"]
        stopped = fleet.command("run", schema_registry=url, subject_field="user.name")
        assert (stopped.returncode, "schema encrypts a field" in stopped.stderr) == (2, True)
