"""The risk of variceal bleeding in cirrhosis, and the route to a screening endoscopy."""

from collections.abc import Sequence
from itertools import product
from math import inf, log
from typing import NamedTuple

import numpy as np

from models.cirrhosis import Cirrhosis, shared_rules
from models.cirrhosis.history import DIAGNOSES, bleeds, decompensation, since_transplant, why_not_cirrhosis
from models.core.assessment import TIERS, Assessment, Used
from models.core.chart import Chart
from models.core.definition import Definition, shipped_definition
from models.core.errors import LabcardsError
from models.core.figures import Figure
from models.core.model import Input, Model, bounds, context
from models.core.refitting import Refitting, Values
from models.core.rules import rules_of
from models.varices import formulas, rules
from models.varices.explainer import VaricesExplainer
from models.varices.figure import SCORES, relative_odds
from models.varices.gather import Signs, endoscopy_date, reasons_to_look, signs_of, valid_from
from models.varices.parameters import SIGNS, VaricesParameters
from models.varices.rules import Portal


class Outcome(NamedTuple):
    """What follows from one state of the three signs, over every way to fill in the unknown ones."""

    odds: tuple[float, float]
    tiers: list[str]
    unknown: list[str]
    log_odds: dict[str, float]


class Varices(Model):
    ages, rules = (18, float("inf")), rules_of(shared_rules, rules)
    words = ("disease", "Disease")
    relevant_orders = frozenset(
        {
            "upper_endoscopy",
            "liver_stiffness",
            "liver_panel",
            "blood_count",
            "inr",
            "anticoagulant",
            "heparin",
            "nsaid",
        }
    )

    explainer = VaricesExplainer
    screens_by = DIAGNOSES | {*SIGNS[:2]}
    scores, main_score, contribution = SCORES, "odds_ratio", "the logarithm of the finding's odds ratio"

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.p = p = self.parameters(VaricesParameters)
        self._liver = Cirrhosis(shipped_definition("cirrhosis"))  # for the Child-Pugh class
        self.inputs = (
            *shared_rules.INPUTS,
            *(Input(name, None) for name in (*SIGNS, "oesophageal_varices", "variceal_bleeding")),
            Input("platelets", p.platelet_days),
            Input("liver_stiffness", p.imaging_days, "gate"),
            *context("spleen_length", days=p.imaging_days),
            *context("ascites_grade", "encephalopathy_grade", days=p.decompensation_days),
            *context("bilirubin_total", "inr", "albumin", "sodium", "creatinine", days=97),
            *context("beta_blocker", "anticoagulant", "asthma_or_heart_block"),
        )
        self._outcomes = {
            signs: _outcome(signs, p) for signs in product((None, False, True), repeat=len(SIGNS))
        }

    def excludes(self, chart: Chart) -> str | None:
        reason = why_not_cirrhosis(chart)
        if reason is None:
            return None
        # Cirrhosis is often uncoded, and varices like these need attention whatever caused them.
        found = [it for it in (*SIGNS[:2], "variceal_bleeding") if chart.active(it, self.p.endoscopy_days)]
        if chart.confirmed("liver_transplant", inf, inf):
            return None if any(since_transplant(chart, name) for name in found) else reason
        stiffness = chart.latest("liver_stiffness", self.p.imaging_days)
        is_stiff = stiffness and bounds("liver_stiffness", stiffness)[0] >= self.p.advanced_from
        return None if found or is_stiff else reason

    def needs_more(self, screened: Chart) -> bool:
        return not DIAGNOSES.isdisjoint(screened.findings) or self.concerns(screened)

    def score(self, charts: Sequence[Chart]) -> list[Assessment]:
        return [self._assessment(chart) for chart in charts]

    def case(self, chart: Chart, assessment: Assessment) -> Portal:
        return Portal(chart, assessment, self.p)

    def score_line(self, assessment: Assessment) -> str:
        least = assessment.span("odds_ratio")[0]
        return (
            f"Odds of having bled about {float(f'{least:.2g}'):g} times those without these findings"
            if least > 1
            else ""
        )

    def figures(self, assessment: Assessment) -> list[Figure]:
        return [relative_odds(assessment, self.p)]

    def refit(self, work: Refitting) -> Values:
        if not work.whole:
            raise LabcardsError(
                "varices has no constant, centres or cuts. To refit its odds ratios, give --whole."
            )
        signs = list(self.p.odds_ratios)
        ones = {"odds_ratios": dict.fromkeys(signs, np.e)}
        x, group = work.complete("the fit", lambda one: [one.contributions.get(it) for it in signs], ones)
        work.notes.append("The tiers follow the findings, and do not move with the odds ratios.")
        return {
            "odds_ratios": dict(zip(signs, np.exp(work.logistic(group == 1, x)[1:]).tolist(), strict=True))
        }

    def _assessment(self, chart: Chart) -> Assessment:
        p = self.p
        inputs: dict[str, Used] = {}
        history = bleeds(chart, p.bleed_gap_days, p.rebleeding_days)
        decompensated = decompensation(chart, p.decompensation_days)
        since = valid_from(history, decompensated, p)
        odds, tiers, unknown, log_odds = self._outcomes[signs_of(chart, since, p, inputs)]
        scoped = endoscopy_date(chart, since, p, inputs)
        reasons = reasons_to_look(chart, history, decompensated, p, inputs)
        if cirrhosis := chart.current("cirrhosis"):
            inputs["cirrhosis"] = Used.of_finding(cirrhosis)
        child_c = (
            "oesophageal_varices" in reasons
            and "child_pugh_c" in self._liver.score([chart])[0].facts["decompensation"]
        )
        assessment = Assessment(
            chart.patient,
            self.id,
            "scored",
            missing=unknown.copy(),
            inputs=inputs,
            contributions=log_odds.copy(),
            facts={
                "endoscopy_date": scoped,
                "endoscopy_reasons": reasons,
                "bleeds": history.episodes,
                "rebleeding": "variceal_rebleeding" in reasons,
                "child_pugh_c": child_c,
            },
        )
        assessment.record("odds_ratio", *odds)
        if assessment.conclude(TIERS[2:] if child_c or history.last else tiers):
            return assessment
        if scoped is not None:
            assessment.reason, assessment.next_test = (
                "Not all of the endoscopy's findings are recorded.",
                unknown[0],
            )
            return assessment
        assessment.reason = "No recent endoscopy is on the record."
        untested = (
            [] if reasons else [name for name in ("platelets", "liver_stiffness") if name not in inputs]
        )
        assessment.missing += untested
        assessment.next_test = untested[0] if untested else "upper_endoscopy"
        return assessment


def _outcome(signs: Signs, p: VaricesParameters) -> Outcome:
    completions = np.array(list(product(*((False, True) if sign is None else (sign,) for sign in signs))))
    odds = formulas.odds_ratio(completions, p)
    known = dict(zip(SIGNS, signs, strict=True))
    return Outcome(
        (float(odds.min()), float(odds.max())),
        [TIERS[tier] for tier in np.unique(formulas.tier(completions, p))],
        [name for name, sign in known.items() if sign is None],
        {
            name: log(ratio) if known[name] else 0.0
            for name, ratio in p.odds_ratios.items()
            if known[name] is not None
        },
    )


MODEL = Varices
