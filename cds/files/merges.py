"""Merged patients: a retired id's facts go to the survivor, who may be in any partition.

https://hl7.org/fhir/R4/patient.html#links
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec.structs import replace

from cds.files.facts import NOBODY, DatedFact, Merge, pack, partition_of, unpack_fact, unpack_piece
from cds.files.references import resolved
from fhir_mappings.facts import Fact, Stage


def survivors(merges: Iterable[Merge]) -> dict[str, str]:
    """By retired id, at the end of any chain. An id that was split among several patients stays itself."""
    links = defaultdict(set)
    for retired, survivor in merges:
        links[retired].add(survivor)
    ends: dict[str, str] = {}
    for start in sorted(links):
        chain: dict[str, None] = {}
        at = start
        while at not in ends and at not in chain and len(links.get(at, ())) == 1:
            chain[at] = None
            [at] = links[at]
        ends |= dict.fromkeys(chain, ends.get(at, at))
    return {retired: survivor for retired, survivor in ends.items() if retired != survivor}


def moves(
    merges: Collection[Merge], partitions: int, read: Callable[[int], Iterable[bytes]], counts: Counter[str]
) -> Iterator[dict[int, bytes]]:
    """Pieces to add, by partition, once every block has been read. `read` gives a partition's pieces."""
    ends = survivors(it for it in merges if it[1])
    for home in sorted({partition_of(reference, partitions) for reference, other in merges if not other}):
        found: dict[int, list[tuple[str, bytes]]] = defaultdict(list)
        for patient, fact in resolved(read(home), ends):
            counts["without_patient"] += not patient
            found[partition_of(patient, partitions)] += [(patient, pack(fact))] * bool(patient)
        yield {partition: pack(items) for partition, items in found.items() if items}
    homes: defaultdict[int, dict[str, str]] = defaultdict(dict)
    for retired, survivor in ends.items():
        homes[partition_of(retired, partitions)][retired] = survivor
    for home, leaving in homes.items():
        added = defaultdict(list)
        for retired, survivor in leaving.items():
            note = NOBODY, pack((retired, survivor))
            added[home].append(note)
            # The survivor gets a chart even if the files say nothing else of them.
            blank = survivor, pack(Fact(survivor, "Patient/", "", Stage.PENDING))
            added[partition_of(survivor, partitions)] += note, blank
        for piece in read(home):
            for patient, packed in unpack_piece(piece):
                if patient in leaving:
                    survivor, fact = leaving[patient], unpack_fact(packed)
                    if fact.source.startswith("Patient/"):  # only its stamp, which dates the merge
                        fact = DatedFact(patient, "Patient/", fact.updated, Stage.PENDING)
                    fact = replace(fact, patient=fact.patient.removesuffix(patient) + survivor)
                    added[partition_of(survivor, partitions)].append((survivor, pack(fact)))
        yield {partition: pack(items) for partition, items in added.items()}
