from tests.events import delete, forget, insert, scattered
from tests.worker.pipeline.rig import Rig
from worker.pipeline.blocks import Block


def test_a_receipt_waits_for_every_shard_and_comes_once():
    rig = Rig(shards=3)
    rig.read(*scattered(70, seed=0))
    held = rig.read(forget(subject="p-owner-2", request="dsr-1"), shards={0, 1})
    assert rig.receipts() == []

    for shard, block in held:
        rig.apply(block, [shard])

    assert [each[:3] for each in rig.receipts()] == [("dsr-1", 10, 0)]
    assert rig.receipts() == []


def test_a_receipt_survives_a_restart_and_is_not_repeated_after_one():
    rig = Rig(shards=2)
    rig.read(insert("a"), delete("a", request="one"), delete("absent", request="two"))
    rig.restart()
    receipts = rig.receipts()
    rig.restart()

    assert [each[:3] for each in receipts] == [("one", 1, None), ("two", 0, None)]
    assert rig.receipts() == []


def test_a_point_named_by_both_id_and_subject_counts_once():
    rig = Rig(shards=4)
    rig.read(insert("a", subject="u"), insert("b", subject="u"), insert("c"))
    rig.read(forget("a", subject="u", request="one"), forget("c", subject="v", request="two"))

    assert [each.removed for each in rig.receipts()] == [2, 1]


def test_a_removal_by_subject_tells_how_many_points_have_none():
    rig = Rig(shards=3)
    rig.read(*(insert(n) for n in range(2000)), insert("a", subject="u"), insert(0, subject="v"))
    rig.restart()
    rig.read(delete(1), insert("a"))
    rig.read(forget(subject="u", request="dsr-1"))

    assert [each[:3] for each in rig.receipts()] == [("dsr-1", 0, 1999)]


def test_a_shard_keeps_a_request_only_until_its_receipt_is_published():
    rig = Rig()
    rig.read(delete("a", request="dsr-77"))
    rig.publish()
    assert b"dsr-77" in b"".join(rig.checkpoint())

    rig.apply(Block(0, rig.config, replied=rig.merger.state.offsets))

    assert b"dsr-77" not in b"".join(rig.checkpoint())
