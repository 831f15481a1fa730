"""Of several results for one analyte at one instant, the one that stands."""

import math
from collections import defaultdict

from msgspec.structs import replace

from fhir_mappings.facts import FUTURE, Fact, Rejection, Stage
from fhir_mappings.times import is_future, moment
from models.core.chart import Chart, Reason, Result, SetAside
from models.core.units import CHEMISTRY
from models.core.vocabulary import ANALYTES

_CORRECTED = Rejection(Reason.SUPERSEDED, "a corrected result replaces it")
_MISDATED = Rejection(Reason.MISDATED, "it is dated in the future, so its day is not known")
_LATER = Rejection(Reason.SUPERSEDED, "a later report on the same sample replaces it")
_PREFERRED = Rejection(Reason.SUPERSEDED, "a result from the same time has the preferred specimen or method")


def settle(chart: Chart, facts: list[Fact], aside: set[SetAside], live: bool) -> None:
    """Rebuild these facts' series with one result for each instant, and none from the future."""
    # A correction replaces a result even where the correction itself cannot be read.
    corrected = {
        (fact.name, fact.aside.time, fact.fallback)
        for fact in facts
        if fact.aside and fact.stage is Stage.CORRECTED and fact.aside.reason is not Reason.OTHER_SPECIMEN
    }
    instants: dict[str, dict[float, list[tuple[Result, Fact]]]] = defaultdict(lambda: defaultdict(list))
    for fact in facts:
        if (result := fact.result) is None:
            continue
        times = instants[fact.name]
        if result.time > chart.as_of and is_future(result.time, fact.zoned, chart.as_of, live):
            aside.add(fact.set_aside(_MISDATED if live else FUTURE))
        elif (
            corrected
            and fact.stage < Stage.CORRECTED
            and (fact.name, result.time, fact.fallback) in corrected
        ):
            aside.add(fact.set_aside(_CORRECTED))
        else:
            times[result.time].append((result, fact))
    for name, times in instants.items():
        series = chart.results[name] = []
        for time in sorted(times):
            duplicates = times[time]
            if result := (duplicates[0][0] if len(duplicates) == 1 else _choose(name, duplicates, aside)):
                series.append(replace(result, time=chart.as_of) if time > chart.as_of else result)
        if not series:
            del chart.results[name]


def _precedence(fact: Fact) -> tuple[bool, Stage, float]:
    issued = moment(fact.issued) if fact.issued else None
    return not fact.fallback, fact.stage, issued.time if issued else 0.0


def _choose(name: str, duplicates: list[tuple[Result, Fact]], aside: set[SetAside]) -> Result | None:
    """Serum beats whole blood, and a later stage an earlier. In a real tie, keep the worse or neither."""
    analyte, worse = ANALYTES[name], CHEMISTRY[name].worse
    sign = -1 if worse == "higher" else 1

    def preference(result: Result) -> tuple[float, float, str, str, str]:
        beyond = {"<": -1, "": 0, ">": 1}[result.comparator]
        return sign * result.value, sign * beyond, result.source, result.reported, result.date

    def agrees(result: Result) -> bool:
        last_digit = 1.01 * 10**-analyte.digits if analyte.unit else 0.0
        return math.isclose(
            result.value, chosen.value, rel_tol=CHEMISTRY[name].same_within, abs_tol=last_digit
        )

    best = max(_precedence(fact) for _, fact in duplicates)
    tied = [result for result, fact in duplicates if _precedence(fact) == best]
    chosen = min(tied, key=preference)
    decided = bool(worse) or all(map(agrees, tied))
    for result, fact in duplicates:
        if _precedence(fact) != best:
            if result.value != chosen.value:
                aside.add(fact.set_aside(_PREFERRED if fact.fallback and best[0] else _LATER))
        elif not (decided and agrees(result)):
            detail = f"{analyte.show(result.value)} disagrees with another result from the same time"
            aside.add(fact.set_aside(Rejection(Reason.CONFLICTING, detail)))
    return chosen if decided else None
