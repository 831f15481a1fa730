"""Patients' scores beside their outcomes: from a column, from running a model, or from its record."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from models.core.advice import advise
from models.core.assessment import TIERS, Assessment
from models.core.errors import LabcardsError
from models.core.model import Model
from models.core.phrases import in_sentence
from models.core.shapes import Flags, Floats, Integers
from models.fitting.baseline import inputs_of
from models.fitting.censoring import Followed
from models.fitting.cohort import Cohort, Patients
from models.fitting.follow_up import FollowUp, read_follow_up, same_span, span_in
from models.fitting.table import Source, Table
from models.fitting.tiers import tier_of
from models.fitting.training_rows import share_fitted


@dataclass
class Remarks:
    warnings: list[str] = field(default_factory=list)  # what a reader must know before any figure
    notes: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)  # for whoever typed the command, and not for the report


@dataclass(frozen=True)
class Scored:
    """Arrays run over the patients whose outcome is recorded, those lost before the horizon among them."""

    title: str
    version: str
    source: str
    outcome: str
    event: str
    horizon: float | None
    no_outcome: int
    followed: Followed
    score: str
    score_label: str
    scores: Floats  # NaN where there is none
    is_risk: bool  # of this outcome, at this horizon
    tiers: list[str]
    tier: Integers  # -1 where there is none
    reasons: list[str]  # why there is no tier, or ""
    rules: dict[str, Flags]  # ways to act on the result, the main one first
    ages: Floats
    males: Floats
    remarks: Remarks
    inputs: dict[str, Floats] = field(default_factory=dict)
    share_fitted: float | None = None
    model: Model | None = None


def score_column(
    source: Source,
    score: str,
    outcome: str,
    *,
    event: str | None = None,
    risk: bool | None = None,
    low_below: float | None = None,
    high_from: float | None = None,
    horizon: float | None = None,
) -> Scored:
    """A score that lies between 0 and 1 is taken for a risk, unless `risk` says otherwise."""
    table = Table.of(source, outcome)
    patients = Patients.of_rows(table)
    group, labels = patients.outcomes(outcome, event)
    values = -table.numbers(score[1:]) if score.startswith("-") else table.numbers(score)
    if np.isnan(values[group >= 0]).all():
        raise LabcardsError(f"Column {score} is empty.")
    beyond = (values < 0) | (values > 1)
    if risk and beyond.any():
        raise table.refusal(score.lstrip("-"), beyond, "is not a risk between 0 and 1")
    if risk is None:
        risk = bool(not beyond.any() and (values % 1 > 0).any())
    claimed = span_in(score) if risk else None
    timing = read_follow_up(patients, outcome, group, horizon, claimed)
    known, followed = _followed(group, group == 1, timing)
    scores = values[known]
    usual = (0.05, 0.2) if risk else np.nanquantile(values[group >= 0], [0.5, 0.9]).tolist()
    high = max(usual[1], low_below or -np.inf) if high_from is None else high_from
    low = min(usual[0], high) if low_below is None else low_below
    tier = np.where(np.isnan(scores), -1, tier_of(scores, low, high))
    remarks = _remarks(timing, [f"Low is below {low:.4g} and high is from {high:.4g}."], [])
    if low_below is None or high_from is None:
        chosen = "5% and 20%" if risk else "the median and the 90th centile"
        remarks.hints.append(f"Unless --low-below and --high-from set them, the cuts are {chosen}.")
    ages = table.measurements("age")[0] if table.find("age") else np.full(len(table), np.nan)
    return Scored(
        title=score,
        version="",
        source=table.name,
        outcome=outcome,
        event=labels[1],
        horizon=timing.horizon,
        no_outcome=int((~known).sum()),
        followed=followed,
        score=score,
        score_label=score,
        scores=scores,
        is_risk=risk and _can_calibrate(claimed, timing, remarks),
        tiers=list(TIERS),
        tier=tier,
        reasons=["The score is empty." if index < 0 else "" for index in tier.tolist()],
        rules=_acted_on(Model.actions, TIERS, tier),
        ages=ages[known],
        males=table.males()[known],
        remarks=remarks,
    )


def run_model(
    model: Model,
    cohort: Cohort,
    *,
    event: str | None = None,
    score: str | None = None,
    horizon: float | None = None,
) -> Scored:
    """Score the charts as the service would, unless the cohort has what it recorded.

    `score` chooses among the model's scores, and `horizon` is the days within which the outcome counts.
    """
    score = score or model.main_score
    if (shown := model.scores.get(score.lstrip("-"))) is None:
        raise LabcardsError(f"{model.id} has no score {score}. It has: {', '.join(model.scores)}.")
    group, events, positive = _events(model, cohort, event)
    card, grouped = model.definition.card, model.results != TIERS
    claimed = model.horizon_days or span_in(card.title)
    timing = FollowUp(None, None, [], [])
    if not grouped:  # a cause is found, and not waited for
        timing = read_follow_up(cohort.patients, cohort.outcome, group, horizon, claimed, cohort.scored_on)
    known, followed = _followed(group, events, timing)
    rows = np.flatnonzero(known).tolist()
    charts = [cohort.charts[row] for row in rows]
    assessments = [cohort.recorded[row] for row in rows] if cohort.recorded else model.assess(charts)
    scores = np.array([item.scores.get(score.lstrip("-"), np.nan) for item in assessments], dtype=float)
    tiers = list(model.results)
    tier = np.array([tiers.index(item.result) if item.result else -1 for item in assessments])
    rules = _acted_on(model.actions, tiers, tier)
    if all(item.rule_set for item in assessments if item.result):  # the first release recorded no rules
        rules["Any card"] = np.array([advise(item) is not None for item in assessments])
    remarks = _remarks(timing, cohort.notes, cohort.hints)
    if ranged := [assessments[row] for row in np.flatnonzero((tier >= 0) & np.isnan(scores)).tolist()]:
        lacked = Counter(name for item in ranged for name in item.missing).most_common(1)
        remarks.notes.append(
            f"{len(ranged):,} patients have a result but no exact score"
            + "".join(f", and {count:,} of them lack {in_sentence(name)}" for name, count in lacked)
            + ". They count in the results and alerts, and not in the ROC curve or calibration."
        )
    is_risk = score in model.scores and shown.is_risk
    share, least = share_fitted(card, charts)
    if any(parameter.grade == "fitted here" for parameter in model.definition.parameters.values()):
        _say_if_fitted(share, least, remarks)
    return Scored(
        title=card.title,
        version=f"{model.id} {model.version}",
        source=cohort.source or cohort.patients.table.name,
        outcome=cohort.outcome,
        event=" or ".join(positive),
        horizon=timing.horizon,
        no_outcome=int((~known).sum()),
        followed=followed,
        score=score,
        score_label=shown.label + ", reversed" * score.startswith("-"),
        scores=-scores if score.startswith("-") else scores,
        is_risk=is_risk and _can_calibrate(claimed, timing, remarks, strict=bool(model.horizon_days)),
        tiers=tiers,
        tier=tier,
        reasons=[why_unscored(item) for item in assessments],
        rules=rules,
        ages=np.array([chart.age for chart in charts], dtype=float),
        males=np.array([None if chart.sex is None else chart.sex == "male" for chart in charts], dtype=float),
        remarks=remarks,
        inputs=inputs_of(model, charts, assessments),
        model=model,
        share_fitted=share,
    )


def why_unscored(assessment: Assessment) -> str:
    return "" if assessment.result else assessment.reason or "Too little is known."


def _events(model: Model, cohort: Cohort, event: str | None) -> tuple[Integers, Flags, list[str]]:
    """Each patient's group, whether it is the event, and the groups that are."""
    group, labels = cohort.patients.outcomes(cohort.outcome, event, binary=model.results == TIERS)
    positive = [labels[-1]]
    if len(labels) > 2:
        name, results = next(iter(model.actions.items()))
        if not {label.upper() for label in labels} <= set(model.results):
            known = ", ".join(model.results)
            raise LabcardsError(f"Outcome {cohort.outcome} must be one of {known}, or 1 for: {name.lower()}.")
        positive = [label for label in labels if label.upper() in results]
    return group, np.isin(group, [labels.index(label) for label in positive]), positive


