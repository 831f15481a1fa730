"""Observations in bulk, decoded no further than an ordinary result needs.

Each is decoded as it is read and then let go. A long chart's worth of objects would outgrow the CPU's cache.
"""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from fhir_mappings.resources import Link, Meta, Quantity, Reference, Resource, decode

Json = bytes | Raw


class Observation(Struct, gc=False):
    """A number with a code and a time. One that is any more than that is left to the whole decoder."""

    resourceType: Literal["Observation"]
    id: str
    meta: Meta | None = None
    status: str = ""
    code: Raw = Raw()  # its bytes are the key to what it means
    subject: Reference | None = None
    effectiveDateTime: str = ""
    valueQuantity: Quantity | None = None
    referenceRange: Raw = Raw()
    specimen: Reference | None = None
    component: Raw = Raw()
    contained: Raw = Raw()
    focus: Raw = Raw()
    modifierExtension: Raw = Raw()


decode_observation = msgspec.json.Decoder(Observation).decode


class _Entry(Struct, gc=False):
    resource: Raw = Raw(b"null")
    fullUrl: str = ""


class Page(Struct, gc=False):
    """A Bundle whose resources are yet to be decoded."""

    resourceType: Literal["Bundle"]
    total: int | None = None
    link: tuple[Link, ...] = ()
    entry: list[_Entry] = []

    def resources(self) -> list[Raw]:
        return [it.resource for it in self.entry]

    def decoded(self, places: Iterable[int]) -> Resource:
        """With only the entries at these places. Raises as `decode` does."""
        if entries := [self.entry[at] for at in places]:
            return decode(msgspec.json.encode(Page("Bundle", self.total, self.link, entries)))
        return Resource(resourceType="Bundle", total=self.total, link=self.link)
