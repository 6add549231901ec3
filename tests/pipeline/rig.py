"""Route, shard and merge with several input partitions, and no broker."""

from collections import Counter
from dataclasses import replace

import numpy as np
import orjson

from worker.configuration import load_settings
from worker.formats.records import RecordDecoder
from worker.mapping import Mapping
from worker.metrics import Metrics
from worker.pipeline import checkpoint
from worker.pipeline.blocks import Block, Progress, source_of
from worker.pipeline.codec import Unpacker, pack
from worker.pipeline.merge import Memory, Merger
from worker.pipeline.plan import plan_of, shape_of, stream_metric
from worker.pipeline.route import edits_of, route, rules_of
from worker.pipeline.shard import Shard
from worker.pipeline.summary import Summary

NOW_MS = 1_800_000_000_000
ALL_MODELS = {"models": "kcenter,denstream,kmeans", "radius": "300km", "half_life": "1h"}


def through_codec(value, kind):
    unpacker = Unpacker(kind)
    return [unpacker.feed(record) for record in pack(value)][-1]


class Rig:
    """An event's `at` is its record's timestamp in ms."""

    def __init__(self, partitions=1, **settings):
        flags = {"metric": "geo", "models": "kcenter", "k": 5} | settings
        self.settings = load_settings({key: str(value) for key, value in flags.items()}, {}, None)
        shape = shape_of(self.settings, stream_metric(self.settings), seed=7)
        self.plan, self.metrics = plan_of(self.settings, shape, b"secret"), Metrics()
        self.shards = [Shard(self.plan, index, self.metrics) for index in range(shape.shards)]
        self.merger = Merger(self.plan, ["in"], Memory(), self.metrics)
        self.offsets = Counter()
        self._inputs = [source_of("in", partition) for partition in range(partitions)]
        self._decoder = RecordDecoder(shape.metric, Mapping())

    def read(self, *events, partition=0, shards=None):
        """Route one partition's next records, and apply the blocks of `shards`, or of all."""
        source, first = self._inputs[partition], self.offsets[partition]
        self.offsets[partition] += len(events)
        stamps = np.array([event.get("at", 0) for event in events], np.int64)
        values = [orjson.dumps(event) for event in events]
        decoded, rejects = self._decoder.decode(values, [None] * len(events), stamps, NOW_MS * 1000)
        assert not rejects
        sources = np.full(len(events), source)
        edits = edits_of(self.plan, decoded, sources, first + decoded.rows, stamps)
        progress = Progress({source: self.offsets[partition]}, {source: int(stamps[-1])})
        last = Block(NOW_MS, rules_of(self.settings), self._inputs, progress=progress)
        held = []
        for index, block in route(self.plan, edits, last):
            assert len(pack(block)) == 1
            if shards is None or index in shards:
                self.shards[index].apply(through_codec(block, Block))
            else:
                held.append((self.shards[index], block))
        return held

    def live(self):
        """By id, the coordinates of each live point, laid flat."""
        live = {}
        for table in (shard.ledger.table for shard in self.shards):
            ids, points = table.ids(table.live_slots()), table.store.read(table.live_slots())
            live |= {id_: points.row(row).ravel().tolist() for row, id_ in enumerate(ids.texts())}
        return live

    def publish(self):
        summaries = [through_codec(shard.summarize(), Summary) for shard in self.shards]
        return self.merger.merge(summaries, NOW_MS * 1000)

    def snapshot(self):
        return orjson.loads(self.publish().snapshot)

    def counted(self, op, outcome):
        labels = {"op": op, "outcome": outcome}
        return self.metrics.registry.get_sample_value("shoal_events_total", labels) or 0

    def checkpoint(self, index=0):
        parts = checkpoint.dump(self.shards[index], checkpoint.Mark(0, 0, []))
        return [record for part in parts for record in pack(part)]

    def load(self, records, index=0):
        unpacker = Unpacker(checkpoint.Part)
        first, *parts = filter(None, map(unpacker.feed, records))
        loader = checkpoint.Loader(self.plan, index, self.metrics, first.head)
        for part in parts:
            loader.add(part)
        self.shards[index] = loader.shard

    def restart(self, **question):
        """Keep only what Kafka would."""
        self.plan = replace(self.plan, question=replace(self.plan.question, **question))
        for index in range(len(self.shards)):
            self.load(self.checkpoint(index), index)
        memory = through_codec(self.merger.memory, Memory)
        self.merger = Merger(self.plan, ["in"], memory, self.metrics)
