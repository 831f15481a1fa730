"""One patient's chart from a FHIR server, for a hook, a job or a SMART launch."""

import asyncio
import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Literal

from msgspec.structs import replace

from cds.fhir_client.connections import StatusError
from cds.fhir_client.hiding import SURVEY_CALLS, Hiding
from cds.fhir_client.throttled import ThrottledClient, wait
from cds.scoring.active import ActiveModels
from cds.store.database import Connection
from cds.store.hidden_results import note_hidden
from fhir_mappings.as_of import AsOf
from fhir_mappings.facts import identifiers, logical_id, patient_id
from fhir_mappings.history import awaited_medication
from fhir_mappings.reader import Reader
from fhir_mappings.resources import Link, Reference, Resource
from fhir_mappings.searches import BY_IDENTIFIER, COMPONENTS, IDENTIFIER, LABORATORY, Search
from fhir_mappings.terminology import MEDICINES
from hooks.discovery import PATIENT_KEY
from hooks.prefetch import FetchError, Gathered, Get, Wanted, find_patient
from hooks.wire import Prefetch, Refusal
from models.core.chart import YEAR, Chart

log = logging.getLogger(__name__)

_AN_ADULT = Chart("", 0, -50 * YEAR)
BATCH = 10  # patients that a job fetches at once
MOST_MERGED = 20  # records of one patient
MOST_IDENTIFIERS = 3
MOST_MEDICATIONS = 200
_MEDICATION = re.compile(r"(^|/)Medication/[\w.-]+(/_history/[\w.-]+)?$")
_RETIRED = Link(type="replaced-by", other=Reference("Patient/unknown"))
_SURVEY_DAYS, _SURVEY_PAGES, _SURVEY_SECONDS = 90, 5, 30
_surveys: set[asyncio.Future[bool]] = set()  # the event loop holds a task only weakly
_JOB_SECONDS = 3600  # for a patient. Each call has its own, shorter, limit.


async def fetch_chart(
    reader: Reader,
    active: ActiveModels,
    get: Get,
    server: str | None,
    patient: str,
    as_of: AsOf,
    deadline: float,
    prefetch: Prefetch,
    reach: Literal["needed", "whole", "wide"] = "whole",
    hiding: Hiding | None = None,
) -> tuple[Chart, Gathered]:
    """What could not be fetched is `unavailable` on the chart. Raises Refusal without the Patient.

    "needed" asks first for what decides whether a model could speak, and then only for what that model reads.
    "wide" adds the searches that are too slow for every hook. `hiding` is used, and added to.
    """
    fetch = _Fetch(reader, active, get, server, patient, as_of, deadline, prefetch, hiding or Hiding())
    chart = await (fetch.widely() if reach == "wide" else fetch.for_clinician(reach == "needed"))
    return fetch.finish(chart), fetch.found


