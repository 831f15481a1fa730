"""The worklist: patients whom a job found at risk or could not check, and who has followed them up."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal
from uuid import UUID

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from cds.store.database import Connection
from cds.store.record.records import unpack_chart
from cds.store.rows import as_json
from fhir_mappings.contacts import Contact
from models.core.advice import Advice
from models.core.assessment import URGENCY, Concern
from models.core.chart import Chart
from models.core.errors import LabcardsError
from models.core.news import Known, is_news

Level = Literal["critical", "warning", "info", "unchecked"]
State = Literal["open", "followed-up", "all"]
Order = Literal["urgent", "newest", "oldest"]

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class _Entry(Struct):
    """What a job has to say of one patient and model."""

    server: str
    patient: str
    model: str
    version: str
    evaluation: UUID
    assessed_at: datetime
    result: str | None
    summary: str
    level: Level  # the advice's indicator, or "unchecked" where there is no advice
    severity: int  # comparable only within a model
    unchecked: bool  # also true beside advice, where something could not be fetched or read


class Listing(_Entry):
    concerns: Sequence[Concern] = ()
    is_news: bool = True


class WorklistEntry(_Entry):
    id: int  # safe in a URL: it says nothing of the patient
    priority: int
    listed_at: datetime  # or when it last had news
    followed_up_by: str | None
    followed_up_at: datetime | None
    covered: Any  # its concerns at the later of those two times, as JSON
    held: str | None  # why it stays, though the newest assessment would not list it so
    name: str
    birth_date: str
    record_number: str
    clinician: str
    clinician_reference: str

    @property
    def contact(self) -> Contact:
        return Contact(
            self.name, self.birth_date, self.record_number, self.clinician, self.clinician_reference
        )

    @property
    def particulars(self) -> list[str]:
        """What tells the patient from a namesake, and who looks after them."""
        clinician = self.clinician or self.clinician_reference
        parts = {"Born": self.birth_date, "Record": self.record_number, "Clinician": clinician}
        return [f"{label} {text}" for label, text in parts.items() if text]

    def reopens_for(self, advice: Advice) -> bool:
        if self.covered is None:  # an entry from before schema 4 covers what had been measured by then
            is_newer = any(it.time > self.assessed_at.timestamp() for it in advice.concerns)
            return is_newer or URGENCY[advice.indicator] > URGENCY.get(self.level, 0)
        known = [Known(msgspec.convert(self.covered, list[Concern]))]
        return any(is_news(concern, known) for concern in advice.concerns)


class Filter(Struct, frozen=True):
    """None stands for any. The level "unchecked" also finds advice that could not be fully checked."""

    state: State = "open"
    model: str | None = None
    level: Level | None = None
    server: str | None = None
    patient: str | None = None  # an id, or words that are each in a part of the patient's `Contact`
    silent: frozenset[str] = frozenset()  # models whose entries are not shown


class Page(Struct):
    entries: list[WorklistEntry]
    after: str | None  # for the next page; None on the last. It is safe in a URL.


class EntryCount(Struct):
    server: str
    model: str
    level: Level
    unchecked: bool
    followed_up: bool
    entries: int


COLUMNS = ", ".join(f"entry.{name}" for name in WorklistEntry.__struct_fields__)
_WANTED = """
    (%(state)s = 'all' or followed_up = (%(state)s = 'followed-up'))
    and (%(model)s::text is null or model = %(model)s)
    and model <> all(%(silent)s::text[])
    and (%(server)s::text is null or server = %(server)s)
    and (%(level)s::text is null or level = %(level)s or (%(level)s = 'unchecked' and unchecked))
"""


# PostgreSQL reads this only for a query that names it.
_FOUND = """
    with found as materialized (
        select id, server, model, level, priority, unchecked, followed_up, listed_at, 1 as entries
        from worklist_entry where patient = %(patient)s or search_text like all (%(words)s::text[]))
"""


def _groups(wanted: Filter) -> str:
    source = "worklist_tally" if wanted.patient is None else "found"
    return f"""
        select server, model, level, unchecked, followed_up, sum(entries)::bigint as entries, priority
        from {source} where {_WANTED} group by 1, 2, 3, 4, 5, 7 having sum(entries) > 0
    """


def _parameters(wanted: Filter) -> dict[str, object]:
    fields = asdict(wanted)
    silent = list(fields.pop("silent"))
    given = {name: text and text.replace("\0", "\ufffd") for name, text in fields.items()}
    words = ["%" + re.sub(r"[%_\\]", r"\\\g<0>", it) + "%" for it in _folded(given["patient"] or "").split()]
    return given | {"words": words or None, "silent": silent}


def _folded(text: str) -> str:
    """Without case, accents or commas. PostgreSQL's own folding depends on how the database was made."""
    letters = unicodedata.normalize("NFKD", text).casefold().replace(",", " ").replace("\u2019", "'")
    return "".join(it for it in letters if not unicodedata.combining(it))


