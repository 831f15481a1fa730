"""The worklist: filter it, sort it, mark entries as followed up, export it."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from urllib.parse import urlencode
from uuid import UUID

import msgspec
from msgspec import Struct
from starlette.responses import Response, StreamingResponse

from cds.pages.explanation import explain
from cds.pages.site import PageError, Visit
from cds.store.database import Connection
from cds.store.record.audit import Viewer, record_access
from cds.store.record.entries import entered_for
from cds.store.record.evaluations import stored_evaluation
from cds.store.reporting import worklist
from cds.store.reporting.worklist import Filter, Level, Order, State, WorklistEntry
from cds.store.reporting.worklist_export import export_csv, export_excel

SEARCH_SECONDS = 12 * 3600
LONGEST_SEARCH = 300
LONGEST_NOTE = 500
_EXCEL = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def subject_of(viewer: Viewer) -> str:
    return f"worklist {viewer.name}"


class Choice(Struct, omit_defaults=True):
    """The user's place in the list, which every link and form carries on."""

    state: State = "open"
    model: str | None = None
    level: Level | None = None
    server: str | None = None
    order: Order = "urgent"
    after: str | None = None
    search: str | None = None  # sealed for this user, since it may be a patient's name

    @classmethod
    def of(cls, given: Mapping[str, str]) -> "Choice":
        try:
            return msgspec.convert({name: text for name, text in given.items() if text}, cls)
        except msgspec.ValidationError:
            raise PageError(400, "That is not a filter of the worklist", "Open the worklist again.") from None

    @classmethod
    def sent(cls, visit: Visit, viewer: Viewer) -> "Choice":
        """What the filter form holds now."""
        visit.require_ticket(subject_of(viewer))
        words = visit.form.get("patient", "").removeprefix("Patient/")[:LONGEST_SEARCH]
        search = words and visit.site.seals.seal(f"search {viewer.name}", words, visit.now)
        return cls.of(visit.form | {"search": search, "after": ""})

    def words(self, visit: Visit, viewer: Viewer) -> str | None:
        return visit.site.seals.open(
            f"search {viewer.name}", self.search or "", str, SEARCH_SECONDS, visit.now
        )

    def filter(self, visit: Visit, viewer: Viewer) -> Filter:
        return Filter(
            self.state, self.model, self.level, self.server, self.words(visit, viewer), _silent(visit)
        )

    def on(self, path: str, **changes: str | None) -> str:
        fields = msgspec.to_builtins(self) | changes
        return f"{path}?{urlencode({name: text for name, text in fields.items() if text})}".rstrip("?")


def _silent(visit: Visit) -> frozenset[str]:
    active = visit.site.service.active
    return frozenset(active.titles.keys() - active.live.keys())


class Marking(Struct):
    """A mark that was asked for, as the next page is told of it."""

    entry: int
    evaluation: UUID
    marks_seen: int
    done: bool
    note: str = ""
    row: int | None = None  # where the entry stood in the list; None from its own page
    stands: bool = False

    @classmethod
    def of(cls, form: Mapping[str, str]) -> "Marking":
        try:
            entry, evaluation, seen, wanted = form["mark"].split()
            row = int(form["row"]) if "row" in form else None
            note, stands = " ".join(form.get("note", "").split()), form.get("stands") == "True"
            return cls(int(entry), UUID(evaluation), int(seen), wanted == "done", note, row, stands)
        except (KeyError, ValueError):
            raise PageError(400, "This form cannot be read", "Open the worklist again.") from None


async def worklist_page(visit: Visit, viewer: Viewer) -> Response:
    if "mark" in visit.form:
        return await _mark(visit, viewer, subject_of(viewer))
    if visit.posted:
        return visit.redirect(Choice.sent(visit, viewer).on("/worklist"))
    visit.recall(subject_of(viewer))
    choice = Choice.of(visit.request.query_params)
    wanted, marking = choice.filter(visit, viewer), Marking.of(visit.form) if visit.form else None

    def page(connection: Connection) -> Response:
        found = worklist.page(connection, wanted, choice.order, choice.after)
        shown = {it.id for it in found.entries}
        # It stays in its place for now, so that the list does not jump and the mark can be undone.
        if marking and marking.entry not in shown and (marked := _entry(visit, connection, marking.entry)):
            row = marking.row or 0
            found.entries[row:row] = [marked]
        record_access(connection, viewer, "list", [it.evaluation for it in found.entries])
        everything = worklist.counts(connection, Filter("all"))
        levels: Counter[str] = Counter()
        for count in worklist.counts(connection, wanted):
            levels[count.level] += count.entries
        titles = {count.model: count.model for count in everything} | visit.site.service.active.titles
        hidden = {it.model for it in everything if it.model in wanted.silent and not it.followed_up}
        return visit.render(
            "worklist.html",
            choice=choice,
            words=wanted.patient,
            found=found,
            levels=levels,
            titles={model: title for model, title in titles.items() if model not in wanted.silent},
            hidden=sorted(titles[model] for model in hidden),
            servers=sorted({count.server for count in everything}),
            marking=marking,
            marks=worklist.marks_of(connection, found.entries),
            amended=_amended(visit, connection, found.entries),
            chart_url=visit.site.service.runtime.settings.chart_url,
            ticket=visit.ticket(subject_of(viewer)),
        )

    return await visit.site.query(page)


