"""Writes a sample of each stored format, once for each new version. Never change an old one.

usage: python -m tests.pipeline.stored.write
"""

from pathlib import Path

import msgspec

from tests.events import delete, forget, insert
from tests.pipeline.rig import Rig
from worker.kafka.charter import Amendment, Charter
from worker.kafka.forgets import Forgets
from worker.pipeline.codec import VERSION, pack
from worker.pipeline.route import forgotten_hashes

FOLDER = Path(__file__).parent
DENSE = {"models": "kcenter,denstream,kmeans", "half_life": "1h", "min_weight": 2, "beta": 0.75}
# Each keeps its points in another way. A point is a function of a small number.
SPACES = {
    "geo": ({"radius": "300km", **DENSE}, lambda n: [n, 50]),
    "cosine": ({"dimensions": 17, "radius": 0.5, **DENSE}, lambda n: [1] * 16 + [n / 4]),
    "geo-hausdorff": ({}, lambda n: [[n, 50], [n, 51]]),
}


def rig_for(metric):
    return Rig(partitions=2, metric=metric, k=2, window="1d", **SPACES[metric][0])


def sample(metric):
    rig, point = rig_for(metric), SPACES[metric][1]
    numbers = {"a": 1, "b": 2, "c": 3, "far": 90}
    rig.read(*(insert(id_, point(n), subject=f"of-{id_}", ts=10**9) for id_, n in numbers.items()))
    rig.publish()
    memory = rig.merger.memory
    rig.read(delete("early", at=5000), forget(subject="gone", request="dsr-1"), partition=1)
    ((_, block),) = rig.read(insert("d", point(4), ts=10**9), forget("barred"), shards=())
    amendments = [
        Amendment(proposal=Charter("old", rig.plan.shape, rig.plan.secret, 0)),
        Amendment(reset_from=memory),
        Amendment(is_reset_done=True),
        Amendment(proposal=Charter("new", rig.plan.shape, rig.plan.secret, 1)),
        Amendment(inputs={"in": "its-id", "later": None}),
    ]
    return {
        "checkpoints": rig.checkpoint(),
        "routed": pack(block),
        "summaries": pack(rig.shards[0].summarize()),
        "merges": pack(memory),
        "forgets": pack(Forgets(forgotten_hashes(rig.plan, block.edits))),
        "settings": [record for amendment in amendments for record in pack(amendment)],
    }


if __name__ == "__main__":
    for metric in SPACES:
        with (FOLDER / f"v{VERSION}.{metric}.msgpack").open("xb") as file:
            file.write(msgspec.msgpack.encode(sample(metric)))
