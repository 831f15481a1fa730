"""Outcomes within a fixed time, where some patients leave follow-up before it."""

import numpy as np

from models.core.shapes import Floats, Integers
from models.estimates import censoring_weights, outcome_by
from models.fitting.cohort import Patients


def follow_up(patients: Patients) -> Floats | None:
    """Days to the event or to the last contact, where the table gives them."""
    table = patients.table
    header = table.find("follow_up_days") or table.find("days_at_risk")
    if header is None:
        return None
    days = table.numbers(header)
    if (days < 0).any():
        raise table.refusal(header, days < 0, "is negative")
    return patients.each(header, days)


def by_horizon(horizon: float, group: Integers, days: Floats, strata: Integers) -> tuple[Integers, Floats]:
    """Each patient's state at the horizon, as `outcome_by` gives it, and their weight."""
    status = outcome_by(horizon, group, days)
    return status, censoring_weights(np.minimum(days, horizon), status < 0, strata)
