"""The unit and the plausible range of each threshold, from the `measures.toml` beside a model.

A site writes "2.55 mmol/L", or a bare number in the chart's unit. A definition holds only the latter.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from models.core.errors import LabcardsError
from models.core.units import Conversion, conversion_of, conversions
from models.core.vocabulary import ANALYTES, did_you_mean

_DAYS = {"hours": 1 / 24, "days": 1, "weeks": 7, "months": 365.25 / 12, "years": 365.25}
_LONGEST_DAYS = 36_525
_WRITTEN = re.compile(r"\s*(-?\d+(?:\.\d+|,\d\d?(?!\d))?)(?:\s*[×x](?=\s*10))?\s*([^\d.,].*|10\D.*)?")
BY_NAME = "by name"  # a table with a key for each analyte


class Measure(NamedTuple):
    of: str  # an analyte, a unit of time, or any other unit, which is then the only one
    low: float
    high: float

    @classmethod
    def possible(cls, analyte: str) -> "Measure":
        return cls(analyte, ANALYTES[analyte].low, ANALYTES[analyte].high)

    @property
    def unit(self) -> str:
        return ANALYTES[self.of].unit if self.of in ANALYTES else self.of

    def read(self, given: float | str, place: str) -> float:
        """The value in our unit."""
        written = _WRITTEN.fullmatch(given[:100]) if isinstance(given, str) else None
        if isinstance(given, str) and not written:
            raise LabcardsError(f"{place}: {given!r} is not a number followed by its unit.")
        number = float(written[1].replace(",", ".") if written else given)
        unit = (written[2] or "").strip() if written else ""
        if (conversion := self._conversion(unit or self.unit)) is None:
            known = ", ".join(it.label or self.unit for it in self._conversions())
            raise LabcardsError(f"{place}: {unit!r} is not a unit of it. Use {known or 'a bare number'}.")
        value = conversion.apply(number)[0] if conversion.label else number
        if self.low <= value <= self.high:
            return value if isinstance(given, str) else given
        fits = [it for it in self._conversions() if self.low <= it.apply(number)[0] <= self.high]
        fits = fits[:2] if self.of in ANALYTES else []
        meant = " or ".join(f'"{number:g} {it.label or self.unit}"' for it in fits)
        raise LabcardsError(
            f"{place}: {f'{number:g} {unit or self.unit}'.strip()} is outside the plausible "
            f"{f'{self.low:g} to {self.high:g} {self.unit}'.strip()}."
            + f" Did you mean {meant}?"
            * bool(meant)
        )

    def _conversion(self, unit: str) -> Conversion | None:
        if self.of in ANALYTES:
            return conversion_of(self.of, unit)
        if self.of not in _DAYS:
            return Conversion(1, 0, "") if unit == self.of else None
        name = next((it for it in _DAYS if unit.lower() in (it, it[:-1], it[0] * (it != "months"))), None)
        return Conversion(_DAYS[name] / _DAYS[self.of], 0, name * (name != self.of)) if name else None

    def _conversions(self) -> list[Conversion]:
        """One for each size of unit, ours first. No laboratory's threshold is in equivalents by mistake."""
        if self.of in ANALYTES:
            known = [it for it in conversions(self.of).values() if it.label != "mEq/L"]
        else:
            known = [it for unit in _DAYS if (it := self._conversion(unit))]
        sizes: dict[float, Conversion] = {}
        for it in sorted(known, key=lambda it: bool(it.label)):
            sizes.setdefault(it.factor, it)
        return [it for it in sizes.values() if it.label or self.unit]


@cache
def measures_of(kind: str) -> Mapping[str, Any]:
    file = files(f"models.{kind}").joinpath("measures.toml")
    return tomllib.loads(file.read_text("utf-8")) if file.is_file() else {}


def measure_at(measures: Mapping[str, Any], path: tuple[str, ...]) -> Measure | None:
    """None for a weight, a count or the like. A name that ends in a unit of time needs no row."""
    found: Any = measures
    for key in path:
        if found == BY_NAME:
            if key not in ANALYTES:
                raise LabcardsError(f"{path[0]}: {key!r} is not an analyte.{did_you_mean(key, ANALYTES)}")
            return Measure.possible(key)
        if isinstance(found, Mapping):
            found = found.get(key)
    if isinstance(found, list):
        return Measure(*found)
    unit = path[-1].rpartition("_")[2]
    return Measure(unit, 0, _LONGEST_DAYS / _DAYS[unit]) if unit in _DAYS and path[0] != "rules" else None


def in_our_units(value: Any, measures: Mapping[str, Any], path: tuple[str, ...]) -> Any:
    """A parameter's value, checked. Whatever has no measure is left for the model to check."""
    if isinstance(value, dict):
        return {key: in_our_units(item, measures, (*path, key)) for key, item in value.items()}
    measure = measure_at(measures, path)
    if isinstance(value, list | tuple):
        items = [in_our_units(item, measures, path) for item in value]
        is_range = measure and len(items) == 2 and path[-1] not in ("female", "male")
        if is_range and all(isinstance(it, int | float) for it in items) and items[0] > items[1]:
            raise LabcardsError(f"{'.'.join(path)}: give the lower value first.")
        return items
    if measure and isinstance(value, int | float | str) and not isinstance(value, bool):
        ours = measure.read(value, ".".join(path))
        return int(ours) if isinstance(value, str) and ours == int(ours) else ours
    return value


def units_in(value: Any, measures: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """The key and the unit of each threshold in a parameter."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from units_in(item, measures, (*path, key))
    elif (measure := measure_at(measures, path)) and measure.unit:
        yield " ".join(path[1:]), measure.unit
