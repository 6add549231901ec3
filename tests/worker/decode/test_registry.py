"""Framed records, written by confluent-kafka's serializers, against a small registry over HTTP."""

import base64
import copy
import functools
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal

import orjson
import pytest
from confluent_kafka import Message
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.schema_registry.rule_registry import RuleRegistry
from confluent_kafka.schema_registry.serde import FieldRuleExecutor
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from scripts.worker_process import wait_for
from tests.worker.decode.registry_server import BY_TOPIC, IN_HEADER, running_registry
from tests.worker.decode.support import GEO, TEN_O_CLOCK_US, Event, decode, decode_all, outcomes
from worker.config.mapping import Mapping
from worker.config.settings import Settings
from worker.decode import reasons
from worker.decode.registry import Registry, RegistryUnavailable
from worker.errors import UsageError
from worker.events import Decoded, Reject
from worker.runtime.intake import Intake


def record(name, /, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


POST = record("Post", id="long", point={"type": "array", "items": "double"})
INSERT = {"id": 42, "point": [1.5, 2.5]}
INSERTED = Event("insert", "42", [1.5, 2.5])


@pytest.fixture
def server():
    with running_registry() as server:
        yield server


@pytest.fixture
def registry(server):
    return Registry(server.config, blocking=True)


def frame(number, payload=b""):
    return b"\0" + number.to_bytes(4) + payload


def test_avro_json_schema_and_plain_json_on_one_topic(server, registry):
    avro = server.serialized(POST, INSERT)
    framed_json = server.serialized({"title": "Post", "type": "object"}, INSERT, JSONSerializer)
    server.asked.clear()
    assert decode_all([avro, framed_json, INSERT] * 50, registry=registry) == [INSERTED] * 150
    assert len(server.asked) == 2


def test_debezium_in_avro_with_logical_types_and_a_framed_key(server, registry):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3}
    moment = {"type": "long", "logicalType": "timestamp-micros"}
    table = record("Value", id="long", lon=decimal, lat=["null", "double"], ts=moment)
    envelope = record("Envelope", before=["null", table], after=["null", "Value"], op="string")
    row = {"id": 42, "lon": Decimal("1.5"), "lat": 2.5, "ts": datetime(2026, 1, 5, 10, tzinfo=UTC)}
    values = [server.serialized(envelope, {"before": None, "after": row, "op": "c"}), None]
    key = server.serialized(record("Key", id="long"), {"id": 42})
    mapping = {"format": "debezium", "lon_field": "lon", "lat_field": "lat"}
    assert decode_all(values, [key, key], registry=registry, **mapping) == [
        INSERTED._replace(time_us=TEN_O_CLOCK_US),
        Event("delete", "42"),
    ]


def test_a_schema_that_refers_to_another(server, registry):
    payload = server.serialized(POST, INSERT)[5:]
    referred = {"subject": "post", "version": 1, "id": 1, "schema": orjson.dumps(POST).decode()}
    server.documents["/subjects/post/versions/1"] = referred
    number = server.add(
        schema=orjson.dumps(record("Outer", post="Post")).decode(),
        references=[{"name": "Post", "subject": "post", "version": 1}],
    )
    mapping = {"id_field": "post.id", "point_field": "post.point"}
    assert decode(frame(number, payload), registry=registry, **mapping) == INSERTED


@pytest.mark.parametrize(
    "outage",
    [
        (None, b""),
        (503, b"<html>down</html>"),
        (500, {"error_code": 50001, "message": "store error"}),
        (401, {"error_code": 401, "message": "Unauthorized"}),
        (404, b"a proxy's own page"),
        (200, b"<html>sign in</html>"),
        (200, {"status": "not a registry"}),
    ],
)
def test_a_registry_that_is_down_rejects_nothing(server, registry, outage):
    value = server.serialized(POST, INSERT)
    server.outage = outage
    for values, keys in ([value], [None]), ([None], [value]):
        with pytest.raises(RegistryUnavailable):
            decode_all(values, keys, registry=registry)
    server.outage = None
    assert decode(value, registry=registry) == INSERTED
    server.outage = outage
    assert decode(value, registry=registry) == INSERTED


def test_an_unknown_schema_is_asked_for_once(server, registry):
    found = decode_all([frame(99)] * 20, registry=registry)
    assert found == [Reject(row, reasons.UNKNOWN_SCHEMA, True) for row in range(20)]
    assert len(server.asked) == 2  # With the subject, and without.


