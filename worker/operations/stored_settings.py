"""Comparing a worker's settings with the stored ones, and storing those that may change."""

import secrets
import time
from dataclasses import replace

from worker import logs
from worker.config.settings import Settings
from worker.errors import ShoalError, UsageError
from worker.kafka.admin import Admin, TopicIds
from worker.kafka.clients import Clients
from worker.kafka.names import Partition
from worker.operations.setting_changes import changes, harms, without_harms
from worker.operations.stored_state import Report, read_shards
from worker.pipeline.config import DynamicConfig, StaticConfig, dynamic_config, stream_metric
from worker.storage.config_log import ConfigRecord, StateConfig, StoredConfig, append, read_config

_OLD_WORKERS_PATIENCE_S = 15  # Longer than the session of one that was killed.


def read_checked(clients: Clients, admin: Admin) -> StoredConfig:
    """The stored config. Topics that went missing must not be made anew as if nothing happened."""
    names = clients.names
    # Looked at first, because a worker that starts beside us writes its settings before the rest.
    topics = [*names.state, names.snapshots, names.forgets, names.settings]
    watermarks = admin.watermarks(admin.partitions(topics))
    stored = read_config(clients, admin)
    stored.require_usable()
    needed = [*(names.state if stored.inputs else ()), *([names.forgets] if stored.secret else ())]
    faults = [f"the topic {topic} is gone" for topic in needed if not admin.partitions([topic])]
    for (topic, _), (start, end) in watermarks.items():
        if topic in (names.settings, names.forgets) and start > 0:
            faults.append(f"{topic} has lost records")
        if topic != names.settings and end > 0 and not stored.secret:
            faults.append(f"{topic} has records, but {names.settings} has no settings for them")
    if faults:
        raise ShoalError(f"{faults[0]}, so state is missing: see docs/operations.md")
    return stored


def require_compatible(settings: Settings, stored: StoredConfig, inputs: TopicIds) -> None:
    """Raises UsageError, naming every setting that the stored state cannot follow."""
    stored.require_usable()
    if not stored.state:
        return
    kept = stored.state.static.by_setting()
    given = _static_config(settings, stored).by_setting()
    different = [setting for setting in kept if given[setting] != kept[setting]]
    faults = [f"{at} is {given[at]} here, but {kept[at]} in the stored state" for at in different]
    advice = "rebuild the state with `shoal reset`"
    if different == ["shards"]:
        advice = f"stop the workers and run `shoal reshard --shards {settings.shards}`"
    if faults:
        raise UsageError(f"{'; '.join(faults)}. Change it back, or {advice}")
    stored.require_inputs(inputs)


def given_config(settings: Settings, stored: StoredConfig) -> DynamicConfig:
    """`settings` as the next stored config. A topic that they leave out keeps what it has."""
    given = replace(dynamic_config(settings, stream_metric(settings)), version=stored.next_version)
    if given.worker and stored.last_dynamic and (kept := stored.last_dynamic.worker):
        topics = kept.topics | given.worker.topics
        return replace(given, worker=replace(given.worker, topics=topics))
    return given


def config_for_start(settings: Settings, stored: StoredConfig) -> tuple[DynamicConfig, str | None]:
    """What a worker with `settings` may store, and a warning that names what it may not.

    Raises UsageError where it is not safe to run on the stored value instead.
    """
    given = given_config(settings, stored)
    kept = stored.last_dynamic
    if not kept:
        return given, None
    if stored.state and kept.version == 1 and not stored.inputs:
        # No start has got to its end, and a broker's refusal may have asked for another deadline.
        kept = replace(kept, worker=None)
    static = _static_config(settings, stored)
    if not (harmful := harms(kept, given, static)):
        return given, None
    differences = "; ".join(
        f"{each.setting} is {each.new} here, but {each.old} in the stored state"
        for each in changes(kept, given)
        if each.setting in harmful
    )
    text = (
        f"{differences}. A start never drops points or reveals more: "
        "change it back, or store it with `shoal configure`"
    )
    if settings.confirm_window is not None:
        text += ", which replaces confirm-window"
    # A longer window would keep points that the user wants gone. After a reset the stored models
    # may not suit the metric. Formats 1 and 2 did not store all that a worker ran on.
    is_incomplete = kept.version == 0 or ("append" in harmful and not kept.worker)
    if "window" in harmful or not stored.state or is_incomplete:
        raise UsageError(text)
    return without_harms(kept, given, static), text


