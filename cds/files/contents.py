"""The resources in a block, whether they stand alone or in a Bundle, an array or a saved hook request."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath

import msgspec
from msgspec import Raw, Struct

from cds.files.blocks import Block
from cds.problems import Problem, ProblemList
from fhir_mappings.facts import Fact, patient_id
from fhir_mappings.resources import MEDICATION_TYPES, Resource, decode, flatten

MAX_VALUES = 8_000_000  # in one document or line; 128 MiB of FHIR has about 6 million

_COMMON = frozenset({"Observation", "Condition", "Encounter", "Procedure", "MedicationRequest", "Patient"})
READ_TYPES = _COMMON | MEDICATION_TYPES | {"DiagnosticReport", "QuestionnaireResponse", "ServiceRequest"}
_TYPE_NAME = re.compile(r"([A-Z][a-z]+)+")
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_BYTE = re.compile(r" \(byte (\d+)\)")
_LIST = re.compile(rb"\s*\[\s*[^\s\]]")
_TYPE = re.compile(rb'"resourceType"\s*:\s*"(\w+)"')
# The bulk of what else is in an export. A bad line of one of these hides no result.
_NEVER_READ = frozenset(
    {"AllergyIntolerance", "CarePlan", "CareTeam", "Claim", "Coverage", "DocumentReference"}
    | {"ExplanationOfBenefit", "Goal", "Immunization", "Provenance", "SupplyDelivery"}
    | {"Device", "ImagingStudy", "Location", "Organization", "Practitioner", "PractitionerRole"}
)
# The names of files that may well hold no data.
_NO_DATA = re.compile(
    rf"(?<![a-z])(errors?|deleted|log|OperationOutcome|{'|'.join(sorted(_NEVER_READ))})(?![a-z])", re.I
)
# Each needs what follows the id, since an id that was cut short is someone else's.
_PATIENT = re.compile(
    rb'Patient\\?/([\w.-]{1,256})["/\\]'
    rb'|"subject"\s*:\s*\{[^{}]{0,512}?"urn:uuid:([\w-]{1,64})"'
    rb'|"patientId"\s*:\s*"([\w.-]{1,256})"'
)


class Gap(Struct, frozen=True):
    """Something of this patient's could not be read, and it may have been any result."""

    patient: str
    line: int


class _Context(Struct):
    patientId: str = ""


class _Output(Struct):
    type: str = ""
    count: int = 1


class _Envelope(Struct):
    """The fields that tell a hook request or a Bulk Data manifest."""

    hook: str = ""
    fhirServer: str | None = None
    context: _Context | None = None
    prefetch: dict[str, Raw] | None = None
    transactionTime: str = ""
    output: list[_Output] | None = None


_well_formed = msgspec.json.Decoder(Resource).decode
_values = msgspec.json.Decoder(Raw).decode_lines
_elements = msgspec.json.Decoder(list[Raw]).decode
_envelope = msgspec.json.Decoder(_Envelope).decode