def counts(connection: Connection, wanted: Filter) -> list[EntryCount]:
    """How many entries the filter finds, in groups to add up as a page needs."""
    query = f"""{_FOUND}
        select server, model, level, unchecked, followed_up, sum(entries)::bigint
        from ({_groups(wanted)}) as groups group by 1, 2, 3, 4, 5 order by 1, 2, 3, 4, 5
    """
    return [
        EntryCount(*row) for row in connection.execute(query.encode(), _parameters(wanted), prepare=False)
    ]


def page(
    connection: Connection, wanted: Filter, order: Order = "urgent", after: str | None = None, size: int = 50
) -> Page:
    """Each group of like entries is one run of an index, so a page is the best of each group's first few."""
    direction, beyond, start = ("asc", ">", "-infinity") if order == "oldest" else ("desc", "<", "infinity")
    parameters = _parameters(wanted) | {"size": size + 1, "priority": 2**31 - 1, "time": start, "id": 0}
    if after is not None:
        parameters |= _position(after)
    by_time = f"listed_at {direction}, id {direction}"
    time, groups, ordering = "%(time)s::timestamptz", "true", by_time
    if order == "urgent":
        time = f"case when groups.priority = %(priority)s then {time} else 'infinity' end"
        groups, ordering = "groups.priority <= %(priority)s", f"priority desc, {by_time}"
    query = f"""{_FOUND}
        select {COLUMNS} from (
            select id from ({_groups(wanted)}) as groups, lateral (
                select id, listed_at from {"worklist_entry" if wanted.patient is None else "found"} as it
                where (it.model, it.priority, it.followed_up, it.unchecked, it.server)
                    = (groups.model, groups.priority, groups.followed_up, groups.unchecked, groups.server)
                  and (listed_at, id) {beyond} ({time}, %(id)s::bigint)
                order by {by_time} limit %(size)s
            ) as leaders
            where {groups} order by {ordering} limit %(size)s
        ) as chosen join worklist_entry as entry using (id) order by {ordering}
    """
    entries = [WorklistEntry(*row) for row in connection.execute(query.encode(), parameters, prepare=False)]
    if len(entries) <= size:
        return Page(entries, None)
    last = entries[size - 1]
    return Page(entries[:size], f"{last.priority}_{(last.listed_at - _EPOCH) // _MICROSECOND}_{last.id}")


def _position(after: str) -> dict[str, object]:
    try:
        priority, time, entry = map(int, after.split("_"))
        if max(abs(priority), abs(entry)) < 2**63:
            return {"priority": priority, "time": _EPOCH + time * _MICROSECOND, "id": entry}
    except (ValueError, OverflowError):
        pass
    raise LabcardsError("That is not a place in the worklist. Start again from its first page.")


def entry(connection: Connection, entry_id: int) -> WorklistEntry | None:
    query = f"select {COLUMNS} from worklist_entry as entry where id = %s"
    row = connection.execute(query.encode(), [entry_id]).fetchone()
    return WorklistEntry(*row) if row else None


class Mark(Struct):
    followed_up: bool  # or opened again
    by: str
    at: datetime
    note: str


def marks_of(connection: Connection, entries: Sequence[WorklistEntry]) -> dict[int, list[Mark]]:
    """By entry, each time that its patient was followed up for that model or opened again. Newest first."""
    found: dict[int, list[Mark]] = {it.id: [] for it in entries}
    for entry_id, *fields in connection.execute(
        "select id, mark.followed_up, marked_by, marked_at, note"
        " from worklist_entry join follow_up as mark using (patient, server, model)"
        " where id = any(%s) order by marked_at desc",
        [list(found)],
        prepare=False,
    ):
        found[entry_id].append(Mark(*fields))
    return found


def mark(
    connection: Connection,
    entry_id: int,
    evaluation: UUID,
    by: str,
    followed_up: bool = True,
    note: str = "",
    marks_seen: int | None = None,
) -> bool:
    """Mark an entry as followed up, or open it again, and say whether it now stands as this user asked.

    `evaluation` and `marks_seen` are what the user saw. If either has changed, nothing is done: nobody
    may sign off a result that they have not seen, or replace a colleague's mark unawares.
    """
    with connection.transaction():
        connection.execute("select from worklist_entry where id = %s for no key update", [entry_id])
        if (found := entry(connection, entry_id)) is None or found.evaluation != evaluation:
            return False
        marks = marks_of(connection, [found])[entry_id]
        if bool(found.followed_up_at) == followed_up:  # perhaps by this same form, sent twice
            return bool(marks) and (marks[0].by, marks[0].note) == (by, note)
        if marks_seen not in (None, len(marks)):
            return False
        connection.execute(
            """
            with marked as (
                update worklist_entry
                set followed_up_by = case when %(done)s then %(by)s end,
                    followed_up_at = case when %(done)s then statement_timestamp() end,
                    covered = concerns
                where id = %(id)s returning server, patient, model, evaluation
            )
            insert into follow_up
                (server, patient, model, evaluation, followed_up, marked_by, marked_at, note)
            select *, %(done)s, %(by)s, statement_timestamp(), %(note)s from marked
            """,
            {"id": entry_id, "by": by, "done": followed_up, "note": note},
        )
    return True


