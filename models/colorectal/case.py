"""What the colorectal rules read of one chart."""

from functools import cached_property
from math import inf
from operator import and_

from models.colorectal.history import anaemic, below, during, iron_studies, open_fit
from models.colorectal.parameters import ColorectalParameters
from models.colorectal.trends import undisturbed
from models.core.assessment import Assessment
from models.core.chart import DAY, YEAR, Chart, Finding, Result
from models.core.context import pending, requested
from models.core.model import is_below
from models.core.phrases import brief, listed, value_of
from models.core.reference import End, limit_for
from models.core.rules import Case, Evidence, Match

ENDOSCOPIES = ("colonoscopy", "upper_endoscopy")
_ENDS: tuple[End, End] = ("lower limit", "upper limit")
_UNCOUNTED = 14  # g/dL: with no count yet, a first one is news if it is well below this


def known_cancer(chart: Chart) -> Finding | None:
    """A record that was never closed is taken as cured after five years."""
    return chart.confirmed("colorectal_cancer", 5 * YEAR / DAY)


class Counted(Case[ColorectalParameters]):
    def __init__(self, chart: Chart, assessment: Assessment, p: ColorectalParameters) -> None:
        super().__init__(chart, assessment, p)
        self.inputs, self.age = assessment.inputs, chart.age or inf
        self.count = count = chart.latest("haemoglobin", p.recent_days)  # the newest, wherever it was taken
        self.value, self.date = (value_of("haemoglobin", count), count.date) if count else ("", "")
        self.in_hospital = bool(count and during(chart, "inpatient_stay", count.time, p, after=0))
        self.trend = undisturbed(chart, ["haemoglobin"], p)[0] if count else []
        self.is_settled = bool(self.trend) and self.trend[-1] is count  # by no stay, operation or pregnancy
        self.mcv = count and chart.nearest("mcv", count.time, p.spacing_days)
        self.small, self.large = (
            limit_for(chart, self.mcv, end, "normal_mcv", ours, p.site_set)
            for end, ours in zip(_ENDS, p.normal_mcv, strict=True)
        )
        if self.mcv and (self.is_microcytic or self.is_macrocytic):
            passed = self.small if self.is_microcytic else self.large
            self.limits["mcv"] = passed.show("mcv", self.mcv.reported)
        self.ferritin = chart.latest("ferritin", p.recent_days)
        if self.ferritin and count and self.ferritin.time < count.time - p.ferritin_days * DAY:
            self.ferritin = None
        self.fit, self.scoped = (
            open_fit(chart, p),
            {it: found for it in ENDOSCOPIES if (found := self._scoped(it))},
        )
        self.done |= {*self.scoped, *["ferritin"] * bool(self.ferritin)}
        if self.fit:
            self.done.discard("colonoscopy")
        tested = chart.finding("fit_positive", p.recent_days) or chart.latest(
            "faecal_haemoglobin", p.recent_days
        )
        if self.fit or tested or "colonoscopy" in self.scoped or pending(chart, "colonoscopy"):
            self.done.add("fit")
        if chart.confirmed("coeliac_disease") or requested(chart, "coeliac_serology"):
            self.done.add("coeliac_serology")
        self.negative_fit = None if self.fit else tested

    def _scoped(self, name: str) -> Finding | None:
        """An endoscopy over a year old does not speak for an anaemia that began after it."""
        found = self.chart.finding(name, self.p.colonoscopy_days)
        if not (found and found.present):
            return None
        well_since = any(it.time > (found.time or 0) and not self.is_anaemic(it) for it in self.trend[:-1])
        return found if self.chart.is_recent(found, 365) or not well_since else None

    def is_anaemic(self, count: Result | None) -> bool:
        return count is not None and anaemic(count, self.chart.sex, self.p)[0]

    def wanted(self, *orders: str) -> list[str]:
        return [it for it in orders if it not in self.done and not pending(self.chart, it)]

    def counted(
        self, more: Evidence | None = None, count: Result | None = None, *orders: str, **words: object
    ) -> Match:
        """A match that watches the newest haemoglobin, or `count` if that is lower."""
        level = min((it.value for it in (count, self.count) if it), default=_UNCOUNTED)
        # Counts swing in hospital and with transfusion, so only a return to normal ends an episode.
        well = ((it.time, it.value) for it in self.counts if not self.is_anaemic(it))
        evidence = {"haemoglobin": self.count, **(more or {})}
        return Match(evidence, level, well, 0, orders, **words)

    @property
    def counts(self) -> list[Result]:
        """Those in the look-back, which is all that is stored."""
        since = self.chart.as_of - self.p.history_days * DAY
        return [it for it in self.chart.results.get("haemoglobin", ()) if it.time >= since]

    @cached_property
    def menstruates(self) -> bool:
        chart = self.chart
        until = 55 if chart.confirmed("heavy_periods") else 50
        return chart.sex == "female" and self.age < until and not chart.confirmed("menopause", inf, inf)

    @cached_property
    def deficiency(self) -> tuple[Result, Result, bool] | None:
        """The ferritin and haemoglobin of a present iron-deficiency anaemia, and whether it is sure."""
        if not (studies := "ferritin" in self.chart.results and iron_studies(self.chart, self.trend, self.p)):
            return None
        ferritin, count = studies
        low_iron = below("ferritin", ferritin, self.p.ferritin_below)
        surely, perhaps = map(and_, low_iron, anaemic(count, self.chart.sex, self.p))
        return (ferritin, count, surely) if perhaps else None

    @cached_property
    def past_deficiency(self) -> tuple[Result, Result] | None:
        """The newest iron-deficiency anaemia that no colonoscopy has followed or closely gone before."""
        chart, p = self.chart, self.p
        scoped = max(
            (it.time or inf for it in chart.findings.get("colonoscopy", ()) if it.present), default=-inf
        )
        for ferritin in reversed(chart.results.get("ferritin", ())):
            if ferritin.time < max(scoped + YEAR, chart.as_of - 3 * YEAR):
                break
            count = is_below("ferritin", ferritin, p.ferritin_below) and chart.nearest(
                "haemoglobin", ferritin.time, 30
            )
            if count and self.is_anaemic(count) and not during(chart, "pregnancy", count.time, p):
                return ferritin, count
        return None

    @property
    def is_microcytic(self) -> bool:
        return self.mcv is not None and is_below("mcv", self.mcv, self.small.value)

    @property
    def cells_shrink(self) -> bool:
        return self.is_microcytic or ("earlier_mcv" in self.inputs and not self.is_macrocytic)

    @property
    def is_macrocytic(self) -> bool:
        return self.mcv is not None and self.mcv.value > self.large.value

    @property
    def iron_is_low(self) -> bool:
        return self.ferritin is not None and is_below("ferritin", self.ferritin, self.p.ferritin_below)

    @property
    def iron_is_ample(self) -> bool:
        return self.ferritin is not None and self.ferritin.value >= self.p.replete_from

    @cached_property
    def tier(self) -> str:
        """Of the trend alone. A later count that has recovered overtakes it."""
        tier: str = self.assessment.facts.get("measured_tier", "low")
        if tier == "low" or not self.count or self.count.value < self.trend[-1].value + self.p.recovered_by:
            return tier
        return tier if during(self.chart, "transfusion", self.count.time, self.p) else "low"

    def trending(self, *orders: str, **words: object) -> Match:
        """It speaks of the lower of the trend's last count and the newest."""
        assert self.count is not None
        now = min(self.count, self.trend[-1], key=lambda it: it.value)
        value, earlier = value_of("haemoglobin", now), self.inputs.get("earlier_haemoglobin")
        if earlier:
            shown = slice(None if earlier.date[:7] == now.date[:7] else 7)  # the month, if that is enough
            change = f"Hb fell from {brief(earlier)} ({earlier.date[shown]}) to {value} ({now.date[shown]})"
        else:
            change = (
                f"Hb {value}"
                + (f" with MCV {value_of('mcv', self.mcv)}" if self.mcv else "")
                + f" ({now.date[:7]})"
            )
        names = ("earlier_haemoglobin", "mcv", "earlier_mcv", "platelets")
        evidence = {
            "haemoglobin": now,
            **{it: self.inputs.get(it) for it in names},
            "ferritin": self.ferritin,
        }
        if "mcv" in self.assessment.missing and not self.chart.latest("mcv", self.p.repeat_days):
            orders = ("blood_count", *orders)
        return self.counted(
            evidence, self.trend[-1], *orders, change=change, step=next_step(self.wanted(*orders)), **words
        )


def next_step(orders: list[str]) -> str:
    names = [{"fit": "FIT", "blood_count": "a blood count"}.get(it, it) for it in orders]
    return (
        "consider colonoscopy"
        if "colonoscopy" in names
        else f"check {listed(names)}"
        if names
        else "look for the cause"
    )


def counts_below(case: Counted, limit: float, days: float = inf) -> bool:
    count = case.count
    return bool(
        count and count.time >= case.chart.as_of - days * DAY and is_below("haemoglobin", count, limit)
    )


def marrow_cause(case: Counted) -> tuple[str, Finding] | None:
    causes = {
        "chemotherapy": case.chart.confirmed("chemotherapy", 120, 90),
        "marrow_disease": case.chart.confirmed("marrow_disease"),
    }
    return next(((name, it) for name, it in causes.items() if it), None)
