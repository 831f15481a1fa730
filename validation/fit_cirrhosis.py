"""Fit the 90-day risk of death on MELD: `python -m validation.fit_cirrhosis DATA_FOLDER`.

A quarter of the Leipzig patients left follow-up alive before day 90, the sickest of them for a
transplant. Dropping them inflates the risk, and counting them as survivors hides it. So each patient
whose outcome is known is weighted by the inverse of the chance of staying in follow-up that long,
estimated among patients of similar MELD.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import statsmodels.api as sm
from numpy.typing import NDArray

from models import estimates
from models.cirrhosis import Cirrhosis
from models.cirrhosis.parameters import Logistic
from models.core.definition import shipped_definition
from models.core.shapes import Floats

Mask = NDArray[np.bool_]

FILE = "cohorts/leipzig_cirrhosis.csv"
HORIZON = 90
CENSORING_BANDS = (10, 20, 30)  # MELD
BILIRUBIN_UMOL_L_PER_MG_DL = 17.104
CREATININE_UMOL_L_PER_MG_DL = 88.42


class Cohort(NamedTuple):
    meld: Floats
    days: Floats  # of follow-up, at most HORIZON
    died: Mask  # within HORIZON

    def subset(self, rows: Mask | NDArray[np.intp]) -> "Cohort":
        return Cohort(self.meld[rows], self.days[rows], self.died[rows])

    @property
    def censored(self) -> Mask:
        return ~self.died & (self.days < HORIZON)


def leipzig_table(data: Path) -> pl.DataFrame:
    """The patients with cirrhosis and a MELD."""
    table = pl.read_csv(data / FILE, infer_schema_length=None)
    return table.filter(pl.col("cirrhosis") == 1).drop_nulls("inr")


def leipzig(data: Path) -> Cohort:
    """MELD is worked out by the shipped model's formula."""
    table = leipzig_table(data)
    creatinine = pl.col("creatinine_umol_l") / CREATININE_UMOL_L_PER_MG_DL
    values = table.select(
        pl.col("bilirubin_umol_l") / BILIRUBIN_UMOL_L_PER_MG_DL,
        pl.when(pl.col("dialysis") == 1).then(np.inf).otherwise(creatinine),
        "inr",
    ).to_numpy()
    scores = Cirrhosis(shipped_definition("cirrhosis")).melds
    days = table["days_at_risk"].to_numpy().astype(float)
    died = (table["died"].to_numpy() == 1) & (days <= HORIZON)
    return Cohort(scores.meld(scores.meld_parts(values)), np.minimum(days, HORIZON), died)


def censoring_weights(cohort: Cohort) -> Floats:
    return estimates.censoring_weights(
        cohort.days, cohort.censored, np.digitize(cohort.meld, CENSORING_BANDS)
    )


def weighted_logistic(predictor: Floats, died: Mask, weights: Floats) -> tuple[float, float]:
    """The intercept and the slope."""
    known = weights > 0
    design = sm.add_constant(predictor[known])
    intercept, slope = (
        sm.GLM(died[known], design, sm.families.Binomial(), var_weights=weights[known]).fit().params
    )
    return float(intercept), float(slope)


def fit(cohort: Cohort) -> Logistic:
    return Logistic(*weighted_logistic(cohort.meld, cohort.died, censoring_weights(cohort)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Print risk_90d for models/cirrhosis/model.toml.")
    parser.add_argument("data", type=Path, help=f"the folder that holds {FILE}")
    data = parser.parse_args().data
    if not (data / FILE).is_file():
        parser.error(f"{data / FILE} is missing")
    curve = fit(leipzig(data))
    print(f"value = {{ intercept = {curve.intercept:.4f}, meld = {curve.meld:.4f} }}")


if __name__ == "__main__":
    main()
