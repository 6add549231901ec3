"""The worker's loop: one thread takes turns at routing, at its shards and at merging."""

import ctypes
import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from worker.config.settings import Settings
from worker.erasure.trimming import LogTrimmer
from worker.errors import ShoalError
from worker.kafka.admin import Admin
from worker.kafka.background import PeriodicThread, in_background, is_finished
from worker.kafka.clients import Clients
from worker.kafka.errors import with_retries
from worker.kafka.group import GroupMember
from worker.kafka.names import Partition
from worker.kafka.reader import LogReader
from worker.kafka.transactions import BrokerClock, Transaction, TransactionalProducer
from worker.metrics import Metrics
from worker.pipeline.blocks import Block
from worker.pipeline.config import DynamicConfig
from worker.probes import Health
from worker.runtime.context import POLL_EVERY_S, Context, Deployment, OffsetMonitor
from worker.runtime.route_task import RouteTask, find_resumption
from worker.runtime.task_manager import TaskManager
from worker.storage import config_log
from worker.storage.codec import pack

# Collecting garbage periodically. Python's own schedule would cost more than parsing does.


_EVERY_S = 10


@contextmanager
def periodic_collection() -> Iterator[Callable[[], None]]:
    """Gives a function to call often, which collects when it is time."""
    collected_at = time.monotonic()
    # glibc keeps the memory of outgrown arrays until it is asked. Other libraries have no call.
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    malloc_trim = getattr(libc, "malloc_trim", lambda keep_bytes: None)

    def collect_if_due() -> None:
        nonlocal collected_at
        if time.monotonic() - collected_at > _EVERY_S:
            collected_at = time.monotonic()
            gc.collect()
            malloc_trim(0)

    gc.freeze()
    gc.disable()
    try:
        yield collect_if_due
    finally:
        gc.enable()


_IDLE_S = 0.02
_FETCH_WAIT_MS = 400  # A fetch names every partition, and returns early when one has records.
_UNREACHABLE_AFTER_S = 15


