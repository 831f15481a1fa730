"""What the models make of a chart, with a digest that tells whether that has changed."""

from collections.abc import Iterable, Mapping
from uuid import UUID

from msgspec import Struct

from cds.jobs.keys import digest_of
from cds.scoring.evaluate import ModelResult, evaluate_all
from cds.scoring.windows import widest_windows
from models.core.chart import Chart
from models.core.definition import ActiveVersion
from models.core.model import Model

Results = dict[ActiveVersion, ModelResult]


class Conclusions(Struct):
    chart: Chart  # only what the models that apply may read
    results: Results
    applicable: Results
    digest: UUID | None  # None where no model applies


def conclude(models: Mapping[ActiveVersion, Model], charts: Iterable[Chart]) -> list[Conclusions]:
    found = []
    silent = {model for version, model in models.items() if version.silent}
    for chart, in_order in evaluate_all(list(models.values()), charts, silent):
        results = dict(zip(models, in_order, strict=True))
        applicable = {key: it for key, it in results.items() if it.assessment.applies}
        kept = read_by(applicable, chart)
        found.append(
            Conclusions(kept, results, applicable, _digest(kept, applicable) if applicable else None)
        )
    return found


def read_by(results: Results, chart: Chart) -> Chart:
    return chart.within(widest_windows(tuple(it.model for it in results.values())))


def _digest(chart: Chart, results: Results) -> UUID:
    """Without the time and the scores, which creep with age: only inputs and conclusions."""
    conclusions = [
        (
            *(version, it.assessment.status, it.assessment.result, it.assessment.unchecked),
            it.advice and (it.advice.summary, [concern.rule for concern in it.advice.concerns]),
        )
        for version, it in results.items()
    ]
    person = chart.birth, chart.sex, chart.deceased
    inputs = chart.results, chart.findings, chart.set_aside, sorted(chart.unavailable), chart.gaps
    return digest_of(person, inputs, conclusions)
