"""Which points are live must not depend on the order in which partitions are read."""

import random
from itertools import chain

import pytest

from tests.events import delete, forget, insert
from tests.worker.pipeline.rig import NOW_MS, Rig
from worker.pipeline import shard
from worker.pipeline.store import point_store, tombstones

SKEW_MS = 1000
HOUR_MS = 3_600_000


def oracle(partitions, oldest_s):
    """The live points by the documented rules, with all records in view at once."""
    records = [
        event | {"partition": partition, "offset": offset}
        for partition, events in enumerate(partitions)
        for offset, event in enumerate(events)
    ]
    inserts = [record for record in records if "op" not in record]

    def beats(removal, point):
        if removal["op"] == "forget":
            return True
        if removal["partition"] == point["partition"]:
            return removal["offset"] > point["offset"]
        return removal["at"] + SKEW_MS >= point["at"]

    def is_removed_by(field, point):
        naming = [each for each in records if "op" in each and each.get(field) == point[field]]
        return any(beats(removal, point) for removal in naming)

    in_order = sorted(inserts, key=lambda point: point["at"])
    newest = {point["id"]: point for point in in_order if not is_removed_by("id", point)}
    return {
        id_: point["point"]
        for id_, point in newest.items()
        if not is_removed_by("subject", point) and point["ts"] >= oldest_s
    }


def random_partitions(rng, count):
    partitions = [[] for _ in range(count)]
    at = 0
    for _ in range(rng.randrange(1, 120)):
        at += rng.choice([1, 100, 600, 2000])
        id_ = f"p{rng.randrange(15)}"
        subject = f"u{rng.randrange(8)}"
        point = (rng.uniform(-9, 9), rng.uniform(-9, 9))
        ts = 10**9 + at // 1000 + 9 * int(id_[1:])
        choices = {
            40: insert(id_, point, subject=subject, ts=ts),
            8: delete(id_),
            3: delete(subject=subject),
            0.1: forget(id_, subject=subject),
            0.3: forget(id_),
            0.2: forget(subject=subject),
        }
        (event,) = rng.choices(list(choices.values()), list(choices))
        rng.choice(partitions).append(event | {"at": at})
    return partitions


