"""DenStream in the worker."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.labels import NO_LABEL
from algorithms.core.metric import Metric
from algorithms.core.table import PointTable
from algorithms.denstream import (
    Density,
    DenStreamAnswer,
    DenStreamShard,
    DenStreamState,
    label_members,
    predict_denstream,
)
from algorithms.denstream.changes import Change
from algorithms.denstream.linking import link_summaries
from algorithms.denstream.suppression import Publishable, suppress
from algorithms.model import Work
from worker.errors import UsageError, as_usage_error
from worker.models.denstream import DenStreamSettings
from worker.models.denstream.answer import (
    HotspotAnswer,
    HotspotState,
    HotspotSummary,
    follow_hotspots,
)
from worker.models.denstream.section import HOTSPOT_BYTES, section_of
from worker.models.member_model import MemberModel, joined_subjects
from worker.models.model import Answer, Json, MergeInput
from worker.models.vectors import VectorFormat, read_vectors
from worker.serialization import typed

_LEAST_HOTSPOTS = 1000


class DenStreamModel(MemberModel):
    summary_type = HotspotSummary
    state_type = HotspotState
    keeps_history = True

    @classmethod
    def check_settings(cls, settings: DenStreamSettings, metric: Metric) -> Json:
        if settings.radius is None or settings.half_life is None:
            raise UsageError(
                f"{'half-life' if settings.radius else 'radius'} is required for DenStream: "
                "`shoal suggest` proposes one, or leave denstream out of models"
            )
        if settings.radius.has_unit and not metric.is_geo:
            raise UsageError(f"radius takes no unit with the metric {metric.name}")
        with as_usage_error():
            density = Density(
                settings.radius.value,
                None if settings.half_life == math.inf else settings.half_life,
                Density.min_weight if settings.min_weight is None else settings.min_weight,
                settings.beta,
                Density.reach if settings.reach is None else settings.reach,
            )
        return vars(density) | settings.member_parameters()

    @cached_property
    def _density(self) -> Density:
        given = self.parameters.keys() - {"examples", "min_subjects"}
        return Density(**{key: self.parameters[key] for key in given})

    @property
    def half_life_us(self) -> int:
        return self._density.half_life_us

    def new_shard(self, table: PointTable) -> DenStreamShard:
        return DenStreamShard(table, self._density, self.shards)

    def apply(self, shard: DenStreamShard, journal: Array, clocks_us: Array) -> None:
        shard.follow(journal, clocks_us)

    def advance(self, shard: DenStreamShard, clock_us: int) -> None:
        shard.advance(clock_us)

    def dump(self, shard: DenStreamShard) -> DenStreamState:
        return shard.dump()

    def dump_points(self, shard: DenStreamShard, slots: Array) -> Array:
        return shard.memberships(slots)

    def load(self, shard: DenStreamShard, dumped: Any) -> None:
        shard.restore(typed(dumped, DenStreamState))

    def load_points(self, shard: DenStreamShard, slots: Array, dumped: Any) -> None:
        shard.adopt(slots, typed(dumped, np.ndarray))

    def summarize(
        self, shard: DenStreamShard, table: PointTable, subjects: Array
    ) -> HotspotSummary:
        summary = HotspotSummary(**vars(shard.summarize()))
        if not self.examples and self.min_subjects == 1:
            return summary
        slots = table.live_slots()
        members = slots, shard.parts(slots), summary.centers
        if self.examples:
            return replace(summary, examples=self.propose(table, *members))
        counted = self.count_subjects(table, subjects, *members, summary.clock_us)
        return replace(summary, subjects=counted)

    def merge(self, summaries: Sequence[HotspotSummary], last: MergeInput, work: Work) -> Answer:
        linked = link_summaries(summaries, self.metric, self._density, work)
        publishable = Publishable(linked.micro, linked.cluster_of_micro)
        if self.min_subjects > 1:
            subjects = joined_subjects([summary.subjects for summary in summaries])
            linked, publishable = suppress(linked, subjects, self.min_subjects)
        answer, state, changes = follow_hotspots(
            linked, publishable, self.metric, self._density, last
        )
        if self.examples:
            proposed = [summary.examples for summary in summaries]
            centers = np.array([hotspot.center for hotspot in answer.clusters])
            examples = self.choose(proposed, linked.parts.centers, linked.cluster_of_part, centers)
            answer = replace(answer, examples=examples)
        due_us = state.history.next_due_us if state.history else None
        return Answer(answer, state, state.next_label, changes, due_us)

    @classmethod
    def last_changes(cls, state: HotspotState | None) -> Sequence[Json]:
        tracks = state.history.tracks if state and state.history else {}
        return [Change("ended", at, [], each.weight, True)._asdict() for at, each in tracks.items()]

    def section(self, answer: HotspotAnswer, vectors: VectorFormat, most_bytes: int) -> Json:
        return section_of(answer, self._density, vectors, most_bytes)

    def needed_bytes(self, vectors: VectorFormat) -> int:
        return _LEAST_HOTSPOTS * HOTSPOT_BYTES

    @classmethod
    def predict(cls, section: Json, metric: Metric, points: Ragged) -> tuple[Array, Array]:
        # A hotspot whose micro-clusters were left out is matched by its own centre.
        targets = [
            target | {"label": hotspot["label"]}
            for hotspot in section["clusters"]
            for target in hotspot["micro_clusters"] or [hotspot]
        ]
        if not targets:
            return np.full(points.size, NO_LABEL), np.full(points.size, None)
        # Short of room, the lightest hotspots have no centre. If none has one, reading raises.
        targets = [target for target in targets if "center" in target] or targets
        centers, labels = read_vectors(targets, metric), [each["label"] for each in targets]
        return predict_denstream(centers, np.array(labels), metric, section["radius"], points)

    def membership(self, shard: DenStreamShard, slots: Array) -> Any:
        return shard.micro_clusters_of(slots)

    def label(self, answer: DenStreamAnswer, shard: int, membership: Any, points: Ragged) -> Array:
        return label_members(answer, self.metric, self._density, shard, membership)


MODEL = DenStreamModel
