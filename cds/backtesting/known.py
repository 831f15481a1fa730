"""Each patient's chart as it stood on one past day, for validating and fitting."""

from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct

from cds.backtesting.dating import AT_EXPORT, DatingReader, day_of
from cds.backtesting.timeline import Timeline
from cds.files.facts import unpack
from cds.files.pipeline import FileJob
from fhir_mappings.reader import Reader
from models.core.chart import Chart


class Known(Struct):
    chart: Chart
    late: int  # records that speak of that day or before, and reached the chart after it
    undated: int  # those that cannot be shown to have been there


class KnownOn(FileJob):
    """Only the patients in `days`, which are ordinals."""

    def __init__(self, reader: Reader, days: Mapping[str, int]) -> None:
        super().__init__(DatingReader(reader))
        self._days = days

    def finish(self, pieces: list[bytes], damaged: bool) -> Iterator[tuple[str, bytes]]:
        for record in unpack(pieces):
            if record.patient in self._days:
                known = _known(Timeline(record, damaged), self._days[record.patient])
                yield record.patient, msgspec.msgpack.encode(known)


def _known(timeline: Timeline, day: int) -> Known:
    [(_, chart)] = timeline.charts([day])
    there = {it.source for it in timeline.facts if it.since <= day}
    left_out = {
        it.source: it.since
        for it in timeline.facts
        if it.source not in there and (item := it.result or it.finding) and day_of(item.date) <= day
    }
    undated = sum(since == AT_EXPORT for since in left_out.values())
    return Known(chart, len(left_out) - undated, undated)
