"""Outcomes within a fixed time, where some patients leave follow-up before it."""

from dataclasses import dataclass

import numpy as np

from models.core.shapes import Flags, Floats, Integers
from models.estimates import Estimate, censoring_weights, outcome_by, proportion


@dataclass(frozen=True)
class Followed:
    """Each patient's state at the horizon."""

    events: Flags
    censored: Flags
    days: Floats  # at most the horizon

    @classmethod
    def to(cls, horizon: float, events: Flags, days: Floats | None) -> "Followed":
        """With no `days`, everyone was followed to the horizon."""
        if days is None:
            days = np.full(len(events), horizon)
        status = outcome_by(horizon, events.astype(np.intp), days)
        return cls(status == 1, status < 0, np.minimum(days, horizon))

    def __getitem__(self, rows: Flags) -> "Followed":
        return Followed(self.events[rows], self.censored[rows], self.days[rows])

    def __len__(self) -> int:
        return len(self.events)

    @property
    def spared(self) -> Flags:
        return ~(self.events | self.censored)

    def weights(self, strata: Integers | Flags) -> Floats:
        """Those who stayed stand in for those of their stratum who were lost."""
        if not self.censored.any():
            return np.ones(len(self))
        return censoring_weights(self.days, self.censored, strata.astype(np.intp))

    def risk(self) -> Estimate:
        """Kaplan and Meier's."""
        return proportion(self.events, self.weights(np.zeros(len(self), bool)))
