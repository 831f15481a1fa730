"""Refit a model on a site's patients: whole, or only its centres, cuts or constant.

Every value comes from running the model itself on the charts, so it is chosen as it is in service.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from types import MappingProxyType

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from models.catalogue import build
from models.core.assessment import TIERS, Assessment
from models.core.chart import Chart
from models.core.definition import Definition
from models.core.errors import LabcardsError
from models.core.model import Model
from models.core.refitting import FEWEST_IN_GROUP, Values
from models.core.shapes import Flags, Floats, Integers
from models.core.vocabulary import ANALYTES
from models.fitting.censoring import Followed
from models.fitting.cohort import Cohort
from models.fitting.design import ADVISED_PER_TERM
from models.fitting.discriminant import fit_discriminant
from models.fitting.follow_up import read_follow_up
from models.fitting.logistic import weighted_logit
from models.fitting.saving import checked
from models.fitting.tiers import SPECIFICITIES, cuts_at_specificity, predictive_tiers
from models.fitting.training_rows import citing, reference, rows_of


class Refit(Struct):
    definition: Definition
    before: Values
    after: Values
    patients: int
    groups: dict[str, int]  # the patients used, by outcome
    notes: list[str]


@dataclass
class _Work:
    """`models.core.refitting.Refitting` says what each method does."""

    model: Model
    cohort: Cohort
    group: Integers  # -1 where the outcome is unknown
    labels: list[str]
    whole: bool
    ppv: float
    npv: float
    specificities: tuple[float, float]
    notes: list[str]
    groups: dict[str, int] = field(default_factory=dict)

    def complete(
        self,
        what: str,
        read: Callable[[Assessment], Sequence[float | None]],
        values: Mapping[str, object] = MappingProxyType({}),
    ) -> tuple[Floats, Integers]:
        assessments = build(self.model.definition.with_values(values, "assumed", "")).assess(
            self.cohort.charts
        )
        x = np.array([read(assessment) for assessment in assessments], dtype=float)
        self._rows = rows = ~np.isnan(x).any(axis=1) & (self.group >= 0)
        reasons = Counter(
            "The outcome is not recorded." if code < 0 else _gap(assessment)
            for assessment, code, used in zip(assessments, self.group, rows, strict=True)
            if not used
        )
        self.notes += [f"{count:,} left out of {what}. {reason}" for reason, count in reasons.most_common(6)]
        sizes = np.bincount(self.group[rows], minlength=len(self.labels))
        if np.sort(sizes)[-2] < FEWEST_IN_GROUP:
            raise LabcardsError(
                f"Too few events: {what} needs {FEWEST_IN_GROUP} patients with complete inputs in each of "
                f"two classes of {self.cohort.outcome}.\n  " + "\n  ".join(self.notes)
            )
        self.groups = self.groups or dict(zip(self.labels, sizes.tolist(), strict=True))
        return x[rows], self.group[rows]

    def by_horizon(self, score: str, strata: Sequence[float]) -> tuple[Floats, Flags, Floats]:
        outcome, horizon = self.cohort.outcome, self.model.horizon_days or 0
        timing = read_follow_up(self.cohort.patients, outcome, self.group, stated=horizon)
        self.notes += timing.notes + timing.hints
        if timing.days is not None:
            self.group = np.where(np.isnan(timing.days), -1, self.group)
        x, group = self.complete("the fit", lambda one: [one.scores.get(score)])
        followed = Followed.to(horizon, group == 1, None if timing.days is None else timing.days[self._rows])
        weights, known = followed.weights(np.digitize(x[:, 0], strata)), ~followed.censored
        events = followed.events[known]
        self.groups = {f"no event by day {horizon:g}": int((~events).sum()), "event": int(events.sum())}
        if min(self.groups.values()) < FEWEST_IN_GROUP:
            raise LabcardsError(f"Too few events: {events.sum()} of {len(events)} within {horizon:g} days.")
        if lost := (~known).sum():
            self.notes.append(
                f"{lost:,} left follow-up before day {horizon:g}. Others with a like score stand in."
            )
        return x[weights > 0], followed.events[weights > 0], weights[weights > 0]

    def logistic(
        self, events: Flags, x: Floats, offset: Floats | None = None, weights: Floats | None = None
    ) -> list[float]:
        fit = weighted_logit(x, events, np.ones(len(x)) if weights is None else weights, offset)
        return list(map(float, fit.weights))

    def discriminant(
        self, names: Sequence[str], x: Floats, outcomes: Sequence[object], about: str = ""
    ) -> tuple[list[dict[str, float]], dict[str, list[float]]]:
        fit = fit_discriminant(
            {"outcome": outcomes, **dict(zip(names, x.T.tolist(), strict=True))}, "outcome"
        )
        self.notes += [about + note for note in fit.notes if "tier" not in note]
        return fit.functions, fit.centres

    def predictive_cuts(self, scores: Floats, events: Flags, optional: str = "") -> tuple[float, float]:
        tiers, notes = predictive_tiers(scores, events, self.ppv, self.npv)
        if not optional:
            return tiers.cuts()
        self.notes += [f"{optional}: {note} Its cut is set beyond every patient." for note in notes]
        return (
            float(scores.min() - 1) if tiers.low_below is None else tiers.low_below,
            float(scores.max() + 1) if tiers.high_from is None else tiers.high_from,
        )

    def specific_cuts(self, controls: Floats) -> tuple[float, float]:
        return cuts_at_specificity(controls, self.specificities)


def refit(
    model: Model,
    cohort: Cohort,
    *,
    whole: bool = False,
    event: str | None = None,
    version: str = "local",
    ppv: float = 0.95,
    npv: float = 0.95,
    specificities: tuple[float, float] = SPECIFICITIES,
) -> Refit:
    """A new definition of the same kind. Only what was re-estimated is graded "fitted here"."""
    group, labels = cohort.patients.outcomes(cohort.outcome, event, binary=model.results == TIERS)
    work = _Work(model, cohort, group, labels, whole, ppv, npv, specificities, cohort.notes + cohort.hints)
    old, after = model.definition, model.refit(work)
    used = sum(work.groups.values())
    if min(work.groups.values()) < ADVISED_PER_TERM:
        work.notes.append(f"A class has under {ADVISED_PER_TERM} patients, so its estimates are imprecise.")
    basis = (
        f"{used:,} of this site's patients ({', '.join(f'{name}: {n:,}' for name, n in work.groups.items())})"
    )
    card = replace(
        citing(old.card, _training(model, cohort.charts, group >= 0)),
        method=f"Refitted here on {basis}: {', '.join(after)}. As it was before that: {old.card.method}",
        validation="This version has not been validated on other patients.",
        trust=f"Refitted at this site on {used:,} patients; not validated on others.",
    )
    parameters = old.with_values(after, "fitted here", f"Estimated on {basis}.").parameters
    definition = checked(old.id, old.kind, version, card, parameters)
    before = {name: old.parameters[name].value for name in after}
    return Refit(definition, before, after, len(cohort.charts), work.groups, work.notes)


def _training(model: Model, charts: Sequence[Chart], known: Flags) -> str:
    """By age and the results that the patients most often have."""
    names = sorted({item.name for item in model.inputs if item.role != "context"} & ANALYTES.keys())
    rows = rows_of(charts, ["age", *names])[known]
    had = (~np.isnan(rows[:, 1:])).mean(axis=0)
    usual = (had > 0) & (had >= 0.9 * had.max(initial=0))
    return reference(["age", *compress(names, usual)], rows[:, [True, *usual]])


def _gap(assessment: Assessment) -> str:
    if not assessment.inputs:
        return assessment.reason
    return (
        f"Missing: {', '.join(assessment.missing)}."
        if assessment.missing
        else "An input is censored or out of scope."
    )
