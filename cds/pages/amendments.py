"""A stored chart, brought up to date with what has been entered since or is being tried."""

from bisect import insort
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import TypeVar

from msgspec.structs import replace

from cds.pages.fields import Typed, is_bedside
from cds.pages.report import TRIED
from cds.pages.wording import day_of
from models.core.assessment import Assessment
from models.core.chart import Chart, Entry, Finding, Result
from models.core.vocabulary import ANALYTES

T = TypeVar("T", Result, Finding)

_time = attrgetter("time")


def with_current_entries(chart: Chart, entries: Sequence[Entry]) -> Chart:
    """Without entries that were withdrawn. A later one counts as of the chart, which keeps its date."""
    later = {it.name: it for it in entries if it.time > chart.as_of}.values()
    days = {f"entered/{it.id}": day_of(it.time) for it in later}
    amended = replace(
        chart, results=_from_ehr(chart.results), findings=_from_ehr(chart.findings)
    ).with_entries([*entries, *(replace(it, time=chart.as_of) for it in later)])
    return replace(amended, results=_dated(amended.results, days), findings=_dated(amended.findings, days))


def _from_ehr(by_name: Mapping[str, list[T]]) -> dict[str, list[T]]:
    kept = {name: [it for it in series if not it.entered_by] for name, series in by_name.items()}
    return {name: series for name, series in kept.items() if series}


def _dated(by_name: Mapping[str, list[T]], days: Mapping[str, str]) -> dict[str, list[T]]:
    return {
        name: [replace(it, date=days[it.source]) if it.source in days else it for it in series]
        for name, series in by_name.items()
    }


def with_tried(chart: Chart, assessment: Assessment, tried: Mapping[str, Typed]) -> Chart:
    """A finding is tried as if it had been saved. A result takes the place of the one that was used."""
    used = {name: found for name in assessment.inputs if (found := _used(chart, assessment, name))}
    # A missing result joins the others, since a model may not mix results from different weeks.
    sample = max(
        (it for name, it in used.items() if not is_bedside(name)),
        key=_time,
        default=Result(chart.as_of, day_of(chart.as_of), 0, ""),
    )
    results, entries = dict(chart.results), []
    for name, typed in tried.items():
        if name not in ANALYTES or is_bedside(name):
            entries.append(Entry(chart.as_of, name, typed.value, TRIED.partition("/")[2], "trying"))
            continue
        old = used.get(name, sample)
        results[name] = series = [it for it in results.get(name, ()) if it.time != old.time]
        if name not in used:
            series[:] = [it for it in series if it.time < old.time]
        insort(series, typed.result(old.time, old.date, TRIED), key=_time)
    return replace(
        chart,
        results=results,
        set_aside=[item for item in chart.set_aside if item.name not in tried],
        unavailable=chart.unavailable - tried.keys(),
    ).with_entries(entries)


def _used(chart: Chart, assessment: Assessment, name: str) -> Result | None:
    used = assessment.inputs[name]
    return next(
        (
            it
            for it in reversed(chart.results.get(name, ()))
            if (it.source, it.date) == (used.source, used.date)
        ),
        None,
    )
