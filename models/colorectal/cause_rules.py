"""The conditions of cause_rules.toml: the likely cause, and its work-up."""

from math import inf

from models.colorectal.case import ENDOSCOPIES, Counted, counts_below, known_cancer, marrow_cause, next_step
from models.core.assessment import Used
from models.core.chart import DAY, YEAR, Finding, Result
from models.core.context import palliative, pending, pregnant, taking
from models.core.model import is_below
from models.core.phrases import brief, in_sentence, listed, value_of
from models.core.rules import Match, on_record


def goals_of_care(case: Counted) -> Match | None:
    return on_record("palliative_care", palliative(case.chart))


def diagnosed(case: Counted) -> Match | None:
    return on_record("colorectal_cancer", known_cancer(case.chart))


def positive_fit(case: Counted) -> Match | None:
    if not case.fit or pending(case.chart, "colonoscopy"):
        return None
    name, fit = case.fit
    amount = f" ({brief(Used.of(name, fit))})" * isinstance(fit, Result)
    caution = "A normal blood count or a later negative FIT does not cancel it." * (
        not case.is_anaemic(case.count)
    )
    return case.counted({name: fit}, result=amount + (fit.date and f" on {fit.date}"), caution=caution)


def not_for_work_up(case: Counted) -> Match | None:
    is_mild = not counts_below(case, case.p.never_low_below)
    young = case.age < 18 or (case.menstruates and case.age < case.p.from_age and is_mild)
    return Match({}) if young or ((found := pregnant(case.chart)) and not found.unconfirmed) else None


def _deficient(case: Counted, **words: object) -> Match | None:
    if not (case.deficiency and case.deficiency[2] and case.is_anaemic(case.count)):
        return None
    ferritin, count, _ = case.deficiency
    values = f"Hb {case.value}, ferritin {value_of('ferritin', ferritin)}"
    also = ["check coeliac serology"] * bool(case.wanted("coeliac_serology")) + ["start iron"] * (
        not taking(case.chart, "iron")
    )
    also_text = f"Also {' and '.join(also)}." if also else ""
    return case.counted(
        {
            "ferritin": ferritin,
            "earlier_haemoglobin": None if count is case.count else count,
            "mcv": case.mcv,
        },
        count,
        values=values,
        also=also_text,
        **words,
    )


def deficiency_before_menopause(case: Counted) -> Match | None:
    return _deficient(case) if case.menstruates else None


def deficiency(case: Counted) -> Match | None:
    wanted = case.wanted(*ENDOSCOPIES)
    return (
        _deficient(case, scopes=listed([it.replace("_", " ") for it in wanted]))
        if "colonoscopy" in wanted
        else None
    )


def deficiency_upper_gut(case: Counted) -> Match | None:
    return _deficient(case) if case.wanted("upper_endoscopy") else None


def deficiency_persists(case: Counted, days: float) -> Match | None:
    if len(case.scoped) < 2 or not case.deficiency:
        return None
    return (
        _deficient(case)
        if all((it.time or inf) < case.deficiency[1].time - days * DAY for it in case.scoped.values())
        else None
    )


deficiency_in_hand = _deficient


def deficiency_never_investigated(case: Counted) -> Match | None:
    if case.menstruates or not case.past_deficiency or not case.wanted("colonoscopy"):
        return None
    ferritin, count = case.past_deficiency
    now = (
        "Iron can correct the count and leave the cause."
        if case.count and not case.is_anaemic(case.count)
        else ""
    )
    evidence = {"earlier_haemoglobin": count, "earlier_ferritin": ferritin}
    return case.counted(evidence, None, *["blood_count"] * (not case.count), month=ferritin.date[:7], now=now)


