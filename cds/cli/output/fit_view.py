"""Fits as text for a terminal."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cds.cli.output.terminal import grid
from models.core.text import plain
from models.estimates import Estimate
from models.fitting import DiscriminantFit, LogisticFit, Refit, Thresholds, TreesFit
from models.fitting.design import Sample
from models.fitting.discriminant import Allocation
from models.fitting.equations import leaves
from models.fitting.logistic import ChiSquare, Regression
from models.fitting.tiers import Tiers

_APPROACHES = {"all": "All at once", "stepwise": "Stepwise"}


def logistic(fit: LogisticFit) -> Iterator[str]:
    yield from _sample(f"Logistic regression, {_APPROACHES[fit.method].lower()}", fit.sample)
    yield from grid(
        ("Term", "Coefficient", "SE", "p", "Odds ratio (95% CI)"),
        *(
            (
                name,
                f"{value:.6g}",
                f"{fit.standard_errors[name]:.4g}",
                _p(fit.p_values[name]),
                _ratio(fit, name),
            )
            for name, value in fit.coefficients.items()
        ),
    )
    yield from grid(
        ("Each predictor alone", "Score test", "df", "p", "Wald p", "Stepwise"),
        *(
            (name, f"{test.statistic:.3f}", test.df, _p(test.p), _wald(alone.wald_test), _fate(fit, name))
            for name, alone in fit.univariate.items()
            for test in [alone.score_test]
        ),
    )
    yield from grid(
        ("Each term alone", "Odds ratio (95% CI)"),
        *(
            (term, span(alone.odds_ratios.get(term), ".4g") or "separates")
            for name, alone in fit.univariate.items()
            for term in alone.odds_ratios or [name]
        ),
    )
    models = fit.approaches.values()
    yield from grid(
        ("Side by side", *(_APPROACHES[name] for name in fit.approaches)),
        *(
            (name, *(_ratio(model, name) for model in models))
            for name in dict.fromkeys(name for model in models for name in model.odds_ratios)
        ),
        ("Nagelkerke R²", *(f"{model.nagelkerke_r2:.3f}" for model in models)),
        ("Hosmer-Lemeshow", *(_goodness(model.hosmer_lemeshow) for model in models)),
        ("AUC, same patients", *(f"{model.auc:.3f}" for model in models)),
    )
    yield from _tiers(fit.tiers, "risk")
    yield from notes(
        [*fit.notes, *(f"{_APPROACHES[name]}: no fit. {why}" for name, why in fit.refused.items())]
    )


def discriminant(fit: DiscriminantFit) -> Iterator[str]:
    yield from _sample("Discriminant analysis", fit.sample)
    names = [f"df{number}" for number in range(1, len(fit.functions) + 1)]
    columns = [*fit.functions, *fit.standardised]
    yield from grid(
        ("Weights", *names, *(f"{name} per SD" for name in names)),
        *((term, *(f"{column[term]:.6g}" for column in columns)) for term in fit.functions[0]),
        ("Share of separation", *(f"{share:.1%}" for share in fit.explained), *[""] * len(names)),
    )
    yield from grid(
        ("Centres", *names),
        *((group, *(f"{at:.3f}" for at in centre)) for group, centre in fit.centres.items()),
    )
    yield f"Scores have an SD of 1 within groups. 95% of a group lies within {fit.radius:.2f} of its centre."
    yield from grid(
        ("Placed in", *fit.centres, "equivocal"),
        *((f"Truly {group}", *row.values()) for group, row in fit.allocation.table.items()),
    )
    yield from grid(
        ("", "Correct", "Incorrect", "Equivocal"),
        ("Same patients", *_shares(fit.allocation)),
        ("Cross-validated", *_shares(fit.cross_validated)),
    )
    if fit.tiers:
        yield from _tiers(fit.tiers, "score")
        yield from grid(
            ("Lightest term kept", "Panel size", "Cross-validated AUC"),
            *((panel.terms[-1], len(panel.terms), f"{panel.auc:.3f}") for panel in fit.panels),
        )
    yield from notes(fit.notes)


def thresholds(fit: Thresholds) -> Iterator[str]:
    yield from _sample("Thresholds", fit.sample)
    low, high = fit.observed
    digits = max(2, 2 - math.floor(math.log10(high - low)))

    def rows(title: str, named: Mapping[str, Mapping[str, float] | None]) -> Iterator[str]:
        shown = ((name, *(f"{at:.{digits}f}" for at in row.values())) for name, row in named.items() if row)
        return grid((title, *fit.logistic), *shown)

    named = {
        "logistic": fit.logistic,
        "canonical": fit.canonical,
        "canonical, rounded": fit.canonical_rounded,
    }
    yield from rows("Score at probability", named | {"normal": fit.normal})
    yield from (
        "",
        "Use the logistic row, which outliers move least. The normal row is the normal-theory posterior.",
        "A canonical score is not a log-odds; its rounded row uses three decimals, as SPSS prints them.",
        f"The scores run from {low:g} to {high:g}. A threshold beyond them is an extrapolation.",
    )
    if fit.outliers:
        yield from grid(
            (f"Outliers ({len(fit.outliers)})", "Score", "Group"),
            *((f"line {item.line}", f"{item.score:g}", item.group) for item in fit.outliers[:10]),
        )
    if fit.without_outliers:
        yield from rows("Without them", fit.without_outliers)
    yield from notes(fit.notes)


def trees(fit: TreesFit) -> Iterator[str]:
    yield plain(f"Trees on blood-count trends, from {fit.source}")
    groups = {"Training": fit.training, "Test": fit.test} | {
        f"Left out. {why}": n for why, n in fit.left_out.items()
    }
    yield from grid(
        ("", "Patients", "Cases"), *((name, f"{n:,}", f"{cases:,}") for name, (n, cases) in groups.items())
    )
    best = fit.chosen
    yield f"\nTen-fold cross-validation chose {best.trees} trees of depth {best.depth} (AUC {best.auc:.3f})."
    yield from grid(
        ("On test patients", "AUC", "OR at 0.5% FP", "Specificity at 50% found", "Trees' AUC gain"),
        *(
            (
                name.replace("_", " ").capitalize(),
                span(figures.auc, ".3f"),
                span(figures.odds_ratio, ".1f"),
                span(figures.specificity, ".1%"),
                span(fit.auc_gain.get(name), ".3f"),
            )
            for name, figures in fit.performance.items()
        ),
    )
    yield from _tiers(fit.tiers, "score")
    yield from grid(
        ("Feature", "Share of gain"),
        *((name, f"{share:.1%}") for name, share in [*fit.importance.items()][:8]),
    )
    yield from notes(fit.notes)


def refit(fit: Refit) -> Iterator[str]:
    groups = ", ".join(f"{name}: {count:,}" for name, count in fit.groups.items())
    used = sum(fit.groups.values())
    yield plain(f"Refit of {fit.definition.id} on {used:,} of {fit.patients:,} patients ({groups})")
    before = dict(leaves(fit.before))
    yield from grid(
        ("Parameter", "Before", "After"),
        *((name, before.get(name, ""), value) for name, value in leaves(fit.after)),
    )
    yield from notes(fit.notes)


def _sample(title: str, sample: Sample) -> Iterator[str]:
    groups = ", ".join(f"{name}: {count:,}" for name, count in sample.groups.items())
    event = f" The event is {sample.outcome} = {sample.event}." if sample.event else ""
    empty = ", ".join(f"{name} {count:,}" for name, count in sample.missing.items())
    why = empty and f" for empty cells ({empty})"
    yield f"{title}.{plain(event)}"
    yield plain(f"{sample.used:,} rows used ({groups}); {sample.dropped:,} dropped{why}.")


def _tiers(tiers: Tiers, scale: str) -> Iterator[str]:
    cuts = {"low": ("below", tiers.low_below), "high": ("from", tiers.high_from)}
    rows = []
    for tier, patients in tiers.patients.items():
        word, cut = cuts.get(tier, ("", None))
        events = tiers.events[tier]
        rate = f"{events / patients:.1%}" if patients else ""
        rows.append((tier, "" if cut is None else f"{word} {cut:.4g}", f"{patients:,}", f"{events:,}", rate))
    return grid(("Tier", scale.capitalize(), "Patients", "Events", "Rate"), *rows)


def notes(remarks: Sequence[str]) -> Iterable[str]:
    return ["", *(f"Note: {plain(note)}" for note in remarks)] if remarks else []


def _fate(fit: LogisticFit, predictor: str) -> str:
    if predictor in fit.removed:
        return f"removed at p {_p(fit.removed[predictor])}"
    if "stepwise" not in fit.approaches:
        return ""
    return (
        "kept"
        if any(
            predictor in (name, name.rpartition("=")[0]) for name in fit.approaches["stepwise"].odds_ratios
        )
        else "not entered"
    )


def _ratio(model: Regression, term: str) -> str:
    return span(model.odds_ratios.get(term), ".4g")


def span(estimate: Estimate | None, form: str) -> str:
    if estimate is None or math.isnan(estimate.value):
        return ""
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})"


def _p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _wald(test: ChiSquare | None) -> str:
    return _p(test.p) if test else "separates"


def _goodness(test: ChiSquare | None) -> str:
    return f"{test.statistic:.2f} on {test.df} df, p {_p(test.p)}" if test else "too few groups"


def _shares(allocation: Allocation) -> list[str]:
    counts = allocation.correct, allocation.incorrect, allocation.equivocal
    return [f"{count:,} ({count / sum(counts):.1%})" for count in counts]