@dataclass
class _Fetch:
    reader: Reader
    active: ActiveModels
    get: Get
    server: str | None
    patient: str
    as_of: AsOf
    deadline: float
    prefetch: Prefetch
    hiding: Hiding

    def __post_init__(self) -> None:
        active = self.active
        self.since = {} if self.as_of.time is None else active.since(self.as_of.time)
        read_many = partial(self.reader.read_many, server=self.server, since=self.since)
        self.found = Gathered(self.patient, active.searches, self.prefetch, active.accepted_gaps, read_many)
        self.parts = [self.found]  # one for each of the patient's records

    async def widely(self) -> Chart:
        await self._find_records()
        self._add(self.active.places.values())
        await self._fetch(self.active.everything(None if self.as_of.time is None else self._someone()))
        self._learn()
        return await self._chart()

    async def for_clinician(self, in_stages: bool) -> Chart:
        active, hiding, found = self.active, self.hiding, self.found
        heeded, known = hiding.known, list(hiding.searches(active))
        put_off = [] if any(it.key == LABORATORY for it in known) else self._sample()
        first = active.screening if in_stages else active.everything
        # Most patients are adults, so that much need not wait for the Patient.
        is_early = in_stages and found.lacking and self.prefetch.get(PATIENT_KEY) is None
        early = [asyncio.ensure_future(self._fetch(first(_AN_ADULT)))] if is_early else []
        try:
            await self._find_records()
            self._add(known)
            if has_fetched := bool(early) or self._is_lacking():
                await asyncio.gather(*early, self._fetch(first(self._someone())))
        finally:
            for task in early:
                task.cancel()
        chart = await self._chart()
        is_doubtful = hiding.doubts_absence(active, chart) and not found.is_sampled
        if not found.is_sampled and (chart.results or is_doubtful):
            found.add(put_off)
        if is_doubtful:
            hiding.doubts += 1
            seconds = self.deadline - _now() if has_fetched else active.prefetch_seconds
            unseen = [it for key, it in active.places.items() if key not in found.by_place]
            if not await self._survey(unseen, 1, seconds):
                hiding.calls = SURVEY_CALLS
        while True:  # what comes may open another model, or show another hiding place
            self._learn()
            if not hiding.known <= heeded:
                heeded = hiding.known
                self._add(hiding.searches(active))
            if not (self._is_lacking() and await self._fetch(first(chart), active.needed(chart))):
                break
            chart = await self._chart()
        if hiding.is_survey_due():  # after the answer, so with time to look further
            lately = [replace(it, days=_SURVEY_DAYS) for it in active.places.values()]
            _surveys.add(
                survey := asyncio.ensure_future(self._survey(lately, _SURVEY_PAGES, _SURVEY_SECONDS))
            )
            survey.add_done_callback(_surveys.discard)
        return chart

    def _sample(self) -> list[Search]:
        """With no prefetch, ask for a page of all laboratory results. Gives the searches that this puts off.

        It shows what the server hides, and for most patients it has every component too.
        """
        lacking = self.found.lacking
        if len(self.prefetch) > 1 or LABORATORY not in self.active.places:
            return []
        self.found.add([replace(self.active.places[LABORATORY], sample_pages=1)])
        return [lacking.pop(key) for key in list(lacking) if key.startswith(COMPONENTS)]

    async def _survey(self, places: Sequence[Search], pages: int, seconds: float) -> bool:
        """Only to learn what the server hides: nothing is added to the chart. False if time ran out."""
        apart = copy(self)
        apart.found = Gathered(self.patient, (), {}, self.active.accepted_gaps)
        apart.parts, apart.deadline = [apart.found], _now() + seconds
        apart._add(replace(it, sample_pages=pages) for it in places)
        with suppress(Exception):  # no card rests on it
            await apart._fetch(lambda search: search.names)
        apart._learn()
        return _now() < apart.deadline

    async def _find_records(self) -> None:
        get, server, deadline = self.get, self.server, self.deadline
        person = await find_patient(self.patient, self.prefetch, get, deadline)
        records, self.is_whole = (
            await _linked(person, get, server, deadline) if person.link else ([person], True)
        )
        self.records = records
        self.survivor = next((it for it in records if not _links(it, server, "replaced-by")), person)
        self.person = person if self.survivor is person else replace(self.survivor, id=self.patient)
        self.known_as = [it for record in records for it in identifiers(record) if logical_id(it)]
        self.parts += (
            Gathered(it.id, self.active.searches, {}, self.active.accepted_gaps) for it in records[1:]
        )
        if self.active.always_wide:
            self._add(it for it in self.active.places.values() if it.key == IDENTIFIER)

    def _add(self, places: Iterable[Search]) -> None:
        for search in places:
            if search.key != IDENTIFIER:
                for part in self.parts:
                    part.add([search])
            elif IDENTIFIER not in self.active.accepted_gaps:
                self.found.add(
                    replace(
                        search, key=f"{IDENTIFIER}{at}", parameters={BY_IDENTIFIER: f"{it.system}|{it.value}"}
                    )
                    for at, it in enumerate(self.known_as[:MOST_IDENTIFIERS], 1)
                )

    def _is_lacking(self) -> bool:
        return any(part.lacking for part in self.parts)

    async def _fetch(self, *wanted: Wanted) -> bool:
        """Whether there was anything to ask for."""
        days, now = None if self.as_of.time is None else self.active.days, self.as_of.time or 0

        def names(search: Search) -> set[str]:
            return set[str]().union(*(it(search) for it in wanted))

        deadline = self.deadline
        return any(
            await asyncio.gather(*(it.fetch(names, days, self.get, now, deadline) for it in self.parts))
        )

    def _learn(self) -> None:
        for part in self.parts:
            if part.by_place:
                self.hiding.learn(self.reader, self.active, part.by_place)

    def _someone(self) -> Chart:
        return self.reader.chart(self.patient, [self.person], self.as_of)

    async def _chart(self) -> Chart:
        resources = [self.person, *(it for part in self.parts for it in part.resources)]
        if not await name_medicines(resources, self.get, self.deadline):
            self.found.unavailable |= MEDICINES
        unavailable = frozenset[str]().union(*(part.unavailable for part in self.parts))
        aliases = {*(it.id for it in self.records[1:]), *map(logical_id, self.known_as)}
        return self.reader.chart(
            self.patient,
            resources,
            self.as_of,
            unavailable,
            self.server,
            self.since,
            aliases,
            self.found.facts,
        )

    def finish(self, chart: Chart) -> Chart:
        causes, records, survivor = self.found.causes, self.records, self.survivor
        for part in self.parts[1:]:
            causes |= part.causes
        if causes:
            log.warning("Could not fetch %s", "; ".join(f"{key} ({cause})" for key, cause in causes.items()))
        if not self.is_whole:
            chart.gaps += ("merged_record",)
        if records[1:]:
            chart.merged = tuple(
                sorted(it.id for it in records if it is not survivor and it.id != self.patient)
            )
            chart.replaced_by = "" if survivor.id == self.patient else survivor.id
        return chart


