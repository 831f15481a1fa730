"""Labcards from Python. These names are reached as `cds.score`, `cds.backtest` and so on."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import chain, groupby
from typing import TYPE_CHECKING, Literal, TypeVar, cast

import msgspec
from msgspec.structs import replace

from cds.files.blocks import BLOCK_BYTES, Block
from cds.files.pipeline import FileJob, Run, Scoring
from cds.files.site import site_models, site_reader
from cds.files.spool import batched
from cds.problems import Problem
from cds.scoring.evaluate import ModelResult
from fhir_mappings.as_of import When, parse_each
from models.core import advice
from models.core.advice import Advice
from models.core.assessment import Assessment
from models.core.chart import Chart
from models.core.errors import LabcardsError

if TYPE_CHECKING:
    from cds.backtesting.run import Backtest

T = TypeVar("T", bound=str | os.PathLike[str])
File = str | os.PathLike[str]
Source = File | Mapping[str, object] | Iterable[File | Mapping[str, object]]

_pack = msgspec.msgpack.Encoder().encode


def score(
    source: Source,
    as_of: When | Mapping[str, When] = None,
    *,
    models: str | Iterable[str] = (),
    model_files: File | Iterable[File] = (),
    problems: list[Problem] | None = None,
    processes: int | None = None,
) -> list[Assessment]:
    """An assessment for each patient and model, in order of patient id and then model id.

    `models` are ids to keep to, and `model_files` a site's own definitions to add. The other
    arguments are those of `read_charts`.
    """
    chosen = site_models(_several(models), _several(model_files))
    job = Scoring(site_reader(), chosen, parse_each(as_of), _pack_assessments, whole_charts=False)
    unpack = msgspec.msgpack.Decoder(list[Assessment]).decode
    return [
        assessment for packed in outputs_of(source, job, problems, processes) for assessment in unpack(packed)
    ]


def read_charts(
    source: Source,
    as_of: When | Mapping[str, When] = None,
    *,
    problems: list[Problem] | None = None,
    processes: int | None = None,
) -> Iterator[Chart]:
    """Each patient's chart, in order of id, without holding them all in memory.

    `source` is a file, a folder, a resource or Bundle as a dict, or a list of those.
    `as_of` is a date (the whole of it), a time, "latest" for each patient's newest result, or None
    for now. It may map patient ids to those; patients not in the mapping are then left out.
    A bad file or line raises LabcardsError, unless `problems` is a list to collect them in.
    Large inputs use several processes, unless `processes` says how many.
    """
    job = Scoring(site_reader(), (), parse_each(as_of), _pack_chart)
    return map(msgspec.msgpack.Decoder(Chart).decode, outputs_of(source, job, problems, processes))


def backtest(
    source: Source,
    *,
    models: str | Iterable[str] = (),
    model_files: File | Iterable[File] = (),
    against: File | Iterable[File] = (),
    outcome: str | Iterable[str] = (),
    outcomes: File | None = None,
    start: str | date | None = None,
    end: str | date | None = None,
    followed_to: str | date | None = None,
    answer: Literal["override", "accept", "none"] = "override",
    sample: int = 20,
    problems: list[Problem] | None = None,
    processes: int | None = None,
) -> "Backtest":
    """What the cards would have been, replayed day by day.

    The arguments are those of `score`, and the options of `cds backtest`, whose JSON the result mirrors.
    """
    from cds.backtesting.run import Plan  # it loads the settings and the store, which scoring does without

    plan = Plan(
        models=_several(models),
        model_files=_several(model_files),
        against=_several(against),
        outcome=_several(outcome),
        outcomes=outcomes,
        start=start,
        end=end,
        followed_to=followed_to,
        answer=answer,
        sample=sample,
    )
    return plan.result(outputs_of(source, plan.job, problems, processes))


def advise(assessment: Assessment) -> Advice | None:
    """The words of the card for an assessment, or None where there is nothing to say."""
    return advice.advise(assessment) or (
        advice.unchecked_advice(assessment) if assessment.unchecked else None
    )


def _several(given: T | Iterable[T]) -> list[T]:
    return [cast(T, given)] if isinstance(given, str | os.PathLike) else list(given)


def _pack_assessments(chart: Chart, results: Sequence[ModelResult]) -> bytes:
    return _pack([it.assessment for it in results])


def _pack_chart(chart: Chart, results: Sequence[ModelResult]) -> bytes:
    return _pack(chart)


def outputs_of(
    source: Source, job: FileJob, problems: list[Problem] | None, processes: int | None
) -> Iterator[bytes]:
    """Reads all the input at once, so that it is the call which raises and not a later loop."""
    items: Iterable[object] = [source]
    if isinstance(source, Iterable) and not isinstance(source, str | bytes | Mapping):
        items = source
    paths, dicts = [], []
    for number, item in enumerate(items, 1):
        if isinstance(item, str | os.PathLike):
            paths.append(item)
        else:
            dicts.append(_block(number, item))
    blocks = [it for it in dicts if it.kind != "lines"]
    # Results are read in bulk, as from a file. A run of them keeps its items' numbers as its lines'.
    results = enumerate(it for it in dicts if it.kind == "lines")
    for _, unbroken in groupby(results, lambda it: it[1].line - it[0]):
        for some in batched((it for _, it in unbroken), lambda it: len(it.data), BLOCK_BYTES):
            blocks.append(replace(some[0], data=b"\n".join(it.data for it in some)))
    run = Run(paths, blocks, processes=processes, strict=problems is None)
    outputs = run.outputs(job)
    first = next(outputs, None)
    if problems is not None:
        problems += run.problems.listed()
    if run.without_patient:
        warnings.warn(f"{run.without_patient:,} results name no patient, and were not used.", stacklevel=3)
    return iter(()) if first is None else chain([first], outputs)


def _block(number: int, item: object) -> Block:
    if not isinstance(item, Mapping):
        raise LabcardsError(f"Expected a path or a FHIR resource as a dict, not {type(item).__name__}.")
    try:
        text = msgspec.json.encode(dict(item))
    except (TypeError, ValueError, RecursionError):
        return Block(f"item {number}", 0, "refused", b"", "it cannot be written as JSON")
    if item.get("resourceType") == "Observation":
        return Block("the list", number, "lines", text)
    return Block(f"item {number}", 1, "document", text)
