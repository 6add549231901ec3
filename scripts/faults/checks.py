"""What must hold after a fault run. These know nothing of the faults."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from scripts.faults.traffic import Traffic, spot_of
from scripts.fleet import Snapshot, centres


class Record(NamedTuple):
    traffic: Traffic
    snapshots: list[Snapshot]  # In the order of their topic.
    receipts: list[dict[str, Any]]
    rejects: list[dict[str, Any]]
    clean: Snapshot  # Of another Shoal that read the same input with no faults.


def violations(record: Record) -> Iterator[str]:
    yield from _of_last_snapshot(record.snapshots[-1], record.clean, record.traffic)
    for earlier, later in pairwise(record.snapshots):
        if later["sequence"] <= earlier["sequence"]:
            yield f"sequence went from {earlier['sequence']} to {later['sequence']}"
    yield from _of_receipts(record)
    if record.rejects:
        yield f"{len(record.rejects)} valid records were rejected"


def _of_last_snapshot(last: Snapshot, clean: Snapshot, traffic: Traffic) -> Iterator[str]:
    if last["kcenter"] != clean["kcenter"]:
        yield "the kcenter section differs from the clean run's"
    if last["points"] != len(traffic.live):
        yield f"{last['points']} points are live, not {len(traffic.live)}"
    for model, amount in [("kcenter", "size"), ("denstream", "weight"), ("kmeans", "size")]:
        by_spot: Counter[int] = Counter()
        for cluster in last[model]["clusters"]:
            by_spot[spot_of(cluster["center"])] += round(cluster[amount])
        if by_spot != traffic.points_by_spot():
            yield f"{model} has lost a point, or counted one twice"


def _of_receipts(record: Record) -> Iterator[str]:
    removed_by = record.traffic.removed_by
    if sorted(receipt["request"] for receipt in record.receipts) != sorted(removed_by):
        yield "a receipt is missing, or came twice"
    last_seen = {
        id_: snapshot["sequence"]
        for snapshot in record.snapshots
        for id_ in (*snapshot["kcenter"]["witnesses"], *centres(snapshot))
    }
    for receipt in record.receipts:
        if any(
            last_seen.get(id_, 0) >= receipt["sequence"] for id_ in removed_by[receipt["request"]]
        ):
            yield f"a snapshot after the receipt for {receipt['request']} holds what it removed"
