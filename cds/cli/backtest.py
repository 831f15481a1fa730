"""`cds backtest`: what the cards would have been on a site's own records."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cds.cli._fitting import Json, Overwrite, prepare, show
from cds.cli.files import Paths, Processes
from models.core.errors import LabcardsError


class Answer(StrEnum):
    override = "override"
    accept = "accept"
    none = "none"


def _each(metavar: str, help: str) -> object:
    return typer.Option(metavar=metavar, help=f"{help} Repeatable.")


def backtest(
    paths: Paths,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write an HTML report.")] = None,
    as_json: Json = False,
    model: Annotated[
        list[str] | None, _each("ID[@VERSION]", "Only this model, or this stored version.")
    ] = None,
    model_file: Annotated[list[Path] | None, _each("FILE", "Add a model of your own.")] = None,
    against: Annotated[
        list[str] | None,
        _each("CHANGE", "Compare with a model file, a stored ID@VERSION, a file of settings or NAME=VALUE."),
    ] = None,
    outcome: Annotated[
        list[str] | None,
        _each("ID=WHAT[:DAYS]", "A model's outcome: death, findings or diagnosis codes, with commas."),
    ] = None,
    outcomes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of outcomes: patient, date and maybe model.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="DATE", help="The first day with cards.")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="DATE", help="The last day with cards.")] = None,
    followed_to: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="Outcomes are complete to here. By default, the last entry."),
    ] = None,
    answer: Annotated[Answer, typer.Option(help="What the clinician does with each card.")] = Answer.override,
    sample: Annotated[int, typer.Option(min=0, help="How many cards to give. They hold patient data.")] = 20,
    overwrite: Overwrite = False,
    processes: Processes = None,
) -> None:
    """Replay FHIR files day by day, and count the cards."""
    prepare(output, overwrite)
    from cds.backtesting.report import render
    from cds.backtesting.run import Plan
    from cds.cli.output import backtest_view, terminal
    from cds.files.pipeline import Run
    from cds.logs import start_logging

    start_logging()
    plan = Plan(
        models=model or (),
        model_files=model_file or (),
        against=against or (),
        outcome=outcome or (),
        outcomes=outcomes,
        start=start,
        end=end,
        followed_to=followed_to,
        answer=answer.value,
        sample=sample,
    )
    with backtest_view.progress() as progress:
        run = Run(paths, processes=processes, progress=progress)
        result = plan.result(run.outputs(plan.job))
    if run.problems.listed():
        result.notes.insert(
            0, "Some of the input could not be read, so any patient's record may be incomplete."
        )
    show(result, backtest_view.text(result), as_json)
    if output:
        try:
            # Its cards hold patients' results, so only its owner may read it.
            with open(output, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(render(result).encode())
        except OSError as error:
            raise LabcardsError(f"{output} cannot be written: {error.strerror}.") from None
        typer.echo(f"Wrote {output}.", err=True)
    elif result.cards and not as_json:
        typer.echo("\nAdd -o report.html for plots, outcomes by rule and whole cards.", err=True)
    terminal.report_problems(run)
