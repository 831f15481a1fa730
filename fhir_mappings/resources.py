"""FHIR JSON to typed resources, decoding only the fields that we use. Field names are FHIR's."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated

import msgspec
from msgspec import Raw, Struct, field

MAX_BUNDLE_DEPTH = 16
MAX_MALFORMED = 10_000  # entries of one Bundle
MAX_PARTS = 500  # codings of a concept, components of an Observation, ingredients of a Medication

_Few = msgspec.Meta(max_length=MAX_PARTS)

MEDICATION_TYPES = frozenset({"MedicationRequest", "MedicationStatement", "MedicationAdministration"})
_USED_TYPES = MEDICATION_TYPES | {
    "Patient",
    "Observation",
    "Condition",
    "Procedure",
    "Encounter",
    "QuestionnaireResponse",
    "ServiceRequest",
    "DiagnosticReport",
    "Medication",
    "Specimen",
    "OperationOutcome",
}


class Coding(Struct, frozen=True, gc=False):
    system: str = ""
    code: str = ""
    display: str = ""


class Concept(Struct, frozen=True, gc=False):
    coding: Annotated[tuple[Coding, ...], _Few] = ()
    text: str = ""

    def words(self) -> str:
        return "; ".join(filter(None, [self.text, *(coding.display for coding in self.coding)]))


class Quantity(Struct, gc=False):
    value: float | None = None
    comparator: str = ""
    unit: str = ""
    code: str = ""


class Range(Struct, gc=False):
    low: Quantity | None = None
    high: Quantity | None = None


class Identifier(Struct, gc=False):
    system: str = ""
    value: str = ""


class Reference(Struct, gc=False):
    reference: str = ""
    display: str = ""
    identifier: Identifier | None = None


class Period(Struct, gc=False):
    start: str = ""
    end: str = ""


class Timing(Struct, gc=False):
    event: tuple[str, ...] = ()
    repeat: "Timing | None" = None
    boundsPeriod: Period | None = None


class Meta(Struct, gc=False):
    lastUpdated: str = ""
    versionId: object = None  # only a hint, so no form of it spoils a resource


class Present(Struct, gc=False):
    """An element of which we only need to know that it is there."""


class Valued(Struct, gc=False):
    """What an Observation and its components share."""

    code: Concept | None = None
    valueQuantity: Quantity | None = None
    valueString: str = ""
    valueInteger: float | None = None
    valueBoolean: bool | None = None
    valueCodeableConcept: Concept | None = None
    valueRange: Range | None = None
    valueRatio: Present | None = None
    dataAbsentReason: Concept | None = None
    # Few values lack a number, so it is decoded only for those.
    interpretation: Raw = Raw()
    modifierExtension: tuple[Present, ...] = ()
    referenceRange: Raw = Raw()  # decoded only for a few analytes, and once for each wording


class Answer(Valued, gc=False):
    valueDecimal: float | None = None
    valueCoding: Coding | None = None
    item: "tuple[Item, ...]" = ()


class Item(Struct, gc=False):
    linkId: str = ""
    definition: str = ""
    code: Annotated[tuple[Coding, ...], _Few] = ()
    answer: tuple[Answer, ...] = ()
    item: "tuple[Item, ...]" = ()
    modifierExtension: tuple[Present, ...] = ()


class Ingredient(Struct, gc=False):
    itemCodeableConcept: Concept | None = None


class Dosage(Struct, gc=False):
    route: Concept | None = None


class Link(Struct, gc=False):
    """Of a Bundle, or of a Patient."""

    relation: str = ""
    url: str = ""
    type: str = ""
    other: Reference | None = None


class Issue(Struct, gc=False):
    severity: str = ""
    code: str = ""
    details: Concept | None = None
    diagnostics: str = ""


class BundleEntry(Struct, gc=False):
    fullUrl: str = ""
    resource: "Resource | None" = None


class Resource(Valued, kw_only=True, gc=False):
    """Any resource. A field that its type lacks keeps its default."""

    resourceType: str
    id: str = ""
    meta: Meta | None = None
    status: str = ""
    subject: Reference | None = None
    encounter: Reference | None = None
    contained: "tuple[Resource, ...]" = ()
    identifier: Raw = Raw()  # decoded only for a Patient
    # Observation and DiagnosticReport
    focus: tuple[Reference, ...] = ()
    result: tuple[Reference, ...] = ()
    effectiveTiming: Timing | None = None
    effectiveDateTime: str = ""
    effectiveInstant: str = ""
    effectivePeriod: Period | None = None
    issued: str = ""
    specimen: Reference | tuple[Present, ...] | None = None
    component: Annotated[tuple[Valued, ...], _Few] = ()
    # Patient
    name: Raw = Raw()  # decoded only by a job, for the worklist
    generalPractitioner: Raw = Raw()
    birthDate: str = ""
    gender: str = ""
    deceasedBoolean: bool = False
    deceasedDateTime: str = ""
    # Condition. The statuses were plain codes before R4.
    clinicalStatus: Concept | str = ""
    verificationStatus: Concept | str = ""
    onsetDateTime: str = ""
    onsetPeriod: Period | None = None
    onsetString: str = ""
    onsetAge: Present | None = None
    recordedDate: str = ""
    abatementDateTime: str = ""
    abatementPeriod: Period | None = None
    abatementString: str = ""
    abatementAge: Present | None = None
    abatementRange: Present | None = None
    # Procedure and Encounter
    performedDateTime: str = ""
    performedPeriod: Period | None = None
    class_: Coding | None = field(default=None, name="class")
    period: Period | None = None
    reasonCode: Annotated[tuple[Concept, ...], _Few] = ()
    # Medicines and orders
    medicationCodeableConcept: Concept | None = None
    medicationReference: Reference | None = None
    ingredient: Annotated[tuple[Ingredient, ...], _Few] = ()
    dosageInstruction: tuple[Dosage, ...] = ()
    dosage: Dosage | tuple[Dosage, ...] = ()
    intent: str = ""
    doNotPerform: bool = False
    authoredOn: str = ""
    dateAsserted: str = ""
    # QuestionnaireResponse
    authored: str = ""
    item: tuple[Item, ...] = ()
    # Bundle and OperationOutcome. A Specimen's type is a concept, and an Encounter's a list.
    type: str | Concept | tuple[Present, ...] = ""
    total: int | None = None
    entry: tuple[BundleEntry, ...] = ()
    link: tuple[Link, ...] = ()
    issue: tuple[Issue, ...] = ()
    # Ours: the first field whose shape was not FHIR's. Such fields are left at their defaults.
    malformed: str = field(default="", name="urn:labcards:malformed")

    def target(self, reference: Reference) -> "Resource | None":
        """What a reference points to, if it is contained here or `flatten` found it."""
        if not reference.reference.startswith("#"):
            return None
        return next((inner for inner in self.contained if inner.id == reference.reference[1:]), None)


_FIELD_TYPES = {info.encode_name: (info.name, info.type) for info in msgspec.structs.fields(Resource)}
_typed = msgspec.json.Decoder(Resource).decode
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_elements = msgspec.json.Decoder(list[Raw] | None).decode
_ODD = (msgspec.ValidationError, UnicodeDecodeError)


def decode(raw: bytes | Raw) -> Resource:
    """Raises msgspec.DecodeError for what is not JSON, not a resource, or a Bundle that cannot be paged."""
    try:
        return _decode(raw.removeprefix(BOM_UTF8) if isinstance(raw, bytes) else raw, 0)
    except RecursionError:
        raise msgspec.DecodeError("JSON is nested too deeply") from None
    except UnicodeDecodeError:
        raise msgspec.DecodeError("JSON is not UTF-8") from None


def _decode(raw: bytes | Raw, depth: int) -> Resource:
    try:
        return _typed(raw)
    except _ODD:
        members = _members(raw)
    if "resourceType" not in members:
        raise msgspec.ValidationError("Object missing required field `resourceType`")
    resource = Resource(resourceType=msgspec.json.decode(members["resourceType"], type=str))
    if resource.resourceType == "Bundle":
        _salvage_bundle(resource, members, depth)
    elif resource.resourceType in _USED_TYPES:
        _salvage(resource, members, depth)
    elif "id" in members:
        _salvage(resource, {"id": members["id"]}, depth)
    return resource


def _salvage(resource: Resource, members: dict[str, Raw], depth: int) -> None:
    """Decode field by field, forgiving nulls, numbers in quotes and a numeric id."""
    for key, raw in members.items():
        if key not in _FIELD_TYPES:
            continue
        name, shape = _FIELD_TYPES[key]
        try:
            if key == "contained":
                resource.contained = tuple(_inner(inner, depth) for inner in _elements(raw) or ())
            elif shape is Raw:
                setattr(resource, name, raw)
            elif (value := _without_nulls(msgspec.json.decode(raw))) is not None:
                value = str(value) if key == "id" and isinstance(value, int) else value
                setattr(resource, name, msgspec.convert(value, shape, strict=False))
        except _ODD:
            resource.malformed = resource.malformed or key
            if key == "code":
                resource.code = _legible_codings(raw)
            elif key == "subject":
                resource.subject = _legible_subject(raw)


def _salvage_bundle(bundle: Resource, members: dict[str, Raw], depth: int) -> None:
    _salvage(bundle, {key: members[key] for key in ("id", "type", "total", "link") if key in members}, depth)
    if bundle.malformed:
        # A lost `next` link would pass page one off as everything.
        raise msgspec.ValidationError(f"Bundle.{bundle.malformed} does not have the shape that FHIR gives it")
    entries = _elements(members["entry"]) if "entry" in members else None
    decoded, malformed = [], 0
    for raw in entries or ():
        decoded.append(entry := _entry(raw, depth))
        malformed += bool(entry.resource and entry.resource.malformed)
        if malformed > MAX_MALFORMED:
            raise msgspec.ValidationError(
                f"A Bundle has over {MAX_MALFORMED:,} entries that are not valid FHIR"
            )
    bundle.entry = tuple(decoded)


class _RawEntry(Struct, gc=False):
    fullUrl: Raw = Raw(b"null")
    resource: Raw = Raw(b"null")


_typed_entry = msgspec.json.Decoder(BundleEntry).decode
_raw_entry = msgspec.json.Decoder(_RawEntry).decode


def _entry(raw: Raw, depth: int) -> BundleEntry:
    with suppress(*_ODD):
        return _typed_entry(raw)
    try:
        parts = _raw_entry(raw)
    except _ODD:
        return BundleEntry(resource=Resource(resourceType="", malformed="entry"))
    entry = BundleEntry(resource=None if parts.resource == Raw(b"null") else _inner(parts.resource, depth))
    with suppress(*_ODD):
        entry.fullUrl = msgspec.json.decode(parts.fullUrl, type=str)
    return entry


def _inner(raw: Raw, depth: int) -> Resource:
    if depth >= MAX_BUNDLE_DEPTH:
        raise RecursionError
    try:
        return _decode(raw, depth + 1)
    except _ODD:
        return Resource(resourceType="", malformed="resource")


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value


def _legible_codings(raw: Raw) -> Concept | None:
    def codings(value: object) -> Iterator[Coding]:
        if isinstance(value, list):
            for item in value:
                yield from codings(item)
        elif isinstance(value, dict):
            if isinstance(value.get("system"), str) and isinstance(value.get("code"), str | int):
                yield Coding(value["system"], str(value["code"]))
            yield from codings(value.get("coding"))

    with suppress(*_ODD):
        if found := tuple(islice(codings(msgspec.json.decode(raw)), MAX_PARTS)):
            return Concept(found)
    return None


def _legible_subject(raw: Raw) -> Reference | None:
    with suppress(*_ODD):
        match msgspec.json.decode(raw):
            case str(reference) | {"reference": str(reference)} | [{"reference": str(reference)}]:
                return Reference(reference)
    return None


def flatten(resource: Resource) -> list[Resource]:
    """The resources in a Bundle and the Bundles within it, with references between them resolved in place."""
    if resource.resourceType != "Bundle":
        return [resource]
    found: list[Resource] = []
    pending = [resource]
    while pending:
        members = []
        targets: dict[str, Resource] = {}
        for entry in pending.pop().entry:
            member = entry.resource
            if member is None:
                continue
            if not member.id and entry.fullUrl:
                member.id = entry.fullUrl.removeprefix("urn:uuid:").rpartition("/")[2]
            if member.resourceType in {"Patient", "Medication", "Specimen", "Encounter"}:
                targets[entry.fullUrl] = targets[f"{member.resourceType}/{member.id}"] = member
            elif member.resourceType == "Bundle":
                pending.append(member)
                continue
            members.append(member)
        targets.pop("", None)
        if targets:
            for member in members:
                _resolve(member, targets)
        found += members
    return found


def _resolve(resource: Resource, targets: dict[str, Resource]) -> None:
    for reference in (resource.subject, resource.encounter):
        if reference is not None and (target := targets.get(reference.reference)):
            local = f"{target.resourceType}/{target.id}"
            # An absolute reference stays, because its base says whose patient this is.
            if not reference.reference.endswith(local):
                reference.reference = local
    for pointer in (resource.medicationReference, resource.specimen):
        if isinstance(pointer, Reference):
            relative = "/".join(pointer.reference.partition("/_history/")[0].split("/")[-2:])
            if target := targets.get(pointer.reference) or targets.get(relative):
                pointer.reference = f"#{relative}"
                resource.contained += (msgspec.structs.replace(target, id=relative, contained=()),)
