"""Patients, Conditions, Procedures, medicines, orders and Encounters, to facts."""

import re
import textwrap

from msgspec import Struct
from msgspec.structs import replace

from fhir_mappings.facts import ENDED, Fact, Person, Rejection, Stage, encounter_id, flaw, quoted
from fhir_mappings.resources import Coding, Concept, Dosage, Period, Resource
from fhir_mappings.shipped import EPIC_CLASS, ICD9, OURS, code_key, standard_system
from fhir_mappings.terminology import (
    CALCIUM_OR_D,
    KEPT_ONCE_ENDED,
    MEDICINES,
    ON_THE_SURFACE,
    PLAIN_D,
    Terminology,
    sources,
)
from fhir_mappings.times import date_in_words, moment
from models.core.chart import DAY, Finding, Reason, Result, SetAside, Sex
from models.core.text import plain
from models.core.vocabulary import FINDINGS, ORDERED

PREGNANCY_DAYS = 280

_NO_CODE = Concept()
_ANY_MEDICINE = Concept(tuple(Coding(OURS, name) for name in sorted(MEDICINES)))
_SEXES: dict[str, Sex] = {"female": "female", "male": "male"}
_INPATIENT = frozenset({"IMP", "ACUTE", "NONAC", "SS", "OBSENC", "INPATIENT"})
_EPIC_INPATIENT = frozenset((EPIC_CLASS, code) for code in "123")
_NOT_YET = frozenset({"draft", "intended", "planned", "preparation"})
_NEVER = frozenset({"entered-in-error", "cancelled", "not-done", "not-taken"})
_OVER = frozenset({"completed", "stopped", "finished", "on-hold"})
_GOING = frozenset({"", "unknown", "active", "in-progress", "arrived", "triaged", "onleave"})
_NOT_BY_VEIN = re.compile(r"subcut|intramusc|\b(sc|sq|im|34206005|78421000)\b", re.IGNORECASE)


_NOT_ORDERED = frozenset({"revoked", "cancelled", "stopped", "entered-in-error"})
_FEVER = re.compile(r"^(high )?(fever|pyrexia)s?\b", re.IGNORECASE)
_DAYS_OF_FEVER = re.compile(
    r"(?:fever|pyrexia)s?\W{0,3}(?:for|x|×|of)? ?(\d\d?) ?(?:days?|d|/7)\b(?! ago)"
    r"|(\d\d?)[ -]?(?:days?|d|/7)(?: history)?(?: of)? (?:fever|pyrexia)",
    re.IGNORECASE,
)


class _Course(Struct):
    """When something began and ended, and whether it can be believed."""

    start: str
    end: str = ""
    over: bool = False
    rejection: Rejection | None = None
    noted: bool = False
    unconfirmed: bool = False


def read_patient(resource: Resource) -> list[Fact]:
    fact = Fact.about(resource, resource.id, Stage.FINAL)
    if resource.modifierExtension or resource.malformed.startswith("deceased"):
        if rejection := flaw(resource):
            fact.aside = fact.set_aside(rejection)
        return [fact]
    born, died = moment(resource.birthDate), moment(resource.deceasedDateTime)
    fact.person = Person(
        # The middle of a bare year or month is wrong by the least.
        born.time + born.span / 2 if born else None,
        _SEXES.get(resource.gender.lower()),
        resource.deceasedBoolean or bool(resource.deceasedDateTime),
        died.time if died else None,
    )
    if resource.birthDate and not born:
        why = f"the birth date {quoted(resource.birthDate)} is not written as YYYY-MM-DD"
        fact.aside = fact.set_aside(Rejection(Reason.NO_TIME, why))
    return [fact]


def read_condition(resource: Resource, patient: str, terminology: Terminology) -> list[Fact]:
    names = terminology.findings[resource.code or _NO_CODE]
    if not names:
        return []
    clinical, verification = status_codes(resource.clinicalStatus), status_codes(resource.verificationStatus)
    abated = resource.abatementPeriod or Period()
    onset = resource.onsetDateTime or (resource.onsetPeriod or Period()).start
    onset = onset or date_in_words(resource.onsetString, resource.recordedDate)
    course = _Course(onset or resource.recordedDate, resource.abatementDateTime or abated.end or abated.start)
    course.noted, course.unconfirmed = (
        not onset,
        bool(verification & {"unconfirmed", "provisional", "415684004"}),
    )
    if not onset and resource.onsetAge:  # it began some years before it was written down
        course.start = ""
    if clinical & {"recurrence", "relapse"}:
        course.end = ""
    else:
        undated = resource.abatementString or resource.abatementAge or resource.abatementRange
        course.over = bool(clinical & {"resolved", "inactive", "remission", "413322009"} or undated)
    if "entered-in-error" in verification:
        course.rejection = Rejection(Reason.WITHDRAWN, "its status is entered-in-error")
    elif verification & {"refuted", "410516002"}:
        course.rejection = Rejection(Reason.REFUTED, "it was refuted")
    elif "differential" in verification:
        course.rejection = Rejection(Reason.REFUTED, "it is only a differential diagnosis")
    facts = _facts(resource, patient, names, course)
    if "fever" in names and not (course.rejection or course.over or course.end):
        if onset and resource.recordedDate:  # it was still there when it was written down
            facts += _facts(resource, patient, {"fever"}, _Course(resource.recordedDate, noted=True))
        facts += _day_of_illness(resource, patient, resource.code or _NO_CODE, resource.recordedDate)
    return facts


