"""Scoring patients again once their new results have stopped arriving."""

import logging
from functools import partial

from cds.fhir_client.fetch_chart import BATCH, fetch_charts
from cds.fhir_client.resource_types import needed_inputs
from cds.fhir_client.throttled import ThrottledClient, backoff
from cds.jobs.changes import naming
from cds.jobs.contacts import fetched
from cds.jobs.fetching import confirm_gone, of_survivors
from cds.jobs.results import Occasion, record
from cds.runtime import Runtime
from cds.store.database import Connection
from cds.store.jobs import changes, job_queue
from fhir_mappings.as_of import AsOf
from models.core.chart import Chart
from models.core.errors import LabcardsError

log = logging.getLogger(__name__)

QUIET_FAILURES = 2  # after so many, the patient is listed as unchecked
MOST_FAILURES = 12  # after so many, only the nightly review tries again


def rescore(runtime: Runtime, connection: Connection, server: str) -> bool:
    taken = changes.take(connection, server, runtime.settings.settle_seconds, BATCH)
    if not taken:
        return False
    active = runtime.registry.active(connection)
    remote = ThrottledClient.reading(runtime, connection, server, active, urgent=True)
    now = job_queue.clock(connection)
    named = [it for it in taken if naming.is_named(it)]
    changes.settle(connection, named)
    for pending in named:
        naming.resolve(connection, remote, pending)
    taken = [it for it in taken if it not in named]
    try:
        charts = fetch_charts(
            runtime.reader, active, connection, remote, [it.patient for it in taken], AsOf(now, live=True)
        )
    except LabcardsError as error:
        log.warning("%s", error)
        charts = [Chart(it.patient, now, unavailable=frozenset(active.windows)) for it in taken]
    changes.settle(connection, taken)
    ready, needed = [], needed_inputs(active)
    for pending, chart in zip(taken, charts, strict=True):
        # Some servers never serve a type that only adds a remark.
        most = QUIET_FAILURES if chart.unavailable.isdisjoint(needed) else MOST_FAILURES
        if chart.unavailable and pending.failures < most:
            changes.retry_in(
                connection, server, chart.patient, backoff(pending.failures), pending.failures + 1
            )
        if not chart.unavailable or chart.results or pending.failures >= QUIET_FAILURES:
            ready.append(chart)
    contacts = fetched(runtime, connection, remote, urgent=True)
    occasion = Occasion(server, "new-result", now, confirm=partial(confirm_gone, remote), contacts=contacts)
    record(runtime, active, connection, occasion, of_survivors(ready))
    return True
