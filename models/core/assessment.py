"""What a model concludes about a chart: its scores, and the rules that fired."""

from bisect import bisect_right
from collections.abc import Sequence
from math import inf
from typing import Any, Literal

from msgspec import Struct

from models.core.chart import Draft, Finding, Result, SetAside
from models.core.vocabulary import ANALYTES, with_unit

Status = Literal["scored", "insufficient-data", "not-applicable"]
Indicator = Literal["info", "warning", "critical"]
URGENCY = {"info": 1, "warning": 2, "critical": 3}
TIERS = ("low", "intermediate", "high")
UNSETTLED = "The missing or censored inputs leave more than one result possible."
UNBOUNDED = 1e9  # the end of a range that has none, since JSON lacks infinity


class Used(Struct, frozen=True, omit_defaults=True, gc=False):
    """An input as a model used it."""

    value: float | bool | str
    unit: str = ""
    date: str = ""
    source: str = ""
    comparator: str = ""
    reported: str = ""
    entered_by: str = ""
    limit: str = ""  # what a rule held it against, and whose limit that is

    @classmethod
    def of_result(cls, analyte: str, result: Result) -> "Used":
        unit = ANALYTES[analyte].unit
        return cls(
            result.value,
            unit,
            result.date,
            result.source,
            result.comparator,
            result.reported,
            result.entered_by,
        )

    @classmethod
    def of(cls, name: str, item: "Result | Finding | Used") -> "Used":
        if isinstance(item, Result):
            return cls.of_result(name.removeprefix("earlier_"), item)
        return cls.of_finding(item) if isinstance(item, Finding) else item

    @classmethod
    def of_finding(cls, finding: Finding) -> "Used":
        return cls(finding.present, date=finding.date, source=finding.source, entered_by=finding.entered_by)

    def show(self) -> str:
        """The value with its unit, as the laboratory reported it."""
        if isinstance(self.value, bool):
            return "yes" if self.value else "no"
        if isinstance(self.value, str):
            return self.value
        if self.reported:
            number, _, unit = self.reported.partition(" ")
            return self.comparator + with_unit(number, unit)
        # Never rounded to fewer digits than were reported: 10.44 must not read as 10.4.
        return self.comparator + with_unit(f"{round(self.value, 2):g}", self.unit)


class Concern(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a rule found, in the terms that tell later whether the same rule has news. See `news.py`."""

    rule: str
    urgency: Indicator
    evidence: tuple[str, ...] = ()  # the source and value of each result and finding behind it
    group: str = ""
    time: float = 0  # of the newest of those
    level: float = 0  # the value that the rule watches
    worse_by: float = 0  # the change in it that is news; negative where lower is worse
    better_at: float = 0  # when the patient was last that much better, or before this episode began
    drugs: tuple[str, ...] = ()  # being signed
    normal: float = 0  # the level from which its severity is counted

    @property
    def severity(self) -> int:
        excess = self.normal - self.level if self.worse_by < 0 else self.level - self.normal
        return min(max(50 + round(excess), 0), 99)


class Fired(Struct, frozen=True, omit_defaults=True, gc=False):
    """A rule that fired, in the words that it had at the time. All of them are plain text."""

    rule: str
    source: str
    mention: str = ""  # its line on a card that another rule leads
    summary: str = ""
    points: tuple[str, ...] = ()
    concern: Concern | None = None  # None for a note, which raises no card
    evidence: dict[str, Used] = {}
    orders: tuple[str, ...] = ()  # names from orders.csv
    pending: tuple[str, ...] = ()  # those that it would suggest, had they not been ordered
    drafts: tuple[Draft, ...] = ()  # that it warns against
    said_by: str = ""  # another model whose card says this
    by_site: bool = False  # the site has changed the rule
    muted: Indicator | None = None  # the urgency that it had, where the site lets it raise no card


class Assessment(Struct):
    """One model's answer for one patient. As JSON it is a line of `cds score --json`."""

    patient: str
    model: str
    status: Status
    result: str | None = None  # None unless scored
    scores: dict[str, float] = {}
    ranges: dict[str, tuple[float, float]] = {}  # scores known only as a range
    missing: list[str] = []
    inputs: dict[str, Used] = {}
    set_aside: list[SetAside] = []
    possible: list[str] = []  # the results that the ranges allow, where they allow several
    next_test: str | None = None  # the missing analyte or finding most likely to settle it
    contributions: dict[str, float] = {}  # each input's part in the model's main score
    facts: dict[str, Any] = {}  # what else this model worked out, as plain JSON values
    unchecked: list[str] = []  # needed inputs that could not be fetched or read
    reason: str = ""  # why it is not scored
    version: str = ""
    rules: list[Fired] = []  # in the order of the model's table
    rule_set: str = ""  # a digest of that table

    @property
    def applies(self) -> bool:
        """A rule may speak of a patient whom the score is not for."""
        return self.status != "not-applicable" or any(it.concern for it in self.rules)

    def record(self, score: str, least: float, most: float) -> None:
        if least == most:
            self.scores[score] = least
        else:
            self.ranges[score] = least, most

    def span(self, score: str) -> tuple[float, float]:
        return self.ranges.get(score) or (self.scores[score], self.scores[score])

    def figures(self, digits: int) -> list[str]:
        exact = [f"{name} {value:.{digits}g}" for name, value in self.scores.items()]
        return exact + [
            f"{name} " + " to ".join(f"{it if abs(it) < UNBOUNDED else it * inf:.{digits}g}" for it in ends)
            for name, ends in self.ranges.items()
        ]

    def conclude(self, possible: Sequence[str], reason: str = "") -> bool:
        """Set the result if only one is possible, and say whether that is so."""
        if len(possible) == 1:
            self.status, self.result, self.possible, self.reason = "scored", possible[0], [], ""
        else:
            self.status, self.result, self.possible = "insufficient-data", None, list(possible)
            self.reason = reason or UNSETTLED
        return len(possible) == 1


def tiers_between(least: float, most: float, cuts: Sequence[float]) -> list[str]:
    """The tiers that a range reaches: low below the first cut, and high from the second."""
    first, last = bisect_right(cuts, least), bisect_right(cuts, most)
    return [tier for tier in TIERS[first : last + 1] if tier != "intermediate" or cuts[0] < cuts[1]]
