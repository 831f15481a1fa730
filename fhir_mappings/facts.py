"""What one resource says, before it is weighed against the rest of a patient's record."""

from enum import IntEnum
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Struct

from fhir_mappings.resources import Identifier, Resource
from models.core.chart import Finding, Reason, Result, SetAside, Sex
from models.core.text import plain


class Stage(IntEnum):
    """How far along a record is. Of two copies that no time tells apart, the later stage stands."""

    PENDING = 0
    PRELIMINARY = 1
    FINAL = 2
    ENDED = 3
    CORRECTED = 4
    WITHDRAWN = 5


class Rejection(Struct, frozen=True, gc=False):
    reason: Reason
    detail: str


class Person(Struct, frozen=True, array_like=True, gc=False):
    birth: float | None
    sex: Sex | None
    deceased: bool
    died: float | None


class Fact(Struct, array_like=True, omit_defaults=True, gc=False):
    """A result, a finding, a set-aside or a person. One with none of these only replaces older copies.

    Facts are stored as MessagePack between the two phases, so a new field goes last and has a default.
    """

    patient: str
    source: str
    updated: str  # meta.lastUpdated, parsed only when two copies meet
    stage: Stage
    name: str = ""
    result: Result | None = None
    zoned: bool = True
    fallback: bool = False  # whole blood, say, which gives way to serum from the same instant
    issued: str = ""  # of a correction
    finding: Finding | None = None
    lapses: bool = False  # the finding is of no use once it has ended
    aside: SetAside | None = None
    person: Person | None = None

    @classmethod
    def about(cls, resource: Resource, patient: str, stage: Stage, name: str = "") -> "Fact":
        updated = resource.meta.lastUpdated if resource.meta else ""
        return cls(patient, f"{resource.resourceType or 'Resource'}/{resource.id}", updated, stage, name)

    def set_aside(self, why: Rejection) -> SetAside:
        item = self.result or self.finding or self.aside
        time, date = (None, "") if item is None else (item.time, item.date)
        return SetAside(self.name, self.source, why.reason, why.detail, time, date)


LOGICAL = "Patient?identifier="
MODIFIED = Rejection(Reason.MODIFIER, "it has a modifier extension, which may change its meaning")
ENDED = Rejection(Reason.RESOLVED, "it has resolved or ended")
FUTURE = Rejection(Reason.FUTURE, "it is dated after the time of this assessment")
NO_SUBJECT = Rejection(Reason.NO_SUBJECT, "it does not say which patient it is about")


def quoted(text: str) -> str:
    """Chart text, cut short and on one line, for the detail of a set-aside."""
    short = plain(text[:40])
    return f'"{short}…"' if len(text) > 40 else f'"{short}"'


def flaw(resource: Resource) -> Rejection | None:
    """What makes a resource of any type unsafe to read."""
    if resource.malformed:
        return Rejection(Reason.MALFORMED, f"its {resource.malformed} is not valid FHIR")
    return MODIFIED if resource.modifierExtension else None


def encounter_id(resource: Resource) -> str:
    reference = resource.encounter.reference if resource.encounter else ""
    return reference.partition("/_history/")[0].removeprefix("urn:uuid:").rpartition("/")[2]


def logical_id(identifier: Identifier | None) -> str:
    """What stands for a patient who is named only by an identifier. It is never a FHIR id."""
    return (
        f"{LOGICAL}{identifier.system}|{identifier.value}"
        if identifier and identifier.system and identifier.value
        else ""
    )


def identifiers(patient: Resource) -> list[Identifier]:
    try:
        return msgspec.json.decode(patient.identifier or b"[]", type=list[Identifier])
    except msgspec.DecodeError:
        return []


def patient_id(reference: str, server: str | None = None) -> str:
    """The id of the Patient referred to, or "" for none. Anyone else keeps the whole reference."""
    kind, _, identifier = reference.partition("/")
    if "?" in reference:
        return unquote(reference) if reference.startswith(LOGICAL) and "|" in unquote(reference) else ""
    if kind == "Patient" and "/" not in identifier:
        return identifier
    if kind[:1] == "#":
        return ""
    path = reference.removeprefix("urn:uuid:").partition("/_history/")[0]
    base, found, identifier = f"/{path}".rpartition("/Patient/")
    if not found:
        return path
    if base and server and _location(base[1:]) != _location(server):
        return reference
    return identifier


def _location(url: str) -> tuple[str, str]:
    """Without the scheme, because a server behind a TLS proxy may name itself with http."""
    try:
        parts = urlsplit(url.lower())
    except ValueError:
        return url, ""
    return parts.netloc.removesuffix(":443").removesuffix(":80"), parts.path.rstrip("/")
