"""Findings that clinicians type in on a page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from uuid import NAMESPACE_URL, uuid5

from msgspec import Struct

from cds.store.database import Connection, announce_change
from models.core.chart import Entry

# So that the next nightly job assesses the patient again.
_REVIEW = """
update screened_patient set review_at = now() where (patient, server) in (select patient, server from changed)
"""


def entered_for(connection: Connection, server: str, patients: list[str]) -> dict[str, list[Entry]]:
    """By patient, oldest first."""
    found = defaultdict(list)
    for patient, *fields in connection.execute(
        "select patient, extract(epoch from entered_at)::float8, name, value, id::text, entered_by"
        " from entered_finding where patient = any(%s) and server = %s order by entered_at",
        [patients, server],
        prepare=False,
    ):
        found[patient].append(Entry(*fields))
    return found


def entries(connection: Connection, server: str, patient: str) -> list[Entry]:
    return entered_for(connection, server, [patient])[patient]


def lock(connection: Connection, server: str, patient: str) -> None:
    """Until the transaction ends, so that the second of two people who save at once sees the first."""
    connection.execute("select pg_advisory_xact_lock(hashtext(%s), hashtext(%s))", [server, patient])


def enter(
    connection: Connection, server: str, patient: str, values: Mapping[str, float], by: str, form: str
) -> list[str]:
    """The entries' ids. They come from `form`, so sending it again adds nothing and restores nothing."""
    ids = [uuid5(NAMESPACE_URL, repr((form, server, patient, by, *it))) for it in values.items()]
    connection.execute(
        f"""
        with changed as (
            insert into entered_finding (server, patient, entered_by, entered_at, id, name, value)
            select %s, %s, %s, statement_timestamp(), *
            from unnest(%s::uuid[], %s::text[], %s::float8[]) as new (id, name, value)
            where id not in (select id from withdrawn_finding where patient = %s)
            on conflict do nothing returning *
        ) {_REVIEW}
        """,
        [server, patient, by, ids, list(values), list(values.values()), patient],
    )
    announce_change(connection)
    return list(map(str, ids))


class Entered(Struct):
    server: str
    patient: str
    patient_name: str  # known only while the patient is on the worklist
    entry: Entry


def newest(connection: Connection, search: str | None, before: str | None, count: int) -> list[Entered]:
    """Of all patients, or those whose patient id or author is `search`. `before` is an entry's id."""
    rows = connection.execute(
        """
        select server, patient, coalesce((
                   select max(listed.name) from worklist_entry as listed
                   where (listed.patient, listed.server) = (it.patient, it.server)), ''),
               extract(epoch from entered_at)::float8, name, value, id::text, entered_by
        from entered_finding as it
        where (%(search)s::text is null or %(search)s in (patient, entered_by))
          and coalesce(
              (entered_at, id)
              < (select entered_at, id from entered_finding where id::text = %(before)s), true
          )
        order by entered_at desc, id desc limit %(count)s
        """,
        {"search": search, "before": before and before.replace("\0", ""), "count": count},
        prepare=False,
    )
    return [Entered(row[0], row[1], row[2], Entry(*row[3:])) for row in rows]


def patients_with_entries(connection: Connection, since: float) -> list[tuple[str, str, float]]:
    """The server, the patient and the time of each entry since then."""
    return connection.execute(
        "select server, patient, extract(epoch from entered_at)::float8 from entered_finding"
        " where entered_at > to_timestamp(%s)",
        [since],
    ).fetchall()


def withdraw(connection: Connection, entry: str, by: str) -> Sequence[tuple[str, str]]:
    """It no longer counts, and stays on record. Gives its server and patient, unless it had already gone."""
    return connection.execute(
        f"""
        with changed as (delete from entered_finding where id = %s::uuid returning *), due as ({_REVIEW})
        insert into withdrawn_finding (id, server, patient, name, value, entered_by, entered_at, withdrawn_by)
        select id, server, patient, name, value, entered_by, entered_at, %s from changed
        returning server, patient
        """,
        [entry, by],
    ).fetchall()