class Contents:
    """Iterate once for the resources; after that, what it has found is complete.

    They come one at a time because that is much faster than a list, which outgrows the CPU's cache.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self.tally: Counter[str] = Counter()  # of resources, by type
        self.listed: Counter[str] = Counter()  # the same, as a manifest has them
        self.damaged = False  # data were lost that may be anyone's
        self.gaps: list[Gap] = []
        self.problems = ProblemList()
        self.owner = ""  # while the resources of one patient's Bundle or hook request pass, that patient
        self.server = ""  # and the server that it says they are from
        self._left: list[tuple[int, bytes]] | None = None

    @property
    def count(self) -> int:
        return self.tally.total()

    def read_ordinary(self, read_many: Callable[[list[bytes]], tuple[list[Fact], list[int]]]) -> list[Fact]:
        """Before iterating, which then leaves out the lines that this has read."""
        if self.block.kind != "lines" or len(self.block.data) > MAX_VALUES:
            return []
        lines = io.BytesIO(self.block.data).readlines()
        facts, left = read_many(lines)
        self._left = [(self.block.line + at, lines[at]) for at in left]
        self.tally += Counter(Observation=len(lines) - len(left))
        return facts

    def __iter__(self) -> Iterator[Resource]:
        block = self.block
        if block.kind == "refused":
            self._refuse(block.data, block.line, block.cause, cut=True)
        elif len(block.data) > MAX_VALUES and sum(map(block.data.count, b",{[")) > MAX_VALUES:
            self._refuse(
                block.data, block.line, f"it has over {MAX_VALUES:,} values; save it as NDJSON", cut=True
            )
        elif block.kind == "document":
            yield from self._text(block.data, block.line)
        else:
            plain = []
            lines = enumerate(io.BytesIO(block.data), block.line) if self._left is None else self._left
            for number, line in lines:
                if line.isspace():
                    continue
                try:
                    resource = _well_formed(line)
                except _NOT_JSON:
                    # Files joined by `cat` keep their byte order marks.
                    yield from self._text(line.removeprefix(codecs.BOM_UTF8), number)
                    continue
                if resource.resourceType in _COMMON:
                    plain.append(resource.resourceType)
                    yield resource
                else:
                    yield from self._members(flatten(resource), "", number, _server(resource))
            self.tally.update(plain)
        if block.line == 1 and self.tally.keys() <= {"OperationOutcome"}:
            self._check_empty()

    def _check_empty(self) -> None:
        """A server leaves a type with no data out of its export, so an empty file is a failed download."""
        is_blank = not self.block.data.removeprefix(codecs.BOM_UTF8).strip()
        if self.problems.listed() or _NO_DATA.search(PurePath(self.block.file).name):
            return
        if self.tally or is_blank:
            self._report(0, "it holds only an OperationOutcome" if self.tally else "it is empty", set())
            self.damaged = True

    def _text(self, text: bytes, line: int) -> Iterator[Resource]:
        """Any number of JSON values, as `jq` prints them."""
        if _LIST.match(text) and b'"resourceType"' not in text:
            self._refuse(text, line, "it is not a list of FHIR resources")
            return
        try:
            values = [item for value in _values(text) for item in _unlisted(value)]
        except _NOT_JSON as error:
            cause, offset = _syntax_error(error, text)
            cut = self.block.kind == "document" or not text.endswith(b"\n")
            self._refuse(text, line + text.rstrip().count(b"\n", 0, offset), cause, cut)
            return
        for value in values:
            try:
                resource = decode(value)
            except msgspec.DecodeError as error:
                yield from self._other(value, line, error)
            else:
                yield from self._members(flatten(resource), "", line, _server(resource))

    def _other(self, value: Raw, line: int, error: msgspec.DecodeError) -> Iterator[Resource]:
        try:
            envelope = _envelope(value)
        except _NOT_JSON:
            envelope = _Envelope()
        if envelope.hook and envelope.context:
            patient = envelope.context.patientId.removeprefix("Patient/")
            members = list(self._prefetched(envelope, patient, line))
            yield from self._members(members, patient, line, envelope.fhirServer or "")
        elif envelope.transactionTime and envelope.output is not None:
            for file in envelope.output:
                self.listed[file.type] += file.count
        else:
            misshapen = isinstance(error, msgspec.ValidationError) and not str(error).startswith("Bundle.")
            self._refuse(bytes(value), line, "it is not a FHIR resource" if misshapen else str(error))

    def _prefetched(self, request: _Envelope, patient: str, line: int) -> Iterator[Resource]:
        for value in (request.prefetch or {}).values():
            if value == Raw(b"null"):  # the EHR looked, and found nothing
                continue
            try:
                resource = decode(value)
            except msgspec.DecodeError:
                resource = None
            if resource is None or resource.resourceType == "OperationOutcome":
                self._report(line, "a prefetch in it had failed", {patient})
                continue
            if any(link.relation == "next" for link in resource.link):
                self._report(line, "a prefetch in it holds only the first page of its results", {patient})
            yield from flatten(resource)

    def _members(self, members: list[Resource], owner: str, line: int, server: str) -> Iterator[Resource]:
        patients = {member.id for member in members if member.resourceType == "Patient"}
        resources = [member for member in members if member.resourceType]
        suspects: set[str] = set()
        for member in members:
            if member.resourceType not in _COMMON and (cause := _loss(member)):
                if member.subject:
                    self._report(line, cause, {patient_id(member.subject.reference)})
                else:  # it may concern anyone here
                    suspects = suspects or {
                        owner,
                        *patients,
                        *(patient_id(it.subject.reference) for it in members if it.subject),
                    }
                    self._report(line, cause, set())
                    self.damaged |= not any(suspects)
        self._note_gaps(line, suspects)
        self.tally.update(it.resourceType for it in resources)
        self.owner = owner or (patients.pop() if len(patients) == 1 else "")
        self.server = server
        yield from resources
        self.owner = self.server = ""

    def _refuse(self, text: bytes, line: int, cause: str, cut: bool = False) -> None:
        """With `cut`, whatever came after this text is lost too."""
        types = {kind.decode() for kind in _TYPE.findall(text)}
        harmless = bool(types) and types <= _NEVER_READ
        named = () if harmless else _PATIENT.findall(text)
        self.damaged |= cut or not (named or harmless)
        self._report(line, cause, {b"".join(match).decode() for match in named})

    def _report(self, line: int, cause: str, patients: set[str]) -> None:
        self.problems.extend([Problem(self.block.file, line or None, cause)])
        self._note_gaps(line, patients)

    def _note_gaps(self, line: int, patients: set[str]) -> None:
        self.gaps += [Gap(patient, line) for patient in sorted(patients) if patient]


def shortfalls(tally: Mapping[str, int], listed: Mapping[str, int]) -> list[Problem]:
    """Only a manifest can show that a file is gone, or was cut at the end of a line."""
    return [
        Problem("The export", None, f"its manifest lists more of {kind} than the {tally.get(kind, 0):,} read")
        for kind, count in sorted(listed.items())
        if count > tally.get(kind, 0) and kind in READ_TYPES
    ]


def _server(bundle: Resource) -> str:
    """The base of its Patient's fullUrl."""
    urls = (it.fullUrl for it in bundle.entry if it.resource and it.resource.resourceType == "Patient")
    return next(urls, "").rpartition("/Patient/")[0]


def _loss(member: Resource) -> str | None:
    """Why this shows that something is missing from what came with it."""
    if not member.resourceType:
        return "it holds something that is not a FHIR resource"
    if not _TYPE_NAME.fullmatch(member.resourceType):
        return "its resourceType is not spelt as FHIR spells it"
    if member.issue and any(issue.severity in ("error", "fatal") for issue in member.issue):
        return "it holds an error from the server, so data may be missing"
    return None


def _unlisted(value: Raw) -> Iterator[Raw]:
    yield from _elements(value) if memoryview(value)[0] == ord("[") else [value]


def _syntax_error(error: Exception, text: bytes) -> tuple[str, int]:
    """The cause, and the byte at which it lies. msgspec's messages of this kind quote nothing."""
    if isinstance(error, RecursionError):
        return "JSON is nested too deeply", 0
    if isinstance(error, UnicodeDecodeError):
        return "JSON is not UTF-8", 0
    if byte := _BYTE.search(str(error)):
        return _BYTE.sub("", str(error)), int(byte[1])
    return "JSON is cut short", len(text.rstrip())
