"""A table of patients, with its columns read as numbers, labels or dates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from models.core.errors import LabcardsError
from models.core.shapes import Flags, Floats, Integers
from models.core.vocabulary import ANALYTES, FINDINGS
from models.fitting.spellings import BadCell, decimal_marks, parse_dates, parse_numbers
from models.tables import Sheet, column_key, read_sheet, split_unit

# From an analyte and a unit, the factor and offset that give our unit; None if the unit is not known.
Units = Callable[[str, str], tuple[float, float] | None]
Source: TypeAlias = "str | Path | Table | pl.DataFrame | Mapping[str, Iterable[object]]"

YES, NO = ("yes", "y", "true"), ("no", "n", "false")
SEXES = {"female": "female", "f": "female", "male": "male", "m": "male"}
_EMPTY = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n", ".", "?")
_NO_NUMBER = ("-", "–", "—", "none", "missing")
_AGE_UNITS = {None: 1.0, "years": 1.0, "y": 1.0, "months": 1 / 12, "days": 1 / 365.25}
_NAMES = {
    **{column_key(text): name for name, text in FINDINGS.items()},
    **{column_key(analyte.label): name for name, analyte in ANALYTES.items()},
    **{name: name for name in (*ANALYTES, *FINDINGS, "age", "sex", "male", "female")},
    "gender": "sex",
    "hemoglobin": "haemoglobin",
    "hematocrit": "haematocrit",
}


class ColumnMeaning(NamedTuple):
    """What a column holds: our value is `factor` × its value + `offset`."""

    name: str
    factor: float = 1.0
    offset: float = 0.0


def _our_units(analyte: str, unit: str) -> tuple[float, float] | None:
    return (1.0, 0.0) if unit == ANALYTES[analyte].unit else None


def _nearest_names(header: str) -> str:
    keys = get_close_matches(column_key(split_unit(header)[0]), _NAMES)
    names = dict.fromkeys(_NAMES[key] for key in keys)
    return f" The nearest names are: {', '.join(names)}." if names else ""


class Table:
    """From a file, a data frame or a mapping of columns.

    `columns` says what headers mean where they are not our names, as {"bili": "bilirubin_total (umol/L)"}.
    """

    def __init__(
        self,
        source: "str | Path | pl.DataFrame | Mapping[str, Iterable[object]]",
        required: Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
        units: Units = _our_units,
    ) -> None:
        columns = columns or {}
        if isinstance(source, str | Path):
            written = {column_key(split_unit(meant)[0]): header for header, meant in columns.items()}
            self.name = Path(source).name
            self._sheet = read_sheet(source, [written.get(column_key(name), name) for name in required])
        else:
            if not isinstance(source, pl.DataFrame):
                source = pl.DataFrame(
                    {str(name): list(cells) for name, cells in source.items()}, strict=False
                )
            self.name = "the table"
            self._sheet = Sheet(source, pl.int_range(1, source.height + 1, eager=True))
        if not len(self):
            raise LabcardsError(f"{self.name} has no rows below its header.")
        self._units = units
        self._meant = {header: header for header in self._sheet.cells.columns}
        self._meant |= {self.header(header): meant for header, meant in columns.items()}

    @classmethod
    def of(cls, source: Source, *required: str) -> "Table":
        return source if isinstance(source, Table) else cls(source, required)

    def __len__(self) -> int:
        return self._sheet.cells.height

    @property
    def headers(self) -> list[str]:
        return list(self._meant)

    def find(self, name: str) -> str | None:
        """The header that `name` stands for, in any letter case and with or without its unit."""
        key = column_key(name)
        if exact := [header for header in self._meant if column_key(header) == key]:
            return exact[0]
        found = [
            header
            for header, meant in self._meant.items()
            if key
            in (column_key(split_unit(header)[0]), column_key(split_unit(meant)[0]), self.known(header))
        ]
        if len(found) > 1:
            raise LabcardsError(f"In {self.name}, {name} could be {' or '.join(found)}. Keep one of them.")
        return found[0] if found else None

    def header(self, name: str) -> str:
        if (header := self.find(name)) is None:
            raise LabcardsError(f"{self.name} has no column {name}. It has: {', '.join(self.headers)}.")
        return header

    def meant(self, header: str) -> str:
        """The header itself, unless `columns` says what it means."""
        return self._meant[header]

    def holds_dates(self, header: str) -> bool:
        """Whether it has no plain number, apart from such as 20240131."""
        cells = self._text(header, _EMPTY + _NO_NUMBER).drop_nulls()
        return not cells.str.contains(r"^-?\d{1,7}([.,]\d+)?$").any()

    def known(self, header: str) -> str | None:
        """The analyte, finding, age or sex that a column holds, if any."""
        key = column_key(split_unit(self._meant[header])[0])
        return key if key in ANALYTES else _NAMES.get(key)  # a site's own analytes come after _NAMES

    def meaning(self, name: str) -> ColumnMeaning:
        """Refuses to assume a unit: a number in another one looks just as good."""
        header = self.header(name)
        known, unit = self.known(header), split_unit(self._meant[header])[1]
        if known is None:
            raise LabcardsError(
                f"Column {header} is not an analyte, finding, age or sex that Labcards reads from a chart. "
                f"Say what it holds with --column '{header}=NAME:UNIT'.{_nearest_names(header)}"
            )
        if known == "age":
            if (factor := _AGE_UNITS.get(unit and unit.lower())) is None:
                raise LabcardsError(f"Column {header}: give age in years, months or days.")
            return ColumnMeaning(known, factor)
        if known not in ANALYTES or not (ANALYTES[known].unit or unit):
            return ColumnMeaning(known)
        ours = ANALYTES[known].unit
        if not unit:
            raise LabcardsError(
                f"Column {header} does not state its unit. Head it like '{known} ({ours})', "
                f"or give --column '{header}={known}:UNIT'."
            )
        if (conversion := self._units(known, unit)) is None:
            raise LabcardsError(f"Column {header}: {unit!r} is not a known unit of {known}. Ours is {ours}.")
        return ColumnMeaning(known, *conversion)

    def measurements(self, name: str) -> tuple[Floats, Flags]:
        """An analyte or age in our unit, and which values no living patient could have."""
        known, factor, offset = self.meaning(name)
        values = self.numbers(name) * factor + offset
        low, high = (0, 125) if known == "age" else (ANALYTES[known].low, ANALYTES[known].high)
        impossible = (values < low) | (values > high)
        if impossible.sum() > 0.05 * np.isfinite(values).sum():
            unit = "years" if known == "age" else ANALYTES[known].unit
            raise LabcardsError(
                f"Column {self.header(name)}: {impossible.sum()} values lie outside {low:g} to {high:g} "
                f"{unit}, the first on line {self.line(int(impossible.argmax()))}. Is its unit right?"
            )
        return values, impossible

    def numbers(self, name: str, advice: str = "") -> Floats:
        """NaN where empty. Yes and no are 1 and 0."""
        cells = self._sheet.cells[self.header(name)]
        if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            cells = self._text(name, _EMPTY + _NO_NUMBER)
            words = cells.drop_nulls().unique().str.to_lowercase()
            if words.is_in(YES + NO).any() and words.is_in((*YES, *NO, "0", "1")).all():
                cells = cells.str.to_lowercase().is_in((*YES, "1"))
            else:
                try:
                    cells = parse_numbers(cells, self._decimal_mark(words))
                except BadCell as bad:
                    advice = advice if bad.problem == "is not a number" else ""
                    raise self._refusal(cells, bad, advice) from None
        values = cells.cast(pl.Float64).to_numpy(writable=True)
        if (huge := np.abs(values) > 1e100).any():
            raise self.refusal(name, huge, "is too large to be a measurement")
        return values

    def text(self, name: str) -> pl.Series:
        """Exactly as written; null where empty."""
        return self._text(name, ("",))

    def labels(self, name: str) -> tuple[Integers, list[str]]:
        """Each row's index into the sorted labels, or -1 where empty. Letter case is ignored."""
        cells = self._text(name, _EMPTY)
        spellings: list[str] = cells.drop_nulls().unique(maintain_order=True).to_list()
        shown: dict[str, str] = {}
        for spelling in spellings:
            shown.setdefault(
                label_key(spelling), spelling if _number(spelling) is None else label_key(spelling)
            )
        keys = sorted(shown, key=lambda key: (_number(key) is None, _number(key) or 0, key))
        index = {key: position for position, key in enumerate(keys)}
        codes = {spelling: index[label_key(spelling)] for spelling in spellings}
        coded = cells.replace_strict(codes, default=-1, return_dtype=pl.Int64).to_numpy(writable=True)
        return coded, [shown[key] for key in keys]

    def dates(self, name: str) -> Floats:
        """Days since 1970; NaN where empty."""
        cells = self._text(name, _EMPTY + _NO_NUMBER + ("nat",))
        try:
            return parse_dates(cells).cast(pl.Date).cast(pl.Int32).cast(pl.Float64).to_numpy(writable=True)
        except BadCell as bad:
            raise self._refusal(cells, bad) from None

    def flags(self, name: str) -> Floats:
        """A column of 1 and 0, or yes and no."""
        values = self.numbers(name)
        if (other := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
            raise self.refusal(name, other, "is not 1, 0, yes or no")
        return values

    def males(self) -> Floats:
        """1 for male, 0 for female and NaN where unknown, from a column sex, male or female."""
        if not self.find("sex"):
            if self.find("female"):
                return 1 - self.flags("female")
            return self.flags("male") if self.find("male") else np.full(len(self), np.nan)
        codes, labels = self.labels("sex")
        sexes = [SEXES.get(label.lower(), label.lower()) for label in labels]
        for code, sex in enumerate(sexes):
            if sex not in ("male", "female", "other", "unknown", "u"):
                raise self.refusal("sex", codes == code, "is not male, female, M, F, other or unknown")
        return np.array([*({"male": 1.0, "female": 0.0}.get(sex, np.nan) for sex in sexes), np.nan])[codes]

    def lines(self) -> list[int]:
        return self._sheet.lines.to_list()

    def line(self, row: int) -> int:
        return int(self._sheet.lines[row])

    def refusal(self, name: str, rows: Flags, problem: str) -> LabcardsError:
        """An error about the first of `rows`."""
        header, row = self.header(name), int(rows.argmax())
        value = self._sheet.cells[header][row]
        shown = "an empty cell" if value in (None, "") else repr(str(value)[:40])
        return LabcardsError(f"{self.name}, line {self.line(row)}, column {header}: {shown} {problem}.")

    def _refusal(self, cells: pl.Series, bad: BadCell, advice: str = "") -> LabcardsError:
        rows = (cells == bad.value).fill_null(False).to_numpy()
        return self.refusal(cells.name, rows, f"{bad.problem}. {advice}" if advice else bad.problem)

    def _text(self, name: str, empty: Sequence[str]) -> pl.Series:
        cells = self._sheet.cells[self.header(name)]
        if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration):
            raise LabcardsError(f"Column {cells.name} holds {cells.dtype}, not numbers, dates or text.")
        if cells.dtype != pl.String:
            cells = cells.cast(pl.String)
        values = cells.unique()
        blanks = values.filter(values.str.strip_chars().str.to_lowercase().is_in(empty))
        return cells.replace(blanks.to_list(), [None] * blanks.len()).str.strip_chars()

    def _decimal_mark(self, values: pl.Series) -> str | None:
        """For a column that does not show it by itself."""
        if len(self._marks) == 1:
            return next(iter(self._marks))
        return "." if self._sheet.decimal_point and not values.str.contains(",").any() else None

    @cached_property
    def _marks(self) -> set[str]:
        shown: set[str] = set()
        for cells in self._sheet.cells.head(1000).select(pl.col(pl.String)):
            if len(marks := decimal_marks(cells.filter(cells.str.contains(r"\d")))) == 1:
                shown |= marks
        return shown


def label_key(label: str) -> str:
    """What two spellings of one label have in common: Yes and yes, 1 and 1.0."""
    return label.strip().casefold() if (number := _number(label)) is None else f"{number:.15g}"


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return None
