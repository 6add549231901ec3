"""Runs a released worker on a real broker, and saves what it left in its topics.

usage: python -m tests.worker.storage.samples.record_topics CHECKOUT_OF_THE_RELEASE OUT.msgpack
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from scripts.fleet import Fleet
from scripts.local_broker import LocalBroker
from scripts.worker_process import SHOAL
from tests.events import delete, forget, scattered
from worker.kafka.names import Partition
from worker.kafka.reader import read_range

INPUT = "posts-of-the-last-release"
SETTINGS = {"metric": "geo", "k": 5, "seed": 7, "shards": 2, "radius": "300km", "half_life": "1d"}
IN_CHECKPOINT = [*scattered(300, seed=9), forget(subject="p-owner-1"), forget("p0"), delete("p2")]
IN_LOG = [*scattered(40, seed=9, prefix="late"), delete("p3"), forget(subject="p-owner-4")]


def record(fleet, checkout):
    fleet.input = INPUT
    fleet.inputs = []
    fleet.create_input(1)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in fleet.settings.items()]
    routed = [Partition(fleet.names.routed, shard) for shard in range(2)]

    def run(events, erase_within, until):
        fleet.send(events)
        command = [*SHOAL, "run", *flags, f"--topics={INPUT}", f"--erase-within={erase_within}"]
        with subprocess.Popen(
            [*command, "--http=127.0.0.1:0", "--idle-clock=false"], cwd=checkout
        ) as worker:
            try:
                fleet.caught_up()
                fleet.wait_for(until, "the state")
            finally:
                worker.terminate()

    def is_trimmed():
        return all(start for start, _ in fleet.admin.watermarks(routed).values())

    run(IN_CHECKPOINT, "20s", until=is_trimmed)
    run(IN_LOG, "24h", until=lambda: True)
    logs = fleet.admin.watermarks(fleet.admin.partitions(fleet.names.topics))
    return [
        (
            partition.topic.rpartition(".")[2],
            partition.number,
            log.start,
            [each.value for each in read_range(fleet.clients, partition, log)],
        )
        for partition, log in logs.items()
    ]


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalBroker(Path(folder) / "kafka") as broker,
        Fleet(broker.bootstrap, Path(folder), **SETTINGS) as fleet,
    ):
        Path(sys.argv[2]).write_bytes(msgspec.msgpack.encode(record(fleet, sys.argv[1])))
