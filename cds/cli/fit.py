"""`cds fit`: logistic, discriminant, trees, refit and table."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cds.cli._fitting import (
    Columns,
    Data,
    Event,
    Json,
    Outcome,
    Outcomes,
    Overwrite,
    TableFile,
    meanings,
    prepare,
    show,
    split,
)
from models.core.errors import LabcardsError

if TYPE_CHECKING:
    from models.core.definition import Definition

Predictors = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="Columns, or log(A), log10(A), recorded(A). Default: all others."),
]
Categorical = Annotated[
    str | None,
    typer.Option(
        metavar="A,B=REF", help="Columns of categories, each with its reference level if not the first."
    ),
]
Save = Annotated[Path | None, typer.Option(metavar="FILE.json", help="Write the model to this file.")]
Id = Annotated[str | None, typer.Option("--id", help="The saved model's id. Default: from the file's name.")]
Version = Annotated[str, typer.Option(help="The saved model's version.")]
OutcomeName = Annotated[str | None, typer.Option(help='How its cards name the event, as in "risk of ...".')]
Requires = Annotated[
    str | None, typer.Option(metavar="A,B", help="Findings a patient needs for it to apply.")
]
Days = Annotated[float | None, typer.Option(help="How old a result it may use. Default: the table's, or 30.")]
Ppv = Annotated[float, typer.Option(help="The least positive predictive value of the high tier.")]
Npv = Annotated[float, typer.Option(help="The least negative predictive value of the low tier.")]
Specificities = Annotated[
    tuple[float, float], typer.Option(help="Of the colorectal intermediate and high cuts.")
]


def logistic(
    file: TableFile,
    outcome: Outcome,
    predictors: Predictors = None,
    categorical: Categorical = None,
    event: Event = None,
    method: Annotated[Literal["all", "stepwise"], typer.Option(help="Which approach is the model.")] = "all",
    alpha: Annotated[float, typer.Option(help="The stepwise p-value to enter and to stay.")] = 0.05,
    low_below: Annotated[float, typer.Option(help="The risk below which the tier is low.")] = 0.05,
    high_from: Annotated[float, typer.Option(help="The risk from which the tier is high.")] = 0.2,
    columns: Columns = None,
    save: Save = None,
    model_id: Id = None,
    version: Version = "1",
    outcome_name: OutcomeName = None,
    requires: Requires = None,
    days: Days = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Logistic regression, all at once and stepwise, side by side."""
    _prepare(save, overwrite)
    from cds.cli.output import fit_view
    from cds.training import read_table
    from models.fitting import fit_logistic, linear_definition

    data = read_table(file, outcome, columns=meanings(columns))
    fit = fit_logistic(
        data,
        outcome,
        split(predictors),
        categorical=split(categorical),
        event=event,
        method=method,
        alpha=alpha,
        low_below=low_below,
        high_from=high_from,
    )
    show(fit, fit_view.logistic(fit), as_json)
    if save:
        name, needs = model_id or _id(save), split(requires)
        model = linear_definition(
            fit, data, name, version=version, outcome=outcome_name, requires=needs, days=days
        )
        _save(model, save)


