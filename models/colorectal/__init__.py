"""Blood counts that suggest slow blood loss, and so perhaps colorectal cancer."""

from collections.abc import Collection, Mapping, Sequence
from math import inf, log
from operator import and_
from types import MappingProxyType

import numpy as np
from msgspec.structs import replace

from models.colorectal import cause_rules, danger_rules, note_rules
from models.colorectal.case import Counted, known_cancer
from models.colorectal.explainer import TrendExplainer
from models.colorectal.figure import against_baseline
from models.colorectal.history import (
    Series,
    anaemic,
    before_rapid_fall,
    below,
    extremes,
    iron_studies,
    open_fit,
    steepest,
    unsettles_choice,
)
from models.colorectal.likelihood import Likelihood, stratum
from models.colorectal.parameters import TERMS, ColorectalParameters
from models.colorectal.trends import choose, spells, undisturbed
from models.core.assessment import TIERS, Assessment, Used
from models.core.chart import DAY, Chart, Result, SetAside
from models.core.definition import Definition
from models.core.errors import LabcardsError
from models.core.figures import Figure
from models.core.model import Input, Model, context
from models.core.refitting import Refitting, Values
from models.core.rules import rules_of
from models.core.scores import Score, figure

_SEXES = {"female": (False,), "male": (True,), None: (False, True)}


class _Batch:
    """Series to be weighed together. A patient with unknowns is in it once for each extreme."""

    def __init__(self) -> None:
        self.results: list[Result] = []
        self.sizes: list[int] = []
        self.strata: list[int] = []

    def add(self, series: Series, row: int) -> None:
        self.strata.append(row)
        for results in series:
            self.results += results
            self.sizes.append(len(results))


