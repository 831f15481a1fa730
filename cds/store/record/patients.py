"""All that the database holds on one patient, and how long it is held.

A table is covered here if it has `server` and `patient` columns, so a new one cannot be forgotten.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from psycopg import sql

from cds.store.database import Connection
from cds.store.record.records import unpack_chart
from models.core.errors import LabcardsError

_OF_PATIENT = "(server, patient) = (%(server)s, %(patient)s)"
_BY_REFERENCE = {
    "feedback": f"card in (select id::text from card where {_OF_PATIENT})",
    "assessment": f"evaluation in (select id from evaluation where {_OF_PATIENT})",
}
_WHOLE = {"evaluation": "whole_evaluation", "assessment": "whole_assessment"}
_DATED_BY = {
    "feedback": "recorded_at",
    "undelivered": "recorded_at",
    "entered_finding": "entered_at",
    "withdrawn_finding": "withdrawn_at",
    "page_view": "viewed_at",
}
_EXPIRY_BATCH = 5000
_DELETING = 0x1ABCDE1E
_MAY_HOLD = """
select server from job where state = 'running'
union select server from erasure where digest = patient_digest(server, %s)
"""
_READING_ERASURES = """
select virtualtransaction from pg_locks
where relation = 'erasure'::regclass
  and database = (select oid from pg_database where datname = current_database())
"""
_NOT_LISTED = """not exists (
    select from worklist_entry where (patient, server) = (row.patient, row.server) and not followed_up)"""


def _tables(connection: Connection) -> list[str]:
    rows = connection.execute(
        """
        select relname from pg_class join pg_attribute on attrelid = pg_class.oid
        where relnamespace = current_schema()::regnamespace and relkind = 'r'
          and attname in ('server', 'patient')
        group by relname having count(*) = 2 order by relname
        """
    )
    return [name for (name,) in rows]


def _conditions(connection: Connection) -> dict[str, str]:
    return _BY_REFERENCE | dict.fromkeys(_tables(connection), _OF_PATIENT)


def _statement(verb: str, table: str, condition: str) -> sql.Composed:
    return sql.SQL("{} from {} as row where {}").format(
        sql.SQL(verb), sql.Identifier(table), sql.SQL(condition)
    )


@contextmanager
def _deleting(connection: Connection) -> Iterator[None]:
    """A transaction, one at a time: two that hand charts on to each other's rows would deadlock."""
    with connection.transaction():
        connection.execute("set transaction isolation level read committed")
        connection.execute("select pg_advisory_xact_lock(%s)", [_DELETING])
        yield


def find_server(connection: Connection, patient: str, server: str | None) -> str:
    """The same id on two servers is two people, so an id alone will do only where it has one server."""
    query = sql.SQL(" union ").join(
        sql.SQL("select server from {} where patient = %(patient)s").format(sql.Identifier(table))
        for table in _tables(connection)
    )
    servers = sorted(found for (found,) in connection.execute(query, {"patient": patient}))
    if not servers or (server is not None and server.rstrip("/") not in servers):
        # A running job may have staged the patient, or an erasure may have been cut short.
        servers = sorted({*servers, *(found for (found,) in connection.execute(_MAY_HOLD, [patient]))})
    matches = [found for found in servers if server is None or found == server.rstrip("/")]
    if len(matches) == 1:
        return str(matches[0])
    if not servers:
        raise LabcardsError("Nothing is stored for that patient id.")
    raise LabcardsError(
        f"Say which patient with --server. That id is known from: {', '.join(map(repr, servers))}."
    )


def export(connection: Connection, server: str, patient: str) -> dict[str, Any]:
    with connection.transaction():
        connection.execute("set transaction isolation level repeatable read")
        record = {}
        for table, condition in _conditions(connection).items():
            query = _statement("select to_json(row)", _WHOLE.get(table, table), condition)
            record[table] = [
                row for (row,) in connection.execute(query, {"server": server, "patient": patient})
            ]
    for row in record["evaluation"]:
        chart = unpack_chart(bytes.fromhex(row["chart"][2:]), row["chart_format"], row.pop("as_of"))
        row["chart"] = msgspec.to_builtins(chart)
    return {"server": server, "patient": patient} | record


