"""How a score or a model performs on patients whose outcomes are known.

Patients who could not be scored stay in every count of alerts, sensitivity and net benefit, as
patients who got no alert. Only AUC and calibration, which need a score, leave them out. Patients who
were lost before the horizon stay in the burden, and like patients who were not stand in for their outcomes.
"""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from models.core.errors import LabcardsError
from models.core.refitting import FEWEST_IN_GROUP
from models.core.shapes import Flags, Floats, Integers
from models.core.vocabulary import ANALYTES
from models.estimates import UNKNOWN, Estimate, binomial, proportion
from models.fitting.alerts import Alert, alert
from models.fitting.baseline import Characteristic, characteristic, heading
from models.fitting.calibration import Calibration, calibration, observed_to_expected
from models.fitting.censoring import Followed
from models.fitting.comparison import Comparison, compare
from models.fitting.equations import equation
from models.fitting.metrics import Curve, Roc, auc, bootstrap, enough, resamples_for
from models.fitting.scored import Scored

ADVISED_EVENTS = 100


class Count(Struct):
    name: str
    patients: int
    events: int
    censored: int
    rate: Estimate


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
    horizon: float | None  # the days within which the outcome counts
    score: str
    score_label: str
    rows: int
    no_outcome: int
    patients: int
    events: int
    censored: int  # of `patients`, lost before the horizon
    rate: Estimate
    with_score: int
    unscored: list[Count]  # by reason
    auc: Estimate
    roc: Curve | None  # None, like `observed`, where too few have an exact score
    calibration: Calibration | None  # None unless the score is a risk of this outcome
    observed: Curve | None  # the share with the outcome, by tenth of the score
    tiers: list[Count]
    rules: list[Alert]
    net_benefit: list[Curve]
    subgroups: list[Subgroup]
    baseline: list[Characteristic]
    equation: list[str]
    share_fitted: float | None  # about how many of these patients it was fitted to; None if not known
    resamples: int
    warnings: list[str]
    notes: list[str]
    hints: list[str]
    against: "Validation | None" = None
    comparison: Comparison | None = None


def validate(data: Scored, against: Scored | None = None) -> Validation:
    """`against` is another version on the same patients."""
    followed, has = data.followed, ~np.isnan(data.scores)
    reasons = np.array(data.reasons, dtype=object)
    unscored = [_count(reason, followed[reasons == reason]) for reason in sorted(set(data.reasons) - {""})]
    unscored.sort(key=lambda count: -count.patients)
    warnings, notes, hints = [*data.remarks.warnings], [*data.remarks.notes], [*data.remarks.hints]
    if (data.tier < 0).all() and not has.any():
        raise LabcardsError(
            f"{data.version or data.score} gave none of these patients a result."
            + "".join(f"\n  {note}" for note in notes + hints)
            + "\nNot scored:"
            + "".join(f"\n  {count.patients}: {count.name}" for count in unscored[:5])
        )
    band = _bands(data.scores)
    weights = followed.weights(band)
    scores, scored = data.scores[has], followed[has]
    if not data.version and np.ptp(scores) == 0:
        raise LabcardsError(f"Column {data.score} is constant (always {scores[0]:g}).")
    area, roc, observed, calibrated = UNKNOWN, None, None, None
    if enough(scored):
        area, roc = auc(scores, scored.events, weights[has]), _roc(data, has, weights)
        members = [band == index for index in np.unique(band[has])]
        means = [float(data.scores[rows].mean()) for rows in members]
        observed = Curve("Observed", means, [followed[rows].risk() for rows in members])
        calibrated = calibration(scores, scored.events, weights[has]) if data.is_risk else None
    else:
        warnings.append(
            f"There is no AUC or calibration. They need an exact score for {FEWEST_IN_GROUP} patients with "
            f"the outcome and {FEWEST_IN_GROUP} without, and there are {scored.events.sum():,} and "
            f"{scored.spared.sum():,}."
        )
    if (fewer := min(followed.events.sum(), followed.spared.sum())) < ADVISED_EVENTS:
        notes.append(f"The smaller outcome group has only {fewer} patients, so the figures are imprecise.")
    if area.high < 0.5:
        warnings.append("Higher scores go with less of the outcome.")
        reverse = data.score[1:] if data.score.startswith("-") else f"-{data.score}"
        hints.append(f"To reverse the score, give --score={reverse}.")
    rate = proportion(followed.events, weights)
    return Validation(
        title=data.title,
        version=data.version,
        source=data.source,
        outcome=data.outcome,
        event=data.event,
        horizon=data.horizon,
        score=data.score,
        score_label=data.score_label,
        rows=len(followed) + data.no_outcome,
        no_outcome=data.no_outcome,
        patients=len(followed),
        events=int(followed.events.sum()),
        censored=int(followed.censored.sum()),
        rate=rate,
        with_score=len(scores),
        unscored=unscored,
        auc=area,
        roc=roc,
        calibration=calibrated,
        observed=observed,
        tiers=[_count(name, followed[data.tier == index]) for index, name in enumerate(data.tiers)],
        rules=[alert(name, alerts, followed) for name, alerts in data.rules.items()],
        net_benefit=_net_benefit(data, weights, rate.value, by_risk=calibrated is not None),
        subgroups=[_subgroup(name, rows, data) for name, rows in _subgroups(data).items() if rows.any()],
        baseline=_baseline(data),
        equation=equation(data.model) if data.model else [],
        share_fitted=data.share_fitted,
        resamples=resamples_for(len(followed)),
        warnings=warnings,
        notes=notes,
        hints=hints,
        against=validate(against) if against else None,
        comparison=compare(data, against) if against else None,
    )


