"""Writing the record. A batch is one statement and one commit.

Writing a batch twice changes nothing, so it is safe to retry and to hold in Redis meanwhile.
What a user's call repeats of an earlier one is stored once: see migrations/0017_repeats.sql.
"""

import hashlib
import os
import struct
import time
from collections.abc import Collection, Sequence
from typing import Any
from uuid import UUID

import msgspec
import psycopg
from msgspec import Raw, Struct
from msgspec.structs import asdict

from cds.store.database import Connection
from cds.store.rows import bytea_array, json_bytes
from hooks.feedback import Feedback
from models.core.assessment import Assessment, Concern
from models.core.chart import Chart
from models.core.errors import LabcardsError

CHART_FORMAT = 1
# From a server that is well, for what a batch holds.
REFUSALS = (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.ProgramLimitExceeded)

_pack = msgspec.msgpack.Encoder().encode
_decode_chart = msgspec.msgpack.Decoder(Chart).decode


class EvaluationRow(Struct):
    id: UUID
    as_of: float
    server: str
    patient: str
    origin: str
    path: str
    chart: bytes
    user_id: str | None = None
    encounter: str | None = None
    hook_instance: str | None = None
    drafted: Sequence[str] = ()
    chart_format: int = CHART_FORMAT


class AssessmentRow(Struct):
    evaluation: UUID
    model: str
    version: str
    silent: bool
    status: str
    result: str | None
    held_back: str | None
    detail: Assessment

    @classmethod
    def of(
        cls, evaluation: UUID, it: Assessment, silent: bool, held_back: str | None = None
    ) -> "AssessmentRow":
        return cls(evaluation, it.model, it.version, silent, it.status, it.result, held_back, it)


class CardRow(Struct):
    id: str
    evaluation: UUID
    server: str
    patient: str
    user_id: str
    model: str
    version: str | None
    indicator: str
    gist: str  # the leading rule
    severity: int
    concerns: Sequence[Concern]
    body: Raw
    service: str = ""


class Batch(Struct, omit_defaults=True):
    evaluations: list[EvaluationRow] = []
    assessments: list[AssessmentRow] = []
    cards: list[CardRow] = []
    feedback: list[Feedback] = []
    undelivered: list[UUID] = []

    def encode(self) -> bytes:
        """The parameters of `_WRITE`. Bulky fields travel apart, so that PostgreSQL parses each only once."""
        evaluations, charts = _apart(self.evaluations, "chart")
        assessments, details = _apart(self.assessments, "detail")
        cards, bodies = _apart(self.cards, "body")
        details = list(map(json_bytes, details))
        # A job stores only what has changed, and its own readers expect whole rows.
        contents = {it.id: [_but_for_time(it)] for it in self.evaluations if it.user_id is not None}
        for assessment, detail in zip(self.assessments, details, strict=True):
            contents.get(assessment.evaluation, []).append(detail)
        for row in evaluations:
            if content := contents.get(row["id"]):
                row["digest"] = hashlib.sha256(b"".join(content)).hexdigest()[:32]
        return _pack(
            {
                "evaluations": json_bytes(evaluations),
                "charts": charts,
                "assessments": json_bytes(assessments),
                "details": details,
                "cards": json_bytes(cards),
                "bodies": list(map(json_bytes, bodies)),
                "feedback": json_bytes(self.feedback),
                "undelivered": json_bytes(self.undelivered),
            }
        )


def _apart(rows: Sequence[Struct], field: str) -> tuple[list[dict[str, Any]], list[Any]]:
    rest = [asdict(row) for row in rows]
    return rest, [row.pop(field) for row in rest]


def _but_for_time(row: EvaluationRow) -> bytes:
    """A packed chart begins with its patient and then its `as_of`, as a big-endian double."""
    chart = row.chart.replace(struct.pack(">d", row.as_of), b"", 1)
    return _pack((row.server, row.patient, row.chart_format, chart))


