"""How well a score tells events from non-events."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct
from scipy.special import expit, logit

from models.core.refitting import FEWEST_IN_GROUP
from models.core.shapes import Flags, Floats, Integers
from models.estimates import Estimate
from models.fitting.censoring import Followed

Z = 1.959963984540054  # for 95%


class Curve(Struct):
    name: str
    x: list[float]
    y: list[Estimate]


class Roc:
    """A ROC curve that can be redrawn quickly with a weight for each patient."""

    def __init__(self, scores: Floats, events: Flags) -> None:
        _, rank = np.unique(-scores, return_inverse=True)
        # A run of scores with no event in it is one flat step, so it shares one bin.
        eventful = np.bincount(rank, events) > 0
        starts = eventful | np.concatenate([[True], eventful[:-1]])
        self._cells = 2 * np.cumsum(starts)[rank] + events
        self._size = 2 * int(starts.sum()) + 2

    def curve(self, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """False and true positive rates, from (0, 0) to (1, 1)."""
        counts = np.bincount(self._cells, weights, self._size).reshape(-1, 2).cumsum(axis=0)
        with np.errstate(invalid="ignore"):
            rates = counts / counts[-1]
        return rates[:, 0], rates[:, 1]

    def auc(self, weights: Floats | None = None) -> float:
        false, true = self.curve(weights)
        return float(np.trapezoid(true, false))

    def summary(self, weights: Floats | None = None) -> list[float]:
        """AUC, the odds ratio at 0.5% false positives, and specificity at 50% sensitivity."""
        false, true = self.curve(weights)
        found = np.interp(0.005, false, true)
        with np.errstate(divide="ignore"):
            odds_ratio = found / (1 - found) / (0.005 / 0.995)
        # The first point to reach half, where a flat step would leave a choice.
        step = max(int(np.searchsorted(true, 0.5)), 1)
        alarms = np.interp(0.5, true[step - 1 : step + 1], false[step - 1 : step + 1])
        return [float(np.trapezoid(true, false)), float(odds_ratio), float(1 - alarms)]


def enough(followed: Followed) -> bool:
    """For an AUC or a calibration."""
    return bool(min(followed.events.sum(), followed.spared.sum()) >= FEWEST_IN_GROUP)


def auc(scores: Floats, events: Flags, weights: Floats) -> Estimate:
    """With DeLong's variance, on the log-odds scale so that a small sample's interval is wide enough."""
    area, influence = _delong(scores, events, weights)
    if 1e-12 < area < 1 - 1e-12:
        margin = Z * math.sqrt(influence @ influence) / (area * (1 - area))
        return Estimate(area, float(expit(logit(area) - margin)), float(expit(logit(area) + margin)))
    # No case is out of order. That needs as many separate pairs in order as the smaller group has patients.
    edge = 0.025 ** (1 / int(np.bincount(events[weights > 0]).min()))
    return Estimate(1.0, edge, 1.0) if area > 0.5 else Estimate(0.0, 0.0, 1 - edge)


def auc_difference(scores: Floats, others: Floats, events: Flags, weights: Floats) -> Estimate:
    """The first less the second, on the same patients."""
    (area, influence), (other, its_influence) = (_delong(it, events, weights) for it in (scores, others))
    margin = Z * float(np.linalg.norm(influence - its_influence))
    return Estimate(area - other, area - other - margin, area - other + margin)


def _delong(scores: Floats, events: Flags, weights: Floats) -> tuple[float, Floats]:
    """The AUC, and each patient's influence on it. The sum of their squares is its variance."""
    _, rank = np.unique(scores, return_inverse=True)
    cases, controls = (weights * rows / weights[rows].sum() for rows in (events, ~events))
    at_case, at_control = np.bincount(rank, cases), np.bincount(rank, controls)
    controls_below = (at_control.cumsum() - at_control / 2)[rank]
    cases_above = 1 - (at_case.cumsum() - at_case / 2)[rank]
    area = float(cases @ controls_below)
    influence = np.zeros(len(scores))
    for shares, placed in (cases, controls_below), (controls, cases_above):
        size = int(np.count_nonzero(shares))
        influence += shares * (placed - area) * math.sqrt(size / max(size - 1, 1))
    return area, influence


def resamples_for(size: int) -> int:
    """Fewer where the sample is so large that its intervals are narrow anyway."""
    return 1000 if size <= 20_000 else 400


def bootstrap(statistic: Callable[[Floats], Sequence[float] | Floats], size: int) -> list[Estimate]:
    """Percentile intervals. `statistic` is given the number of times that each patient was drawn."""
    random = np.random.default_rng(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        values = statistic(np.ones(size))
        draws = np.array(
            [
                statistic(np.bincount(random.integers(size, size=size), minlength=size).astype(float))
                for _ in range(resamples_for(size))
            ]
        )
    estimates = []
    for value, drawn in zip(values, draws.T, strict=True):
        drawn = drawn[~np.isnan(drawn)]
        low, high = np.quantile(drawn, [0.025, 0.975], method="nearest") if drawn.size else (np.nan, np.nan)
        estimates.append(Estimate(float(value), float(low), float(high)))
    return estimates


def folds(groups: Integers | Flags, count: int, seed: int = 0) -> Integers:
    """A random fold for each patient, with every group spread evenly over the folds."""
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    fold = np.empty(len(groups), dtype=np.intp)
    fold[shuffled[np.argsort(groups[shuffled], kind="stable")]] = np.arange(len(groups)) % count
    return fold