FORBIDDEN = (403, {"error_code": 403, "message": "Forbidden (missing required ACLs)"})


@pytest.mark.parametrize("refusal", [FORBIDDEN, (401, {"error_code": 40101, "message": "no"})])
def test_an_unknown_id_that_is_refused_is_rejected_once_another_schema_can_be_read(
    server, registry, refusal
):
    server.unknown = refusal
    server.outage = refusal
    value = server.serialized(POST, INSERT)
    with pytest.raises(RegistryUnavailable, match=str(refusal[0])):
        decode(frame(99), registry=registry)
    server.outage = None
    rejected = Reject(0, reasons.FORBIDDEN_SCHEMA, True)
    assert decode(frame(99), registry=registry) == rejected
    assert decode_all([frame(98), value], registry=registry) == [rejected, INSERTED]

    server.outage = refusal  # The credentials are withdrawn, and what was cached proves nothing.
    with pytest.raises(RegistryUnavailable):
        decode(frame(97), registry=registry)


def test_any_subject_proves_the_credentials(server, registry):
    server.unknown = FORBIDDEN
    server.documents["/subjects"] = []
    with pytest.raises(RegistryUnavailable):
        decode(frame(99), registry=registry)
    server.documents["/subjects"] = ["post"]
    version = {"subject": "post", "version": 1, "id": 7, "schema": '"long"'}
    server.documents["/subjects/post/versions/latest"] = version
    assert decode(frame(99), registry=registry).cause == reasons.FORBIDDEN_SCHEMA


def test_intake_does_not_wait_for_a_lookup_and_backs_off(server):
    values = [server.serialized(POST, INSERT), *map(frame, range(10, 30))]
    messages = [Message("posts", 0, offset, None, value) for offset, value in enumerate(values)]
    intake = Intake(Settings(topics=("posts",), registry=server.config), GEO)

    def offer():
        try:
            return intake.take(messages)
        except RegistryUnavailable as error:
            time.sleep(0.001)
            return str(error)

    server.is_answering.clear()
    server.outage = (503, b"down")
    assert {offer() for _ in range(20)} == {"a schema is being fetched"}
    server.is_answering.set()
    wait_for(lambda: "503" in offer(), "the failure")
    assert all("503" in offer() for _ in range(20))
    assert len(server.asked) < 5

    server.outage = None
    (taken,) = wait_for(lambda: None if isinstance(found := offer(), str) else found, "the lookup")
    assert (taken.events.ids.texts(), len(taken.rejected)) == (["42"], 20)


PROTO = """
name: "posts.proto" package: "app" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type { name: "Other" }
message_type {
  name: "Post"
  enum_type { name: "Op" value { name: "INSERT" number: 0 } value { name: "DELETE" number: 1 } }
  nested_type {
    name: "Place"
    field { name: "lon" number: 1 type: TYPE_DOUBLE }
    field { name: "lat" number: 2 type: TYPE_DOUBLE }
  }
  field { name: "op" number: 1 type_name: ".app.Post.Op" type: TYPE_ENUM }
  field { name: "id" number: 2 type: TYPE_INT64 }
  field { name: "subject" number: 3 type: TYPE_STRING }
  field { name: "ts" number: 4 type_name: ".google.protobuf.Timestamp" type: TYPE_MESSAGE }
  field { name: "point" number: 5 type_name: ".app.Post.Place" type: TYPE_MESSAGE }
  field { name: "vector" number: 6 type: TYPE_FLOAT label: LABEL_REPEATED }
}
"""


