"""Runs the shard tasks and the merge task that the groups have given to this worker."""

from worker.kafka.group import GroupMember
from worker.kafka.names import Partition
from worker.kafka.reader import LogReader
from worker.kafka.transactions import Transaction, TransactionalProducer
from worker.runtime.context import Context
from worker.runtime.merge_task import MergeTask
from worker.runtime.shard_task import ShardTask
from worker.storage.shards import ShardState

# A shard that was revoked stays in memory this long, in case it is assigned again.
_KEEP_REVOKED_S = 60
# In each turn of the loop, restores get as long as all else took, within these bounds.
_LEAST_RESTORE_S = 0.1
_MOST_RESTORE_S = 1.0
_VISIT_IDLE_EVERY_S = 1.0


class TaskManager:
    def __init__(
        self,
        context: Context,
        shard_member: GroupMember,
        merge_member: GroupMember,
        reader: LogReader,
        restore_reader: LogReader,
        producer: TransactionalProducer,
    ) -> None:
        self._context = context
        self._clock = context.clock
        self._producer = producer
        self._shard_member = shard_member
        self._merge_member = merge_member
        self._reader = reader
        self._restore_reader = restore_reader
        self._shard_assignment: dict[Partition, int] = {}
        self._merge_assignment: dict[Partition, int] = {}
        self._shard_tasks: dict[int, ShardTask] = {}
        self._merge_task: MergeTask | None = None
        self._revoked: dict[int, tuple[ShardState, float]] = {}
        self._summarize_at = 0.0
        self._visit_at = 0.0
        self._restored_at = 0.0
        self._round_began_at = 0.0
        self._rest_until = 0.0
        self._was_summarizing = False
        self._active: list[ShardTask] = []  # Those that have work without a new record.

    @property
    def not_ready_reason(self) -> str | None:
        if self._shard_member.metadata is None:
            return "joining the group"
        tasks = self._shard_tasks.items() if self._active else ()
        restoring = [index for index, task in tasks if task.is_restoring]
        return f"restoring shard {min(restoring)}" if restoring else None

    def run_once(self) -> bool:
        """Do a bounded amount of work. True if more is waiting."""
        self._follow_shard_assignment()
        self._follow_merge_assignment()
        has_records = self._reader.poll()
        now_s = self._clock.monotonic()
        is_summary_time = self._begin_summaries_if_due(now_s)
        if is_visit_time := is_summary_time or now_s >= self._visit_at:
            self._visit_at = now_s + _VISIT_IDLE_EVERY_S
        tasks = self._active
        if has_records or is_visit_time:
            tasks = list(self._shard_tasks.values())
        # A task that finishes a checkpoint or a rebuild needs one more turn, to resume reading.
        were_busy = {task for task in self._active if task.is_busy}
        is_restoring = self._restore(tasks)
        for task in tasks:
            if not task.is_restoring:
                task.read()
        self._commit_shards(tasks if is_visit_time else self._active, is_summary_time)
        self._active = [
            task for task in tasks if task.is_restoring or task.is_busy or task in were_busy
        ]
        if self._merge_task:
            self._merge_task.read()
            self._commit_merge(self._merge_task)
        return has_records or is_restoring or any(task.is_busy for task in self._active)

    def restart(self, context: Context) -> None:
        """Begin every task anew in `context`. The shards stay in memory."""
        self._context = context
        readers = self._reader, self._restore_reader
        self._shard_tasks = {
            index: ShardTask(context, *readers, index, task.state)
            for index, task in self._shard_tasks.items()
        }
        self._active = list(self._shard_tasks.values())
        if self._merge_task:
            self._merge_task.close()
            self._merge_task = MergeTask(context, self._reader)

    def _begin_summaries_if_due(self, now_s: float) -> bool:
        """All shards summarise at the same times, so that they share one transaction.

        Summaries could use up a quota. Under one, they rest for as long as their last round took.
        """
        is_summarizing = any(task.is_summarizing for task in self._active)
        if self._was_summarizing:
            self._rest_until = now_s + (now_s - self._round_began_at)
        is_resting = self._context.budget.is_tight and now_s < self._rest_until
        if is_due := now_s >= self._summarize_at and not is_resting:
            self._summarize_at = now_s + self._context.deployment.schedule.interval_s
            self._round_began_at = now_s
        self._was_summarizing = is_due or is_summarizing
        return is_due

    def _follow_shard_assignment(self) -> None:
        self._shard_member.poll()
        now_s = self._clock.monotonic()
        before = self._shard_assignment
        self._shard_assignment = after = self._shard_member.assignment
        self._revoked = {index: kept for index, kept in self._revoked.items() if kept[1] > now_s}
        if after is before:
            return
        for (_, index), _ in before.items() - after.items():
            task = self._shard_tasks.pop(index)
            task.close()
            if task.state:
                self._revoked[index] = (task.state, now_s + _KEEP_REVOKED_S)
        for (_, index), _ in after.items() - before.items():
            state, _ = self._revoked.pop(index, (None, None))
            readers = self._reader, self._restore_reader
            self._shard_tasks[index] = ShardTask(self._context, *readers, index, state)
        self._active = list(self._shard_tasks.values())

    def _follow_merge_assignment(self) -> None:
        self._merge_member.poll()
        if self._merge_member.assignment != self._merge_assignment:
            self._merge_assignment = dict(self._merge_member.assignment)
            if self._merge_task:
                self._merge_task.close()
            is_ours = bool(self._merge_assignment)
            self._merge_task = MergeTask(self._context, self._reader) if is_ours else None

    def _restore(self, tasks: list[ShardTask]) -> bool:
        """Restore for a short while. True if it was cut short."""
        reader = self._restore_reader
        now_s = self._clock.monotonic()
        until_s = now_s + min(max(now_s - self._restored_at, _LEAST_RESTORE_S), _MOST_RESTORE_S)
        while True:
            has_records = reader.has_unread or reader.poll()
            tasks = [task for task in tasks if task.is_restoring]
            for task in tasks:
                task.read()
            has_work = bool(tasks) and (has_records or any(task.is_busy for task in tasks))
            self._restored_at = self._clock.monotonic()
            if not has_work or self._restored_at >= until_s:
                return has_work

    def _commit_shards(self, tasks: list[ShardTask], is_summary_time: bool) -> None:
        transaction = Transaction()
        writers = []
        # When the budget is too small for all, the shard that has waited longest goes first.
        for task in sorted(tasks, key=lambda task: task.committed_at):
            offsets_before = len(transaction.offsets)
            task.write(transaction, is_summary_time)
            if len(transaction.offsets) > offsets_before:
                writers.append(task)
        if writers and not self._producer.commit(transaction, self._shard_member):
            for task in writers:
                task.on_abort()

    def _commit_merge(self, task: MergeTask) -> None:
        task.write(transaction := Transaction())
        if transaction.offsets and not self._producer.commit(transaction, self._merge_member):
            task.on_abort()