def _entry(visit: Visit, connection: Connection, entry_id: int) -> WorklistEntry | None:
    entry = worklist.entry(connection, entry_id)
    return entry if entry and entry.model not in _silent(visit) else None


def _amended(visit: Visit, connection: Connection, listed: Sequence[WorklistEntry]) -> set[int]:
    """The entries whose row does not yet count a finding that their page does."""
    live = visit.site.service.active.live
    entered = {
        server: entered_for(connection, server, [it.patient for it in listed])
        for server in {it.server for it in listed}
    }
    return {
        it.id
        for it in listed
        for finding in entered[it.server].get(it.patient, ())
        if it.model in live
        and finding.name in live[it.model].windows
        and finding.time > it.assessed_at.timestamp()
    }


async def _mark(visit: Visit, viewer: Viewer, subject: str) -> Response:
    visit.require_ticket(subject)
    asked = Marking.of(visit.form)
    if len(asked.note) > LONGEST_NOTE:
        raise PageError(
            400, "Nothing was changed", f"A note takes {LONGEST_NOTE} characters. Go back and shorten it."
        )

    def mark(connection: Connection) -> Response:
        stands = worklist.mark(
            connection, asked.entry, asked.evaluation, viewer.name, asked.done, asked.note, asked.marks_seen
        )
        kept: dict[str, str] = {key: visit.form[key] for key in ("mark", "row") if key in visit.form}
        kept |= {"stands": str(stands), "note": "" if stands else asked.note}
        return visit.redirect(f"{visit.here(form=visit.keep(subject, kept))}#entry-{asked.entry}")

    return await visit.site.change(mark)


async def entry_page(visit: Visit, viewer: Viewer) -> Response:
    entry_id, choice = visit.request.path_params["entry"], Choice.of(visit.request.query_params)
    subject = f"{subject_of(viewer)} {entry_id}"
    if "mark" in visit.form:
        return await _mark(visit, viewer, subject)
    visit.recall(subject)

    def page(connection: Connection) -> Response:
        entry = _entry(visit, connection, entry_id)
        evaluation = entry and stored_evaluation(connection, entry.evaluation)
        if not (entry and evaluation):
            advice = "A later assessment or an erasure removed it, or its model is now silent."
            raise PageError(
                404, "This entry has left the worklist", advice, ("Worklist", choice.on("/worklist"))
            )
        evaluation.assessments = [it for it in evaluation.assessments if it.model == entry.model]
        return explain(
            visit,
            connection,
            evaluation,
            viewer,
            subject,
            entry.name,
            "entry.html",
            entry=entry,
            choice=choice,
            marks=worklist.marks_of(connection, [entry])[entry.id],
            marking=Marking.of(visit.form) if "mark" in visit.form else None,
        )

    return await (visit.site.change if visit.posted else visit.site.query)(page)


async def export(visit: Visit, viewer: Viewer) -> Response:
    """Of the filter in the form, applied or not. A piece at a time, so that memory stays flat."""
    choice, site, is_excel = Choice.sent(visit, viewer), visit.site, visit.form.get("format") == "xlsx"
    write = export_excel if is_excel else export_csv

    def exported() -> Iterator[bytes]:
        with site.database.connect() as own:  # closed with the generator, and so never while in use
            yield from write(own, choice.filter(visit, viewer), viewer, choice.order)

    pieces, first = exported(), b""
    while not first:  # until now, a fault can still be told on a page
        first = await site.query(lambda _: next(pieces))

    async def body() -> AsyncIterator[bytes]:
        yield first
        while (piece := await site.query(lambda _: next(pieces, None))) is not None:
            yield piece

    headers = {"Content-Disposition": f'attachment; filename="worklist.{"xlsx" if is_excel else "csv"}"'}
    return StreamingResponse(body(), headers=headers, media_type=_EXCEL if is_excel else "text/csv")