def _now() -> float:
    return asyncio.get_running_loop().time()


def _links(record: Resource, server: str | None, *kinds: str) -> list[str]:
    """The ids of the Patients that a record links to in these ways."""
    linked = (patient_id(it.other.reference, server) for it in record.link if it.type in kinds and it.other)
    return [it for it in linked if it and "/" not in it]


async def _linked(
    person: Resource, get: Get, server: str | None, deadline: float
) -> tuple[list[Resource], bool]:
    """A patient's own record and each that was merged with it, and whether all could be had."""
    records, seen, is_whole = [person], {person.id}, True
    for record in records:
        for other in _links(record, server, "replaces", "replaced-by") if record.link != (_RETIRED,) else ():
            if other not in seen and len(seen) < MOST_MERGED:
                seen.add(other)
                try:
                    records.append(await find_patient(other, {}, get, deadline))
                except Refusal:  # a server may hide a retired record, and still hold results under it
                    records.append(Resource(resourceType="Patient", id=other, link=(_RETIRED,)))
            is_whole &= other in seen
    return records, is_whole


async def name_medicines(resources: Sequence[Resource], get: Get, deadline: float) -> bool:
    """Fetch each Medication that is known by nothing but a reference. False if one could not be had."""
    nameless: dict[str, list[Resource]] = {}
    for it in resources:
        if it.medicationReference and (reference := awaited_medication(it)):
            nameless.setdefault(reference, []).append(it)

    async def fetch(reference: str) -> bool:
        try:
            async with asyncio.timeout_at(deadline):
                medication = await get(reference)
        except (FetchError, TimeoutError):
            return False
        for it in nameless[reference]:
            it.medicationReference = Reference("#fetched")
            it.contained += (replace(medication, id="fetched"),)
        return True

    wanted = [it for it in nameless if _MEDICATION.search(it)][:MOST_MEDICATIONS]
    return not nameless or (all(await asyncio.gather(*map(fetch, wanted))) and len(wanted) == len(nameless))


def fetch_charts(
    reader: Reader,
    active: ActiveModels,
    connection: Connection,
    client: ThrottledClient,
    patients: Sequence[str],
    as_of: AsOf,
) -> list[Chart]:
    """For a job, which must account for every patient. Hooks gain from what it finds hidden."""
    hiding = Hiding()

    async def one(patient: str, prefetch: dict[str, Resource | None]) -> Chart:
        deadline = _now() + _JOB_SECONDS
        try:
            return (
                await fetch_chart(
                    reader,
                    active,
                    client.get,
                    client.base,
                    patient,
                    as_of,
                    deadline,
                    prefetch,
                    "wide",
                    hiding,
                )
            )[0]
        except Refusal as refusal:
            if isinstance(refusal.__cause__, StatusError) and refusal.__cause__.status in (404, 410):
                # The Patient was deleted, but their results may remain.
                return await one(patient, {PATIENT_KEY: Resource(resourceType="Patient", id=patient)})
            return Chart(patient, as_of.time or 0, unavailable=frozenset(active.windows))

    async def every() -> list[Chart]:
        return await asyncio.gather(*(one(patient, {}) for patient in patients))

    charts = wait(every())
    note_hidden(connection, client.base, hiding.seen)
    return charts
