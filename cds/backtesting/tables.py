"""A back-test in words and tables, which the terminal and the report share."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cds.backtesting.accuracy import Accuracy, Performance
from cds.backtesting.burden import Burden
from cds.backtesting.run import Backtest, Side
from models.core.assessment import URGENCY
from models.estimates import Estimate

_ANSWERS = {"override": "overrides each card", "accept": "accepts each card", "none": "answers no card"}
_AMONG = {"ages": "patients of its ages", "applies": "patients to whom it applies"}
_BURDEN = ("Cards", "A week", "Per 100 patient-days", "Patients")
_ACCURACY = ("Patients", "Warned of", "Sensitivity", "Borne out", "PPV", "Needed to review", "Lead, days")


class Table(NamedTuple):
    """An interval follows its figure, in brackets."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def sides(result: Backtest) -> list[Side]:
    return [result, result.against] if result.against else [result]


def setting(result: Backtest) -> str:
    if not result.patient_days:
        return "No patient has a result or a day in hospital in this period, so there is nothing to replay."
    return (
        f"Patients: {result.patients:,}. Patient-days: {result.patient_days:,}, from {result.first_day} to "
        f"{result.last_day}. One clinician looks on each day with a result or in hospital, and "
        f"{_ANSWERS[result.answer]}."
    )


def rate(value: float | None) -> str:
    """A rare card must not read as none."""
    return "–" if value is None else f"{value:,.1f}" if value >= 1 or not value else f"{value:#.2g}"


def _burden(it: Burden) -> list[str]:
    return [
        f"{it.cards:,}",
        rate(it.cards_per_week),
        rate(it.cards_per_100_patient_days),
        f"{it.patients_with_cards:,}",
    ]


def by_model(side: Side) -> Table:
    def row(name: str, it: Burden, held_back: int) -> list[str]:
        counts = *it.urgency.values(), it.could_not_check, it.repeats, held_back
        return [name, *_burden(it), *(f"{count:,}" for count in counts)]

    header = "Model", *_BURDEN, *map(str.capitalize, URGENCY), "Could not check", "Repeats", "Held back"
    rows = [row(id, it, it.held_back) for id, it in side.models.items()]
    return Table(header, [*rows, row("All", side, sum(it.held_back for it in side.models.values()))])


def by_urgency(side: Side) -> Table:
    rows = []
    for name, count in side.urgency.items():
        share = count / (side.cards or 1)
        rates = (it and it * share for it in (side.cards_per_week, side.cards_per_100_patient_days))
        rows.append([name.capitalize(), f"{count:,}", *map(rate, rates)])
    return Table(("Urgency", *_BURDEN[:3]), rows)


def by_rule(side: Side) -> Table:
    rows = [
        [
            f"{id} {name}",
            "/".join(level for level, n in it.urgency.items() if n),
            *_burden(it),
            f"{it.again:,}",
        ]
        for id, model in side.models.items()
        for name, it in model.rules.items()
    ]
    return Table(("Leading rule", "Urgency", *_BURDEN, "Again"), rows)


def compared(result: Backtest) -> Table:
    """Each model under both set-ups, and its rules where they differ."""
    both, rows = sides(result), []

    def row(name: str, pair: Sequence[Burden | None]) -> list[str]:
        old, new = (it or Burden(cards_per_100_patient_days=0) for it in pair)
        return [
            name,
            f"{old.cards:,}",
            f"{new.cards:,}",
            f"{new.cards - old.cards:+,}" if new.cards != old.cards else "0",
            " → ".join(rate(it.cards_per_100_patient_days) for it in (old, new)),
            " → ".join(f"{it.cards - it.urgency['info']:,}" for it in (old, new)),
        ]

    for id in sorted({id for side in both for id in side.models}):
        models = [side.models.get(id) for side in both]
        rows.append(row(id, models))
        for name in sorted({name for it in models if it for name in it.rules}):
            if (rules := [it and it.rules.get(name) for it in models])[0] != rules[1]:
                rows.append(row(f"– {name}", [it or None for it in rules]))
    header = "Cards", "Current", "Changed", "Difference", "Per 100 patient-days", "Warnings and critical"
    return Table(header, [*rows, row("All", both)])


def changed(result: Backtest) -> str:
    if not (it := result.changes):
        return ""
    return (
        f"Cards gained: {it.gained:,}; lost: {it.lost:,}; with other words or urgency: {it.altered:,}. "
        f"Patients newly flagged: {it.patients_gained:,}; no longer flagged: {it.patients_lost:,}."
    )


def performances(result: Backtest) -> Iterator[tuple[str, list[tuple[str, Performance]]]]:
    """Each model with an outcome. It has a result for each set-up, named, unless they are the same."""
    for id in sorted({id for side in sides(result) for id in side.models}):
        found = [
            (name, model.outcome)
            for name, side in zip(("Current", "Changed"), sides(result), strict=False)
            if (model := side.models.get(id)) and model.outcome
        ]
        if len({repr(it) for _, it in found}) == 1 and len(found) == len(sides(result)):
            yield id, [("", found[0][1])]
        elif found:
            yield id, found


def population(it: Performance) -> str:
    text = f"{it.outcome[0].upper()}{it.outcome[1:]} within {it.horizon_days} days, among {_AMONG[it.among]}."
    counts = {
        "had it by their first look": it.already,
        "had it at no known date": it.undated,
    }
    if left_out := [f"{count:,} who {why}" for why, count in counts.items() if count]:
        text += f" Left out: {', and '.join(left_out)}."
    if it.unseen:
        text += f" Outcomes with no look in the horizon before, which sensitivity omits: {it.unseen:,}."
    return text


def _estimate(it: Estimate, form: str) -> str:
    if math.isnan(it.value):
        return "–"
    interval = f" ({format(it.low, form).rstrip('%')} to {it.high:{form}})"
    return f"{it.value:{form}}{'' if math.isnan(it.low) else interval}"


def accuracy_row(name: str, it: Accuracy) -> list[str]:
    return [
        name,
        f"{it.patients:,}",
        f"{it.warned:,} of {it.outcomes:,}",
        _estimate(it.sensitivity, ".0%"),
        f"{it.confirmed:,} of {it.reviews:,}" + (f" ({it.still_open:,} open)" if it.still_open else ""),
        _estimate(it.ppv, ".1%" if 0 < it.ppv.value < 0.1 else ".0%"),
        _estimate(it.number_needed_to_review, ",.1f"),
        _estimate(it.median_lead_days, ".0f"),
    ]


def accuracy(found: Sequence[tuple[str, Performance]], by_rule: bool = False) -> Table:
    """With two set-ups, each group's rows stand together."""
    rows: dict[str, list[list[str]]] = {}
    for side, it in found:
        for one in it.rules if by_rule else (it.overall, it.urgent, *it.groups):
            rows.setdefault(one.name, []).append(accuracy_row(one.name + (side and f", {side.lower()}"), one))
    return Table(
        ("Leading rule" if by_rule else "Group", *_ACCURACY), [it for some in rows.values() for it in some]
    )


def limits(found: Sequence[tuple[str, Performance]]) -> list[str]:
    common = [text for text in found[0][1].cannot_estimate if text in found[-1][1].cannot_estimate]
    return common + [
        f"{side}: {text}" for side, it in found for text in it.cannot_estimate if text not in common
    ]


def is_blank(found: Sequence[tuple[str, Performance]]) -> bool:
    return not any(it.recorded and (it.overall.outcomes or it.overall.reviews) for _, it in found)
