"""Step 2: a block to packed facts, partitioned by patient.

A patient's partition depends only on the id and the number of partitions, so every machine agrees
on it. Blocks can be read in any order, and reading one again gives the same bytes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from zlib import crc32

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cds.files.blocks import MIB, Block
from cds.files.contents import Contents
from cds.problems import Problem
from fhir_mappings.facts import LOGICAL, NO_SUBJECT, Fact, Stage, identifiers, logical_id, patient_id
from fhir_mappings.history import as_any_medicine, awaited_medication, drugs
from fhir_mappings.observations import ALL_TIME, Since
from fhir_mappings.reader import Reader
from fhir_mappings.resources import Resource
from models.core.chart import UNREADABLE, Reason, SetAside

PARTITION_BYTES = 32 * MIB  # of FHIR JSON
MAX_PARTITIONS = 2_048
_MOST_MET = 500_000  # which bounds the memory

NOBODY = ""  # in a piece, in place of a patient: a merge follows, and not a fact
# In place of a patient, before a reference: a fact that waits for it follows, or what it points to.
REFERENCE, TARGET = "?", "/"
_ELSEWHERE = "!"  # before a reference to another server than the files are known to be from
_UNKNOWN = "urn:unknown"  # a server that no reference names

Merge = tuple[str, str]  # a retired id and the one that replaces it; or a reference to resolve, and ""

ALWAYS, NEVER = 0, 10**7  # days before and after every date's ordinal


class DatedFact(Fact):
    """With the days on which the chart had it. Only a back-test works them out; others pack plain facts."""

    since: int = ALWAYS
    until: int = NEVER  # the first day without it
    doubt: str = ""
    is_result: bool = False


pack = msgspec.msgpack.Encoder().encode
unpack_piece = msgspec.msgpack.Decoder(list[tuple[str, bytes]]).decode
_unpack_merge = msgspec.msgpack.Decoder(Merge).decode
unpack_waiting = msgspec.msgpack.Decoder(tuple[str, DatedFact]).decode
unpack_fact = msgspec.msgpack.Decoder(DatedFact).decode


class Extract(Struct):
    """What a block held. `pieces` has the packed facts of each partition that it touched."""

    pieces: dict[int, bytes] = {}
    problems: list[Problem] = []
    tally: Counter[str] = msgspec.field(default_factory=Counter)  # of resources, by type
    listed: Counter[str] = msgspec.field(default_factory=Counter)  # the same, as a manifest has them
    damaged: bool = False  # data were lost that may be anyone's
    without_patient: int = 0  # results and findings that a model could use, had they named a patient
    merges: list[Merge] = []

    @classmethod
    def of(cls, contents: Contents, pieces: dict[int, bytes]) -> "Extract":
        return cls(pieces, contents.problems.listed(), contents.tally, contents.listed, contents.damaged)


class Record(Struct):
    """All that the files say of one patient."""

    patient: str
    facts: list[DatedFact]
    merged: tuple[str, ...]


def partition_count(expected_bytes: int) -> int:
    """Enough partitions for each to fit easily in memory. Keep one number for the whole of a job."""
    return min(expected_bytes // PARTITION_BYTES + 1, MAX_PARTITIONS)


def partition_of(patient: str, partitions: int) -> int:
    return crc32(patient.encode()) % partitions


class Wanted(Struct):
    """For a run that needs no whole chart. A patient whose results are all too old is still assessed."""

    since: Since
    met: set[str] = set()  # the subjects who have a fact


def extract(
    reader: Reader, block: Block, partitions: int, server: str = "", wanted: Wanted | None = None
) -> Extract:
    """Never raises for bad input. Where a bad line tells whose it is, that patient gets a fact saying so."""
    contents = Contents(block)
    return extract_from(reader, contents, contents, partitions, server, wanted=wanted)


def extract_from(
    reader: Reader,
    contents: Contents,
    resources: Iterable[Resource],
    partitions: int,
    server: str = "",
    with_observations: bool = False,
    wanted: Wanted | None = None,
) -> Extract:
    """`extract`, for a caller that looks at the `resources` of `contents` as they pass.

    Unless it asks `with_observations`, ordinary results are read in bulk, and do not pass.
    """
    packed: defaultdict[int, list[tuple[str, bytes]]] = defaultdict(list)
    without_patient = 0
    merges: list[Merge] = []
    awaited: set[str] = set()

    def wait(reference: str, patient: str, fact: Fact) -> None:
        awaited.add(reference)
        packed[partition_of(reference, partitions)].append((REFERENCE + reference, pack((patient, fact))))

    def read() -> Iterator[tuple[Sequence[Fact], str]]:
        """Facts, and any Medication that they wait for."""
        since, met = (wanted.since, wanted.met) if wanted else (ALL_TIME, None)
        if met and len(met) > _MOST_MET:
            met.clear()
        if not with_observations:
            yield contents.read_ordinary(lambda it: reader.read_many(it, server or _UNKNOWN, since, met)), ""
        for resource in resources:
            medication = ""
            if resource.resourceType != "Observation":
                if resource.link and resource.resourceType == "Patient":
                    merges.extend(_merges(resource, server or contents.server))
                for reference, name in _targets(reader, resource):
                    target = Fact("", "", "", Stage.PENDING, name)
                    packed[partition_of(reference, partitions)].append((TARGET + reference, pack(target)))
                if medication := awaited_medication(resource):
                    resource = as_any_medicine(resource)
            yield reader.read(resource, server or contents.server or _UNKNOWN), medication

    for facts, medication in read():
        for fact in facts:
            # A reference to anything else, such as a Group or a Device, keeps its slash.
            if not (patient := fact.patient) or ("/" in patient and not patient.startswith(LOGICAL)):
                if (patient := patient and patient_id(patient)) and "/" not in patient:
                    # An absolute reference. Where the server is not known, `unpack` weighs it.
                    base = fact.patient.rpartition("/Patient/")[0]
                    mark = _ELSEWHERE if server or contents.server else ""
                    fact = replace(fact, patient=f"{mark}{base}/Patient/{patient}")
                else:
                    without_patient += bool(fact.name)
                    if patient or not contents.owner:
                        continue
                    patient = contents.owner
                    fact = unclaimed(fact, patient)
            if "?" in patient:
                if fact.name:
                    wait(patient, contents.owner, fact)
            elif medication:
                wait("/".join(medication.partition("/_history")[0].split("/")[-2:]), patient, fact)
            else:  # this is `partition_of`, without the cost of a call
                packed[crc32(patient.encode()) % partitions].append((patient, pack(fact)))
    for gap in contents.gaps:
        source = f"{PurePath(contents.block.file).name}, line {gap.line}"
        aside = SetAside("", source, Reason.MALFORMED, "it could not be read, and may have held any result")
        fact = Fact(gap.patient, source, "", Stage.PENDING, aside=aside)
        packed[partition_of(gap.patient, partitions)].append((gap.patient, pack(fact)))
    found = Extract.of(contents, {key: pack(items) for key, items in packed.items()})
    found.without_patient, found.merges = without_patient, merges + [(it, "") for it in sorted(awaited)]
    return found


def _targets(reader: Reader, resource: Resource) -> list[tuple[str, str]]:
    """The references that may point to it, each with the patient's id or a class of drug."""
    if resource.resourceType == "Patient":
        return [(known_as, resource.id) for it in identifiers(resource) if (known_as := logical_id(it))]
    if resource.resourceType == "Medication":
        return [
            (f"Medication/{resource.id}", name) for name in ("", *sorted(drugs(resource, reader.terminology)))
        ]
    return []


