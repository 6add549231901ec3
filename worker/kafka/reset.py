"""Dropping the stored state, but not the forgets."""

import orjson

from algorithms.denstream import DenStreamLabels
from algorithms.kmeans import KMeansLabels
from worker.errors import ShoalError, UsageError
from worker.kafka.admin import Admin
from worker.kafka.charter import Amendment, amend, read_stored
from worker.kafka.clients import Clients
from worker.kafka.resume import newest_memory
from worker.kafka.watching import newest_snapshot
from worker.pipeline.merge import Memory


def require_stopped(clients: Clients, admin: Admin) -> None:
    names = clients.names
    if workers := admin.workers():
        raise ShoalError(
            f"{workers} worker(s) of {names.prefix} still run, or died moments ago: stop them first"
        )


def reset(clients: Clients, admin: Admin) -> None:
    """Safe to run again after a crash. Until it has finished, no worker starts."""
    names = clients.names
    require_stopped(clients, admin)
    stored = read_stored(clients, admin)
    if not stored.secret:
        raise UsageError(f"nothing is stored under the name {names.prefix}, so nothing was reset")
    if not stored.is_resetting:
        amend(clients, Amendment(reset_from=_counters(clients, admin, stored.first_memory)))
    for group in names.groups:
        admin.delete_group(group)
    for topic in names.state:
        admin.delete(topic)
    # Others read this topic, so it is emptied rather than deleted.
    if ends := admin.ends(admin.places([names.snapshots])):
        admin.trim(ends)
    amend(clients, Amendment(is_reset_done=True))


def _counters(clients: Clients, admin: Admin, first: Memory) -> Memory:
    """A memory that holds only what must never go back: the sequence and the unused labels."""
    try:
        last = newest_memory(clients, admin) if admin.places([clients.names.merges]) else None
    except ShoalError:
        last = None  # Damaged state is one reason to reset.
    if last is None:
        newest = newest_snapshot(clients, admin)
        sequence = orjson.loads(newest.value)["sequence"] if newest and newest.value else 0
        last = Memory(max(sequence, first.sequence), {}, first.denstream, first.kmeans)
    return Memory(
        sequence=last.sequence,
        denstream=DenStreamLabels(next_label=last.denstream.next_label),
        kmeans=KMeansLabels(next_label=last.kmeans.next_label),
    )
