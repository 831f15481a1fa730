"""Gets each call scored and recorded inside its deadline.

Calls that arrive while a task is out share the next task and its commit. No timer is waited on.
"""

import asyncio
from contextlib import suppress
from uuid import UUID

from msgspec import Struct

from cds.hook_service.failover import Down, Failover
from cds.hook_service.metrics import Metrics
from cds.hook_service.respond import Call, history_of, respond
from cds.runtime import Runtime
from cds.store.record.history import History
from cds.store.record.records import Batch

MAX_BATCH = 64
# A task and its commit cost as much as several calls, so a second goes out only for this many.
WORTH_A_TASK = 12
MAX_TASKS = 8
# Shares of the deadline that a step leaves for the steps after it.
AFTER_WORKER = 0.35
AFTER_HISTORY = 0.25
AFTER_RECORD = 0.05
LEAST_SHARE = 0.1
LARGE_SECONDS = 10  # a large record takes longer to score and store, which is no fault of the server's


class _Waiting(Struct):
    call: Call
    deadline: float
    body: asyncio.Future[bytes]


class Dispatcher:
    def __init__(self, runtime: Runtime, failover: Failover, metrics: Metrics) -> None:
        self._runtime, self._failover, self._metrics = runtime, failover, metrics
        self._seconds = runtime.settings.deadline_ms / 1000
        self.is_for_large_calls = False  # which would keep small ones waiting in a worker's queue
        self._waiting: list[_Waiting] = []
        self._senders: set[asyncio.Task[None]] = set()

    def answer(self, call: Call, deadline: float) -> asyncio.Future[bytes]:
        """The response body, once its record is durable. Raises `Down` if it cannot be made so."""
        body: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(call, deadline, body))
        if not self._senders or (len(self._waiting) % WORTH_A_TASK == 0 and len(self._senders) < MAX_TASKS):
            self._senders.add(asyncio.create_task(self._send()))
        return body

    def undelivered(self, calls: list[UUID]) -> None:
        """Their cards may be on record, but nobody saw them, so they must not count as shown."""
        self._failover.keep_eventually(Batch(undelivered=calls).encode())

    async def _send(self) -> None:
        try:
            while self._waiting:
                group, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
                await self._settle(group)
        finally:
            self._senders.discard(asyncio.current_task())

    async def _settle(self, group: list[_Waiting]) -> None:
        calls = [waiting.call for waiting in group]
        try:
            bodies = await self._score(calls, min(waiting.deadline for waiting in group))
        except Exception as error:
            self.undelivered([call.id for call in calls])
            for waiting in group:
                if not waiting.body.done():
                    waiting.body.set_exception(error)
        else:
            for waiting, body in zip(group, bodies, strict=True):
                if not waiting.body.done():
                    waiting.body.set_result(body)

    async def _score(self, calls: list[Call], deadline: float) -> list[bytes]:
        failover, now = self._failover, asyncio.get_running_loop().time
        assessments = sum(len(call.versions) for call in calls)

        # A step that starts late still gets LEAST_SHARE of the deadline.
        def until(reserve: float) -> float:
            return max(deadline - reserve * self._seconds, now() + LEAST_SHARE * self._seconds)

        if self.is_for_large_calls:
            deadline = now() + LARGE_SECONDS
        elif all(failover.up.values()):
            with suppress(Down):
                bodies = await failover.worker(calls, until(AFTER_WORKER))
                self._metrics.assessments.labels("worker").inc(assessments)
                return bodies

        history = History()  # without the database, a card may be repeated; none is lost
        with suppress(Down):
            history = await failover.database(lambda: history_of(self._runtime, calls), until(AFTER_HISTORY))
        bodies, batch = respond(self._runtime, calls, history, "inline")
        await failover.keep(batch, until(AFTER_RECORD))
        self._metrics.assessments.labels("inline").inc(assessments)
        return bodies
