"""What a client sends, and the refusals it can get. https://cds-hooks.hl7.org/2.0/#calling-a-cds-service

Fields that Labcards does not use, `extension` among them, are skipped unread.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType
from msgspec.structs import astuple

from fhir_mappings.narrow import Page
from fhir_mappings.resources import Resource, decode, flatten
from fhir_mappings.searches import Search
from hooks.discovery import PATIENT_KEY

T = TypeVar("T")

# FHIR allows 64 characters, but Epic's ids run to 194.
Id = Annotated[str, Meta(min_length=1, max_length=256)]
Text = Annotated[str, Meta(min_length=1, max_length=1024)]

_PATIENT_ID = re.compile(r"(?!\.+\Z)[^\s/\\,|$]+")

# Decoding costs by the part, not by the byte. 32 MiB of the barest real Observations stay below these.
MAX_RESOURCES = 150_000
MAX_JSON_PARTS = 2_000_000
LARGE_BYTES = 4 * 2**20  # a smaller body cannot pass either limit by much, and is not counted
CROWDED = f"has over {MAX_RESOURCES:,} resources or {MAX_JSON_PARTS:,} JSON values"


def is_crowded(body: bytes) -> bool:
    return len(body) > LARGE_BYTES and (
        sum(map(body.count, (b"{", b"[", b","))) > MAX_JSON_PARTS
        or body.count(b'"resourceType"') > MAX_RESOURCES
    )


class Refusal(Exception):
    """An HTTP error for the client. Its message names fields and never repeats their values."""

    def __init__(self, status: int, message: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.message = message

    def __reduce__(self) -> tuple[type["Refusal"], tuple[int, str]]:
        return Refusal, (self.status, self.message)


class Authorization(Struct):
    """https://cds-hooks.hl7.org/2.0/#passing-the-access-token-to-the-cds-service"""

    access_token: Annotated[str, Meta(pattern=r"^[!-~]{1,16384}\Z")]

    def __repr__(self) -> str:
        return "Authorization(...)"


class Context(Struct):
    userId: Text
    patientId: Id
    encounterId: Annotated[str, Meta(max_length=256)] | None = None
    draftOrders: Raw = Raw(b"null")


class Request(Struct, Generic[T]):
    hook: str
    hookInstance: Id
    context: Context
    fhirServer: Annotated[str, Meta(max_length=1024)] | None = None
    fhirAuthorization: Authorization | None = None
    prefetch: T | None = None


Prefetch = Mapping[str, Resource | Page | None]
HookRequest = Request[Prefetch]

_ENVELOPE = msgspec.json.Decoder(Request[dict[str, Raw]])
_NULL = Raw(b"null")


def parse(decoder: msgspec.json.Decoder[T], body: bytes) -> T:
    """Decode a request body, or refuse it with the path of the field at fault."""
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        # The only message of msgspec's that quotes a value.
        message = re.sub(
            r"^Invalid (enum )?value .*?(?=( - at `[^`]*`)?\Z)", "Invalid value", str(error), flags=re.S
        )
        raise Refusal(400, message) from None
    except msgspec.DecodeError as error:
        raise Refusal(400, str(error)) from None
    except UnicodeDecodeError:
        raise Refusal(400, "JSON is malformed: it is not UTF-8") from None
    except RecursionError:
        raise Refusal(400, "JSON is nested too deeply") from None


def request_decoder(searches: Sequence[Search]) -> Callable[[bytes], HookRequest]:
    """The fast way: one pass, which leaves the Observations to be decoded as they are read."""
    shapes: dict[str, Any] = {PATIENT_KEY: Resource}
    shapes |= {it.key: Page if it.codes and not it.optional else Resource for it in searches}
    fields = [(key, shape | None | UnsetType, UNSET) for key, shape in shapes.items()]
    decode = msgspec.json.Decoder(Request[msgspec.defstruct("Prefetch", fields)]).decode  # type: ignore[misc]

    def decoded(body: bytes) -> HookRequest:
        request: Request[Any] = decode(body)
        sent = zip(shapes, astuple(request.prefetch), strict=True) if request.prefetch else ()
        request.prefetch = {key: page for key, page in sent if page is not UNSET}
        return request

    return decoded


def read_request(
    body: bytes, hook: str, decoder: Callable[[bytes], HookRequest] | None = None
) -> HookRequest:
    if is_crowded(body):
        raise Refusal(413, f"The body {CROWDED}.")
    try:
        request = (decoder or _read_resource_by_resource)(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        request = _read_resource_by_resource(body)
    if request.hook != hook:
        raise Refusal(400, f"This service answers the {hook} hook - at `$.hook`")
    context = request.context
    if hook == "encounter-start" and context.encounterId is None:
        raise Refusal(400, "Object missing required field `encounterId` - at `$.context`")
    context.patientId = context.patientId.removeprefix("Patient/")
    # It goes into FHIR searches, where these characters would reach other patients.
    if not _PATIENT_ID.fullmatch(context.patientId):
        raise Refusal(400, "Expected a FHIR id - at `$.context.patientId`")
    if request.fhirAuthorization and not request.fhirServer:
        raise Refusal(400, "`fhirServer` is required with `fhirAuthorization`")
    return request


def _read_resource_by_resource(body: bytes) -> HookRequest:
    """The slow way, on which one odd resource does not spoil the rest."""
    sent = parse(_ENVELOPE, body)
    prefetch: dict[str, Resource | None] = {}
    for key, raw in (sent.prefetch or {}).items():
        # What is no resource counts as left out: it is fetched, or reported as unchecked.
        with suppress(msgspec.DecodeError):
            prefetch[key] = None if raw == _NULL else decode(raw)
    return Request(
        sent.hook, sent.hookInstance, sent.context, sent.fhirServer, sent.fhirAuthorization, prefetch
    )


def lacks_drafts(request: HookRequest) -> bool:
    """The specification requires them, but Epic sends none to a service without its Unsigned Order scopes."""
    return request.hook.startswith("order-") and request.context.draftOrders == _NULL


def draft_orders(context: Context) -> list[Resource]:
    try:
        return [] if context.draftOrders == _NULL else flatten(decode(context.draftOrders))
    except msgspec.DecodeError:
        raise Refusal(400, "Expected a FHIR Bundle - at `$.context.draftOrders`") from None
