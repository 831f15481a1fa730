"""Observations in bulk, decoded no further than an ordinary result needs.

Nearly all of a chart is a number with a code and a time. Whatever is more than that is `widened`.
"""

from typing import Literal

import msgspec
from msgspec import Raw, Struct

from fhir_mappings.resources import BundleEntry, Link, Meta, Quantity, Reference, Resource, decode

_ABSENT = Raw()
_encode = msgspec.json.Encoder().encode


class Observation(Struct, omit_defaults=True, gc=False):
    """Or the OperationOutcome that a server adds to a page of them. It has every field that is read."""

    resourceType: Literal["Observation", "OperationOutcome"]
    id: str = ""
    meta: Meta | None = None
    status: str = ""
    code: Raw = _ABSENT  # its bytes are the key to what it means
    subject: Reference | None = None
    encounter: Raw = _ABSENT
    effectiveDateTime: str = ""
    issued: Raw = _ABSENT
    valueQuantity: Quantity | None = None
    interpretation: Raw = _ABSENT
    referenceRange: Raw = _ABSENT
    specimen: Reference | None = None
    # With one of these it is no ordinary result.
    component: Raw = _ABSENT
    contained: Raw = _ABSENT
    focus: Raw = _ABSENT
    modifierExtension: Raw = _ABSENT
    # These count only where it has no quantity, or no effectiveDateTime.
    valueString: Raw = _ABSENT
    valueInteger: Raw = _ABSENT
    valueBoolean: Raw = _ABSENT
    valueCodeableConcept: Raw = _ABSENT
    valueRange: Raw = _ABSENT
    valueRatio: Raw = _ABSENT
    dataAbsentReason: Raw = _ABSENT
    effectiveInstant: Raw = _ABSENT
    effectivePeriod: Raw = _ABSENT
    effectiveTiming: Raw = _ABSENT
    issue: Raw = _ABSENT


class _Entry(Struct, kw_only=True, gc=False):
    fullUrl: str = ""
    resource: Observation


class Page(Struct, gc=False):
    """A Bundle that holds nothing else."""

    resourceType: Literal["Bundle"]
    total: int | None = None
    link: tuple[Link, ...] = ()
    entry: list[_Entry] = []

    def split(self) -> tuple[list[Observation], Resource]:
        """The Observations that have an id, and a Bundle of the rest."""
        named = [it for entry in self.entry if (it := entry.resource).id and it.resourceType == "Observation"]
        rest = tuple(
            BundleEntry(it.fullUrl, widened(it.resource))
            for it in (self.entry if len(named) < len(self.entry) else ())
            if not it.resource.id or it.resource.resourceType != "Observation"
        )
        return named, Resource(resourceType="Bundle", total=self.total, link=self.link, entry=rest)


def widened(narrow: Observation) -> Resource:
    try:
        return decode(_encode(narrow))
    except msgspec.DecodeError:  # nested too deeply
        return Resource(
            resourceType="Observation", id=narrow.id, subject=narrow.subject, malformed="contained"
        )


_lines = msgspec.json.Decoder(Observation).decode_lines


def observations_in(lines: bytes) -> list[Observation]:
    """Of NDJSON. None at all, unless every line is a well-formed Observation."""
    try:
        found = _lines(lines)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return []
    return found if {it.resourceType for it in found} == {"Observation"} else []
