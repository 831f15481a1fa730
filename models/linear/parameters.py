"""The shape of a linear model's file. docs/fitting.md says what each value means."""

import difflib
from collections.abc import Collection
from typing import Annotated, Literal

from msgspec import Meta

from models.core.assessment import Indicator
from models.core.chart import Sex
from models.core.shapes import Strict
from models.core.thresholds import Measure
from models.core.units import Conversion, conversion_of
from models.core.vocabulary import ANALYTES, FINDINGS, ORDERS

Days = Annotated[float, Meta(gt=0, le=36_525)]
Number = Annotated[float, Meta(ge=-1e100, le=1e100)]
Words = Annotated[str, Meta(min_length=1, max_length=60)]
DEMOGRAPHICS = ("age", "male", "female")


def _check_name(name: str, known: Collection[str], what: str) -> None:
    if name not in known:
        close = difflib.get_close_matches(name, known, n=3)
        raise ValueError(
            f"{name!r} is not {what}" + (f"; did you mean {' or '.join(close)}?" if close else "")
        )


def conversion_for(analyte: str, unit: str) -> Conversion:
    if (found := conversion_of(analyte, unit)) is None:
        example = f'give the unit that its figures are in, such as unit = "{ANALYTES[analyte].unit}"'
        raise ValueError(f"{unit!r} is not a unit of {analyte}: {example}")
    return found


def check_threshold(analyte: str, value: float, unit: str, place: str) -> None:
    Measure.possible(analyte).read(f"{value:f} {unit}", place)


class Term(Strict, frozen=True, omit_defaults=True):
    """weight × transform(the input, held between floor and cap)"""

    input: str
    weight: Number
    unit: str = ""
    transform: Literal["", "log", "log10", "recorded"] = ""
    floor: Number | None = None
    cap: Number | None = None
    typical: Number | None = None  # contributions are measured from this value
    days: Days | None = None

    def __post_init__(self) -> None:
        _check_name(
            self.input, [*ANALYTES, *FINDINGS, *DEMOGRAPHICS], "an analyte, a finding, age, male or female"
        )
        if self.input in ANALYTES:
            conversion_for(self.input, self.unit)
        measured = self.input in ANALYTES or self.input == "age"
        if self.transform and not (self.input in FINDINGS if self.transform == "recorded" else measured):
            raise ValueError(f"{self.input} cannot take the transform {self.transform}")
        if self.floor is not None and self.cap is not None and self.floor > self.cap:
            raise ValueError(f"the floor of {self.input} is above its cap")


class Limit(Strict, frozen=True):
    """The newest result must lie above or below a value."""

    input: str
    unit: str = ""
    above: Number = -1e100
    below: Number = 1e100

    def __post_init__(self) -> None:
        if self.above >= self.below:
            raise ValueError(f"no {self.input} is above {self.above:g} and below {self.below:g}")

    def admits(self, low: float, high: float) -> bool:
        """Whether some of a range, in the chart's unit, lies inside."""
        back = conversion_for(self.input, self.unit).back
        return back(high) > self.above and back(low) < self.below


class Applies(Strict, frozen=True):
    ages: tuple[Number, Number] = (18, 150)
    sex: Sex | None = None
    findings: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    results: tuple[Limit, ...] = ()

    def __post_init__(self) -> None:
        for name in (*self.findings, *self.unless):
            _check_name(name, FINDINGS, "a finding")
        if self.ages[0] >= self.ages[1]:
            raise ValueError("ages must rise")


class TierCuts(Strict, frozen=True):
    low_below: Number
    high_from: Number

    def __post_init__(self) -> None:
        if self.low_below > self.high_from:
            raise ValueError("low_below is above high_from")


class TierAdvice(Strict, frozen=True):
    """What the card says in one tier."""

    action: Words = "Review the results."
    indicator: Indicator = "info"
    points: tuple[str, ...] = ()
    orders: tuple[str, ...] = ()


class Wording(Strict, frozen=True):
    outcome: Words
    high: TierAdvice = TierAdvice(indicator="warning")
    intermediate: TierAdvice | None = None  # no card unless it is given
    relevant_orders: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in self.relevant_orders:
            _check_name(name, ORDERS, "an order")


class ScoreParameters(Strict, frozen=True, kw_only=True):
    """What every score that is written as a file has."""

    link: Literal["identity", "logistic"] = "identity"
    cuts: TierCuts
    days: Days
    applies: Applies = Applies()
    advice: Wording

    def __post_init__(self) -> None:
        if self.link == "logistic" and not 0 < self.cuts.low_below <= self.cuts.high_from < 1:
            raise ValueError("the cuts of a logistic model are risks between 0 and 1, such as 0.05")

    @property
    def steps(self) -> dict[str, TierAdvice]:
        steps = {"high": self.advice.high, "intermediate": self.advice.intermediate}
        return {tier: step for tier, step in steps.items() if step}

    def check_names(self) -> None:
        """Once the file's own analytes and orders are known."""
        for limit in self.applies.results:
            _check_name(limit.input, ANALYTES, "an analyte")
            conversion_for(limit.input, limit.unit)
        for name in (order for step in self.steps.values() for order in step.orders):
            _check_name(name, ORDERS, "an order")


class LinearParameters(ScoreParameters, frozen=True, kw_only=True):
    link: Literal["identity", "logistic"]
    terms: Annotated[tuple[Term, ...], Meta(min_length=1, max_length=200)]
    intercept: Number

    def __post_init__(self) -> None:
        super().__post_init__()
        names = [term.input for term in self.terms]
        # Ranges take terms to move independently, which two terms of one input would not.
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]} is in more than one term")
