import numpy as np
import pytest

from tests.events import insert
from tests.worker.pipeline.rig import Rig, through_codec
from worker.errors import UnreadableError
from worker.storage.codec import CHUNK_BYTES, FORMAT, Unpacker, pack
from worker.storage.removals import Forgets

LARGE = Forgets(np.arange(CHUNK_BYTES // 3, dtype=np.uint64))


def test_a_large_value_travels_in_chunks():
    assert len(pack(LARGE)) == 3
    assert np.array_equal(through_codec(LARGE, Forgets).hashes, LARGE.hashes)


@pytest.mark.parametrize(
    "numbers",
    [[], [7], [-3, 252], [-3, 253], [10**15, 10**15 + 2**32], [[-(2**63), 0], [5, 2**63 - 1]]],
)
def test_whole_numbers_come_back_from_any_width(numbers):
    back = through_codec(Forgets(np.array(numbers, np.int64)), Forgets).hashes

    assert (back.dtype, back.tolist()) == (np.int64, numbers)


def test_every_flipped_bit_and_every_cut_is_noticed():
    (record,) = pack(Forgets(np.arange(3, dtype=np.uint64)))
    flips = [
        record[:at] + bytes([record[at] ^ 1 << bit]) + record[at + 1 :]
        for at in range(len(record))
        for bit in range(8)
    ]
    for damaged in [None, *flips, *(record[:length] for length in range(len(record)))]:
        with pytest.raises(UnreadableError):
            Unpacker(Forgets).feed(damaged)


def test_a_missing_chunk_is_noticed():
    unpacker = Unpacker(Forgets)
    (first, _, third) = pack(LARGE)
    unpacker.feed(first)

    with pytest.raises(UnreadableError, match="missing"):
        unpacker.feed(third)


def test_a_newer_format_asks_for_an_upgrade():
    record = bytearray(pack(LARGE)[0])
    record[5] = FORMAT + 1

    with pytest.raises(UnreadableError, match=f"newer format {FORMAT + 1}.*upgrade"):
        Unpacker(Forgets).feed(bytes(record))


def test_a_checkpoint_with_a_part_missing_is_refused():
    rig = Rig()
    rig.read(insert("a"))
    head, _, *rest = rig.checkpoint()

    with pytest.raises(UnreadableError, match="missing"):
        rig.load([head, *rest])
