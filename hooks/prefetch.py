"""From prefetch, in each of its states, to a patient's whole data or an account of what is lacking.

https://cds-hooks.hl7.org/2.0/#providing-fhir-resources-to-a-cds-service

    key left out, or an OperationOutcome   fetch it
    null, or a Bundle with no match        there is no such data
    a Bundle with a `next` link            fetch the rest, or the little of it that is needed
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence, Set
from datetime import UTC, date, datetime
from urllib.parse import quote

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from fhir_mappings.facts import Fact
from fhir_mappings.narrow import Page
from fhir_mappings.resources import Resource, flatten
from fhir_mappings.searches import COMPONENTS, HIDING_PLACES, LABORATORY, Search, divided, narrowed
from hooks.discovery import PAGE_SIZE, PATIENT_KEY, search_url
from hooks.wire import Prefetch, Refusal
from hooks.withheld import UNNAMED, withheld_parts
from models.core.chart import DAY

MAX_PAGES = 100
_REFERRED_TO = ("Patient", "Specimen", "Encounter")  # what a result says may depend on one beside it

ReadMany = Callable[[list[Raw]], tuple[list[Fact], list[int]]]

Get = Callable[[str], Awaitable[Resource]]  # takes a relative or an absolute URL
Wanted = Callable[[Search], Set[str]]


class FetchError(Exception):
    """Data could not be had. The message holds no URL and nothing from the server."""


class Matches:
    """A search's pages so far."""

    __slots__ = ("count", "next", "resources", "search", "total", "withheld")

    def __init__(self, search: Search | None = None, url: str | None = None) -> None:
        self.search = search
        self.resources: list[Resource] = []
        self.next = url
        self.total = self.count = 0
        self.withheld: set[str] = set()

    def add(self, page: Resource) -> None:
        if page.resourceType != "Bundle":
            raise FetchError("the answer is not a Bundle")
        found = flatten(page)
        if self.search and not all(map(self.search.could_find, found if self.search.optional else ())):
            self.next, self.total = None, 0  # the server ignores the parameter, and would send everything
            return
        # In a history, an entry with no resource stands for a deletion.
        if (
            len(found) < len(page.entry)
            and page.type != "history"
            and any(it.fullUrl and it.resource is None for it in page.entry)
        ):
            self.withheld.add(UNNAMED)
        for resource in found:
            if resource.resourceType != "OperationOutcome":
                self.resources.append(resource)
                self.count += 1
            else:
                self.withheld.update(withheld_parts(resource, self.search))
        self.total = max(self.total, page.total or 0)
        self.next = next((link.url for link in page.link or () if link.relation == "next" and link.url), None)

    @property
    def ended(self) -> bool:
        return self.next is None and self.count >= self.total

    @property
    def is_short(self) -> bool:
        """Whether the server has said that at most one more page follows."""
        return 0 < self.total <= 2 * self.count

    async def finish(self, get: Get, max_pages: int = MAX_PAGES) -> None:
        for _ in range(max_pages):
            if self.next is None:
                break
            self.add(await get(self.next))
        if not self.ended:
            raise FetchError("too many pages" if self.next else "fewer results came than the Bundle's total")


def dated_url(search: Search, patient: str, now: float) -> str:
    """Unlike a template, our own search can leave out what is too old to matter."""

    def day(ago: float) -> date:
        return datetime.fromtimestamp(now - (ago + 2) * DAY, UTC).date()  # the server's day may not be ours

    bounds = [] if search.days is None else [f"ge{day(search.days)}"]
    if search.until_days:  # a day over, since servers differ on which side a day's own results fall
        bounds.append(f"le{day(search.until_days)}")
    dated = {search.date_parameter: bounds} if search.date_parameter else {}
    return search_url(search, quote(patient, safe=""), dated)


