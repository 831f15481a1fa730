"""A version beside another, on the stored charts that both were running for."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from itertools import islice

from cds.scoring.evaluate import BATCH, evaluate
from cds.scoring.registry import Registry
from cds.store.database import Connection
from cds.store.record import trials, versions
from cds.store.record.trials import Scoring, Trial
from models.core.chart import DAY, Chart, Finding, Result
from models.core.model import Model


def current_version(registry: Registry, connection: Connection, model: str) -> str | None:
    """The one that is live, or would be if its mode were on."""
    promoted = [it.version for it in versions.stored(connection) if it.model == model and it.live]
    shipped = registry.shipped.get(model)
    return promoted[0] if promoted else shipped.version if shipped else None


def candidates(registry: Registry, connection: Connection, model: str) -> list[str]:
    """Those that were added to run silently beside the current one."""
    current = current_version(registry, connection, model)
    stored = versions.stored(connection)
    return [it.version for it in stored if it.model == model and it.silent and it.version != current]


def trial_of(connection: Connection, model: Model, other: Model | None = None) -> Trial:
    """A version that has no row for a chart, and yet applies to it, was not running."""
    trial, unshared = Trial(model.id, model.version, other.version if other else None), []
    if other:
        by_version, pending = {it.version: it for it in (model, other)}, trials.one_sided(connection, trial)
        while batch := list(islice(pending, BATCH)):
            results = evaluate([(chart, [by_version[absent]]) for _, absent, chart in batch])
            unshared += [id for (id, *_), (it,) in zip(batch, results, strict=True) if it.assessment.applies]
    trial.unshared = unshared
    return trial


def scorings_by(
    connection: Connection, trial: Trial, server: str | None, days: Mapping[str, float]
) -> dict[str, Scoring]:
    """Each patient's last scoring on or before their day, given in days since 1970."""
    found: dict[str, Scoring] = {}
    before = {
        patient: (day + 1.5) * DAY for patient, day in days.items()
    }  # when that day has ended everywhere
    while before:
        last, before = list(trials.last_scorings(connection, trial, server, before)), {}
        for it in last:
            if day_of(it.chart) <= days[it.patient]:
                found[it.patient] = it
            else:
                before[it.patient] = it.chart.as_of - 0.001
    return found


def day_of(chart: Chart) -> int:
    """The calendar day of a scoring, in days since 1970."""
    if chart.as_of % DAY == DAY - 1:  # as of a date
        return int(chart.as_of // DAY)
    series: list[Sequence[Result | Finding]] = [*chart.results.values(), *chart.findings.values()]
    dates = (date.fromisoformat(it[-1].date) for it in series if it and it[-1].time == chart.as_of)
    day = next(dates, None) or datetime.fromtimestamp(chart.as_of, UTC).astimezone().date()
    return (day - date(1970, 1, 1)).days
