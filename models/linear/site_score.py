"""What the scores that a site writes as a file share: who they apply to, their tiers and their cards."""

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence

from models.core.assessment import Assessment, tiers_between
from models.core.chart import Chart
from models.core.errors import LabcardsError
from models.core.figures import Figure, scale
from models.core.model import Input, Model, bounds
from models.core.phrases import in_sentence
from models.core.scores import Score, percent, two_places
from models.core.shapes import Pair
from models.core.site_rules import check_placeholders
from models.core.vocabulary import ANALYTES
from models.linear.parameters import DEMOGRAPHICS, ScoreParameters, check_threshold
from models.linear.reading import look_back, read_input
from models.linear.rules import WORDS, Tiered, in_words, order_for, table


class SiteScore(Model):
    p: ScoreParameters
    words = WORDS
    recorded: frozenset[str] = frozenset()  # findings that count as absent unless recorded
    explained: Collection[str] = ()  # the inputs that a card may say raised the score

    def declare(self, inputs: Mapping[str, float | None], name: str = "Score") -> None:
        """`inputs` has each one's own look-back in days, if any."""
        p = self.p
        self.ages = p.applies.ages
        self.take_rules(table(p, self.definition.card.source))
        try:
            p.check_names()
        except ValueError as error:
            raise LabcardsError(f"The parameters of {self.id} are not valid: {error}") from None
        self.main_score = "risk" if p.link == "logistic" else "score"
        self.scores = {"risk": Score("Risk", percent)} if p.link == "logistic" else {}
        self.scores |= {"score": Score(name)}
        self._cuts = p.cuts.low_below, p.cuts.high_from
        self._asked = [*p.applies.findings, *(limit.input for limit in p.applies.results)]
        self._days = {name: look_back(name, p.days) for name in (*self._asked, *p.applies.unless)}
        self._days |= {name: days or look_back(name, p.days) for name, days in inputs.items()}
        self.reads_sex = bool(p.applies.sex) or not inputs.keys().isdisjoint(("male", "female"))
        self._charted = [name for name in inputs if name not in DEMOGRAPHICS]
        # With no other gate, having any one of its inputs is what makes the model apply.
        self.inputs = tuple(
            Input(name, days, "gate" if name in (self._asked or self._charted) else "score")
            for name, days in self._days.items()
            if name not in DEMOGRAPHICS
        )
        self.relevant_orders = frozenset(
            p.advice.relevant_orders or filter(None, map(order_for, self._charted))
        )

    def check(self) -> None:
        super().check()
        for limit in self.p.applies.results:
            for value in {limit.above, limit.below} - {-1e100, 1e100, 0}:
                check_threshold(limit.input, value, limit.unit, f"applies.results, {limit.input}")
        steps = self.p.steps.values()
        try:
            check_placeholders(self.p.advice.outcome, ())
            for text in (it for step in steps for it in (step.action, *step.points)):
                check_placeholders(text, WORDS)
        except ValueError as error:
            raise LabcardsError(f"advice: {error}") from None

    @abstractmethod
    def add_up(self, chart: Chart, assessment: Assessment) -> Pair:
        """The least and the most that the score may be. It notes the inputs, and what is missing."""

    def write(self, least: float, most: float) -> str:
        """The main score, for a card."""
        show = in_words if self.p.link == "logistic" else two_places
        return " to ".join(dict.fromkeys(map(show, (least, most))))

    def headline(self, assessment: Assessment) -> str:
        """What a summary gives in brackets."""
        return in_words(assessment.scores["risk"]) if "risk" in assessment.scores else ""

    def tiers(self, least: float, most: float) -> list[str]:
        return tiers_between(least, most, self._cuts)

    def excludes(self, chart: Chart) -> str | None:
        applies = self.p.applies
        if applies.sex and chart.sex not in (None, applies.sex):
            return f"For {applies.sex} patients."
        for name in applies.findings:
            if not self._has(chart, name):
                return f"No record of {in_sentence(name)}."
        for name in applies.unless:
            if self._has(chart, name) and chart.confirmed(name, math.inf, math.inf):
                return f"Not for patients with {in_sentence(name)}."
        for limit in applies.results:
            result = chart.latest(limit.input, self._days[limit.input] or math.inf)
            low, high = bounds(limit.input, result)
            if result is None or not limit.admits(low, high):
                return f"No recent {in_sentence(limit.input)} in the model's range."
        if self._asked or not self._charted:
            return None
        if any(read_input(chart, name, self._days[name]) for name in self._charted):
            return None
        return "None of the model's inputs is recorded recently."

    def score(self, charts: Sequence[Chart]) -> list[Assessment]:
        return [self._score(chart) for chart in charts]

    def case(self, chart: Chart, assessment: Assessment) -> Tiered | None:
        if assessment.result == "low":
            return None
        score = self.write(*assessment.span(self.main_score))
        return Tiered(chart, assessment, self.p, score, self.headline(assessment), self.explained)

    def score_line(self, assessment: Assessment) -> str:
        key = self.main_score
        why = ", over all that the unknown inputs could be" if key in assessment.ranges else ""
        return f"{self.scores[key].label} {self.write(*assessment.span(key))}{why}; {self.high_tier()}"

    def high_tier(self) -> str:
        cut = self._cuts[1]
        return f"high from {cut * 100:g}%" if self.main_score == "risk" else f"high from {two_places(cut)}"

    def figures(self, assessment: Assessment) -> list[Figure]:
        return [scale(self.scores, assessment, self.main_score, self._cuts)]

    def _has(self, chart: Chart, name: str) -> bool:
        found = read_input(chart, name, self._days[name])
        return bool(found and found[0])

    def _score(self, chart: Chart) -> Assessment:
        assessment = Assessment(chart.patient, self.id, "scored")
        least, most = self.add_up(chart, assessment)
        for name in self._asked:
            if found := read_input(chart, name, self._days[name]):
                assessment.inputs[name] = found[1]
        assessment.record("score", least, most)
        if self.p.link == "logistic":
            assessment.record("risk", _risk(least), _risk(most))
        if assessment.conclude(self.tiers(*assessment.span(self.main_score))):
            assessment.next_test = None
        return assessment

    def unknown(self, chart: Chart, name: str) -> Pair:
        """The range of an input that the chart lacks."""
        if name in self.recorded:  # only a search that worked can show that nothing is recorded
            return (0, 1) if name in self._unchecked(chart, frozenset([name])) else (0, 0)
        return bounds(name, None) if name in ANALYTES else (0, 1)


def _risk(log_odds: float) -> float:
    return 1 / (1 + math.exp(min(-log_odds, 700)))
