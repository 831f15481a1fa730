"""Kawasaki disease in a febrile child: Ling's scores, with the AHA criteria beside them."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from models.core.assessment import TIERS, Assessment, Used, tiers_between
from models.core.chart import DAY, Chart, Result, Sex
from models.core.chart import Finding as Finding
from models.core.definition import Definition
from models.core.figures import Figure
from models.core.model import Input, Model, bounds, context
from models.core.refitting import Refitting, Values
from models.core.rules import rules_of
from models.kawasaki import aha, labs, rules
from models.kawasaki.explainer import KawasakiExplainer
from models.kawasaki.figure import SHOWN_SCORES, among_children
from models.kawasaki.illness import Illness, events_since, fever_now, illness_of
from models.kawasaki.parameters import (
    DIFFERENTIAL,
    LABS,
    SCORES,
    SIGNS,
    SINGLE_TESTS,
    TERMS,
    KawasakiParameters,
)
from models.kawasaki.refit import refit
from models.kawasaki.rules import Child
from models.kawasaki.scores import Scores, haemoglobin_z


class _Gathered(NamedTuple):
    assessment: Assessment
    illness: Illness
    least: dict[str, float]  # of each of TERMS, in order
    most: dict[str, float]
    setting: aha.Setting


class Kawasaki(Model):
    rules = rules_of(rules)
    words = ("signs",)
    relevant_orders = frozenset(
        {"blood_count", "crp", "esr", "alt", "ggt", "albumin", "liver_panel", "urinalysis"}
        | {"echocardiogram", "ivig", "nsaid"}
    )

    explainer = KawasakiExplainer
    screens_by = ("kawasaki_disease", "coronary_abnormality", "shock", "covid", "mis_c", *SIGNS)
    scores, main_score, contribution = SHOWN_SCORES, "combined", "the input's term in the combined score"

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.p = p = self.parameters(KawasakiParameters)
        self.discriminants = Scores(p)
        self.ages = (0, p.below_age)
        self.inputs = (
            *(Input(name, p.history_days, "gate") for name in ("fever", "illness_day")),
            Input("temperature", p.history_days, "gate", series_days=0.5, limit=p.fever_from),
            *(Input(name, p.history_days) for name in (*SIGNS, "ivig")),
            *(Input(name, p.history_days + p.lab_days) for name in labs.ANALYTES),
            Input("coronary_abnormality", p.history_days),
            *context(
                "kawasaki_disease", "echocardiogram", "other_infection", "shock", "mis_c", days=p.history_days
            ),
            *context("systolic_pressure", "troponin", days=p.panel_days),
            *context("covid", "antiplatelet"),
        )
        self._unknown = {term: bounds(term, None, p.usual) if term in LABS else (0.0, 1.0) for term in TERMS}
        self._weights = weights = dict(zip(TERMS, self.discriminants.weights[0].tolist(), strict=True))
        # The examination is free and to hand, so it comes before any test.
        self._by_leverage = [
            "illness_day",
            *sorted((*SIGNS, "fever"), key=lambda term: (term == "fever", -abs(weights[term]))),
            *sorted(LABS, key=lambda term: -abs(weights[term]) * p.spreads[term]),
        ]

    def excludes(self, chart: Chart) -> str | None:
        p = self.p
        illness = illness_of(chart, p)
        if illness.day is None:
            needed = p.signs_without_duration
            if illness.present >= (needed.with_fever if illness.febrile else needed.alone):
                return None
        if illness.day is None or illness.fever_days < p.illness_days[0]:
            return f"No fever of {p.illness_days[0]} days or more is recorded."
        if len(illness.signs) < len(SIGNS) or illness.present:
            return None
        if (chart.age or 0) < 1 and illness.fever_days >= p.aha.infant_days:
            return None
        return "The score needs a principal sign, and all five are recorded as absent. They can appear later."

    def score(self, charts: Sequence[Chart]) -> list[Assessment]:
        cases = [self._gather(chart) for chart in charts]
        table = np.array([[*case.least.values(), *case.most.values()] for case in cases])
        ranges = self.discriminants.ranges(table[:, : len(TERMS)], table[:, len(TERMS) :])
        for case, (lows, highs) in zip(cases, ranges.tolist(), strict=True):
            self._conclude(case, *self._record(case, lows, highs))
        return [case.assessment for case in cases]

    def watches(self, chart: Chart) -> bool:
        return chart.birth is not None and any(map(chart.has, self.screens_by))

    def case(self, chart: Chart, assessment: Assessment) -> Child:
        return Child(chart, assessment, self.p)

    def score_line(self, assessment: Assessment) -> str:
        if "tiers" not in assessment.facts:
            return ""
        (low, high), shown = (
            self.p.cuts["combined"],
            self.scores["combined"].show(*assessment.span("combined")),
        )
        return f"Combined score {shown} (low below {low:g}, high from {high:g})"

    def figures(self, assessment: Assessment) -> list[Figure]:
        missing = {*assessment.missing}
        if missing >= {*LABS}:
            names = ["clinical"]
        elif not missing.isdisjoint(SIGNS):
            names = ["combined", "laboratory"]
        else:
            names = ["combined"] if missing.isdisjoint(LABS) else ["combined", "clinical"]
        grade = self.graded["distributions"].grade
        return [among_children(assessment, self.p, name, grade) for name in names]

    def refit(self, work: Refitting) -> Values:
        return refit(self.p, work)

    def _is_infant(self, chart: Chart) -> bool:
        return chart.age is not None and int(12 * chart.age) <= self.p.aha.infant_months

    def _gather(self, chart: Chart) -> _Gathered:
        p = self.p
        illness = illness_of(chart, p)
        inputs = {name: Used.of_finding(finding) for name, finding in illness.signs.items()}
        if illness.dated_by:
            inputs["illness_day"] = illness.dated_by
        if fever := fever_now(chart, p):
            inputs["fever"] = fever
        limits = {name: (float(used.value),) * 2 for name, used in inputs.items()}

        since = max(illness.began - DAY, chart.as_of - p.history_days * DAY)
        events = events_since(chart, since)
        ivig = events["ivig"].time if "ivig" in events else None
        results = labs.panel(chart, illness.began, inf if ivig is None else ivig, p)
        cells = labs.differential(chart, results, p)
        limits |= {name: bounds(name, results[name], p.usual) for name in SINGLE_TESTS if name in results}
        limits |= cells.limits
        for name in (*SINGLE_TESTS, *cells.sources.values(), "albumin", "urine_wbc_per_hpf"):
            if name in results:
                inputs[name] = Used.of_result(name, results[name])
        inputs |= {name: Used.of_finding(finding) for name, finding in events.items()}
        missing = [term for term in self._by_leverage if term not in limits]

        limits = self._unknown | {"illness_day": p.illness_days} | limits
        least = {term: float(limit[0]) for term, limit in limits.items()}
        most = {term: float(limit[1]) for term, limit in limits.items()}
        months, table = 12 * (chart.age or 0), p.haemoglobin_for_age
        sexes: tuple[Sex, ...] = (chart.sex,) if chart.sex else ("female", "male")
        z = [haemoglobin_z(value, months, sex, table) for sex in sexes for value in limits["haemoglobin"]]
        least["haemoglobin"], most["haemoglobin"] = min(z), max(z)
        if "haemoglobin" in missing:
            least["haemoglobin"], most["haemoglobin"] = z = list(p.usual_haemoglobin_z)
        elif z[0] != z[-2]:
            missing.append("sex")

        infant = self._is_infant(chart)
        facts: dict[str, object] = {
            "signs": [sign for sign in SIGNS if least[sign]],
            "day": illness.day,
            "fever_days": illness.fever_days,
            "infant": infant,
            "sources": cells.sources,
        }
        if min(z) == max(z):
            facts["haemoglobin_z"] = z[0]
        normal, anaemia_z = aha.limits(chart, results, p), p.anaemia_below_z
        if anaemia := normal.get("haemoglobin"):
            anaemia_z = min(haemoglobin_z(anaemia.value, months, sex, table) for sex in sexes)
        facts["limits"] = {it: normal[it].show(it, results[it].reported) for it in normal if it in results}
        assessment = Assessment(chart.patient, self.id, "scored", missing=missing, inputs=inputs, facts=facts)
        setting = aha.Setting(
            infant,
            self._late(results.get("platelets"), illness, chart.as_of),
            aha.other_criteria(results, p),
            "coronary_abnormality" in events and events["coronary_abnormality"].present,
            normal["alt"].value,
            anaemia_z,
        )
        return _Gathered(assessment, illness, least, most, setting)

    def _late(self, platelets: Result | None, illness: Illness, now: float) -> bool:
        if illness.day is None:
            return True
        day = illness.day - ((now - platelets.time) // DAY if platelets else 0)
        return day > self.p.aha.platelets_after_day

    def _record(self, case: _Gathered, lows: list[float], highs: list[float]) -> tuple[int, int]:
        """Record the scores, and give the combined one's lowest and highest tier; 0 where none holds."""
        assessment, illness = case.assessment, case.illness
        no_sign = len(illness.signs) == len(SIGNS) and not illness.present
        if no_sign or (illness.day or 0) > self.p.illness_days[1]:
            return 0, 0
        tiers = assessment.facts["tiers"] = {}
        for name, low, high in zip(SCORES, lows, highs, strict=True):
            assessment.record(name, low, high)
            tiers[name] = tiers_between(low, high, self.p.cuts[name])
        sources, most = assessment.facts["sources"], case.most
        assessment.contributions = {
            sources.get(term, term): self._weights[term] * value + 0.0  # never -0.0
            for term, value in case.least.items()
            if value == most[term]
        }
        return TIERS.index(tiers["combined"][0]), TIERS.index(tiers["combined"][-1])

    def _conclude(self, case: _Gathered, least: int, most: int) -> None:
        """Let the AHA criteria raise the score's tiers, and withhold a low that rests on too little."""
        assessment, illness, p = case.assessment, case.illness, self.p
        facts, missing = assessment.facts, assessment.missing
        known = aha.read(case.least, case.most["haemoglobin"], illness.fever_days, case.setting, p)
        longest = inf if illness.day is None else illness.fever_days
        at_most = aha.read(case.most, case.least["haemoglobin"], longest, case.setting, p)
        facts |= {"aha": known.verdict, "inflamed": known.inflamed, "supplemental": known.supplemental}
        least, most = max(least, aha.TIER_OF[known.verdict]), max(most, aha.TIER_OF[at_most.verdict])

        reason = ""
        if case.setting.echocardiogram:
            least = most = 2
        elif illness.day is None:
            least, reason = 0, "The chart does not show how long the fever has lasted."
        elif not least and "tiers" not in facts:
            most = 2
            reason = (
                f"The score does not hold past day {p.illness_days[1]}, and Kawasaki disease is not excluded."
            )
        elif not most and len(illness.signs) < len(SIGNS):
            most, reason = 1, "The result cannot be low until all five signs are recorded."
        if assessment.conclude(TIERS[least : most + 1], reason):
            return
        # Where the score does not hold, only what the criteria read can change the answer.
        useless = () if "tiers" in facts else ("fever", "ggt", *DIFFERENTIAL)
        censored = (term for term in self._by_leverage if case.least[term] < case.most[term])
        assessment.next_test = next((term for term in (*missing, *censored) if term not in useless), None)


MODEL = Kawasaki
