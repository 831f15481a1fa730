"""The likely cause of a raised calcium, from Fraser, Healy and Watson's discriminant functions."""

from collections.abc import Sequence
from math import inf
from types import MappingProxyType

import numpy as np

from models.core.assessment import Assessment, Used
from models.core.chart import DAY, Chart
from models.core.definition import Definition
from models.core.errors import LabcardsError
from models.core.figures import Figure
from models.core.model import Input, Model, context
from models.core.model import bounds as bounds
from models.core.phrases import listed
from models.core.refitting import Refitting, Values
from models.core.rules import rules_of
from models.core.shapes import Pair as Pair
from models.hypercalcaemia import rules
from models.hypercalcaemia.episode import (
    CALCIUMS,
    SOURCES,
    Panel,
    draw_at,
    episode_of,
    first_panel,
    limits_of,
    pth_of,
)
from models.hypercalcaemia.episode import UREA_PER_NITROGEN as UREA_PER_NITROGEN
from models.hypercalcaemia.explainer import CalciumExplainer
from models.hypercalcaemia.figure import SCORES, on_the_plane
from models.hypercalcaemia.parameters import GROUP_NAMES, GROUPS, PARATHYROID, TERMS, HypercalcaemiaParameters
from models.hypercalcaemia.plane import Plane, features
from models.hypercalcaemia.refit import refit
from models.hypercalcaemia.rules import MEDICINES, Calcium


