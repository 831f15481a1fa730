"""A validation as text for a terminal."""

import math
from collections.abc import Iterator

from cds.cli.output.fit_view import notes, span
from cds.cli.output.terminal import grid
from models.core.text import plain
from models.fitting import Validation
from models.fitting.alerts import Alert


def findings(v: Validation) -> Iterator[str]:
    """What is also kept, to be shown at promotion."""
    within = f" within {v.horizon:g} days" if v.horizon else ""
    yield plain(f"{v.title}: {v.patients:,} patients, {v.events:,} with {v.outcome} = {v.event}{within}")
    if v.version:
        yield plain(f"Model {v.version}, on {v.source}.")
    unscored = sum(count.patients for count in v.unscored)
    lost = f" {v.censored:,} left follow-up sooner, and are allowed for by weighting." * bool(v.censored)
    yield f"{unscored:,} could not be scored; {v.no_outcome:,} more have no outcome.{lost}"
    yield from (f"Warning: {plain(warning)}" for warning in v.warnings)
    yield from _figures(v)
    if v.against and (c := v.comparison):
        yield f"\nAgainst {v.against.version}: the same result for {c.agree:,} of {v.patients:,} patients."
        yield from (f"Warning: {plain(it)}" for it in v.against.warnings if it not in v.warnings)
        yield from _figures(v.against)
        yield f"\n{v.version} less {v.against.version}:"
        if not math.isnan(c.auc.value):
            yield f"AUC, on the {c.both_scored:,} whom both scored: {span(c.auc, '+.3f')}"
        yield from _rules(c.rules, "+")


def remarks(v: Validation) -> Iterator[str]:
    yield from notes([*v.notes, *v.hints])


def _figures(v: Validation) -> Iterator[str]:
    if v.roc:
        yield plain(f"AUC of {v.score}: {span(v.auc, '.3f')}")
    if v.calibration:
        yield f"Observed ÷ expected: {span(v.calibration.observed_to_expected, '.2f')}"
    yield from _rules(v.rules)


def _rules(rules: list[Alert], sign: str = "") -> Iterator[str]:
    return grid(
        ("Act on", "Alerts per 1,000", "Sensitivity", "PPV"),
        *(
            (
                rule.name,
                span(rule.alerts_per_1000, f"{sign}.1f"),
                span(rule.sensitivity, f"{sign}.1%"),
                span(rule.ppv, f"{sign}.1%"),
            )
            for rule in rules
        ),
    )
