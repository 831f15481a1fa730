"""Logistic regression, with all predictors at once or stepwise (Randjelovic and Bogdanovic)."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct
from scipy.special import chdtrc, expit

from models.core.errors import LabcardsError
from models.core.shapes import Flags, Floats
from models.estimates import Estimate
from models.fitting.design import (
    Design,
    Predictor,
    Sample,
    build_design,
    check_collinearity,
    check_size,
    separates,
)
from models.fitting.metrics import Roc, Z
from models.fitting.table import Source, Table
from models.fitting.tiers import Tiers, count_tiers

Method = Literal["all", "stepwise"]


class ChiSquare(Struct, frozen=True):
    statistic: float
    df: int
    p: float

    @classmethod
    def of(cls, statistic: float | Floats, df: int) -> "ChiSquare":
        return cls(float(statistic), df, float(chdtrc(df, statistic)))


class Regression(Struct):
    """One fitted model. Intervals and p-values are Wald's."""

    coefficients: dict[str, float]
    standard_errors: dict[str, float]
    p_values: dict[str, float]
    odds_ratios: dict[str, Estimate]
    log_likelihood: float
    nagelkerke_r2: float
    hosmer_lemeshow: ChiSquare | None  # None with fewer than three distinct groups of risk
    auc: float  # on the patients it was fitted to


class Screening(Struct):
    """One predictor by itself. It has no Wald test where it separates the outcomes."""

    score_test: ChiSquare
    wald_test: ChiSquare | None
    odds_ratios: dict[str, Estimate]


class LogisticFit(Regression):
    """The model of the chosen method, with both approaches beside it."""

    method: Method
    sample: Sample
    terms: list[Predictor]
    univariate: dict[str, Screening]
    approaches: dict[str, Regression]
    refused: dict[str, str]  # why the other approach could not be fitted
    removed: dict[str, float]  # by backward Wald, in order, with the p-value at removal
    tiers: Tiers
    notes: list[str]


@dataclass(frozen=True)
class Logit:
    """The intercept comes first."""

    weights: Floats
    covariance: Floats
    log_odds: Floats

    def wald(self, terms: Sequence[int]) -> ChiSquare:
        at = np.add(terms, 1)
        return ChiSquare.of(
            self.weights[at] @ np.linalg.solve(self.covariance[np.ix_(at, at)], self.weights[at]), len(at)
        )


def fit_logistic(
    table: Source,
    outcome: str,
    predictors: Sequence[str] | None = None,
    *,
    categorical: Sequence[str] = (),
    event: str | None = None,
    method: Method = "all",
    alpha: float = 0.05,
    low_below: float = 0.05,
    high_from: float = 0.2,
) -> LogisticFit:
    """`alpha` is the stepwise level, to enter and to stay. The cuts are risks."""
    if method not in ("all", "stepwise"):
        raise LabcardsError(f"The method is all or stepwise, not {method}.")
    if not all(0 < share < 1 for share in (alpha, low_below, high_from)):
        raise LabcardsError("Give --alpha, --low-below and --high-from as shares, such as 0.05.")
    design = build_design(Table.of(table, outcome), outcome, predictors, categorical, event)
    univariate = {predictor: _screen(design, predictor) for predictor in design.predictors}
    models: dict[str, tuple[list[Predictor], Logit, list[str]]] = {}
    refused: dict[str, str] = {}
    removed: dict[str, float] = {}
    for approach in ("all", "stepwise"):
        try:
            kept = design.predictors
            if approach == "stepwise":
                kept, removed = _backward_wald(design, univariate, alpha)
            models[approach] = _checked_fit(design, kept)
        except LabcardsError as error:
            if approach == method:
                raise
            refused[approach] = str(error)
    events = design.group == 1
    approaches = {name: _describe(terms, fit, events) for name, (terms, fit, _) in models.items()}
    terms, fit, notes = models[method]
    if method == "stepwise":
        notes.append(
            "These predictors were chosen on the same patients, so p-values and intervals flatter them."
        )
    return LogisticFit(
        **{field: getattr(approaches[method], field) for field in Regression.__struct_fields__},
        method=method,
        sample=design.sample,
        terms=terms,
        univariate=univariate,
        approaches=approaches,
        refused=refused,
        removed=removed,
        tiers=count_tiers(expit(fit.log_odds), events, low_below, high_from),
        notes=design.notes + notes,
    )


