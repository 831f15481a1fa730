"""The running service's shared state, and the tasks that keep it current."""

import asyncio
import logging
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

import psycopg

from cds.fhir_client.connections import Connections
from cds.fhir_client.hiding import Hidings
from cds.hook_service.admission import Admission
from cds.hook_service.auth import ClientAuth
from cds.hook_service.dispatch import Dispatcher
from cds.hook_service.failover import Failover, surviving
from cds.hook_service.metrics import Metrics
from cds.runtime import Runtime
from cds.scoring.active import ActiveModels
from cds.store.database import CHANGES, Connection, is_pooled
from cds.store.record.entries import patients_with_entries
from cds.store.reporting.search_gaps import count_gaps
from cds.store.reporting.unmapped import count_unmapped
from fhir_mappings.outgoing import prepare_orders

log = logging.getLogger(__name__)

UNMAPPED_SECONDS = 10
STOPPING_SECONDS = 2


class Service:
    def __init__(self, runtime: Runtime, exposed: bool, active: ActiveModels | None = None) -> None:
        """Given the `active` models, it asks the database for nothing."""
        settings = runtime.settings
        self.runtime = runtime
        self.exposed = exposed  # other machines can reach it
        self.seconds, self.fetch_seconds = settings.deadline_ms / 1000, settings.fetch_seconds
        self.metrics = Metrics()
        self.http = Connections(timeout=max(self.fetch_seconds, 10))
        self.failover = Failover(runtime, self.metrics)
        self.dispatcher = Dispatcher(runtime, self.failover, self.metrics)
        self.admission = Admission(settings.max_pending_hooks, self.seconds)
        self.clients = ClientAuth(settings, self.http, self.failover)
        # Now, so that a bad mapping file stops the start, and cards can be made if PostgreSQL goes.
        self.reader, self.links = runtime.reader, runtime.links
        prepare_orders()
        # By server and id. Any model may apply to these, whatever the EHR's own data say.
        self.patients_with_entries: set[tuple[str, str]] = set()
        self.gaps: Counter[tuple[str, str]] = Counter()  # by search and cause, until they are stored
        self.hidings = Hidings(settings.fhir_servers)
        self.on_exit = ExitStack()
        self._newest_entry = 0.0
        if active is None:
            with runtime.database.connection() as connection:
                active = runtime.registry.active(connection)
                self._note_entries(connection)
                self.hidings.share(connection)
        self.active = active

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        threading.Thread(target=self._follow_changes, daemon=True).start()
        watching = asyncio.gather(self.failover.watch(), self._count_unmapped())
        try:
            yield
        finally:
            watching.cancel()
            with suppress(asyncio.CancelledError):
                await watching
            await self._store_unread(STOPPING_SECONDS)
            await self.failover.close()
            await self.http.aclose()
            self.on_exit.close()

    async def _count_unmapped(self) -> None:
        while True:
            await asyncio.sleep(UNMAPPED_SECONDS)
            await self._store_unread(UNMAPPED_SECONDS)

    async def _store_unread(self, seconds: float) -> None:
        if not self.failover.up["database"]:  # the counts wait here until it is back
            return
        with surviving():
            met, gaps, self.gaps = self.reader.take_unmapped(), self.gaps, Counter()

            def store() -> None:
                with self.runtime.database.connection() as connection:
                    count_unmapped(connection, met)
                    if gaps:
                        count_gaps(connection, gaps)

            await self.failover.database(store, asyncio.get_running_loop().time() + seconds)

    def _note_entries(self, connection: Connection) -> None:
        # A minute's overlap, for an entry that committed after a later one.
        for server, patient, entered in patients_with_entries(connection, self._newest_entry - 60):
            self.patients_with_entries.add((server, patient))
            self._newest_entry = max(self._newest_entry, entered)

    def _follow_changes(self) -> None:
        while True:
            try:
                with self.runtime.database.connect() as connection:
                    # A pooler may pass no notifications, or pass them to another client.
                    if not (pooled := is_pooled(connection)):
                        connection.execute(f"listen {CHANGES}".encode())
                    while True:
                        self._note_entries(connection)
                        self.hidings.share(connection)
                        if (active := self.runtime.registry.active(connection)) is not self.active:
                            self.active = active
                            log.info(
                                "Models: %s", ", ".join(f"{it.model} {it.version}" for it in active.models)
                            )
                        self.runtime.database.clock_ahead(connection)
                        list(connection.notifies(timeout=0.25 if pooled else 5, stop_after=1))
            except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction):
                time.sleep(0.5)
            except Exception:
                log.exception("Could not load the changed models; the others stay")
                time.sleep(5)
