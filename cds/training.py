"""Patients with outcomes as this site reads them: from a table, from FHIR or from the stored record."""

import csv
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from cds.api import outputs_of
from cds.backtesting.dating import day_of
from cds.backtesting.known import Known, KnownOn
from cds.files.site import site_models, site_reader
from models.catalogue import build
from models.colorectal import Colorectal
from models.core.assessment import Assessment
from models.core.chart import DAY, Chart
from models.core.errors import LabcardsError
from models.core.model import Model
from models.core.shapes import Floats
from models.core.text import csv_cell
from models.core.vocabulary import ANALYTES, FINDINGS
from models.definition_file import load_definition
from models.fitting.cohort import Cohort, Patients, iso_day
from models.fitting.histories import Histories, histories_of_charts, histories_of_table, index_dates
from models.fitting.table import Table
from models.linear.reading import look_back, read_input

if TYPE_CHECKING:
    from cds.store.database import Connection

File = str | Path
Columns = Mapping[str, str] | None


def read_table(path: File, *required: str, columns: Columns = None) -> Table:
    """A table whose headers may state any unit that the service would accept from this site's EHR."""
    if Path(path).is_dir() or {".json", ".ndjson"} & {suffix.lower() for suffix in Path(path).suffixes[-2:]}:
        raise LabcardsError(
            f"{path} is not a table. `cds fit table` makes one from FHIR. "
            "`cds fit trees`, `cds fit refit` and `cds validate` also take FHIR with --outcomes."
        )
    reader = cache(site_reader)

    def units(analyte: str, unit: str) -> tuple[float, float] | None:
        found = reader().terminology.units.named(analyte, unit)
        return (found.factor, found.offset * found.factor) if found else None

    return Table(path, required, columns, units)


def find_model(name: File) -> Model:
    """A shipped model as this site's settings have it, or the model in a file."""
    if Path(name).suffix:
        return build(load_definition(name))
    return site_models([str(name)])[0]


def read_cohort(
    paths: Sequence[File],
    outcome: str,
    model: Model,
    *,
    outcomes: File | None = None,
    columns: Columns = None,
) -> Cohort:
    """From one table; or from FHIR, with `outcomes` listing each patient, their outcome and their `as_of`."""
    if outcomes is None:
        return Cohort.of_table(read_table(_only(paths), outcome, columns=columns), outcome, model)
    patients = _listed(outcomes, outcome, columns)
    notes: list[str] = []
    found = {
        chart.patient: chart.within(model.windows)
        for chart in _charts(paths, patients, _as_of(patients), notes.append)
    }
    if not found:
        raise LabcardsError(f"None of the patients in {outcomes} is in the FHIR data.")
    # Nothing is known of a patient who is not there, which a model reports as "could not check".
    charts = [
        found.get(patient) or Chart(patient, 0, unavailable=frozenset(model.windows))
        for patient in patients.ids
    ]
    if absent := len(charts) - len(found):
        notes.append(f"{absent:,} listed patients are not in the FHIR data.")
    return Cohort(patients, outcome, charts, notes)


def read_record(
    connection: "Connection",
    models: Sequence[Model],
    outcomes: File,
    outcome: str,
    *,
    columns: Columns = None,
    server: str | None = None,
) -> list[Cohort]:
    """For one version or two, what was recorded for each listed patient on one and the same chart.

    That is the last by the patient's `as_of`, or with no such column the first.
    """
    from cds.jobs.keys import key
    from cds.scoring.trials import day_of, scorings_by, trial_of
    from cds.store.record import trials

    patients = _listed(outcomes, outcome, columns)
    ids, server = list(map(key, patients.ids)), server and server.rstrip("/")
    trial = trial_of(connection, *models)
    servers = trials.patients(connection, trial, server)
    if shared := next((servers[id] for id in ids if len(servers.get(id, ())) > 1), None):
        raise LabcardsError(
            f"A listed id is known from {' and '.join(map(repr, shared))}. Say which is meant with --server."
        )
    if patients.table.find("as_of"):
        days = dict(zip(ids, patients.every_date("as_of").tolist(), strict=True))
        found = scorings_by(connection, trial, server, days)
        notes = ["Each patient's result is the last that was recorded by their listed day."]
        if old := sum(days[id] - day_of(it.chart) > 30 for id, it in found.items()):
            notes[0] += f" For {old:,} it was then over 30 days old."
    else:
        found = {it.patient: it for it in trials.first_scorings(connection, trial, server, ids)}
        notes = ["Each patient's result is the first that was recorded, and their follow-up starts there."]
    named = " beside ".join(f"{it.id} {it.version}" for it in models)
    if not found:
        raise LabcardsError(
            f"The record has no result of {named} for any patient in {outcomes}, by any as_of that it gives. "
            f"It has results for {len(servers):,} patients."
        )
    if unlisted := len(servers.keys() - set(ids)):
        notes.append(f"{unlisted:,} more patients were scored, and are not in the list of outcomes.")
    charts = [found[id].chart if id in found else Chart(id, 0) for id in ids]
    scored_on = np.array([day_of(found[id].chart) if id in found else np.nan for id in ids], float)

    def recorded(id: str, side: int, model: Model) -> Assessment:
        if id not in found:
            return Assessment(id, model.id, "not-applicable", reason="No result is in the record.")
        return found[id].assessments[side] or model.assess([found[id].chart])[0]

    source = f"the stored record, with outcomes from {patients.table.name}"
    return [
        Cohort(patients, outcome, charts, notes, [], [recorded(id, *it) for id in ids], scored_on, source)
        for it in enumerate(models)
    ]


