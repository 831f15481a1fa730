"""How a score or a model performs on patients whose outcomes are known.

Patients who could not be scored stay in every count of alerts, sensitivity and net benefit, as
patients who got no alert. Only AUC and calibration, which need a score, leave them out.
"""

from contextlib import suppress
from itertools import pairwise

import numpy as np
from msgspec import Struct
from scipy.special import logit as log_odds
from scipy.special import ndtri

from models.core.errors import LabcardsError
from models.core.refitting import FEWEST_IN_GROUP
from models.core.shapes import Flags, Floats
from models.estimates import Estimate, proportion
from models.fitting.logistic import logit
from models.fitting.metrics import Roc, bootstrap, resamples_for
from models.fitting.scored import Scored

ADVISED_EVENTS = 100


class Count(Struct):
    name: str
    patients: int
    events: int
    rate: Estimate


class Alert(Struct):
    """What comes of acting on one set of patients."""

    name: str
    alerts: int
    alerts_per_1000: Estimate
    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate
    npv: Estimate


class Curve(Struct):
    name: str
    x: list[float]
    y: list[Estimate]


class Calibration(Struct):
    observed_to_expected: Estimate
    brier: Estimate
    slope: Estimate | None


class Subgroup(Struct):
    name: str
    patients: int
    events: int
    unscored: int
    auc: Estimate | None  # None with too few patients of either outcome
    observed_to_expected: Estimate | None
    rule: Alert  # the first of the report's rules


class Validation(Struct):
    title: str
    version: str
    source: str
    outcome: str
    event: str
    score: str
    rows: int
    no_outcome: int
    patients: int
    events: int
    with_score: int
    unscored: list[Count]  # by reason
    auc: Estimate
    roc: Curve
    calibration: Calibration | None  # None unless the score is a risk
    observed: Curve  # the share with the outcome, by tenth of the score
    tiers: list[Count]
    rules: list[Alert]
    net_benefit: list[Curve]
    subgroups: list[Subgroup]
    resamples: int
    notes: list[str]


def validate(data: Scored) -> Validation:
    has = ~np.isnan(data.scores)
    scores, events = data.scores[has], data.events[has]
    reasons = np.array(data.reasons, dtype=object)
    unscored = [_count(reason, data.events[reasons == reason]) for reason in sorted(set(data.reasons) - {""})]
    unscored.sort(key=lambda count: -count.patients)
    if not _enough(events):
        why = "".join(f"\n  {count.patients}: {count.name}" for count in unscored[:5])
        raise LabcardsError(
            f"Too few events: {data.score} is known for {events.sum()} patients with the outcome and "
            f"{(~events).sum()} without; {FEWEST_IN_GROUP} of each are needed."
            + "".join(f"\n  {note}" for note in data.notes)
            + (why and f"\nNot scored:{why}")
        )
    if np.ptp(scores) == 0:
        raise LabcardsError(f"Column {data.score} is constant (always {scores[0]:g}).")
    roc, grid = Roc(scores, events), np.linspace(0, 1, 101)
    auc, *sensitivities = bootstrap(
        lambda weights: [roc.auc(weights), *np.interp(grid, *roc.curve(weights))], len(scores)
    )
    notes = list(data.notes)
    if (fewer := min(events.sum(), (~events).sum())) < ADVISED_EVENTS:
        notes.append(
            f"The smaller outcome group has only {fewer} scored patients, so the figures are imprecise."
        )
    if auc.high < 0.5:
        notes.append(f"Higher scores go with less of the outcome. To reverse it, give --score=-{data.score}.")
    tiers = [_count(name, data.events[data.tier == index]) for index, name in enumerate(data.tiers)]
    return Validation(
        title=data.title,
        version=data.version,
        source=data.source,
        outcome=data.outcome,
        event=data.event,
        score=data.score,
        rows=len(data.events) + data.no_outcome,
        no_outcome=data.no_outcome,
        patients=len(data.events),
        events=int(data.events.sum()),
        with_score=len(scores),
        unscored=unscored,
        auc=auc,
        roc=Curve(data.score, grid.tolist(), sensitivities),
        calibration=_calibration(scores, events) if data.is_risk else None,
        observed=_observed(scores, events),
        tiers=tiers,
        rules=[_rule(name, alerts, data.events) for name, alerts in data.rules.items()],
        net_benefit=_net_benefit(data),
        subgroups=[_subgroup(name, rows, data) for name, rows in _subgroups(data).items() if rows.any()],
        resamples=resamples_for(len(data.events)),
        notes=notes,
    )


def _enough(events: Flags) -> bool:
    return bool(np.bincount(events, minlength=2).min() >= FEWEST_IN_GROUP)


