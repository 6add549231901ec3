"""The three steps chained in one process, with no broker between them."""

import time

import numpy as np

from algorithms.arrays import Array
from worker.events import Events
from worker.metrics import Metrics
from worker.pipeline.blocks import Block, Progress, Rules
from worker.pipeline.ledger.bars import FOREVER
from worker.pipeline.merge import Memory, Merger, Publication, Refusal, refusals_in
from worker.pipeline.plan import Plan
from worker.pipeline.route import edits_of, route
from worker.pipeline.shard import Shard
from worker.pipeline.summary import Notes

_SOURCE = 0


class LocalPipeline:
    """Events count as one partition whose offsets are their rows, so line order decides."""

    def __init__(self, plan: Plan, rules: Rules, metrics: Metrics) -> None:
        self.shards = [Shard(plan, index, metrics) for index in range(plan.shape.shards)]
        self._merger = Merger(plan, [], Memory(), metrics)
        self._plan, self._rules = plan, rules

    def feed(self, events: Events) -> list[Refusal]:
        """Apply events, and return those that a shard refused."""
        if not len(events):
            return []
        zeros = np.zeros(len(events), np.int64)
        edits = edits_of(self._plan, events, zeros + _SOURCE, events.rows, stamps_ms=zeros)
        # There is no other partition to wait for, so no delete needs to be remembered.
        progress = Progress({_SOURCE: int(events.rows[-1]) + 1}, {_SOURCE: FOREVER})
        last = Block(0, self._rules, inputs=[_SOURCE], progress=progress)
        for index, block in route(self._plan, edits, last):
            self.shards[index].apply(block)
        notes = [notes for shard in self.shards if (notes := shard.standing.notes)]
        for shard in self.shards:
            shard.standing.notes = None
        return refusals_in(Notes.joined(notes)) if notes else []

    def publish(self) -> Publication:
        summaries = [shard.summarize() for shard in self.shards]
        return self._merger.merge(summaries, time.time_ns() // 1000)

    def clusters(self, shard: Shard, slots: Array) -> dict[str, Array]:
        """By model, where the snapshot just published puts each of a shard's live `slots`.

        For k-center that is the place in its list of clusters; else the label, or -1 for noise.
        """
        kcenter, denstream, kmeans = self._merger.answers
        found = {}
        if kcenter:
            parts = shard.models["kcenter"].parts(slots)
            found["kcenter"] = kcenter.cluster_of_part[shard.index][parts]
        if denstream and shard.denstream:
            found["denstream"] = shard.denstream.labels(slots, denstream, shard.index)
        if kmeans:
            found["kmeans"] = kmeans.label_of_part[shard.index][shard.models["kmeans"].parts(slots)]
        return found
