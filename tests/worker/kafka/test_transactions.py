import threading
import time
from contextlib import closing
from unittest import mock

from worker.kafka.group import GroupMember
from worker.kafka.names import Partition
from worker.kafka.reader import read_range
from worker.kafka.transactions import BrokerClock, ByteBudget, Transaction, TransactionalProducer
from worker.metrics import Metrics


def producer_of(fleet):
    return TransactionalProducer(fleet.clients, 1_000_000, Metrics(), BrokerClock(), ByteBudget())


def test_a_client_that_hangs_is_replaced(fleet):
    """The broker is real. Only the client's hang, which takes a race to bring about, is put in."""
    partition = Partition(fleet.input)
    group = fleet.names.route_group
    never = threading.Event()
    make_producer = fleet.clients.transactional_producer
    transaction = Transaction()
    transaction.offsets[partition] = 7
    transaction.put(partition, [b'"once"'])

    def make_one_that_hangs(*arguments):
        producer = mock.Mock(wraps=make_producer(*arguments))
        producer.send_offsets_to_transaction = lambda *_: never.wait()
        return producer

    transactions = producer_of(fleet)
    with closing(GroupMember(fleet.clients, group, [fleet.input])) as membership:
        fleet.wait_for(lambda: membership.poll() or membership.assignment, "the assignment")
        makers = iter([make_one_that_hangs, make_producer])
        fleet.clients.transactional_producer = lambda *arguments: next(makers)(*arguments)
        assert not transactions.commit(transaction, membership)
        assert transactions.commit(transaction, membership)
    never.set()

    assert fleet.records(fleet.input) == ["once"]
    assert fleet.admin.committed(group, [partition], settled=True) == {partition: 7}


def test_a_new_owner_aborts_the_transaction_that_the_last_one_left_open(new_fleet):
    fleet = new_fleet(kafka_transaction_timeout_ms=600_000)
    partition = Partition(fleet.create_input(1))
    group = fleet.names.route_group
    first = Transaction()
    left_open = Transaction()
    first.offsets[partition] = 7
    left_open.offsets[partition] = 8
    left_open.put(partition, [b'"aborted"'])
    make_producer = fleet.clients.transactional_producer
    dying = None

    def make_one_that_may_die(*arguments):
        nonlocal dying
        dying = mock.Mock(wraps=make_producer(*arguments))
        return dying

    fleet.clients.transactional_producer = make_one_that_may_die
    transactions = producer_of(fleet)
    with closing(GroupMember(fleet.clients, group, [fleet.input])) as membership:
        fleet.wait_for(lambda: membership.poll() or membership.assignment, "the assignment")
        assert transactions.commit(first, membership)
        dying.commit_transaction = lambda timeout_s: dying.flush(timeout_s)
        transactions.commit(left_open, membership)

        assert fleet.admin.committed(group, [partition], settled=True) == {partition: 7}
    assert fleet.records(fleet.input) == []


def test_records_are_stamped_with_the_brokers_time(fleet, monkeypatch):
    """The input stands in for a topic that keeps its producers' timestamps."""
    appended = Partition(f"{fleet.input}-appended")
    fleet.admin.create(appended.topic, 1, 1, {"message.timestamp.type": "LogAppendTime"})
    created = Partition(fleet.input)
    began_s = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: began_s - 86400)
        transactions = producer_of(fleet)

    def commit(partition):
        transaction = Transaction()
        transaction.put(partition, [b"1", b"2"])
        return transactions.commit(transaction, None)

    def stamps_s():
        offsets = fleet.admin.watermarks([created])[created]
        return [record.time_s for record in read_range(fleet.clients, created, offsets)]

    assert commit(created)
    assert commit(appended)
    assert commit(created)

    days_off = [round((stamp_s - began_s) / 86400) for stamp_s in stamps_s()]
    assert days_off == [-1, -1, 0, 0]


def test_more_records_than_the_client_queues(fleet):
    partition = Partition(fleet.input)
    count = 120_000
    written = []
    fleet.send([{"id": "earlier"}], topic=fleet.input)
    before = fleet.admin.ends([partition])[partition]
    keys = [b"%d" % number for number in range(count)]
    values = [key if number % 3 else None for number, key in enumerate(keys)]
    transaction = Transaction()
    transaction.put_keyed(partition, keys, values)
    transaction.on_commit.append(written.append)

    assert producer_of(fleet).commit(transaction, None)

    assert written == [{partition: before}]
    records = read_range(fleet.clients, partition, fleet.admin.watermarks([partition])[partition])
    assert [record.value for record in records][before:] == values