def logit(x: Floats, events: Flags, names: Sequence[str]) -> Logit:
    """Maximum likelihood, or an error that names the columns for which no maximum exists."""
    from statsmodels.discrete.discrete_model import Logit as Likelihood

    for name, column in zip(names, x.T, strict=True):
        if separates(column, events):
            raise LabcardsError(
                f"Perfect separation: column {name} by itself tells the outcome for some or all patients, "
                "so its odds ratio is infinite. Leave it out, merge rare levels, or add patients."
            )
    # Standard units keep Newton's method sound whatever the columns' scales.
    mean, spread = x.mean(axis=0), x.std(axis=0)
    standard = np.column_stack([np.ones(len(x)), (x - mean) / spread])
    start = np.zeros(standard.shape[1])
    start[0] = np.log(events.mean() / (1 - events.mean()))
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            model = Likelihood(events.astype(float), standard, check_rank=False, hasconst=True)
            fit = model.fit(start, maxiter=100, disp=False)
            converged, covariance = fit.mle_retvals["converged"], fit.cov_params()
        except (np.linalg.LinAlgError, ValueError):
            converged = False
    if not converged or not np.all(np.abs(covariance) < 1e3):
        _refuse_joint_separation(standard, events, names)
    if not converged:
        raise LabcardsError(f"The fit on {', '.join(names)} does not converge. Look for extreme values.")
    back = np.diag(np.concatenate([[1], 1 / spread]))
    back[0, 1:] = -mean / spread
    return Logit(back @ fit.params, back @ covariance @ back.T, standard @ fit.params)


def weighted_logit(x: Floats, events: Flags, weights: Floats, offset: Floats | None = None) -> Logit:
    """With censoring weights, which call for the sandwich covariance. Rows without weight are left out."""
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    kept = weights > 0
    x, events, weights = x[kept], events[kept], weights[kept]
    if x.size:
        plain = logit(x, events, [f"input {n + 1}" for n in range(x.shape[1])])  # refuses separation
        if offset is None and (weights == 1).all():
            return plain
    design = np.column_stack([np.ones(len(x)), x])
    offset = None if offset is None else offset[kept]
    fit = GLM(events, design, Binomial(), offset, var_weights=weights).fit()
    influence = design * (weights * (events - fit.mu))[:, None] @ fit.normalized_cov_params
    return Logit(fit.params, influence.T @ influence, design @ fit.params)


def _refuse_joint_separation(x: Floats, events: Flags, names: Sequence[str]) -> None:
    """Separation is a direction in which no patient's outcome is on the wrong side: a linear programme."""
    from scipy.optimize import linprog

    signed = np.unique(np.where(events[:, None], x, -x), axis=0)

    def separated(columns: list[int]) -> bool:
        part = signed[:, [0, *columns]]
        best = linprog(-part.sum(axis=0), -part, np.zeros(len(part)), bounds=(-1, 1))
        return bool(best.success and -best.fun > 1e-4)

    needed = list(range(1, x.shape[1]))
    if separated(needed):
        for column in needed[::-1]:
            if separated(fewer := [other for other in needed if other != column]):
                needed = fewer
        raise LabcardsError(
            f"Perfect separation: columns {', '.join(names[column - 1] for column in needed)} together tell "
            "the outcome for some or all patients, so their odds ratios are infinite. Leave one out, "
            "merge rare levels, or add patients."
        )


