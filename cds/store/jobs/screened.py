"""Where each patient stands with the jobs: which assessment is current, and when to look again."""

from collections.abc import Sequence
from uuid import UUID

from msgspec import Struct

from cds.store.database import Connection
from cds.store.rows import as_json
from models.core.chart import DAY


class PatientState(Struct):
    patient: str
    known_at: float
    as_of: float
    digest: UUID | None
    evaluation: UUID | None
    review_at: float | None
    sources: list[str] | None
    birth: float | None = None


class Candidate(Struct):
    """A patient under the nightly review. Unless `due`, only the ageing of the chart can make them so."""

    patient: str
    due: bool
    digest: UUID | None
    chart: bytes | None
    chart_format: int | None
    versions: list[list[str]]


# An evaluation is renewed when it is half way to expiry, so that a followed-up entry keeps its mark.
_LASTS = "recorded_at > now() - make_interval(secs => %(renew_after)s)"
_FOR_EVER = 1000 * 365 * DAY

# In order of patient, so that two workers take their locks in one order.
_ADVANCE = f"""
insert into screened_patient as was
select patient, %(server)s, to_timestamp(known_at), to_timestamp(%(read_at)s),
       least(to_timestamp(as_of), now()), %(models_digest)s, digest, evaluation,
       to_timestamp(review_at), sources, birth
from json_to_recordset(%(rows)s::text::json) as given (
    patient text, known_at float8, as_of float8, digest uuid, evaluation uuid,
    review_at float8, sources text[], birth float8)
order by patient collate "C"
on conflict (patient, server) do update
set (known_at, read_at, as_of, models_digest, digest, review_at, sources)
  = (excluded.known_at, excluded.read_at, excluded.as_of, excluded.models_digest, excluded.digest,
     excluded.review_at, excluded.sources),
    birth = coalesce(excluded.birth, was.birth),
    evaluation = coalesce(
        (select id from evaluation where id = was.evaluation and was.digest = excluded.digest and {_LASTS}),
        excluded.evaluation)
where (excluded.known_at, excluded.read_at, excluded.as_of) >= (was.known_at, was.read_at, was.as_of)
returning patient, evaluation
"""


def _renew_after(retention_days: int | None) -> float:
    return min(retention_days * DAY / 2, _FOR_EVER) if retention_days else _FOR_EVER


def advance(
    connection: Connection,
    server: str,
    read_at: float,
    models_digest: UUID,
    retention_days: int | None,
    states: Sequence[PatientState],
) -> dict[str, UUID | None]:
    """Lock these patients and return each one's current evaluation: the earlier one if nothing has changed.

    A patient who has a newer assessment is left out.
    """
    parameters = {
        "server": server,
        "read_at": read_at,
        "models_digest": models_digest,
        "renew_after": _renew_after(retention_days),
        "rows": as_json(states),
    }
    return dict(connection.execute(_ADVANCE, parameters, binary=True).fetchall())


def forget(connection: Connection, server: str, patient: str) -> None:
    connection.execute("delete from screened_patient where (patient, server) = (%s, %s)", [patient, server])


def patients_with(connection: Connection, server: str, sources: list[str]) -> dict[str, list[str]]:
    """For each of these resources, the patients whose chart holds it."""
    rows = connection.execute(
        "select source, array_agg(patient) from unnest(%s::text[]) as source, lateral ("
        " select patient, server from screened_patient where sources @> array[source] offset 0) as holder"
        " where server = %s group by source",
        [sources, server],
    )
    return dict(rows.fetchall())


def read_since(connection: Connection, server: str, patients: list[str], since: float) -> set[str]:
    query = (
        "select patient from screened_patient"
        " where patient = any(%s) and server = %s and read_at >= to_timestamp(%s)"
    )
    return {patient for (patient,) in connection.execute(query, [patients, server, since])}


_CANDIDATES = f"""
select it.patient,
       models_digest <> %(models_digest)s
       or coalesce(review_at <= now(), false)
       or (it.digest is not null and evaluation.id is null)
       or exists (select from entered_finding as typed
                  where (typed.patient, typed.server) = (it.patient, it.server) and entered_at > read_at)
       or exists (select from worklist_entry as entry
                  where (entry.patient, entry.server) = (it.patient, it.server) and (
                      (unchecked and held is not null)
                      or not coalesce((select sees_deletions from sweep where server = %(server)s), false))),
       it.digest, chart, chart_format,
       array(select array[model, version] from assessment where assessment.evaluation = evaluation.id)
from (
    select * from screened_patient where patient > %(after)s and server = %(server)s
    order by patient limit %(size)s
) as it
left join evaluation on evaluation.id = it.evaluation and {_LASTS}
order by it.patient
"""


def candidates(
    connection: Connection,
    server: str,
    models_digest: UUID,
    retention_days: int | None,
    after: str,
    size: int,
) -> list[Candidate]:
    parameters = {
        "server": server,
        "models_digest": models_digest,
        "renew_after": _renew_after(retention_days),
        "after": after,
        "size": size,
    }
    return [Candidate(*row) for row in connection.execute(_CANDIDATES, parameters, binary=True)]


def expire(connection: Connection, days: int) -> None:
    """Forget the patients and jobs that nothing has touched for so long."""
    old = "now() - make_interval(days => %s)"
    connection.execute(
        f"delete from screened_patient where read_at < {old} and not exists ("
        " select from evaluation where id = screened_patient.evaluation) and not exists ("
        " select from worklist_entry as it"
        " where (it.patient, it.server) = (screened_patient.patient, screened_patient.server))",
        [days],
    )
    # One that had still to be sent when its patient was forgotten goes once it has been.
    connection.execute(
        "delete from risk_assessment as risk where due_at is null and not exists ("
        " select from screened_patient as it where (it.patient, it.server) = (risk.patient, risk.server))"
    )
    connection.execute(f"delete from job where ended_at < {old}", [days])
    connection.execute(f"delete from pending_patient where noticed_at < {old}", [days])