_PUT = """
insert into worklist_entry as was (server, patient, model, version, evaluation, assessed_at, result, summary,
                                   level, severity, unchecked, concerns, covered)
select server, patient, model, version, evaluation, assessed_at, result, summary, level, severity, unchecked,
       concerns, case when is_news then concerns end
from json_to_recordset(%s::text::json) as (
    server text, patient text, model text, version text, evaluation uuid, assessed_at timestamptz,
    result text, summary text, level text, severity integer, unchecked boolean,
    concerns json, is_news boolean)
on conflict (patient, server, model) do update
set (version, evaluation, assessed_at, result, summary, level, severity, unchecked, concerns)
  = (excluded.version, excluded.evaluation, excluded.assessed_at, excluded.result, excluded.summary,
     excluded.level, excluded.severity, excluded.unchecked, excluded.concerns),
    held = null,
    covered = coalesce(excluded.covered, was.covered, excluded.concerns),
    (listed_at, followed_up_by, followed_up_at) = (
        select case when news then now() else was.listed_at end,
               case when not news then was.followed_up_by end,
               case when not news then was.followed_up_at end
        from (select excluded.covered is not null as news) as change)
"""


def put(connection: Connection, listings: Sequence[Listing]) -> None:
    """Add or replace entries. One with news is open again."""
    if listings:
        connection.execute(_PUT, [as_json([replace(it, severity=_severity(it)) for it in listings])])


def _severity(listing: Listing) -> int:
    """The worst of its measures. Or MELD 40 would sink below 35 when a kidney injury leads its advice."""
    measured = (it for it in listing.concerns if it.worse_by)
    return max([listing.severity, *(Advice("", it.urgency, (it,)).severity for it in measured)])


def of_patients(connection: Connection, server: str, patients: list[str]) -> list[WorklistEntry]:
    query = f"select {COLUMNS} from worklist_entry as entry where patient = any(%s) and server = %s"
    return [
        WorklistEntry(*row) for row in connection.execute(query.encode(), [patients, server], prepare=False)
    ]


def identify(connection: Connection, server: str, contacts: Mapping[str, Contact]) -> None:
    """Say who these patients are, on whatever entries they have."""
    rows = []
    for entry in of_patients(connection, server, list(contacts)):
        new = contacts[entry.patient]
        if new.clinician_reference and new.clinician_reference == entry.clinician_reference:
            new = replace(new, clinician=new.clinician or entry.clinician)  # it could not be read this time
        if new != entry.contact:
            parts = new.name, new.birth_date, new.record_number, new.clinician or new.clinician_reference
            rows.append(asdict(new) | {"id": entry.id, "search_text": _folded(" ".join(parts))})
    if rows:
        connection.execute(
            """
            update worklist_entry as it
            set (name, birth_date, record_number, clinician, clinician_reference, search_text)
              = (new.name, new.birth_date, new.record_number, new.clinician, new.clinician_reference,
                 new.search_text)
            from json_populate_recordset(null::worklist_entry, %s::text::json) as new where it.id = new.id
            """,
            [as_json(rows)],
        )


def remove(connection: Connection, entries: list[int]) -> None:
    if entries:
        connection.execute("delete from worklist_entry where id = any(%s)", [entries])


def hold(connection: Connection, entries: Sequence[WorklistEntry]) -> None:
    """Keep these entries as they were assessed, with the words that say why."""
    if entries:
        connection.execute(
            "update worklist_entry as it set (held, unchecked, level, summary)"
            " = (given.held, given.unchecked, given.level, given.summary)"
            " from json_to_recordset(%s::text::json) as given"
            " (id bigint, held text, unchecked boolean, level text, summary text) where it.id = given.id",
            [as_json(entries)],
        )


def hold_unread(connection: Connection, server: str, since: float, why: str) -> int:
    """Mark the open entries of a server's patients who have not been read since then, and count them."""
    return connection.execute(
        "update worklist_entry as it set held = %s, unchecked = true from screened_patient as last"
        " where (last.patient, last.server) = (it.patient, it.server) and it.server = %s"
        " and read_at < to_timestamp(%s) and held is null and not followed_up",
        [why, server, since],
    ).rowcount


def chart_behind(connection: Connection, entry: WorklistEntry) -> Chart:
    query = "select chart, chart_format from evaluation where id = %s"
    [packed] = connection.execute(query, [entry.evaluation], binary=True)
    return unpack_chart(*packed)
