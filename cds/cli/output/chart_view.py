"""What `cds chart` prints: how each Observation was read, or how much of them all."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from cds.cli.output.terminal import counted
from cds.files.blocks import Block
from cds.files.contents import Contents
from cds.files.facts import Extract, extract_from, partition_of, unpack
from cds.files.pipeline import FileJob
from fhir_mappings.as_of import AsOf, chart_of
from fhir_mappings.coverage import Coverage
from fhir_mappings.reader import Explanation, Reader
from fhir_mappings.resources import Resource
from models.core.chart import UNREADABLE, Chart
from models.core.text import plain
from models.core.vocabulary import label

_unpack_explained = msgspec.msgpack.Decoder(tuple[bytes, list[Explanation]]).decode
_unpack_counts = msgspec.msgpack.Decoder(list[tuple[Explanation, int]]).decode
_json_lines = msgspec.json.Encoder().encode_lines


class Explaining(FileJob):
    """Each patient's Observations, as lines of text or of JSON."""

    def __init__(self, reader: Reader, as_of: AsOf, json: bool) -> None:
        super().__init__(reader)
        self._as_of, self._json = as_of, json

    def extract(self, block: Block, partitions: int) -> Extract:
        contents = Contents(block)
        explained: defaultdict[int, list[Explanation]] = defaultdict(list)

        def resources() -> Iterator[Resource]:
            for resource in contents:
                for item in self.reader.explain(resource):
                    explained[partition_of(item.patient, partitions)].append(item)
                yield resource

        found = extract_from(self.reader, contents, resources(), partitions, with_observations=True)
        found.pieces = {
            key: msgspec.msgpack.encode((found.pieces.get(key, b""), explained[key]))
            for key in sorted({*found.pieces, *explained})
        }
        found.merges = []  # each resource is shown under the id that it names
        return found

    def finish(self, pieces: list[bytes], damaged: bool) -> Iterator[tuple[str, bytes]]:
        packed = []
        explained: defaultdict[str, list[Explanation]] = defaultdict(list)
        for piece, items in map(_unpack_explained, pieces):
            packed.append(piece)
            for item in items:
                explained[item.patient].append(item)
        facts = {it.patient: it.facts for it in unpack(filter(None, packed))}
        for patient in sorted({*facts, *explained}):
            chart = chart_of(patient, facts.get(patient, ()), self._as_of)
            yield patient, self.write(chart, _weighed(explained[patient], chart))

    def write(self, chart: Chart, explanations: Iterable[Explanation]) -> bytes:
        ordered = sorted(explanations, key=_order)
        if self._json:
            return _json_lines(ordered)
        lines = [f"Patient {chart.patient}" if chart.patient else "No patient", *map(_line, ordered)]
        lines += _history(chart)
        return "".join(f"{plain(line)}\n" for line in [*lines, ""]).encode()


def _history(chart: Chart) -> Iterator[str]:
    """What Conditions, Procedures and the like added to the chart."""
    rows = [
        (it.date, "finding", f"{label(name)} {'present' if it.present else 'absent'}", it.source)
        for name, findings in chart.findings.items()
        for it in findings
    ]
    rows += [
        (it.date, "set-aside", f"{label(it.name) or 'Unknown'}: {it.detail}", it.source)
        for it in chart.set_aside
    ]
    return (_row(*row) for row in rows if not row[-1].startswith("Observation/"))


def _row(date: str, outcome: str, text: str, source: str) -> str:
    return f"  {date:<10}  {outcome:<10}  {text}  [{source}]"


def _weighed(explanations: list[Explanation], chart: Chart) -> Iterator[Explanation]:
    """A value that reads well alone may yet be set aside on the chart: corrected later, say."""
    asides = {(item.source, item.name): item for item in chart.set_aside}
    kept = {(name, it.source, it.date, it.value) for name, series in chart.results.items() for it in series}
    kept |= {
        (name, it.source, it.date, it.present) for name, series in chart.findings.items() for it in series
    }
    for item in explanations:
        aside = asides.get((item.source, item.name))
        if aside and item.outcome == "read" and (item.name, item.source, item.date, item.value) not in kept:
            item = replace(item, outcome="set-aside", detail=aside.detail, value=None, reason=aside.reason)
        yield item


