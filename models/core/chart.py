"""One patient's data at one moment, as the models see it.

Times are seconds since the epoch. Charts travel to workers and are stored for replay as
MessagePack, so a new field goes last and has a default.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from enum import StrEnum
from math import inf
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from models.core.vocabulary import ANALYTES

DAY = 86_400.0
YEAR = 365.25 * DAY

Sex = Literal["female", "male"]

_time = attrgetter("time")


class Normal(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A laboratory's reference range, in the analyte's unit, and whom it is for."""

    low: float | None
    high: float | None
    sex: Sex | None = None
    ages: tuple[float, float] | None = None  # in years: from the first, below the second


class Result(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One measurement of an analyte, in the analyte's unit."""

    time: float
    date: str  # the calendar day where it was taken, as YYYY-MM-DD
    value: float
    source: str  # such as "Observation/123"
    comparator: Literal["", "<", ">"] = ""  # censored: the true value lies on this side of `value`
    reported: str = ""  # value and unit as the laboratory gave them, where the unit is not ours
    entered_by: str = ""  # the user who typed it into Labcards, where the EHR did not send it
    normal: tuple[Normal, ...] = ()  # only for analytes whose limit a model takes from it


class Finding(Struct, frozen=True, array_like=True, gc=False):
    """A sign, diagnosis, procedure, medicine or stay. No finding means unknown, not absent."""

    time: float | None  # when it began or was seen; None where the source gives no date
    date: str  # as YYYY-MM-DD, or "" with no time
    present: bool
    source: str
    end: float | None = None  # of a stay, a course of medicine or a condition that has abated
    encounter: str = ""  # tells two episodes from one episode coded twice
    entered_by: str = ""
    noted: bool = False  # `time` is when it was written down, and it may have begun long before
    unconfirmed: bool = False  # such a diagnosis may raise a concern, and never settles one


class Draft(Struct, frozen=True, array_like=True, gc=False):
    """An order that the clinician is about to sign."""

    order: str  # a name from orders.csv
    text: str = ""  # what the EHR calls it
    reference: str = ""  # such as "MedicationRequest/123"


class Entry(Struct, frozen=True):
    """A value that a clinician typed in. For a finding it is 0 or 1."""

    time: float
    name: str
    value: float
    id: str
    by: str


class Reason(StrEnum):
    """Why a resource was set aside."""

    WITHDRAWN = "withdrawn"
    SUPERSEDED = "superseded"
    OTHER_PATIENT = "other-patient"
    OTHER_SPECIMEN = "other-specimen"
    FUTURE = "future"
    REFUTED = "refuted"
    RESOLVED = "resolved"
    NO_VALUE = "no-value"
    NO_SUBJECT = "no-subject"
    NO_TIME = "no-time"
    NOT_A_NUMBER = "not-a-number"
    NO_UNIT = "no-unit"
    UNKNOWN_UNIT = "unknown-unit"
    UNKNOWN_STATUS = "unknown-status"
    IMPLAUSIBLE = "implausible"
    CONFLICTING = "conflicting"
    MODIFIER = "modifier-extension"
    MALFORMED = "malformed"
    MISDATED = "misdated"
    WITHHELD = "withheld"
    UNSURE_NAME = "unsure-name"


# Here a real result of this patient's may exist that we could not read. Silence would look like "no risk".
UNREADABLE = frozenset(
    {
        Reason.NO_SUBJECT,
        Reason.NO_TIME,
        Reason.NOT_A_NUMBER,
        Reason.NO_UNIT,
        Reason.UNKNOWN_UNIT,
        Reason.UNKNOWN_STATUS,
        Reason.IMPLAUSIBLE,
        Reason.CONFLICTING,
        Reason.MODIFIER,
        Reason.MALFORMED,
        Reason.MISDATED,
        Reason.WITHHELD,
        Reason.UNSURE_NAME,
    }
)


class SetAside(Struct, frozen=True, gc=False):
    """Something that a model would have used, and why it may not."""

    name: str  # the analyte or finding; "" where the resource was too broken to tell
    source: str
    reason: Reason
    detail: str  # a phrase for people, such as 'unit "mg/mmol" is not known'. It may quote the chart.
    time: float | None = None
    date: str = ""


class Chart(Struct):
    """Lists run oldest first, undated findings before the rest, and hold nothing later than `as_of`."""

    patient: str
    as_of: float
    birth: float | None = None
    sex: Sex | None = None
    deceased: bool = False
    results: dict[str, list[Result]] = {}
    findings: dict[str, list[Finding]] = {}
    set_aside: list[SetAside] = []
    # Analytes and findings whose search failed or was cut short.
    unavailable: frozenset[str] = frozenset()
    # What is lost that may have held any input, such as a record too broken to identify.
    gaps: tuple[str, ...] = ()
    drafts: tuple[Draft, ...] = ()
    merged: tuple[str, ...] = ()  # the retired ids whose records are on this chart
    replaced_by: str = ""  # the survivor, if this id is retired
    drafts_unseen: bool = False  # orders are being signed, and the EHR did not say which

    @property
    def drafted(self) -> frozenset[str]:
        return frozenset(draft.order for draft in self.drafts)

    @property
    def age(self) -> float | None:
        """In years. A day's grace makes a birthday count in every time zone and leap cycle."""
        return None if self.birth is None else (self.as_of + DAY - self.birth) / YEAR

    def latest(self, analyte: str, days: float) -> Result | None:
        """The newest result, if it is at most `days` old."""
        series = self.results.get(analyte)
        return series[-1] if series and series[-1].time >= self.as_of - days * DAY else None

    def nearest(self, analyte: str, time: float, days: float) -> Result | None:
        """The result closest to `time` and within `days` of it; of two as close, the later."""
        best, distance = None, days * DAY
        for result in reversed(self.results.get(analyte, ())):
            gap = abs(result.time - time)
            if gap < distance or (gap == distance and best is None):
                best, distance = result, gap
            elif result.time < time:
                break
        return best

    def finding(self, name: str, days: float | None = None) -> Finding | None:
        """The newest word on a finding, present or absent. With `days`, only a dated one that recent."""
        series = self.findings.get(name)
        if not series:
            return None
        newest = series[-1]
        if days is None or (newest.time is not None and newest.time >= self.as_of - days * DAY):
            return newest
        return None

    def has(self, name: str, days: float | None = None) -> bool:
        finding = self.finding(name, days)
        return finding is not None and finding.present

    def is_recent(self, finding: Finding, days: float) -> bool:
        """An undated finding is taken to speak of now."""
        return finding.time is None or finding.time >= self.as_of - days * DAY

    def current(self, name: str, days: float = inf, ended_days: float = 0) -> Finding | None:
        """The newest word on a finding that still holds, present or absent, or None where it is unknown.

        A record with an end holds until `ended_days` after it, and one without for `days` after it
        began. One course of treatment that has ended does not hide another that goes on.
        """
        for finding in reversed(self.findings.get(name, ())):
            if finding.end is None or not finding.present:
                if self.is_recent(finding, days):
                    return finding
                if not finding.present:
                    break
            elif finding.end + ended_days * DAY > self.as_of:
                return finding
        return None

    def active(self, name: str, days: float = inf, ended_days: float = 0) -> Finding | None:
        """`current`, where it is present."""
        finding = self.current(name, days, ended_days) if name in self.findings else None
        return finding if finding and finding.present else None

    def confirmed(self, name: str, days: float = inf, ended_days: float = 0) -> Finding | None:
        """`active`, by the records that are not in doubt. Only this may silence advice."""
        if not (series := self.findings.get(name)):
            return None
        sure = Chart("", self.as_of, findings={name: [it for it in series if not it.unconfirmed]})
        return sure.active(name, days, ended_days)

    def within(self, windows: Mapping[str, float]) -> "Chart":
        """Only the inputs named, and of their results only those inside a window, given in seconds."""
        results = {}
        for name, series in self.results.items():
            if name in windows and (
                recent := series[bisect_left(series, self.as_of - windows[name], key=_time) :]
            ):
                results[name] = recent
        return replace(
            self,
            results=results,
            # Whole: a stay that began before its window may reach into it.
            findings={name: series for name, series in self.findings.items() if name in windows},
            set_aside=self.set_aside_within(windows),
        )

    def set_aside_within(self, windows: Mapping[str, float]) -> list[SetAside]:
        """Of what lies in the future, only the first of each input: on a past date there may be thousands."""
        kept, ahead = [], set()
        for item in self.set_aside:
            if item.name and (
                item.name not in windows or self.as_of - (item.time or self.as_of) > windows[item.name]
            ):
                continue
            if item.reason is Reason.FUTURE:
                if item.name in ahead:
                    continue
                ahead.add(item.name)
            kept.append(item)
        return kept

    def with_entries(self, entries: Iterable[Entry]) -> "Chart":
        """A copy with these entries in their place in time, so that a newer word from the EHR wins."""
        results, findings = dict(self.results), dict(self.findings)
        for entry in entries:
            if entry.time > self.as_of:
                continue
            date, source = (
                datetime.fromtimestamp(entry.time, UTC).astimezone().date().isoformat(),
                f"entered/{entry.id}",
            )
            if entry.name in ANALYTES:
                results[entry.name] = values = list(results.get(entry.name, ()))
                insort(values, Result(entry.time, date, entry.value, source, entered_by=entry.by), key=_time)
            else:
                findings[entry.name] = words = list(findings.get(entry.name, ()))
                finding = Finding(entry.time, date, bool(entry.value), source, entered_by=entry.by)
                insort(words, finding, key=lambda word: float("-inf") if word.time is None else word.time)
        return replace(self, results=results, findings=findings)
