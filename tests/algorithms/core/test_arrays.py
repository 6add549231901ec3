"""Arrays that grow."""

import copy
import mmap
import sys
from pathlib import Path

import numpy as np
import pytest

from algorithms.core.arrays import grown


@pytest.mark.parametrize("length", [5, 20_000, 500_000])
@pytest.mark.parametrize("fill", [0, -1])
def test_a_grown_array_keeps_its_rows_and_is_like_any_other(length, fill):
    larger = grown(np.arange(6).reshape(3, 2), length, fill)
    twin = copy.deepcopy(larger)
    larger[-1] = 7

    assert twin.tolist() == [[0, 1], [2, 3], [4, 5]] + [[fill, fill]] * (length - 3)
    assert larger[-1].tolist() == [7, 7]
    assert (larger.flags.c_contiguous, larger.flags.aligned) == (True, True)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_spare_rows_take_no_memory_and_rows_that_are_let_go_give_theirs_back():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    np.ones(30_000_000, np.uint8)  # From now on, glibc reuses its heap for smaller arrays.
    before = resident_bytes()
    arrays = [grown(np.ones(0, np.uint8), 3_000_000) for _ in range(20)]
    spare = resident_bytes() - before
    for array in arrays:
        array[:] = 1
    written = resident_bytes() - before
    del arrays[:-1]

    assert spare < written / 4
    assert resident_bytes() - before < written / 4
