"""Whether predicted risks are the risks that patients had."""

from contextlib import suppress

import numpy as np
from msgspec import Struct
from scipy.special import expit
from scipy.special import logit as log_odds

from models.core.errors import LabcardsError
from models.core.shapes import Flags, Floats
from models.estimates import Estimate, proportion
from models.fitting.logistic import weighted_logit
from models.fitting.metrics import Curve, Z, bootstrap


class Calibration(Struct):
    observed_to_expected: Estimate
    brier: Estimate
    slope: Estimate | None
    smoothed: Curve | None  # None where the risks take too few values
    mean_error: float | None  # the mean distance from each patient's risk to that curve


def calibration(risks: Floats, events: Flags, weights: Floats) -> Calibration:
    errors = (risks - events) ** 2
    (brier,) = bootstrap(lambda drawn: [float((drawn * weights) @ errors / (drawn @ weights))], len(risks))
    x = log_odds(risks.clip(1e-9, 1 - 1e-9))
    slope = smoothed = mean_error = None
    with suppress(LabcardsError):
        fit = weighted_logit(x[:, None], events, weights)
        value, margin = float(fit.weights[1]), Z * float(np.sqrt(fit.covariance[1, 1]))
        slope = Estimate(value, value - margin, value + margin)
        # Harrell's places for the knots. A fourth needs more events than a small sample has.
        few = min(events.sum(), (~events & (weights > 0)).sum()) < 100
        knots = np.unique(np.quantile(x, (0.1, 0.5, 0.9) if few else (0.05, 0.35, 0.65, 0.95)))
        if len(knots) >= 3 and len(np.unique(x[weights > 0])) > len(knots):
            fit = weighted_logit(_spline(x, knots)[:, 1:], events, weights)
            least, most = np.quantile(risks, [0.01, 0.99]).tolist()
            shown = np.linspace(least, most, 81).clip(1e-9, 1 - 1e-9)
            basis = _spline(log_odds(shown), knots)
            middle, margins = basis @ fit.weights, Z * np.sqrt((basis @ fit.covariance * basis).sum(axis=1))
            band = expit([middle, middle - margins, middle + margins]).T.tolist()
            smoothed = Curve("Smoothed", shown.tolist(), [Estimate(*point) for point in band])
            mean_error = float(np.abs(expit(_spline(x, knots) @ fit.weights) - risks).mean())
    return Calibration(observed_to_expected(risks, events, weights), brier, slope, smoothed, mean_error)


def observed_to_expected(risks: Floats, events: Flags, weights: Floats) -> Estimate:
    return proportion(events, weights).times(1 / max(float(risks.mean()), 1e-9))


def _spline(x: Floats, knots: Floats) -> Floats:
    """A constant, x, and the further terms of a cubic spline that is straight beyond its outer knots."""
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    bends = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([np.ones(len(x)), x, bends[:, :-1] - bends[:, -1:]])
