"""FHIR resources to a chart, in two phases: `read` each resource alone, then `assemble` a patient."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fhir_mappings import history
from fhir_mappings.as_of import AsOf, chart_of
from fhir_mappings.facts import NO_SUBJECT, Fact, Stage, flaw, logical_id, patient_id
from fhir_mappings.meanings import main_code
from fhir_mappings.narrow import Json
from fhir_mappings.observations import ALL_TIME, ObservationReader, Since, answers, time_text
from fhir_mappings.resources import MEDICATION_TYPES, Coding, Concept, Quantity, Reference, Resource, Valued
from fhir_mappings.terminology import Key, Terminology
from fhir_mappings.values import as_text
from models.core.chart import Chart, Draft, Reason
from models.core.vocabulary import ANALYTES

_HISTORY = {
    "Condition": history.read_condition,
    "Procedure": history.read_procedure,
    "Encounter": history.read_encounter,
    "ServiceRequest": history.read_order,
} | dict.fromkeys(MEDICATION_TYPES, history.read_medicine)
_VOID = ("entered-in-error", "cancelled")
_REVISED = {"entered-in-error": Stage.WITHDRAWN, "amended": Stage.CORRECTED, "corrected": Stage.CORRECTED}


class Explanation(Struct, frozen=True):
    """How one value of an Observation was read, or why it was not. Its text comes from the chart."""

    patient: str
    source: str
    codes: tuple[Coding, ...]
    text: str
    raw_value: str
    raw_unit: str
    outcome: Literal["read", "set-aside", "look-alike", "ignored", "unmapped"]
    detail: str  # the value as read, or why it was not
    name: str = ""
    value: float | bool | None = None
    date: str = ""
    reason: Reason | None = None
    by_name: bool = False  # it has no known code, so no search by code finds it


class Unmapped(Struct, frozen=True):
    codes: Counter[Key]  # (system, code) of quantities
    units: Counter[Key]  # (analyte, unit)


class Reader:
    """Keep one for the life of a process: it remembers the codes and units that it has worked out."""

    def __init__(self, terminology: Terminology) -> None:
        self.terminology = terminology
        self._observations = ObservationReader(terminology)
        self._last_subject: tuple[str, str | None, str] = "", None, ""  # reference, server and patient

    def read(self, resource: Resource, server: str | None = None, since: Since = ALL_TIME) -> Sequence[Fact]:
        """What a resource says that a model may need. With `server`, a subject elsewhere is someone else."""
        about = resource.subject
        subject = "" if about is None else about.reference or logical_id(about.identifier)
        last = self._last_subject
        if subject != last[0] or server != last[1]:
            last = self._last_subject = subject, server, patient_id(subject, server)
        patient, kind = last[2], resource.resourceType
        if kind == "Observation":
            facts = self._observations.read(resource, resource, patient, since)
            if resource.component:
                facts += self._read_parts(resource, resource.component, patient)
            if resource.contained:
                facts += self._read_contained(resource, server)
        elif kind == "DiagnosticReport":
            return self._read_contained(resource, server) + _withdrawn_results(resource, patient)
        elif kind in _HISTORY:
            facts = _HISTORY[kind](resource, patient, self.terminology)
        elif kind == "Patient":
            return history.read_patient(resource)
        elif kind == "QuestionnaireResponse":
            facts = self._read_parts(resource, answers(resource), patient)
        elif kind:
            return ()
        else:
            facts = []
        if facts or not (resource.malformed or resource.status in _REVISED):
            return facts
        return _nameless(resource, patient)

    def read_many(
        self,
        texts: Sequence[Json],
        server: str | None = None,
        since: Since = ALL_TIME,
        met: set[str] | None = None,
    ) -> tuple[list[Fact], list[int]]:
        """What `read` would give for the ordinary results, and the places of all that is left for it.

        With `met`, each subject gets a first fact however old it is, and is added there.
        """
        return self._observations.read_many(texts, server, since, met)

    def _read_parts(self, resource: Resource, parts: Iterable[Valued], patient: str) -> list[Fact]:
        return [fact for part in parts for fact in self._observations.read(resource, part, patient)]

    def _read_contained(self, holder: Resource, server: str | None) -> list[Fact]:
        return [fact for inner in contained_results(holder) for fact in self.read(inner, server)]

    def chart(
        self,
        patient: str,
        resources: Iterable[Resource],
        as_of: AsOf | float | None,
        unavailable: frozenset[str] = frozenset(),
        server: str | None = None,
        since: Since = ALL_TIME,
        aliases: Collection[str] = (),
        known: Iterable[Fact] = (),
    ) -> Chart:
        """`aliases` are the patient's retired ids, and the logical ids of their identifiers."""
        facts, read = list(known), self.read
        for resource in resources:
            facts += read(resource, server, since)
        for fact in facts if aliases else ():
            if fact.patient in aliases:
                fact.patient = patient
        return chart_of(patient, facts, as_of if isinstance(as_of, AsOf) else AsOf(as_of), unavailable)

    def drafts(self, orders: Iterable[Resource]) -> tuple[Draft, ...]:
        """What the orders being signed ask for, of the things that a model knows."""
        return tuple(
            Draft(name, history.drug_name(order), order.id and f"{order.resourceType}/{order.id}")
            for order in orders
            for name in sorted(history.ordered(order, self.terminology))
        )

    def take_unmapped(self) -> Unmapped:
        """The codes and units met since the last call that no table knows, with counts."""
        source = self._observations
        unmapped = Unmapped(source.unmapped_codes, source.unknown_units)
        source.unmapped_codes, source.unknown_units = Counter(), Counter()
        return unmapped

    def explain(self, resource: Resource) -> list[Explanation]:
        """One for each value of an Observation, taken alone: `assemble` may yet prefer another."""
        inner = [it for result in contained_results(resource) for it in self.explain(result)]
        if resource.resourceType != "Observation":
            return inner
        parts = [resource] if not resource.component or as_text(resource) else []
        return [self._explain(resource, part) for part in (*parts, *resource.component)] + inner

    def _explain(self, resource: Resource, part: Valued) -> Explanation:
        about = resource.subject or Reference()
        patient = patient_id(about.reference or logical_id(about.identifier))
        concept, quantity = part.code or Concept(), part.valueQuantity or Quantity()
        text = concept.words().partition("; ")[0]
        sent = (
            patient,
            f"Observation/{resource.id}",
            concept.coding,
            text,
            as_text(part),
            quantity.code or quantity.unit,
        )
        facts = self._observations.read(resource, part, patient)
        if not facts and part is resource and resource.malformed:
            facts = _nameless(resource, patient)
        is_coded = bool(self.terminology.meanings(concept))
        for fact in facts:
            by_name = bool(fact.name) and not is_coded
            if (aside := fact.aside) or not patient:
                aside = aside or fact.set_aside(NO_SUBJECT)
                return Explanation(
                    *sent, "set-aside", aside.detail, fact.name, None, aside.date, aside.reason, by_name
                )
            if result := fact.result:
                shown = f"{result.comparator}{result.value:.6g} {ANALYTES[fact.name].unit}".rstrip()
                return Explanation(*sent, "read", shown, fact.name, result.value, result.date, None, by_name)
            if finding := fact.finding:
                shown = "present" if finding.present else "absent"
                return Explanation(*sent, "read", shown, fact.name, finding.present, finding.date)
        if is_coded:
            return Explanation(*sent, "ignored", "its code is known, and is not that of a result we need")
        if row := self.terminology.look_alike(concept):
            return Explanation(*sent, "look-alike", f"{row['display']} is not read as {row['resembles']}")
        return Explanation(
            *sent, "unmapped", "no table has its code" if main_code(concept) else "it has no code"
        )


