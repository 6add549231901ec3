"""The work of `shoal cluster`."""

import math
import secrets
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.labels import NO_LABEL
from worker.cli.compiling import compile_on_all_cores
from worker.cli.files import FilePass, open_events
from worker.cli.terminal import progress_bar
from worker.config.settings import Settings
from worker.config.values import spell_length
from worker.events import Events
from worker.files.export import write_labels
from worker.logs import say
from worker.pipeline.config import StaticConfig, dynamic_config, model_names
from worker.pipeline.local import LocalPipeline
from worker.pipeline.solver import Solution, live_points
from worker.tuning.sample import Sample
from worker.tuning.suggest import with_suggested_density

_MAX_PLOTTED = 50_000


def cluster_file(path: str, settings: Settings) -> tuple[LocalPipeline, int]:
    """Feed a file to a new pipeline, and return it with the exit status."""
    seed = settings.seed or 0
    given = settings.model_settings
    settings = replace(
        settings, model_settings=given | {"half_life": given["half_life"] or math.inf}
    )
    with open_events(path, settings) as file:
        rows = FilePass(file, "clustering")
        batches: Iterable[Events] = rows
        if given["radius"] is None and "denstream" in model_names(settings, file.metric):
            sample = Sample(file.metric, seed, settings.window)
            if path != "-" and Path(path).is_file():
                with open_events(path, settings) as again, progress_bar("sampling") as show:
                    for events, _ in again:
                        sample.add_all([events])
                        show(again.progress())
            else:
                batches = list(rows)  # A pipe can be read only once.
                sample.add_all(batches)
            settings = with_suggested_density(sample, settings)
            found = settings.model_settings
            radius = (spell_length if file.metric.is_geo else str)(found["radius"].value)
            rest = f"--min-weight {found['min_weight']:g} --reach {found['reach']:g}"
            say(f"DenStream, as suggested: --radius {radius} {rest}")
            if settings.group_settings:
                say("large groups have settings of their own, which `shoal suggest` prints")
        static = StaticConfig(file.metric, settings.shards, seed, secrets.token_bytes(32))
        dynamic = dynamic_config(settings, file.metric)
        compile_on_all_cores(static, dynamic, say)
        pipeline = LocalPipeline(static, dynamic, settings.vectors)
        for events in batches:
            for refusal in pipeline.feed(events):
                rows.reject(refusal.offset, refusal.cause)
    if (replaced := pipeline.count("insert", "replaced")) and not settings.mapping().append:
        did = "row replaced an earlier one" if replaced == 1 else "rows replaced earlier ones"
        say(f"{replaced:,} {did} with the same id")
    for op in ("delete", "forget"):
        if absent := pipeline.count(op, "absent"):
            say(f"{absent:,} {op}(s) matched no live point: ids and subjects must match exactly")
    return pipeline, rows.exit_status()


def save_labels(
    path: Path, pipeline: LocalPipeline, solutions: dict[str, Solution], with_groups: bool
) -> None:
    ids: list[str] = []
    models = next(iter(solutions.values())).models
    columns: dict[str, Any] = {name: [] for name in (*(["group"] if with_groups else []), *models)}
    for shard in pipeline.shards:
        for part in live_points(shard, shard.store.table.live_slots()):
            ids += part.ids.texts()
            if with_groups:
                columns["group"] += [part.group] * part.ids.size
            for model, labels in part.labels(solutions).items():
                columns[model] += labels.tolist()
    # Numbered rows come out in their order.
    order = sorted(range(len(ids)), key=lambda row: (len(ids[row]), ids[row]))
    in_order = {name: [column[row] for row in order] for name, column in columns.items()}
    write_labels(path, [ids[row] for row in order], dict(in_order))


def points_to_plot(
    pipeline: LocalPipeline, solutions: dict[str, Solution], group: str
) -> tuple[Ragged, Array]:
    """An even sample of a group's live points, and their clusters in the first model."""
    points = []
    labels = []
    for shard in pipeline.shards:
        table = shard.store.table
        slots = shard.store.table.live_slots()
        slots = shard.groups.slots_in(group, slots)
        slots = slots[np.argsort(table.ranks[slots])[: _MAX_PLOTTED // len(pipeline.shards)]]
        points.append(table.store.read(slots))
        for part in live_points(shard, slots):
            labels += next(iter(part.labels(solutions).values())).tolist()
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    numbers |= {NO_LABEL: NO_LABEL, None: NO_LABEL}
    return Ragged.joined(points), np.array([numbers[label] for label in labels], np.int64)
