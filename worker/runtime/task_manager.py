"""The worker's tasks: making and closing them as the groups rebalance, and giving them turns."""

import math
from contextlib import ExitStack, closing
from functools import partial

from worker.erasure.deadline import ErasureSchedule
from worker.kafka.clients import Clients
from worker.kafka.group import GroupMember
from worker.kafka.names import Partition
from worker.kafka.reader import LogReader
from worker.kafka.transactions import TransactionalProducer
from worker.runtime.context import Context
from worker.runtime.merge_task import MergeTask
from worker.runtime.route_task import RouteTask, find_resumption
from worker.runtime.shard_task import ShardTask
from worker.runtime.task import commit_tasks
from worker.storage.shards import ShardState

_FETCH_WAIT_MS = 400  # A fetch names every partition, and returns early when one has records.
# A shard that was revoked stays in memory this long, in case it is assigned again.
_KEEP_REVOKED_S = 60
# In each turn of the loop, restores get as long as all else took, within these bounds.
_LEAST_RESTORE_S = 0.1
_MOST_RESTORE_S = 1.0
_VISIT_IDLE_EVERY_S = 1.0
# While input is waiting, summaries rest for this many times as long as they took, up to a limit.
_REST_FACTOR = 10
_MOST_REST_S = 5.0


class SummaryTimer:
    """Says when a round of summaries begins.

    All shards summarise at the same times, so that they share one transaction. Summaries could use
    up a quota. Under one, they rest for as long as their last round took. They also rest during a
    backlog, because a round that outlasts the interval would leave no time to read it.
    """

    def __init__(self) -> None:
        self._began_at = -math.inf
        self._ended_at = -math.inf
        self._took_s = 0.0
        self._was_summarizing = False

    def begin_if_due(
        self,
        now_s: float,
        schedule: ErasureSchedule,
        is_summarizing: bool,
        has_quota: bool,
        has_backlog: bool,
    ) -> bool:
        """Begin a round, and return True, if it is time for one. Call it in each turn."""
        if self._was_summarizing:
            self._ended_at = now_s
            self._took_s = now_s - self._began_at
        rest_s = self._took_s if has_quota else 0
        if has_backlog:
            rest_s = max(
                rest_s, min(_REST_FACTOR * self._took_s, _MOST_REST_S, schedule.heartbeat_s)
            )
        if is_due := now_s >= max(self._began_at + schedule.interval_s, self._ended_at + rest_s):
            self._began_at = now_s
        self._was_summarizing = is_due or is_summarizing
        return is_due


