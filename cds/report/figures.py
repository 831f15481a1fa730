"""The plots of the validation report."""

from markupsafe import Markup

from models.core.plots import NEUTRAL, Axis, Plot
from models.fitting.metrics import Curve
from models.fitting.validation import Validation


def figures(v: Validation) -> dict[str, Markup]:
    plots = {"decision": _decision(v), "tiers": _tiers(v)}
    if v.roc and v.observed:
        plots |= {"roc": _roc(v, v.roc), "calibration": _calibration(v, v.observed)}
    return {name: plot.svg() for name, plot in plots.items()}


def _roc(v: Validation, roc: Curve) -> Plot:
    axes = Axis("False positive rate", 0, 1, percent=True), Axis("Sensitivity", 0, 1, percent=True)
    plot = Plot("ROC curve", *axes, f"The area under it is {v.auc.value:.2f}.")
    _banded(plot, roc, f"{'This version' if v.against else 'Score'}, with 95% band", 0)
    plot.segment((0, 0), (0, roc.y[0].value))
    if v.against:
        _beside(plot, v.against.roc)
    plot.line([0, 1], [0, 1], "Chance", NEUTRAL, dashed=True)
    return plot


def _calibration(v: Validation, observed: Curve) -> Plot:
    scores, rates = observed.x, observed.y
    smoothed = v.calibration and v.calibration.smoothed
    reach = [
        0,
        *(rate.high for rate in rates),
        *(scores if v.calibration else ()),
        *(smoothed.x if smoothed else ()),
    ]
    y = Axis.covering("Share with the outcome", reach, percent=True)
    description = f"The outcome runs from {rates[0].value:.1%} at the lowest scores to {rates[-1].value:.1%}."
    if v.calibration:
        plot = Plot("Calibration", Axis("Predicted risk", 0, y.high, percent=True), y, description)
        if smoothed:
            _banded(plot, smoothed, "Smoothed, 95% band", 0)
        if v.against and v.against.calibration:
            _beside(plot, v.against.calibration.smoothed)
        plot.line([0, y.high], [0, y.high], "Perfect", NEUTRAL, dashed=True)
    else:
        # Evenly spaced, or a skewed score would heap the groups at one end.
        ticks = {float(place): f"{score:.3g}" for place, score in enumerate(scores)}
        scores, shown = list(ticks), dict([*ticks.items()][:: 3 if len(ticks) > 5 else 1])
        x = Axis(
            f"Mean {v.score_label}, in groups from lowest to highest", -0.5, len(scores) - 0.5, ticks=shown
        )
        plot = Plot("Outcome by score", x, y, description)
    for score, rate in zip(scores, rates, strict=True):
        plot.segment((score, rate.low), (score, rate.high))
    plot.points(scores, [rate.value for rate in rates], "Observed, with 95% interval")
    return plot


def _beside(plot: Plot, curve: Curve | None) -> None:
    if curve:
        plot.line(curve.x, [point.value for point in curve.y], "The other version", 1)


def _decision(v: Validation) -> Plot:
    thresholds, rate = v.net_benefit[0].x, v.rate.value
    top = Axis.covering("", [0, rate * 1.1]).high
    plot = Plot(
        "Decision curve",
        Axis("Risk at which you would act", 0, thresholds[-1], percent=True),
        Axis("Net benefit", -top / 8, top, percent=True),
        "Net benefit beside acting on everyone and on nobody.",
    )
    for series, curve in enumerate(v.net_benefit):
        _banded(plot, curve, curve.name, series)
    if v.against and v.calibration and v.against.calibration:
        _beside(plot, v.against.net_benefit[0])
    everyone = [rate - (1 - rate) * threshold / (1 - threshold) for threshold in thresholds]
    plot.line(thresholds, everyone, "Everyone", NEUTRAL, dashed=True)
    plot.line([0, thresholds[-1]], [0, 0], "Nobody", NEUTRAL)
    return plot


def _tiers(v: Validation) -> Plot:
    tiers = [tier for tier in v.tiers if tier.patients]
    plot = Plot(
        "Outcome by tier",
        Axis(
            "Result",
            -0.5,
            max(len(tiers), 1) - 0.5,
            ticks=dict(enumerate(tier.name.capitalize() for tier in tiers)),
        ),
        Axis.covering("Share with the outcome", [0, *(tier.rate.high for tier in tiers)], percent=True),
        "; ".join(f"{tier.name} {tier.rate.value:.1%}" for tier in tiers),
    )
    for place, tier in enumerate(tiers):
        plot.segment((place, tier.rate.low), (place, tier.rate.high))
    plot.points(range(len(tiers)), [tier.rate.value for tier in tiers], "Observed, with 95% interval")
    plot.line([-0.5, len(tiers)], [v.rate.value] * 2, "All patients", NEUTRAL, dashed=True)
    return plot


def _banded(plot: Plot, curve: Curve, label: str, series: int) -> None:
    plot.band(curve.x, [point.low for point in curve.y], [point.high for point in curve.y], label, series)
    plot.line(curve.x, [point.value for point in curve.y], label, series)
