"""The work of `shoal cluster`."""

import math
import secrets
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from algorithms.arrays import Array, Ragged
from worker.cli.files import Reading, open_events
from worker.events import Events
from worker.formats.labels import write_labels
from worker.logs import say
from worker.metrics import Metrics
from worker.pipeline.advice import completed
from worker.pipeline.local import LocalPipeline
from worker.pipeline.plan import plan_of, question_of, shape_of
from worker.pipeline.route import rules_of
from worker.pipeline.sample import Sample
from worker.settings import Settings
from worker.values import spell_length

_MOST_PLOTTED = 50_000


def cluster_file(
    path: str, settings: Settings, file_flags: dict[str, Any]
) -> tuple[LocalPipeline, int]:
    """Feed a file to a new pipeline, and return it with the exit status."""
    seed = settings.seed or 0
    settings = replace(settings, half_life=settings.half_life or math.inf)
    with open_events(path, settings, file_flags) as file:
        say(file.description)
        reading = Reading(file, "clustering")
        batches: Iterable[Events] = reading
        if settings.radius is None and "denstream" in question_of(settings, file.metric).models:
            sample = Sample(file.metric, seed)
            if Path(path).is_file():
                with open_events(path, settings, file_flags) as first_pass:
                    sample.add_all(Reading(first_pass, "sampling", quiet=True))
            else:
                batches = list(reading)  # A pipe can be read only once.
                sample.add_all(batches)
            settings = completed(sample, settings)
            assert settings.radius
            radius = (spell_length if file.metric.is_geo else str)(settings.radius.value)
            rest = f"--min-weight {settings.min_weight:g} --reach {settings.reach:g}"
            say(f"DenStream, as suggested: --radius {radius} {rest}")
        plan = plan_of(settings, shape_of(settings, file.metric, seed), secrets.token_bytes(32))
        pipeline = LocalPipeline(plan, rules_of(settings), Metrics())
        for events in batches:
            for refusal in pipeline.feed(events):
                reading.reject_after_all(refusal.offset, refusal.cause)
    return pipeline, reading.exit_status()


def save_labels(path: Path, pipeline: LocalPipeline, snapshot: dict[str, Any]) -> None:
    ids: list[str] = []
    parts = []
    for shard in pipeline.shards:
        slots = shard.ledger.table.live_slots()
        ids += shard.ledger.table.ids(slots).texts()
        parts.append(pipeline.clusters(shard, slots))
    # Numbered rows come out in their order.
    order = sorted(range(len(ids)), key=lambda row: (len(ids[row]), ids[row]))
    columns: dict[str, Any] = {
        model: np.concatenate([part[model] for part in parts])[order].tolist() for model in parts[0]
    }
    if "kcenter" in columns:
        centres = [cluster["id"] for cluster in snapshot["kcenter"]["clusters"]]
        columns["kcenter"] = [centres[place] for place in columns["kcenter"]]
    write_labels(path, [ids[row] for row in order], columns)


def points_to_plot(pipeline: LocalPipeline) -> tuple[Ragged, Array]:
    """An even sample of the live points, and their clusters in the first model."""
    points, groups = [], []
    for shard in pipeline.shards:
        table = shard.ledger.table
        slots = table.live_slots()
        slots = slots[np.argsort(table.ranks[slots])[: _MOST_PLOTTED // len(pipeline.shards)]]
        points.append(table.store.read(slots))
        groups.append(next(iter(pipeline.clusters(shard, slots).values())))
    return Ragged.joined(points), np.concatenate(groups)
