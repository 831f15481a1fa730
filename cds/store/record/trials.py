"""What one or two versions of a model made of the same stored charts, whether live or silent."""

from collections.abc import Iterator, Mapping, Sequence
from uuid import UUID

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from cds.store.database import Connection
from cds.store.record.records import unpack_chart
from models.core.assessment import Assessment
from models.core.chart import Chart


class Trial(Struct):
    model: str
    version: str
    other: str | None
    unshared: list[UUID] = []  # evaluations that only one of them was running for


class Pairs(Struct):
    """The charts on which the two gave one pair of results."""

    result: str
    other_result: str
    charts: int
    advised: int
    other_advised: int


class Scoring(Struct):
    patient: str
    chart: Chart
    assessments: list[Assessment | None]  # None where that version did not apply


# A version that does not apply to a chart leaves no row, and nor does one that is not running.
_MET = """
with mine as not materialized (
    select * from whole_assessment where (model, version) = (%(model)s, %(version)s)),
theirs as not materialized (select * from whole_assessment where (model, version) = (%(model)s, %(other)s)),
met as not materialized (
    select it.*, mine.detail::text as mine, theirs.detail::text as theirs,
           coalesce(mine.result, mine.status, 'not-applicable') as result,
           coalesce(theirs.result, theirs.status, 'not-applicable') as other_result
    from mine full join theirs using (evaluation) join whole_evaluation as it on it.id = evaluation
    where it.id not in (select unnest(%(unshared)s::uuid[])) and (
        %(other)s::text is null or (mine.model is not null and theirs.model is not null)
        or it.recorded_at >= (
            select max(coalesce(changed_at, added_at)) from model_version left join (
                select * from model_change where action = 'add') as added using (model, version)
            where model = %(model)s and version in (%(version)s, %(other)s)))
)
"""
# As text, which is far quicker than parsing. Inside a string, the quotes would be escaped.
_ADVISES = """strpos({}, '"concern":{{') > 0"""
_MINE_ADVISES, _THEIRS_ADVISES = _ADVISES.format("mine"), _ADVISES.format("theirs")


def one_sided(connection: Connection, trial: Trial) -> Iterator[tuple[UUID, str, Chart]]:
    """Since both were added, each chart that only one has a row for, with the version that has none."""
    query = f"""{_MET}
        select id, case when mine is null then %(version)s else %(other)s end, chart, chart_format, as_of
        from met where mine is null or theirs is null"""
    with connection.transaction(), connection.cursor("one_sided", binary=True) as cursor:
        for id, absent, *chart in cursor.execute(query, asdict(trial)):
            yield id, absent, unpack_chart(*chart)


def pairs(connection: Connection, trial: Trial) -> list[Pairs]:
    query = f"""{_MET}
        select result, other_result, count(*),
               count(*) filter (where {_MINE_ADVISES}), count(*) filter (where {_THEIRS_ADVISES})
        from met group by 1, 2 order by 2, 1"""
    return [Pairs(*row) for row in connection.execute(query, asdict(trial), prepare=False)]


def patients(connection: Connection, trial: Trial, server: str | None = None) -> dict[str, list[str]]:
    """Each id, with the servers that have a patient of that id."""
    query = f"""{_MET}
        select patient, array_agg(distinct server) from met
        where server = coalesce(%(server)s, server) group by patient"""
    return dict(connection.execute(query, asdict(trial) | {"server": server}, prepare=False).fetchall())


def patients_scored(connection: Connection, model: str, version: str) -> int:
    """Those with a result or with advice: a rule may speak where the score cannot."""
    query = f"""
        select count(distinct (server, patient)) from assessment join evaluation on id = evaluation
        where (model, version) = (%s, %s) and (result is not null or {_ADVISES.format("detail::text")})"""
    [(count,)] = connection.execute(query, [model, version])
    return int(count)


def first_scorings(
    connection: Connection, trial: Trial, server: str | None, ids: Sequence[str]
) -> Iterator[Scoring]:
    """For each patient, the first chart to which either version applied."""
    neither = f"""(result, other_result) = ('not-applicable', 'not-applicable')
                 and ({_MINE_ADVISES} or {_THEIRS_ADVISES}) is not true"""
    order = f"{neither}, evaluated_at, recorded_at"
    return _one_each(connection, trial, server, dict.fromkeys(ids, float("inf")), order)


def last_scorings(
    connection: Connection, trial: Trial, server: str | None, before: Mapping[str, float]
) -> Iterator[Scoring]:
    """For each patient, the last chart before their time."""
    return _one_each(connection, trial, server, before, "evaluated_at desc, recorded_at desc")


def _one_each(
    connection: Connection, trial: Trial, server: str | None, before: Mapping[str, float], order: str
) -> Iterator[Scoring]:
    query = f"""{_MET}
        select patient, mine, theirs, chart, chart_format, as_of from met where id in (
            select distinct on (patient) id
            from met join unnest(%(ids)s::text[], %(before)s::float8[]) as listed (patient, before)
                     using (patient)
            where server = coalesce(%(server)s, server) and evaluated_at < to_timestamp(before)
            order by patient, {order}, id)"""
    given = asdict(trial) | {"server": server, "ids": list(before), "before": list(before.values())}
    decode = msgspec.json.Decoder(Assessment).decode
    with connection.transaction(), connection.cursor("scorings", binary=True) as cursor:
        for patient, mine, theirs, *chart in cursor.execute(query.encode(), given):
            yield Scoring(patient, unpack_chart(*chart), [it and decode(it) for it in (mine, theirs)])
