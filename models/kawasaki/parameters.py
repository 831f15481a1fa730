"""The shape of the values in model.toml, which says what each one means."""

from typing import Annotated

from msgspec import Meta, Struct

from models.core.shapes import Pair, Positive, Strict

SCORES = ("combined", "clinical", "laboratory")
SIGNS = ("extremity_changes", "conjunctival_injection", "oral_changes", "rash", "cervical_node")
DIFFERENTIAL = ("neutrophils_pct", "bands_pct", "lymphocytes_pct", "monocytes_pct", "eosinophils_pct")
SINGLE_TESTS = ("haemoglobin", "wbc", "platelets", "crp", "esr", "alt", "ggt")
LABS = (*SINGLE_TESTS, *DIFFERENTIAL)
TERMS = (*SIGNS, "illness_day", "fever", *LABS)


class Distribution(Strict, frozen=True):
    cases: float
    controls: float
    sd: Positive


class HaemoglobinForAge(Strict, frozen=True):
    from_months: Annotated[list[float], Meta(min_length=1)]
    female: list[Positive]
    male: list[Positive]
    sd: Positive

    def __post_init__(self) -> None:
        months = self.from_months
        if months[0] or months != sorted(months) or not len(months) == len(self.female) == len(self.male):
            raise ValueError("from_months must rise from 0, with a mean for each sex at each")


class Aha(Strict, frozen=True):
    complete_days: int
    complete_signs: int
    incomplete_days: int
    incomplete_signs: int
    infant_months: int
    infant_days: int
    crp: float
    esr: float
    supplemental: int
    platelets: float
    platelets_after_day: int
    albumin: float
    wbc: float
    urine_wbc_per_hpf: float


class SignsWithoutDuration(Strict, frozen=True):
    with_fever: Annotated[int, Meta(ge=1)]
    alone: Annotated[int, Meta(ge=1)]


class KawasakiParameters(Struct, frozen=True):
    weights: dict[str, dict[str, float]]
    cuts: dict[str, tuple[float, float]]
    distributions: dict[str, Distribution]
    spreads: dict[str, Positive]
    haemoglobin_for_age: HaemoglobinForAge
    fever_from: Positive
    fever_hours: Positive
    illness_days: tuple[int, int]
    aha: Aha
    anaemia_below_z: float
    alt_above: Positive
    below_age: Positive
    history_days: Positive
    recorded_fever_days: Positive
    temperature_days: Positive
    afebrile_days: Positive
    prodrome_days: float
    absent_days: Positive
    signs_without_duration: SignsWithoutDuration
    lab_days: Positive
    panel_days: Positive
    same_draw_hours: Positive
    usual: dict[str, Pair]
    usual_haemoglobin_z: Pair
    site_set: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for name in ("weights", "cuts", "distributions"):
            if getattr(self, name).keys() != set(SCORES):
                raise ValueError(f"{name} must name {', '.join(SCORES)}")
        if any(not weights.keys() <= set(TERMS) for weights in self.weights.values()):
            raise ValueError(f"weights may name only {', '.join(TERMS)}")
        if any(low > high for low, high in self.cuts.values()):
            raise ValueError("each pair of cuts must be low, then high")
        if self.spreads.keys() != set(LABS):
            raise ValueError(f"spreads must name {', '.join(LABS)}")
