"""The three steps on one machine, in bounded memory, with output in order of patient id."""

import heapq
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from operator import itemgetter

import msgspec

from cds.files.blocks import MIB, Block, expected_bytes, find_files
from cds.files.charts import charts
from cds.files.contents import shortfalls
from cds.files.facts import Extract, Merge, Wanted, extract, partition_count
from cds.files.merges import moves
from cds.files.spans import Span, SpanReader, spans_or_blocks
from cds.files.spool import Spool, batched
from cds.files.workers import Workers, usable_processes
from cds.problems import Problem, ProblemList
from cds.scoring.evaluate import ModelResult, evaluate_all
from cds.scoring.windows import read_since, widest_windows
from fhir_mappings.as_of import AsOf
from fhir_mappings.reader import Reader
from models.core.chart import Chart
from models.core.errors import LabcardsError
from models.core.model import Model

PARALLEL_BYTES = 24 * MIB  # below this, starting processes costs more than it saves
_TASK_BYTES = 4 * MIB
_PAGE_BYTES = 32 * 1024  # the merge holds one page of each partition

_json_lines = msgspec.json.Encoder().encode_lines
_unpack_page = msgspec.msgpack.Decoder(list[tuple[str, bytes]]).decode


class FileJob(ABC):
    """What to take from each block, and what to make of each partition."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.spans = SpanReader()
        self.wanted: Wanted | None = None

    def extract(self, block: Block, partitions: int) -> Extract:
        return extract(self.reader, block, partitions, wanted=self.wanted)

    @abstractmethod
    def finish(self, pieces: list[bytes], damaged: bool) -> Iterator[tuple[str, bytes]]:
        """Each patient's id and output, in order of id. With `damaged`, anyone's data may be lost."""


class Scoring(FileJob):
    """Charts and their assessments, as `write` puts them."""

    def __init__(
        self,
        reader: Reader,
        models: Sequence[Model],
        as_of: AsOf | Mapping[str, AsOf],
        write: Callable[[Chart, list[ModelResult]], bytes],
        whole_charts: bool = True,
    ) -> None:
        """Without `whole_charts`, results that no model would read may be left off them."""
        super().__init__(reader)
        if not whole_charts and isinstance(as_of, AsOf) and as_of.time is not None:
            self.wanted = Wanted(read_since(widest_windows(tuple(models)), as_of.time))
        self._models, self._as_of, self._write = models, as_of, write

    def finish(self, pieces: list[bytes], damaged: bool) -> Iterator[tuple[str, bytes]]:
        for chart, results in evaluate_all(self._models, charts(pieces, self._as_of, damaged)):
            yield chart.patient, self._write(chart, results)


def json_lines(chart: Chart, results: Iterable[ModelResult]) -> bytes:
    return _json_lines([it.assessment for it in results])


class Run:
    """One pass over files and blocks. The counts and problems are complete before the first output."""

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        blocks: Sequence[Block] = (),
        *,
        processes: int | None = None,
        strict: bool = False,
        progress: Callable[[bool, float], None] = lambda has_read, share: None,
    ) -> None:
        """With `strict`, the first problem is raised. `progress` hears the share read, then finished."""
        self.files = find_files(paths)
        self.problems = ProblemList()
        self.resources = 0
        self.without_patient = 0
        self._blocks, self._strict, self._progress = blocks, strict, progress
        self._size = size = expected_bytes(self.files) + sum(len(block.data) for block in blocks)
        self._processes = processes or (usable_processes() if size >= PARALLEL_BYTES else 1)
        self._partitions = partition_count(size)

    def outputs(self, job: FileJob) -> Iterator[bytes]:
        """Each patient's output from `job`."""
        with closing(Spool()) as pages:
            with closing(Workers(job, self._processes)) as workers, closing(Spool()) as facts:
                damaged = self._gather(workers, facts)
                keys = facts.used_keys()
                partitions = ((list(facts.take(key)), damaged) for key in keys)
                self._progress(True, 0)
                for key, paged in enumerate(workers.map(_finish, partitions, _light_partition)):
                    for page in paged:
                        pages.add(key, page)
                    self._progress(True, (key + 1) / len(keys))
            runs = [chain.from_iterable(map(_unpack_page, pages.take(key))) for key in pages.used_keys()]
            for _, output in heapq.merge(*runs, key=itemgetter(0)):
                yield output

    def _gather(self, workers: Workers[FileJob], facts: Spool) -> bool:
        """Whether data were lost that may be anyone's."""
        parts: Iterable[Span | Block] = chain(spans_or_blocks(self.files), self._blocks)
        tasks = self._tasks(parts)
        tally, listed = Counter[str](), Counter[str]()
        merges: list[Merge] = []
        damaged = False
        for found in chain.from_iterable(workers.map(_extract, tasks, _light_batch)):
            self._note(found.problems)
            tally.update(found.tally)
            listed.update(found.listed)
            merges += found.merges
            damaged |= found.damaged
            self.without_patient += found.without_patient
            for partition, piece in found.pieces.items():
                facts.add(partition, piece)
        self._note(short := shortfalls(tally, listed))
        self.resources = tally.total()
        if not self.resources and not self.problems.listed():
            raise LabcardsError("There is nothing to read: no FHIR resources were found.")
        counts = Counter[str]()
        for pieces in moves(merges, self._partitions, facts.read, counts):
            for partition, piece in pieces.items():
                facts.add(partition, piece)
        self.without_patient += counts["without_patient"]
        return damaged or bool(short)

    def _tasks(self, parts: Iterable[Span | Block]) -> Iterator[tuple[list[Span | Block], int]]:
        done = 0
        for batch in batched(parts, _size, _TASK_BYTES):
            self._progress(False, min(done / (self._size or 1), 0.99))  # the size of gzip is a guess
            done += sum(map(_size, batch))
            yield batch, self._partitions

    def _note(self, problems: list[Problem]) -> None:
        if problems and self._strict:
            raise LabcardsError(str(problems[0]))
        self.problems.extend(problems)


def _size(part: Span | Block) -> int:
    return part.stop - part.start if isinstance(part, Span) else len(part.data) + 1024


def _light_batch(task: tuple[list[Span | Block], int]) -> bool:
    return sum(map(_size, task[0])) < 32 * MIB


def _light_partition(task: tuple[list[bytes], bool]) -> bool:
    return sum(map(len, task[0])) < 32 * MIB


def _extract(job: FileJob, task: tuple[list[Span | Block], int]) -> list[Extract]:
    parts, partitions = task
    extracts = []
    for part in parts:
        found = job.extract(
            part if isinstance(part, Block) else job.spans.block(part, numbered=False), partitions
        )
        if found.problems and isinstance(part, Span):  # only a problem needs its line's number
            if job.wanted:
                job.wanted.met.clear()  # their facts were in what is now thrown away
            found = job.extract(job.spans.block(part, numbered=True), partitions)
        extracts.append(found)
    return extracts


def _finish(job: FileJob, task: tuple[list[bytes], bool]) -> list[bytes]:
    pages = batched(job.finish(*task), lambda output: len(output[1]), _PAGE_BYTES)
    return [msgspec.msgpack.encode(page) for page in pages]
