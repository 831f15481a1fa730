"""What every model declares, and the rules that hold for all of them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from math import inf
from types import MappingProxyType
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from models.core.assessment import TIERS, Assessment, Fired, Used
from models.core.chart import DAY, UNREADABLE, Chart, Result, SetAside
from models.core.definition import SITE_SOURCE, SITE_TABLES, Definition, shipped_parameters
from models.core.errors import LabcardsError
from models.core.explainer import Explainer
from models.core.figures import Figure, scale
from models.core.phrases import DRAFTS_UNSEEN, could_not_check, could_not_see
from models.core.refitting import Refitting, Values
from models.core.rules import Case, RuleTable
from models.core.scores import Score
from models.core.shapes import Pair
from models.core.site_rules import SiteRules
from models.core.vocabulary import ANALYTES, FINDINGS, ORDERED, PENDING_DAYS

T = TypeVar("T")


class Input(Struct, frozen=True):
    """An analyte or finding that a model reads. It is given nothing older than `days`.

    A gate decides whether the model applies, a score input moves the result, and context only
    adds a remark.
    """

    name: str
    days: float | None  # None: at any time
    role: Literal["gate", "score", "context"] = "score"
    # Where earlier results matter too: an unreadable one is missed unless another lies this near.
    series_days: float | None = None
    limit: float | None = None  # a newest result such as ">10" must lie clearly on one side of this
    # Where it changes slowly: a readable result this near stands in for an unreadable newest one.
    repeat_days: float | None = None


class Model(ABC):
    """Searches, forms, pages, validation and docs all follow from what a subclass declares here."""

    inputs: tuple[Input, ...]
    rules: RuleTable
    relevant_orders: frozenset[str]  # names from orders.csv
    ages: Pair = (0, inf)  # that the score is for, in years: from the first, below the second
    rule_ages: Pair | None = None  # where rules speak of other ages too

    scores: Mapping[str, Score]  # in the order in which they are shown
    main_score: str  # the one that is validated; with a minus sign where lower is worse
    contribution = "the input's part in the score"
    results: Sequence[str] = TIERS
    # The ways to act on a result, the main one first.
    actions: Mapping[str, Collection[str]] = MappingProxyType(
        {"High": TIERS[2:], "Intermediate or high": TIERS[1:]}
    )
    words: Collection[str] = ()  # attributes of its case that a site may name in any rule
    retired: Collection[str] = ()  # parameters that a released file may still have
    screens_by: Collection[str] = ()  # inputs besides its gates that `needs_more` reads
    base_kind = ""  # another kind, whose shipped parameters it builds on
    horizon_days: float | None = None  # of a risk that is for a fixed time
    explainer: type[Explainer[Any]] = Explainer

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.id = definition.id
        self.version = definition.fingerprint()
        # A stored version is older than some parameters, and takes the shipped value of each.
        shipped = shipped_parameters(self.base_kind or definition.kind)
        self.graded = {
            name: it for name, it in (shipped | definition.parameters).items() if name not in SITE_TABLES
        }
        self._known = set(shipped)
        tables = {name: it for name, it in definition.parameters.items() if name in SITE_TABLES}
        self.site = self._converted({name: it.value for name, it in tables.items()}, SiteRules)
        self._site_source = tables["rules"].source if "rules" in tables else ""
        # A limit that the site chose outranks a laboratory's.
        self._site_set = {
            name
            for name, it in self.graded.items()
            if name in shipped and (it.value != shipped[name].value or it.source.startswith(SITE_SOURCE))
        } | {f"{rule}.{name}" for rule, change in self.site.rules.items() for name in change.limits}
        if hasattr(self, "rules"):
            self.take_rules(self.rules)

    def __reduce__(self) -> tuple[type["Model"], tuple[Definition]]:
        """Built again in another process, which then knows the site's own orders and analytes."""
        return type(self), (self.definition,)

    def take_rules(self, table: RuleTable) -> None:
        self._shipped_rules, self.rules = table, self.site.applied_to(table, self._site_source, self.words)

    def parameters(self, shape: type[T]) -> T:
        """The definition's values, checked against a Struct with a field for each parameter."""
        values = {name: parameter.value for name, parameter in self.graded.items()}
        fields = {*getattr(shape, "__struct_fields__", ())}
        self._known |= fields - {"site_set"}
        return self._converted(values | ({"site_set": self._site_set} if "site_set" in fields else {}), shape)

    def _converted(self, values: Mapping[str, Any], shape: type[T]) -> T:
        try:
            return msgspec.convert(values, shape)
        except msgspec.ValidationError as error:
            raise LabcardsError(f"The parameters of {self.id} are not valid: {error}") from None

    def check(self) -> None:
        """Refuse a site's mistakes in a new file. A stored version is not checked, since it must open."""
        written = [
            name
            for name, it in self.graded.items()
            if name not in self.retired or it.source.startswith(SITE_SOURCE)
        ]
        self.definition.check_names(written, self._known)
        self.site.check(self._shipped_rules, self.words)

    @abstractmethod
    def excludes(self, chart: Chart) -> str | None:
        """Why the score does not apply, age and death aside, or None. Runs on every hook: keep it cheap."""

    @abstractmethod
    def score(self, charts: Sequence[Chart]) -> list[Assessment]:
        """Assess charts that the model applies to, all at once. Each has an age."""

    def watches(self, chart: Chart) -> bool:
        """Whether a rule may fire though the score does not apply. Runs on every hook: keep it cheap."""
        return False

    def case(self, chart: Chart, assessment: Assessment) -> Case[Any] | None:
        """What the rules' conditions read, or None where none can hold."""
        return Case(chart, assessment, None)

    def score_line(self, assessment: Assessment) -> str:
        """The scores as a card gives them."""
        known = assessment.scores | assessment.ranges
        return "; ".join(
            f"{it.label} {it.show(*assessment.span(key))}" for key, it in self.scores.items() if key in known
        )

    def figures(self, assessment: Assessment) -> list[Figure]:
        """Pictures of an assessment that has scores."""
        return [scale(self.scores, assessment, self.main_score.lstrip("-"))]

    @property
    def explain(self) -> Explainer[Any]:
        return self.explainer(self)

    def refit(self, work: Refitting) -> Values:
        """New values for some parameters, from a site's patients."""
        raise LabcardsError(f"{self.id} has nothing that can be refitted.")

    def concerns(self, chart: Chart) -> bool:
        """Whether `assess` may have anything to say."""
        return self.out_of_scope(chart) is None and (
            self._not_for(chart) is None or self.watches(chart) or bool(self._unchecked(chart, self.gates))
        )

    @cached_property
    def screening(self) -> frozenset[str]:
        return self.gates | frozenset(self.screens_by)

    def needs_more(self, screened: Chart) -> bool:
        """From a chart that may have only `screening`: whether the rest could bring a card."""
        return self.concerns(screened)

    def assess(self, charts: Sequence[Chart]) -> list[Assessment]:
        """One assessment for each chart, in order."""
        reasons = [self.out_of_scope(chart) or self._not_for(chart) for chart in charts]
        pending = [
            it for it, reason in zip(charts, reasons, strict=True) if not reason and it.birth is not None
        ]
        scored = iter(self.score(pending) if pending else ())
        assessments = []
        for chart, reason in zip(charts, reasons, strict=True):
            is_scored = not reason and chart.birth is not None
            it = (
                next(scored)
                if is_scored
                else Assessment(chart.patient, self.id, "not-applicable", reason=reason or "")
            )
            it.version, it.rule_set = self.version, self.rules.digest
            assessments.append(it)
            if chart.set_aside:
                it.set_aside = self._once_each(chart.set_aside_within(self.windows))
            if reason and self.out_of_scope(chart):
                continue
            if not (reason or is_scored):
                it.missing = ["age"]
                self._mark_unchecked(it, ["age"])
            elif self._may_be_unchecked(chart):
                self._mark_unchecked(it, self._unchecked(chart, self._needed if is_scored else self.gates))
            if (is_scored or self.watches(chart)) and (case := self.case(chart, it)):
                it.rules = self.rules.run(case)
                if it.rules and (unseen := sorted(chart.unavailable & self.windows.keys() - self._needed)):
                    it.rules.append(Fired("context-unseen", "", could_not_see(unseen)))
                if it.rules and chart.drafts_unseen:
                    it.rules.append(Fired("drafts-unseen", "", DRAFTS_UNSEEN))
        return assessments

    def _once_each(self, items: list[SetAside]) -> list[SetAside]:
        """One diagnosis may be several findings, as cirrhosis is liver disease. The first input stands."""
        records: dict[object, SetAside] = {}
        for item in items:
            is_plain = item.name in FINDINGS and item.reason not in UNREADABLE
            kept = records.setdefault(
                key := (item.source, item.reason, item.time) if is_plain else item, item
            )
            if is_plain and self._ranks[item.name] < self._ranks[kept.name]:
                records[key] = item
        return list(records.values())

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {name: rank for rank, name in enumerate(self.windows)}

    def out_of_scope(self, chart: Chart) -> str | None:
        """Why age or death alone rules out both the score and the rules, or None."""
        return "The patient has died." if chart.deceased else _wrong_age(chart, self.rule_ages or self.ages)

    def _not_for(self, chart: Chart) -> str | None:
        return _wrong_age(chart, self.ages) or self.excludes(chart)

    @staticmethod
    def _mark_unchecked(assessment: Assessment, unchecked: list[str]) -> None:
        """Neither "low" nor "does not apply" may stand where an input could not be checked."""
        assessment.unchecked = unchecked
        if unchecked and (assessment.status == "not-applicable" or assessment.result == "low"):
            assessment.status, assessment.result = "insufficient-data", None
            assessment.reason = could_not_check(unchecked)

    def _may_be_unchecked(self, chart: Chart) -> bool:
        return bool(chart.set_aside or chart.unavailable or chart.gaps or self._open_ended(chart))

    def _unchecked(self, chart: Chart, names: frozenset[str]) -> list[str]:
        """Those of `names` that were not fetched, or whose newest entry could not be read."""
        unchecked = {*(names & chart.unavailable), *chart.gaps, *names.intersection(self._open_ended(chart))}
        for item in chart.set_aside_within(self.windows):
            if item.name in names and item.reason in UNREADABLE and self._is_missed(chart, item):
                unchecked.add(item.name)
        return sorted(unchecked)

    def _is_missed(self, chart: Chart, item: SetAside) -> bool:
        """Whether nothing readable can stand in for it."""
        series = chart.results.get(item.name) or chart.findings.get(item.name)
        if not series or item.time is None:
            return True
        if (newer_by := item.time - (series[-1].time or item.time)) > 0:
            return newer_by > self._repeat_days.get(item.name, 0) * DAY
        days = self._series_days.get(item.name)
        return days is not None and chart.nearest(item.name, item.time, days) is None

    def _open_ended(self, chart: Chart) -> list[str]:
        found = []
        for name, limit in self._limits.items():
            series = chart.results.get(name)
            if series and series[-1].comparator and chart.as_of - series[-1].time <= self.windows[name]:
                least, most = bounds(name, series[-1])
                found += [name] * (least < limit < most)
        return found

    @cached_property
    def _limits(self) -> dict[str, float]:
        return {item.name: item.limit for item in self.inputs if item.limit is not None}

    @cached_property
    def _series_days(self) -> dict[str, float]:
        return {item.name: item.series_days for item in self.inputs if item.series_days}

    @cached_property
    def _repeat_days(self) -> dict[str, float]:
        return {item.name: item.repeat_days for item in self.inputs if item.repeat_days}

    @cached_property
    def windows(self) -> dict[str, float]:
        """Each input's look-back, in seconds."""
        windows: dict[str, float] = {}
        for item in self.all_inputs:
            windows[item.name] = max(inf if item.days is None else item.days * DAY, windows.get(item.name, 0))
        return windows

    @cached_property
    def all_inputs(self) -> tuple[Input, ...]:
        """With any order that may be suggested, so that one already placed is seen."""
        orders = {order for rule in self.rules.rules.values() for order in rule.orders} | self.relevant_orders
        placed = (Input(ORDERED[it], PENDING_DAYS[it], "context") for it in sorted(orders & ORDERED.keys()))
        return (*self.inputs, *placed)

    @cached_property
    def gates(self) -> frozenset[str]:
        return frozenset(item.name for item in self.inputs if item.role == "gate")

    @cached_property
    def _needed(self) -> frozenset[str]:
        return frozenset(item.name for item in self.inputs if item.role != "context")


