"""Asking for offsets, and reading from them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from confluent_kafka import KafkaException, TopicPartition

from worker.kafka.names import Partition
from worker.kafka.reader import LogReader, OffsetOutOfRangeError


def offer_offset(fleet, consumer, offset):
    """A producer whose open transaction would commit `offset` for the consumer's group."""
    producer = fleet.producer(transactional_id=fleet.name, transaction_timeout_ms=90_000)
    producer.init_transactions(60)
    producer.begin_transaction()
    offsets = [TopicPartition(fleet.input, 0, offset)]
    producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), 60)
    return producer


def test_only_settled_offsets_wait_for_an_open_transaction(fleet):
    group = fleet.names.route_group
    places = [Partition(fleet.input)]
    with closing(fleet.clients.consumer(group)) as consumer:
        producer = offer_offset(fleet, consumer, 7)

    assert fleet.admin.committed(group, places, settled=False) == {}
    with pytest.raises(KafkaException):
        fleet.admin.committed(group, places, settled=True)
    producer.commit_transaction(60)
    assert fleet.admin.committed(group, places, settled=True) == {places[0]: 7}


def test_a_broker_that_comes_and_goes_causes_no_crash_and_no_false_answer(new_fleet, new_broker):
    broker = new_broker()
    stop = threading.Event()
    fleet = new_fleet(broker)
    group = fleet.names.route_group
    places = [Partition(fleet.create_input(1))]

    def keep_asking():
        while not stop.wait(0.001):
            with suppress(KafkaException):
                fleet.admin.committed(group, places, settled=False)

    def keep_measuring():
        while not stop.wait(0.001):
            with suppress(KafkaException):
                assert fleet.admin.watermarks(places) == {places[0]: (0, 0)}

    with ThreadPoolExecutor() as pool, closing(fleet.clients.consumer(group)) as consumer:
        askers = [pool.submit(ask) for ask in (keep_asking, keep_measuring, keep_measuring)]
        try:
            offer_offset(fleet, consumer, 7).commit_transaction(60)
            broker.stop()
            broker.start()
            found = fleet.wait_for(lambda: fleet.admin.committed(group, places, False), "offsets")
        finally:
            stop.set()
        for asker in askers:
            asker.result()

    assert found == {places[0]: 7}


def test_a_reader_is_told_when_its_place_was_trimmed_away(fleet):
    fleet.send([{"id": 1}, {"id": 2}])
    fleet.admin.trim({Partition(fleet.input): 1})
    with closing(LogReader(fleet.clients)) as logs:
        cursor = logs.open(Partition(fleet.input), 0)

        with pytest.raises(OffsetOutOfRangeError):
            fleet.wait_for(lambda: logs.poll() and list(cursor.records()), "a record")
