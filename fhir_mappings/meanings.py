"""What an Observation's codes, taken together, stand for."""

from msgspec import Struct

from fhir_mappings.facts import Rejection, quoted
from fhir_mappings.names import analytes_named
from fhir_mappings.resources import Concept
from fhir_mappings.shipped import LOINC, standard_system
from fhir_mappings.specimens import check_description
from fhir_mappings.terminology import Key, Terminology
from models.core.chart import Normal, Reason
from models.core.units import Conversion
from models.core.vocabulary import ANALYTES, FINDINGS, label

# Laboratories put both codes of such a pair on one result. It is read as the first.
_TWINS = (
    ("bicarbonate", "total_co2"),
    ("neutrophils_pct", "segmented_pct"),
    ("neutrophils_abs", "segmented_abs"),
)


class Meaning(Struct, gc=False):
    concept: Concept
    name: str = ""  # "" where no model needs it
    also: tuple[str, ...] = ()  # further findings
    measured: bool = False
    low: float = 0.0
    high: float = 0.0
    fallback: bool = False
    unit: str = ""  # a site's, for values sent without one
    rejection: Rejection | None = None
    unmapped: Key | None = None
    by_name: "tuple[Meaning, ...]" = ()  # what its words may mean, where no code is known
    conversions: dict[tuple[str, str], Conversion] = {}  # by the unit's code and text, as they are met
    ranges: dict[tuple[bytes, float], tuple[Normal, ...]] = {}  # by their JSON and the result's unit


def meaning_of(concept: Concept, terminology: Terminology) -> Meaning:
    codes = terminology.meanings(concept)
    look_alike = None if any(code.local for code in codes) else terminology.look_alike(concept)
    analytes = tuple(sorted({code.name for code in codes if code.name in ANALYTES}))
    if not analytes:
        if findings := sorted({code.name for code in codes if code.name in FINDINGS}):
            return Meaning(concept, findings[0], tuple(findings[1:]))
        if codes or look_alike:
            return Meaning(concept)
        return Meaning(concept, unmapped=main_code(concept), by_name=_by_name(concept))
    name = analytes[0]
    own = [code for code in codes if code.name == name]
    meaning = Meaning(concept, name, (), True, ANALYTES[name].low, ANALYTES[name].high)
    meaning.fallback, meaning.unit = all(code.fallback for code in own), max(code.unit for code in own)
    if len(analytes) > 1 and analytes not in _TWINS:
        meaning.rejection = Rejection(
            Reason.CONFLICTING, f"it is coded as {' and '.join(map(label, analytes))}"
        )
    elif look_alike and look_alike["resembles"] == name:
        meaning.rejection = Rejection(Reason.CONFLICTING, f"it is also coded as {look_alike['display']}")
    elif not own[0].local:
        meaning.rejection = check_description(name, Concept(text=concept.words()))
    return meaning


def _by_name(concept: Concept) -> tuple[Meaning, ...]:
    names, is_exact = analytes_named(concept)
    doubt = Rejection(
        Reason.UNSURE_NAME, f"it has no known code, and {quoted(concept.words())} may be another test"
    )
    return tuple(
        Meaning(
            concept,
            name,
            (),
            True,
            ANALYTES[name].low,
            ANALYTES[name].high,
            True,
            rejection=None if is_exact else doubt,
        )
        for name in names
        if not check_description(name, Concept(text=concept.words()))
    )


def main_code(concept: Concept) -> Key | None:
    """The code to report of a concept that we do not know: its LOINC code, or else its first."""
    codings = [coding for coding in concept.coding if coding.system and coding.code]
    best = min(codings, key=lambda coding: standard_system(coding.system) != LOINC, default=None)
    return None if best is None else (best.system, best.code)