def read_histories(
    paths: Sequence[File],
    outcome: str,
    default: Colorectal,
    *,
    outcomes: File | None = None,
    columns: Columns = None,
    predictors: Sequence[str] | None = None,
    event: str | None = None,
    seed: int = 0,
) -> Histories:
    """Blood counts for the trees, from a long table, or from FHIR with a list of `outcomes`."""
    if outcomes is None:
        table = read_table(_only(paths), outcome, columns=columns)
        return histories_of_table(table, outcome, default, predictors, event, seed)
    patients = _listed(outcomes, outcome, columns)
    indexed = index_dates(patients, outcome, event, seed)
    return histories_of_charts(
        _charts(paths, patients, indexed.index), patients, indexed, default, predictors
    )


def write_training_table(
    paths: Sequence[File],
    outcomes: File,
    outcome: str,
    inputs: Sequence[str],
    output: File,
    *,
    days: float = 30,
    columns: Columns = None,
    overwrite: bool = False,
) -> dict[str, Counter[str]]:
    """A row for each listed patient, with each input as a linear model would read it on their `as_of`.

    Returns, for each input, how many patients have a value and why the others have none.
    """
    inputs = [name for name in dict.fromkeys(inputs) if name not in ("age", "sex")]
    if unknown := [name for name in inputs if name not in ANALYTES and name not in FINDINGS]:
        raise LabcardsError(
            f"{unknown[0]} is not an analyte or finding. There are: {', '.join([*ANALYTES, *FINDINGS])}."
        )
    if outcome in inputs:
        raise LabcardsError(f"{outcome} is the outcome, so it cannot be an input too.")
    if not days > 0:
        raise LabcardsError("--days must be above 0.")
    patients = _listed(outcomes, outcome, columns)
    as_of = _as_of(patients)
    labels = patients.table.text(outcome).fill_null("").to_list()
    tally: dict[str, Counter[str]] = {name: Counter() for name in inputs}
    cells: dict[str, list[object]] = {}
    for chart in _charts(paths, patients, as_of):
        row: list[object] = [chart.age, chart.sex]
        cells[chart.patient] = row
        for name in inputs:
            found = read_input(chart, name, look_back(name, days))
            aside = any(item.name == name for item in chart.set_aside_within({name: days * DAY}))
            state = (
                ("censored" if found[1].comparator else "read")
                if found
                else "set aside"
                if aside
                else "absent"
            )
            tally[name][state] += 1
            row.append(found[0] if found and state == "read" else None)
    if not cells:
        raise LabcardsError(f"None of the patients in {outcomes} is in the FHIR data.")
    for counts in tally.values():
        counts["no record"] = len(patients) - len(cells)
    headers = [
        f"{name} ({unit})" if (unit := name in ANALYTES and ANALYTES[name].unit) else name for name in inputs
    ]
    try:
        # It holds patients' results, so only its owner may read it.
        with open(
            output,
            "w" if overwrite else "x",
            encoding="utf-8-sig",
            newline="",
            opener=lambda path, flags: os.open(path, flags, 0o600),
        ) as file:
            writer = csv.writer(file)
            writer.writerow(["patient", "as_of", "window_days", csv_cell(outcome), "age", "sex", *headers])
            for patient, first, day in zip(
                patients.ids, patients.first_row.tolist(), as_of.tolist(), strict=True
            ):
                values = cells.get(patient, [None] * (2 + len(inputs)))
                writer.writerow(
                    [csv_cell(patient), iso_day(day), f"{days:g}", csv_cell(labels[first]), *values]
                )
    except FileExistsError:
        raise LabcardsError(f"{output} already exists. Choose another name, or give --overwrite.") from None
    except OSError as error:
        raise LabcardsError(f"{output} cannot be written: {error.strerror}.") from None
    return tally


def _only(paths: Sequence[File]) -> File:
    if len(paths) != 1:
        raise LabcardsError("Give one table, or FHIR files with --outcomes.")
    return paths[0]


def _listed(outcomes: File, outcome: str, columns: Columns) -> Patients:
    patients = Patients.of(read_table(outcomes, outcome, columns=columns))
    if not patients.named:
        raise LabcardsError(f"{outcomes} needs a column patient, with each patient's FHIR id.")
    if len(patients) < len(patients.table):
        again = patients.first_row[patients.of_row] != np.arange(len(patients.table))
        raise patients.table.refusal(patients.named, again, "is listed twice")
    return patients


def _as_of(patients: Patients) -> Floats:
    table = patients.table
    if not table.find("as_of"):
        raise LabcardsError(
            f"{table.name} needs a column as_of: the day on which to score each patient, before the "
            "outcome was known. Later results would give the outcome away."
        )
    return patients.every_date("as_of")


def _charts(
    paths: Sequence[File], patients: Patients, days: Floats, tell: Callable[[str], None] = warnings.warn
) -> Iterator[Chart]:
    """With only what was known on each one's day. What was written later may give the outcome away."""
    ordinals = {id: day_of(iso_day(day)) for id, day in zip(patients.ids, days.tolist(), strict=True)}
    late = undated = 0
    outputs = outputs_of(paths, KnownOn(site_reader(), ordinals), None, None)
    for known in map(msgspec.msgpack.Decoder(Known).decode, outputs):
        late, undated = late + known.late, undated + known.undated
        yield known.chart
    if late:
        tell(f"Records left out since they were issued or recorded after the day of scoring: {late:,}.")
    if undated:
        tell(f"Records left out since nothing dates them, so they may be from after that day: {undated:,}.")
