"""A linear model's table of rules, made from the words in its file."""

from collections.abc import Collection
from functools import partial

from models.core.assessment import Assessment
from models.core.chart import Chart
from models.core.phrases import in_sentence, listed
from models.core.rules import Case, Condition, Match, Rule, RuleTable
from models.core.site_rules import rewritten
from models.core.vocabulary import ANALYTES, FINDINGS, ORDERS
from models.linear.parameters import ScoreParameters
from models.linear.reading import read_input

WORDS = ("score",)


def order_for(name: str | None) -> str | None:
    order = (ANALYTES[name].ordered_as or name) if name in ANALYTES else name
    return order if order in ORDERS else None


class Tiered(Case[ScoreParameters]):
    def __init__(
        self,
        chart: Chart,
        assessment: Assessment,
        p: ScoreParameters,
        score: str,
        headline: str,
        explained: Collection[str],
    ) -> None:
        super().__init__(chart, assessment, p)
        self.score, self._headline, self._explained = score, headline, explained
        self.tier = assessment.result or next(iter(assessment.possible), "low")
        self.could_be_high = "high" in assessment.possible
        test = assessment.next_test
        self.settle = f"Check {in_sentence(test)}." if test else "Review the results."
        orders = {it for step in p.steps.values() for it in step.orders if it in ANALYTES or it in FINDINGS}
        self.done = {it for it in orders if read_input(chart, it, p.days)}

    def match(self) -> Match:
        it, parts = self.assessment, self.assessment.contributions
        drivers = sorted(it.inputs, key=lambda name: -abs(parts.get(name, 0)))
        raising = [
            in_sentence(name) for name in drivers if name in self._explained and parts.get(name, 0) > 0
        ][:3]
        return Match(
            {name: it.inputs[name] for name in drivers},
            orders=[order] if (order := order_for(it.next_test)) else [],
            level_of_risk=f"At least {self.tier}" if self.could_be_high else self.tier.capitalize(),
            risk=self._headline and f" ({self._headline})",
            raised=f"Raised most by {listed(raising)}." if raising else "",
            doubt=f"It could be high. {self.settle}" * self.could_be_high,
        )


def in_words(risk: float) -> str:
    return "under 1%" if risk < 0.01 else "over 99%" if risk > 0.99 else f"{risk:.0%}"


def _in_tier(tier: str, case: Tiered) -> Match | None:
    return case.match() if case.tier == tier else None


def _unsettled(case: Tiered) -> Match | None:
    # With no gate, nearly any patient has some input missing, and asking for it would be noise.
    gated = case.p.applies.findings or case.p.applies.results
    return case.match() if case.could_be_high and (gated or case.tier != "low") else None


def _literal(text: str) -> str:
    return rewritten(text, {name: name for name in WORDS})


def table(p: ScoreParameters, source: str) -> RuleTable:
    outcome = _literal(p.advice.outcome)
    rows: list[tuple[Rule, Condition]] = []
    for tier, step in p.steps.items():
        summary = f"{{level_of_risk}} risk of {outcome}{{risk}}. {_literal(step.action)}"
        points = (*map(_literal, step.points), "{raised}", "{doubt}")
        when = f"The tier is {tier}"
        rule = Rule(
            tier, when, step.indicator, "assumed", source, summary, points, "", step.orders, group="tier"
        )
        rows.append((rule, partial(_in_tier, tier)))
    summary = f"Cannot tell if risk of {outcome} is high. {{settle}}"
    rule = Rule(
        "unsettled",
        "A missing input leaves a high tier possible",
        "info",
        "assumed",
        source,
        summary,
        ("{raised}",),
        group="tier",
    )
    return RuleTable([*rows, (rule, _unsettled)])
