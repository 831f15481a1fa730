"""Large calls are read and scored one at a time, in a process of their own.

A thread would hold the interpreter's lock against small calls, and a worker would keep them in its queue.
"""

import asyncio
import threading
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from typing import TypeVar
from uuid import UUID

from msgspec import Struct

from cds.fhir_client.connections import Allowance
from cds.fhir_client.hiding import Hidden
from cds.files.workers import process_pool, with_job
from cds.hook_service.admission import OVERLOADED
from cds.hook_service.failover import Down
from cds.hook_service.metrics import Counts, Metrics
from cds.hook_service.respond import NO_CARDS, Call, respond
from cds.hook_service.service import Service
from cds.logs import start_logging
from cds.runtime import Runtime
from cds.settings import Client, Settings
from cds.store.record.history import History, read_history
from cds.store.record.links import Links
from fhir_mappings.reader import Unmapped
from hooks.wire import HookRequest, Refusal, read_request
from models.core.definition import ActiveVersion

A = TypeVar("A")
R = TypeVar("R")
MakeCall = Callable[[Service, HookRequest, str, Client | None, str, float], Awaitable[Call | None]]

MAX_WAITING = 16
START_AFTER_SECONDS = 8  # or with the first large call; any sooner would slow the service's own start
DATABASE_SECONDS = 5  # a large record takes longer to store, which is no fault of the server's


class _Sent(Struct):
    body: bytes
    hook: str
    model: str
    client: Client | None
    own_url: str
    versions: list[ActiveVersion]
    patients_with_entries: set[tuple[str, str]]
    hidden: dict[str, frozenset[Hidden]]  # by server


class _Noted(Struct):
    """What a call adds to the web process's own tallies."""

    counts: Counts
    unmapped: Unmapped
    gaps: Counter[tuple[str, str]]
    hidden: dict[str, set[Hidden]]


class _Scorer:
    """The other process's side. It keeps a call between the steps, so that its chart never travels."""

    def __init__(self, settings: Settings, links: Links, make_call: MakeCall) -> None:
        self._settings, self._links, self._make_call = settings, links, make_call
        self._started = False
        self._calls: list[Call] = []

    def read(self, sent: _Sent) -> dict[UUID, tuple[str, str, str]]:
        """The call's id with its server, patient and user, if a model is concerned."""
        self.start(sent.versions)
        service = self._service
        service.active = service.runtime.registry.of(sent.versions)
        service.patients_with_entries = sent.patients_with_entries
        service.metrics, service.gaps = Metrics(), Counter()
        for server, hiding in service.hidings.by_server.items():
            hiding.known, hiding.seen = sent.hidden[server], set()
        request, loop = read_request(sent.body, sent.hook), self._loop
        deadline = loop.time() + service.seconds
        call = loop.run_until_complete(
            self._make_call(service, request, sent.model, sent.client, sent.own_url, deadline)
        )
        self._calls = [call] if call else []
        return {it.id: (it.server, it.chart.patient, it.user) for it in self._calls}

    def score(self, history: History) -> tuple[list[bytes], bytes, _Noted]:
        service, calls, self._calls = self._service, self._calls, []
        bodies, batch = respond(service.runtime, calls, history, "inline")
        service.metrics.assessments.labels("inline").inc(sum(len(call.versions) for call in calls))
        hidden = {server: it.seen for server, it in service.hidings.by_server.items()}
        return (
            bodies,
            batch,
            _Noted(service.metrics.counts(), service.reader.take_unmapped(), service.gaps, hidden),
        )

    def start(self, versions: list[ActiveVersion]) -> None:
        if not self._started:
            start_logging()
            runtime = Runtime(self._settings)
            runtime.links = self._links
            self._service = Service(runtime, False, runtime.registry.of(versions))
            self._service.clients.allowance = Allowance
            self._loop, self._started = asyncio.new_event_loop(), True


class LargeCalls:
    def __init__(self, service: Service, make_call: MakeCall) -> None:
        self._service = service
        self._scorer = _Scorer(service.runtime.settings, service.links, make_call)
        self._process = process_pool(self._scorer, 1)
        self._turn, self._waiting = asyncio.Lock(), 0
        starter = threading.Timer(
            START_AFTER_SECONDS, self._process.submit, [with_job, _Scorer.start, list(service.active.models)]
        )
        starter.daemon = True
        starter.start()
        service.on_exit.callback(lambda: self._process.shutdown(cancel_futures=True))
        service.on_exit.callback(starter.cancel)

    async def answer(
        self, body: bytes, hook: str, model: str, client: Client | None, own_url: str
    ) -> tuple[list[UUID], bytes]:
        """The call's id if it is on record, and the response body."""
        if self._waiting >= MAX_WAITING:
            raise Refusal(503, OVERLOADED)
        self._waiting += 1
        try:
            async with self._turn:
                versions, typed = list(self._service.active.models), set(self._service.patients_with_entries)
                hidden = {server: it.known for server, it in self._service.hidings.by_server.items()}
                return await self._answer(_Sent(body, hook, model, client, own_url, versions, typed, hidden))
        finally:
            self._waiting -= 1

    async def _answer(self, sent: _Sent) -> tuple[list[UUID], bytes]:
        service, failover, now = self._service, self._service.failover, asyncio.get_running_loop().time
        try:
            calls = await self._run(_Scorer.read, sent)
        except Refusal as refusal:
            if refusal.status != 503:
                raise
            calls = await self._run(_Scorer.read, sent)  # it may have stopped long before this call
        history = History()
        with suppress(Down):
            asked = failover.connected(read_history, list(calls.values()))
            history = await failover.database(asked, now() + DATABASE_SECONDS)
        bodies, batch, noted = await self._run(_Scorer.score, history)
        service.metrics.add(noted.counts)
        service.unmapped_elsewhere.append(noted.unmapped)
        service.gaps.update(noted.gaps)
        for server, hidden in noted.hidden.items():
            service.hidings.of(server).note(hidden)
        if not calls:
            return [], NO_CARDS
        try:
            await failover.keep(batch, now() + DATABASE_SECONDS)
        except Down:
            service.dispatcher.undelivered(list(calls))
            raise
        return list(calls), bodies[0]

    async def _run(self, step: Callable[[_Scorer, A], R], given: A) -> R:
        try:
            return await asyncio.wrap_future(self._process.submit(with_job, step, given))
        except BrokenExecutor:
            self._process = process_pool(self._scorer, 1)
            raise Refusal(
                503, "The process for large calls stopped, and checked nothing. Try again."
            ) from None