class Worker:
    """`take_up` is called on another thread when other settings have been stored, and may block.

    It returns the deployment to go on with. The demo stores no settings, and has none.
    """

    def __init__(
        self,
        settings: Settings,
        deployment: Deployment,
        clients: Clients,
        admin: Admin,
        metrics: Metrics,
        take_up: Callable[[Deployment, DynamicConfig], Deployment] | None = None,
    ) -> None:
        names = clients.names
        schedule = deployment.schedule
        shards = deployment.state.static.shards
        # How long a record may take from the input to the merger, on a worker that keeps up.
        latency_s = 2 * POLL_EVERY_S + 2 * schedule.interval_s
        # The demo stores no state, and its broker gives no true append time.
        clock = BrokerClock(is_local=not deployment.state.token)
        metrics.now_s = clock.time
        topics = [*settings.input_topics(), names.requests]
        monitor = OffsetMonitor(admin, names, topics, shards, latency_s, clock.time)
        trimmer = LogTrimmer(admin, schedule)
        self._context = Context(
            settings, deployment, names, admin, trimmer, monitor, metrics, clock
        )
        self._producer = TransactionalProducer(
            clients, deployment.snapshot_bytes, metrics, clock, self._context.budget
        )
        self._clients = clients
        self._given_settings = settings
        self._take_up = take_up
        self._stored = deployment  # The newest that `_check_stored_config` has found.
        self._settings_end = 0
        self._use(deployment)
        metrics.snapshot_interval.set(schedule.interval_s)
        metrics.replaying.set(not settings.idle_clock)

    def run(self, stop: threading.Event, health: Health) -> None:
        """Block until `stop` is set. What is not committed by then is read again later."""
        context = self._context
        monitor = self._context.monitor
        while not self._learn_time():
            health.report(self._producer.not_ready_reason or "reading the brokers' clock")
            if stop.wait(POLL_EVERY_S):
                return
        with_retries(monitor.poll)
        with ExitStack() as stack:

            def opened(resource: Any) -> Any:
                return stack.enter_context(closing(resource))

            threads = [
                opened(PeriodicThread(context.trimmer.send_requests, "trimming a log", 0.25)),
                opened(PeriodicThread(monitor.poll, "reading the topics' ends", POLL_EVERY_S)),
                opened(PeriodicThread(self._poll_settings, "watching the settings", POLL_EVERY_S)),
            ]
            members, new_router, tasks = self._join(opened)
            router = new_router()
            for member in members:
                stack.callback(member.leave)  # All at once, before anything waits to close.
            collect_if_due = stack.enter_context(periodic_collection())
            checked_at = 0, monitor.newest.input_ids, self._settings_end
            while not stop.is_set():
                is_busy = router.run_once() | tasks.run_once()
                for thread in threads:
                    thread.check()
                is_cut_off = context.clock.time() - monitor.newest.taken_s > _UNREACHABLE_AFTER_S
                reason = (
                    self._producer.not_ready_reason
                    or tasks.not_ready_reason
                    or router.not_ready_reason
                )
                health.report("cannot reach Kafka" if is_cut_off else reason)
                epochs = sum(member.epoch for member in members)
                now_at = epochs, monitor.newest.input_ids, self._settings_end
                if now_at != checked_at:
                    checked_at = now_at
                    check = in_background(self._check_stored_config, "reading the stored settings")
                    while not (is_finished(check) or stop.wait(_IDLE_S)):
                        health.report("checking the stored settings")
                if self._stored is not self._context.deployment:
                    self._use(self._stored)
                    router = new_router()
                    tasks.restart(self._context)
                collect_if_due()
                if not is_busy:
                    stop.wait(_IDLE_S)

    def _learn_time(self) -> bool:
        """Commit an empty block, whose append time sets the clock before any task reads it."""
        deployment = self._context.deployment
        block = Block(0, deployment.dynamic, token=deployment.state.token)
        transaction = Transaction()
        transaction.put(Partition(self._context.names.routed), pack(block))
        return self._producer.commit(transaction, None)

    def _join(
        self, opened: Callable[[Any], Any]
    ) -> tuple[list[GroupMember], Callable[[], RouteTask], TaskManager]:
        context = self._context
        clients = self._clients
        names = self._context.names
        producer = self._producer
        consumer = opened(clients.reconnecting_consumer())
        reader = opened(LogReader(clients, _FETCH_WAIT_MS))
        restore_reader = opened(LogReader(clients))
        inputs = [*context.settings.input_topics(), names.requests]
        routing = opened(GroupMember(clients, names.route_group, inputs))
        sharding = opened(GroupMember(clients, names.shard_group, [names.routed]))
        merging = opened(GroupMember(clients, names.merge_group, [names.merges]))
        resumption = partial(find_resumption, context, clients)

        def new_router() -> RouteTask:
            return RouteTask(self._context, routing, consumer, producer, resumption)

        tasks = TaskManager(context, sharding, merging, reader, restore_reader, producer)
        return [routing, sharding, merging], new_router, tasks

    def _use(self, deployment: Deployment) -> None:
        """Make the context that tasks get from now on."""
        schedule = deployment.schedule
        settings = deployment.dynamic.applied_to(self._given_settings)
        self._context = replace(self._context, settings=settings, deployment=deployment)
        self._context.trimmer.schedule = schedule
        self._context.metrics.erase_within.set(schedule.deadline_s if schedule.is_promised else 0)

    def _poll_settings(self) -> None:
        partition = Partition(self._context.names.settings)
        self._settings_end = self._context.admin.ends([partition])[partition]

    def _check_stored_config(self) -> None:
        """Look for new settings, for an input that was made again, and for a state that was
        replaced while this worker was frozen."""
        context = self._context
        if not self._take_up:
            return
        stored = config_log.read_config(self._clients, context.admin)
        stored.require_usable()
        if stored.state is None or stored.state.token != context.deployment.state.token:
            raise ShoalError(
                "the state was reset or resharded while this worker was away: start it again"
            )
        inputs = context.admin.ids(context.settings.input_topics())
        stored.require_inputs(inputs)
        config_log.record_inputs(self._clients, stored, inputs)
        if stored.dynamic and stored.dynamic.version > self._stored.dynamic.version:
            self._stored = self._take_up(self._stored, stored.dynamic)