class Colorectal(Model):
    rules, rule_ages, base_kind = rules_of(danger_rules, cause_rules, note_rules), (0, inf), "colorectal"
    relevant_orders = frozenset(
        {"blood_count", "ferritin", "iron", "fit", "colonoscopy", "upper_endoscopy", "anticoagulant", "nsaid"}
    )

    scores: Mapping[str, Score] = MappingProxyType({"likelihood_ratio": Score("Likelihood ratio")})
    screens_by: Collection[str] = (*TERMS, "ferritin", "gi_bleeding")
    words = ("value", "date")
    main_score, explainer = "likelihood_ratio", TrendExplainer
    trended: Sequence[str] = TERMS
    contribution = "what the whole series adds to the logarithm of the likelihood ratio"

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.p = p = self.parameters(ColorectalParameters)
        self.likelihood = Likelihood(p)
        self.ages = (p.from_age, float("inf"))
        self.inputs = (
            *p.inputs(TERMS),
            Input("haemoglobin", p.history_days, "gate", limit=p.severe_below),
            Input("ferritin", p.history_days),
            *(Input(name, p.history_days, "gate") for name in ("fit_positive", "faecal_haemoglobin")),
            Input("transferrin_saturation", p.recent_days),
            *context("colonoscopy", "upper_endoscopy", days=p.history_days),
            # Context, not gates: failing to fetch them can cause a needless card, never a false calm.
            *context("colorectal_cancer", "past_colorectal_cancer", "palliative_care", "gi_bleeding"),
            *context("chemotherapy", "marrow_disease", "kidney_disease", "dialysis", "haemoglobinopathy"),
            *context("heavy_periods", "menopause", "coeliac_disease", "inflammatory_bowel_disease"),
            *context("anticoagulant", "antiplatelet", "nsaid", "iron"),
        )
        self._may_say_more = any(it.urgency or it.limits for it in self.site.rules.values())
        self._near_ceiling = 0.95 * p.ceiling.female, 0.95 * p.ceiling.male
        self._rebounds = [p.rebound(term) for term in TERMS]

    def excludes(self, chart: Chart) -> str | None:
        if chart.latest("haemoglobin", self.p.recent_days) is None:
            return f"No haemoglobin in the last {self.p.recent_days:g} days."
        return "Colorectal cancer is already recorded." if known_cancer(chart) else None

    def watches(self, chart: Chart) -> bool:
        count = chart.latest("haemoglobin", self.p.recent_days)
        if count and (
            count.value < self.p.anaemia_below.male or count.comparator or "anticoagulant" in chart.findings
        ):
            return True
        return bool("ferritin" in chart.results or chart.drafts or open_fit(chart, self.p))

    def needs_more(self, screened: Chart) -> bool:
        """Stays and operations take counts out of a trend, so it must be low whichever are left."""
        p, results = self.p, screened.results
        counts = results.get("haemoglobin", ())
        if (
            open_fit(screened, p)
            or screened.has("gi_bleeding")
            or any(below("ferritin", it, p.ferritin_below)[1] for it in results.get("ferritin", ()))
            or any(it.comparator or anaemic(it, screened.sex, p)[1] for it in counts)
        ):
            return True
        if not counts or self._may_say_more or not self.concerns(screened):
            return self.concerns(screened)
        if max(it.value for it in counts) - min(it.value for it in counts) >= p.rapid_fall.haemoglobin:
            return True
        [worst] = self.assess([replace(screened, results=results | steepest(results))])
        return bool(worst.unchecked) or worst.facts.get("measured_tier", "low") != "low"

    def _is_missed(self, chart: Chart, item: SetAside) -> bool:
        """No rule reads platelets, so a count that the trend would leave out is no loss."""
        if item.name == "platelets" and item.time is not None:
            disturbed = spells(chart, self.p.disturbances)
            if disturbed and disturbed.cover(item.time):
                return False
        return super()._is_missed(chart, item)

    def case(self, chart: Chart, assessment: Assessment) -> Counted | None:
        is_calm = assessment.result == "low" and "rapid_fall" not in assessment.facts
        return None if is_calm and not self.watches(chart) else Counted(chart, assessment, self.p)

    def score_line(self, assessment: Assessment) -> str:
        ratio = assessment.scores.get("likelihood_ratio")
        ceiling = ", at its ceiling" * ("at_ceiling" in assessment.facts)
        return "" if ratio is None else f"Likelihood ratio for slow blood loss {figure(ratio)}{ceiling}"

    def score(self, charts: Sequence[Chart]) -> list[Assessment]:
        batch = _Batch()
        gathered = [self._gather(chart, batch) for chart in charts]
        ratios, kept, starts = self._weigh(batch)
        for chart, (assessment, trend, cases) in zip(charts, gathered, strict=True):
            if cases:
                at = cases[0] * len(TERMS)
                self._describe(assessment, kept, starts[at : at + len(TERMS) + 1])
                least, most = self._place(assessment, trend, cases, ratios, batch.strata)
                if earlier := before_rapid_fall(trend, self.p):
                    assessment.inputs["earlier_haemoglobin"] = Used.of_result("haemoglobin", earlier)
                    assessment.facts["rapid_fall"] = round(earlier.value - trend[-1].value, 6)
            else:
                least, most = 0, 2
            self._conclude(assessment, least, most, self._least_tier(chart, assessment, trend))
        return [assessment for assessment, _, _ in gathered]

    def figures(self, assessment: Assessment) -> list[Figure]:
        return list(against_baseline(assessment, self.p))

    def refit(self, work: Refitting) -> Values:
        """Both of a tier's conditions are scaled by one factor."""
        if work.whole or self.main_score != "likelihood_ratio":
            raise LabcardsError(f"To fit {self.id} afresh, use: cds fit trees.")
        x, group = work.complete(
            "the fit", lambda one: [one.scores.get("likelihood_ratio"), one.facts.get("incidence_per_100000")]
        )
        high = self.p.cuts.high
        reach = x[:, 0] * np.minimum(1 / high.ratio, x[:, 1] / high.index)
        cuts = [
            {"ratio": it * high.ratio, "index": it * high.index}
            for it in work.specific_cuts(reach[group == 0])
        ]
        return {"cuts": {"intermediate": cuts[0], "high": cuts[1]}}

    def _gather(self, chart: Chart, batch: _Batch) -> tuple[Assessment, list[Result], range]:
        """An assessment to fill in, the undisturbed haemoglobins, and this patient's places in the batch."""
        p = self.p
        series = undisturbed(chart, TERMS, p)
        trend, newest = series[0], chart.results["haemoglobin"][-1]
        assessment = Assessment(chart.patient, self.id, "scored")
        inputs, missing = assessment.inputs, assessment.missing
        if not trend or trend[-1].time < chart.as_of - p.recent_days * DAY:
            inputs["haemoglobin"] = Used.of_result("haemoglobin", newest)
            missing.append("haemoglobin")
            return assessment, [], range(0)

        exact, current = True, trend[-1].time - p.spacing_days * DAY
        for term, results in zip(TERMS, series, strict=True):
            if results and results[-1].time >= current:
                inputs[term] = Used.of_result(term, results[-1])
                exact = exact and not results[-1].comparator
            else:
                missing.append(term)
                exact = False
        if newest is not trend[-1]:
            inputs["disturbed_haemoglobin"] = Used.of_result("haemoglobin", newest)
        first, age = len(batch.strata), chart.age or 0
        for case in (series,) if exact else extremes(series, missing):
            for male in _SEXES[chart.sex]:
                batch.add(case, stratum(age, male))
        if chart.sex is None:
            missing.append("sex")
        if not exact:
            assessment.facts["counted_recently"] = chart.latest("mcv", p.repeat_days) is not None
        return assessment, trend, range(first, len(batch.strata))

    def _weigh(self, batch: _Batch) -> tuple[list[list[float]], list[Result], list[int]]:
        """The ratios of each case, the counts behind them, and where each series of those starts."""
        results = batch.results
        if not results:
            return [], [], []
        value = np.array([result.value for result in results])
        chosen = choose(
            np.array([result.time for result in results]),
            value,
            np.array(batch.sizes),
            np.array(self._rebounds * len(batch.strata)),
            self.p,
        )
        ratios = self.likelihood.ratios(chosen, value[chosen.rows], np.array(batch.strata))
        kept = [results[row] for row in chosen.rows.tolist()]
        return ratios.tolist(), kept, [*chosen.starts.tolist(), len(kept)]

    def _describe(self, assessment: Assessment, kept: list[Result], starts: list[int]) -> None:
        """Record the counts that were weighed, and the highest that haemoglobin and MCV have fallen from."""
        inputs = assessment.inputs
        series = assessment.facts["series"] = {}
        for term, start, end in zip(TERMS, starts, starts[1:], strict=False):
            # The newest may be a stand-in for an unknown or censored value.
            earlier = kept[start : end - 1]
            points = series[term] = [[result.date, result.value] for result in earlier]
            if newest := inputs.get(term):
                points.append([newest.date, newest.value])
                if earlier and term in self.p.notable_fall:
                    values = [result.value for result in earlier]
                    highest = max(values)
                    if round(highest - kept[end - 1].value, 6) >= self.p.notable_fall[term]:
                        inputs[f"earlier_{term}"] = Used.of_result(term, earlier[values.index(highest)])

    def _place(
        self,
        assessment: Assessment,
        trend: list[Result],
        cases: range,
        ratios: list[list[float]],
        strata: list[int],
    ) -> tuple[int, int]:
        """Record the ratio, and give the lowest and the highest tier that it allows."""
        tier = self.likelihood.tier
        if len(cases) == 1:
            alone, with_mcv, ratio = ratios[cases[0]]
            row = strata[cases[0]]
            assessment.scores["likelihood_ratio"] = ratio
            assessment.contributions = {
                "haemoglobin": log(alone),
                "mcv": log(with_mcv / alone),
                "platelets": log(ratio / with_mcv),
            }
            assessment.facts["incidence_per_100000"] = self.likelihood.incidence[row]
            if ratio > self._near_ceiling[row % 2]:
                assessment.facts["at_ceiling"] = True
            only = tier(ratio, row)
            assessment.facts["measured_tier"] = TIERS[only]
            return only, only
        whole = [ratios[case][-1] for case in cases]
        if unsettles_choice(trend, self.p):  # the extremes then bound nothing
            whole += [self.p.silent_share, self.p.ceiling.female, self.p.ceiling.male]
        least, most = assessment.ranges["likelihood_ratio"] = min(whole), max(whole)
        if all(ratios[case][-1] > self._near_ceiling[strata[case] % 2] for case in cases):
            assessment.facts["at_ceiling"] = True
        # With MCV unknown nearly any tier is possible. Whether to speak rests on what was measured.
        known = 0 if "mcv" in assessment.missing else 1 if "platelets" in assessment.missing else 2
        assessment.facts["measured_tier"] = TIERS[max(tier(ratios[i][known], strata[i]) for i in cases)]
        tiers = [tier(ratio, strata[case]) for case in cases for ratio in (least, most)]
        return min(tiers), max(tiers)

    def _least_tier(self, chart: Chart, assessment: Assessment, trend: list[Result]) -> tuple[int, int]:
        """The tier that the chart surely, and that it perhaps, calls for whatever the trend."""
        p, newest = self.p, chart.results["haemoglobin"][-1]
        surely, perhaps = map(int, below("haemoglobin", newest, p.severe_below))
        if "ferritin" in chart.results and (studies := iron_studies(chart, trend, p)):
            deficient = self._note_iron(chart, assessment, *studies)
            surely, perhaps = max(surely, 2 * deficient[0]), max(perhaps, 2 * deficient[1])
        elif trend:
            low = below("haemoglobin", trend[-1], p.never_low_below)
            surely, perhaps = max(surely, int(low[0])), max(perhaps, int(low[1]))
        if fit := open_fit(chart, p):
            assessment.inputs[fit[0]], surely, perhaps = Used.of(*fit), 2, 2
        if perhaps:
            assessment.facts["least_tier"] = [surely, perhaps]
        return surely, perhaps

    def _note_iron(
        self, chart: Chart, assessment: Assessment, ferritin: Result, count: Result
    ) -> tuple[bool, bool]:
        """Whether there is surely, and whether perhaps, iron-deficiency anaemia."""
        low_iron = below("ferritin", ferritin, self.p.ferritin_below)
        surely, perhaps = map(and_, low_iron, anaemic(count, chart.sex, self.p))
        inputs, facts = assessment.inputs, assessment.facts
        inputs["ferritin"], facts["iron_deficient"] = Used.of_result("ferritin", ferritin), low_iron[0]
        if perhaps:
            facts["iron_deficiency_anaemia"] = "yes" if surely else "perhaps"
            if (used := Used.of_result("haemoglobin", count)) != inputs["haemoglobin"]:
                inputs["anaemic_haemoglobin"] = used
        return surely, perhaps

    @staticmethod
    def _conclude(assessment: Assessment, least: int, most: int, floor: Sequence[int]) -> None:
        least, most = max(least, floor[0]), max(most, floor[1])
        reason = "Every recent count was taken near a hospital stay, surgery, transfusion or pregnancy."
        if assessment.conclude(TIERS[least : most + 1], reason * ("haemoglobin" in assessment.missing)):
            return
        censored = [name for name, used in assessment.inputs.items() if used.comparator]
        assessment.next_test = next(
            (name for name in (*assessment.missing, *censored) if name in (*TERMS, "ferritin", "sex")), None
        )


MODEL = Colorectal
