"""A form's fields, derived from a model's inputs, and what was typed into them."""

from collections.abc import Mapping
from functools import cache
from typing import Literal

from msgspec import Struct

from fhir_mappings.facts import Rejection
from fhir_mappings.resources import Valued
from fhir_mappings.terminology import sources
from fhir_mappings.units import Units
from fhir_mappings.values import as_quantity
from models.core.chart import Chart, Result
from models.core.units import CHEMISTRY, UNITS, Conversion
from models.core.vocabulary import ANALYTES, label

System = Literal["us", "si"]
Comparator = Literal["", "<", ">"]

_ANSWERS = {"yes": 1.0, "no": 0.0}
_COMPARATORS: dict[str, Comparator] = dict.fromkeys(("<", "<=", "≤"), "<")
_COMPARATORS |= dict.fromkeys((">", ">=", "≥"), ">")
_MEANINGS = {"fever": "In the last 24 hours", "illness_day": "Fever onset is day 1"}
# Ascites as the International Club of Ascites grades it, and encephalopathy by West Haven.
_GRADES = {
    "ascites_grade": ("None", "Only on ultrasound", "Moderate distension", "Large or tense"),
    "encephalopathy_grade": ("None", "Inattentive", "Disoriented, asterixis", "Stupor, rousable", "Coma"),
}
# Assumed, in the chart's unit: past these, a value is more often one that was typed beside the wrong unit.
_LIKELY = {
    "calcium_total": (5.5, 20),
    "calcium_corrected": (5.5, 20),
    "albumin": (1, 6.5),
    "phosphate": (1, 12),
    "urea": (6, 400),
    "urea_nitrogen": (3, 200),
    "creatinine": (0.2, 20),
    "bilirubin_total": (0.15, 45),
    "haemoglobin": (2.7, 22),
    "crp": (0, 45),
}
_LEAST_CHILDS_CREATININE = 0.1
_PROTEIN_FROM = 10_000  # g/mol: SI laboratories weigh proteins, and count smaller molecules in moles


@cache
def _units() -> Units:
    return Units()


def _conversion(analyte: str, unit: str) -> Conversion:
    """A copy, since the shared one remembers the values that it converts."""
    found = _units().named(analyte, unit)
    return Conversion(found.factor, found.offset, found.label) if found else Conversion(1.0, 0.0, "")


@cache
def usual_unit(analyte: str, system: System) -> str:
    """In SI, the largest unit a litre in which the last digit that we show is still 0.01 or more."""
    ours = ANALYTES[analyte]
    if system == "us":
        return "°F" if ours.unit == "°C" else ours.unit
    small = 0 < CHEMISTRY[analyte].molar_mass < _PROTEIN_FROM
    kind = next(unit.kind for unit in UNITS if unit.label == ours.unit and unit.ucum)
    if kind not in ("mass/volume", "count/volume"):
        return ours.unit
    kind = "moles/volume" if small else kind
    factors = {
        unit.label: conversion.factor
        for unit in UNITS
        if unit.kind == kind
        and unit.label.endswith("/L")
        and (conversion := _units().named(analyte, unit.ucum))
        and 10.0**-ours.digits / conversion.factor > 0.0099
    }
    return max(factors, key=factors.__getitem__, default=ours.unit)


def is_bedside(name: str) -> bool:
    """Whether a clinician sees it for themselves. Results, diagnoses and treatments belong in the EHR."""
    if name in ANALYTES:
        return ANALYTES[name].panel == "examination"
    main, others = sources(name)
    return main == "Observation" or "QuestionnaireResponse" in others


class Typed(Struct, frozen=True):
    """A value in the chart's unit; for a finding, 0 or 1."""

    value: float
    comparator: Comparator = ""
    reported: str = ""

    def result(self, time: float, date: str, source: str) -> Result:
        return Result(time, date, self.value, source, self.comparator, self.reported)


