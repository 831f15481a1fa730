"""The conditions of rules.toml."""

from math import inf

from msgspec.structs import astuple

from models.core.assessment import Assessment
from models.core.chart import DAY, Chart, Finding, Result
from models.core.context import kidney_injury as creatinine_rise
from models.core.context import on_dialysis, palliative, pregnant, requested, taking
from models.core.model import bounds
from models.core.phrases import in_sentence, listed, value_of
from models.core.reference import limit_for
from models.core.rules import Case, Match, on_record
from models.core.vocabulary import label
from models.hypercalcaemia.episode import episode_of, level_of, pth_of, shown, upper_limit
from models.hypercalcaemia.parameters import PARATHYROID, HypercalcaemiaParameters

DEGREES = ("Mild", "Moderate", "Severe")
MEDICINES = {"lithium": "lithium", "thiazide": "a thiazide", "calcium_or_vitamin_d": "calcium or vitamin D"}


def pattern_of(assessment: Assessment) -> str | None:
    """Several groups may be possible and still be of one kind."""
    groups = {assessment.result} if assessment.result else set(assessment.possible)
    if not groups or "equivocal" in groups or (groups & PARATHYROID and groups - PARATHYROID):
        return None
    return "parathyroid" if groups <= PARATHYROID else "non-parathyroid"


class Calcium(Case[HypercalcaemiaParameters]):
    """A patient whose newest calcium is high, or would be but for the ionised calcium."""

    def __init__(self, chart: Chart, assessment: Assessment, p: HypercalcaemiaParameters) -> None:
        super().__init__(chart, assessment, p)
        self.episode = episode_of(chart, p)
        self.draw = draw = self.episode.draws[-1]
        self.value, self.date = shown(draw), draw.results[draw.lead].date
        self.is_old = draw.time < chart.as_of - p.calcium_days * DAY
        self.is_high = not (self.is_old or draw.overruled)
        self.pth = pth_of(chart, self.episode, p) if self.is_high else None
        self.pth_range = bounds("pth", self.pth)
        self.calcium = f"{in_sentence(draw.lead)} {self.value}"
        earlier = None if self.pth else chart.latest("pth", p.history_days)
        self.earlier_pth = f"The PTH of {earlier.date} does not speak for this calcium." if earlier else ""
        self.pth_remark = self.earlier_pth or "PTH shows whether the parathyroids play a part."
        self.dialysis = on_dialysis(chart, *astuple(p.dialysis))
        self.taken = {name: found for name in MEDICINES if (found := taking(chart, name))}
        self.medicines = listed([MEDICINES[name] for name in self.taken] or [""])
        self.pattern = pattern_of(assessment)
        self.surgery = chart.active("parathyroidectomy", inf, inf)
        self.degree = DEGREES[draw.severity - 1]
        reported = draw.results[draw.lead].reported
        self.limits[draw.lead] = upper_limit(chart, draw, draw.lead, p).show(draw.lead, reported)
        raised = limit_for(chart, self.pth, "mid-range", "pth_raised_from", p.pth_raised_from, p.site_set)
        self.pth_raised_from = raised.value
        self.repletion = self._repletion()
        self.drafts = tuple(it for it in chart.drafts if (it.text, it.reference) not in self.repletion)
        if self.pth:
            self.limits["pth"] = raised.show("pth", self.pth.reported)
            self.calcium += f", PTH {value_of('pth', self.pth)}"
            self.pth_remark = "A low-normal PTH neither shows nor excludes a parathyroid cause."
            self.done.add("pth")
        if chart.latest("creatinine", max(chart.as_of - draw.time, 0) / DAY + 1):
            self.done.add("creatinine")
        self.done |= {it for it in ("urine_calcium", "endocrinology_referral") if requested(chart, it)}
        if palliative(chart):
            self.done |= {"urine_calcium", "endocrinology_referral"}

    def _repletion(self) -> set[tuple[str, str]]:
        """The drafts of plain vitamin D, where mild primary hyperparathyroidism makes it right to give."""
        plain = {(it.text, it.reference) for it in self.chart.drafts if it.order == "plain_vitamin_d"}
        is_mild = plain and self.is_high and self.draw.severity == 1
        is_unsafe = self.dialysis or self.chart.active("granulomatous_disease")
        is_open = self.pth and self.pth_range[1] < self.p.pth_suppressed_below
        return (
            plain
            if is_mild and self.diagnosed("hyperparathyroidism") and not (is_unsafe or is_open)
            else set()
        )

    @property
    def treatment(self) -> str:
        if self.dialysis:
            return "Call the renal team about dialysis, and get an ECG. Fluid loading is unsafe on dialysis."
        if (self.chart.age or inf) < self.p.adult_from:
            return "Get an ECG, and seek paediatric advice now on fluids and treatment."
        care = ", with care in heart failure," * bool(self.chart.active("heart_failure"))
        return f"Start intravenous fluids{care} and get an ECG; then consider calcium-lowering drugs."

    def diagnosed(self, name: str) -> Finding | None:
        """A cause that explains the calcium alone, and that no operation has since removed."""
        found = self.chart.confirmed(name)
        cured = found and self.surgery and (self.surgery.time or inf) >= (found.time or 0)
        return None if cured or self.chart.active("cancer") else found

    def match(self, more: dict[str, Result | Finding | None] | None = None, **words: str) -> Match:
        draw, results = self.draw, self.draw.results
        series = ((it.time, level_of(it, self.p)) for it in self.episode.draws)
        evidence = {draw.lead: results[draw.lead], **results, "pth": self.pth, **(more or {})}
        return Match(evidence, level_of(draw, self.p), series, self.episode.last_normal, (), **words)


