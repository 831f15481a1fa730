"""The patient's counts against their own baseline."""

from collections.abc import Iterator
from datetime import date
from itertools import pairwise
from math import log10
from statistics import median

from models.colorectal.parameters import ColorectalParameters
from models.core.assessment import Assessment
from models.core.figures import PATIENT, RANGE, WIDTH, Figure
from models.core.plots import NEUTRAL, Axis, Plot
from models.core.units import Conversion, conversion_of
from models.core.vocabulary import ANALYTES


def against_baseline(assessment: Assessment, p: ColorectalParameters) -> Iterator[Figure]:
    for name in ("haemoglobin", "mcv"):
        if not (points := assessment.facts.get("series", {}).get(name)):
            continue
        analyte, newest = ANALYTES[name], date.fromisoformat(points[-1][0])
        years = [(date.fromisoformat(day) - newest).days / 365.25 for day, _ in points]
        used = assessment.inputs.get(name)
        unit = (used.reported.partition(" ")[2] if used else "") or analyte.unit
        back = (conversion_of(name, unit) or Conversion(1, 0, "")).back
        values = [back(value) for _, value in points]
        digits = max(analyte.digits - round(log10(back(1))), 0)
        usual, noise = median(values[: max(len(values) // 2, 1)]), back(2 * p.within_person[name])
        ticks: dict[float, str] = {-n: str(n) if n else "Newest" for n in range(int(0.3 - years[0]) + 2)}
        x = Axis("Years before the newest count", min(years[0], -1) - 0.2, 0.2)
        x = Axis(x.label, x.low, x.high, ticks={at: text for at, text in ticks.items() if at >= x.low})
        y = Axis.covering(unit, [*values, min(values) - noise / 4, usual - noise, usual + noise])
        told = ", ".join(f"{back(value):.{digits}f} {unit} on {day}" for day, value in points)
        plot = Plot(f"{analyte.label} against the patient's own baseline", x, y, told, WIDTH, 210)
        caption = "One count shows no trend."
        if len(values) > 1:
            plot.band(
                [x.low, x.high], [usual - noise] * 2, [usual + noise] * 2, "Baseline and its usual spread"
            )
            plot.line([x.low, x.high], [usual] * 2, series=NEUTRAL, dashed=True)
            caption = (
                f"The baseline, {usual:.{digits}f} {unit}, is the median of the earlier half of these counts."
            )
        for start, end in pairwise(zip(years, values, strict=True)):
            plot.segment(start, end, PATIENT)
        if used and used.comparator:
            plot.line([0, 0], [values[-1], y.low if used.comparator == "<" else y.high], RANGE, PATIENT)
        plot.points(years, values, "Counts", PATIENT)
        yield Figure.of(plot, caption)