def test_protobuf(server, registry):
    post = protobuf_class(PROTO, "app.Post")
    write = ProtobufSerializer(
        post, SchemaRegistryClient(server.config), {"subject.name.strategy": lambda *_: "posts"}
    )
    posts = [
        post(id=42, point={"lat": 2.5}, vector=[1.5, 2.5], ts={"seconds": TEN_O_CLOCK_US // 10**6}),
        post(id=42),
        post(op="DELETE", subject="u7"),
    ]
    values = [write(each, SerializationContext("posts", MessageField.VALUE)) for each in posts]
    assert decode_all([*values, values[0][:-1]], registry=registry) == [
        Event("insert", "42", [0, 2.5], time_us=TEN_O_CLOCK_US),
        Event("null point", "42"),
        Event("delete", subject="u7"),
        Reject(3, reasons.SCHEMA_MISMATCH, True),
    ]
    assert decode(values[0], registry=registry, point_field="vector").point == [1.5, 2.5]


def test_records_that_no_wait_would_mend(server, registry):
    value = server.serialized(POST, INSERT)
    endless = value[:6] + b"\xfe" * 8 + b"\x01"
    protobuf = server.add(schema='syntax = "proto3";', schemaType="PROTOBUF")
    values = [value[:-1], endless, frame(protobuf), frame(server.add(schema="{"))]
    assert [reject.cause for reject in decode_all(values, registry=registry)] == [
        *[reasons.SCHEMA_MISMATCH] * 2,
        *[reasons.UNREADABLE_SCHEMA] * 2,
    ]


def test_properties_reach_the_client(server):
    registry = Registry(server.config | {"basic.auth.user.info": "me:secret", "timeout": "5"}, True)
    decode(frame(1), registry=registry)
    assert server.asked[0] == ("/schemas/ids/1", "Basic " + base64.b64encode(b"me:secret").decode())


def test_wrong_settings_are_named_without_their_secrets(server):
    with pytest.raises(UsageError, match="url must start with http") as caught:
        Registry({"url": f"me:secret@127.0.0.1:{server.server_port}"})
    assert "secret" not in str(caught.value)
    with pytest.raises(UsageError, match="colour"):
        Registry(server.config | {"colour": "red"})


def test_without_the_extra(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastavro", None)
    monkeypatch.delitem(sys.modules, "worker.decode.registry.schemas", raising=False)
    with pytest.raises(UsageError, match=r"shoal\[registry\]"):
        Registry(server.config)


def taken(records, config=None, topic="posts", **mapping):
    """What the intake makes of records, each a key, a value and headers."""
    messages = [Message(topic, 0, at, *record) for at, record in enumerate(records)]
    settings = Settings(topics=(topic,), registry=config or {}, default_mapping=Mapping(**mapping))
    (batch,) = Intake(settings, GEO, blocking=True).take(messages)
    rejects = [Reject(each.offset, each.cause, each.maybe_removal) for each in batch.rejected]
    found = outcomes(Decoded(batch.events, rejects), GEO).values()
    return [each[:3] if isinstance(each, Event) else each for each in found]


DELETED = ("delete", "42", None)


@pytest.mark.parametrize(
    ("schema", "key"), [("long", 42), ("string", "42"), (record("Key", id="long"), {"id": 42})]
)
def test_avro_with_its_schema_ids_in_headers(server, schema, key):
    headers = [("trace", b"1")]
    key = server.serialized(schema, key, headers=headers, field="key")
    value = server.serialized(POST, INSERT, headers=headers)
    records = [(key, value, headers), (key, None, headers), (b"42", None, None)]
    assert key in (b"T", b"\x0442")  # Both are valid UTF-8.
    assert taken(records, server.config) == [INSERTED[:3], DELETED, DELETED]
    assert taken(records[1:]) == [Reject(0, reasons.BINARY_KEY, True), DELETED]


def test_json_with_its_schema_id_in_a_header_needs_no_registry(server):
    headers = []
    schema = {"title": "Post", "type": "object"}
    key = server.serialized(schema, {"id": 42}, JSONSerializer, headers, "key")
    value = server.serialized(schema, INSERT, JSONSerializer, headers)
    for config in server.config, None:
        found = taken([(key, value, headers), (key, None, headers)], config)
        assert found == [INSERTED[:3], DELETED]


@functools.cache
def protobuf_class(text, name):
    pool = descriptor_pool.Default()
    pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def test_protobuf_with_its_schema_id_and_message_type_in_a_header(server):
    post = protobuf_class(PROTO, "app.Post")
    headers = []
    write = ProtobufSerializer(post, SchemaRegistryClient(server.config), IN_HEADER)
    key = write(post(id=42), SerializationContext("posts", MessageField.KEY, headers))
    context = SerializationContext("posts", MessageField.VALUE, headers)
    value = write(post(id=42, vector=[1.5, 2.5]), context)
    records = [(key, value, headers), (key, None, headers)]
    found = taken(records, server.config, id_field="id", point_field="vector")
    assert found == [INSERTED[:3], DELETED]


def test_a_header_that_holds_no_schema_id(server):
    found = taken([(b"T", None, [("__key_schema_id", b"junk")])], server.config)
    assert found == [Reject(0, reasons.UNKNOWN_SCHEMA, True)]


def test_a_guid_does_not_stall_a_worker_whose_registry_has_none(server, registry):
    server.serialized(POST, INSERT)
    server.unknown = (404, {"error_code": 404, "message": "HTTP 404 Not Found"})
    assert decode(b"\1" * 20, registry=registry) == Reject(0, reasons.FORBIDDEN_SCHEMA, True)


def test_a_binary_integer_that_starts_like_a_frame(server, registry):
    key = (server.add(schema='"long"') << 24 | 5).to_bytes(8)
    assert decode(None, key, registry=registry) == Reject(0, reasons.BINARY_KEY, True)


def test_a_composite_key_in_avro_is_found_on_any_record(server):
    plain = server.serialized(record("Key", id="long"), {"id": 42})
    headers = []
    schema = record("Key", tenant="long", id="long")
    composite = server.serialized(schema, {"tenant": 1, "id": 42}, headers=headers, field="key")
    records = [(plain, server.serialized(POST, INSERT), None)] * 9
    records[2] = composite, records[0][1], headers
    assert taken(records, server.config)[1:3] == [INSERTED[:3], Reject(2, reasons.COMPOSITE_KEY)]


def test_a_schema_id_is_looked_up_in_the_context_of_its_subject(server):
    server.add(schema='"string"')  # What the id stands for in the default context.
    value = frame(1, server.serialized(POST, INSERT)[5:])
    key = frame(1, b"T")
    server.by_subject = {
        ("/schemas/ids/1", "posts-value"): (200, server.documents["/schemas/ids/2"]),
        ("/schemas/ids/1", "posts-key"): (200, {"schema": '"long"'}),
    }
    records = [(key, value, None), (key, None, None)]
    assert taken(records, server.config) == [INSERTED[:3], DELETED]


@pytest.mark.parametrize("refusal", [FORBIDDEN, (404, {"error_code": 40403, "message": "no"})])
def test_a_schema_that_is_registered_under_another_subject(server, refusal):
    value = server.serialized(POST, INSERT)
    server.by_subject["/schemas/ids/1", "posts-value"] = refusal
    assert taken([(None, value, None)], server.config) == [INSERTED[:3]]


class Scrambler(FieldRuleExecutor):
    """Stands in for the cipher. The serializer decides which fields it is given."""

    def type(self):
        return "ENCRYPT"

    def new_transform(self, context):
        return lambda context, field, value: f"cipher of {value}"


ENCRYPT = {
    "name": "e",
    "kind": "TRANSFORM",
    "mode": "WRITEREAD",
    "type": "ENCRYPT",
    "tags": ["PII"],
}
OWNERS = {"name": "ann", "user": {"name": "bob", "id": "cy"}}


def with_rules(server, serializer, arguments, rule=ENCRYPT, **document):
    """A serializer that runs a rule of the schema that the registry has for it."""
    number = server.add(ruleSet={"domainRules": [rule]}, **document)
    latest = document | {"ruleSet": {"domainRules": [rule]}, "id": number, "version": 1}
    server.documents["/subjects/posts-value/versions/latest"] = latest | {"subject": "posts-value"}
    rules = RuleRegistry()
    rules.register_executor(Scrambler())
    conf = BY_TOPIC | {"auto.register.schemas": False, "use.latest.version": True}
    client = SchemaRegistryClient(server.config)
    write = serializer(schema_registry_client=client, conf=conf, rule_registry=rules, **arguments)
    return lambda value: write(value, SerializationContext("posts", MessageField.VALUE))


def encrypted_avro(server, inline, rule=ENCRYPT):
    user = record("User", name="string", id="string") | {"namespace": "app"}
    user["fields"][0]["confluent:tags"] = ["PII"] if inline else ["OTHER"]
    schema = record("Post", id="long", point=POST["fields"][1]["type"], name="string")
    schema["fields"].append({"name": "user", "type": ["null", user]})
    text = orjson.dumps(schema).decode()
    metadata = {"tags": {} if inline else {"**.User.name": ["PII"]}}
    write = with_rules(
        server, AvroSerializer, {"schema_str": text}, rule, schema=text, metadata=metadata
    )
    return write(copy.deepcopy(INSERT | OWNERS))


def encrypted_json(server, inline):
    name = {"type": "string", "confluent:tags": ["PII"] if inline else []}
    user = {"type": "object", "properties": {"name": name, "id": {"type": "string"}}}
    properties = {"name": {"type": "string"}, "user": {"$ref": "#/definitions/user"}}
    schema = {"title": "Post", "type": "object", "properties": properties}
    text = orjson.dumps(schema | {"definitions": {"user": user}}).decode()
    metadata = {"tags": {} if inline else {"$.user.name": ["PII"]}}
    document = {"schema": text, "schemaType": "JSON", "metadata": metadata}
    write = with_rules(server, JSONSerializer, {"schema_str": text}, **document)
    return write(copy.deepcopy(INSERT | OWNERS))


TAGGED_PROTO = """
name: "PACKAGE.proto" package: "PACKAGE" syntax: "proto3" dependency: "confluent/meta.proto"
message_type {
  name: "Post"
  field { name: "id" number: 1 type: TYPE_INT64 }
  field { name: "point" number: 2 type: TYPE_DOUBLE label: LABEL_REPEATED }
  field { name: "name" number: 3 type: TYPE_STRING }
  field { name: "user" number: 4 type_name: ".PACKAGE.User" type: TYPE_MESSAGE }
}
message_type {
  name: "User"
  field {
    name: "name" number: 1 type: TYPE_STRING options { [confluent.field_meta] { tags: "TAG" } }
  }
  field { name: "id" number: 2 type: TYPE_STRING }
}
"""


def encrypted_protobuf(server, inline):
    tag = "PII" if inline else "OTHER"
    text = TAGGED_PROTO.replace("PACKAGE", tag.lower()).replace("TAG", tag)
    post = protobuf_class(text, f"{tag.lower()}.Post")
    serialized = base64.b64encode(post.DESCRIPTOR.file.serialized_pb).decode()
    metadata = {"tags": {} if inline else {"other.User.name": ["PII"]}}
    document = {"schema": serialized, "schemaType": "PROTOBUF", "metadata": metadata}
    write = with_rules(server, ProtobufSerializer, {"msg_type": post}, **document)
    return write(post(**INSERT, **OWNERS))


@pytest.mark.parametrize("inline", [True, False])
@pytest.mark.parametrize("encrypted", [encrypted_avro, encrypted_json, encrypted_protobuf])
def test_a_schema_is_refused_if_it_encrypts_a_field_that_is_read(
    server, registry, encrypted, inline
):
    value = encrypted(server, inline)
    assert value.count(b"cipher") == value.count(b"cipher of bob") == 1
    found = decode(value, registry=registry, subject_field="user.name")
    assert found == Reject(0, reasons.ENCRYPTED, True)
    assert decode(value, registry=registry, subject_field="name").subject == "ann"
    assert decode(value, registry=registry, subject_field="user.id").subject == "cy"


def test_a_rule_that_is_disabled_encrypts_nothing(server, registry):
    value = encrypted_avro(server, inline=True, rule=ENCRYPT | {"disabled": True})
    assert decode(value, registry=registry, subject_field="user.name").subject == "bob"


def test_encryption_of_a_column_of_a_key_of_every_field_and_of_the_payload(server, registry):
    def refused(schema, rules, as_key=False, **mapping):
        data = frame(server.add(schema=orjson.dumps(schema).decode(), ruleSet=rules), b"\0" * 9)
        found = decode(*((None, data) if as_key else (data,)), registry=registry, **mapping)
        return found == Reject(0, reasons.ENCRYPTED, True)

    row = record("Row", email="string")
    row["fields"][0]["confluent:tags"] = ["PII"]
    envelope = record("Envelope", before=["null", row], after=["null", "Row"])
    assert refused(envelope, {"domainRules": [ENCRYPT]}, subject_field="email")
    assert not refused(envelope, {"domainRules": [ENCRYPT]})
    assert refused(row, {"domainRules": [ENCRYPT]}, as_key=True)
    assert refused(POST, {"domainRules": [ENCRYPT | {"tags": []}]})
    assert refused(POST, {"encodingRules": [ENCRYPT | {"type": "ENCRYPT_PAYLOAD"}]})