def _merges(person: Resource, server: str) -> Iterator[Merge]:
    for link in person.link:
        other = patient_id(link.other.reference, server) if link.other else ""
        if other and person.id and other != person.id and "/" not in other:
            if link.type == "replaced-by":
                yield person.id, other
            elif link.type == "replaces":
                yield other, person.id


def unclaimed(fact: Fact, owner: str) -> Fact:
    """A result with no subject, inside one patient's record, is set aside on that chart as a hook would."""
    aside = fact.aside
    if fact.name and (aside is None or aside.reason in UNREADABLE):
        aside = fact.set_aside(NO_SUBJECT)
    return replace(
        fact, patient=owner, updated="", stage=Stage.PENDING, result=None, finding=None, aside=aside
    )


def unpack(pieces: Iterable[bytes]) -> Iterator[Record]:
    """In order of id, without the retired ones. Only one patient's facts are unpacked at a time."""
    packed: defaultdict[str, list[bytes]] = defaultdict(list)
    for piece in pieces:
        for patient, fact in unpack_piece(piece):
            packed[patient].append(fact)
    for key in [key for key in packed if key.startswith((REFERENCE, TARGET))]:
        del packed[key]
    merged = defaultdict(list)
    for retired, survivor in sorted(set(map(_unpack_merge, packed.pop(NOBODY, ())))):
        packed.pop(retired, None)
        merged[survivor].append(retired)
    for patient in sorted(packed):
        facts = list(map(unpack_fact, packed.pop(patient)))
        if {fact.patient for fact in facts} != {patient}:
            _claim(patient, facts)
        yield Record(patient, facts, tuple(merged.get(patient, ())))


def _claim(patient: str, facts: list[DatedFact]) -> None:
    """An absolute reference means this patient if all references agree. The chart sets the others aside."""
    references = {fact.patient for fact in facts if fact.name and not fact.patient.startswith(_ELSEWHERE)}
    if len({reference.partition("://")[2] for reference in references}) <= 1:
        for fact in facts:
            if not fact.patient.startswith(_ELSEWHERE):
                fact.patient = patient
