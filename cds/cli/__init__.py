"""The `cds` command.

Each command imports the rest of Labcards only as it runs, so that `cds --help` loads none of it.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from cds.cli import backtest, demo, doctor, files, fit, jobs, models, record, serve, validate, worklist
from models.core.errors import LabcardsError

_COMMANDS = (
    *(demo.demo, serve.serve, serve.worker, jobs.scheduler, serve.migrate, doctor.doctor),
    *(files.score, files.chart, jobs.screen, jobs.subscribe, worklist.worklist, record.replay),
    *(backtest.backtest, validate.validate, validate.thresholds),
)
_GROUPS: dict[tuple[str, str], Sequence[Callable[..., None]]] = {
    ("fit", "Fit a model on your own patients."): (
        fit.logistic,
        fit.discriminant,
        fit.trees,
        fit.refit,
        fit.table,
    ),
    ("jobs", "List, cancel and resume background jobs."): (
        jobs.list_,
        jobs.cancel,
        jobs.resume,
        jobs.nightly,
        jobs.keys,
    ),
    ("patient", "Export or erase all that is stored on one patient."): (record.export, record.erase),
    ("models", "List, add, compare, promote and roll back model versions."): (
        *(models.list_, models.show, models.add, models.compare),
        *(models.promote, models.rollback, models.retire),
    ),
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"Labcards {version('labcards')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the release and exit.")
    ] = False,
) -> None:
    pass


def build() -> typer.Typer:
    app = typer.Typer(
        help="Labcards: clinical decision support from laboratory results.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they print local variables, which hold patient data
    )
    for command in _COMMANDS:
        app.command()(command)
    for (name, about), commands in _GROUPS.items():
        group = typer.Typer(help=about, no_args_is_help=name != "models")
        if name == "models":
            group.callback(invoke_without_command=True)(models.list_by_default)
        for command in commands:
            group.command(command.__name__.rstrip("_"))(command)
        app.add_typer(group, name=name)
    return app


def main() -> None:
    try:
        build()(prog_name="cds")
    except LabcardsError as error:
        print(f"cds: {error}", file=sys.stderr)
        sys.exit(1)
