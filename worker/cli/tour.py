"""The work of `shoal demo`: the real worker on an in-process broker, fed bundled earthquakes."""

import logging
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import orjson

from worker import logs
from worker.cli.compiling import announce_compiling
from worker.cli.files import open_events
from worker.cli.signals import stop_on_signals
from worker.cli.tables import print_snapshot
from worker.errors import ShoalError
from worker.kafka.inprocess import InProcessBroker
from worker.kafka.sending import Sender, forget_record
from worker.kafka.watching import SnapshotFeed
from worker.kafka.worker import Worker
from worker.logs import say
from worker.metrics import Metrics
from worker.pipeline.rehearsal import rehearse
from worker.probes import Health
from worker.settings import Settings
from worker.values import Length

EARTHQUAKES = Path(__file__).with_name("data") / "earthquakes.csv"
_SETTINGS = Settings(
    topics=("earthquakes",),
    metric="geo",
    radius=Length(150_000, has_unit=True),
    half_life=60 * 86400,
    snapshot_interval=0.25,
)
_DELETED_EVERY = 20
_ROWS = 8
_PATIENCE_S = 120


def tour(settings: Settings, serve: bool) -> None:
    logs.log_to_stderr("text", logging.WARNING)
    broker, feed = InProcessBroker(_SETTINGS), SnapshotFeed()
    sender = Sender(broker.settings, broker.clients, broker.admin)

    def forget(id_: str) -> None:
        sender.send(None, forget_record(id_, None, secrets.token_hex(8)))
        sender.flush()

    site = None
    if serve:
        from worker.web import Site

        site = Site(lambda: feed.newest, settings.listen, settings.token, forget)
    announce_compiling(say)
    rehearse(broker.footing.plan)
    worker = Worker(broker.settings, broker.footing, broker.clients, broker.admin, Metrics())
    stop = stop_on_signals()
    with ThreadPoolExecutor() as pool, feed.following(broker.clients, broker.admin, stop):
        running = pool.submit(worker.run, stop, Health())
        running.add_done_callback(lambda _: stop.set())
        _narrate(sender, feed, stop)
        if site and not stop.is_set():
            print(f"\nThe map is at {site.url} until you press Ctrl-C.", flush=True)
            site.serve(stop)
    running.result()


def _narrate(sender: Sender, feed: SnapshotFeed, stop: threading.Event) -> None:
    def delete(id_: str) -> None:
        sender.send(id_.encode(), orjson.dumps({"op": "delete", "id": id_}))

    ids: list[str] = []
    with open_events(str(EARTHQUAKES), _SETTINGS, {}) as file:
        for events, _ in file:
            sender.send_events(events, file.metric, with_times=True)
            ids += events.ids.texts()
    deleted = ids[::_DELETED_EVERY]
    for id_ in deleted:
        delete(id_)
    sender.flush()
    print(f"Sent {len(ids):,} earthquakes (U.S. Geological Survey) and {len(deleted)} deletes.\n")
    if not (before := _snapshot_after(len(ids) + len(deleted), feed, stop)):
        return
    print_snapshot(before, _ROWS)

    centre = max(before["kcenter"]["clusters"], key=lambda cluster: cluster["size"])["id"]
    print(f"\nNow a moderator deletes {centre}, the centre of the largest cluster.\n")
    delete(centre)
    sender.flush()
    if not (after := _snapshot_after(len(ids) + len(deleted) + 1, feed, stop)):
        return
    print_snapshot({key: after[key] for key in after.keys() - {"denstream", "kmeans"}}, _ROWS)
    if centre in orjson.dumps(after).decode():
        raise ShoalError(f"{centre} is still in the snapshot")
    print(f"\n{centre} is gone. These are the representatives had it never been sent.", flush=True)


def _snapshot_after(records: int, feed: SnapshotFeed, stop: threading.Event) -> Any:
    """The first snapshot that reflects so many input records, or None after a signal."""
    deadline = time.monotonic() + _PATIENCE_S
    while not stop.wait(0.05):
        snapshot = orjson.loads(feed.newest or b'{"offsets": {}}')
        if sum(sum(each.values()) for each in snapshot["offsets"].values()) >= records:
            return snapshot
        if time.monotonic() > deadline:
            raise ShoalError("the demo's worker published no snapshot")
    return None
