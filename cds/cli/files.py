"""`cds score` and `cds chart`: FHIR files, with no servers."""

from pathlib import Path
from typing import Annotated

import typer

Paths = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH...",
        help="Files or folders of FHIR JSON: resources, Bundles, NDJSON, gzip.",
        readable=False,
    ),
]
AsOfOption = Annotated[
    str | None,
    typer.Option(
        metavar="DATE|latest",
        help="A date, counted whole; a time; or each patient's newest result. The default is now.",
    ),
]
Processes = Annotated[
    int | None, typer.Option(min=1, max=64, help="By default, one for small inputs and one a core for large.")
]


def score(
    paths: Paths,
    as_of: AsOfOption = None,
    json: Annotated[bool, typer.Option("--json", help="Print a line for each patient and model.")] = False,
    model: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this model. Repeatable.")
    ] = None,
    model_file: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Add a model of your own. Repeatable.")
    ] = None,
    processes: Processes = None,
) -> None:
    """Score the patients in FHIR files, with no servers."""
    from cds.cli.output import terminal
    from cds.cli.output.score_view import PatientView
    from cds.files.pipeline import Run, Scoring, json_lines
    from cds.files.site import site_models, site_reader
    from cds.logs import start_logging
    from fhir_mappings.as_of import parse_as_of

    start_logging()
    when, models = parse_as_of(as_of), site_models(model or (), model_file or ())
    view = PatientView(models)
    run = Run(paths, processes=processes)
    outputs = run.outputs(
        Scoring(site_reader(), models, when, json_lines if json else view.pack, whole_charts=not json)
    )
    terminal.write(outputs if json else view.text(outputs))
    terminal.report_problems(run)


def chart(
    paths: Paths,
    summary: Annotated[
        bool, typer.Option("--summary", help="Give the share that was read, and the codes and units to map.")
    ] = False,
    json: Annotated[
        bool, typer.Option("--json", help="Print a line for each value, or one for the summary.")
    ] = False,
    as_of: AsOfOption = None,
    processes: Processes = None,
) -> None:
    """Show how each Observation was read, or why it was not."""
    from cds.cli.output import chart_view, terminal
    from cds.files.pipeline import Run
    from cds.files.site import site_reader
    from fhir_mappings.as_of import parse_as_of

    if summary and as_of:
        raise typer.BadParameter("--summary counts results of every date.", param_hint="--as-of")
    run = Run(paths, processes=processes)
    if summary:
        coverage = chart_view.coverage_of(run.outputs(chart_view.Counting(site_reader())))
        terminal.write([chart_view.summary_json(coverage) if json else chart_view.summary_text(coverage)])
    else:
        terminal.write(run.outputs(chart_view.Explaining(site_reader(), parse_as_of(as_of), json)))
    terminal.report_problems(run)
