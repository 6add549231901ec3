"""DenStream's merge in the worker, which also follows hotspots over time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from algorithms.core.disclosure import PartSubjects
from algorithms.core.examples import PartExamples
from algorithms.core.metric import Metric
from algorithms.denstream import Density, DenStreamAnswer, DenStreamLabels, DenStreamSummary
from algorithms.denstream.changes import ChangeTracker, History
from algorithms.denstream.labels import label_clusters, remember_labels
from algorithms.denstream.linking import Linked
from algorithms.denstream.merge import hotspots_of
from algorithms.denstream.prediction import match_distance
from algorithms.denstream.suppression import Publishable
from worker.models.model import Json, MergeInput


@dataclass(frozen=True, kw_only=True)
class HotspotSummary(DenStreamSummary):
    examples: PartExamples | None = None
    subjects: PartSubjects | None = None


@dataclass(frozen=True, kw_only=True)
class HotspotState(DenStreamLabels):
    history: History | None = None  # None before the first merge, and in format 1.


@dataclass(frozen=True, kw_only=True)
class HotspotAnswer(DenStreamAnswer):
    """The lists have an entry for each of the `clusters`."""

    first_seen_us: list[int | None]  # None while the stream has no clock.
    growth: list[float]
    examples: Sequence[list[str]] = ()


def follow_hotspots(
    linked: Linked, publishable: Publishable, metric: Metric, density: Density, last: MergeInput
) -> tuple[HotspotAnswer, HotspotState, list[Json]]:
    state = replace(last.state or HotspotState(), next_label=last.next_label)
    distance, held = match_distance(metric, density), state.history.held if state.history else []
    labelling = label_clusters(linked, state, distance, last.is_outdated, held)
    micro, clusters, is_listed = publishable
    hotspots = hotspots_of(micro, clusters, labelling.labels, metric, is_listed)

    # A state that was stored without its settings still tells of another radius.
    is_rebuilt = last.state is not None and (last.is_rebuilt or distance != state.match_distance)
    tracker = ChangeTracker(density, state.history, last.clock_us or 0, last.now_us)
    weights = {hotspot.label: hotspot.weight for hotspot in hotspots}
    history, changes = tracker.follow(weights, labelling.overlaps, is_rebuilt)

    memory = remember_labels(linked, labelling, distance, history.held)
    tracks = [history.tracks[label] for label in weights]
    answer = HotspotAnswer(
        **vars(DenStreamAnswer.of(linked, hotspots, memory)),
        first_seen_us=[None if last.clock_us is None else at.first_seen_us for at in tracks],
        growth=list(map(tracker.growth, tracks)),
    )
    state = HotspotState(**vars(memory), history=history)
    return answer, state, [change._asdict() for change in changes]