def _checked_fit(design: Design, predictors: Sequence[str]) -> tuple[list[Predictor], Logit, list[str]]:
    columns = design.columns(predictors)
    terms, x = [design.terms[column] for column in columns], design.x[:, columns]
    names = [term.name for term in terms]
    if "intercept" in names:
        raise LabcardsError("A column is named intercept, which is the constant's name. Rename it.")
    notes = check_size(design.sample, len(terms)) + check_collinearity(x, names)
    return terms, logit(x, design.group == 1, names), notes


def _screen(design: Design, predictor: str) -> Screening:
    columns, events = design.columns([predictor]), design.group == 1
    x, names = design.x[:, columns], [design.terms[column].name for column in columns]
    # Rao's score test against the model with only a constant.
    centred, rate = x - x.mean(axis=0), events.mean()
    gradient = centred.T @ (events - rate)
    score = ChiSquare.of(
        gradient @ np.linalg.solve(rate * (1 - rate) * centred.T @ centred, gradient), len(names)
    )
    try:
        fit = logit(x, events, names)
    except LabcardsError:
        return Screening(score, None, {})
    return Screening(score, fit.wald(range(len(names))), _odds_ratios(fit, names))


def _backward_wald(
    design: Design, univariate: dict[str, Screening], alpha: float
) -> tuple[list[str], dict[str, float]]:
    kept = [name for name, alone in univariate.items() if (alone.wald_test or alone.score_test).p < alpha]
    removed: dict[str, float] = {}
    while kept:
        terms, fit, _ = _checked_fit(design, kept)
        p_values = {
            name: fit.wald([index for index, term in enumerate(terms) if term.predictor == name]).p
            for name in kept
        }
        weakest = max(kept, key=p_values.__getitem__)
        if p_values[weakest] < alpha:
            return kept, removed
        removed[weakest] = p_values[weakest]
        kept.remove(weakest)
    raise LabcardsError(f"No predictor of {design.sample.outcome} has p below {alpha:g} by itself.")


def _odds_ratios(fit: Logit, names: Sequence[str]) -> dict[str, Estimate]:
    margins = Z * np.sqrt(np.diag(fit.covariance))
    with np.errstate(over="ignore"):
        ratios = np.exp([fit.weights, fit.weights - margins, fit.weights + margins]).T[1:]
    return {name: Estimate(*row) for name, row in zip(names, ratios.tolist(), strict=True)}


def _describe(terms: Sequence[Predictor], fit: Logit, events: Flags) -> Regression:
    names = ["intercept", *(term.name for term in terms)]
    errors = np.sqrt(np.diag(fit.covariance))
    size, rate = len(events), events.mean()
    likelihood = -np.logaddexp(0, np.where(events, -fit.log_odds, fit.log_odds)).sum()
    null = size * (rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
    # Rounding keeps patients with the same values tied.
    log_odds = fit.log_odds.round(10)
    return Regression(
        coefficients=dict(zip(names, fit.weights.tolist(), strict=True)),
        standard_errors=dict(zip(names, errors.tolist(), strict=True)),
        p_values=dict(zip(names, chdtrc(1, (fit.weights / errors) ** 2).tolist(), strict=True)),
        odds_ratios=_odds_ratios(fit, names[1:]),
        log_likelihood=float(likelihood),
        nagelkerke_r2=float(np.expm1(2 * (null - likelihood) / size) / np.expm1(2 * null / size)),
        hosmer_lemeshow=_hosmer_lemeshow(expit(log_odds), events),
        auc=Roc(log_odds, events).auc(),
    )


def _hosmer_lemeshow(risks: Floats, events: Flags) -> ChiSquare | None:
    """Over tenths of risk. Equal risks share a group."""
    edges = np.unique(np.quantile(risks, np.arange(1, 10) / 10))
    _, group = np.unique(np.searchsorted(edges, risks), return_inverse=True)
    if group.max() < 2:
        return None
    observed, expected, spared = (np.bincount(group, weights) for weights in (events, risks, 1 - risks))
    gap = (observed - expected) ** 2
    statistic = (gap / np.maximum(expected, 1e-300) + gap / np.maximum(spared, 1e-300)).sum()
    return ChiSquare.of(statistic, len(observed) - 2)