def _count(name: str, events: Flags) -> Count:
    return Count(name, len(events), int(events.sum()), proportion(events))


def _rule(name: str, alerts: Flags, events: Flags) -> Alert:
    share = proportion(alerts)
    return Alert(
        name,
        int(alerts.sum()),
        Estimate(1000 * share.value, 1000 * share.low, 1000 * share.high),
        sensitivity=proportion(alerts[events]),
        specificity=proportion(~alerts[~events]),
        ppv=proportion(events[alerts]),
        npv=proportion(~events[~alerts]),
    )


def _calibration(risks: Floats, events: Flags) -> Calibration:
    errors, observed = (risks - events) ** 2, events.astype(float)
    ratio, brier = bootstrap(
        lambda weights: [
            (weights * observed).sum() / (weights * risks).sum(),
            np.average(errors, weights=weights),
        ],
        len(risks),
    )
    slope = None
    with suppress(LabcardsError):
        fit = logit(log_odds(risks.clip(1e-9, 1 - 1e-9))[:, None], events, ["risk"])
        value, margin = float(fit.weights[1]), float(ndtri(0.975) * np.sqrt(fit.covariance[1, 1]))
        slope = Estimate(value, value - margin, value + margin)
    return Calibration(ratio, brier, slope)


def _observed(scores: Floats, events: Flags) -> Curve:
    count = min(10, max(3, len(scores) // 20))
    group = np.searchsorted(np.unique(np.quantile(scores, np.arange(1, count) / count)), scores)
    members = [group == index for index in np.unique(group)]
    return Curve(
        "Observed",
        [float(scores[rows].mean()) for rows in members],
        [proportion(events[rows]) for rows in members],
    )


def _net_benefit(data: Scored) -> list[Curve]:
    """(true alerts − false alerts × the threshold's odds) ÷ patients (Vickers and Elkin 2006).

    A score that is not a risk cannot follow the threshold, so each of its rules has a line.
    """
    thresholds = np.linspace(0, min(0.8, 5 * data.events.mean()), 41)[1:]
    size, steps = len(data.events), len(thresholds)
    # The number of thresholds at which each patient is alerted.
    if data.is_risk:
        reaches = {"Act on the risk": np.searchsorted(thresholds, np.nan_to_num(data.scores), "right")}
    else:
        reaches = {name: alerts * steps for name, alerts in list(data.rules.items())[:2]}
    cells = [2 * reach + data.events for reach in reaches.values()]

    def benefit(weights: Floats) -> Floats:
        counts = np.array([np.bincount(cell, weights, 2 * steps + 2).reshape(-1, 2) for cell in cells])
        alerted = counts[:, ::-1].cumsum(axis=1)[:, -2::-1]
        return np.ravel(alerted[..., 1] - alerted[..., 0] * thresholds / (1 - thresholds)) / size

    estimates = bootstrap(benefit, size)
    return [
        Curve(name, thresholds.tolist(), estimates[index * steps : (index + 1) * steps])
        for index, name in enumerate(reaches)
    ]


def _subgroups(data: Scored) -> dict[str, Flags]:
    groups: dict[str, Flags] = {}
    if not np.isnan(data.males).all():
        groups |= {"Female": data.males == 0, "Male": data.males == 1, "Sex unknown": np.isnan(data.males)}
    ages = data.ages
    if not np.isnan(ages).all():
        step = 5 if np.nanmax(ages) - np.nanmin(ages) > 35 else 1
        edges = np.unique((np.nanquantile(ages, [0.25, 0.5, 0.75]) / step).round() * step)
        groups[f"Under {edges[0]:g}"] = ages < edges[0]
        for low, high in pairwise(edges):
            groups[f"{low:g} to {high - 1:g}" if high - low > 1 else f"Age {low:g}"] = (ages >= low) & (
                ages < high
            )
        groups |= {f"{edges[-1]:g} and over": ages >= edges[-1], "Age unknown": np.isnan(ages)}
    return groups


def _subgroup(name: str, rows: Flags, data: Scored) -> Subgroup:
    has = rows & ~np.isnan(data.scores)
    scores, events = data.scores[has], data.events[has]
    auc = ratio = None
    if _enough(events):
        roc = Roc(scores, events)
        auc, ratio = bootstrap(
            lambda weights: [roc.auc(weights), (weights * events).sum() / (weights * scores).sum()],
            len(scores),
        )
    rule, alerts = next(iter(data.rules.items()))
    return Subgroup(
        name,
        int(rows.sum()),
        int(data.events[rows].sum()),
        int((data.tier[rows] < 0).sum()),
        auc,
        ratio if data.is_risk else None,
        _rule(rule, alerts[rows], data.events[rows]),
    )
