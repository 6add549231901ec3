import time

import pytest

from worker.kafka.background import PeriodicThread


def test_an_unexpected_error_in_a_periodic_thread_reaches_the_loop():
    thread = PeriodicThread(lambda: 1 / 0, "trimming a log", every_s=0)

    def loop():
        for _ in range(1000):
            thread.check()
            time.sleep(0.01)

    with pytest.raises(ZeroDivisionError):
        loop()