def read_procedure(resource: Resource, patient: str, terminology: Terminology) -> list[Fact]:
    period = resource.performedPeriod or _instant(resource.performedDateTime, resource.status)
    # ICD-9's procedure codes collide with its diagnoses: 55.69, a kidney transplant, with 556.9.
    code = resource.code or _NO_CODE
    code = Concept(tuple(it for it in code.coding if standard_system(it.system) != ICD9), code.text)
    return _by_status(resource, patient, terminology.findings[code], period)


def read_encounter(resource: Resource, patient: str, terminology: Terminology) -> list[Fact]:
    kind, period, facts = resource.class_, resource.period or Period(), []
    if kind and (
        kind.code.upper() in _INPATIENT
        or code_key(kind.system, kind.code) in _EPIC_INPATIENT
        or "inpatient_stay" in terminology.findings[Concept((kind,))]
    ):
        facts += _by_status(resource, patient, {"inpatient_stay"}, period)
    if resource.status in _OVER or resource.status in _GOING:
        for reason in resource.reasonCode:
            names = {name for name in terminology.findings[reason] if "Encounter" in sources(name)[1]}
            names |= (
                {"fever"} if _FEVER.match(reason.text) or _DAYS_OF_FEVER.search(reason.text[:200]) else set()
            )
            facts += _facts(resource, patient, names, _Course(period.start, noted=True, unconfirmed=True))
            facts += _day_of_illness(resource, patient, reason, period.start)
        for fact in facts:  # at different stages, they would look like older and newer copies
            fact.stage = facts[0].stage
    return facts


def _day_of_illness(resource: Resource, patient: str, concept: Concept, written: str) -> list[Fact]:
    """From words such as "Fever x 6 days", which is how a first visit records it."""
    said, when = _DAYS_OF_FEVER.search(concept.text[:200]), moment(written)
    if not (said and when) or when.span or flaw(resource) or not 1 <= (days := int(said[1] or said[2])) <= 60:
        return []
    fact = Fact.about(resource, patient, Stage.FINAL, "illness_day")
    fact.result, fact.zoned = Result(when.time, when.date, days, fact.source), when.zoned
    return [fact]


def read_medicine(resource: Resource, patient: str, terminology: Terminology) -> list[Fact]:
    names = drugs(resource, terminology) & FINDINGS.keys()
    if not names or resource.doNotPerform or resource.intent in ("proposal", "option"):
        return []
    if resource.resourceType == "MedicationRequest" and resource.status != "completed":
        # An order for a single treatment is not a dose. Only a completed one has been carried out.
        names = {ORDERED.get(name, name) for name in names}
    start = resource.effectiveDateTime or resource.authoredOn or resource.dateAsserted
    given = resource.resourceType == "MedicationAdministration"
    period = resource.effectivePeriod or (_instant(start, resource.status) if given else Period(start))
    return _by_status(resource, patient, names, period)


def read_order(resource: Resource, patient: str, terminology: Terminology) -> list[Fact]:
    if resource.status not in ("active", "completed") or resource.intent in ("proposal", "option"):
        return []
    names = {ORDERED[name] for name in ordered(resource, terminology) if name in ORDERED}
    return _by_status(resource, patient, names, Period(resource.authoredOn))


def ordered(order: Resource, terminology: Terminology) -> set[str]:
    """The names, from orders.csv, of what an order asks for."""
    if order.status in _NOT_ORDERED or order.doNotPerform or order.malformed == "doNotPerform":
        return set()
    if order.resourceType in ("MedicationRequest", "MedicationOrder"):
        return drugs(order, terminology)
    is_test = order.resourceType in ("ServiceRequest", "ProcedureRequest")
    return terminology.tests[order.code] if is_test and order.code else set()


