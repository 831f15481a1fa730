"""Charts with known outcomes, for refitting or validating a model on a site's own patients."""

from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cache

import numpy as np

from models.core.assessment import Assessment
from models.core.chart import DAY, YEAR, Chart, Finding, Reason, Result, SetAside
from models.core.errors import LabcardsError
from models.core.model import Model
from models.core.shapes import Floats, Integers
from models.core.vocabulary import ANALYTES
from models.fitting.design import read_outcome
from models.fitting.table import Source, Table

_UNDATED = 20_000.0  # the day on which a table without dates is taken to have been measured
_NAME_THEM = "For one under another header, give --column HEADER=NAME:UNIT."


@dataclass(frozen=True)
class Patients:
    """Which rows of a table belong to which patient."""

    table: Table
    ids: list[str]
    of_row: Integers
    first_row: Integers
    named: str | None = None  # the column of ids, without which each row is a patient

    @classmethod
    def of(cls, table: Table) -> "Patients":
        header = table.find("patient") or table.find("patient_id") or table.find("id")
        if header is None:
            return cls.of_rows(table)
        cells = table.text(header).str.strip_prefix("Patient/")
        if cells.has_nulls():
            raise table.refusal(header, cells.is_null().to_numpy(), "is where a patient's id should be")
        of_row = cells.rank("dense").to_numpy().astype(np.intp) - 1
        first_row = np.unique(of_row, return_index=True)[1]
        return cls(table, cells.gather(first_row).to_list(), of_row, first_row, header)

    @classmethod
    def of_rows(cls, table: Table) -> "Patients":
        rows = np.arange(len(table))
        return cls(table, [f"line {line}" for line in table.lines()], rows, rows)

    def __len__(self) -> int:
        return len(self.ids)

    def each(self, name: str, values: Floats) -> Floats:
        """One value for each patient from a column that may repeat it or leave it empty, but not vary it."""
        known = ~np.isnan(values)
        found = np.full(len(self), np.nan)
        found[self.of_row[known][::-1]] = values[known][::-1]
        if (differs := known & (values != found[self.of_row])).any():
            raise self.table.refusal(name, differs, "differs from an earlier row of the same patient")
        return found

    def outcomes(self, outcome: str, event: str | None, binary: bool = True) -> tuple[Integers, list[str]]:
        codes, labels = read_outcome(self.table, outcome, event, binary)
        each = self.each(outcome, np.where(codes < 0, np.nan, codes))
        return np.nan_to_num(each, nan=-1).astype(np.intp), labels

    def dates(self, name: str) -> Floats:
        return self.each(name, self.table.dates(name))

    def every_date(self, name: str) -> Floats:
        days = self.dates(name)
        if np.isnan(days).any():
            raise self.table.refusal(name, np.isnan(days)[self.of_row], "is where a date should be")
        return days

    def males(self) -> Floats:
        table = self.table
        return self.each(table.find("sex") or table.find("female") or "male", table.males())

    def births(self, days: Floats) -> Floats:
        """In days since 1970. An age is the age on its row's day."""
        table = self.table
        if header := table.find("birth_date") or table.find("birthdate") or table.find("date_of_birth"):
            return self.dates(header)
        if table.find("birth_year"):
            return (self.each("birth_year", table.numbers("birth_year")) - 1969.5) * YEAR / DAY
        if not table.find("age"):
            raise LabcardsError(f"{table.name} needs a column age, birth_date or birth_year.")
        ages, impossible = table.measurements("age")
        births = np.full(len(self), np.nan)
        np.fmin.at(births, self.of_row, np.where(impossible, np.nan, days - ages * YEAR / DAY))
        return births


@dataclass(frozen=True)
class Cohort:
    """A chart for each patient of a table that holds their outcomes."""

    patients: Patients
    outcome: str
    charts: list[Chart]
    notes: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)  # for whoever typed the command
    # From the stored record: what the model made of each chart at the time, and on which day.
    recorded: list[Assessment] | None = None
    scored_on: Floats | None = None
    source: str = ""

    @classmethod
    def of_table(cls, source: Source, outcome: str, model: Model) -> "Cohort":
        """From columns named for the model's inputs. A patient with several rows needs `date` and `as_of`."""
        table = Table.of(source, outcome)
        patients = Patients.of(table)
        days, as_of = _days(patients)
        sexes = patients.males().tolist()
        charts = [
            Chart(patient, day * DAY, None if np.isnan(birth) else birth * DAY)
            for patient, day, birth in zip(
                patients.ids, as_of.tolist(), patients.births(days).tolist(), strict=True
            )
        ]
        for chart, male in zip(charts, sexes, strict=True):
            chart.sex = "male" if male == 1 else "female" if male == 0 else None
        # An outcome such as variceal_bleeding must not also be read as a finding.
        headers = {name: table.find(name) for name in model.windows}
        headers = {
            name: header for name, header in headers.items() if header not in (None, table.header(outcome))
        }
        if not headers:
            raise LabcardsError(
                f"{table.name} has none of the inputs of {model.id}: {', '.join(model.windows)}. {_NAME_THEM}"
            )
        rows = np.flatnonzero(days <= as_of[patients.of_row])
        rows = rows[np.argsort(days[rows], kind="stable")]
        for name in headers:
            _fill(charts, patients, name, rows, days)
        absent = [item.name for item in model.inputs if item.role != "context" and item.name not in headers]
        hints = [f"Read from the table: {', '.join(headers)}."]
        if absent:
            hints.append(f"It has no column for: {', '.join(absent)}. {_NAME_THEM}")
        return cls(patients, outcome, charts, hints=hints)


def _days(patients: Patients) -> tuple[Floats, Floats]:
    """Each row's day, and the day on which each patient is scored."""
    table = patients.table
    repeated = len(patients) < len(table)
    if repeated and not (table.find("date") and table.find("as_of")):
        raise LabcardsError(
            f"{table.name} has several rows for one patient. Give each row a date, and each patient an "
            "as_of: the day of scoring, before the outcome was known."
        )
    dated = table.find("date") or table.find("as_of")
    days = table.dates(dated) if dated else np.full(len(table), _UNDATED)
    if dated and np.isnan(days).any():
        raise table.refusal(dated, np.isnan(days), "is where a date should be")
    return days, patients.every_date("as_of") if table.find("as_of") else days[patients.first_row]


def _fill(charts: list[Chart], patients: Patients, name: str, rows: Integers, days: Floats) -> None:
    table = patients.table
    values, impossible = table.measurements(name) if name in ANALYTES else (table.flags(name), days < -np.inf)
    rows = rows[~np.isnan(values[rows])]
    columns = (patients.of_row, days, values.round(8), impossible)
    for patient, day, value, bad in zip(*(column[rows].tolist() for column in columns), strict=True):
        chart, time, shown = charts[patient], day * DAY, iso_day(day)
        if bad:
            chart.set_aside.append(
                SetAside(name, "", Reason.IMPLAUSIBLE, "not possible in life", time, shown)
            )
        elif name in ANALYTES:
            chart.results.setdefault(name, []).append(Result(time, shown, value, ""))
        else:
            chart.findings.setdefault(name, []).append(Finding(time, shown, bool(value), ""))


@cache
def iso_day(day: float) -> str:
    return (date(1970, 1, 1) + timedelta(days=day)).isoformat()
