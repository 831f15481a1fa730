"""The shape of the values in model.toml, which says what each one means."""

from typing import Literal

from msgspec import Struct

from models.core.shapes import Pair, Positive, Strict


class Meld(Strict, frozen=True):
    bilirubin: Positive
    creatinine: Positive
    inr: Positive
    constant: float
    creatinine_cap: Positive


class MeldNa(Strict, frozen=True):
    above: float
    sodium: float
    sodium_by_meld: float
    sodium_bounds: Pair


class Meld3(Meld, frozen=True):
    female: float
    sodium: float
    albumin: float
    sodium_by_bilirubin: float
    albumin_by_creatinine: float
    sodium_bounds: Pair
    albumin_bounds: Pair


class ChildPugh(Strict, frozen=True):
    """The values that score two points. Better scores one, and worse three."""

    bilirubin: Pair
    inr: Pair
    albumin: Pair
    ascites: Pair
    encephalopathy: Pair


class Logistic(Strict, frozen=True):
    intercept: float
    meld: Positive


class DeathOdds(Strict, frozen=True):
    meld: Positive
    rebleeding: Positive


class CirrhosisParameters(Struct, frozen=True):
    meld: Meld
    meld_na: MeldNa
    meld3: Meld3
    child_pugh: ChildPugh
    child_pugh_classes: tuple[int, int]
    risk_90d: Logistic
    risk_6w: Logistic
    meld3_cuts: Pair
    usual: dict[str, Pair]
    death_odds: DeathOdds
    reference_meld: float
    absent_unless_recorded: frozenset[Literal["dialysis", "variceal_rebleeding"]]
    compensated_unless_recorded: bool
    lab_days: Positive
    spread_days: Positive
    sign_days: Positive
    dialysis_creatinine_from: Positive
    treatment_days: Positive
    treatment_ended_days: Positive
    acute_bleed_days: Positive
    bleed_gap_days: Positive
    rebleeding_days: Positive

    def __post_init__(self) -> None:
        if not 6 < self.meld3_cuts[0] <= self.meld3_cuts[1] <= 40:
            raise ValueError("meld3_cuts must be two scores above 6 and up to 40, the lower first")