class Hypercalcaemia(Model):
    rules, rule_ages = rules_of(rules), (0, inf)
    relevant_orders = frozenset(
        {"calcium_total", "calcium_ionised", "pth", "phosphate", "alp", "albumin", "esr", "metabolic_panel"}
        | {"thiazide", "lithium", "calcium_or_vitamin_d"}
    )

    explainer = CalciumExplainer
    retired = ("retest_days",)
    words = ("calcium", "value", "date", "degree")
    scores, main_score, results = SCORES, "-df1", (*GROUPS, "equivocal")
    actions = MappingProxyType({"Parathyroid pattern": PARATHYROID})
    contribution = "the input's term in the first function. A higher sum lies further right"

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.p = p = self.parameters(HypercalcaemiaParameters)
        self.plane = Plane(p.weights, p.centres, p.radius)
        self.ages = (p.adult_from, inf)
        history = max(p.history_days, p.calcium_days, p.unrepeated_days)
        episode = p.calcium_days + p.episode_days
        self.inputs = (
            *(
                Input(
                    name,
                    history,
                    "gate",
                    limit=p.ionised_above if name == "calcium_ionised" else p.calcium_above,
                )
                for name in CALCIUMS
            ),
            Input("albumin", history + p.albumin_days, "gate"),
            *(
                Input(name, episode + (p.esr_days if name == "esr" else p.panel_days))
                for names in SOURCES.values()
                for name in names
            ),
            Input("pth", p.history_days),
            Input("creatinine", 97, "context"),
            *context("hyperparathyroidism", "hypocalciuric_hypercalcaemia", "parathyroidectomy", "pregnancy"),
            *context("cancer", "metastatic_cancer", "granulomatous_disease", "palliative_care"),
            *context("dialysis", "kidney_transplant", "heart_failure", *MEDICINES),
        )
        results = self.plane.results
        self._possible = [
            sorted(result for bit, result in enumerate(results) if bits >> bit & 1)
            for bits in range(1 << len(results))
        ]
        weights = self.plane.weights
        self._reach = np.abs(np.stack([weights.real, weights.imag], axis=1)) / 2
        # The input that can move the point furthest is the likeliest to settle the group.
        low, high = features(
            np.reshape(limits_of([None] * len(TERMS), p), (-1, 2)).T, p.alp_per_king_armstrong
        )
        self._by_leverage = [TERMS[index] for index in np.argsort((low - high) * np.abs(weights))]

    def check(self) -> None:
        super().check()
        p = self.p
        if p.calcium_above > p.calcium_severity[0] or p.ionised_above > p.ionised_severity[0]:
            raise LabcardsError("calcium_above and ionised_above must not lie above their moderate bands.")

    def excludes(self, chart: Chart) -> str | None:
        draw = draw_at(chart, chart.as_of, self.p)
        if draw is None or draw.time < chart.as_of - self.p.calcium_days * DAY:
            return f"No calcium in the last {self.p.calcium_days:g} days."
        return None if draw.severity and not draw.overruled else "The newest calcium is not high."

    def watches(self, chart: Chart) -> bool:
        draw = draw_at(chart, chart.as_of, self.p)
        if draw is None or draw.time < chart.as_of - self.p.unrepeated_days * DAY:
            return False
        is_child = (chart.age or inf) < self.p.adult_from
        return draw.severity >= (2 if is_child or draw.overruled else 1)

    def case(self, chart: Chart, assessment: Assessment) -> Calcium:
        return Calcium(chart, assessment, self.p)

    def score_line(self, assessment: Assessment) -> str:
        if assessment.result in GROUPS:
            return f"Routine chemistry fits group {assessment.result}, {GROUP_NAMES[assessment.result]}"
        if assessment.result:
            return "Routine chemistry lies between the parathyroid and the other groups"
        groups = [it for it in assessment.possible if it in GROUPS]
        return f"Routine chemistry allows groups {listed(groups)}" if 1 < len(groups) < 4 else ""

    def score(self, charts: Sequence[Chart]) -> list[Assessment]:
        gathered = [self._gather(chart) for chart in charts]
        limits = np.array([limits_of(panel, self.p) for _, panel in gathered]).reshape(-1, len(TERMS), 2)
        low, high = features(limits.transpose(2, 0, 1), self.p.alp_per_king_armstrong)
        spans, halfway = high - low, (low + high) / 2
        middles = halfway @ self.plane.weights
        rows = zip(
            gathered,
            middles.tolist(),
            (spans @ self._reach).tolist(),
            self.plane.reachable(middles, spans).tolist(),
            (halfway * self.plane.weights.real).tolist(),
            strict=True,
        )
        for (assessment, panel), middle, reaches, bits, parts in rows:
            for key, value, reach in zip(("df1", "df2"), (middle.real, middle.imag), reaches, strict=True):
                assessment.record(key, value - reach, value + reach)
            assessment.contributions = {
                found[0]: part
                for found, part in zip(panel, parts, strict=True)
                if found and not found[1].comparator
            }
            if not assessment.conclude(self._possible[bits]):
                unsettled = assessment.missing or [
                    term
                    for term, names in SOURCES.items()
                    if assessment.contributions.keys().isdisjoint(names)
                ]
                assessment.next_test = min(unsettled, key=self._by_leverage.index)
        return [assessment for assessment, _ in gathered]

    def figures(self, assessment: Assessment) -> list[Figure]:
        return [on_the_plane(assessment, self.p, self.plane, self.graded["centres"].grade)]

    def refit(self, work: Refitting) -> Values:
        return refit(self.p, work)

    def _gather(self, chart: Chart) -> tuple[Assessment, Panel]:
        p = self.p
        episode = episode_of(chart, p)
        newest = episode.draws[-1]
        anchor, panel = first_panel(chart, episode, p)
        inputs = {name: Used.of_result(name, result) for name, result in newest.results.items()}
        missing = []
        for term, found in zip(TERMS, panel, strict=True):
            if found:
                inputs[found[0]] = Used.of_result(*found)
            else:
                missing.append(term)
        facts = {
            "calcium": newest.lead,
            "severity": newest.severity,
            "high_samples": len(episode.draws),
            "high_since": episode.draws[0].results[episode.draws[0].lead].date,
            "pattern_date": anchor.results[anchor.lead].date,
        }
        if pth := pth_of(chart, episode, p):
            inputs["pth"] = Used.of_result("pth", pth)
        return Assessment(
            chart.patient, self.id, "scored", missing=missing, inputs=inputs, facts=facts
        ), panel


MODEL = Hypercalcaemia
