"""Screening by paged search: list the patients, then fetch and assess a few at a time."""

from collections.abc import Sequence
from functools import partial
from urllib.parse import quote, urljoin

import msgspec
from msgspec import Struct

from cds.fhir_client.connections import StatusError
from cds.fhir_client.fetch_chart import BATCH, fetch_charts
from cds.fhir_client.throttled import ThrottledClient, wait
from cds.jobs.changes.sweep import server_time
from cds.jobs.contacts import fetched
from cds.jobs.fetching import confirm_gone, of_survivors
from cds.jobs.screening.context import StepContext
from cds.store.jobs import changes, job_queue, screened
from cds.urls import is_under
from fhir_mappings.as_of import AsOf
from fhir_mappings.facts import patient_id
from fhir_mappings.resources import Reference
from hooks.discovery import PAGE_SIZE
from hooks.prefetch import Matches
from models.core.errors import LabcardsError


class _Place(Struct):
    url: str = f"Patient?_count={PAGE_SIZE}"
    listed: int = 0
    total: int = 0


class _Member(Struct):
    entity: Reference
    inactive: bool = False


class _Group(Struct):
    member: list[_Member] = []


def list_patients(task: StepContext) -> None:
    job, connection = task.job, task.connection
    if job.plan.group:
        remote = ThrottledClient(
            task.runtime, connection, job.server, ["Group.read", "Patient.read"], calls=1
        )
    else:
        remote = task.reading(calls=1)
    try:
        if not task.input:
            changes.watch(connection, job.server, wait(server_time(remote)), everyone=not job.plan.group)
        patients = wait(_members(remote, job.plan.group)) if job.plan.group else _page(task, remote)
    except StatusError as error:
        if error.status >= 500:
            raise
        hint = "" if job.plan.group else " Some servers only serve a Group, at /Group/ID."
        raise LabcardsError(
            f"{job.source} would not list its patients ({error}). Check that and CDS_BACKEND_CLIENTS.{hint}"
        ) from None
    if not job.plan.lines:  # those that were done before the job was resumed
        done = screened.read_since(connection, job.server, patients, job.started_at.timestamp())
        patients = [patient for patient in patients if patient not in done]
    add_fetches(task, patients)


def _page(task: StepContext, remote: ThrottledClient) -> list[str]:
    place = msgspec.json.decode(task.input or b"{}", type=_Place)
    page = Matches()
    page.add(wait(remote.get(place.url)))
    patients = [it.id for it in page.resources if it.resourceType == "Patient" and it.id]
    after = _Place(page.next or "", place.listed + len(patients), max(place.total, page.total))
    if page.withheld or page.next == place.url or (not page.next and after.listed < after.total):
        raise LabcardsError(f"{remote.base} listed only some of its patients. Screen a Group, or an export.")
    if page.next:
        if not is_under(remote.base, urljoin(remote.base + "/", page.next)):
            raise LabcardsError(
                f"The link to the next page of patients leads outside {remote.base}, so it was not followed."
            )
        job_queue.add_step(
            task.connection, task.job.id, "list", task.step.number + 1, msgspec.json.encode(after)
        )
    return patients


async def _members(remote: ThrottledClient, group: str) -> list[str]:
    members = (await remote.read(f"Group/{quote(group, safe='')}", _Group, "a Group")).member
    patients = {patient_id(it.entity.reference, remote.base) for it in members if not it.inactive}
    if not patients or any(not patient or "/" in patient for patient in patients):
        raise LabcardsError(
            "That Group does not list its members as Patients, so only an export can read it."
        )
    return sorted(patients)


def add_fetches(task: StepContext, patients: Sequence[str]) -> None:
    first = job_queue.next_number(task.connection, task.job.id, "fetch")
    unique = list(dict.fromkeys(patients))
    batches = [unique[start : start + BATCH] for start in range(0, len(unique), BATCH)]
    steps = [(number, msgspec.json.encode(it), len(it)) for number, it in enumerate(batches, first)]
    job_queue.add_steps(task.connection, task.job.id, "fetch", steps)


def fetch(task: StepContext) -> None:
    remote = task.reading()
    now = job_queue.clock(task.connection)
    patients = msgspec.json.decode(task.input, type=list[str])
    charts = fetch_charts(
        task.runtime.reader,
        task.active,
        task.connection,
        remote,
        patients,
        task.job.plan.as_of or AsOf(now, live=True),
    )
    if all(chart.unavailable for chart in charts):
        wait(server_time(remote))  # if the whole server is down, wait for it: do not call everyone unchecked
    contacts = fetched(task.runtime, task.connection, remote)
    task.record(of_survivors(charts), now, confirm=partial(confirm_gone, remote), contacts=contacts)
