"""Reading back a stored chart with what the live models made of it."""

from uuid import UUID

import msgspec
from msgspec import Struct

from cds.store.database import Connection
from cds.store.record.records import unpack_chart
from models.core.assessment import Assessment, Concern, Fired, Indicator
from models.core.chart import Chart


class Evaluation(Struct):
    id: UUID
    server: str
    chart: Chart
    assessments: list[Assessment]

    @classmethod
    def of(
        cls, id: UUID, server: str, chart: bytes, chart_format: int, as_of: float | None, details: list[str]
    ) -> "Evaluation":
        assessments = [msgspec.json.decode(detail, type=Assessment) for detail in details]
        return cls(id, server, unpack_chart(chart, chart_format, as_of), assessments)


def keep_words(
    assessment: Assessment, summary: str, indicator: Indicator, points: tuple[str, ...] = ()
) -> None:
    """An assessment from before schema 4 names no rules. Its advice is what was sent or listed."""
    if not assessment.rule_set:
        assessment.rules = [Fired("", "", summary=summary, points=points, concern=Concern("", indicator))]


def stored_evaluation(connection: Connection, evaluation: UUID) -> Evaluation | None:
    row = connection.execute(
        """
        select server, chart, chart_format, as_of,
               array(select detail::text from whole_assessment
                     where evaluation = it.id and not silent order by model),
               (select json_object_agg(model, array[summary, level]) from worklist_entry
                where evaluation = it.id and level <> 'unchecked')
        from whole_evaluation as it where id = %s
        """,
        [evaluation],
    ).fetchone()
    if row is None:
        return None
    found, listed = Evaluation.of(evaluation, *row[:-1]), row[-1] or {}
    for assessment in found.assessments:
        if assessment.model in listed:
            keep_words(assessment, *listed[assessment.model])
    return found
