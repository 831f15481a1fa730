"""Step 3: the packed facts of one partition to charts.

Give it every piece of the partition, in any order; a piece given twice changes nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cds.files.facts import Record, unpack
from fhir_mappings.as_of import AsOf, chart_of
from fhir_mappings.facts import Fact
from models.core.chart import Chart

MOST_RESULTS = 20_000  # of one test or finding, for one patient: as many as a search may give
DAMAGED_FILE = "damaged_file"  # the gap on every chart, where data were lost and nothing tells whose


def charts(
    pieces: Iterable[bytes], as_of: AsOf | Mapping[str, AsOf], damaged: bool = False
) -> Iterator[Chart]:
    """In order of patient id. With a mapping, only the patients in it."""
    for record in unpack(pieces):
        if own := (as_of if isinstance(as_of, AsOf) else as_of.get(record.patient)):
            yield chart_from(record, own, damaged)


def chart_from(record: Record, as_of: AsOf, damaged: bool) -> Chart:
    facts, cut = (
        _newest(record.facts) if len(record.facts) > MOST_RESULTS else (record.facts, frozenset[str]())
    )
    chart = chart_of(record.patient, facts, as_of, cut)
    chart.merged = record.merged
    if damaged:
        chart.gaps += (DAMAGED_FILE,)
    if len({fact.person.birth for fact in record.facts if fact.person} - {None}) > 1:
        chart.gaps += ("two_patients_with_one_id",)
    return chart


def _newest(facts: Sequence[Fact]) -> tuple[list[Fact], frozenset[str]]:
    """The facts within the limit, and the names of those that are past it."""
    by_name = defaultdict(list)
    for fact in facts:
        by_name[fact.name].append(fact)
    cut = frozenset(name for name, some in by_name.items() if name and len(some) > MOST_RESULTS)
    for name in cut:
        by_name[name] = sorted(by_name[name], key=lambda fact: (_time(fact), fact.source))[-MOST_RESULTS:]
    return [fact for some in by_name.values() for fact in some], cut


def _time(fact: Fact) -> float:
    item = fact.result or fact.finding or fact.aside
    return (item.time or 0) if item else 0
