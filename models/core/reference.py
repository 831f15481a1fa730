"""Limits of normal: the site's where it set one, or else the laboratory's, or else the one assumed."""

from collections.abc import Container
from math import inf
from typing import Literal, NamedTuple

from models.core.chart import DAY, YEAR, Chart, Result
from models.core.units import as_reported

# Assumed: where a believable range begins and ends. Beyond these it is in another unit, or is a
# critical or a target range. Ranges of other analytes are not read.
BELIEVABLE = {
    "calcium_total": ((7.0, 9.6), (9.6, 11.5)),
    "calcium_corrected": ((7.0, 9.6), (9.6, 11.5)),
    "calcium_ionised": ((0.9, 1.25), (1.2, 1.48)),
    "pth": ((0, 30), (35, 110)),
    "mcv": ((68, 90), (84, 106)),
    "haemoglobin": ((9, 15), (12, 23)),
    "alt": ((0, 30), (15, 80)),
    "troponin": ((0, 10), (5, 120)),
}

End = Literal["lower limit", "upper limit", "mid-range"]


class Limit(NamedTuple):
    value: float
    whose: Literal["assumed", "laboratory's", "this site's"]
    end: End

    def show(self, analyte: str, reported: str) -> str:
        return f"{self.whose} {self.end} {as_reported(analyte, self.value, reported)}"


def laboratory_limit(chart: Chart, result: Result, end: End) -> float | None:
    """From the ranges that are for this patient when the sample was taken, if they agree."""
    age = None if chart.birth is None else (result.time + DAY - chart.birth) / YEAR
    found = set()
    for it in result.normal:
        if it.sex in (None, chart.sex) and (
            not it.ages or it.ages[0] <= (inf if age is None else age) < it.ages[1]
        ):
            middle = None if it.low is None or it.high is None else round((it.low + it.high) / 2, 8)
            found.add({"lower limit": it.low, "upper limit": it.high, "mid-range": middle}[end])
    found.discard(None)
    return found.pop() if len(found) == 1 else None


def limit_for(
    chart: Chart, result: Result | None, end: End, name: str, ours: float, site_set: Container[str]
) -> Limit:
    """`ours` is the value of the parameter `name`."""
    if name in site_set:
        return Limit(ours, "this site's", end)
    own = laboratory_limit(chart, result, end) if result and result.normal else None
    return Limit(ours, "assumed", end) if own is None else Limit(own, "laboratory's", end)
