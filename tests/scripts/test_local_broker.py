"""The brokers that other tests rely on behave as those tests assume."""

import subprocess
import time
import uuid

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from scripts.local_broker import SCRIPT, free_port
from tests.requirements import unavailable

pytestmark = pytest.mark.broker

PATIENCE_S = 60


def create_topic(bootstrap, config=None):
    name = f"broker-test-{uuid.uuid4().hex}"
    admin = AdminClient({"bootstrap.servers": bootstrap})
    admin.create_topics([NewTopic(name, 1, config=config or {})])[name].result(PATIENCE_S)
    return name


def send(bootstrap, topic, value):
    producer = Producer({"bootstrap.servers": bootstrap})
    producer.produce(topic, value)
    assert producer.flush(PATIENCE_S) == 0


def first_committed(bootstrap, topic):
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": topic})
    try:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return consumer.poll(PATIENCE_S).value()
    finally:
        consumer.close()


def test_an_abandoned_transaction_is_aborted(bootstrap):
    topic = create_topic(bootstrap)
    abandoned = Producer(
        {"bootstrap.servers": bootstrap, "transactional.id": topic, "transaction.timeout.ms": 3000}
    )
    abandoned.init_transactions(PATIENCE_S)
    abandoned.begin_transaction()
    abandoned.produce(topic, b"never committed")
    abandoned.flush(PATIENCE_S)
    send(bootstrap, topic, b"behind it")

    assert first_committed(bootstrap, topic) == b"behind it"


def test_removed_records_leave_the_files(local_broker):
    topic = create_topic(local_broker.bootstrap, {"segment.ms": "1"})
    send(local_broker.bootstrap, topic, b"to be erased")
    send(local_broker.bootstrap, topic, b"a later record, as the newest segment is never removed")
    segment = local_broker.data / f"{topic}-0" / f"{0:020}.log"
    assert b"to be erased" in segment.read_bytes()

    admin = AdminClient({"bootstrap.servers": local_broker.bootstrap})
    for deletion in admin.delete_records([TopicPartition(topic, 0, 1)]).values():
        deletion.result(PATIENCE_S)

    deadline = time.monotonic() + 25  # Kafka's own defaults would take minutes.
    while any(segment.parent.glob(f"{segment.name}*")):
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_a_broker_takes_properties_and_survives_a_kill(new_broker):
    second_address = f"127.0.0.1:{free_port()}"
    broker = new_broker(
        {
            "listeners": f"SECOND://{second_address}",
            "listener.security.protocol.map": (
                "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SECOND:PLAINTEXT"
            ),
        }
    )
    topic = create_topic(broker.bootstrap)
    send(broker.bootstrap, topic, b"kept")

    broker.kill()
    broker.start()

    assert first_committed(second_address, topic) == b"kept"
    broker.stop()
    assert (broker.data / ".kafka_cleanshutdown").exists()


def test_a_broker_that_cannot_start_says_why(new_broker):
    with pytest.raises(RuntimeError, match=r"num\.partitions"):
        new_broker({"num.partitions": "many"})


@pytest.mark.parametrize("arguments", [[], ["dir", "port"], ["dir", "9092", "no-value"]])
def test_wrong_arguments_get_the_usage(arguments, tmp_path):
    result = subprocess.run([SCRIPT, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("usage:")


@pytest.mark.parametrize(
    ("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)]
)
def test_a_missing_program_skips_except_under_ci(ci, outcome, monkeypatch):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="no java") as raised:
        unavailable("no java")
    assert raised.type is outcome
