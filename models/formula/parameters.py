"""The shape of a formula model's file. docs/own-model.md says what each value means."""

from math import inf
from typing import Annotated

from msgspec import Meta, field

from models.core.shapes import Pair, Strict
from models.formula.expression import hull
from models.linear.parameters import Days, Number, ScoreParameters, Words

RECORDED = "recorded"  # in place of a finding's unit: no record of it counts as absent


class Variable(Strict, frozen=True):
    unit: str = ""  # that the formula and the bands take it in
    range: tuple[Number, Number] | None = None  # scored where it is missing
    days: Days | None = None
    label: Words | None = None  # only for an analyte of the site's own

    def __post_init__(self) -> None:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("a range must rise")


class Band(Strict, frozen=True):
    """It begins where the one before it ends. The last has no end."""

    points: Number
    below: Number | None = None
    up_to: Number | None = None

    def __post_init__(self) -> None:
        if self.below is not None and self.up_to is not None:
            raise ValueError("a band ends with below or with up_to, not both")

    @property
    def end(self) -> float:
        return next((it for it in (self.below, self.up_to) if it is not None), inf)

    def reaches(self, value: float) -> bool:
        return value < self.end or (value == self.end and self.below is None)


Bands = Annotated[tuple[Band, ...], Meta(min_length=2, max_length=30)]


def points_for(value: Pair, bands: Bands | float) -> Pair:
    """One number is the points of a condition that holds."""
    if not isinstance(bands, tuple):
        return hull(bands * (not value[0] <= 0 <= value[1]), bands * any(value))
    first, last = (next(at for at, it in enumerate(bands) if it.reaches(round(end, 9))) for end in value)
    return hull(*(it.points for it in bands[first : last + 1]))


class FormulaParameters(ScoreParameters, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=30)]
    inputs: Annotated[dict[str, str | Variable], Meta(min_length=1, max_length=50)]
    formula: str = "0"
    points: Annotated[dict[str, Bands | Number], Meta(max_length=50)] = field(default_factory=dict)
    digits: Annotated[int, Meta(ge=0, le=6)] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, bands in self.points.items():
            if isinstance(bands, tuple):
                ends = [(it.end, it.below is None) for it in bands]
                if ends != sorted(set(ends)) or bands[-1].end != inf:
                    raise ValueError(f"the bands of {name} must rise, and only the last has no end")
