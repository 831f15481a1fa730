"""What a server keeps where no search by code finds it.

To look everywhere for every patient would cost a hook too many calls. So hooks and jobs watch for such
results, and once a server has shown one, hooks search that place too.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Set

from msgspec import Struct
from msgspec.structs import replace

from cds.scoring.active import ActiveModels
from cds.store.database import Connection
from cds.store.hidden_results import hidden_by_server, note_hidden
from fhir_mappings.reader import Reader
from fhir_mappings.resources import Resource
from fhir_mappings.searches import LABORATORY, REPORTS, Search, is_laboratory
from models.core.chart import Chart

WITHDRAWN = ""  # in place of a result's name: a report that was entered in error
MOST_DOUBTS = 50  # a server may truly have no calcium, or no blood counts
SURVEY_CALLS, SURVEY_SECONDS = 100, 60  # at least, between surveys

Hidden = tuple[str, str]  # a place, and the name of a result that was found there


class Hiding(Struct):
    """What is known of one server."""

    known: frozenset[Hidden] = frozenset()
    seen: set[Hidden] = set()  # since they were last stored
    supplied: set[str] = set()  # the results that it has ever given
    doubts: int = 0
    calls: int = 0  # since the last survey
    surveyed: float = 0

    def searches(self, active: ActiveModels) -> Iterator[Search]:
        """One for each place, kept to the results that have been found there."""
        for place in {place for place, _ in self.known} & active.places.keys():
            search, hidden = active.places[place], {name for at, name in self.known if at == place}
            names = frozenset(hidden & active.days.keys())
            if WITHDRAWN in hidden:
                status = {} if names else {"status": "entered-in-error"}
                yield replace(search, parameters=search.parameters | status, essential=names)
            elif names:
                yield replace(search, names=names, essential=names, days=max(active.days[it] for it in names))

    def learn(self, reader: Reader, active: ActiveModels, found: Mapping[str, list[Resource]]) -> None:
        """From what was found in each place, which it empties."""
        hidden = set()
        for place, resources in found.items():
            for it in resources:
                if place == REPORTS and it.status == "entered-in-error" and it.result:
                    hidden.add((place, WITHDRAWN))
                if place != LABORATORY or not _has_code(it, active.codes):
                    names = {fact.name for fact in reader.read(it)} & active.days.keys()
                    hidden |= {(place, name) for name in names if is_laboratory(name)}
            resources.clear()
        self.note(hidden)

    def note(self, hidden: Set[Hidden]) -> None:
        self.known |= hidden
        self.seen |= hidden

    def doubts_absence(self, active: ActiveModels, chart: Chart) -> bool:
        """Whether a silent chart lacks a kind of result that this server has never been seen to give."""
        self.supplied.update(chart.results)
        return self.doubts < MOST_DOUBTS and active.lacks_a_gate(chart, self.supplied)

    def is_survey_due(self) -> bool:
        self.calls += 1
        if self.calls < SURVEY_CALLS or time.time() < self.surveyed + SURVEY_SECONDS:
            return False
        self.calls, self.surveyed = 0, time.time()
        return True


class Hidings:
    """Of each server that hooks may call. Processes share it through the database."""

    def __init__(self, servers: Iterable[str]) -> None:
        self.by_server = {server: Hiding() for server in servers}
        self._uncalled = Hiding(doubts=MOST_DOUBTS)

    def of(self, server: str) -> Hiding:
        return self.by_server.get(server, self._uncalled)

    def share(self, connection: Connection) -> None:
        stored = hidden_by_server(connection)
        for server, hiding in self.by_server.items():
            seen = frozenset(hiding.seen)
            note_hidden(connection, server, seen)
            hiding.seen -= seen
            hiding.known = seen | stored[server] | hiding.seen


def _has_code(result: Resource, codes: frozenset[str]) -> bool:
    parts = (result, *result.component)
    return any(coding.code in codes for part in parts if part.code for coding in part.code.coding)
