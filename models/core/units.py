"""Units as people write them, to the unit in which a chart holds each analyte."""

import re
import unicodedata
from functools import cache, lru_cache

from msgspec import Struct, convert
from msgspec.structs import replace

from models.core.vocabulary import ANALYTES, LABELS, UNMAPPED, Analyte, table_rows, with_unit


class Unit(Struct, frozen=True):
    """A value in this unit is `(value + offset) * scale` in the base unit of its kind."""

    label: str
    ucum: str
    kind: str
    scale: float
    offset: float = 0.0
    only: str = ""  # the analytes for which this spelling means this
    spellings: str = ""


class Chemistry(Struct, frozen=True):
    name: str
    molar_mass: float = 0.0
    valence: int = 0
    worse: str = ""  # of two values at one instant, the one to keep: "higher", "lower" or neither
    specimen: str = "blood"
    same_within: float = 0.02  # values this close are one result in two units, or from two analysers


class Conversion(Struct, frozen=True, gc=False):
    factor: float
    offset: float
    label: str  # "" for the analyte's own unit
    seen: dict[float, tuple[float, str]] = {}  # what `apply` gave, for the first few hundred values

    def apply(self, value: float) -> tuple[float, str]:
        """The value in the analyte's unit, and as it was reported."""
        # Rounded, so that 104 mg/L is 10.4 mg/dL and not a hair above that cut-off.
        both = round((value + self.offset) * self.factor, 8), f"{value:.7g} {self.label}"
        if len(self.seen) < 512:
            self.seen[value] = both
        return both

    def back(self, value: float) -> float:
        """From the analyte's unit to this one. Rounded, so that a value returns to what was reported."""
        return float(f"{value / self.factor - self.offset:.7g}") if self.label else value


@lru_cache(maxsize=1_024)
def spelling(unit: str) -> str:
    """Without case, spaces and the many ways to write a power of ten. The analyte tells G/L from g/L."""
    unit = re.sub("(?<=10)(?=[³⁶⁹¹])", "*", unit)
    unit = unicodedata.normalize("NFKC", unit).lower().replace("\N{GREEK SMALL LETTER MU}", "u")
    unit = re.sub(r"litres?|liters?", "liter", unit.replace(" per ", "/"))
    unit = re.sub(r"(?<=.)\{\w*\}|\{\w*\}(?=/)|[\s\[\]]", "", unit)
    unit = re.sub(r"^[x×*]?10(?:\*\*?|\^|e|\()(\d+)\)?", r"10*\1", unit)
    return re.sub(r"/(?:mm[*^]?3|cmm|cumm|mcl|microliter)$", "/ul", unit).replace("/liter", "/l")


UNITS = [convert({"label": "", "ucum": ""} | row, Unit, strict=False) for row in table_rows("units.csv")]
_BY_LABEL = {unit.label: unit for unit in UNITS if unit.ucum}
CHEMISTRY = {name: Chemistry(name) for name in ANALYTES} | {
    row["name"]: convert(row, Chemistry, strict=False) for row in table_rows("chemistry.csv")
}


def _conversion(analyte: str, unit: Unit) -> Conversion | None:
    ours = _BY_LABEL[ANALYTES[analyte].unit]
    chemistry = CHEMISTRY[analyte]
    # Each kind in grams, or grams a litre, where the chemistry allows.
    weights = {
        ("mass/volume", "moles/volume", "equivalents/volume"): (
            1.0,
            chemistry.molar_mass,
            chemistry.molar_mass / chemistry.valence if chemistry.valence else 0.0,
        ),
        ("mass", "moles"): (1.0, chemistry.molar_mass),
    }
    ratio = 1.0 if unit.kind == ours.kind else 0.0
    for kinds, grams in weights.items():
        if unit.kind != ours.kind and unit.kind in kinds and ours.kind in kinds:
            ratio = grams[kinds.index(unit.kind)] / grams[kinds.index(ours.kind)]
    if not ratio or (unit.only and analyte not in unit.only.split()):
        return None
    label = "" if unit.label == ours.label else unit.label
    return Conversion(float(f"{unit.scale * ratio / ours.scale:.12g}"), unit.offset, label)


@cache
def spellings(unit: Unit) -> set[str]:
    return {spelling(text) for text in (unit.label, unit.ucum, *unit.spellings.split("|"))} - {""}


@cache
def conversions(analyte: str) -> dict[str, Conversion]:
    """By spelling."""
    found: dict[str, Conversion] = {}
    for unit in UNITS:
        if conversion := _conversion(analyte, unit):
            found |= dict.fromkeys(spellings(unit), conversion)
    return found


def conversion_of(analyte: str, unit: str) -> Conversion | None:
    return conversions(analyte).get(spelling(unit[:100] or "1"))


def as_reported(analyte: str, value: float, reported: str) -> str:
    """A value of ours, in the unit of a result that was `reported` so."""
    unit = reported.partition(" ")[2]
    conversion = conversion_of(analyte, unit) if unit else None
    number = conversion.back(value) if conversion else value
    return with_unit(f"{float(f'{number:.3g}'):g}", unit if conversion else ANALYTES[analyte].unit)


def add_analyte(analyte: Analyte, molar_mass: float = 0, mapped: bool = True) -> None:
    """Make a site's own analyte known to this process.

    A mapping file defines it. A model that reads one stands in for that, so that a stored version
    opens whatever has become of the file.
    """
    name, written = analyte.name, analyte.unit
    if name in ANALYTES and not mapped:
        return
    general = (it for it in UNITS if it.ucum and not it.only)
    unit = _BY_LABEL.get(written) or next((it for it in general if spelling(written) in spellings(it)), None)
    if written == "G/L":
        unit = _BY_LABEL["10⁹/L"]
    if unit is None:
        UNITS.append(unit := Unit(written, written, kind=written, scale=1))
        _BY_LABEL[written] = unit
    elif unit.only and name not in unit.only.split():
        UNITS.append(replace(unit, only=name))
    ANALYTES[name], LABELS[name] = replace(analyte, unit=unit.label), analyte.label
    is_of_blood = not re.search(r"urin|stool|fa?ecal|fluid|csf|saliva|sweat", analyte.label.lower())
    CHEMISTRY[name] = Chemistry(name, molar_mass, specimen="blood" if is_of_blood else "none")
    (UNMAPPED.discard if mapped else UNMAPPED.add)(name)
    conversions.cache_clear()
