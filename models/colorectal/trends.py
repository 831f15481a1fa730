"""Which blood counts make a trend, and the trend's features.

The default colorectal model and the tree ensemble, in training and in service, all choose their
counts here. A series is one analyte of one patient, oldest first; many lie end to end in one array.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from models.core.chart import DAY, YEAR, Chart, Result
from models.core.definition import shipped_definition
from models.core.model import Input
from models.core.shapes import Floats, Integers, Strict

Days = Annotated[float, Meta(ge=0)]

CBC = (
    *("haemoglobin", "haematocrit", "rbc", "mcv", "mch", "mchc", "rdw_cv", "platelets", "mpv", "wbc"),
    *(
        f"{cell}_{form}"
        for cell in ("neutrophils", "lymphocytes", "monocytes", "eosinophils", "basophils")
        for form in ("abs", "pct")
    ),
)
MONTHS = (18, 36)
_SUFFIXES = ("", *(f"_{months}m" for months in MONTHS), *(f"_slope_{months}m" for months in MONTHS))

_BLOCK = 30_000  # rows at a time: few enough to stay in the processor's cache

_time = attrgetter("time")


class Disturbance(Strict, frozen=True):
    """How long a stay, operation, transfusion or pregnancy spoils the counts round it."""

    before: Days
    after: Days
    open: Days  # how long it is taken to last where it has no end


class Rules(Struct, frozen=True):
    """Parameters of the colorectal model; its model.toml says what each one means."""

    history_days: Days
    recent_days: Days
    repeat_days: Days
    spacing_days: Days
    recovered_by: Annotated[float, Meta(gt=0)]
    disturbances: dict[str, Disturbance]

    def __post_init__(self) -> None:
        if not self.repeat_days < self.spacing_days <= self.recent_days <= self.history_days:
            raise ValueError("repeat_days, spacing_days, recent_days and history_days must rise in turn")

    @classmethod
    def shipped(cls) -> "Rules":
        parameters = shipped_definition("colorectal").parameters
        return msgspec.convert({name: parameter.value for name, parameter in parameters.items()}, cls)

    def inputs(self, analytes: Sequence[str] = CBC) -> tuple[Input, ...]:
        """What a model must declare to read these analytes' trends."""
        return (
            *(
                Input(name, self.history_days, "gate", self.spacing_days)
                if name == "haemoglobin"
                else Input(name, self.history_days, "score", self.spacing_days, repeat_days=self.repeat_days)
                for name in analytes
            ),
            *(
                Input(name, self.history_days + reach.open + reach.after, "context")
                for name, reach in self.disturbances.items()
            ),
        )

    def rebound(self, analyte: str) -> float:
        """A count this far below the newest belongs to an episode that has passed."""
        return self.recovered_by if analyte == "haemoglobin" else np.inf


class Counts(NamedTuple):
    """A long table of blood counts, in any order. Times are seconds since the epoch."""

    patient: Integers  # (rows,) a position in `index_time`
    time: Floats  # (rows,)
    values: NDArray[np.floating]  # (rows, analytes); NaN where not measured
    index_time: Floats  # (patients,) the moment of prediction: nothing later is read
    analytes: Sequence[str] = CBC


class Chosen(NamedTuple):
    rows: Integers
    days: Floats  # how long before the newest of its series each was taken
    starts: Integers  # (series,) where each series begins, among the chosen
    sizes: Integers  # (series,)


def choose(time: Floats, value: Floats, sizes: Integers, rebound: Floats | float, rules: Rules) -> Chosen:
    """Thin series, none of them empty, to the counts that make a trend.

    The newest count stands for itself and its repeats. Before that the first count of each
    `spacing_days` is kept, so that a busy month weighs no more than a quiet one.
    """
    newest = sizes.cumsum() - 1
    days = (time[newest].repeat(sizes) - time) / DAY
    slot = np.ceil((days - rules.repeat_days) / rules.spacing_days)
    wanted = (slot > 0.0) & (value >= (value[newest] - rebound).repeat(sizes))
    wanted[newest] = True
    rows = wanted.nonzero()[0]
    slot = slot[rows]
    # Only a series' newest count is left in slot 0, so no slot runs on into the next series.
    first = slot == 0.0
    first[1:] |= slot[1:] != slot[:-1]
    first[:1] = True
    rows = rows[first]
    ends = rows.searchsorted(newest, "right")
    starts = rows.searchsorted(newest - sizes, "right")
    return Chosen(rows, days[rows], starts, ends - starts)


def feature_names(analytes: Sequence[str] = CBC) -> list[str]:
    """The columns of `features`: mcv, mcv_18m, mcv_36m, mcv_slope_18m, mcv_slope_36m and so on."""
    return [name + suffix for name in analytes for suffix in _SUFFIXES]


def features(counts: Counts, rules: Rules) -> NDArray[np.float32]:
    """Each analyte's newest value, and its value and yearly slope 18 and 36 months before that.

    The shape is (patients, features), with NaN for what the counts cannot tell. Months run back
    from the newest count, not from the index date, whose distance from it can betray the outcome.
    """
    before = counts.index_time[counts.patient] - counts.time
    rows = np.flatnonzero((before >= 0) & (before <= rules.history_days * DAY))
    rows = rows[np.lexsort((counts.time[rows], counts.patient[rows]))]
    table = np.full((len(counts.index_time), len(counts.analytes), len(_SUFFIXES)), np.nan, np.float32)
    patients = counts.patient[rows]
    for block in np.split(rows, patients.searchsorted(patients[_BLOCK::_BLOCK])):
        _fill(table, counts, block, rules)
    return table.reshape(len(counts.index_time), len(counts.analytes) * len(_SUFFIXES))


