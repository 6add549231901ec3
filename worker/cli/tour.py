"""The work of `shoal demo`: the real worker on an in-process broker, fed bundled earthquakes."""

import logging
import secrets
import threading
import time
from pathlib import Path
from typing import Any

import orjson

from worker import logs
from worker.cli.compiling import compile_on_all_cores
from worker.cli.files import open_events
from worker.cli.tables import print_snapshot
from worker.cli.terminal import stop_on_signals
from worker.config.settings import Settings
from worker.config.values import Length
from worker.errors import ShoalError
from worker.logs import say
from worker.metrics import Metrics
from worker.operations.mock_broker import InProcessBroker
from worker.operations.send import RemovalSender, Sender
from worker.operations.snapshots import ChangeFeed, SnapshotFeed, in_thread
from worker.pipeline.local import warm_up
from worker.probes import Health
from worker.runtime.worker import Worker

EARTHQUAKES = Path(__file__).with_name("data") / "earthquakes.csv"
_SETTINGS = Settings(
    topics=("earthquakes",),
    metric="geo",
    model_settings={"radius": Length(150_000, has_unit=True), "half_life": 60 * 86400},
    idle_clock=False,
    snapshot_interval=0.25,
)
_DESCRIPTION = (
    "The points are earthquakes of January and February 2025 (U.S. Geological Survey). "
    "Choose a representative, a blue dot, to forget one."
)
_DELETED_EVERY = 20
_ROWS = 8
_TIMEOUT_S = 120


def tour(settings: Settings, serve: bool) -> None:
    logs.log_to_stderr("text", logging.WARNING)
    broker = InProcessBroker(_SETTINGS)
    feed = SnapshotFeed()
    changes = ChangeFeed()
    sender = Sender(broker.settings, broker.clients, broker.admin)

    def forget(id_: str) -> None:
        secret = broker.deployment.state.static.secret
        RemovalSender(broker.clients, secret).forget(id_, "", secrets.token_hex(8))

    site = None
    if serve:
        from worker.web import Site, Source

        source = Source("demo", _DESCRIPTION, lambda: feed.snapshots, changes.of_group, forget)
        site = Site(source, settings)
    compile_on_all_cores(broker.deployment.state.static, broker.deployment.dynamic, say)
    warm_up(broker.deployment.state.static, broker.deployment.dynamic)
    worker = Worker(broker.settings, broker.deployment, broker.clients, broker.admin, Metrics())
    stop = stop_on_signals()
    with (
        feed.following(broker.clients, broker.admin, stop),
        in_thread(lambda: worker.run(stop, Health()), stop),
    ):
        _narrate(sender, feed, stop)
        if site and not stop.is_set():
            print(f"\nThe map is at {site.url} until you press Ctrl-C.", flush=True)
            with in_thread(lambda: changes.follow(broker.clients, broker.admin, stop), stop):
                site.serve(stop)


def _narrate(sender: Sender, feed: SnapshotFeed, stop: threading.Event) -> None:
    def delete(id_: str) -> None:
        sender.send(id_.encode(), orjson.dumps({"op": "delete", "id": id_}))

    ids: list[str] = []
    with open_events(str(EARTHQUAKES), _SETTINGS) as file:
        for events, _ in file:
            sender.send_events(events, file.metric, with_times=True)
            ids += events.ids.texts()
    deleted = ids[::_DELETED_EVERY]
    for id_ in deleted:
        delete(id_)
    sender.producer.flush()
    print(f"Sent {len(ids):,} earthquakes (U.S. Geological Survey) and {len(deleted)} deletes.\n")
    if not (before := _snapshot_after(len(ids) + len(deleted), feed, stop)):
        return
    print_snapshot(before, _ROWS)

    centre = max(before["kcenter"]["clusters"], key=lambda cluster: cluster["size"])["id"]
    print(f"\nNow a moderator deletes {centre}, the centre of the largest cluster.\n")
    delete(centre)
    sender.producer.flush()
    if not (after := _snapshot_after(len(ids) + len(deleted) + 1, feed, stop)):
        return
    print_snapshot({key: after[key] for key in after.keys() - {"denstream", "kmeans"}}, _ROWS)
    if centre in orjson.dumps(after).decode():
        raise ShoalError(f"{centre} is still in the snapshot")
    print(f"\n{centre} is gone. These are the representatives had it never been sent.", flush=True)


def _snapshot_after(records: int, feed: SnapshotFeed, stop: threading.Event) -> Any:
    """The first snapshot that reflects so many input records, or None after a signal."""
    deadline = time.monotonic() + _TIMEOUT_S
    while not stop.wait(0.05):
        snapshot = orjson.loads(feed.snapshots.last or b'{"offsets": {}}')
        if sum(sum(each.values()) for each in snapshot["offsets"].values()) >= records:
            return snapshot
        if time.monotonic() > deadline:
            raise ShoalError("the demo's worker published no snapshot")
    return None