def discriminant(
    file: TableFile,
    outcome: Outcome,
    predictors: Predictors = None,
    categorical: Categorical = None,
    event: Event = None,
    family: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B,E", help="Groups whose overlap is not equivocal. May be repeated."),
    ] = None,
    ppv: Ppv = 0.95,
    npv: Npv = 0.95,
    raw_weights: Annotated[
        bool, typer.Option("--raw-weights", help="Shrink the panel by raw weight, not per SD.")
    ] = False,
    columns: Columns = None,
    save: Save = None,
    model_id: Id = None,
    version: Version = "1",
    outcome_name: OutcomeName = None,
    requires: Requires = None,
    days: Days = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Canonical discriminant functions for two or more groups."""
    _prepare(save, overwrite)
    from cds.cli.output import fit_view
    from cds.training import read_table
    from models.fitting import fit_discriminant, linear_definition

    data = read_table(file, outcome, columns=meanings(columns))
    fit = fit_discriminant(
        data,
        outcome,
        split(predictors),
        categorical=split(categorical),
        event=event,
        families=[split(groups) for groups in family or ()],
        ppv=ppv,
        npv=npv,
        raw_weights=raw_weights,
    )
    show(fit, fit_view.discriminant(fit), as_json)
    if save:
        name, needs = model_id or _id(save), split(requires)
        model = linear_definition(
            fit, data, name, version=version, outcome=outcome_name, requires=needs, days=days
        )
        _save(model, save)


def trees(
    paths: Data,
    outcome: Annotated[
        str, typer.Option(metavar="COL", help="The diagnosis date, or 1 and 0 beside diagnosis_date.")
    ],
    outcomes: Outcomes = None,
    predictors: Annotated[
        str | None, typer.Option(metavar="A,B", help="Blood-count analytes. Default: all.")
    ] = None,
    event: Event = None,
    specificities: Specificities = (0.98, 0.995),
    seed: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, help="For the split and the controls' dates.")
    ] = 0,
    columns: Columns = None,
    save: Save = None,
    model_id: Annotated[str, typer.Option("--id", help="The saved model's id.")] = "colorectal",
    version: Version = "trees",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """A tree ensemble for colorectal cancer, on the trends in dated blood counts."""
    _prepare(save, overwrite)
    from msgspec.structs import asdict

    from cds.cli.output import fit_view
    from cds.training import find_model, read_histories
    from models.colorectal import Colorectal
    from models.fitting.trees import fit_histories, trees_definition

    default = Colorectal(find_model("colorectal").definition)
    histories = read_histories(
        paths,
        outcome,
        default,
        outcomes=outcomes,
        columns=meanings(columns),
        predictors=split(predictors),
        event=event,
        seed=seed,
    )
    fit = fit_histories(histories, default, specificities, seed)
    shown = {key: value for key, value in asdict(fit).items() if key not in ("trees", "training_digest")}
    show(shown, fit_view.trees(fit), as_json)
    if save:
        _save(trees_definition(fit, model_id, version=version, base=default.definition), save)


def refit(
    model: Annotated[str, typer.Argument(help="A model's id, or a model file.")],
    paths: Data,
    outcome: Outcome,
    outcomes: Outcomes = None,
    whole: Annotated[bool, typer.Option("--whole", help="Re-estimate the weights too.")] = False,
    event: Event = None,
    ppv: Ppv = 0.95,
    npv: Npv = 0.95,
    specificities: Specificities = (0.98, 0.995),
    columns: Columns = None,
    save: Save = None,
    version: Version = "local",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Re-estimate a model's centres, cuts or constant, or all of it."""
    _prepare(save, overwrite)
    from cds.cli.output import fit_view
    from cds.training import find_model, read_cohort
    from models import fitting

    found = find_model(model)
    cohort = read_cohort(paths, outcome, found, outcomes=outcomes, columns=meanings(columns))
    fit = fitting.refit(
        found,
        cohort,
        whole=whole,
        event=event,
        version=version,
        ppv=ppv,
        npv=npv,
        specificities=specificities,
    )
    show(fit, fit_view.refit(fit), as_json)
    if save:
        _save(fit.definition, save)


def table(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="FHIR files or folders.")],
    outcomes: Annotated[
        Path, typer.Option(metavar="FILE", help="A table with patient, as_of and the outcome.")
    ],
    outcome: Outcome,
    inputs: Annotated[
        str, typer.Option(metavar="A,B", help="Analytes and findings. Age and sex are always given.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV to write.")],
    days: Annotated[float, typer.Option(help="How old a result may be on its patient's as_of.")] = 30,
    columns: Columns = None,
    overwrite: Overwrite = False,
) -> None:
    """Build a training table from FHIR, read just as the service reads it."""
    prepare(output, overwrite)
    from cds.cli.output.terminal import grid
    from cds.training import write_training_table

    tally = write_training_table(
        paths,
        outcomes,
        outcome,
        split(inputs),
        output,
        days=days,
        columns=meanings(columns),
        overwrite=overwrite,
    )
    states = ("read", "absent", "censored", "set aside", "no record")
    rows = ((name, *(f"{counts[state]:,}" for state in states)) for name, counts in tally.items())
    print(
        f"Wrote {output}. Only the values that were read are filled in.",
        *grid(("Patients", *states), *rows),
        sep="\n",
    )


def _prepare(save: Path | None, overwrite: bool) -> None:
    if save and save.suffix.lower() != ".json":
        raise LabcardsError(f"Models are saved as JSON: end {save} with .json.")
    prepare(save, overwrite)


def _id(path: Path) -> str:
    return re.sub("[^a-z0-9]", "", path.stem.lower())


def _save(definition: "Definition", path: Path) -> None:
    from models.definition_file import save_definition

    save_definition(definition, path, overwrite=True)
    typer.echo(f"Saved {definition.id} {definition.fingerprint()} as {path}.", err=True)
