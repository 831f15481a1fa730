"""The risk of death in cirrhosis: MELD and its successors, Child-Pugh, and a fitted 90-day risk."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from models.cirrhosis import formulas, rules, shared_rules
from models.cirrhosis.explainer import LiverExplainer
from models.cirrhosis.figure import SCORES, on_the_risk_curve
from models.cirrhosis.gather import LABS, MELD_LABS, LiverInputs, gather
from models.cirrhosis.history import DIAGNOSES, SIGNS, why_not_cirrhosis
from models.cirrhosis.parameters import CirrhosisParameters
from models.cirrhosis.rules import Cirrhotic
from models.core.assessment import TIERS, Assessment, tiers_between
from models.core.chart import Chart
from models.core.definition import Definition
from models.core.figures import Figure
from models.core.model import Input, Model, context
from models.core.refitting import Refitting, Values
from models.core.rules import rules_of
from models.core.shapes import Floats

# Where the best and the worst of Child-Pugh's five inputs lie in `LiverInputs.limits`.
_CHILD_PUGH = np.array([[0, 4, 9, 12, 14], [1, 5, 8, 13, 15]])
_LEAST_INR = 2 * formulas.COLUMNS.index("inr")
# What can move the tier, by how far.
_BY_LEVERAGE = (
    "inr",
    "bilirubin_total",
    "creatinine",
    "variceal_rebleeding",
    "dialysis",
    "sodium",
    "albumin",
    "sex",
    *SIGNS.values(),
)
_WIDEST_SHOWN = 4  # points: a wider range tells a clinician nothing


class _Scores(NamedTuple):
    """Each over the corners of one patient's limits."""

    meld: list[float]
    meld_na: list[float]
    meld3: list[float]
    child_pugh: list[float]
    points: list[list[float]]  # the least and the most that each of MELD_LABS adds to MELD