def create_if_missing(
    settings: Settings, clients: Clients, admin: Admin, stored: StoredConfig
) -> StoredConfig:
    forgets = Partition(clients.names.forgets)
    while not stored.state:
        stored.require_usable()
        dynamic, _ = config_for_start(settings, stored)
        static = _static_config(settings, stored)
        state = StateConfig(secrets.token_hex(8), static, dynamic, admin.ends([forgets])[forgets])
        append(clients, ConfigRecord(state))
        log_changes(stored.last_dynamic or dynamic, dynamic)
        stored = read_config(clients, admin)
    return stored


def store_at_start(settings: Settings, clients: Clients, admin: Admin) -> DynamicConfig:
    """Store the changes that a start may make, and return the newest stored config."""
    first = None
    while True:
        stored = read_config(clients, admin)
        require_compatible(settings, stored, admin.ids(settings.input_topics()))
        if not (kept := stored.dynamic):
            raise ShoalError("the state was reset while this worker started: start it again")
        first = first or kept
        wanted, _ = config_for_start(settings, stored)
        if replace(wanted, version=kept.version) == kept:
            log_changes(first, kept)
            return kept
        store(clients, admin, wanted, kept)


def store(clients: Clients, admin: Admin, wanted: DynamicConfig, kept: DynamicConfig) -> None:
    """Offer `wanted` as the config after `kept`. It does not count if another came first."""
    deadline = time.monotonic() + _OLD_WORKERS_PATIENCE_S
    # Workers of format 1 merge without the merge group, so two mergers could run at once.
    while kept.version == 0 and admin.workers():
        if read_config(clients, admin).last_dynamic != kept:
            return
        if time.monotonic() > deadline:
            raise ShoalError("workers of Shoal 0.1 still run: stop all of them to upgrade")
        time.sleep(1)
    append(clients, ConfigRecord(update=wanted))


def describe_changes(
    settings: Settings, clients: Clients, admin: Admin, stored: StoredConfig, report: Report
) -> list[str]:
    """A line for each stored setting that `settings` change, with the harm that it may do."""
    assert stored.last_dynamic
    given = given_config(settings, stored)
    effects = harms(stored.last_dynamic, given, _static_config(settings, stored))
    if "window" in effects and stored.inputs:
        expired = live = 0
        for shard in read_shards(clients, admin, stored, has_models=False, report=report):
            times_us = shard.store.table.times_us[shard.store.table.live_slots()]
            expired += int((times_us < (shard.store.clock_us or 0) - given.window_us).sum())
            live += len(times_us)
            del shard
        effects["window"] = (
            f"drops {expired:,} of {live:,} live points for good, and more as event time passes"
        )
    return [
        f"{setting}: {old} -> {new}" + (f". This {effects[setting]}." if setting in effects else "")
        for setting, old, new in changes(stored.last_dynamic, given)
    ]


def log_changes(old: DynamicConfig, new: DynamicConfig) -> None:
    for change in changes(old, new):
        logs.info("a stored setting changed", **change._asdict(), version=new.version)


def _static_config(settings: Settings, stored: StoredConfig) -> StaticConfig:
    seed = settings.seed
    if seed is None:
        seed = stored.state.static.seed if stored.state else secrets.randbits(63)
    secret = stored.secret or secrets.token_bytes(32)
    return StaticConfig(stream_metric(settings), settings.shards, seed, secret)
