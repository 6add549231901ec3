"""Opening formats 1 and 2, which Shoal 0.1 and 0.2 wrote. Only the codec imports this.

A value is upgraded from each format to the next. Fields that have a default need no step here.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
import numpy as np

from algorithms.core.arrays import Ragged
from worker.pipeline.blocks import NEW
from worker.serialization import decode_array, encode, encode_array, typed

Value = TypeVar("Value")
Fields = dict[str, Any]


def decode(payload: Any, format: int, kind: type[Value]) -> Value | None:
    """None for a summary of format 1. Its shard sends a new one once it is restored."""
    name = kind.__name__
    if format == 1 and name == "Summary":
        return None
    try:
        fields = msgspec.msgpack.decode(payload)
        if format == 1:
            fields = _FROM_FORMAT_1[name](fields)
        _upgrade_format_2(name, fields)
        return typed(fields, kind)
    except (KeyError, TypeError):
        raise msgspec.DecodeError from None


def _upgrade_format_2(name: str, fields: Fields) -> None:
    """Give the fields of format 2 the columns and the names that format 3 has."""
    if name == "Block" and (edits := fields["edits"]):
        new = np.full(len(decode_array(None, edits["ops"])), NEW, np.uint8)
        edits |= {"stream_times_us": edits["times_us"], "fates": encode_array(new)}
    elif name == "CheckpointPart" and (header := fields.get("header")):
        metadata = header["metadata"]
        _rename([metadata, *metadata.get("assignments", ())], "version", "epoch")
        _rename(header["models"].values(), "generation", "build_epoch")
    elif name == "CheckpointPart" and (points := fields.get("points")):
        points["was_live"] = encode_array(
            np.zeros_like(decode_array(None, points["sources"]), bool)
        )
    elif name == "Summary":
        _rename(fields["assignments"], "version", "epoch")
        _rename(fields["groups"].values(), "generation", "build_epoch")
    elif name == "MergerState":
        _rename(filter(None, fields["groups"].values()), "generations", "build_epochs")
    elif name == "ConfigRecord" and fields.get("reset_from"):
        _upgrade_format_2("MergerState", fields["reset_from"])


def _rename(records: Iterable[Fields], old: str, new: str) -> None:
    for record in records:
        record[new] = record.pop(old)


def _config(shape: Fields | None = None) -> Fields:
    """Version 0. Format 1 stored no k, so the first new worker adds the other models."""
    window_us, density = (shape["window_us"], shape["density"]) if shape else (None, None)
    models = {"denstream": density} if density else {}
    return {"version": 0, "window_us": window_us or 0, "models": models}


def _block(block: Fields) -> Fields:
    edits = block["edits"]
    return block["progress"] | {
        "sent_ms": block["sent_ms"],
        "config": _config() | block["rules"],
        "edits": edits and _rows(edits),
        "sources": block["inputs"],
        "replied": block["settled"],
    }


def _checkpoint_part(part: Fields) -> Fields:
    upgraded = {"number": part["number"], "tombstones": part["bars"], "is_last": part["is_last"]}
    if head := part["head"]:
        standing = head["standing"]
        mark = head["mark"]
        upgraded["header"] = {
            "position": mark | {"offset": mark["position"]},
            "metadata": {
                "config": _config(),
                "version": standing["edition"],
                "input": standing["reading"],
                "pending": standing["notes"] and _rows(standing["notes"]),
            },
            "clock_us": head["clock_us"],
            "watermark_ms": head["horizon_ms"],
            "models": {"": {"generation": 0, "models": {"denstream": head["denstream"]}}},
        }
    if points := part["points"]:
        upgraded["points"] = _rows(points)
        upgraded["models"] = {"": {"denstream": part["memberships"]}}
    return upgraded


def _rows(columns: Fields) -> Fields:
    """Edits, points or pending replies, with the columns that format 1 lacks."""
    count = len(decode_array(None, columns["sources"]))
    unknown = encode_array(np.full(count, -1))
    no_groups = list(map(encode_array, Ragged.of_texts([""] * count)))
    added = {"offsets": unknown, "unowned": unknown, "groups": no_groups}
    return added | columns | {"timestamps_ms": columns.get("stamps_ms")}


def _merger_state(memory: Fields) -> Fields:
    models = {name: memory[name] for name in ("denstream", "kmeans")}
    return {
        "sequence": memory["sequence"],
        "offsets": memory["offsets"],
        "next_labels": {name: labels["next_label"] for name, labels in models.items()},
        "groups": {"": {"generations": [], "models": encode(models)}},
    }


def _config_record(amendment: Fields) -> Fields:
    if charter := amendment["proposal"]:
        static = charter["shape"] | {"secret": charter["secret"]}
        first_config = _config(charter["shape"])
        return {"create": charter | {"static": static, "first_config": first_config}}
    memory = amendment["reset_from"]
    return amendment | {"reset_from": memory and _merger_state(memory)}


_FROM_FORMAT_1: dict[str, Callable[[Fields], Fields]] = {
    "Block": _block,
    "CheckpointPart": _checkpoint_part,
    "MergerState": _merger_state,
    "ConfigRecord": _config_record,
    "Forgets": dict,
}
