"""What several models' rules ask of a chart."""

from math import inf

from models.core.chart import DAY, Chart, Finding, Result
from models.core.shapes import Strict
from models.core.vocabulary import ANALYTES, ORDERED, PENDING_DAYS

_RESULTS_OF = {
    order: [name for name, it in ANALYTES.items() if order in (name, it.ordered_as)] for order in ORDERED
}


def pending(chart: Chart, order: str) -> Finding | None:
    """An order that was placed lately, and of which no result or procedure has come since."""
    placed = chart.active(ORDERED[order], PENDING_DAYS[order]) if order in ORDERED else None
    if placed is None or placed.time is None:
        return placed
    done = [chart.results[name][-1].time for name in _RESULTS_OF[order] if name in chart.results]
    done += [it.time or 0 for it in chart.findings.get(order, ())]
    return None if any(time > placed.time for time in done) else placed


def requested(chart: Chart, order: str) -> Finding | None:
    """An order that is pending or was lately completed, for those whose outcome the chart cannot show."""
    return chart.active(ORDERED[order], PENDING_DAYS[order], PENDING_DAYS[order])


def taking(chart: Chart, medicine: str) -> Finding | None:
    """By an active prescription, or by a dose in the last two days."""
    return chart.active(medicine, ended_days=2)


def palliative(chart: Chart) -> Finding | None:
    return chart.confirmed("palliative_care", 365, 180)


def pregnant(chart: Chart) -> Finding | None:
    """A record that was never closed lapses after 42 weeks."""
    return chart.active("pregnancy", 294)


class Dialysis(Strict, frozen=True):
    open_days: float
    creatinine_from: float
    ended_days: float


def on_dialysis(chart: Chart, open_days: float, creatinine_from: float, ended_days: float) -> Finding | None:
    """Not by a record that was left open after a kidney transplant, or after the kidneys recovered."""
    dialysis = chart.confirmed("dialysis", ended_days=ended_days)
    if dialysis is None or dialysis.end is not None or dialysis.time is None:
        return dialysis
    creatinine, transplant = chart.latest("creatinine", inf), chart.confirmed("kidney_transplant", inf, inf)
    if transplant and (transplant.time or 0) > dialysis.time:
        return None
    recovered = creatinine and creatinine.value < creatinine_from and creatinine.comparator != ">"
    return None if recovered and not chart.is_recent(dialysis, open_days) else dialysis


def kidney_injury(chart: Chart) -> tuple[Result, Result] | None:
    """The baseline and the newest creatinine, where the rise is acute kidney injury.

    That is 0.3 mg/dL in 48 hours, or half as much again in a week (KDIGO 2012). With no earlier value
    that week, the baseline is the latest of the past three months (International Club of Ascites 2015).
    """
    if (newest := chart.latest("creatinine", 7)) is None or newest.comparator == "<":
        return None
    earlier = [it for it in chart.results["creatinine"][:-1] if newest.time - it.time <= 90 * DAY]
    week = [it for it in earlier if newest.time - it.time <= 7 * DAY]
    # The value before this week still counts, or a second raised result would hide the rise.
    candidates = [*earlier[: len(earlier) - len(week)][-1:], *week]
    risen = [
        it
        for it in candidates
        if it.comparator != ">"
        and round(newest.value - it.value, 2) >= 0.3
        and (newest.time - it.time <= 2 * DAY or round(newest.value - 1.5 * it.value, 6) >= 0)
    ]
    return (min(risen, key=lambda it: it.value), newest) if risen else None