def new_id() -> UUID:
    """Version 7 (RFC 9562). In order of time, new rows share the last page of each index on the id."""
    random = int.from_bytes(os.urandom(10)) & ~(0xF << 76 | 3 << 62)
    return UUID(int=time.time_ns() // 1_000_000 << 80 | 7 << 76 | 2 << 62 | random)


def pack_chart(chart: Chart) -> bytes:
    return _pack(chart)


def unpack_chart(packed: bytes, chart_format: int = CHART_FORMAT, as_of: float | None = None) -> Chart:
    """Takes the last three columns of `whole_evaluation`."""
    if chart_format != CHART_FORMAT:
        raise LabcardsError(f"This chart was stored in format {chart_format}, by a newer Labcards.")
    chart = _decode_chart(packed)
    if as_of is not None:
        chart.as_of = as_of
    return chart


_ASSESSMENTS_AND_CARDS = """
assessments as (
    insert into assessment (evaluation, model, version, silent, status, result, held_back, detail)
    select evaluation, model, version, silent, status, result, held_back,
           case when not stored.repeats then convert_from(unnest, 'UTF8')::json end
    from rows from (
        json_populate_recordset(null::assessment, convert_from(%(assessments)b, 'UTF8')::json),
        unnest(%(details)b)) as it join stored on stored.id = evaluation
    {conflict}
), cards as (
    insert into card (id, evaluation, server, patient, user_id, model, version, indicator, gist,
                      severity, concerns, service, body)
    select it.id, evaluation, server, patient, user_id, model, version, indicator, gist, severity, concerns,
           service, convert_from(unnest, 'UTF8')::json
    from rows from (
        json_populate_recordset(null::card, convert_from(%(cards)b, 'UTF8')::json),
        unnest(%(bodies)b)) as it join stored on stored.id = evaluation
    {conflict}
)
select count(*) from stored
"""

# A call that was under way when its patient was erased is left out. A job leaves such patients out itself.
# The lock keeps a holder until its repeat commits. One that is being deleted is passed over.
_WRITE = f"""
with stored as (
    insert into evaluation (id, evaluated_at, server, patient, origin, path, user_id, encounter,
                            hook_instance, drafted, chart_format, digest, as_of, chart)
    select id, to_timestamp(as_of), server, patient, origin, path, user_id, encounter,
           hook_instance, drafted, chart_format, digest, as_of,
           case when digest is null or not exists (
               select from holder where holder.digest = it.digest for key share skip locked) then unnest end
    from rows from (
        json_to_recordset(convert_from(%(evaluations)b, 'UTF8')::json) as (
            id uuid, as_of float8, server text, patient text, origin text, path text, user_id text,
            encounter text, hook_instance text, drafted text[], chart_format smallint, digest uuid),
        unnest(%(charts)b)) as it
    where user_id is null or not exists (
        select from erasure
        where digest = patient_digest(it.server, patient) and erased_at >= to_timestamp(as_of) offset 0)
    on conflict do nothing
    returning id, chart is null as repeats
), {_ASSESSMENTS_AND_CARDS.format(conflict="")}"""

# A call that was answered twice may have had other cards the second time. No foreign key stops
# them from outlasting their evaluation, so this locks it.
_WRITE_AGAIN = f"""
with stored as (
    select id, false as repeats from evaluation where id = any (array(
        select id from json_to_recordset(convert_from(%(evaluations)b, 'UTF8')::json) as (id uuid)))
    for key share
), {_ASSESSMENTS_AND_CARDS.format(conflict="on conflict do nothing")}"""

_WRITE_UNDELIVERED = """
insert into undelivered (evaluation)
select json_array_elements_text(convert_from(%(undelivered)b, 'UTF8')::json)::uuid
on conflict do nothing
"""

# The lock keeps the card until this commits, so that an erasure finds the feedback too.
_WRITE_FEEDBACK = """
with given as (
    select *, exists (
        select from card
        where id = case when it.card ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' then it.card::uuid end
        for key share
    ) as known
    from json_populate_recordset(null::feedback, convert_from(%(feedback)b, 'UTF8')::json) as it
), stored as (
    insert into feedback (id, card, outcome, given_at, suggestions, reason_system, reason, comment)
    select id, card, outcome, given_at, suggestions, reason_system, reason, comment from given where known
    on conflict do nothing
)
select distinct card from given where not known order by card
"""


def write(connection: Connection, batch: bytes) -> list[str]:
    """Store what `Batch.encode` made. Feedback on cards not on record is left out: they are returned."""
    parameters = msgspec.msgpack.decode(batch)
    if parameters["undelivered"] != b"[]":
        connection.execute(_WRITE_UNDELIVERED, parameters)
    if given := len(parameters["charts"]):
        for name in ("charts", "details", "bodies"):
            parameters[name] = bytea_array(parameters[name])
        if connection.execute(_WRITE, parameters, prepare=True).fetchone() != (given,):
            connection.execute(_WRITE_AGAIN, parameters, prepare=False)
    if parameters["feedback"] == b"[]":
        return []
    return [card for (card,) in connection.execute(_WRITE_FEEDBACK, parameters, prepare=False)]


def without_patient(batch: bytes, server: str, ids: Collection[str], cards: Collection[str]) -> bytes:
    """An encoded batch, less one patient's rows and the feedback on their `cards`."""
    parts = msgspec.msgpack.decode(batch)
    rows = {name: msgspec.json.decode(parts[name]) for name in ("evaluations", "assessments", "cards")}
    theirs = {it["id"] for it in rows["evaluations"] if it["server"] == server and it["patient"] in ids}
    for name, bulky in (("evaluations", "charts"), ("assessments", "details"), ("cards", "bodies")):
        kept = [at for at, it in enumerate(rows[name]) if (it.get("evaluation") or it["id"]) not in theirs]
        parts[name], parts[bulky] = (
            json_bytes([rows[name][at] for at in kept]),
            [parts[bulky][at] for at in kept],
        )
    parts["feedback"] = json_bytes(
        [it for it in msgspec.json.decode(parts["feedback"]) if it["card"] not in cards]
    )
    return _pack(parts)