def drug_name(resource: Resource) -> str:
    """What the EHR calls a medicine, short enough for a headline."""
    words = next(filter(None, (concept.words() for concept in _medication(resource))), "").partition("; ")[0]
    return textwrap.shorten(plain(words[:200]), 36, placeholder="")


def awaited_medication(resource: Resource) -> str:
    """The reference to a Medication that is not at hand, where nothing else says what the medicine is."""
    pointer = resource.medicationReference
    is_named = (
        not pointer or pointer.display or resource.medicationCodeableConcept or resource.target(pointer)
    )
    return "" if is_named or not pointer else pointer.reference


def as_any_medicine(resource: Resource) -> Resource:
    """A copy that is every medicine at once, for its facts to be sifted when the Medication is found."""
    return replace(resource, medicationCodeableConcept=_ANY_MEDICINE)


def _medication(resource: Resource) -> list[Concept]:
    if resource.resourceType == "Medication":
        return [
            it for it in (resource.code, *(part.itemCodeableConcept for part in resource.ingredient)) if it
        ]
    concepts = [resource.medicationCodeableConcept]
    if reference := resource.medicationReference:
        if medication := resource.target(reference):
            concepts += _medication(medication) if medication.resourceType == "Medication" else []
        if not any(concepts):
            concepts.append(Concept(text=reference.display))
    return [concept for concept in concepts if concept]


def drugs(resource: Resource, terminology: Terminology) -> set[str]:
    """The classes of drug that a medication resource names."""
    concepts = _medication(resource)
    if not (names := {name for concept in concepts for name in terminology.drugs[concept]}):
        return names
    dosages = (resource.dosage,) if isinstance(resource.dosage, Dosage) else resource.dosage
    routes = [dosage.route for dosage in (*dosages, *resource.dosageInstruction) if dosage.route]
    route = " ".join(word for it in routes for word in (it.words(), *status_codes(it)))
    if ON_THE_SURFACE.search(f"{route} {concepts[0].words()[:500]}"):
        return set()
    if any(terminology.drugs[it] & {CALCIUM_OR_D, PLAIN_D} == {CALCIUM_OR_D} for it in concepts):
        names.discard(PLAIN_D)  # another ingredient is calcium
    return names - {"ivig"} if _NOT_BY_VEIN.search(route) else names


def _instant(time: str, status: str) -> Period:
    return Period(time, "" if status == "in-progress" else time)


def status_codes(status: Concept | str) -> set[str]:
    if isinstance(status, str):
        return {status.lower()}
    return {status.text.lower(), *(coding.code.lower() for coding in status.coding)}


def _by_status(resource: Resource, patient: str, names: set[str], period: Period) -> list[Fact]:
    status = resource.status
    if not names or status in _NOT_YET:
        return []
    course = _Course(period.start or period.end, period.end, status in _OVER)
    if status in _NEVER:
        course.rejection = Rejection(Reason.WITHDRAWN, f"its status is {status}")
    elif status not in _OVER and status not in _GOING:
        course.rejection = Rejection(Reason.UNKNOWN_STATUS, f"its status is {quoted(status)}")
    return _facts(resource, patient, names, course)


def _facts(resource: Resource, patient: str, names: set[str], course: _Course) -> list[Fact]:
    began, ended = moment(course.start), moment(course.end)
    time, date = (began.time, began.date) if began else (None, "")
    over = course.over or bool(course.end)
    if ended:
        end = max(ended.time, time or ended.time)
    elif over and time is not None:
        # With no end given it needs one all the same, because None would mean that it goes on.
        end = time + (PREGNANCY_DAYS * DAY if "pregnancy" in names else 0)
    else:
        end = None
    withdrawn = course.rejection is not None and course.rejection.reason is not Reason.UNKNOWN_STATUS
    stage = Stage.WITHDRAWN if withdrawn else Stage.ENDED if over else Stage.FINAL
    encounter = resource.id if resource.resourceType == "Encounter" else encounter_id(resource)
    facts = [Fact.about(resource, patient, stage, name) for name in sorted(names)]
    for fact in facts:
        fact.zoned = began is None or began.zoned
        passes = fact.name not in KEPT_ONCE_ENDED
        # A medicine or a dialysis session still acts after its end, so models weigh that themselves.
        fact.lapses = passes and resource.resourceType == "Condition"
        rejection = course.rejection or flaw(resource)
        if passes and over and (ended if fact.lapses else end) is None:
            rejection = rejection or ENDED
        if rejection:
            fact.aside = SetAside(fact.name, fact.source, rejection.reason, rejection.detail, time, date)
        else:
            fact.finding = Finding(
                time, date, True, fact.source, end, encounter, "", course.noted, course.unconfirmed
            )
    return facts