async def find_patient(patient: str, prefetch: Prefetch, get: Get, deadline: float) -> Resource:
    """No advice is given without the Patient: age decides which models apply."""
    resource = prefetch.get(PATIENT_KEY)
    if not isinstance(resource, Resource) or resource.resourceType == "OperationOutcome":
        try:
            async with asyncio.timeout_at(deadline):
                resource = await get(f"Patient/{quote(patient, safe='')}")
        except (FetchError, TimeoutError) as error:
            raise Refusal(
                412, f"`prefetch.patient` is needed and could not be fetched: {_cause(error)}."
            ) from error
    for candidate in flatten(resource):
        if candidate.resourceType == "Patient" and candidate.id == patient:
            return candidate
    raise Refusal(412, "`prefetch.patient` is not the Patient that `context.patientId` names.")


class Gathered:
    """What the prefetch holds of one record, and what has been fetched since.

    The part of a search that could not be finished is kept, since it may hold a danger.
    """

    def __init__(
        self,
        patient: str,
        searches: Sequence[Search],
        prefetch: Prefetch,
        accepted: Set[str],
        read_many: ReadMany = lambda texts: ([], list(range(len(texts)))),
    ) -> None:
        """`accepted` has the keys, and the servers' names for parts, that the site does without."""
        self._patient, self._accepted = patient, accepted
        self.resources: list[Resource] = []
        self.facts: list[Fact] = []  # of the ordinary results, which are not among `resources`
        self.unavailable: frozenset[str] = frozenset()
        self.causes: dict[str, str] = {}  # of each gap, by its search's key
        self._has_answers = False  # the client or the server has answered some search
        self.lacking: dict[str, Search] = {}  # each kept to the names that it has yet to supply
        self.by_place: dict[str, list[Resource]] = {}  # what came from where servers hide results
        self.is_sampled = False  # a sample had some results, and all that its search finds
        self._next: dict[str, Matches] = {}
        self._long: set[str] = set()  # the names whose prefetch has further pages
        for search in searches:
            page = prefetch.get(search.key)
            if search.key in prefetch and (page is None or _is_empty(page)):
                self._has_answers = True
            elif page and page.resourceType == "Bundle":
                matches = Matches(search)
                if isinstance(page, Page):
                    try:
                        facts, matches.count, page = _read_ordinary(page, read_many)
                    except msgspec.DecodeError:  # as if it were left out
                        self.lacking[search.key] = search
                        continue
                    self.facts += facts
                matches.add(page)
                self._take(matches, [search], None)
                if not matches.ended:
                    self.lacking[search.key] = search
                    self._long |= search.names
                    seems_long = matches.total or matches.count >= PAGE_SIZE
                    has_shorter_way = search.date_parameter == "date" and seems_long and not matches.is_short
                    if matches.next and not has_shorter_way:
                        self._next[search.key] = matches
            # A client that sends the other keys has tried the components, or its server refuses them.
            elif search.key not in accepted and not (search.key.startswith(COMPONENTS) and len(prefetch) > 1):
                self.lacking[search.key] = search

    def add(self, searches: Iterable[Search]) -> None:
        self.lacking |= {it.key: it for it in searches if it.key not in self._accepted}

    @property
    def failure(self) -> str:
        """Why, where not one search could be had."""
        return "" if self._has_answers else next(iter(self.causes.values()), "")

    async def fetch(
        self, wanted: Wanted, days: Mapping[str, float] | None, get: Get, now: float, deadline: float
    ) -> bool:
        """All at once, what each search lacks of the names that are wanted from it. False if nothing."""
        asked = [replace(it, names=names) for it in self.lacking.values() if (names := it.names & wanted(it))]
        if linked := [it for it in asked if it.key in self._next]:
            await asyncio.gather(*(self._follow(it, get, deadline) for it in linked))
        asked = [it for it in asked if it.key in self.lacking]
        for at, search in enumerate(asked):
            whole = self.lacking.pop(search.key)
            if not search.codes:  # it cannot be kept to some names
                asked[at] = whole
            elif rest := whole.names - search.names:
                self.lacking[search.key] = replace(whole, names=rest)

        async def run(search: Search, may_divide: bool = True) -> None:
            url = dated_url(search, self._patient, now)
            matches = Matches(search, url)
            cause = await _finish(matches, get, deadline, search.sample_pages or 1)
            if search.sample_pages:
                self.is_sampled |= search.key == LABORATORY and bool(matches.resources) and not cause
            elif matches.next not in (None, url):  # the first page came, and is not the last
                if may_divide and not matches.is_short and await in_parts(search):
                    self._take(matches, [], None)
                    return
                cause = await _finish(matches, get, deadline)
            served = [
                replace(it, names=it.names & search.names)
                for it in asked
                if (it.codes and it.optional == search.optional if search.codes else it.key == search.key)
                and it.names & search.names
            ]
            if cause == "HTTP 400" and not (search.codes or search.optional):
                # The server may not know a parameter that only saves time.
                needed = {name: value for name, value in search.parameters.items() if name == "intent"}
                matches = Matches(
                    search, dated_url(replace(search, parameters=needed, days=None), self._patient, now)
                )
                cause = await _finish(matches, get, deadline)
            self._take(matches, served, cause)

        async def in_parts(search: Search) -> bool:
            if (parts := divided(search, days))[1:]:
                await asyncio.gather(*(run(it, may_divide=False) for it in parts))
            return bool(parts[1:])

        async def start(search: Search) -> None:
            # A prefetch with further pages has already shown that one search will not do.
            is_long = search.codes and not search.optional and not self._long.isdisjoint(search.names)
            if not (is_long and await in_parts(search)):
                await run(search)

        await asyncio.gather(*map(start, narrowed(asked, days)))
        return bool(asked or linked)

    async def _follow(self, search: Search, get: Get, deadline: float) -> None:
        """A search by code gets one more page. After that, a dated search of our own is the shorter way."""
        matches = self._next.pop(search.key)
        had = len(matches.resources)
        if await _finish(matches, get, deadline, 1 if search.codes else MAX_PAGES) is None:
            self.lacking.pop(search.key, None)
        del matches.resources[:had]
        self._take(matches, [search], None)

    def _take(self, matches: Matches, served: Sequence[Search], failure: str | None) -> None:
        self.resources += matches.resources
        if matches.search and (place := matches.search.key.rstrip("0123456789")) in HIDING_PLACES:
            self.by_place.setdefault(place, []).extend(matches.resources)
        withheld = ", ".join(sorted(matches.withheld - self._accepted))
        for search in served:
            if not search.optional:
                self._has_answers |= bool(matches.count) or not failure
                if failure or withheld:
                    self.causes[search.key] = failure or f"the server withheld {withheld}"
                    self.unavailable |= search.essential & search.names
            elif failure and search.essential:  # the server is known to hide results there
                self.causes[search.key] = failure
                if not _is_refusal(failure):  # which is the same for every patient
                    self.unavailable |= search.essential


def _read_ordinary(page: Page, read_many: ReadMany) -> tuple[list[Fact], int, Resource]:
    """The facts of a page's ordinary results, how many those are, and a Bundle of the rest."""
    facts, left = read_many(page.resources())
    rest = page.decoded(left)
    if any(it.resource and it.resource.resourceType in _REFERRED_TO for it in rest.entry):
        return [], 0, page.decoded(range(len(page.entry)))
    return facts, len(page.entry) - len(left), rest


def _is_refusal(cause: str) -> bool:
    return cause in ("HTTP 400", "HTTP 403", "HTTP 404") or "`fhirServer`" in cause


def _is_empty(page: Resource | Page) -> bool:
    return page.resourceType == "Bundle" and not (page.entry or page.total or page.link)


async def _finish(matches: Matches, get: Get, deadline: float, pages: int = MAX_PAGES) -> str | None:
    """Why the search could not be finished, or None."""
    try:
        async with asyncio.timeout_at(deadline):
            await matches.finish(get, pages)
    except (FetchError, TimeoutError) as error:
        return _cause(error)
    return None


def _cause(error: Exception) -> str:
    return "the FHIR server did not answer in time" if isinstance(error, TimeoutError) else str(error)
