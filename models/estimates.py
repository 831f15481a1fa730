"""Shares with 95% intervals, and weights for patients lost to follow-up. It needs no `fit` extra."""

import math

import numpy as np
from msgspec import Struct

from models.core.shapes import Flags, Floats, Integers


class Estimate(Struct, frozen=True):
    """A figure and its 95% interval. NaN, which is null in JSON, where there is none."""

    value: float
    low: float
    high: float

    def times(self, factor: float) -> "Estimate":
        return Estimate(factor * self.value, factor * self.low, factor * self.high)


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def binomial(count: float, total: float) -> Estimate:
    """`count` of `total`, with Clopper and Pearson's exact interval."""
    if not total:
        return UNKNOWN
    rest = total - count
    low = _beta_quantile(0.025, count, rest + 1) if count > 0 else 0.0
    high = _beta_quantile(0.975, count + 1, rest) if rest > 0 else 1.0
    return Estimate(count / total, low, high)


def proportion(flags: Flags, weights: Floats | None = None) -> Estimate:
    """The share of flags that are set. With weights, it has the interval of a plain sample as precise."""
    if weights is None:
        return binomial(int(flags.sum()), len(flags))
    yes, no = float(weights[flags].sum()), float(weights[~flags].sum())
    if not (total := yes + no):
        return UNKNOWN
    share = yes / total
    if yes and no:
        size = yes * no / float(np.square(weights * (flags - share)).sum())
    else:
        size = total**2 / float(np.square(weights).sum())
    size = min(size, int(np.count_nonzero(weights)))
    return binomial(share * size, size)


def outcome_by(horizon: float, group: Integers, days: Floats) -> Integers:
    """1 for an event by the horizon, 0 for reaching it without one, and -1 where that is not known.

    `group` is 1 for an event after `days`, 0 for the last contact after `days`, and -1 for no record.
    """
    return np.select([group < 0, (group == 1) & (days <= horizon), days >= horizon], [-1, 1, 0], -1)


def censoring_weights(days: Floats, censored: Flags, strata: Integers) -> Floats:
    """The inverse of the chance of staying in follow-up so long, and zero for the censored.

    Within a stratum, the weighted share of events is its Kaplan-Meier risk. `days` end at the horizon. Where
    a stratum's last patients are censored, nobody is left to stand in for them, so they keep their weight.
    """
    weights = np.zeros(len(days))
    for stratum in np.unique(strata):
        rows = strata == stratum
        followed = days[rows]
        gone = censored[rows] & (followed < followed.max())
        when, lost = np.unique(followed[gone], return_counts=True)
        # On a day with both, events come first.
        could_be_lost = len(followed) - np.sort(followed).searchsorted(when, "right") + lost
        staying = np.concatenate([[1], np.cumprod(1 - lost / could_be_lost)])
        weights[rows] = ~gone / staying[when.searchsorted(followed)]
    return weights


def _beta_quantile(share: float, a: float, b: float) -> float:
    """Good to four digits, by summing the density over the log-odds, where it is smooth and has one peak."""
    spread = math.sqrt(1 / a + 1 / a**2 + 1 / b + 1 / b**2)
    log_odds = math.log(a / b) + spread * np.linspace(-10, 10, 8001)
    log_density = a * log_odds - (a + b) * np.logaddexp(0, log_odds)
    density = np.exp(log_density - log_density.max())
    below = (density.cumsum() - density / 2) / density.sum()
    return math.exp(-np.logaddexp(0, -np.interp(share, below, log_odds)))
