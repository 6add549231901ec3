from tests.events import delete, forget, insert, scattered
from tests.pipeline.rig import Rig
from worker.pipeline.blocks import Block
from worker.pipeline.route import rules_of


def test_a_receipt_waits_for_every_shard_and_comes_once():
    rig = Rig(shards=3)
    rig.read(*scattered(70, seed=0))
    held = rig.read(forget(subject="p-owner-2", request="dsr-1"), shards={0, 1})
    assert rig.publish().receipts == []

    for shard, block in held:
        shard.apply(block)

    assert rig.publish().receipts == [{"request": "dsr-1", "removed": 10, "sequence": 2}]
    assert rig.publish().receipts == []


def test_a_receipt_survives_a_restart_and_is_not_repeated_after_one():
    rig = Rig(shards=2)
    rig.read(insert("a"), delete("a", request="one"), delete("absent", request="two"))
    rig.restart()
    receipts = rig.publish().receipts
    rig.restart()

    assert [(each["request"], each["removed"]) for each in receipts] == [("one", 1), ("two", 0)]
    assert rig.publish().receipts == []


def test_a_point_named_by_both_id_and_subject_counts_once():
    rig = Rig(shards=4)
    rig.read(insert("a", subject="u"), insert("b", subject="u"), insert("c"))
    rig.read(delete("a", subject="u", request="one"), forget("c", subject="v", request="two"))

    assert [each["removed"] for each in rig.publish().receipts] == [2, 1]


def test_a_shard_keeps_a_request_only_until_it_is_settled():
    rig = Rig()
    rig.read(delete("a", request="dsr-77"))
    rig.publish()
    assert b"dsr-77" in b"".join(rig.checkpoint())

    rig.shards[0].apply(Block(0, rules_of(rig.settings), settled=rig.merger.memory.offsets))

    assert b"dsr-77" not in b"".join(rig.checkpoint())
