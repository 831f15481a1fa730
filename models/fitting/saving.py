"""From a fit to a definition that the service can run."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec
import numpy as np

from models.catalogue import build
from models.core.definition import Definition, ModelCard, Parameter
from models.core.errors import LabcardsError
from models.core.vocabulary import ANALYTES, FINDINGS
from models.fitting import design
from models.fitting.discriminant import DiscriminantFit
from models.fitting.logistic import LogisticFit
from models.fitting.table import Source, Table
from models.fitting.training_rows import citing, reference
from models.linear.parameters import Term

DEFAULT_DAYS = 30.0


def checked(
    id: str, kind: str, version: str, card: ModelCard, parameters: Mapping[str, Parameter]
) -> Definition:
    """A definition, as it will be once it is stored, that its kind of model accepts."""
    content = msgspec.json.encode(Definition(1, id, kind, version, card, dict(parameters)))
    try:
        definition = msgspec.json.decode(content, type=Definition)
    except msgspec.ValidationError:
        raise LabcardsError(
            f"Id {id!r} or version {version!r} is not valid. An id is lower-case letters and digits; a "
            "version may also have capitals, dots and hyphens. Each has at most 40 characters."
        ) from None
    build(definition)
    return definition


def linear_definition(
    fit: LogisticFit | DiscriminantFit,
    table: Source,
    id: str,
    *,
    version: str = "1",
    outcome: str | None = None,
    requires: Sequence[str] = (),
    days: float | None = None,
) -> Definition:
    """A logistic or two-group discriminant fit as a model of kind "linear", with its weights in our units.

    `table` is the one that was fitted, `outcome` is how a card names the event, and `requires` lists
    the findings that a patient must have for the model to apply.
    """
    sample, table = fit.sample, Table.of(table, fit.sample.outcome)
    if fit.tiers is None:
        raise LabcardsError(
            f"Only a fit of two groups can be saved as a score; {sample.outcome} has {len(sample.groups)}. "
            "For groups A to E, use: cds fit refit hypercalcaemia."
        )
    if isinstance(fit, LogisticFit):
        link, weights, intercept = "logistic", fit.coefficients, fit.coefficients["intercept"]
        method = "Logistic regression" + (", stepwise by backward Wald" if fit.method == "stepwise" else "")
        validation = f"AUC {fit.auc:.2f} on the patients it was fitted to, which flatters it."
    else:
        link, weights, intercept = "identity", fit.functions[0], 0.0
        method = "Linear discriminant analysis"
        validation = f"Cross-validated AUC {fit.panels[0].auc:.2f}."
    terms = []
    for fitted in fit.terms:
        term, shift = _in_our_units(fitted, weights[fitted.name], table)
        terms.append(term)
        intercept += shift
    low_below, high_from = fit.tiers.cuts()
    outcome = outcome or f"“{sample.outcome.replace('_', ' ')[:58]}”"
    basis = f"{sample.used:,} patients, {sample.groups[sample.event or '']:,} with the outcome"
    source = f"{method} on {basis}."
    inputs = {term.input for term in terms}
    demographics: list[Literal["age", "sex"]] = ["age"] if "age" in inputs else []
    if inputs & {"male", "female"}:
        demographics.append("sex")
    card = ModelCard(
        title=f"Risk of {outcome}",
        use=f"Advises a clinician of the risk of {outcome}. It rules nothing out.",
        population=f"{basis}, from {sample.source}; {sample.dropped:,} more were dropped for missing values.",
        method=f"{method}.",
        validation=f"{validation} It has not been validated on other patients.",
        limits=["It holds only for patients like those it was fitted to.", *fit.notes],
        trust=f"Fitted at this site on {sample.used:,} patients; not validated on others.",
        source="This site's own records.",
        demographics=demographics,
    )
    parameters = {
        "link": Parameter(link, "assumed", "Follows from the method."),
        "terms": Parameter(terms, "fitted here", source),
        "intercept": Parameter(intercept, "fitted here", source),
        "cuts": Parameter(
            {"low_below": low_below, "high_from": high_from},
            *(("assumed", "Risks chosen by this site.") if link == "logistic" else ("fitted here", source)),
        ),
        "days": Parameter(_window(table, days), "assumed", "How old a result, sign or event may be."),
        "applies": Parameter(
            {"ages": _ages(table), "findings": list(requires), "unless": [], "results": []},
            "assumed",
            "The ages in the table, or adults where it has none.",
        ),
        "advice": Parameter(
            {
                "outcome": outcome,
                "high": {"action": "Review the results.", "indicator": "warning", "orders": []},
            },
            "assumed",
            "This site's wording.",
        ),
    }
    return checked(id, "linear", version, citing(card, _training(fit, terms, table)), parameters)


def _training(fit: LogisticFit | DiscriminantFit, terms: Sequence[Term], table: Table) -> str:
    columns = {"age": table.measurements("age")[0]} if table.find("age") else {}
    for fitted, term in zip(fit.terms, terms, strict=True):
        if term.input in ANALYTES:
            columns[term.input] = table.measurements(fitted.header)[0]
        elif term.input in FINDINGS:
            columns[term.input] = table.flags(fitted.header)
        elif term.input != "age":
            columns["male"] = table.males()
    known = table.labels(fit.sample.outcome)[0] >= 0
    return reference(list(columns), np.column_stack(list(columns.values()))[known])


def _in_our_units(fitted: design.Predictor, weight: float, table: Table) -> tuple[Term, float]:
    """The term, and what the change of unit adds to the intercept."""
    name, factor, offset = table.meaning(fitted.header)
    typical, shift = fitted.mean, 0.0
    if name == "sex":
        if np.isnan(table.males()).all() or fitted.level.lower() not in ("male", "female", "m", "f"):
            raise LabcardsError(f"Column {fitted.header} must say male or female.")
        name = "male" if fitted.level.lower().startswith("m") else "female"
    elif fitted.level:
        raise LabcardsError(
            f"A saved model cannot treat {fitted.header} as categories. Fit it as a number, or as 1 and 0."
        )
    elif name in FINDINGS or name in ("male", "female"):
        table.flags(fitted.header)
    elif (impossible := table.measurements(fitted.header)[1]).any():
        raise table.refusal(
            fitted.header, impossible, "is not possible in a living patient. Correct or empty it"
        )
    elif fitted.transform in ("log", "log10"):
        if offset:
            raise LabcardsError(
                f"Convert {fitted.header} to {ANALYTES[name].unit} before taking its logarithm."
            )
        base = math.e if fitted.transform == "log" else 10
        typical, shift = base**typical * factor, -weight * math.log(factor, base)
    else:
        weight /= factor
        typical, shift = typical * factor + offset, -weight * offset
    unit = ANALYTES[name].unit if name in ANALYTES else ""
    fields = {
        "input": name,
        "weight": weight,
        "unit": unit,
        "transform": fitted.transform,
        "typical": typical,
    }
    try:
        return msgspec.convert(fields, Term), shift
    except msgspec.ValidationError as error:
        raise LabcardsError(f"Predictor {fitted.name} cannot be saved: {error}.") from None


def _window(table: Table, days: float | None) -> float:
    """A table built from FHIR records its window, so that the model reads charts as the table did."""
    if days is None and table.find("window_days"):
        return float(np.nanmax(table.numbers("window_days")))
    return DEFAULT_DAYS if days is None else days


def _ages(table: Table) -> list[int]:
    ages = table.measurements("age")[0] if table.find("age") else np.empty(0)
    if not np.isfinite(ages).any():
        return [18, 150]
    # A model fitted on adults is not withheld from a patient older than its oldest.
    youngest, oldest = math.floor(np.nanmin(ages)), math.floor(np.nanmax(ages)) + 1
    return [min(youngest, 18) if youngest <= 25 else youngest, 150 if oldest > 75 else oldest]
