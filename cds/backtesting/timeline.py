"""One patient's chart on each day on which a clinician would have looked."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from typing import TypeVar

from msgspec.structs import replace

from cds.backtesting.dating import AT_EXPORT, UNDATED, day_of
from cds.files.charts import chart_from
from cds.files.facts import ALWAYS, NEVER, DatedFact, Record
from fhir_mappings.as_of import parse_as_of
from fhir_mappings.assembly import assemble
from fhir_mappings.times import moment
from models.core.chart import DAY, Chart, Finding, Result, SetAside

Item = TypeVar("Item", Result, Finding, SetAside)

LONGEST_STAY = 730  # days. A later end is a placeholder.
OPEN_STAY_GAP = 30  # days without an entry, after which a stay with no end is taken to be over
_EPOCH = date(1970, 1, 1).toordinal()


class Timeline:
    def __init__(self, record: Record, damaged: bool = False) -> None:
        self.record, self._damaged = record, damaged
        facts = record.facts
        self.died = min((it.since for it in facts if it.person and it.person.deceased), default=NEVER)
        entries = sorted({it.since for it in facts} - {ALWAYS, AT_EXPORT})
        self.last_entry = max(entries, default=ALWAYS)
        self.stays = _stays(facts, entries)
        looks = {it.since for it in facts if it.is_result}
        looks.update(*(range(first, last + 1) for first, last in self.stays.values()))
        self.days = sorted(day for day in looks if day < self.died)
        self.facts = _in_turn([self._placed(it) for it in facts if it.source])
        self.doubts = Counter(doubt for doubt, _ in {(it.doubt, it.source) for it in self.facts if it.doubt})

    def _placed(self, fact: DatedFact) -> DatedFact:
        """What has no date was there by the end of its stay, or else when the server last wrote it."""
        if fact.doubt != UNDATED:
            return fact
        stay = self.stays.get(fact.finding.encounter) if fact.finding else None
        if day := stay[1] if stay else day_of(fact.updated):
            return replace(fact, since=max(fact.since, day), doubt="")
        return replace(fact, since=AT_EXPORT)

    def as_exported(self) -> Chart:
        return assemble(self.record.patient, (it for it in self.facts if it.until == NEVER), NEVER * DAY)

    def charts(self, days: Iterable[int]) -> Iterator[tuple[int, Chart]]:
        """As each stood at the end of that day. `days` run in order.

        Assembling a long record afresh each day would take time as its square. Facts bear on one another
        only at one instant or in one resource, so an instant is assembled once, after its last change.
        """
        patient, last_change = self.record.patient, _last_changes(self.facts)
        ahead = sorted(self.facts, key=lambda it: -it.since)
        settled = Chart(patient, 0)
        changing: list[tuple[int, DatedFact]] = []
        for day in days:
            while ahead and ahead[-1].since <= day:
                changing.append((last_change[_time(fact := ahead.pop())], fact))
            done = [fact for last, fact in changing if last < day < fact.until]
            changing = [it for it in changing if it[0] >= day and it[1].until > day]
            today = Record(patient, [fact for _, fact in changing], self.record.merged)
            chart = chart_from(today, parse_as_of(date.fromordinal(day)), self._damaged)
            if done:
                settled = _joined(settled, assemble(patient, done, chart.as_of))
            yield day, _joined(settled, chart)


def _stays(facts: list[DatedFact], entries: list[int]) -> dict[str, tuple[int, int]]:
    """The first and last day of each stay in hospital, by its Encounter's id."""
    starts: dict[str, int] = {}
    ends: dict[str, int] = {}
    for fact in facts:
        if fact.name == "inpatient_stay" and (stay := fact.finding) and stay.date:
            key = stay.encounter or stay.date
            starts[key] = min(starts.get(key, NEVER), fact.since)
            ends[key] = min(ends.get(key, NEVER), fact.until if stay.end is None else fact.since)
    for key, start in starts.items():
        if ends[key] > start + LONGEST_STAY:
            ends[key] = start
            for day in entries:
                if ends[key] < day <= ends[key] + OPEN_STAY_GAP:
                    ends[key] = day
    return {key: (start, ends[key]) for key, start in starts.items()}


def _in_turn(facts: list[DatedFact]) -> list[DatedFact]:
    """Where the files have several copies of a resource, a later one waits for the day it was written."""
    stamps = defaultdict(set)
    for fact in facts:
        stamps[fact.source].add(fact.updated)
    oldest = {
        source: min(some, key=lambda it: when.time if (when := moment(it)) else 0)
        for source, some in stamps.items()
        if len(some) > 1 and not source.endswith("/")
    }
    return [
        it
        if oldest.get(it.source, it.updated) == it.updated
        else replace(it, since=max(it.since, day_of(it.updated)))
        for it in facts
    ]


def _time(fact: DatedFact) -> float | None:
    item = fact.result or fact.finding or fact.aside
    return item.time if item else None


def _last_changes(facts: list[DatedFact]) -> dict[float | None, int]:
    """For each instant, the last day on which its part of the chart can change."""
    last: dict[float | None, int] = {}
    instants: dict[str, float | None] = {}
    unsettled: set[float | None] = {None}
    for fact in facts:
        time, day = _time(fact), fact.since if fact.until == NEVER else max(fact.since, fact.until)
        if fact.finding and fact.finding.end is not None:
            day = max(day, _EPOCH + int(fact.finding.end // DAY))
        if day > last.get(time, -1):
            last[time] = day
        if (other := instants.setdefault(fact.source, time)) != time and not fact.source.endswith("/"):
            unsettled |= {time, other}
    return last | dict.fromkeys(unsettled, NEVER)


def _joined(settled: Chart, chart: Chart) -> Chart:
    """`chart`, with all that `settled` holds. The two share no instant, and neither is changed."""
    return replace(
        chart,
        results=settled.results | {k: _merged(settled.results.get(k), v) for k, v in chart.results.items()},
        findings=settled.findings
        | {k: _merged(settled.findings.get(k), v) for k, v in chart.findings.items()},
        set_aside=_merged(settled.set_aside, chart.set_aside),
    )


def _merged(many: list[Item] | None, few: list[Item]) -> list[Item]:
    if not (many and few):
        return many or few
    if _when(few[0]) > _when(many[-1]):
        return many + few
    merged = many.copy()
    for item in few:
        insort(merged, item, key=_when)
    return merged


def _when(item: Result | Finding | SetAside) -> float:
    return float("-inf") if item.time is None else item.time
