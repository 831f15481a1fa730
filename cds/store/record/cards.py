"""Reading a stored card back, with all that it was made from."""

from uuid import UUID

import msgspec
from msgspec import Struct

from cds.store.database import Connection
from cds.store.record.evaluations import Evaluation, keep_words
from hooks.cards import Card, points_of


class StoredCard(Struct):
    card: Card
    user: str
    hook: str
    encounter: str | None
    # With one assessment for a model's card, and one for each model that could not check for the other kind.
    evaluation: Evaluation
    is_advice: bool


_READ = """
select body::text, card.user_id, origin, encounter, version is not null,
       evaluation.id, card.server, chart, chart_format, as_of,
       array(
           select detail::text from whole_assessment as it
           where it.evaluation = evaluation.id and not silent and case
               when card.version is not null then (it.model, it.version) = (card.model, card.version)
               else json_array_length(detail->'unchecked') > 0 and not exists (
                   select from card as own
                   where (own.evaluation, own.model, own.version) = (it.evaluation, it.model, it.version))
           end
           order by it.model)
from card join whole_evaluation as evaluation on evaluation.id = card.evaluation where card.id = %s
"""


def stored_card(connection: Connection, card: UUID) -> StoredCard | None:
    row = connection.execute(_READ, [card]).fetchone()
    if row is None:
        return None
    body, user, hook, encounter, is_advice, *stored = row
    sent, evaluation = msgspec.json.decode(body, type=Card), Evaluation.of(*stored)
    if is_advice:
        keep_words(evaluation.assessments[0], sent.summary, sent.indicator, points_of(sent))
    return StoredCard(sent, user, hook, encounter, evaluation, is_advice)


def want_again(connection: Connection, card: UUID) -> bool:
    """Let hooks give this card's user its model's advice afresh, as if they had never seen it."""
    return bool(
        connection.execute(
            "update card set wanted_again = true from card as old where old.id = %s"
            " and (card.patient, card.server, card.user_id, card.model)"
            "   = (old.patient, old.server, old.user_id, old.model)",
            [card],
        ).rowcount
    )
