"""The conditions of danger_rules.toml: what cannot wait, whatever its cause."""

from math import inf
from statistics import median

from models.colorectal.case import Counted, counts_below, marrow_cause
from models.colorectal.history import before_rapid_fall, during
from models.core.chart import DAY, YEAR, Result
from models.core.context import taking
from models.core.phrases import value_of
from models.core.rules import Match


def transfused_since(case: Counted, days: float) -> Match | None:
    given = case.chart.finding("transfusion", days)
    since = given and given.present and case.count and (given.time or 0) > case.count.time
    return Match({"transfusion": given}) if since and counts_below(case, case.p.severe_below) else None


def usual_anaemia(case: Counted, least: float, within: float) -> Match | None:
    chart, count = case.chart, case.count
    if not count or not counts_below(case, case.p.severe_below) or counts_below(case, least):
        return None
    earlier = [it.value for it in chart.results["haemoglobin"] if 30 * DAY < count.time - it.time < 2 * YEAR]
    is_usual = len(earlier) > 1 and count.value > median(earlier) - within
    return (
        Match({})
        if is_usual and (chart.confirmed("haemoglobinopathy") or chart.confirmed("marrow_disease"))
        else None
    )


def critical_anaemia(case: Counted, outside: float, inside: float, days: float) -> Match | None:
    return _anaemia(case) if counts_below(case, inside if case.in_hospital else outside, days) else None


def severe_anaemia(case: Counted, inside: float) -> Match | None:
    return _anaemia(case) if counts_below(case, inside if case.in_hospital else case.p.severe_below) else None


def _anaemia(case: Counted) -> Match:
    assert case.count is not None
    is_old = case.count.time < case.chart.as_of - 7 * DAY
    step = (
        "it was never repeated, so check it now"
        if is_old
        else "assess promptly for bleeding and the need for transfusion"
    )
    before = case.counts[-2:-1]
    evidence = {"earlier_haemoglobin": before[0] if before else None, "mcv": case.mcv}
    return case.counted(evidence, None, *["blood_count"] * is_old, step=step)


def left_hospital_anaemic(case: Counted, days: float) -> Match | None:
    left = case.in_hospital and not during(case.chart, "inpatient_stay", case.chart.as_of, case.p, after=days)
    return case.counted() if left and counts_below(case, case.p.severe_below) else None


def _fall(case: Counted, counts: list[Result], days: float) -> Match | None:
    if not (case.count and counts and counts_below(case, inf, days)) or not (
        peak := before_rapid_fall(counts, case.p)
    ):
        return None
    fall = f"Hb fell from {value_of('haemoglobin', peak)} ({peak.date}) to {case.value}"
    return case.counted({"earlier_haemoglobin": peak}, fall=fall, by=round(peak.value - case.count.value, 6))


def fall_on_anticoagulant(case: Counted, days: float) -> Match | None:
    drug = case.count and taking(case.chart, "anticoagulant")
    if not drug or (case.in_hospital and not case.is_anaemic(case.count)):  # fluids dilute a high count
        return None
    # A fall across an operation is expected, and so is one from a transfusion's peak.
    events = (case.chart.finding(it) for it in ("surgery", "transfusion"))
    since = max([drug.time or 0, *((it.time or 0) + 4 * DAY for it in events if it and it.present)])
    counts = case.chart.results["haemoglobin"]
    before_drug = [it for it in counts if it.time < since][-1:] if since == drug.time else []
    return _fall(case, before_drug + [it for it in counts if it.time >= since], days)


def rapid_fall(case: Counted) -> Match | None:
    match = _fall(case, case.trend, case.p.rapid_fall.days) if case.is_settled else None
    is_large = match and float(str(match.words["by"])) >= case.p.rapid_fall.urgent
    return match if is_large or (case.is_anaemic(case.count) and not marrow_cause(case)) else None


def signing_anticoagulant(case: Counted, days: float) -> Match | None:
    bleed = case.chart.active("gi_bleeding", days, days)
    if counts_below(case, case.p.severe_below):
        return case.counted(problem=f"Hb {case.value}")
    if bleed and bleed.time:
        return Match({"gi_bleeding": bleed}, problem="recent gastrointestinal bleeding")
    if case.is_settled and (match := rapid_fall(case)):
        return Match(match.evidence, problem="a fast fall in haemoglobin")
    if case.deficiency and case.deficiency[2] and len(case.scoped) < 2 and not case.menstruates:
        return Match(
            {"haemoglobin": case.deficiency[1], "ferritin": case.deficiency[0]},
            problem="unexplained iron-deficiency anaemia",
        )
    if case.fit:
        return Match(dict([case.fit]), problem="a positive FIT and no colonoscopy")
    is_open = not (case.menstruates or case.ferritin or case.chart.confirmed("haemoglobinopathy"))
    if is_open and case.is_microcytic and case.is_anaemic(case.count):
        return case.counted({"mcv": case.mcv}, problem="unexplained microcytic anaemia")
    return None


signing_nsaid = signing_anticoagulant
