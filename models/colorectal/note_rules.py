"""The conditions of note_rules.toml: lines that add to a card."""

from models.colorectal.case import Counted, known_cancer
from models.core.chart import Result
from models.core.context import taking
from models.core.phrases import in_sentence, listed, value_of
from models.core.rules import Match

_MEDICINES = {
    "anticoagulant": "an anticoagulant",
    "antiplatelet": "an antiplatelet drug",
    "nsaid": "an NSAID",
}


def recent_colonoscopy(case: Counted) -> Match | None:
    found = case.chart.finding("colonoscopy", case.p.history_days)
    return Match({}, on=found.date) if found and found.present and not case.fit else None


def negative_fit(case: Counted) -> Match | None:
    found = case.negative_fit
    is_negative = found and (
        found.value < case.p.fit_from or found.comparator == "<"
        if isinstance(found, Result)
        else not found.present
    )
    return Match({}, on=found.date) if found and is_negative else None


def bleeding_medicines(case: Counted) -> Match | None:
    taken = [words for name, words in _MEDICINES.items() if taking(case.chart, name)]
    return Match({}, medicines=listed(taken)) if taken else None


def history(case: Counted) -> Match | None:
    chart = case.chart
    names = [
        it for it in ("heavy_periods", "coeliac_disease", "inflammatory_bowel_disease") if chart.active(it)
    ]
    if chart.has("past_colorectal_cancer") or (chart.has("colorectal_cancer") and not known_cancer(chart)):
        names.insert(0, "past_colorectal_cancer")
    return Match({}, diagnoses=listed([in_sentence(it) for it in names])) if names else None


def later_count(case: Counted) -> Match | None:
    if case.is_settled or case.tier == "low":
        return None
    return Match({}, last=f"{value_of('haemoglobin', case.trend[-1])} on {case.trend[-1].date}")