def _fill(table: NDArray[np.float32], counts: Counts, rows: Integers, rules: Rules) -> None:
    """Write the features of the patients whose rows these are, given in order of patient and time."""
    patients, times = counts.patient[rows], counts.time[rows]
    columns = np.ascontiguousarray(counts.values[rows].T, np.float64)
    for column, (name, value) in enumerate(zip(counts.analytes, columns, strict=True)):
        measured = ~np.isnan(value)
        if not measured.any():
            continue
        patient, time, value = _one_per_moment(patients[measured], times[measured], value[measured])
        newest = np.flatnonzero(np.diff(patient, append=-1))
        chosen = choose(time, value, np.diff(newest, prepend=-1), rules.rebound(name), rules)
        recent = counts.index_time[patient[newest]] - time[newest] <= rules.recent_days * DAY
        described = _describe(chosen, value[chosen.rows], rules.spacing_days * DAY / YEAR)
        table[patient[newest][recent], column] = described[recent]


def _one_per_moment(patient: Integers, time: Floats, value: Floats) -> tuple[Integers, Floats, Floats]:
    """Of values at one moment, the lowest, so that the order of a table's rows changes nothing."""
    repeated = (patient[1:] == patient[:-1]) & (time[1:] == time[:-1])
    if not repeated.any():
        return patient, time, value
    starts = np.flatnonzero(np.append(True, ~repeated))
    return patient[starts], time[starts], np.minimum.reduceat(value, starts)


def _describe(chosen: Chosen, value: Floats, slack: float) -> Floats:
    """Features, (series, 5). A series may fall `slack` years short of a mark and still speak for it."""
    years, starts = chosen.days * (DAY / YEAR), chosen.starts
    newest = starts + chosen.sizes - 1
    change = value - value[newest].repeat(chosen.sizes)
    levels, slopes = [], []
    with np.errstate(divide="ignore", invalid="ignore"):
        for mark in np.divide(MONTHS, 12):
            after = starts + np.add.reduceat(years >= mark, starts, dtype=np.intp)
            before = np.maximum(after - 1, starts)
            share = np.where(before < after, (mark - years[after]) / (years[before] - years[after]), 0)
            level = value[after] + share * (value[before] - value[after])
            levels.append(np.where(years[starts] >= mark - slack, level, np.nan))

            inside = years <= mark + slack
            x = years * inside
            n = np.add.reduceat(inside, starts, dtype=np.intp)
            sx, sxx, sy, sxy = (np.add.reduceat(z, starts) for z in (x, x * x, change * inside, x * change))
            # Over a few weeks, a yearly slope is only noise made large.
            long_enough = years[newest - n + 1] >= slack
            slopes.append(np.where(long_enough, (sx * sy - n * sxy) / (n * sxx - sx * sx), np.nan))
    return np.stack([value[newest], *levels, *slopes], axis=1)


class Spells(NamedTuple):
    """When a patient's counts were disturbed, in order of start. `ends` is the latest end so far."""

    starts: list[float]
    ends: list[float]

    def cover(self, time: float) -> bool:
        begun = bisect_right(self.starts, time)
        return begun > 0 and time <= self.ends[begun - 1]


def spells(chart: Chart, disturbances: dict[str, Disturbance]) -> Spells | None:
    found = []
    for name, findings in chart.findings.items():
        if reach := disturbances.get(name):
            for finding in findings:
                if finding.present and finding.time is not None and not finding.unconfirmed:
                    end = finding.time + reach.open * DAY if finding.end is None else finding.end
                    found.append((finding.time - reach.before * DAY, end + reach.after * DAY))
    if not found:
        return None
    found.sort()
    return Spells([start for start, _ in found], list(accumulate((end for _, end in found), max)))


def undisturbed(chart: Chart, analytes: Sequence[str], rules: Rules) -> list[list[Result]]:
    """Each analyte's results in the look-back, less those that a disturbance spoiled.

    A censored result has no place on a line, and is kept only where it is the newest.
    """
    disturbed = spells(chart, rules.disturbances) if chart.findings else None
    since = chart.as_of - rules.history_days * DAY
    found = []
    for name in analytes:
        series = chart.results.get(name, [])
        if series and series[0].time < since:
            series = series[bisect_left(series, since, key=_time) :]
        if disturbed:
            series = [result for result in series if not disturbed.cover(result.time)]
        found.append([result for result in series if not result.comparator or result is series[-1]])
    return found


def tabulate(charts: Sequence[Chart], rules: Rules, analytes: Sequence[str] = CBC) -> Counts:
    """The undisturbed counts of charts, each indexed at its `as_of`, ready for `features`."""
    rows: dict[tuple[int, float], int] = {}
    cells: dict[int, float] = {}
    for patient, chart in enumerate(charts):
        for column, series in enumerate(undisturbed(chart, analytes, rules)):
            for result in series:
                cell = rows.setdefault((patient, result.time), len(rows)) * len(analytes) + column
                cells[cell] = min(result.value, cells.get(cell, np.inf))
    values = np.full((len(rows), len(analytes)), np.nan)
    values.put(list(cells), list(cells.values()))
    return Counts(
        np.array([patient for patient, _ in rows], np.intp),
        np.array([time for _, time in rows], np.float64),
        values,
        np.array([chart.as_of for chart in charts], np.float64),
        analytes,
    )