def contained_results(holder: Resource) -> list[Resource]:
    """The Observations inside a report or a panel. They take from it what they do not say themselves."""
    if not holder.contained or holder.resourceType not in ("DiagnosticReport", "Observation"):
        return []
    found = []
    for inner in holder.contained:
        if inner.resourceType == "Observation":
            source = inner if time_text(inner) else holder
            found.append(
                replace(
                    inner,
                    id=f"{holder.id}#{inner.id}",
                    meta=holder.meta,
                    subject=inner.subject
                    if inner.subject and inner.subject.reference[:1] != "#"
                    else holder.subject,
                    status=holder.status if holder.status in _VOID else inner.status or holder.status,
                    effectiveDateTime=time_text(source),
                    contained=tuple(it for it in holder.contained if it.resourceType == "Specimen"),
                )
            )
    return found


def _withdrawn_results(report: Resource, patient: str) -> list[Fact]:
    """A report that was entered in error takes its results with it."""
    results = report.result if report.status == "entered-in-error" else ()
    sources = ("/".join(it.reference.partition("/_history/")[0].split("/")[-2:]) for it in results)
    return [
        Fact(patient, it.replace("urn:uuid:", "Observation/"), "", Stage.WITHDRAWN)
        for it in sources
        if it[:1] not in "#"
    ]


def _nameless(resource: Resource, patient: str) -> list[Fact]:
    """A resource that names nothing we need may be too broken to tell, or replace a copy that did."""
    fact = Fact.about(resource, patient, _REVISED.get(resource.status, Stage.PENDING))
    legible = resource.code or resource.class_ or resource.medicationCodeableConcept or resource.item
    rejection = flaw(resource) if resource.malformed and fact.stage is not Stage.WITHDRAWN else None
    if rejection and (not legible or resource.malformed in ("code", "component")):
        fact.aside = fact.set_aside(rejection)
    return [fact] if fact.aside or resource.status in _REVISED else []