def _overruled(case: Calcium, severity: int) -> Match | None:
    if case.is_old or not case.draw.overruled or case.draw.severity < severity:
        return None
    total, ionised = (value_of(it, case.draw.results[it]) for it in ("calcium_total", "calcium_ionised"))
    return case.match(total=total, ionised=ionised)


def normal_ionised_severe(case: Calcium) -> Match | None:
    return _overruled(case, 3)


def normal_ionised(case: Calcium) -> Match | None:
    return _overruled(case, 2)


def severe(case: Calcium) -> Match | None:
    return case.match() if case.is_high and case.draw.severity == 3 else None


def kidney_injury(case: Calcium) -> Match | None:
    rise = case.is_high and case.draw.severity >= 2 and not case.dialysis and creatinine_rise(case.chart)
    if not rise:
        return None
    before, after = (value_of("creatinine", it) for it in rise)
    return case.match({"creatinine": rise[1], "earlier_creatinine": rise[0]}, before=before, after=after)


def signing_lithium(case: Calcium) -> Match | None:
    return case.match() if case.is_high or (case.is_old and not case.draw.overruled) else None


def signing_raises_calcium(case: Calcium) -> Match | None:
    reasons = {
        "thiazide": "A thiazide keeps the kidneys from excreting calcium.",
        "calcium_or_vitamin_d": "Calcium and vitamin D increase the calcium absorbed.",
    }
    return signing_lithium(case) and case.match(
        why=" ".join(reasons[it] for it in reasons if any(draft.order == it for draft in case.drafts))
    )


def unrepeated(case: Calcium, least: float) -> Match | None:
    clearly_high = not case.draw.overruled and level_of(case.draw, case.p) >= least
    return case.match() if case.is_old and clearly_high else None


def unrepeated_mild(case: Calcium, least: float) -> Match | None:
    known = case.diagnosed("hyperparathyroidism") or case.diagnosed("hypocalciuric_hypercalcaemia")
    return None if known or palliative(case.chart) else unrepeated(case, least)


def pregnancy(case: Calcium) -> Match | None:
    return _with(case, "pregnancy", pregnant(case.chart))


def moderate(case: Calcium) -> Match | None:
    return case.match() if case.is_high and case.draw.severity == 2 else None


def _with(case: Calcium, name: str, finding: Finding | None) -> Match | None:
    return case.match({name: finding}) if case.is_high and finding else None