class Field(Struct):
    name: str  # of the analyte or finding
    key: str  # in the form
    text: str = ""
    unit: str = ""
    hint: str = ""
    was: str = ""  # what the field held when the page was drawn from the record
    error: str = ""
    doubt: str = ""  # a question about a value that is scored all the same
    group: str = ""  # where several fields have one label
    required: bool = False

    @classmethod
    def of(cls, name: str, system: System, key: str = "", group: str = "") -> "Field":
        unit = usual_unit(name, system) if name in ANALYTES else ""
        return cls(name, key or name, unit=unit, group=group)

    @property
    def label(self) -> str:
        return label(self.name).partition(" (")[0]

    @property
    def title(self) -> str:
        return f"{self.label}, {self.group.lower()}" if self.group else self.label

    @property
    def grades(self) -> tuple[str, ...]:
        return _GRADES.get(self.name, ())

    @property
    def notes(self) -> list[str]:
        meaning = _MEANINGS.get(self.name) or label(self.name).partition(" (")[2].removesuffix(")")
        return [note for note in ("" if self.grades else meaning, self.hint) if note]

    @property
    def is_finding(self) -> bool:
        return self.name not in ANALYTES

    @property
    def touched(self) -> bool:
        return self.text != self.was

    @property
    def units(self) -> list[str]:
        return list(dict.fromkeys((usual_unit(self.name, "us"), usual_unit(self.name, "si"))))

    def read(self, form: Mapping[str, str], age: float | None = None) -> Typed | None:
        """Take this field's part of a form. None if it is empty, or if it is wrong and `error` says why."""
        self.text = form.get(self.key, self.text)
        if self.is_finding:
            if self.text and self.text not in _ANSWERS:
                self.error = "Choose yes or no."
            return Typed(_ANSWERS[self.text]) if self.text in _ANSWERS else None
        unit = form.get(f"{self.key}.unit", self.unit)
        if unit in self.units:
            self.unit = unit
        elif self.text:
            self.error = f"Choose a unit: {' or '.join(self.units) or 'none'}."
        return self._number(age) if self.text and not self.error else None

    def _number(self, age: float | None) -> Typed | None:
        analyte, conversion = ANALYTES[self.name], _conversion(self.name, self.unit)
        if isinstance(number := read_number(self.text), str):
            self.error = number
            return None
        value, reported = conversion.apply(number.value)
        if not analyte.low <= value <= analyte.high:
            low, high = (
                limit / conversion.factor - conversion.offset for limit in (analyte.low, analyte.high)
            )
            self.error = f"Enter {_limit(low)} to {_limit(high)} {self.unit}".rstrip() + "."
            self.error += self._other_unit(number.value, age)
        elif is_bedside(self.name) and number.comparator:
            self.error = "Enter an exact number."
        elif not (analyte.unit or analyte.digits or value.is_integer()):
            self.error = "Enter a whole number."
        else:
            if not self._is_likely(value, age) and number.comparator != "<":
                self.doubt = f"{self.text} {self.unit} is unlikely.{self._other_unit(number.value, age)}"
            return Typed(value, number.comparator, reported if conversion.label else "")
        return None

    def _is_likely(self, value: float, age: float | None) -> bool:
        low, high = _LIKELY.get(self.name) or (ANALYTES[self.name].low, ANALYTES[self.name].high)
        if self.name == "creatinine" and age is not None and age < 18:
            low = _LEAST_CHILDS_CREATININE
        return low <= value <= high

    def _other_unit(self, number: float, age: float | None) -> str:
        fits = (it for it in self.units if self._is_likely(_conversion(self.name, it).apply(number)[0], age))
        return next((f" Did you mean {unit}?" for unit in fits), "")


def _limit(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def read_number(text: str) -> Typed | str:
    """A number as a laboratory might write it, or what to do instead."""
    quantity = as_quantity(Valued(valueString=text))
    if isinstance(quantity, Rejection) or quantity.value is None or quantity.unit or {"-", "–"} & set(text):
        if "," in text:
            return "Enter a number with no thousands mark, and a point for decimals."
        return "Enter a number, such as 4.2."
    return Typed(quantity.value, _COMPARATORS.get(quantity.comparator, ""))


def system_of(chart: Chart) -> System:
    """SI where the laboratory reported moles of something that the chart holds by weight."""
    return (
        "si" if any("mol/L" in series[-1].reported for series in chart.results.values() if series) else "us"
    )
