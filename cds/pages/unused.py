"""Values that a user gave and the model did not use, so that none is dropped in silence."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from models.core.assessment import Assessment, Used
from models.core.chart import Chart, Finding, Result
from models.core.model import Model
from models.core.phrases import in_sentence
from models.core.vocabulary import ANALYTES


class Unused(NamedTuple):
    name: str
    item: Result | Finding
    why: str  # empty where it merely has no bearing on this answer

    @property
    def value(self) -> str:
        return Used.of(self.name, self.item).show()


def unused(
    model: Model,
    assess: Callable[[Chart], Assessment],
    chart: Chart,
    given: Iterable[tuple[str, Result | Finding]],
) -> list[Unused]:
    """Of `given`, those that something outranks, and those without which the assessment is the same."""
    assessment = assess(chart)
    if not assessment.applies:
        return []
    found = []
    for name, item in given:
        why = model.explain.why_unused(chart, assessment, name, item) or _outranked(assessment, name, item)
        if why or assess(_without(chart, name, item)) == assessment:
            found.append(Unused(name, item, why or _replaced(assessment, name)))
    return found


def _outranked(assessment: Assessment, name: str, item: Result | Finding) -> str:
    used = assessment.inputs.get(name)
    if not (used and isinstance(item, Finding)) or used.value == item.present:
        return ""
    return (
        f"It is outranked by other evidence{used.date and f' of {used.date}'}, and counts as {used.show()}."
    )


def _replaced(assessment: Assessment, name: str) -> str:
    def usual(it: str) -> str:
        """The same for every form of one result."""
        first = ANALYTES[it].second_to
        return it if not first else min(it, first) if ANALYTES[first].second_to == it else usual(first)

    forms = (it for it in assessment.inputs if it != name and it in ANALYTES and name in ANALYTES)
    other = next((it for it in forms if usual(it) == usual(name)), None)
    return f"Not used: {in_sentence(other)} takes its place." if other else ""


def _without(chart: Chart, name: str, item: Result | Finding) -> Chart:
    results, findings = dict(chart.results), dict(chart.findings)
    if isinstance(item, Result):
        results[name] = [it for it in results[name] if it is not item]
    else:
        findings[name] = [it for it in findings[name] if it is not item]
    return replace(
        chart,
        results={name: series for name, series in results.items() if series},
        findings={name: series for name, series in findings.items() if series},
    )
