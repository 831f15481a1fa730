"""How well a score tells events from non-events, with bootstrap intervals."""

from collections.abc import Callable, Sequence

import numpy as np

from models.core.shapes import Flags, Floats, Integers
from models.estimates import Estimate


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
