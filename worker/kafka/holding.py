"""What a worker holds of one shard."""

from dataclasses import dataclass

from worker.kafka.erasure import Unerased
from worker.pipeline.shard import Shard


@dataclass
class Holding:
    """A shard's state and its place in the log. It stays good while another worker owns it."""

    shard: Shard
    unerased: Unerased
    position: int = 0
    log_time_s: float = 0  # When the broker got the last block.
    bytes_since_checkpoint: int = 0
