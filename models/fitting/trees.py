"""The colorectal chapter's tree ensemble, fitted on a site's blood counts and judged on held-out patients."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from models.colorectal import Colorectal
from models.colorectal.likelihood import stratum
from models.colorectal.parameters import TERMS
from models.colorectal.trends import feature_names, features
from models.core.chart import DAY, YEAR, Chart, Result
from models.core.definition import Definition, Parameter, shipped_definition
from models.core.errors import LabcardsError
from models.core.shapes import Flags, Floats
from models.estimates import Estimate
from models.fitting.boosting import Trial, boost, plain_trees, predict
from models.fitting.histories import Histories, histories_of_table, subset
from models.fitting.logistic import logit
from models.fitting.metrics import Roc, bootstrap, folds
from models.fitting.saving import checked
from models.fitting.table import Source
from models.fitting.tiers import SPECIFICITIES, Tiers, count_tiers, cuts_at_specificity
from models.fitting.training_rows import COUNTS, citing, count_rows, reference
from models.trees.forest import Node

FEWEST_CASES = 50  # leaves ten to test on
OFTEN_MISSING = (
    0.02  # the trees have learnt what it means to lack a feature that this share of patients lacked
)


class Performance(Struct):
    auc: Estimate
    odds_ratio: Estimate  # at 0.5% false positives
    specificity: Estimate  # at 50% sensitivity


class TreesFit(Struct):
    """Every figure of performance is from the test patients, who had no part in tuning or fitting."""

    source: str
    training: tuple[int, int]  # patients, and cases among them
    test: tuple[int, int]
    left_out: dict[str, tuple[int, int]]
    performance: dict[str, Performance]  # of trees, age_and_sex, default_model and number_of_counts
    auc_gain: dict[str, Estimate]  # of the trees over each of the others
    chosen: Trial
    trials: list[Trial]
    importance: dict[str, float]  # each feature's share of the gain from all splits
    tiers: Tiers
    notes: list[str]
    trees: list[Node]
    learnt_missing: list[str]
    training_digest: str


def fit_trees(
    table: Source,
    outcome: str,
    predictors: Sequence[str] | None = None,
    *,
    event: str | None = None,
    specificities: tuple[float, float] = SPECIFICITIES,
    seed: int = 0,
) -> TreesFit:
    """From a long table of dated counts. `specificities` place the intermediate and the high cut."""
    default = Colorectal(shipped_definition("colorectal"))
    return fit_histories(
        histories_of_table(table, outcome, default, predictors, event, seed), default, specificities, seed
    )


def fit_histories(
    data: Histories, default: Colorectal, specificities: tuple[float, float] = SPECIFICITIES, seed: int = 0
) -> TreesFit:
    events = data.events
    if min(events.sum(), (~events).sum()) < FEWEST_CASES:
        why = "".join(
            f"\n  {n:,} left out ({cases:,} cases): {reason}" for reason, (n, cases) in data.left_out.items()
        )
        raise LabcardsError(
            f"Too few events: {events.sum():,} cases and {(~events).sum():,} controls are eligible, "
            f"and the trees need {FEWEST_CASES} of each.{why}"
        )
    cuts_at_specificity(np.zeros(1), specificities)  # refuses bad ones before the long part
    names = ["age", "male", *feature_names(data.counts.analytes)]
    x = np.column_stack(
        [data.ages.astype(np.float32), data.males.astype(np.float32), features(data.counts, default.p)]
    )
    test = folds(events, 5, seed) == 0
    training, x = x[~test], x[test]
    booster, chosen, trials = boost(training, events[~test], seed)
    counts = data.counts
    recent = counts.index_time[counts.patient] - counts.time <= default.p.history_days * DAY
    scores = {
        "trees": predict(booster, x),
        "age_and_sex": _age_and_sex(data, test),
        "default_model": _default_scores(data, test, default),
        "number_of_counts": np.bincount(counts.patient, recent, len(events))[test],
    }
    curves = [Roc(score, events[test]) for score in scores.values()]

    def statistics(weights: Floats) -> Floats:
        summaries = np.array([curve.summary(weights) for curve in curves])
        return np.concatenate([summaries.ravel(), summaries[0, 0] - summaries[1:, 0]])

    estimates = iter(bootstrap(statistics, int(test.sum())))
    performance = {name: Performance(next(estimates), next(estimates), next(estimates)) for name in scores}
    auc_gain = dict(zip(list(scores)[1:], estimates, strict=True))
    gains = booster.feature_importance("gain")
    cuts = cuts_at_specificity(scores["trees"][~events[test]], specificities)
    return TreesFit(
        source=data.source,
        training=(len(training), int(events[~test].sum())),
        test=(len(x), int(events[test].sum())),
        left_out=data.left_out,
        performance=performance,
        auc_gain=auc_gain,
        chosen=chosen,
        trials=trials,
        importance={
            names[at]: float(gains[at] / gains.sum()) for at in np.argsort(-gains).tolist() if gains[at]
        },
        tiers=count_tiers(scores["trees"], events[test], *cuts),
        notes=data.notes + _cautions(performance, auc_gain, events[test]),
        trees=plain_trees(booster, names),
        learnt_missing=[
            name
            for name, share in zip(names, np.isnan(training).mean(axis=0), strict=True)
            if share >= OFTEN_MISSING
        ],
        training_digest=_training(data, recent & ~test[counts.patient]),
    )


def trees_definition(
    fit: TreesFit, id: str = "colorectal", *, version: str = "trees", base: Definition | None = None
) -> Definition:
    """A model of kind "trees". `base` is the default colorectal model whose rules the fit followed."""
    base = base or shipped_definition("colorectal")
    auc, other = fit.performance["trees"].auc, fit.performance["default_model"].auc
    if not auc.low > 0.5:
        raise LabcardsError(
            f"The trees do no better than chance (AUC {auc.value:.2f}), so they are not saved."
        )
    basis = f"{fit.training[0]:,} patients, {fit.training[1]:,} with colorectal cancer"
    card = replace(
        base.card,
        title="Colorectal cancer risk from blood-count trends",
        population=f"{base.card.population} Fitted on {basis}, from {fit.source}.",
        method=(
            f"{len(fit.trees)} boosted trees on age, sex, and blood counts with their change over 18 and "
            "36 months, as of 3 to 6 months before diagnosis. Iron-deficiency anaemia is high by itself."
        ),
        validation=(
            f"On {fit.test[0]:,} held-out patients with {fit.test[1]:,} cases, AUC {auc.value:.3f} "
            f"(95% interval {auc.low:.3f} to {auc.high:.3f}); the default model had {other.value:.3f}. "
            "Not validated elsewhere."
        ),
        limits=[
            "It gives a tier, not a probability. A low tier says nothing against cancer.",
            "It holds only for patients, analysers and habits of testing like those it was fitted to.",
            *(limit for limit in base.card.limits if "patent" in limit),
            *fit.notes,
        ],
        trust="Fitted and tested on this site's records only; most such counts have another cause.",
        source="This site's own records.",
        source_url="",
    )
    source = f"LightGBM on {basis}."
    parameters = base.parameters | {
        "trees": Parameter(fit.trees, "fitted here", source),
        "tree_cuts": Parameter(
            fit.tiers.cuts(), "fitted here", "Set by specificity in the held-out controls."
        ),
        "learnt_missing": Parameter(fit.learnt_missing, "fitted here", "Features often missing in training."),
    }
    return checked(id, "trees", version, citing(card, fit.training_digest), parameters)


def _training(data: Histories, rows: Flags) -> str:
    counts = data.counts
    births = (counts.index_time + DAY - data.ages * YEAR)[counts.patient]
    rows = rows & (counts.time <= counts.index_time[counts.patient])
    haemoglobins = counts.values[rows, 0].astype(np.float64)
    return reference([COUNTS], count_rows(births[rows], counts.time[rows], haemoglobins))


def _age_and_sex(data: Histories, test: Flags) -> Floats:
    """Logistic regression on age, its square and sex."""
    age = data.ages - data.ages.mean()
    columns = {"age": age, "age²": age**2, "sex": data.males}
    columns = {name: column for name, column in columns.items() if np.ptp(column[~test]) > 0}
    x = np.column_stack(list(columns.values()))
    scores: Floats = x[test] @ logit(x[~test], data.events[~test], list(columns)).weights[1:]
    return scores


def _default_scores(data: Histories, test: Flags, default: Colorectal) -> Floats:
    """Incidence × likelihood ratio, taking the middle of a ratio that is known only as a range."""
    counts = subset(data.counts, test)
    order = np.lexsort((counts.time, counts.patient))
    edges = counts.patient[order].searchsorted(np.arange(len(counts.index_time) + 1)).tolist()
    columns = {name: counts.analytes.index(name) for name in TERMS if name in counts.analytes}
    patients = list(
        zip(
            counts.index_time.tolist(),
            data.ages[test].tolist(),
            data.males[test].tolist(),
            pairwise(edges),
            strict=True,
        )
    )
    scores = []
    for start in range(0, len(patients), 2000):
        charts = []
        for index, age, male, (first, last) in patients[start : start + 2000]:
            rows = order[first:last]
            times, values = counts.time[rows].tolist(), counts.values[rows].T.tolist()
            results = {
                name: [
                    Result(time, "", value, "")
                    for time, value in zip(times, values[at], strict=True)
                    if value == value
                ]
                for name, at in columns.items()
            }
            charts.append(
                Chart("", index, index + DAY - age * YEAR, "male" if male else "female", results=results)
            )
        for chart, assessment in zip(charts, default.score(charts), strict=True):
            low, high = (
                assessment.ranges.get("likelihood_ratio") or (assessment.scores["likelihood_ratio"],) * 2
            )
            incidence = default.likelihood.incidence[stratum(chart.age or 0, chart.sex == "male")]
            scores.append(incidence * (low * high) ** 0.5)
    return np.array(scores)


def _cautions(performance: dict[str, Performance], gain: dict[str, Estimate], events: Flags) -> list[str]:
    notes = [
        f"The trees are not clearly better than {rival}."
        for name, rival in (("age_and_sex", "age and sex alone"), ("default_model", "the default model"))
        if not gain[name].low > 0
    ]
    density = performance["number_of_counts"].auc
    if density.low > 0.55 or density.high < 0.45:
        notes.append(
            f"The number of counts alone has an AUC of {density.value:.2f}. Check that the records of cases "
            "and controls were extracted alike, or the trees may have learnt the difference."
        )
    if (~events).sum() < 2000:
        notes.append(
            "With under 2,000 test controls, the odds ratio and the high cut rest on very few patients."
        )
    return notes
