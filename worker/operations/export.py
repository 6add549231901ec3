"""The work of `shoal export`: the live points in the stored state, with their labels."""

import pickle
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array, Ragged
from worker.errors import ShoalError, UsageError
from worker.files.export import ExportBatch
from worker.kafka.admin import Admin
from worker.kafka.clients import Clients
from worker.metrics import Metrics
from worker.models.presentation import hotspot_model
from worker.operations.stored_state import Report, read_shards, report_unowned
from worker.pipeline.blocks import Block, subject_hashes
from worker.pipeline.merge import Merger
from worker.pipeline.shard import Shard
from worker.pipeline.snapshot import SnapshotFormat
from worker.pipeline.solver import live_points
from worker.pipeline.summary import Summarizer
from worker.storage.config_log import StoredConfig
from worker.storage.log import read_merger_state

_READING_SHARE = 0.7  # The share of the progress bar that reading the shards takes.


class ExportFilter(NamedTuple):
    """Which points to export. A point must match all that is given."""

    id: str | None = None
    subject: str | None = None
    group: str | None = None
    hotspot: int | None = None


def export_points(
    clients: Clients, admin: Admin, stored: StoredConfig, only: ExportFilter, report: Report
) -> Iterator[ExportBatch]:
    """The live points that match `only`, in batches, with their label in each model.

    Labels need the summaries of all shards, and only one shard is in memory at a time. So the
    points wait in a temporary file, which has no name and ends with the process.
    """
    config, dynamic = stored.require_state(clients.names.prefix)
    if only.hotspot is not None and hotspot_model() not in dynamic.models:
        raise UsageError(f"--hotspot needs the model {hotspot_model()}, which is off")
    state = read_merger_state(clients, admin) or stored.first_merger_state
    merger = Merger(config.static, [], state, SnapshotFormat("none", 1 << 60), Metrics())
    unowned = 0
    with tempfile.TemporaryFile() as spill:
        shards = read_shards(clients, admin, stored, True, lambda at: report(at * _READING_SHARE))
        for shard in shards:
            if shard.config.version > dynamic.version:
                raise ShoalError("a worker changed the settings during the export: run it again")
            unowned += shard.store.subjects.unowned
            # New settings may not have reached it yet.
            shard.apply(Block(0, dynamic), shard.metadata.log_time_ms)
            shard.finish_rebuild()
            merger.add(shard.index, replace(Summarizer(shard).summarize(), assignments=[]))
            for points in live_points(shard, _matching_slots(shard, only)):
                pickle.dump(points, spill)
            del shard
        if only.subject is not None:
            report_unowned(unowned, spill.tell() > 0, "exported")
        solutions = merger.merge(time.time_ns() // 1000).solutions
        size = spill.tell()
        spill.seek(0)
        while spill.tell() < size:
            points = pickle.load(spill)
            labels = points.labels(solutions)
            batch = ExportBatch(points.group, points.ids, points.points, points.times_us, labels)
            if only.hotspot is not None:
                batch = batch.take(np.flatnonzero(labels[hotspot_model()] == only.hotspot))
            yield batch
            report(_READING_SHARE + (1 - _READING_SHARE) * spill.tell() / size)


def _matching_slots(shard: Shard, only: ExportFilter) -> Array:
    store = shard.store
    slots = store.table.live_slots()
    if only.id is not None:
        slots = slots[slots == store.table.slots(Ragged.of_texts([only.id]))[0]]
    if only.subject is not None:
        (subject,) = subject_hashes(shard.static.secret, Ragged.of_texts([only.subject]))
        slots = slots[store.subjects.hashes[slots] == subject]
    if only.group is not None:
        slots = shard.groups.slots_in(only.group, slots)
    return slots
