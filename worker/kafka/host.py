"""The shards that the group has given to this worker, and the merger if shard 0 is among them."""

import time

from worker.kafka.context import Context
from worker.kafka.holding import Holding
from worker.kafka.keeper import Keeper
from worker.kafka.membership import Membership
from worker.kafka.names import Place
from worker.kafka.publisher import Publisher
from worker.kafka.reading import Logs
from worker.kafka.transactions import Outbox, Transactions

# A shard that was taken away stays in memory this long, in case it is handed back.
_PARKED_FOR_S = 60


class Host:
    def __init__(self, context: Context, transactions: Transactions) -> None:
        self._context, self._transactions = context, transactions
        self._logs = Logs(context.clients)
        names = context.names
        self.membership = Membership(context.clients, names.shard_group, [names.routed])
        self._tenures: dict[Place, int] = {}
        self._keepers: dict[int, Keeper] = {}
        self._parked: dict[int, tuple[Holding, float]] = {}
        self._publisher: Publisher | None = None
        self._tick_at = 0.0

    @property
    def obstacle(self) -> str | None:
        if self.membership.credentials is None:
            return "joining the group"
        restoring = [index for index, keeper in self._keepers.items() if keeper.is_restoring]
        return f"restoring shard {min(restoring)}" if restoring else None

    def turn(self) -> bool:
        """Do a bounded amount of work. True if more is waiting."""
        self.membership.poll()
        self._follow_assignment()
        is_busy = self._logs.poll()
        for keeper in self._keepers.values():
            keeper.read()
        if self._publisher:
            self._publisher.read()
        elif 0 in self._keepers and not self._keepers[0].is_restoring:
            self._publisher = Publisher(self._context, self._logs)
        self._write()
        return is_busy or any(keeper.is_checkpointing for keeper in self._keepers.values())

    def close(self) -> None:
        self.membership.close()
        self._logs.close()

    def _follow_assignment(self) -> None:
        now, before, tenures = time.monotonic(), self._tenures, self.membership.tenures
        self._parked = {index: kept for index, kept in self._parked.items() if kept[1] > now}
        if tenures == before:
            return
        for (_, index), _ in before.items() - tenures.items():
            keeper = self._keepers.pop(index)
            keeper.close()
            if keeper.holding:
                self._parked[index] = (keeper.holding, now + _PARKED_FOR_S)
            if index == 0 and self._publisher:
                self._publisher.close()
                self._publisher = None
        for (_, index), _ in tenures.items() - before.items():
            kept, _ = self._parked.pop(index, (None, None))
            self._keepers[index] = Keeper(self._context, self._logs, index, kept)
        self._tenures = dict(tenures)

    def _write(self) -> None:
        outbox, now, first = Outbox(), time.monotonic(), self._keepers.get(0)
        if is_tick := now >= self._tick_at:
            self._tick_at = now + self._context.footing.timing.interval_s
        publisher = self._publisher if first and not first.is_restoring else None
        has_snapshot = publisher is not None and publisher.write(outbox)
        if first and has_snapshot:
            first.vouch(outbox)
        for keeper in self._keepers.values():
            keeper.write(outbox, is_tick)
        if outbox.offsets and not self._transactions.commit(outbox, self.membership):
            for keeper in self._keepers.values():
                keeper.redo()
            if publisher and has_snapshot:
                publisher.redo()