def _followed(group: Integers, events: Flags, timing: FollowUp) -> tuple[Flags, Followed]:
    """Which patients have a recorded outcome, and their state at the horizon."""
    known = (group >= 0) if timing.days is None else (group >= 0) & ~np.isnan(timing.days)
    days = None if timing.days is None else timing.days[known]
    followed = Followed.to(timing.horizon or 0, events[known], days)
    if not (followed.events.any() and followed.spared.any()):
        within = f" by day {timing.horizon:g}" if timing.horizon else ""
        raise LabcardsError(
            f"Too few events: {followed.events.sum():,} patients had the outcome{within}, and "
            f"{followed.spared.sum():,} are known not to have. Both are needed."
            + "".join(f"\n  {note}" for note in timing.notes)
        )
    return known, followed


def _remarks(timing: FollowUp, notes: Sequence[str], hints: Sequence[str]) -> Remarks:
    warnings, own = (timing.notes, []) if timing.varies else ([], timing.notes)
    return Remarks([*warnings], [*notes, *own], [*hints, *timing.hints])


def _can_calibrate(claimed: float | None, timing: FollowUp, remarks: Remarks, strict: bool = False) -> bool:
    """A risk is judged only against an outcome of its own time. If `strict`, that time is never assumed."""
    if timing.varies:
        why = "Patients were followed for different times"
    elif not claimed or (timing.horizon and same_span(claimed, timing.horizon)):
        return True
    elif timing.horizon:
        why = f"The risk is for {claimed:g} days and the outcome for {timing.horizon:g}"
    elif strict:
        why = f"The risk is for {claimed:g} days, and nothing says within what time the outcome came"
        remarks.hints.append(f"If it came within {claimed:g} days, give --horizon {claimed:g}.")
    else:
        remarks.notes.append(f"The outcome is taken to be within {claimed:g} days, as the risk is.")
        return True
    remarks.warnings.append(f"{why}, so calibration is not judged.")
    return False


def _say_if_fitted(share: float | None, least: float, remarks: Remarks) -> None:
    if share:
        many = "these patients" if share > 0.9 else f"about {max(round(share, 1), 0.1):.0%} of these patients"
        remarks.warnings.insert(
            0, f"This is not an independent test. The model was fitted to {many}, so the figures flatter it."
        )
    elif share is None:
        remarks.notes.append(
            "Whether the model was fitted to any of these patients could not be checked. If it was, the "
            "figures flatter it."
        )
    else:
        remarks.notes.append(
            "These are not the patients whom the model was fitted to, though an overlap of under "
            f"{least:.0%} would not show."
        )


def _acted_on(
    actions: Mapping[str, Collection[str]], results: Sequence[str], result: Integers
) -> dict[str, Flags]:
    return {name: np.isin(result, [results.index(it) for it in some]) for name, some in actions.items()}