class TaskManager:
    """Joins the three consumer groups, and runs a task for what each gives to this worker.

    There is always one route task, a shard task for each shard, and on one worker the merge task.
    The clients that it opens are closed with `stack`.
    """

    def __init__(
        self, context: Context, clients: Clients, producer: TransactionalProducer, stack: ExitStack
    ) -> None:
        def join(group: str, *topics: str) -> GroupMember:
            return stack.enter_context(closing(GroupMember(clients, group, topics)))

        names = context.names
        self._context = context
        self._clock = context.clock
        self._producer = producer
        self._find_resumption = partial(find_resumption, context, clients)
        self._consumer = stack.enter_context(closing(clients.reconnecting_consumer()))
        self._reader = stack.enter_context(closing(LogReader(clients, _FETCH_WAIT_MS)))
        self._restore_reader = stack.enter_context(closing(LogReader(clients)))
        inputs = context.settings.input_topics() if context.deployment.reads_input else ()
        self._routing = join(names.route_group, *inputs, names.requests)
        self._sharding = join(names.shard_group, names.routed)
        self._merging = join(names.merge_group, names.merges)
        self.members = self._routing, self._sharding, self._merging
        for member in self.members:
            stack.callback(member.leave)  # All at once, before anything waits to close.

        self._router = self._new_router()
        self._shards: dict[int, ShardTask] = {}
        self._merger: MergeTask | None = None
        self._shard_assignment: dict[Partition, int] = {}
        self._merge_assignment: dict[Partition, int] = {}
        self._revoked: dict[int, tuple[ShardState, float]] = {}  # Each with when it is dropped.
        self._active: list[ShardTask] = []  # Those that have work without a new record.
        self._summary_timer = SummaryTimer()
        self._visit_at = 0.0
        self._merge_at = 0.0
        self._restored_at = 0.0

    @property
    def not_ready_reason(self) -> str | None:
        if self._sharding.metadata is None:
            return "joining the group"
        restoring = [task.index for task in self._active if task.is_restoring]
        return f"restoring shard {min(restoring)}" if restoring else self._router.not_ready_reason

    @property
    def unerased_since_s(self) -> float | None:
        """When the oldest removal was made that these tasks have yet to erase."""
        states = filter(None, (task.state for task in self._shards.values()))
        times_s = [at_s for state in states for at_s in state.unerased_s[:1]]
        merger_s = self._merger.unerased_since_s if self._merger else None
        return min(filter(None, [merger_s, *times_s]), default=None)

    def run_once(self) -> bool:
        """Give the router, the shards and the merger a turn. True if more work is waiting."""
        self._routing.poll()
        self._router.poll()
        commit_tasks([self._router], self._producer, self._routing)

        self._follow_shard_assignment()
        self._follow_merge_assignment()
        are_shards_busy = self._run_shards()

        has_merged = self._merger is not None and self._run_merger(self._merger)
        return self._router.is_busy or are_shards_busy or has_merged

    def restart(self, context: Context) -> None:
        """Begin every task anew in `context`. The shards stay in memory."""
        self._context = context
        self._router = self._new_router()
        self._shards = {at: self._new_shard(at, task.state) for at, task in self._shards.items()}
        self._active = list(self._shards.values())
        self._replace_merger()

    def _new_router(self) -> RouteTask:
        return RouteTask(self._context, self._routing, self._consumer, self._find_resumption)

    def _new_shard(self, index: int, state: ShardState | None) -> ShardTask:
        return ShardTask(self._context, self._reader, self._restore_reader, index, state)

    def _replace_merger(self) -> None:
        if self._merger:
            self._merger.close()
        self._merger = MergeTask(self._context, self._reader) if self._merge_assignment else None

    def _follow_shard_assignment(self) -> None:
        self._sharding.poll()
        now_s = self._clock.monotonic()
        before = self._shard_assignment
        after = self._sharding.assignment
        self._revoked = {index: kept for index, kept in self._revoked.items() if kept[1] > now_s}
        if after is before:
            return
        self._shard_assignment = after
        for (_, index), _ in before.items() - after.items():
            task = self._shards.pop(index)
            task.close()
            if task.state:
                self._revoked[index] = (task.state, now_s + _KEEP_REVOKED_S)
        for (_, index), _ in after.items() - before.items():
            state, _ = self._revoked.pop(index, (None, None))
            self._shards[index] = self._new_shard(index, state)
        self._active = list(self._shards.values())

    def _follow_merge_assignment(self) -> None:
        self._merging.poll()
        if self._merging.assignment != self._merge_assignment:
            self._merge_assignment = self._merging.assignment
            self._replace_merger()

    def _run_shards(self) -> bool:
        """Give a turn to the shards that have work. True if more is waiting."""
        has_records = self._reader.poll()  # This feeds the merger too.
        now_s = self._clock.monotonic()
        is_summary_time = self._summary_timer.begin_if_due(
            now_s,
            self._context.deployment.schedule,
            is_summarizing=any(task.is_summarizing for task in self._active),
            has_quota=self._context.budget.is_tight,
            has_backlog=self._router.has_backlog,
        )
        if is_visit_time := is_summary_time or now_s >= self._visit_at:
            self._visit_at = now_s + _VISIT_IDLE_EVERY_S
        tasks = list(self._shards.values()) if has_records or is_visit_time else self._active
        # A task that finishes a checkpoint or a rebuild needs one more turn, to resume reading.
        were_busy = {task for task in self._active if task.is_busy}
        is_restoring = self._restore(tasks)
        for task in tasks:
            if not task.is_restoring:
                task.poll()
            if is_summary_time:
                task.request_summary()
        # When the budget is too small for all, the shard that has waited longest goes first.
        writers = sorted(tasks if is_visit_time else self._active, key=lambda at: at.committed_at)
        commit_tasks(writers, self._producer, self._sharding)
        self._active = [
            task for task in tasks if task.is_restoring or task.is_busy or task in were_busy
        ]
        return has_records or is_restoring or any(task.is_busy for task in self._active)

    def _run_merger(self, merger: MergeTask) -> bool:
        """Give the merger a turn. True if it wrote something, and so may have more.

        The router reads one batch in a turn. So while input is waiting, the merger rests for as
        long as its last turn took, or many groups would slow the intake to a crawl.
        """
        merger.poll()
        began_at = self._clock.monotonic()
        if self._router.is_busy and began_at < self._merge_at:
            return False
        has_written = commit_tasks([merger], self._producer, self._merging)
        self._merge_at = 2 * self._clock.monotonic() - began_at
        return has_written

    def _restore(self, tasks: list[ShardTask]) -> bool:
        """Restore for a short while. True if it was cut short."""
        now_s = self._clock.monotonic()
        until_s = now_s + min(max(now_s - self._restored_at, _LEAST_RESTORE_S), _MOST_RESTORE_S)
        while True:
            has_records = self._restore_reader.has_unread or self._restore_reader.poll()
            tasks = [task for task in tasks if task.is_restoring]
            for task in tasks:
                task.poll()
            has_work = bool(tasks) and (has_records or any(task.is_busy for task in tasks))
            self._restored_at = self._clock.monotonic()
            if not has_work or self._restored_at >= until_s:
                return has_work
