"""Patients' scores beside their outcomes, from a column of a table or from running a model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from models.core.advice import advise
from models.core.assessment import TIERS, Assessment
from models.core.errors import LabcardsError
from models.core.model import Model
from models.core.shapes import Flags, Floats, Integers
from models.estimates import outcome_by
from models.fitting.censoring import follow_up
from models.fitting.cohort import Cohort
from models.fitting.design import read_outcome
from models.fitting.table import Source, Table
from models.fitting.tiers import tier_of


@dataclass(frozen=True)
class Scored:
    """Arrays run over the patients whose outcome is known."""

    title: str
    version: str
    source: str
    outcome: str
    event: str
    no_outcome: int
    events: Flags
    score: str
    scores: Floats  # NaN where there is none
    is_risk: bool
    tiers: list[str]
    tier: Integers  # -1 where there is none
    reasons: list[str]  # why there is no tier, or ""
    rules: dict[str, Flags]  # ways to act on the result, the main one first
    ages: Floats
    males: Floats
    notes: list[str]


def score_column(
    source: Source,
    score: str,
    outcome: str,
    *,
    event: str | None = None,
    risk: bool | None = None,
    low_below: float | None = None,
    high_from: float | None = None,
) -> Scored:
    """A score that lies between 0 and 1 is taken for a risk, unless `risk` says otherwise."""
    table = Table.of(source, outcome)
    group, labels = read_outcome(table, outcome, event, binary=True)
    known = group >= 0
    values = -table.numbers(score[1:]) if score.startswith("-") else table.numbers(score)
    if np.isnan(values[known]).all():
        raise LabcardsError(f"Column {score} is empty.")
    beyond = (values < 0) | (values > 1)
    if risk and beyond.any():
        raise table.refusal(score.lstrip("-"), beyond, "is not a risk between 0 and 1")
    if risk is None:
        risk = bool(not beyond.any() and (values % 1 > 0).any())
    scores = values[known]
    usual = (0.05, 0.2) if risk else np.nanquantile(scores, [0.5, 0.9]).tolist()
    high = max(usual[1], low_below or -np.inf) if high_from is None else high_from
    low = min(usual[0], high) if low_below is None else low_below
    tier = np.where(np.isnan(scores), -1, tier_of(scores, low, high))
    notes = [f"Low is below {low:.4g} and high is from {high:.4g}."]
    if low_below is None or high_from is None:
        chosen = "5% and 20%" if risk else "the median and the 90th centile"
        notes[0] += f" Unless --low-below and --high-from set them, the cuts are {chosen}."
    ages = table.measurements("age")[0] if table.find("age") else np.full(len(table), np.nan)
    return Scored(
        title=score,
        version="",
        source=table.name,
        outcome=outcome,
        event=labels[1],
        no_outcome=int((~known).sum()),
        events=group[known] == 1,
        score=score,
        scores=scores,
        is_risk=risk,
        tiers=list(TIERS),
        tier=tier,
        reasons=["The score is empty." if index < 0 else "" for index in tier.tolist()],
        rules=_acted_on(Model.actions, TIERS, tier),
        ages=ages[known],
        males=table.males()[known],
        notes=notes,
    )


def run_model(model: Model, cohort: Cohort, *, event: str | None = None, score: str | None = None) -> Scored:
    """Score the charts as the service would. `score` chooses among the model's scores."""
    grouped, horizon = model.results != TIERS, model.horizon_days
    group, labels = cohort.patients.outcomes(cohort.outcome, event, binary=not grouped)
    notes = list(cohort.notes)
    if horizon and (days := follow_up(cohort.patients)) is not None:
        recorded, group = group >= 0, outcome_by(horizon, group, days)
        notes.append(
            f"Only events within {horizon:g} days count. {(recorded & (group < 0)).sum():,} patients left "
            "follow-up sooner and have no outcome, which inflates the observed risk."
        )
    positive = [labels[-1]]
    if len(labels) > 2:
        name, results = next(iter(model.actions.items()))
        if not {label.upper() for label in labels} <= set(model.results):
            known = ", ".join(model.results)
            raise LabcardsError(f"Outcome {cohort.outcome} must be one of {known}, or 1 for: {name.lower()}.")
        positive = [label for label in labels if label.upper() in results]
    charts = [chart for chart, code in zip(cohort.charts, group.tolist(), strict=True) if code >= 0]
    assessments = model.assess(charts)
    score = score or model.main_score
    if score.lstrip("-") not in model.scores:
        raise LabcardsError(f"{model.id} has no score {score}. It has: {', '.join(model.scores)}.")
    scores = np.array([item.scores.get(score.lstrip("-"), np.nan) for item in assessments], dtype=float)
    tiers = list(model.results)
    tier = np.array([tiers.index(item.result) if item.result else -1 for item in assessments])
    rules = _acted_on(model.actions, tiers, tier)
    rules["Any card"] = np.array([advise(item) is not None for item in assessments])
    if ranged := int(((tier >= 0) & np.isnan(scores)).sum()):
        notes.append(
            f"{ranged:,} patients have a result, but {score} only as a range or not at all. They count "
            "in the tiers and alerts, and not in the ROC curve or calibration."
        )
    if any(parameter.grade == "fitted here" for parameter in model.definition.parameters.values()):
        notes.append("If the model was fitted on any of these patients, the figures flatter it.")
    return Scored(
        title=model.definition.card.title,
        version=f"{model.id} {model.version}",
        source=cohort.patients.table.name,
        outcome=cohort.outcome,
        event=" or ".join(positive),
        no_outcome=int((group < 0).sum()),
        events=np.isin(group[group >= 0], [labels.index(label) for label in positive]),
        score=score,
        scores=-scores if score.startswith("-") else scores,
        is_risk=score in model.scores and model.scores[score].is_risk,
        tiers=tiers,
        tier=tier,
        reasons=[why_unscored(item) for item in assessments],
        rules=rules,
        ages=np.array([chart.age for chart in charts], dtype=float),
        males=np.array([None if chart.sex is None else chart.sex == "male" for chart in charts], dtype=float),
        notes=notes,
    )


def why_unscored(assessment: Assessment) -> str:
    return "" if assessment.result else assessment.reason or "Too little is known."


def _acted_on(
    actions: Mapping[str, Collection[str]], results: Sequence[str], result: Integers
) -> dict[str, Flags]:
    return {name: np.isin(result, [results.index(it) for it in some]) for name, some in actions.items()}
