"""What is already on record about the patients of some hook calls: cards shown, and findings typed in."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from cds.store.database import Connection
from cds.store.rows import as_json
from hooks.quiet import Shown
from models.core.assessment import Concern
from models.core.chart import Entry

MOST_CARDS = 200  # for one user and patient. Advice from before these may be given once more.


class History(Struct):
    """Keys start with the server and the patient. Lists run oldest first."""

    read: bool = False  # False while the database cannot be asked
    shown: dict[tuple[str, str, str, str], list[Shown]] = {}  # then the user and the model
    entered: dict[tuple[str, str], list[Entry]] = {}


# Each `offset 0` keeps a subquery on its index, also in a plan that was made while the tables were empty.
_READ = """
with asked as (
    select distinct call->>0 as server, call->>1 as patient, call->>2 as user_id
    from json_array_elements(%(calls)s::text::json) as call
)
select true, array[server, patient, user_id, model], extract(epoch from evaluated_at)::float8 as time,
       json_build_array(hook_instance, drafted, concerns, outcome, reason, coalesce(service, ''))::text
from asked, lateral (
    select card.id, model, evaluated_at, hook_instance, drafted, concerns, service
    from card, lateral (select * from evaluation where evaluation.id = card.evaluation offset 0) as evaluation
    where (card.server, card.patient, card.user_id) = (asked.server, asked.patient, asked.user_id)
      and concerns is not null and not wanted_again
      and not exists (select from undelivered where undelivered.evaluation = evaluation.id offset 0)
    order by evaluated_at desc limit %(most)s
) as shown left join lateral (
    select outcome, reason from feedback where feedback.card = shown.id::text
    order by given_at desc, recorded_at desc, reason = 'data-wrong' desc nulls last limit 1
) as last on true
union all
select false, array[server, patient], extract(epoch from entered_at)::float8,
       json_build_array(name, value, id, entered_by)::text
from (select distinct server, patient from asked) as asked, lateral (
    select id, name, value, entered_by, entered_at from entered_finding
    where (entered_finding.server, entered_finding.patient) = (asked.server, asked.patient) offset 0
) as entered
order by time
"""


_decode_shown = msgspec.json.Decoder(
    tuple[str, frozenset[str], list[Concern], str | None, str | None, str]
).decode


def read_history(connection: Connection, calls: Sequence[tuple[str, str, str]]) -> History:
    """`calls` holds a server, a patient and a user for each."""
    history = History(read=True)
    asked = {"calls": as_json(calls), "most": MOST_CARDS}
    for is_card, key, time, fields in connection.execute(_READ, asked, prepare=True):
        if is_card:
            history.shown.setdefault(tuple(key), []).append(Shown(time, *_decode_shown(fields)))
        else:
            history.entered.setdefault(tuple(key), []).append(Entry(time, *msgspec.json.decode(fields)))
    return history
