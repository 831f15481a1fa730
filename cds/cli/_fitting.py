"""Options and output that `cds fit`, `cds thresholds` and `cds validate` share."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from models.core.errors import LabcardsError

TableFile = Annotated[Path, typer.Argument(metavar="FILE", help="A table: CSV, Excel or Parquet.")]
Data = Annotated[list[Path], typer.Argument(metavar="PATH...", help="One table, or FHIR with --outcomes.")]
Outcome = Annotated[str, typer.Option(metavar="COL", help="The column of outcomes.")]
Outcomes = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table of patients' FHIR ids and outcomes.")
]
Event = Annotated[
    str | None, typer.Option(metavar="LABEL", help="The outcome that is the event, unless it is 1 or yes.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="COL=NAME[:UNIT]", help="What a column holds, as bili=bilirubin_total:umol/L."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]


def split(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def meanings(columns: list[str] | None) -> dict[str, str]:
    meant = {}
    for item in (part for column in columns or () for part in split(column)):
        header, _, rest = item.rpartition("=")
        name, _, unit = rest.partition(":")
        if not header or not name:
            raise LabcardsError(f"Write --column as COL=NAME or COL=NAME:UNIT, not {item}.")
        meant[header] = f"{name} ({unit})" if unit else name
    return meant


def prepare(output: Path | None = None, overwrite: bool = False) -> None:
    """Refuse a file that cannot be written now, rather than after the work. Call before importing NumPy."""
    warnings.formatwarning = lambda message, *_, **__: f"{message}\n"  # without a line of our source
    # These matrices are thin, so more threads only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if output and output.exists() and not overwrite:
        raise LabcardsError(f"{output} already exists. Choose another name, or give --overwrite.")
    if output and not output.parent.is_dir():
        raise LabcardsError(f"{output} cannot be written: there is no folder {output.parent}.")


def show(result: object, lines: Iterable[str], as_json: bool) -> None:
    import msgspec

    from cds.cli.output.terminal import write

    write([msgspec.json.encode(result) if as_json else "\n".join(lines).encode(), b"\n"])
