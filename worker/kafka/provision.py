"""Making the cluster ready for a worker, and refusing to start where promises could not be kept."""

import secrets
from dataclasses import dataclass

from algorithms.arrays import Array
from worker.errors import ShoalError, UsageError
from worker.kafka import charter, topics
from worker.kafka.admin import Admin
from worker.kafka.clients import Clients
from worker.kafka.forgets import read_forgets
from worker.kafka.names import Names
from worker.kafka.timing import Timing
from worker.pipeline.merge import Memory
from worker.pipeline.plan import Plan, Shape, plan_of, question_of, shape_of, stream_metric
from worker.pipeline.room import record_bytes
from worker.settings import Settings


@dataclass(frozen=True)
class Footing:
    """All that a worker has agreed with the cluster."""

    plan: Plan
    timing: Timing
    token: str | None  # Of the stored charter. The demo has none.
    first_memory: Memory
    inherited_forgets: Array


def checked_snapshot_bytes(settings: Settings) -> int:
    """Check all that needs no broker, and return the size that snapshots may reach."""
    inputs = settings.input_topics()
    if own := set(inputs) & set(Names(settings.name).topics):
        raise UsageError(f"topics: {min(own)} is one of Shoal's own topics")
    for topic in inputs:
        settings.mapping(topic)
    metric = stream_metric(settings)
    shape_of(settings, metric, seed=0)
    return record_bytes(metric, question_of(settings, metric))


def wanted_shape(settings: Settings, stored: charter.Stored) -> Shape:
    seed = settings.seed
    if seed is None:
        seed = stored.charter.shape.seed if stored.charter else secrets.randbits(63)
    return shape_of(settings, stream_metric(settings), seed)


def provision(settings: Settings, clients: Clients, admin: Admin) -> Footing:
    names, snapshot_bytes = clients.names, checked_snapshot_bytes(settings)
    brokers = admin.brokers()
    copies = settings.replication or min(3, len(brokers))
    check_s = topics.retention_check_s(admin, brokers)
    topics.require_kept(topics.timing_of(settings, check_s, {}))

    stored, inputs = read_whole(clients, admin), admin.ids(settings.input_topics())
    for topic, layout in topics.lasting_layouts(names).items():
        topics.set_up(admin, topic, layout, copies)
    if not (stored.charter or stored.is_resetting):
        stored = charter.propose(clients, admin, wanted_shape(settings, stored), stored)
    charter.require_agreement(stored, wanted_shape(settings, stored), inputs)
    assert stored.charter, "only a reset leaves none, and that was refused"

    layouts = topics.erasable_layouts(names, settings.erase_within, settings.shards, snapshot_bytes)
    configs = {topic: topics.set_up(admin, topic, each, copies) for topic, each in layouts.items()}
    timing = topics.timing_of(settings, check_s, configs)
    topics.require_kept(timing)
    charter.record_inputs(clients, stored, inputs)

    hashes = read_forgets(clients, admin, stored.charter.inherited_forgets)
    plan = plan_of(settings, stored.charter.shape, stored.charter.secret)
    return Footing(plan, timing, stored.charter.token, stored.first_memory, hashes)


def read_whole(clients: Clients, admin: Admin) -> charter.Stored:
    """The stored settings. What went missing must not be made anew as if nothing had happened."""
    names = clients.names
    # Looked at first, because a worker that starts beside us writes its settings before the rest.
    spans = admin.spans(
        admin.places([*names.state, names.snapshots, names.forgets, names.settings])
    )
    stored = charter.read_stored(clients, admin)
    needed = [*(names.state if stored.inputs else ()), *([names.forgets] if stored.secret else ())]
    faults = [f"the topic {topic} is gone" for topic in needed if not admin.places([topic])]
    for (topic, _), span in spans.items():
        if topic in (names.settings, names.forgets) and span.start > 0:
            faults.append(f"{topic} has lost records")
        if topic != names.settings and span.end > 0 and not stored.secret:
            faults.append(f"{topic} has records, but {names.settings} has no settings for them")
    if faults:
        raise ShoalError(f"{faults[0]}, so state is missing: see docs/operations.md")
    return stored
