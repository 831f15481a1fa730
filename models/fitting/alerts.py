"""What comes of acting on a result."""

import math

import numpy as np
from msgspec import Struct

from models.core.shapes import Flags, Floats
from models.estimates import UNKNOWN, Estimate, proportion
from models.fitting.censoring import Followed


class Alert(Struct):
    """What comes of acting on one set of patients."""

    name: str
    alerts: int
    alerts_per_1000: Estimate
    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate
    npv: Estimate


def alert(name: str, alerts: Flags, followed: Followed) -> Alert:
    burden, *others = (proportion(*share) for share in _shares(alerts, followed))
    return Alert(name, int(alerts.sum()), burden.times(1000), *others)


def alert_difference(name: str, alerts: Flags, others: Flags, followed: Followed) -> Alert:
    """The first less the second, on the same patients."""
    burden, *rest = map(_difference, _shares(alerts, followed), _shares(others, followed))
    return Alert(name, int(alerts.sum() - others.sum()), burden.times(1000), *rest)


def _shares(alerts: Flags, followed: Followed) -> list[tuple[Flags, Floats]]:
    """Each figure of an `Alert` as flags and weights. Those who were lost count in the burden."""
    events, weights = followed.events, followed.weights(alerts)
    return [
        (alerts, np.ones(len(alerts))),
        (alerts, weights * events),
        (~alerts, weights * ~events),
        (events, weights * alerts),
        (~events, weights * ~alerts),
    ]


def _difference(first: tuple[Flags, Floats], second: tuple[Flags, Floats]) -> Estimate:
    """Newcombe's way to join two intervals, allowing for the correlation of the shares."""
    one, other = proportion(*first), proportion(*second)
    if math.isnan(gap := one.value - other.value):
        return UNKNOWN
    a, b = first[1] * (first[0] - one.value), second[1] * (second[0] - other.value)
    correlation = float(a @ b) / (math.sqrt((a @ a) * (b @ b)) or math.inf)

    def joined(x: float, y: float) -> float:
        return math.sqrt(max(x * x + y * y - 2 * correlation * x * y, 0))

    low = gap - joined(one.value - one.low, other.high - other.value)
    high = gap + joined(one.high - one.value, other.value - other.low)
    # Where the two seldom disagree, the correlation nears 1 and would promise more than so few can show.
    least = proportion(np.zeros(len(a), bool), first[1] + second[1]).high
    return Estimate(gap, max(min(low, gap - least), -1), min(max(high, gap + least), 1))