def ids_of(connection: Connection, server: str, patient: str) -> set[str]:
    """The patient's id, and each that was merged with it."""
    query = f"select chart, chart_format from evaluation where {_OF_PATIENT} and chart is not null"
    rows = connection.execute(query, {"server": server, "patient": patient})
    charts = [unpack_chart(*row) for row in rows]
    return {patient, *(other for it in charts for other in (it.patient, *it.merged) if other)}


def erased_since(connection: Connection, server: str, patients: Sequence[str], read_at: float) -> set[str]:
    """Call it in the transaction that would store these patients: `bar` waits for that to end."""
    rows = connection.execute(
        "select patient from unnest(%s::text[]) as patient where exists (select from erasure)"
        " and (select erased_at from erasure where digest = patient_digest(%s, patient)) >= to_timestamp(%s)",
        [patients, server, read_at],
        prepare=False,
    )
    return {patient for (patient,) in rows}


def bar(connection: Connection, server: str, patient: str) -> None:
    """Once this returns, nothing that has been read of the patient so far can be stored."""
    connection.execute(
        "insert into erasure values (patient_digest(%(server)s, %(patient)s), %(server)s, now())"
        " on conflict (digest) do update set erased_at = now()",
        {"server": server, "patient": patient},
    )
    # These looked before that row was there. To wait by taking a lock would hold up every hook.
    earlier = set(connection.execute(_READING_ERASURES))
    while earlier := earlier & set(connection.execute(_READING_ERASURES)):
        time.sleep(0.05)


def cards_of(connection: Connection, server: str, patient: str) -> set[str]:
    """Inside a transaction, this also holds off feedback on them."""
    query = f"select id::text from card where {_OF_PATIENT} for update"
    return {card for (card,) in connection.execute(query, {"server": server, "patient": patient})}


def erase(connection: Connection, server: str, patient: str) -> dict[str, int]:
    """The rows deleted, by table."""
    counts = {}
    with _deleting(connection):
        cards_of(connection, server, patient)
        for table, condition in _conditions(connection).items():
            # Assessments go with their evaluation, once a call that came since has taken what it repeats.
            statement = _statement("select" if table == "assessment" else "delete", table, condition)
            counts[table] = connection.execute(statement, {"server": server, "patient": patient}).rowcount
    return counts


EXPIRED = """recorded_at < {} and not exists (
    select from worklist_entry where evaluation = evaluation.id and not followed_up)"""
_EXPIRE = f"""
with old as (select id from evaluation where {EXPIRED.format("%s")} limit %s),
said as (
    delete from feedback where card in (select card.id::text from card join old on old.id = evaluation)
)
delete from evaluation where id in (select id from old)
"""


def expire(connection: Connection, days: int) -> int:
    """Delete what is older than `days`, a little at a time, and return how many evaluations went.

    An open worklist entry keeps its evaluation, and what was typed in for its patient.
    """
    cutoff = connection.execute("select now() - make_interval(days => %s)", [days]).fetchall()[0][0]
    total = 0
    deleted = None
    while deleted != 0:
        with _deleting(connection):
            deleted = connection.execute(_EXPIRE.encode(), [cutoff, _EXPIRY_BATCH]).rowcount
        total += deleted
    for table, column in _DATED_BY.items():
        statement = sql.SQL("delete from {} as row where {} < %s and {}").format(
            sql.Identifier(table),
            sql.Identifier(column),
            sql.SQL(_NOT_LISTED if table == "entered_finding" else "true"),
        )
        connection.execute(statement, [cutoff])
    return total