def dialysis(case: Calcium, low_below: float, high_above: float) -> Match | None:
    least, most = case.pth_range
    reading = "PTH is within the range usual on dialysis." if case.pth else ""
    if most < low_below:
        reading = "On dialysis this PTH is low, which suggests overtreatment, or a cause such as malignancy."
    elif least > high_above:
        reading = "PTH is high even for dialysis, which suggests tertiary hyperparathyroidism."
    return (
        case.match({"dialysis": case.dialysis}, reading=reading) if case.is_high and case.dialysis else None
    )


def suppressed(case: Calcium) -> Match | None:
    cut = case.p.pth_suppressed_below
    is_low = case.pth and (case.pth_range[1] < cut or (case.pth.comparator == "<" and case.pth.value == cut))
    return case.match() if is_low else None


def suppressed_with_cancer(case: Calcium) -> Match | None:
    return suppressed(case) and cancer(case)


def known_and_stable(case: Calcium, below: float) -> Match | None:
    for name in ("hyperparathyroidism", "hypocalciuric_hypercalcaemia"):
        if case.is_high and level_of(case.draw, case.p) < below and (found := case.diagnosed(name)):
            return case.match({name: found}, diagnosis=label(name))
    return None


def known_and_rising(case: Calcium) -> Match | None:
    return _with(case, "hyperparathyroidism", case.diagnosed("hyperparathyroidism"))


def parathyroid(case: Calcium) -> Match | None:
    return case.match() if case.pth_range[0] >= case.pth_raised_from else None


def cancer(case: Calcium) -> Match | None:
    name = "metastatic_cancer" if case.chart.active("metastatic_cancer") else "cancer"
    return _with(case, name, case.chart.active(name))


def medicine(case: Calcium) -> Match | None:
    return (
        case.match(dict(case.taken)) if case.taken and not case.draw.overruled and not case.is_old else None
    )


def granulomatous(case: Calcium) -> Match | None:
    return _with(case, "granulomatous_disease", case.chart.active("granulomatous_disease"))


def low_normal_pth(case: Calcium) -> Match | None:
    return case.match() if case.pth else None


def pattern(case: Calcium) -> Match | None:
    return case.match(kind=case.pattern) if case.is_high and case.pattern else None


def unexplained(case: Calcium) -> Match | None:
    return case.match() if case.is_high else None


also_medicine, also_cancer = medicine, cancer


def goals_of_care(case: Calcium) -> Match | None:
    return on_record("palliative_care", palliative(case.chart))


def vitamin_d_repletion(case: Calcium) -> Match | None:
    return Match({}) if case.repletion else None


def after_surgery(case: Calcium) -> Match | None:
    return on_record("parathyroidectomy", case.surgery)


def old_result(case: Calcium, days: float) -> Match | None:
    return Match({}) if case.draw.time < case.chart.as_of - days * DAY else None


def adjusted_only(case: Calcium) -> Match | None:
    only = case.draw.lead == "calcium_corrected" and "calcium_ionised" not in case.draw.results
    return Match({}) if case.is_high and only and "albumin" in case.draw.results else None


def pattern_disagrees(case: Calcium) -> Match | None:
    if case.pattern == "non-parathyroid" and parathyroid(case):
        return Match({}, kind=case.pattern, outranked_by="the PTH")
    if case.pattern == "parathyroid" and not parathyroid(case) and (suppressed(case) or cancer(case)):
        return Match({}, kind=case.pattern, outranked_by="the PTH" if suppressed(case) else "the cancer")
    return None


def chloride_ratio(case: Calcium) -> Match | None:
    chloride, phosphate = map(case.assessment.inputs.get, ("chloride", "phosphate"))
    if case.pth or not (chloride and phosphate) or chloride.comparator or phosphate.comparator:
        return None
    ratio = round(float(chloride.value) / float(phosphate.value), 1)
    evidence = {"chloride": chloride, "phosphate": phosphate}
    return Match(evidence, ratio=ratio) if ratio > case.p.chloride_phosphate_above else None