def _order(item: Explanation) -> tuple[bool, str, str, str, str, str, str, str]:
    return (
        not item.name,
        item.date,
        item.name,
        item.source,
        item.text,
        item.raw_value,
        item.raw_unit,
        item.detail,
    )


def _line(item: Explanation) -> str:
    sent = f"{item.raw_value} {item.raw_unit}".strip() or "no value"
    codes = " ".join(coding.code for coding in item.codes)
    named = label(item.name) if item.name else item.text[:60] or "Unnamed"
    if item.outcome != "read":
        said = f"{sent[:60]}: {item.detail}"
    else:
        said = item.detail if sent == item.detail else f"{item.detail}, from {sent[:60]}"
        said += ", by its name" * item.by_name
    return _row(item.date, item.outcome, f"{named} {said}", f"{item.source} {codes}".strip())


class Counting(FileJob):
    """Explanations that differ only in whose they are and what they measured, counted together."""

    def extract(self, block: Block, partitions: int) -> Extract:
        contents = Contents(block)
        counts = Counter(
            replace(it, patient="", source="", raw_value=it.raw_value and "?", detail="", value=None, date="")
            for resource in contents
            for it in self.reader.explain(resource)
        )
        return Extract.of(contents, {0: msgspec.msgpack.encode(list(counts.items()))})

    def finish(self, pieces: list[bytes], damaged: bool) -> Iterator[tuple[str, bytes]]:
        return (("", piece) for piece in pieces)


def coverage_of(outputs: Iterable[bytes]) -> Coverage:
    """From the outputs of `Counting`."""
    counts: Counter[Explanation] = Counter()
    for output in outputs:
        counts.update(dict(_unpack_counts(output)))
    coverage = Coverage()
    coverage.add(
        Counter(dict(sorted(counts.items(), key=lambda pair: (-pair[1], _order(pair[0]))))).elements()
    )
    return coverage


def summary_json(coverage: Coverage) -> bytes:
    summary = {
        "needed": coverage.needed,
        "share_read": coverage.share,
        "read_by_name": coverage.by_name,
        "outcomes": coverage.outcomes,
        "read": coverage.read,
        "set_aside": {reason.value: count for reason, count in coverage.set_aside.items()},
        "unmapped_codes": [
            {"system": system, "code": code, "count": count}
            for (system, code), count in coverage.unmapped_codes.most_common()
        ],
        "unknown_units": [
            {"analyte": analyte, "unit": unit, "count": count}
            for (analyte, unit), count in coverage.unknown_units.most_common()
        ],
    }
    return _json_lines([summary])


def summary_text(coverage: Coverage) -> bytes:
    read, needed = coverage.read.total() - coverage.by_name, coverage.needed
    lines = ["No result that a model needs was found."]
    if needed:  # rounded down, so that 100% means every one
        lines = [f"Read {read:,} of {counted(needed, 'needed result')} ({1000 * read // needed / 10:g}%)."]
    if coverage.by_name:
        lines.append(
            f"Read {coverage.by_name:,} more only by name. Map those, so that a hook's searches find them."
        )
    reasons = coverage.set_aside
    sections = {
        "Values in Observations": dict(coverage.outcomes),
        "Read": {label(name): count for name, count in coverage.read.items()},
        "Could not be read": {reason.value: reasons[reason] for reason in reasons if reason in UNREADABLE},
        "Rightly left out": {reason.value: reasons[reason] for reason in reasons if reason not in UNREADABLE},
    }
    for title, counts in sections.items():
        if counts:
            ordered = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
            lines += ["", title, *(f"  {count:>11,}  {name}" for name, count in ordered)]
    if coverage.unmapped_codes or coverage.unknown_units:
        lines += [
            "",
            "Not mapped. Complete the rows that a model needs, in a file named in CDS_MAPPINGS:",
            "",
        ]
        lines.append(coverage.site_csv().rstrip("\n"))
    return ("\n".join(lines) + "\n").encode()
