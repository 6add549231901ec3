"""The worker's loop: one thread takes turns at routing, at its shards and at merging."""

import threading
import time
from contextlib import ExitStack, closing

from worker.errors import ShoalError
from worker.kafka import charter
from worker.kafka.admin import Admin
from worker.kafka.background import in_background, is_finished
from worker.kafka.clients import Clients
from worker.kafka.context import Context
from worker.kafka.garbage import collected_by_the_clock
from worker.kafka.host import Host
from worker.kafka.janitor import Janitor
from worker.kafka.provision import Footing
from worker.kafka.router import Router
from worker.kafka.transactions import Transactions
from worker.metrics import Metrics
from worker.pipeline.room import record_bytes
from worker.probes import Health
from worker.settings import Settings

_IDLE_S = 0.02
_UNREACHABLE_AFTER_S = 15


class Worker:
    def __init__(
        self, settings: Settings, footing: Footing, clients: Clients, admin: Admin, metrics: Metrics
    ) -> None:
        names, shards = clients.names, footing.plan.shape.shards
        janitor = Janitor(admin, names, settings.input_topics(), shards, footing.timing.sweep_s)
        self._context = Context(settings, footing, names, clients, admin, janitor, metrics)
        self._checked_under = 0, janitor.outlook.input_ids
        metrics.erase_within.set(footing.timing.deadline_s)
        metrics.snapshot_interval.set(footing.timing.interval_s)

    def run(self, stop: threading.Event, health: Health) -> None:
        """Block until `stop` is set. What is not committed by then is read again later."""
        context, plan = self._context, self._context.footing.plan
        snapshot_bytes = record_bytes(plan.shape.metric, plan.question)
        transactions = Transactions(context.clients, snapshot_bytes, context.metrics)
        with ExitStack() as parts:
            parts.enter_context(closing(context.janitor))
            router = parts.enter_context(closing(Router(context, transactions)))
            host = parts.enter_context(closing(Host(context, transactions)))
            collect_if_due = parts.enter_context(collected_by_the_clock())
            while not stop.is_set():
                is_busy = router.turn() | host.turn()
                self._watch(router, host, stop, health)
                collect_if_due()
                if not is_busy:
                    stop.wait(_IDLE_S)

    def _watch(self, router: Router, host: Host, stop: threading.Event, health: Health) -> None:
        """Report on the worker, and end it if it may not go on."""
        janitor = self._context.janitor
        if janitor.failure:
            raise janitor.failure
        is_cut_off = time.time() - janitor.outlook.taken_s > _UNREACHABLE_AFTER_S
        health.report("cannot reach Kafka" if is_cut_off else host.obstacle or router.obstacle)
        circumstances = router.membership.gains + host.membership.gains, janitor.outlook.input_ids
        if circumstances != self._checked_under:
            self._checked_under = circumstances
            check = in_background(self._require_same_charter, "reading the stored settings")
            while not (is_finished(check) or stop.wait(_IDLE_S)):
                health.report("checking the stored settings")

    def _require_same_charter(self) -> None:
        """The state may have been reset while we were frozen, or an input made again."""
        context, footing = self._context, self._context.footing
        stored = charter.read_stored(context.clients, context.admin)
        if (stored.charter and stored.charter.token) != footing.token:
            raise ShoalError("the state was reset while this worker was away: start it again")
        if stored.charter:
            inputs = context.admin.ids(context.settings.input_topics())
            charter.require_agreement(stored, footing.plan.shape, inputs)
            charter.record_inputs(context.clients, stored, inputs)
