"""The shape of the values in model.toml, which says what each one means."""

from typing import Annotated

from msgspec import Meta

from models.colorectal.trends import Days, Rules
from models.core.shapes import Positive, Strict

Positives = Annotated[list[Positive], Meta(min_length=1)]

TERMS = ("haemoglobin", "mcv", "platelets")


class BySex(Strict, frozen=True):
    female: Positive
    male: Positive


class ByAge(Strict, frozen=True):
    ages: Positives
    female: Positives
    male: Positives

    def __post_init__(self) -> None:
        if self.ages != sorted(self.ages) or not len(self.ages) == len(self.female) == len(self.male):
            raise ValueError("ages must rise, with a value for each sex at each")


class Pattern(Strict, frozen=True):
    """With these signs the ratio moves one way with each newest value, which its ranges rely on."""

    mcv: Annotated[float, Meta(le=0)]
    platelets: Annotated[float, Meta(ge=0)]


class Cut(Strict, frozen=True):
    ratio: Positive
    index: Positive


class Cuts(Strict, frozen=True):
    intermediate: Cut
    high: Cut

    def __post_init__(self) -> None:
        if self.high.ratio < self.intermediate.ratio or self.high.index < self.intermediate.index:
            raise ValueError("the cuts of high must not be below those of intermediate")


class RapidFall(Strict, frozen=True):
    haemoglobin: Positive
    urgent: Positive
    days: Days


class ColorectalParameters(Rules, frozen=True):
    from_age: Positive
    incidence: ByAge
    typical: dict[str, ByAge]
    between_people: dict[str, Positive]
    within_person: dict[str, Positive]
    limits: dict[str, tuple[float, float]]
    fall_per_six_months: Positive
    fall_years: Positive
    curve_years: Positive
    onset_years: Positives
    fall_sizes: Positives
    patterns: Annotated[list[Pattern], Meta(min_length=1)]
    silent_share: Annotated[float, Meta(gt=0, lt=1)]
    ceiling: BySex
    cuts: Cuts
    anaemia_below: BySex
    ferritin_below: Positive
    ferritin_days: Days
    severe_below: Positive
    never_low_below: Positive
    rapid_fall: RapidFall
    replete_from: Positive
    normal_mcv: tuple[Positive, Positive]
    notable_fall: dict[str, Positive]
    colonoscopy_days: Days
    fit_from: Positive
    site_set: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("typical", "between_people", "within_person", "limits"):
            if getattr(self, name).keys() != set(TERMS):
                raise ValueError(f"{name} must name {', '.join(TERMS)}")
        if self.notable_fall.keys() != {"haemoglobin", "mcv"}:
            raise ValueError("notable_fall must name haemoglobin and mcv")
        if min(self.ceiling.female, self.ceiling.male) <= 1:
            raise ValueError("ceiling must be above 1")
