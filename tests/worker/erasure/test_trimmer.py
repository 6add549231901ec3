"""What the trimmer sends, and when it counts a trim as erased. It tests our logic alone."""

import math
import time
from types import SimpleNamespace

import pytest

from worker.erasure.deadline import ErasureSchedule, SegmentTimes
from worker.erasure.trimming import LogTrimmer
from worker.kafka.names import Partition

A = Partition("a")
B = Partition("b")


def test_a_failed_trim_is_sent_again_and_counts_once_its_files_are_deleted(monkeypatch):
    sent = []

    def trim(starts):
        sent.append(dict(starts))
        if len(sent) == 1:
            raise TimeoutError
        if len(sent) == 2:
            trimmer.trim(A, 9, 900)  # The loop asks again while the request is under way.

    def send_at(now_s):
        monkeypatch.setattr(time, "monotonic", lambda: now_s)
        trimmer.send_requests()
        return trimmer.erased_before_s(A), trimmer.erased_before_s(A, B)

    schedule = ErasureSchedule(1000, 1, 30, SegmentTimes(file_delete_s=10))
    trimmer = LogTrimmer(SimpleNamespace(trim=trim), schedule)
    trimmer.trim(A, 1, 100)
    trimmer.trim(B, 2, 200)
    with pytest.raises(TimeoutError):
        send_at(0)
    trimmer.trim(A, 5, 500)

    erased = [send_at(now_s) for now_s in (1, 40, 41, 80)]
    assert erased == [(-math.inf, -math.inf), (-math.inf, -math.inf), (500, 200), (900, 200)]
    assert sent == [{A: 1, B: 2}, {A: 5, B: 2}, {A: 9}]
