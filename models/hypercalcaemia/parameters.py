"""The shape of the values in model.toml, which says what each one means."""

from msgspec import Struct

from models.core.context import Dialysis
from models.core.shapes import Pair, Positive, Strict

TERMS = ("phosphate", "alp", "chloride", "bicarbonate", "urea", "esr")
GROUP_NAMES = {
    "A": "hyperparathyroidism with normal ALP",
    "B": "hyperparathyroidism with raised ALP",
    "C": "a non-parathyroid cause such as malignancy",
    "D": "a non-parathyroid cause with much raised urea and phosphate",
    "E": "hyperparathyroidism with much raised ALP, urea and phosphate",
}
GROUPS = tuple(GROUP_NAMES)
PARATHYROID = frozenset("ABE")


class Adjustment(Strict, frozen=True):
    slope: float
    normal: float


class HypercalcaemiaParameters(Struct, frozen=True):
    weights: dict[str, Pair]
    centres: dict[str, Pair]
    radius: Positive
    alp_per_king_armstrong: Positive
    calcium_above: Positive
    ionised_above: Positive
    albumin_adjustment: Adjustment
    calcium_severity: Pair
    ionised_severity: Pair
    pth_suppressed_below: Positive
    chloride_phosphate_above: Positive
    calcium_days: Positive
    history_days: Positive
    episode_days: Positive
    same_draw_hours: Positive
    albumin_days: Positive
    panel_days: Positive
    esr_days: Positive
    pth_lead_days: Positive
    pth_raised_from: Positive
    pth_outgrown_by: Positive
    unrepeated_days: Positive
    adult_from: float
    dialysis: Dialysis
    usual: dict[str, Pair]
    site_set: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.weights.keys() != set(TERMS):
            raise ValueError(f"weights must name {', '.join(TERMS)}")
        # A site may have too few patients in a rare group to place it.
        groups = self.centres.keys()
        if not (groups <= set(GROUPS) and groups & PARATHYROID and groups - PARATHYROID):
            raise ValueError("centres must name groups A to E, with at least one of A, B, E and one of C, D")
