"""Observations and questionnaire answers, to results and findings."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from math import inf
from typing import Literal

import msgspec
from msgspec.structs import replace

from fhir_mappings.cache import Cache
from fhir_mappings.facts import MODIFIED, Fact, Rejection, Stage, encounter_id, flaw, patient_id, quoted
from fhir_mappings.meanings import Meaning, meaning_of
from fhir_mappings.names import LEAST
from fhir_mappings.narrow import Json, decode_observation
from fhir_mappings.reference_ranges import normal_ranges
from fhir_mappings.resources import Coding, Concept, Quantity, Resource, Timing, Valued
from fhir_mappings.shipped import OURS
from fhir_mappings.specimens import check_description, check_specimen, check_unseen
from fhir_mappings.terminology import Key, Terminology
from fhir_mappings.times import DAYS, PARSED, Moment, moment
from fhir_mappings.values import NO_VALUE, as_presence, as_quantity, as_text
from models.core.chart import DAY, Finding, Normal, Reason, Result, SetAside
from models.core.phrases import in_sentence
from models.core.reference import BELIEVABLE
from models.core.units import Conversion
from models.core.vocabulary import ANALYTES, ORDERED

MAX_UNMAPPED = 5_000

Since = Mapping[str, float]  # for some analytes, the time before which no result is wanted
ALL_TIME: Since = {}

_STAGES = {
    "registered": Stage.PENDING,
    "preliminary": Stage.PRELIMINARY,
    "in-progress": Stage.PRELIMINARY,
    "final": Stage.FINAL,
    "completed": Stage.FINAL,
    "amended": Stage.CORRECTED,
    "corrected": Stage.CORRECTED,
    "appended": Stage.CORRECTED,
    "cancelled": Stage.WITHDRAWN,
    "stopped": Stage.WITHDRAWN,
    "entered-in-error": Stage.WITHDRAWN,
}
_USABLE = {status: stage for status, stage in _STAGES.items() if Stage.PENDING < stage < Stage.WITHDRAWN}
_UNREVISED = {status: stage for status, stage in _USABLE.items() if stage < Stage.CORRECTED}
_ODD = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_decode_concept = msgspec.json.Decoder(Concept).decode
_NUMBER_LOST = Rejection(Reason.WITHHELD, "it has a quantity with no number in it")
_DIPSTICK = re.compile(r"neg|pos|trace|small|moderate|large|none|rare|few|many|normal|\d?\+", re.IGNORECASE)
_CORRECTED = Stage.CORRECTED
_COMPARATORS: dict[str, Literal["", "<", ">"]] = {
    "": "",
    "=": "",
    "<": "<",
    "<=": "<",
    "≤": "<",
    ">": ">",
    ">=": ">",
    "≥": ">",
}


class ObservationReader:
    def __init__(self, terminology: Terminology) -> None:
        self.terminology = terminology
        self.unmapped_codes: Counter[Key] = Counter()
        self.unknown_units: Counter[Key] = Counter()
        self._meanings = Cache[Concept, Meaning](lambda concept: meaning_of(concept, terminology))
        self._is_not_blood = Cache[tuple[str, str], bool](
            lambda it: bool(check_description(it[0], Concept(text=it[1])))
        )
        self._by_json = Cache[bytes, Meaning | None](self._plain_meaning)

    def read_many(
        self, texts: Iterable[Json], server: str | None, since: Since, met: set[str] | None
    ) -> tuple[list[Fact], list[int]]:
        """What `read` would give for the ordinary results, and the places of all that is left for it.

        This is the hot path of hooks and files. It decides nothing that `read` has not decided before.
        """
        facts, others = [], []
        meanings, parsed, reference, patient = self._by_json, PARSED.get, "", ""
        for at, text in enumerate(texts):
            try:
                it = decode_observation(text)
            except _ODD:
                others.append(at)
                continue
            meaning, stage, quantity = meanings[bytes(it.code)], _UNREVISED.get(it.status), it.valueQuantity
            if meaning is None or stage is None or it.component or it.contained:
                others.append(at)
                continue
            if not (name := meaning.name):
                if meaning.unmapped and quantity is not None:
                    _count(self.unmapped_codes, meaning.unmapped)
                continue
            subject, earliest = it.subject, since.get(name, -inf)
            may_skip = met is None or (subject is not None and subject.reference in met)
            # By its day alone, which is quicker to read, and with room for any time zone.
            if (
                may_skip
                and (day := DAYS[it.effectiveDateTime[:10]])
                and not day.span
                and day.time + 2 * DAY < earliest
            ):
                continue
            when = parsed(it.effectiveDateTime) or moment(it.effectiveDateTime)
            if when is None or when.span:
                others.append(at)
                continue
            if may_skip and when.time < earliest:
                continue
            if (
                quantity is None
                or (value := quantity.value) is None
                or (conversion := meaning.conversions.get((quantity.code, quantity.unit))) is None
                or subject is None
                or not (subject.reference and it.id)
                or quantity.comparator
                or it.modifierExtension
                or it.focus
                or (it.specimen and it.specimen.display and self._is_not_blood[name, it.specimen.display])
            ):
                others.append(at)
                continue
            reported = ""
            if conversion.label:
                value, reported = conversion.seen.get(value) or conversion.apply(value)
            if not meaning.low <= value <= meaning.high:
                others.append(at)
                continue
            if subject.reference != reference:
                patient = patient_id(reference := subject.reference, server)
                if met is not None:
                    met.add(reference)
            source, updated = "Observation/" + it.id, it.meta.lastUpdated if it.meta else ""
            has_range = it.referenceRange and name in BELIEVABLE
            normal = self._normal(meaning, bytes(it.referenceRange), conversion) if has_range else ()
            result = Result(when.time, when.date, value, source, "", reported, "", normal)
            facts.append(Fact(patient, source, updated, stage, name, result, when.zoned, meaning.fallback))
        return facts, others

    def _plain_meaning(self, code: bytes) -> Meaning | None:
        """None unless it is surely a measurement, or surely nothing that a model needs."""
        try:
            meaning = self._meanings[_decode_concept(code)]
        except _ODD:
            return None
        is_plain = (meaning.measured and not meaning.rejection) if meaning.name else not meaning.by_name
        return meaning if is_plain else None

    def read(self, resource: Resource, part: Valued, patient: str, since: Since = ALL_TIME) -> list[Fact]:
        """The facts in one value: an Observation's own, a component's or an answer's."""
        concept = part.code
        if concept is None:
            return []
        meaning = self._meanings[concept]
        if not meaning.name:
            if meaning.unmapped and part.valueQuantity is not None:
                _count(self.unmapped_codes, meaning.unmapped)
            if not meaning.by_name or (named := self._by_unit(meaning.by_name, part)) is None:
                return []
            meaning = replace(named, rejection=named.rejection or check_unseen(named.name, concept, resource))
        when = PARSED.get(resource.effectiveDateTime) or moment(time_text(resource))
        if since and when and meaning.name in since and when.time + when.span < since[meaning.name]:
            return []
        stage = _USABLE.get(resource.status)
        if stage is None or resource.malformed or resource.modifierExtension or part.modifierExtension:
            return _without_result(resource, patient, meaning, when, _status_rejection(resource, part))
        if rejection := (resource.specimen and check_specimen(meaning.name, resource)) or meaning.rejection:
            return _without_result(resource, patient, meaning, when, rejection)
        if resource.focus and (rejection := _about_another(resource)):
            return _without_result(resource, patient, meaning, when, rejection)
        if when is None or when.span:
            return _without_result(resource, patient, meaning, when, _time_rejection(part))
        if not meaning.measured:
            return _without_result(resource, patient, meaning, when, as_presence(part))

        quantity = part.valueQuantity
        if quantity is None or quantity.value is None:
            written = as_quantity(part)
            if written is NO_VALUE and quantity is not None and part.dataAbsentReason is None:
                written = _NUMBER_LOST
            if isinstance(written, Rejection):
                return _without_result(resource, patient, meaning, when, written)
            quantity = written
        value = quantity.value or 0.0
        conversion = meaning.conversions.get((quantity.code, quantity.unit))
        if conversion is None:
            found = self._conversion(meaning, quantity, value)
            if isinstance(found, Rejection):
                return _without_result(resource, patient, meaning, when, found)
            conversion = found
        reported = ""
        if conversion.label:
            value, reported = conversion.seen.get(value) or conversion.apply(value)
        comparator = _COMPARATORS.get(quantity.comparator) if quantity.comparator else ""
        if comparator is None or not meaning.low <= value <= meaning.high:
            rejection = _value_rejection(meaning.name, quantity.comparator, value, reported)
            return _without_result(resource, patient, meaning, when, rejection)

        source = f"{resource.resourceType}/{resource.id}"
        has_range = part.referenceRange and meaning.name in BELIEVABLE
        normal = self._normal(meaning, bytes(part.referenceRange), conversion) if has_range else ()
        result = Result(when.time, when.date, value, source, comparator, reported, "", normal)
        updated = "" if resource.meta is None else resource.meta.lastUpdated
        fact = Fact(patient, source, updated, stage, meaning.name, result, when.zoned, meaning.fallback)
        if stage is _CORRECTED:
            fact.issued = resource.issued
        return [fact]

    def _normal(self, meaning: Meaning, raw: bytes, conversion: Conversion) -> tuple[Normal, ...]:
        if (found := meaning.ranges.get((raw, conversion.factor))) is None:
            found = normal_ranges(raw, meaning.name, conversion, self.terminology.units)
            if len(meaning.ranges) < 32 and len(raw) < 4_000:
                meaning.ranges[raw, conversion.factor] = found
        return found

    def _by_unit(self, named: tuple[Meaning, ...], part: Valued) -> Meaning | None:
        """Of what a name may mean, the one that the unit fits. It is rejected where any doubt is left."""
        units, meaning = self.terminology.units, named[0]
        sent = (
            part.valueQuantity
            if part.valueQuantity and part.valueQuantity.value is not None
            else as_quantity(part)
        )
        if isinstance(sent, Rejection):
            return None if meaning.rejection or _DIPSTICK.match(as_text(part)) else meaning
        unit = sent.code or sent.unit
        for meaning in named:
            found = units.conversion(meaning.name, sent.code, sent.unit if unit else "1")
            if not isinstance(found, Rejection) and (unit or not ANALYTES[meaning.name].unit):
                if (
                    found.apply(sent.value or 0)[0] >= LEAST.get(meaning.name, 0)
                    or "total" in meaning.concept.words().lower()
                ):
                    return meaning
                break
        else:
            if (
                meaning.rejection or units.is_known(sent.code) or units.is_known(sent.unit)
            ):  # another test's unit
                return None
        doubt = f"it has no known code, and by its name and unit may not be {in_sentence(meaning.name)}"
        return replace(meaning, rejection=Rejection(Reason.UNSURE_NAME, doubt))

    def _conversion(self, meaning: Meaning, quantity: Quantity, value: float) -> Conversion | Rejection:
        units = self.terminology.units
        code, text = quantity.code.strip(), quantity.unit.strip()
        if not (code or text or meaning.unit) and ANALYTES[meaning.name].unit:
            return units.implied(meaning.name, value)
        found = units.conversion(meaning.name, code, text if code or text else meaning.unit or "1")
        if isinstance(found, Rejection):
            if found.reason is Reason.UNKNOWN_UNIT:
                _count(self.unknown_units, (meaning.name, code or text))
        elif len(meaning.conversions) < 16 and len(quantity.code) + len(quantity.unit) < 100:
            meaning.conversions[quantity.code, quantity.unit] = found
        return found


