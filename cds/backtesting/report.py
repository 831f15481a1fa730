"""A back-test as one HTML file."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import date

from markdown_it import MarkdownIt
from markupsafe import Markup

from cds.backtesting import tables
from cds.backtesting.accuracy import Performance
from cds.backtesting.dating import day_of
from cds.backtesting.run import Backtest
from cds.report.page import render_page
from models.core.plots import Axis, Plot

_MOST_POINTS = 60
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")

Found = Sequence[tuple[str, Performance]]


def render(result: Backtest) -> str:
    """Its sample of cards holds patients' ids and results."""
    plots = {"time": _over_time, "models": _by_model, "accuracy": _accuracy, "lead": _lead_time}
    return render_page(
        "cds.backtesting",
        "backtest.html",
        r=result,
        t=tables,
        plots=plots,
        markdown=lambda text: Markup(_MARKDOWN.render(text)),
    )


def _labels(result: Backtest) -> Sequence[str]:
    return ("Current", "Changed") if result.against else ("",)


def _over_time(result: Backtest) -> Plot:
    first, last = ((day_of(it or "") - 1) // 7 for it in (result.first_day, result.last_day))
    step = math.ceil((last - first + 1) / _MOST_POINTS)
    starts = range(first, last + 1, step)
    lines = []
    for side in tables.sides(result):
        counts = Counter[int]()
        for monday, count in side.cards_by_week.items():
            counts[((day_of(monday) - 1) // 7 - first) // step] += count
        lines.append([counts[at] / min(step, last + 1 - week) for at, week in enumerate(starts)])
    shown = starts[:: math.ceil(len(starts) / 4)]
    ticks = {float(week): date.fromordinal(7 * week + 1).isoformat() for week in shown}
    margin = (starts[-1] - first) / 30 or 1
    plot = Plot(
        "Cards over time",
        Axis(
            "Week" if step == 1 else f"Mean of each {step} weeks",
            first - margin,
            starts[-1] + 2 * margin,
            ticks=ticks,
        ),
        Axis.covering("Cards a week", [0, *(it for line in lines for it in line)]),
        f"At most {max(map(max, lines)):.1f} a week.",
    )
    for series, (label, line) in enumerate(zip(_labels(result), lines, strict=True)):
        (plot.line if len(line) > 1 else plot.points)(starts, line, label, series)
    return plot


def _rows(names: Sequence[str]) -> Axis:
    return Axis("", len(names) - 0.5, -0.5, ticks=dict(enumerate(names)))


def _by_model(result: Backtest) -> Plot:
    sides = tables.sides(result)
    ids = sorted({id for side in sides for id in side.models})
    rates = [
        [(id in side.models and side.models[id].cards_per_100_patient_days) or 0 for id in ids]
        for side in sides
    ]
    x = Axis.covering("Cards per 100 patient-days", [0, *(1.05 * it for some in rates for it in some)])
    plot = Plot("Cards by model", x, _rows(ids), "; ".join(map("{} {:.1f}".format, ids, rates[0])))
    for series, (label, some) in enumerate(zip(_labels(result), rates, strict=True)):
        places = [at + 0.25 * series - 0.125 * (len(sides) - 1) for at in range(len(ids))]
        for place, value in zip(places, some, strict=True):
            plot.segment((0, place), (value, place), series)
        plot.points(some, places, label, series)
    return plot


def _accuracy(found: Found) -> Plot:
    names = [it.name for it in (found[0][1].overall, *found[0][1].groups)]
    plot = Plot(
        "Sensitivity and PPV",
        Axis("With 95% interval", 0, 1, percent=True),
        _rows(names),
        "As the table has them.",
    )
    lines = [(side, it, measure) for measure in ("Sensitivity", "PPV") for side, it in found]
    for series, (side, it, measure) in enumerate(lines):
        estimates = [one.ppv if measure == "PPV" else one.sensitivity for one in (it.overall, *it.groups)]
        places = [at + (series - (len(lines) - 1) / 2) * 0.5 / len(lines) for at in range(len(estimates))]
        for place, estimate in zip(places, estimates, strict=True):
            plot.segment((estimate.low, place), (estimate.high, place), series)
        plot.points(
            [one.value for one in estimates], places, measure + (side and f", {side.lower()}"), series
        )
    return plot


def _lead_time(found: Found) -> Plot:
    horizon = found[0][1].horizon_days
    x, y = (
        Axis("Days before the outcome", horizon, 0),
        Axis("Outcomes with a card by then", 0, 1, percent=True),
    )
    plot = Plot("Lead time", x, y, "The share of outcomes that had had a card, as the outcome draws near.")
    for series, (side, it) in enumerate(found):
        days, shares = [horizon], [0.0]
        for day, count in sorted(Counter(it.lead_days).items(), reverse=True):
            days += day, day
            shares += shares[-1], shares[-1] + count / it.overall.outcomes
        plot.line([*days, 0], [*shares, shares[-1]], side, series)
    return plot