def _count(name: str, followed: Followed) -> Count:
    return Count(
        name, len(followed), int(followed.events.sum()), int(followed.censored.sum()), followed.risk()
    )


def _bands(scores: Floats) -> Integers:
    """Each patient's tenth of the scores, or a wider band in a small sample; -1 with no score."""
    known = scores[~np.isnan(scores)]
    count = min(10, max(3, len(known) // 20))
    edges = np.unique(np.quantile(known, np.arange(1, count) / count)) if known.size else known
    return np.where(np.isnan(scores), -1, np.searchsorted(edges, scores))


def _roc(data: Scored, has: Flags, weights: Floats) -> Curve:
    events, weights = data.followed.events[has], weights[has]
    roc, grid, cases = Roc(data.scores[has], events), np.linspace(0, 1, 101), int(events.sum())
    drawn = bootstrap(lambda times: np.interp(grid, *roc.curve(times * weights)), len(events))
    # Resamples of a few cases hardly vary near 0 and 1, so the band is never narrower than the exact one.
    exact = (binomial(min(point.value, 1) * cases, cases) for point in drawn)
    band = [
        Estimate(a.value, min(a.low, b.low), max(a.high, b.high)) for a, b in zip(drawn, exact, strict=True)
    ]
    return Curve(data.score, grid.tolist(), band)


def _net_benefit(data: Scored, weights: Floats, rate: float, by_risk: bool) -> list[Curve]:
    """(true alerts − false alerts × the threshold's odds) ÷ patients (Vickers and Elkin 2006).

    A score that is not a risk cannot follow the threshold, so each of its rules has a line.
    """
    followed, thresholds = data.followed, np.linspace(0, min(0.8, 5 * rate), 41)[1:]
    size, steps = len(followed), len(thresholds)
    # The number of thresholds at which each patient is alerted, and their weight.
    if by_risk:
        reach = np.searchsorted(thresholds, np.nan_to_num(data.scores), "right")
        lines = {"Act on the risk": (reach, weights)}
    else:
        lines = {name: (on * steps, followed.weights(on)) for name, on in list(data.rules.items())[:2]}
    cells = [(2 * reach + followed.events, own) for reach, own in lines.values()]

    def benefit(times: Floats) -> Floats:
        counts = np.array(
            [np.bincount(cell, times * own, 2 * steps + 2).reshape(-1, 2) for cell, own in cells]
        )
        alerted = counts[:, ::-1].cumsum(axis=1)[:, -2::-1]
        return np.ravel(alerted[..., 1] - alerted[..., 0] * thresholds / (1 - thresholds)) / size

    estimates = bootstrap(benefit, size)
    return [
        Curve(name, thresholds.tolist(), estimates[index * steps : (index + 1) * steps])
        for index, name in enumerate(lines)
    ]


def _baseline(data: Scored) -> list[Characteristic]:
    followed = data.followed
    groups = [np.ones(len(followed), bool), followed.events, followed.spared]
    groups += [followed.censored] * bool(followed.censored.any())
    name, scores = f"The score: {data.score_label}", data.scores
    if data.is_risk:
        name, scores = "Predicted risk, %", 100 * scores
    return [
        characteristic("Age, years", data.ages, groups, measured=True),
        characteristic("Female", 1 - data.males, groups, measured=False),
        *(characteristic(heading(name), it, groups, name in ANALYTES) for name, it in data.inputs.items()),
        characteristic(name, scores, groups, measured=True),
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
    scores, scored = data.scores[has], data.followed[has]
    area = ratio = None
    if enough(scored):
        weights = scored.weights(_bands(scores))
        area = auc(scores, scored.events, weights)
        ratio = observed_to_expected(scores, scored.events, weights) if data.is_risk else None
    rule, alerts = next(iter(data.rules.items()))
    return Subgroup(
        name,
        int(rows.sum()),
        int(data.followed.events[rows].sum()),
        int((data.tier[rows] < 0).sum()),
        area,
        ratio,
        alert(rule, alerts[rows], data.followed[rows]),
    )