def _without_result(
    resource: Resource, patient: str, meaning: Meaning, when: Moment | None, outcome: bool | Rejection
) -> list[Fact]:
    """A finding that is present or absent, or a set-aside."""
    stage = _STAGES.get(resource.status, Stage.FINAL)
    facts = [Fact.about(resource, patient, stage, name) for name in (meaning.name, *meaning.also)]
    # A bare month or year is put at its end, so that a model sees that it may be recent.
    time, date = (when.time + when.span, when.date) if when else (None, "")
    for fact in facts:
        fact.zoned, fact.fallback = when is None or when.zoned, meaning.fallback
        if isinstance(outcome, Rejection):
            fact.aside = SetAside(fact.name, fact.source, outcome.reason, outcome.detail, time, date)
        else:
            fact.finding = Finding(time, date, outcome, fact.source, encounter=encounter_id(resource))
    order = meaning.measured and (ANALYTES[meaning.name].ordered_as or meaning.name)
    if (
        stage is Stage.PENDING and outcome is NO_VALUE and when and order in ORDERED
    ):  # it is in the laboratory
        facts.append(placed := Fact.about(resource, patient, stage, ORDERED[order]))
        placed.finding, placed.zoned = Finding(time, date, True, placed.source), when.zoned
    return facts


def _about_another(resource: Resource) -> Rejection | None:
    """An Observation's focus may be a fetus, a donor or a unit of blood."""
    others = [
        it.reference
        for it in resource.focus
        if not resource.subject or it.reference != resource.subject.reference
    ]
    if any(re.search(r"\b(Patient|RelatedPerson|BiologicallyDerivedProduct)/", it) for it in others):
        return Rejection(Reason.OTHER_PATIENT, "its focus is someone else")
    if all(re.search(r"\b(Condition|Procedure|Encounter|ServiceRequest)/", it) for it in others):
        return None
    return Rejection(Reason.NO_SUBJECT, "its focus may not be the patient")