class Cirrhosis(Model):
    ages, rules = (18, float("inf")), rules_of(shared_rules, rules)
    retired = ("cuts", "very_high_meld")
    words = ("disease", "Disease")
    relevant_orders = frozenset(
        {*LABS, "liver_panel", "metabolic_panel", "liver_stiffness", "upper_endoscopy"}
        | {"anticoagulant", "nsaid", "ace_inhibitor_or_arb"}
    )

    screens_by, explainer = DIAGNOSES, LiverExplainer
    scores, main_score, horizon_days = SCORES, "risk_90d", 90
    contribution = "the points that the input adds to MELD"

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.p = p = self.parameters(CirrhosisParameters)
        self.inputs = (
            *shared_rules.INPUTS,
            *(Input(name, p.lab_days) for name in LABS),
            *(Input(name, None) for name in ("dialysis", "variceal_bleeding", "variceal_rebleeding", *SIGNS)),
            *context(*SIGNS.values(), days=p.sign_days),
            *context("creatinine", days=97),
            *context("anticoagulant", "nsaid", "kidney_transplant", "metastatic_cancer"),
        )
        self.melds = formulas.MeldScores(p.meld, p.meld_na, p.meld3)
        self.child_pugh = formulas.ChildPughScore(p.child_pugh)
        # MELD is a small whole number, so all that follows from it is looked up.
        meld = np.arange(formulas.MOST + 1.0)
        self._risk_90d: list[float] = formulas.risk(meld, p.risk_90d).tolist()
        self._risk_6w: list[float] = formulas.risk(meld, p.risk_6w).tolist()
        self._odds: list[list[float]] = [
            formulas.death_odds(meld, rebled, p.death_odds, p.reference_meld).tolist()
            for rebled in (False, True)
        ]

    def excludes(self, chart: Chart) -> str | None:
        return why_not_cirrhosis(chart)

    def needs_more(self, screened: Chart) -> bool:
        return not DIAGNOSES.isdisjoint(screened.findings) or self.concerns(screened)

    def score(self, charts: Sequence[Chart]) -> list[Assessment]:
        gathered = [gather(chart, self.p) for chart in charts]
        limits = np.array([patient.limits for patient in gathered])
        rows = own = self._scores(limits)
        if anticoagulated := [at for at, patient in enumerate(gathered) if patient.anticoagulated]:
            # The liver's own INR may be anything up to the one measured.
            limits[anticoagulated, _LEAST_INR] = 1
            own = self._scores(limits)
        return list(map(self._assessment, charts, gathered, rows, own))

    def _scores(self, limits: Floats) -> list[_Scores]:
        values = formulas.corners(limits)
        parts = self.melds.meld_parts(values)
        meld = self.melds.meld(parts)
        parts3 = self.melds.meld3_parts(values)
        parts3.sort(axis=1)
        columns = (
            meld,
            self.melds.meld_na(meld, values[..., 3]),
            self.melds.meld3(parts3),
            self.child_pugh(limits[:, _CHILD_PUGH]),
            parts[:, ::3],
        )
        return list(map(_Scores, *(it.tolist() for it in columns)))

    def case(self, chart: Chart, assessment: Assessment) -> Cirrhotic:
        return Cirrhotic(chart, assessment, self.p)

    def score_line(self, assessment: Assessment) -> str:
        spans = {key: assessment.span(key) for key in ("meld3", "meld", "meld_na")}
        said = [
            f"{SCORES[key].label} = {SCORES[key].show(*it)}"
            for key, it in spans.items()
            if it[1] - it[0] <= _WIDEST_SHOWN
        ]
        if (classes := list(dict.fromkeys(assessment.facts["child_pugh_class"]))) != ["A", "C"]:
            said.append(f"Child-Pugh {' or '.join(classes)}")
        if "meld" in assessment.scores:
            said.append(f"90-day mortality {rules.roughly(assessment.scores['risk_90d'])}")
        return "; ".join(said)

    def figures(self, assessment: Assessment) -> list[Figure]:
        return [on_the_risk_curve(assessment, self.p)]

    def refit(self, work: Refitting) -> Values:
        meld, died, weights = work.by_horizon("meld", strata=(10, 20, 30))
        slope = self.p.risk_90d.meld
        if work.whole:
            intercept, slope = work.logistic(died, meld, None, weights)
        else:
            (intercept,) = work.logistic(died, meld[:, :0], slope * meld[:, 0], weights)
        return {"risk_90d": {"intercept": intercept, "meld": slope}}

    def _assessment(self, chart: Chart, patient: LiverInputs, row: _Scores, own: _Scores) -> Assessment:
        """`own` allows for an anticoagulant, and sets the tier. The scores stay as published."""
        meld, meld_na, meld3, child_pugh, points = row
        least, most = int(meld[0]), int(meld[-1])
        assessment = Assessment(
            chart.patient, self.id, "scored", missing=patient.missing, inputs=patient.inputs
        )
        for key, low, high in (
            ("meld", least, most),
            ("meld_na", int(min(meld_na)), int(max(meld_na))),
            ("meld3", int(meld3[0]), int(meld3[-1])),
            ("child_pugh", int(child_pugh[0]), int(child_pugh[1])),
            ("risk_90d", self._risk_90d[least], self._risk_90d[most]),
        ):
            assessment.record(key, low, high)
        assessment.contributions = {
            "dialysis" if name == "creatinine" and patient.on_dialysis else name: low
            for name, low, high in zip(MELD_LABS, *points, strict=True)
            if low == high
        }
        rebled, may_have_rebled = patient.rebleeding
        assessment.facts = {
            "child_pugh_class": [
                "ABC"[bisect_right(self.p.child_pugh_classes, score)] for score in child_pugh
            ],
            "death_odds_ratio": [self._odds[rebled][least], self._odds[may_have_rebled][most]],
            "rebleeding": rebled,
            "bleeds": patient.bleeds,
            "decompensation": patient.decompensation
            + ["child_pugh_c"] * (own.child_pugh[0] >= self.p.child_pugh_classes[1]),
            "least_meld3": int(own.meld3[0]),
        }
        if patient.acute_bleed:
            assessment.facts["risk_6w"] = [self._risk_6w[least], self._risk_6w[most]]

        signs = assessment.facts["decompensation"]
        floor = 2 if rebled or patient.acute_bleed or "child_pugh_c" in signs else int(bool(signs))
        tiers = {
            max(TIERS.index(it), floor)
            for it in tiers_between(own.meld3[0], own.meld3[-1], self.p.meld3_cuts)
        }
        # Each sign that is taken as absent is two points off the worst case.
        silent = [it for it in SIGNS if it in patient.missing and self.p.compensated_unless_recorded]
        worst = child_pugh[1] - 2 * len(silent)
        if may_have_rebled or worst >= self.p.child_pugh_classes[1]:
            tiers.add(2)
        if not floor and patient.may_be_decompensated(silent):
            tiers.add(max(min(tiers), 1))
        if len(tiers) == 1:
            assessment.conclude([TIERS[min(tiers)]])
            return assessment
        open_ = [it for it in patient.missing if it not in silent]
        open_ += [
            name for name, it in patient.inputs.items() if it.comparator or (name in SIGNS and it.value)
        ]
        unsettled = [name for it in open_ if (name := SIGNS.get(it, it)) in _BY_LEVERAGE]
        reason = "" if unsettled else "An anticoagulant raises the INR, so the liver's own is unknown."
        assessment.conclude([TIERS[tier] for tier in sorted(tiers)], reason)
        assessment.next_test = min(
            unsettled, key=lambda name: (name in patient.inputs, _BY_LEVERAGE.index(name)), default=None
        )
        return assessment


MODEL = Cirrhosis
