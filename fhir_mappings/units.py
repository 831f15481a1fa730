"""The unit of a result, with a site's own spellings, and of one that was sent with none."""

import math
from collections import defaultdict

from fhir_mappings.facts import Rejection, quoted
from fhir_mappings.shipped import rows
from models.core.chart import Reason
from models.core.units import CHEMISTRY as CHEMISTRY
from models.core.units import UNITS as UNITS
from models.core.units import Conversion as Conversion
from models.core.units import conversions, spelling, spellings


class Units:
    def __init__(self) -> None:
        self._known = {text for unit in UNITS for text in spellings(unit)} - {"1"}
        self._local: dict[tuple[str, str], Conversion] = {}
        self._unitless: dict[str, list[tuple[float, float, Conversion]]] = defaultdict(list)
        for row in rows("unitless"):
            conversion = conversions(row["name"])[spelling(row["unit"])]
            self._unitless[row["name"]].append((float(row["from"]), float(row["to"]), conversion))

    def named(self, analyte: str, unit: str) -> Conversion | None:
        if len(unit) > 100:
            return None
        return self._local.get((analyte, spelling(unit))) or conversions(analyte).get(spelling(unit))

    def is_known(self, unit: str) -> bool:
        return spelling(unit[:100]) in self._known

    def add(self, analyte: str, unit: str, conversion: Conversion) -> None:
        self._local[analyte, spelling(unit)] = conversion

    def conversion(self, analyte: str, code: str, text: str) -> Conversion | Rejection:
        """From a Quantity's coded unit and its text. Either will do, but they may not disagree."""
        by_code, by_text = self.named(analyte, code), self.named(analyte, text)
        found = by_code or by_text
        if found is None:
            return Rejection(Reason.UNKNOWN_UNIT, f"unit {quoted(code or text)} is not known for this test")
        if by_code and by_text:
            agree = math.isclose(by_code.factor, by_text.factor)
        else:
            agree = not self.is_known(text if by_code else code)
        if agree:
            return found
        return Rejection(Reason.CONFLICTING, f"its unit is coded {quoted(code)} but written {quoted(text)}")

    def implied(self, analyte: str, value: float) -> Conversion | Rejection:
        """The unit of a bare number, where it can mean only one thing."""
        for low, high, conversion in self._unitless[analyte]:
            if low <= value <= high:
                return conversion
        return Rejection(Reason.NO_UNIT, f"{value:.12g} has no unit, and could be in more than one")