def _count(counter: Counter[Key], key: Key) -> None:
    if key in counter or (
        len(counter) < MAX_UNMAPPED and len(text := "".join(key)) < 300 and text.isprintable()
    ):
        counter[key] += 1


def _value_rejection(analyte: str, comparator: str, value: float, reported: str) -> Rejection:
    if comparator not in _COMPARATORS:
        return Rejection(Reason.NOT_A_NUMBER, f"comparator {quoted(comparator)} is not known")
    shown = reported or f"{value:.12g} {ANALYTES[analyte].unit}".rstrip()
    return Rejection(Reason.IMPLAUSIBLE, f"{comparator}{shown} is not a plausible value")


def time_text(resource: Resource) -> str:
    timing = resource.effectiveTiming or Timing()
    period = resource.effectivePeriod or (timing.repeat or timing).boundsPeriod
    during = max(timing.event, default=(period.start or period.end) if period else "")
    return (
        resource.effectiveDateTime
        or resource.effectiveInstant
        or during
        or resource.issued
        or resource.authored
    )


def _time_rejection(part: Valued) -> Rejection:
    if as_quantity(part) is NO_VALUE:
        return NO_VALUE
    return Rejection(Reason.NO_TIME, "it does not say on which day it was taken")


def _status_rejection(resource: Resource, part: Valued) -> Rejection:
    stage = _STAGES.get(resource.status)
    if stage is Stage.WITHDRAWN:
        return Rejection(Reason.WITHDRAWN, f"its status is {resource.status}")
    if rejection := flaw(resource):
        return rejection
    if part.modifierExtension:
        return MODIFIED
    if as_quantity(part) is NO_VALUE:
        return NO_VALUE
    detail = f"its status is {quoted(resource.status)}" if resource.status else "it has no status"
    return Rejection(Reason.UNKNOWN_STATUS, detail)


def answers(response: Resource) -> Iterator[Valued]:
    """Each answer, at any depth, as if it were a component."""
    pending = [(item, item.modifierExtension) for item in response.item]
    while pending:
        item, modifiers = pending.pop()
        named = item.definition.removeprefix(f"{OURS}#") if item.definition.startswith(OURS) else item.linkId
        code = Concept((*item.code, Coding(OURS, named)), item.linkId)
        for answer in item.answer:
            yield Valued(
                code,
                answer.valueQuantity,
                answer.valueString,
                answer.valueDecimal if answer.valueInteger is None else answer.valueInteger,
                answer.valueBoolean,
                Concept((answer.valueCoding,)) if answer.valueCoding else None,
                modifierExtension=modifiers + answer.modifierExtension,
            )
        below = (*item.item, *(inner for answer in item.answer for inner in answer.item))
        pending += [(inner, modifiers or inner.modifierExtension) for inner in below]
