"""`cds validate` and `cds thresholds`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cds.cli._fitting import (
    Columns,
    Event,
    Json,
    Outcome,
    Outcomes,
    Overwrite,
    TableFile,
    meanings,
    prepare,
    show,
)
from cds.cli._servers import connected
from models.core.errors import LabcardsError

if TYPE_CHECKING:
    from cds.runtime import Runtime
    from cds.store.database import Connection
    from models.core.model import Model


def validate(
    outcome: Outcome,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="One table, or FHIR. With none, the stored record is read."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="ID|FILE", help="The model to test.")] = None,
    version: Annotated[
        str | None, typer.Option(help="A stored version. Default: the record's silent one, against live.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="ID|FILE|VERSION", help="What to compare it with."),
    ] = None,
    score: Annotated[
        str | None,
        typer.Option(metavar="COL", help="A column, or one of the model's scores. -COL reverses it."),
    ] = None,
    outcomes: Outcomes = None,
    event: Event = None,
    horizon: Annotated[
        float | None, typer.Option(metavar="DAYS", help="The time within which the outcome counts.")
    ] = None,
    columns: Columns = None,
    server: Annotated[str | None, typer.Option(help="For the record: the listed ids' FHIR server.")] = None,
    risk: Annotated[bool | None, typer.Option(help="Whether the column is a probability.")] = None,
    low_below: Annotated[float | None, typer.Option(help="The column's cut for the low tier.")] = None,
    high_from: Annotated[float | None, typer.Option(help="The column's cut for the high tier.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The report.")] = Path("validation.html"),
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Test a model or a score against local outcomes. It writes an HTML report."""
    prepare(output, overwrite)
    from cds import report, training
    from cds.cli.output import validation_view
    from models import fitting

    meant, card = meanings(columns), None
    if server is not None and paths:
        raise LabcardsError("--server is for the stored record, which is read when no PATH is given.")
    with ExitStack() as stack:
        stored: list[Model] = []
        if model and (paths or outcomes):
            if (risk, low_below, high_from) != (None, None, None):
                raise LabcardsError(
                    "A model has its own cuts. --risk, --low-below and --high-from are for a column."
                )
            if paths and not (version or (against and _is_version(against))):
                models = [training.find_model(name) for name in (model, against) if name]
            else:
                runtime, connection = stack.enter_context(connected())
                models, stored = _stored(runtime, connection, model, version, against, in_record=not paths)
            if outcomes and not paths:
                cohorts = training.read_record(
                    connection, models, outcomes, outcome, columns=meant, server=server
                )
            else:
                read = partial(training.read_cohort, paths or [], outcome, outcomes=outcomes, columns=meant)
                cohorts = [read(it) for it in models]
            card = models[0].definition.card
            scored = [fitting.run_model(models[0], cohorts[0], event=event, score=score, horizon=horizon)]
            for other, cohort in zip(models[1:], cohorts[1:], strict=True):
                own = score if score and score.lstrip("-") in other.scores else None
                scored.append(
                    fitting.run_model(other, cohort, event=event, score=own, horizon=scored[0].horizon)
                )
        elif score and paths and len(paths) == 1 and not (outcomes or version or against):
            table = training.read_table(paths[0], outcome, columns=meant)
            column = partial(fitting.score_column, table, score, outcome, event=event, horizon=horizon)
            scored = [column(risk=risk, low_below=low_below, high_from=high_from)]
        else:
            raise LabcardsError(
                "Give --model with a table, or with --outcomes for FHIR or the stored record. "
                "Or give one table and --score, for a column of scores."
            )
        validation = fitting.validate(*scored)
        try:
            output.write_text(report.render(validation, card), "utf-8")
        except OSError as error:
            raise LabcardsError(f"{output} cannot be written: {error.strerror}.") from None
        findings = list(validation_view.findings(validation))
        show(validation, [*findings, *validation_view.remarks(validation)], as_json)
        for it in stored:
            from cds.store.record.versions import keep_validation

            keep_validation(connection, it.id, it.version, "\n".join(findings))
    typer.echo(f"Wrote {output}.", err=True)


def _is_file(name: str) -> bool:
    return Path(name).suffix.lower() in (".json", ".toml") or Path(name).is_file()


def _is_version(name: str) -> bool:
    from models.catalogue import shipped_ids

    return not _is_file(name) and name not in shipped_ids()


def _stored(
    runtime: "Runtime",
    connection: "Connection",
    model: str,
    version: str | None,
    against: str | None,
    in_record: bool,
) -> tuple[list["Model"], list["Model"]]:
    """The version to test and any to compare it with; and those of them that the database holds."""
    from cds.scoring.trials import candidates, current_version
    from cds.store.record import versions
    from cds.training import find_model

    registry = runtime.registry
    registry.active(connection)  # stores the shipped versions
    id = find_model(model).id if _is_file(model) else model
    current = current_version(registry, connection, id)
    if in_record and not (version or _is_file(model)):
        if len(silent := candidates(registry, connection, id)) > 1:
            raise LabcardsError(f"Say which version of {id} with --version: {', '.join(silent)}.")
        version = silent[0] if silent else current
        against = against or (current if silent else None)

    def named(name: str) -> "Model":
        return registry.model(id, versions.resolve(connection, id, name))

    models = [named(version) if version else find_model(model)]
    if against:
        models.append(named(against) if _is_version(against) else find_model(against))
    if in_record and models[-1].id != id:
        raise LabcardsError(f"In the stored record, {id} is compared only with another version of itself.")
    known = {(it.model, it.version) for it in versions.stored(connection)}
    return models, [it for it in models if (it.id, it.version) in known]


def thresholds(
    file: TableFile,
    score: Annotated[str, typer.Option(metavar="COL", help="The column of scores.")],
    outcome: Outcome,
    event: Event = None,
    as_json: Json = False,
) -> None:
    """The score at which each probability of the outcome is reached."""
    prepare()
    from cds.cli.output import fit_view
    from cds.training import read_table
    from models.fitting import fit_thresholds

    fit = fit_thresholds(read_table(file, outcome), score, outcome, event=event)
    show(fit, fit_view.thresholds(fit), as_json)