def _wrong_age(chart: Chart, ages: Pair) -> str | None:
    if (age := chart.age) is None or ages[0] <= age < ages[1]:
        return None
    return f"For ages {ages[0]:g} and over." if age < ages[0] else f"For ages under {ages[1]:g}."


def context(*names: str, days: float | None = None) -> tuple[Input, ...]:
    return tuple(Input(name, days, "context") for name in names)


def bounds(
    analyte: str, result: Result | Used | None, usual: Mapping[str, Pair] = MappingProxyType({})
) -> Pair:
    """The least and the most that a value may be: itself, or wider where it is censored or missing.

    `usual` has the range that covers nearly all of a model's patients. Without one, or past it, the
    range is all that a living patient can have.
    """
    if result is not None and not result.comparator:
        return float(result.value), float(result.value)
    limits = ANALYTES[analyte]
    low, high = usual.get(analyte, (limits.low, limits.high))
    if result is None:
        return low, high
    value = float(result.value)
    if result.comparator == "<":
        return low if low < value else min(limits.low, value), value
    return value, high if high > value else max(limits.high, value)


def is_below(analyte: str, result: Result, limit: float) -> bool:
    """Surely so, even where the result is censored."""
    most = bounds(analyte, result)[1]
    return most < limit or (most == limit and result.comparator == "<")
