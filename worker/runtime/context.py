"""What the tasks of one worker share."""

from dataclasses import dataclass, field
from typing import Protocol

from algorithms.core.arrays import Array
from worker.config.settings import Settings
from worker.kafka.admin import Admin
from worker.kafka.names import KafkaNames
from worker.kafka.transactions import ByteBudget
from worker.metrics import Metrics
from worker.pipeline.config import DynamicConfig
from worker.pipeline.merge import MergerState
from worker.runtime.offset_monitor import OffsetMonitor
from worker.runtime.trimmer import LogTrimmer
from worker.storage.config_log import StateConfig
from worker.storage.deadline import ErasureSchedule


class Clock(Protocol):
    """The brokers' clock, or a test's own."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


@dataclass(frozen=True)
class Deployment:
    """What provisioning has found on the cluster, or has stored there."""

    state: StateConfig
    dynamic: DynamicConfig
    schedule: ErasureSchedule
    snapshot_bytes: int  # The most that a snapshot may have.
    first_merger_state: MergerState
    inherited_forgets: Array


@dataclass(frozen=True)
class Context:
    settings: Settings
    deployment: Deployment
    names: KafkaNames
    admin: Admin
    trimmer: LogTrimmer
    monitor: OffsetMonitor
    metrics: Metrics
    clock: Clock
    budget: ByteBudget = field(default_factory=ByteBudget)
