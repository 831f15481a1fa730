"""An Observation's `referenceRange`. One in any doubt is passed over, and the result is still read."""

import re
from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta

from fhir_mappings.resources import Concept, Quantity, Range
from fhir_mappings.units import Units
from models.core.chart import Normal, Sex
from models.core.reference import BELIEVABLE
from models.core.units import Conversion

_NUMBER = r"(\d+(?:[.,]\d+)?)"
_WRITTEN = re.compile(rf"(?:{_NUMBER} ?(?:[-–]|to)|<=?|≤) ?{_NUMBER} ?([^\d\s,;]\S*)?", re.ASCII)
_NORMAL = re.compile(r"(normal|reference)( (range|interval))?")
_SEXES: dict[str, Sex] = {"248152002": "female", "248153007": "male", "female": "female", "male": "male"}
_YEARS: dict[str, float] = {"a": 1, "y": 1, "yr": 1, "year": 1, "mo": 1 / 12, "month": 1 / 12}
_YEARS |= {"wk": 7 / 365.25, "week": 7 / 365.25, "d": 1 / 365.25, "day": 1 / 365.25}
_OLDEST = 200


class _Sent(Range):
    type: Concept | None = None
    appliesTo: tuple[Concept, ...] = ()
    age: Range | None = None
    text: str = ""
    modifierExtension: tuple[object, ...] = ()


class _Doubt(Exception):
    pass


_decode = msgspec.json.Decoder(Annotated[list[_Sent], Meta(max_length=50)], strict=False).decode


def normal_ranges(raw: bytes, analyte: str, of_result: Conversion, units: Units) -> tuple[Normal, ...]:
    try:
        sent = _decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return ()
    found = []
    for it in sent:
        if it.modifierExtension or (it.type and not any(map(_NORMAL.fullmatch, _said(it.type)))):
            continue
        try:
            low, high = (
                _limit(end, analyte, of_result, units, believable)
                for end, believable in zip(_ends(it), BELIEVABLE[analyte], strict=True)
            )
            if high is not None and (low or 0) >= high:
                continue
            found.append(Normal(low, high, _sex(it.appliesTo), _ages(it.age)))
        except _Doubt:
            continue
    return tuple(it for it in found if it.low is not None or it.high is not None)


def _said(concept: Concept) -> list[str]:
    """Its codes, or failing those its text."""
    return [it.code.lower() for it in concept.coding if it.code] or [concept.text.strip().lower()]


def _ends(sent: _Sent) -> Iterator[Quantity | None]:
    written = None if sent.low or sent.high else _WRITTEN.fullmatch(sent.text.strip()[:100])
    if written is None:
        yield from (sent.low, sent.high)
        return
    for number in written[1], written[2]:
        yield Quantity(float(number.replace(",", ".")), unit=written[3] or "") if number else None


def _limit(
    end: Quantity | None, analyte: str, of_result: Conversion, units: Units, believable: tuple[float, float]
) -> float | None:
    if end is None or end.value is None:
        return None
    conversion = units.conversion(analyte, end.code, end.unit) if end.code or end.unit else of_result
    if not isinstance(conversion, Conversion):
        raise _Doubt
    value = conversion.apply(end.value)[0]
    if not believable[0] <= value <= believable[1]:
        raise _Doubt
    return value


def _sex(applies_to: tuple[Concept, ...]) -> Sex | None:
    """A range for any other group, such as the pregnant, may not be this patient's."""
    sexes = {next((_SEXES[it] for it in _said(concept) if it in _SEXES), None) for concept in applies_to}
    if None in sexes or len(sexes) > 1:
        raise _Doubt
    return sexes.pop() if sexes else None


def _ages(band: Range | None) -> tuple[float, float] | None:
    """FHIR's upper end is inclusive: "to 17 years" lasts until the 18th birthday."""

    def years(end: Quantity | None, beyond: int, otherwise: float) -> float:
        if end is None or end.value is None:
            return otherwise
        if (unit := _YEARS.get((end.code or end.unit).lower().removesuffix("s"))) is None:
            raise _Doubt
        return (end.value + beyond) * unit

    return (years(band.low, 0, 0), years(band.high, 1, _OLDEST)) if band else None