def deficiency_likely(case: Counted, below: float) -> Match | None:
    saturation = case.count and case.chart.nearest(
        "transferrin_saturation", case.count.time, case.p.spacing_days
    )
    if case.deficiency and not case.deficiency[2]:
        name, marker = "ferritin", case.deficiency[0]
    elif (
        case.is_settled
        and case.is_anaemic(case.count)
        and saturation
        and is_below("transferrin_saturation", saturation, below)
    ):
        name, marker = "transferrin_saturation", saturation
    else:
        return None
    step = "consider FIT or endoscopy" if case.wanted("fit") else "look for the cause"
    return case.counted(
        {name: marker, "ferritin": case.ferritin},
        marker=f"{in_sentence(name)} {value_of(name, marker)}",
        step=step,
    )


def explained(case: Counted) -> Match | None:
    cause = marrow_cause(case)
    return Match(dict([cause]), cause=in_sentence(cause[0])) if cause and not case.is_microcytic else None


def _kidneys(case: Counted) -> Finding | None:
    return (
        None
        if case.cells_shrink or case.iron_is_low
        else case.chart.confirmed("kidney_disease") or case.chart.confirmed("dialysis")
    )


def kidney_anaemia(case: Counted) -> Match | None:
    return (
        case.trending("ferritin")
        if _kidneys(case) and case.tier != "low" and case.wanted("ferritin")
        else None
    )


def kidney_disease(case: Counted) -> Match | None:
    return on_record("kidney_disease", _kidneys(case))


def lifelong_microcytosis(case: Counted) -> Match | None:
    chart = case.chart
    if not case.is_microcytic or "earlier_haemoglobin" in case.inputs or "earlier_mcv" in case.inputs:
        return None
    ferritin = chart.latest("ferritin", case.p.history_days)
    then = (
        ferritin
        and ferritin.value >= case.p.ferritin_below
        and chart.nearest("mcv", ferritin.time, case.p.ferritin_days)
    )
    is_long = bool(case.trend) and case.trend[-1].time - case.trend[0].time >= YEAR / 2
    by_ferritin = then and then.value < case.small.value and is_long
    return Match({}) if by_ferritin or chart.confirmed("haemoglobinopathy") else None


def blood_loss(case: Counted) -> Match | None:
    fits = case.tier == "high" and (case.iron_is_low or case.cells_shrink) and not case.iron_is_ample
    return trend(case) if fits and case.wanted("colonoscopy") and not case.menstruates else None


def other_cause(case: Counted) -> Match | None:
    if case.tier == "low" or not (case.iron_is_ample or (case.is_macrocytic and not case.iron_is_low)):
        return None
    if case.is_macrocytic:
        return case.trending(
            against="MCV is high", causes="low B12 or folate, alcohol, liver or marrow disease"
        )
    return case.trending(
        "fit",
        against="ferritin is not low",
        causes="inflammation, which can hide iron deficiency, and kidney disease",
    )


def trend(case: Counted) -> Match | None:
    if case.tier == "low":
        return None
    by_trees = "score" in case.assessment.scores | case.assessment.ranges
    orders = ("colonoscopy",) if case.tier == "high" and case.iron_is_low else ("ferritin", "fit")
    if "rapid_fall" in case.assessment.facts:
        return case.trending(*orders, reading="too fast for slow blood loss")
    if case.is_anaemic(case.count) and "earlier_haemoglobin" not in case.inputs:
        return case.trending(*orders, reading="an anaemia with no cause on record")
    return case.trending(
        *orders, reading="like counts before bowel cancer" if by_trees else "which may be slow blood loss"
    )


def microcytic(case: Counted) -> Match | None:
    holds = case.is_microcytic and case.is_anaemic(case.count) and case.wanted("ferritin")
    return case.counted({"mcv": case.mcv}, size=value_of("mcv", case.mcv)) if holds and case.mcv else None


def anaemia(case: Counted, below: float, from_age: float) -> Match | None:
    is_older = case.age >= from_age
    if not (case.is_settled and case.is_anaemic(case.count) and (is_older or counts_below(case, below))):
        return None
    orders = ["ferritin", *["fit"] * is_older]
    wanted = case.wanted(*orders)
    return case.counted({"mcv": case.mcv}, None, *orders, step=next_step(wanted)) if wanted else None