@pytest.mark.parametrize("seed", range(150))
def test_any_interleaving_gives_the_oracles_points(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(shard, "REMOVALS_UNTIL_ARCHIVE", 1)
        monkeypatch.setattr(point_store, "REMOVALS_UNTIL_ARCHIVE", 1)
        monkeypatch.setattr(tombstones, "MOST_RUNS", 3)
    rng = random.Random(seed)
    partitions = random_partitions(rng, rng.randint(1, 4))
    window_s = rng.choice([60, 1000])
    rig = Rig(len(partitions), shards=rng.choice([1, 3]), window=window_s)
    unread = {partition: list(events) for partition, events in enumerate(partitions) if events}
    while unread:
        partition = rng.choice(list(unread))
        size = rng.choice([1, 3, 50])
        rig.read(*unread[partition][:size], partition=partition)
        unread[partition] = unread[partition][size:]
        unread = {partition: events for partition, events in unread.items() if events}
        if rng.random() < 0.1:
            rig.restart()

    # An insert that is read after its removal is dropped, and does not move the clock.
    clock_s = (rig.shards[0].store.clock_us or 0) // 10**6
    assert clock_s in {0, *(event.get("ts") for event in chain(*partitions))}
    assert window_s == 60 or all(  # In the short window, some inserts are alone far ahead.
        each["ts"] <= (clock_s or each["ts"])
        for each in chain(*partitions)
        if each.get("point") in rig.live().values()
    )
    assert rig.live() == oracle(partitions, clock_s - window_s)


def test_offsets_decide_within_a_partition_whatever_the_timestamps():
    rig = Rig()
    rig.read(insert("a", at=9000), delete("a", at=1), delete("b", at=9000), insert("b", at=1))
    rig.read(insert("c", (1, 1), at=9000), insert("c", (2, 2), at=1))

    assert rig.live() == {"b": [1, 2], "c": [2, 2]}


@pytest.mark.parametrize("delete_first", [True, False])
@pytest.mark.parametrize(("later_ms", "live"), [(SKEW_MS, []), (SKEW_MS + 1, ["a"])])
def test_a_delete_beats_inserts_up_to_the_skew_later(delete_first, later_ms, live):
    rig = Rig(2)
    records = [(0, insert("a", at=5000 + later_ms)), (1, delete("a", at=5000))]
    for partition, event in reversed(records) if delete_first else records:
        rig.read(event, partition=partition)

    assert list(rig.live()) == live


@pytest.mark.parametrize("order", ["ADB", "DAB", "DBA"])
def test_an_insert_after_a_delete_in_its_partition_outlives_what_the_delete_beat(order):
    rig = Rig(2)
    records = {
        "A": (0, insert("x", (1, 1), at=10_800)),
        "D": (1, delete("x", at=10_500)),
        "B": (1, insert("x", (2, 2), at=10_600)),
    }
    for partition, event in map(records.get, order):
        rig.read(event, partition=partition)

    assert rig.live() == {"x": [2, 2]}


@pytest.mark.parametrize("delete_first", [True, False])
def test_a_delete_that_loses_to_a_clock_is_counted_if_it_comes_second(delete_first):
    rig = Rig(2)
    records = [(0, insert("a", at=60_000)), (1, delete("a", at=1000))]
    for partition, event in reversed(records) if delete_first else records:
        rig.read(event, partition=partition)

    assert list(rig.live()) == ["a"]
    assert rig.counted("delete", "lost") == (0 if delete_first else 1)


def test_a_forget_never_loses_and_drops_the_older_point_of_a_barred_insert():
    rig = Rig(2)
    rig.read(insert("a", at=HOUR_MS), insert("b", subject="other", at=HOUR_MS))
    rig.read(forget("a", at=1), forget(subject="u", at=1), partition=1)
    rig.read(insert("a", at=99 * HOUR_MS), insert("b", subject="u", at=99 * HOUR_MS))

    assert rig.live() == {}
    assert rig.counted("insert", "forgotten") == 2


def test_a_delete_is_remembered_from_its_reading_until_every_partition_is_read_past_the_memory():
    rig = Rig(2)
    rig.catch_up(0, [0, 1])
    rig.read(*(delete(id_, at=NOW_MS - 24 * HOUR_MS) for id_ in "abc"))
    rig.catch_up(HOUR_MS, [0, 1])
    rig.read(insert("a"), partition=1)
    rig.catch_up(9 * HOUR_MS, [0])
    rig.read(insert("b"), partition=1)
    assert rig.live() == {}

    rig.catch_up(0, [1])
    rig.read(insert("c"), partition=1)
    rig.shards[0].store.purge_tombstones()

    assert set(rig.live()) == {"c"}
    assert rig.shards[0].store.tombstone_count == 0


@pytest.mark.parametrize("removal", [delete("a"), delete(subject="u")])
def test_a_delete_with_a_request_removes_the_point_that_it_finds(removal):
    rig = Rig(3)
    rig.read(insert("a", subject="u", at=HOUR_MS))
    rig.read(removal | {"request": "r", "at": 1000}, partition=1)
    rig.read(insert("a", subject="u", at=HOUR_MS - 1), partition=2)
    assert (rig.live(), rig.receipts()[0].removed) == ({}, 1)

    rig.read(insert("a", subject="u", at=HOUR_MS + 1))
    assert set(rig.live()) == {"a"}


@pytest.mark.parametrize("is_behind", [False, True])
def test_a_record_from_the_future_counts_as_no_later_than_its_reading(is_behind):
    rig = Rig(2)
    rig.catch_up(0, [0, 1])
    rig.log_time_ms += HOUR_MS * is_behind
    future = {"at": NOW_MS + 99 * HOUR_MS}
    rig.read(insert("a", **future), insert("b", **future), delete("c", **future))
    rig.log_time_ms += 5000
    later = {"at": NOW_MS + 5000}
    rig.read(insert("a", (5, 5), **later), delete("b", **later), partition=1)
    rig.read(insert("c", at=rig.log_time_ms), partition=1)

    assert rig.live() == {"a": [5, 5], "c": [1, 2]}


@pytest.mark.parametrize("order", ["IFN", "FIN", "INF", "NIF", "NFI", "FNI"])
def test_a_point_whose_subject_is_set_to_null_after_a_forget_stays_gone(order):
    rig = Rig(3, shards=2)
    records = {
        "I": (0, insert("a", subject="u", at=1000)),
        "F": (1, forget(subject="u", at=9000)),
        "N": (2, insert("a", at=9001)),
    }
    for partition, event in map(records.get, order):
        rig.read(event, partition=partition)
        rig.restart()
    rig.reshard(3)
    rig.read(insert("a", at=HOUR_MS))
    assert rig.live() == {}

    rig.read(insert("a", subject="v", at=2 * HOUR_MS))
    assert set(rig.live()) == {"a"}


def test_a_point_that_lost_its_subject_well_before_a_forget_stays():
    rig = Rig(2)
    rig.read(insert("a", subject="u"), insert("a", at=1000))
    rig.read(forget(subject="u", at=9000), delete(subject="u", at=9000), partition=1)

    assert set(rig.live()) == {"a"}


@pytest.mark.parametrize("place", [0, 1, 500, 999, 1000])
@pytest.mark.parametrize("shards", [1, 8])
def test_a_lone_insert_far_ahead_expires_nothing(place, shards):
    events = [insert(n, ts=10**9 + n) for n in range(1000)]
    events.insert(place, insert("ahead", ts=1_700_000_000))
    rig = Rig(shards=shards, window="1h")
    rig.read(*events)

    assert len(rig.live()) == 1001
    assert rig.snapshot()["event_time"] == "2001-09-09T02:03:19Z"


def test_the_clock_follows_a_stream_that_has_jumped_and_one_that_is_sparse():
    rig = Rig(shards=4, window="1h")
    rig.read(*(insert(n, ts=10**9) for n in range(200)))
    rig.read(*(insert(id_, ts=10**9 + 86400) for id_ in "abc"))
    assert set(rig.live()) == set("abc")

    rig.read(*(insert(f"day {n}", ts=10**9 + n * 86400) for n in range(2, 10)))
    assert set(rig.live()) == {"day 7", "day 8", "day 9"}


def test_a_replacement_takes_the_point_away_from_its_old_subject():
    rig = Rig(shards=3)
    rig.read(insert("a", subject="u"), insert("a", subject="v"), insert("b", subject="u"))
    rig.read(delete(subject="u"), insert("c", subject="u"))

    assert set(rig.live()) == {"a", "c"}


def test_one_clock_expires_points_in_every_shard():
    rig = Rig(shards=4, window="60s")
    rig.read(*(insert(n, ts=10**9) for n in range(40)), insert("edge", ts=10**9 + 1))
    rig.read(*[insert("new", ts=10**9 + 61)] * 2, insert("late", ts=10**9))

    assert set(rig.live()) == {"edge", "new"}
    assert rig.snapshot()["event_time"] == "2001-09-09T01:47:41Z"


def test_input_that_is_read_again_counts_once():
    rig = Rig()
    events = insert("a"), delete("a"), insert("b")
    rig.read(*events)
    rig.offsets.clear()
    rig.read(events[0])

    assert list(rig.live()) == ["b"]
    assert rig.counted("insert", "inserted") == 2


def test_at_the_limit_removals_work_and_a_refused_insert_is_reported():
    rig = Rig(max_points=2)
    rig.read(insert("a"), insert("b"), insert("c"), insert("a", (5, 5)), delete("b"), insert("d"))

    assert rig.live() == {"a": [5, 5], "d": [1, 2]}
    ((_, offset, cause),) = rig.publish().replies.refused()
    assert (offset, cause) == (2, "the shard already holds max-points live points")


def test_more_removals_than_the_tombstone_tables_start_with():
    rig = Rig(2)
    rig.read(*(insert(n, subject="u", at=n) for n in range(5000)))
    rig.read(delete(subject="u", at=5000), *(delete(-n, at=5000) for n in range(3000)), partition=1)
    rig.read(*(insert(-n, at=5000) for n in range(3001)))

    assert list(rig.live()) == ["-3000"]
